"""The commands that work on a store."""

import typer


def register(app: typer.Typer) -> None:
    """Add the store's commands to `app`."""

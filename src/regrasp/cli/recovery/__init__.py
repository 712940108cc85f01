"""The commands of the recovery loop."""

import typer

from regrasp.cli.recovery import annotate, interventions


def register(app: typer.Typer) -> None:
    """Add these commands to `app`."""
    app.command()(annotate.annotate)
    app.command()(interventions.interventions)

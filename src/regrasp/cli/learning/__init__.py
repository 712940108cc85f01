"""The commands that learn."""

import typer

from regrasp.cli.learning import advantage, reward


def register(app: typer.Typer) -> None:
    """Add these commands to `app`."""
    app.add_typer(reward.app, name="reward")
    app.command()(advantage.advantage)

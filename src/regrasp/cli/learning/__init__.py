"""The commands that learn."""

import typer

from regrasp.cli.learning import advantage, loop, policy, reward


def register(app: typer.Typer) -> None:
    """Add these commands to `app`."""
    app.add_typer(reward.app, name="reward")
    app.command()(advantage.advantage)
    app.add_typer(policy.app, name="policy")
    app.add_typer(loop.app, name="loop")

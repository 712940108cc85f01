"""The commands that choose, freeze and account for training data."""

import typer

from regrasp.cli.releases import audit, licenses, releases, runs, splits


def register(app: typer.Typer) -> None:
    """Add these commands to `app`."""
    app.add_typer(splits.app, name="split")
    app.command()(splits.infer)
    app.add_typer(releases.app, name="release")
    app.command()(releases.export)
    app.add_typer(licenses.app, name="license")
    app.add_typer(runs.app, name="run")
    for command in (runs.trace, audit.audit, audit.plan):
        app.command()(command)

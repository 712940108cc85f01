"""The commands that work on a store."""

import typer

from regrasp.cli.store import history, ingest, labels, questions, upkeep, vocab


def register(app: typer.Typer) -> None:
    """Add the store's commands to `app`."""
    for command in (ingest.ingest, questions.ls, questions.show, questions.sql):
        app.command()(command)
    app.add_typer(labels.app, name="label")
    app.add_typer(vocab.app, name="vocab")
    for verb in (history.log, history.diff, upkeep.verify, upkeep.gc, upkeep.archive, upkeep.rebuild, upkeep.purge):
        app.command()(verb)

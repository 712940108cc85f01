"""The `regrasp` command. Commands import their workflows late, so that `--help` is quick."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from regrasp._version import __version__
from regrasp.cli import check, convert, demo, review, rigs
from regrasp.cli.episode_titles import by_number
from regrasp.cli.flags import CommandGroup
from regrasp.cli.help import MainHelp
from regrasp.cli.learning import advantage, loop, policy, reward
from regrasp.cli.recovery import annotate, interventions, search
from regrasp.cli.releases import audit, export, licenses, releases, runs, splits, trace, training
from regrasp.cli.startup import trimmed, typed_words
from regrasp.cli.store import history, ingest, labels, purge, questions, upkeep, vocab
from regrasp.cli.terminal import EXIT_FAILED, print_json, printable
from regrasp.model.errors import RegraspError

app = CommandGroup(
    "Regrasp finds the robot recordings that would poison training.",
    cls=MainHelp,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"regrasp {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """The options that come before a command."""


for command in (
    *(demo.demo, check.check, convert.convert, review.review, check.limits),
    *(ingest.ingest, questions.ls, questions.show, questions.sql, history.log, history.diff),
    *(upkeep.verify, upkeep.gc, upkeep.archive, upkeep.rebuild, purge.purge),
    *(splits.infer, export.export, training.train_command, trace.trace, audit.audit, audit.plan),
    *(annotate.annotate, search.search, interventions.interventions, advantage.advantage),
):
    app.command()(command)
for module in (rigs, labels, vocab, splits, releases, licenses, runs, reward, policy, loop):
    app.add_typer(module.app)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Before NumPy starts threads that only spin.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # Not every console speaks UTF-8.
    # A scheduler or a container stops a job this way; unwinding ends the workers and removes what is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        trimmed(app, typed_words())(prog_name="regrasp")
    except (RegraspError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}. Check the path, your permissions and the free space."
        lines = error.lines if isinstance(error, RegraspError) else [message]
        print("Error: " + "\n".join(printable(by_number(line)) for line in lines), file=sys.stderr)
        if "--json" in sys.argv:
            print_json({"error": message})
        sys.exit(EXIT_FAILED)

"""What every command shares: safe text, progress, JSON and exit statuses."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from typing import TYPE_CHECKING, Any

from regrasp.model.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

EXIT_FLAGGED = 1
EXIT_FAILED = 2
COLOURS = {"review": "yellow", "warning": "yellow", "reject": "red", "unwritable": "red", "error": "red", "info": "dim"}

# Control characters, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_PROGRESS_EVERY_S = 10
_TOKENS_PER_WRITE = 10_000


def console(*, stderr: bool = False) -> "Console":
    """A console that finds no markup in what it prints."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    """Spell out the characters with which a dataset's text could steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def text(value: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(value), style=style)


def print_json(document: Any) -> None:
    """In large pieces: where output is unbuffered, as in many containers, each write is a system call."""
    tokens = json.JSONEncoder(indent=2, allow_nan=False).iterencode(document)
    while piece := "".join(islice(tokens, _TOKENS_PER_WRITE)):
        sys.stdout.write(piece)
    sys.stdout.write("\n")


@contextmanager
def cluster_at(address: str | None) -> Iterator[None]:
    """Ray prints its news of lost workers on standard output, which is for results."""
    from regrasp.engine.cluster import on_ray

    with redirect_stdout(sys.stdout if address is None else sys.stderr), on_ray(address):
        yield


@contextmanager
def show_progress(*, as_lines: bool = False) -> Iterator[Progress]:
    """Progress on standard error: a bar in a terminal, an occasional line in a log."""
    output = console(stderr=True)
    if as_lines or not output.is_terminal:
        yield _PlainProgress()
        return
    from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
    from rich.progress import Progress as Bar

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Bar(*columns, console=output, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Opening", total=None)

        def advance(stage: str, done: int, total: int) -> None:
            if done == 0:
                bar.reset(task)
            bar.update(task, description=printable(stage), completed=done, total=total)

        yield advance


class _PlainProgress:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last > _PLAIN_PROGRESS_EVERY_S:
            self._last = time.monotonic()
            print(f"{printable(stage)}: {done}/{total}", file=sys.stderr, flush=True)

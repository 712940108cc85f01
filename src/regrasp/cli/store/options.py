"""Options that several of the store's commands take."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated

import typer

from regrasp.model.errors import RegraspError

StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH", help="A folder or s3:// prefix; else REGRASP_STORE, else ./regrasp-store."),
]
SplitOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="What is held out: a split, NAME@VERSION, or none. By default the store's own."),
]
WhereOption = Annotated[str | None, typer.Option("--where", metavar="SQL", help="A condition on the episodes view.")]
EpisodesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--episode", "-e", metavar="EPISODE", help="An ID, its start, numbers such as 3,7-9, or dataset:3. Repeatable."
    ),
]
AtOption = Annotated[int | None, typer.Option("--at", metavar="COMMIT", help="Ask of the store as it was then.")]
DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
OutputOption = Annotated[
    str | None, typer.Option("--output", "-o", metavar="FILE", help="Write a sheet: .xlsx, .csv, .tsv or .jsonl.")
]
OverwriteFlag = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]

_MOST_IN_RANGE = 100_000
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)


def pairs(assignments: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for assignment in assignments or ():
        key, marked, value = assignment.partition("=")
        if not marked or not key.strip():
            raise RegraspError(
                f"{assignment!r} is not KEY=VALUE. Write it as in site=lab-2, in quotes if it has spaces."
            )
        if found.setdefault(key.strip(), value) != value:
            raise RegraspError(f"{key} is given twice. Give it once; a list of objects is objects=mug_014,plate_002.")
    return found


def episode_names(values: Iterable[str] | None) -> list[str]:
    """`-e 3,5-6` is `-e 3 -e 5 -e 6`, and `-e pick:5-6` is `-e pick:5 -e pick:6`."""
    names = []
    for name in (name.strip() for value in values or () for name in value.split(",")):
        if match := re.fullmatch(r"(.+:)?(\d{1,15})-(\d{1,15})", name):
            numbers = range(int(match[2]), int(match[3]) + 1)
            if not 0 < len(numbers) <= _MOST_IN_RANGE:
                raise RegraspError(f"{name}: a range runs upwards, over at most {_MOST_IN_RANGE:,} episodes.")
            names += [f"{match[1] or ''}{number}" for number in numbers]
        else:
            names.append(name)
    return names


def duration(option: str, text: str) -> timedelta:
    match = re.fullmatch(r"0|(\d{1,6}(?:\.\d+)?) ?([smhdwy])", text.strip().lower())
    if match is None:
        raise RegraspError(f"{option} is {text!r}. Give a number and a unit, as in 30s, 15m, 2h, 90d or 1y, or 0.")
    return timedelta(seconds=float(match[1]) * _SECONDS_IN[match[2]] if match[1] else 0)

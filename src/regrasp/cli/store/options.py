"""Options that several of the store's commands take."""

import re
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from regrasp.model.errors import RegraspError

StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH", help="A folder or s3:// prefix; else REGRASP_STORE, else ./regrasp-store."),
]
WhereOption = Annotated[str | None, typer.Option("--where", metavar="SQL", help="A condition on the episodes view.")]
EpisodesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--episode", "-e", metavar="EPISODE", help="An ID, its start, a number or dataset:number. Repeatable."
    ),
]
AtOption = Annotated[int | None, typer.Option("--at", metavar="COMMIT", help="Ask of the store as it was then.")]
DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a sheet: .xlsx, .csv, .tsv or .jsonl.")
]
OverwriteFlag = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]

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
    """`-e 3,5` is `-e 3 -e 5`."""
    return [name.strip() for value in values or () for name in value.split(",")]


def duration(option: str, text: str) -> timedelta:
    match = re.fullmatch(r"0|(\d{1,6}(?:\.\d+)?) ?([smhdwy])", text.strip().lower())
    if match is None:
        raise RegraspError(f"{option} is {text!r}. Give a number and a unit, as in 30s, 15m, 2h, 90d or 1y, or 0.")
    return timedelta(seconds=float(match[1]) * _SECONDS_IN[match[2]] if match[1] else 0)

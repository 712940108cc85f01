"""Options that several commands take."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from regrasp.cli.flags import Default
from regrasp.model.errors import RegraspError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document instead.")]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, max=256, metavar="N", help="How many processes. By default one for each core, up to 4."),
]
RayOption = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Work on this Ray cluster: HOST:PORT, or auto.")
]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH", help="The store. By default REGRASP_STORE, or else ./regrasp-store."),
]
SplitOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The split whose test episodes are held out, or none. By default the store's."),
]
WhereOption = Annotated[
    str | None, typer.Option("--where", metavar="SQL", help="Only the episodes that meet this SQL condition.")
]
EpisodesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--episode", "-e", metavar="EPISODE", help="Numbers such as 3,7-9, or dataset:3, or an ID. Repeatable."
    ),
]
AtOption = Annotated[
    int | None, typer.Option("--at", metavar="COMMIT", help="Ask the store as it was at this commit of its log.")
]
DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
OverwriteFlag = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]
NumberedDataset = Annotated[
    str | None,
    typer.Argument(metavar="SOURCE", help="The dataset whose episodes the file numbers. It is linked into the store."),
]
ReportOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write an HTML report, with its plots and frames.")
]
AuthorOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who is saying this. By default REGRASP_AUTHOR, or your login name.")
]
MessageOption = Annotated[
    str, typer.Option("--message", "-m", metavar="TEXT", help="A note for the history."), Default("")
]
HoldOption = Annotated[
    float,
    typer.Option("--hold", metavar="SECONDS", help="How long the policy must go on alone for a recovery to have held."),
    Default(5.0),
]
UseOption = Annotated[str, typer.Option(help="What the data is for: research or commercial."), Default("research")]
SOURCE_HELP = (
    "A dataset or recording, a folder of them, or a store: a path, s3://BUCKET/PREFIX or hf://datasets/OWNER/NAME"
)
LimitsOption = Annotated[
    Path | None, typer.Option("--limits", metavar="FILE", help="A TOML file of limits; see `regrasp limits`.")
]
FalseAlarmsOption = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="The share of sound episodes that may be called unusual. By default 0.02."),
]
TrimFlag = Annotated[bool, typer.Option("--trim", help="Cut idle time from both ends of each episode.")]
RepairOption = Annotated[
    list[str],
    typer.Option(
        metavar="FAULTS",
        help="Mend lag, spikes, trim, or all. Name the episodes to confirm a guess: colour=3,orientation=7-9.",
    ),
]
LeadUpOption = Annotated[
    float,
    typer.Option("--lead-up", metavar="SECONDS", help="How long before a takeover the policy counts as going wrong."),
    Default(2.0),
]
PublicFlag = Annotated[bool, typer.Option("--public", help="Make an upload public; it is private otherwise.")]
FormatOption = Annotated[str, typer.Option(metavar="FORMAT", help="lerobot-v3, lerobot-v2.1, mcap or rrd.")]
DestinationArgument = Annotated[
    str, typer.Argument(metavar="DEST", help="A new folder, s3:// prefix or hf://datasets/OWNER/NAME.")
]

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


class SheetFlags(TypedDict):
    """For a command whose rows, from a store, can be written as a sheet."""

    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write a sheet: .xlsx, .csv, .tsv or .jsonl.")
    ]
    overwrite: OverwriteFlag
    store: StoreOption


def duration(option: str, text: str) -> timedelta:
    match = re.fullmatch(r"0|(\d{1,6}(?:\.\d+)?) ?([smhdwy])", text.strip().lower())
    if match is None:
        raise RegraspError(f"{option} is {text!r}. Give a number and a unit, as in 30s, 15m, 2h, 90d or 1y, or 0.")
    return timedelta(seconds=float(match[1]) * _SECONDS_IN[match[2]] if match[1] else 0)


def store_words(store: str | None) -> list[str]:
    """What a suggested command needs in order to use the same store."""
    return ["--store", store] if store else []

"""`regrasp convert`."""

from typing import Annotated, TypedDict

import typer

from regrasp.cli.options import (
    SOURCE_HELP,
    DestinationArgument,
    FalseAlarmsOption,
    FormatOption,
    JsonFlag,
    LimitsOption,
    PublicFlag,
    RayOption,
    RepairOption,
    SplitOption,
    TrimFlag,
    WhereOption,
    WorkersOption,
)
from regrasp.cli.recipe_options import ReadingFlags, RecipeFlags
from regrasp.cli.terminal import EXIT_FLAGGED, cluster_at, print_json, show_progress
from regrasp.engine.imports import lasting_imports


class SelectionFlags(TypedDict):
    to: FormatOption
    keep: Annotated[
        list[str] | None, typer.Option(metavar="VERDICTS", help="Keep these, to train on: pass, or pass,review.")
    ]
    drop: Annotated[list[str], typer.Option(metavar="EPISODES", help="Leave these out, such as 3,7-9.")]
    include: Annotated[list[str], typer.Option(metavar="EPISODES", help="Keep these whatever their verdict.")]
    where: WhereOption
    purpose: Annotated[
        str | None, typer.Option(metavar="NAME", help="rl keeps failures, and dynamics or hindsight also play.")
    ]
    part: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write only this part, or all. With --keep it is train.")
    ]
    split: SplitOption
    trim: TrimFlag
    repair: RepairOption


class EditFlags(TypedDict):
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="Correct the task: TEXT for all, 3,7-9=TEXT for some, or OLD=NEW. Repeatable."
        ),
    ]
    drop_features: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Leave these cameras or columns out, such as wrist.")
    ]
    codec: Annotated[str | None, typer.Option(metavar="NAME", help="Write colour video as h264, hevc or av1.")]
    crf: Annotated[int | None, typer.Option(metavar="N", help="Encode at this quality, from 1, the best, to 51.")]


class WritingFlags(TypedDict):
    file_per_episode: Annotated[
        bool, typer.Option("--file-per-episode", help="In v3.0, give each episode files of its own.")
    ]
    max_file_mb: Annotated[float | None, typer.Option(help="In v3.0, start a new file at this size.")]
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a dataset at DEST.")]
    public: PublicFlag
    limits: LimitsOption
    false_alarms: FalseAlarmsOption
    store: Annotated[str | None, typer.Option(metavar="STORE", help="Where a folder's episodes were reviewed.")]
    workers: WorkersOption


def convert(
    source: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=f"{SOURCE_HELP}. Several are pooled.")],
    destination: DestinationArgument,
    selection: SelectionFlags,
    reading: ReadingFlags,
    recipe: RecipeFlags,
    edits: EditFlags,
    writing: WritingFlags,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a clean copy, read back and compared with the source."""
    with lasting_imports():
        from regrasp.cli.summaries import print_convert
        from regrasp.workflows.convert import convert as run_convert

    with cluster_at(ray), show_progress() as progress:
        result = run_convert(
            source, destination, progress=progress, **selection, **reading, **recipe, **edits, **writing
        )
    if as_json:
        print_json(result.to_json())
    else:
        print_convert(result)
    raise typer.Exit(0 if result.is_clean else EXIT_FLAGGED)

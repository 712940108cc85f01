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
        list[str] | None,
        typer.Option(metavar="VERDICTS", help="Keep episodes with these verdicts: pass, or pass,review."),
    ]
    drop: Annotated[list[str], typer.Option(metavar="EPISODES", help="Leave these out, such as 3,7-9.")]
    include: Annotated[list[str], typer.Option(metavar="EPISODES", help="Keep these whatever their verdict.")]
    where: WhereOption
    purpose: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With rl, failures are kept. With dynamics or hindsight, play is too."),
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
    """Write a clean copy, read back and compared with the source.

    Without --keep the copy is a faithful one. It carries verdicts, trims, outcomes and parts as fields of its episodes,
    and Regrasp honours those when it reads the copy. A store's scores for single frames are not carried. A camera that
    you drop takes its findings with it, so --keep pass keeps episodes whose only fault was in that camera.

    --drop and --include overrule verdicts, outcomes and parts, but an expired licence is still refused and a purged
    episode is never written. An episode cannot be written if it lacks a stream, has another shape, cannot be decoded,
    or has video for 1,024 s or more. Rows past the end of a short video are cut, and if that is over a tenth of them,
    only --include writes the episode.

    --where works on a plain dataset too. If a store has some of its episodes, that store's labels count, and the rest
    are linked into it. An episode that exactly repeats another is then written once.

    The copy is built in a hidden folder beside DEST, and renamed only once it matches the source. It uses up to 8 GB of
    the system's temporary folder, and at most a quarter of the free space. Finished episodes wait in `.DEST.packed-*`,
    so that the same command can resume, and tables and encoded video briefly need twice their space. If you give up
    instead, delete that folder, and after a kill also `.DEST.partial-*`, which the next copy would remove.

    DEST may not be, contain or lie inside a source, a store or a folder that a store links to. Regrasp knows the links
    of the stores that you have opened on this machine, and of those in the working folder or beside DEST. --overwrite
    replaces only a copy that Regrasp wrote, and stops if you have since added or changed a file in it.

    An upload to the Hub is one commit, with a card and the version tag that LeRobot loads. Tags of other versions are
    removed, since they would serve the old data. The copy is staged under TMPDIR, and may have up to 25,000 files, with
    10,000 in one folder. Where each episode has files of its own, too many are refused before anything is converted. If
    an upload fails, the copy is kept under `uploads/` in Regrasp's cache, and the same command does not send large
    files twice.

    The key for pseudonyms never leaves. A store has its own. For a folder it is REGRASP_PSEUDONYM_KEY, or else a random
    one in `~/.config/regrasp/pseudonym-key`.
    """
    from regrasp.engine.processes import start_workers_early

    start_workers_early(1 if ray else writing["workers"], ["regrasp.exports.write"])
    with lasting_imports():
        from regrasp.cli.convert_summary import print_convert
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

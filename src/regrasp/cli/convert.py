"""`regrasp convert`."""

from typing import Annotated

import typer

from regrasp.cli import recipe_options as options
from regrasp.cli.check import SOURCE_HELP, LimitsOption
from regrasp.cli.store.options import SplitOption, WhereOption
from regrasp.cli.terminal import EXIT_FLAGGED, JsonFlag, RayOption, WorkersOption, cluster_at, print_json, show_progress

TrimFlag = Annotated[bool, typer.Option("--trim", help="Cut idle time from both ends of each episode.")]
RepairOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FAULTS",
        help="Mend lag, spikes, or all. Name the episodes to confirm a guess: colour=3,orientation=7-9.",
    ),
]


def convert(
    source: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=f"{SOURCE_HELP}. Several are pooled.")],
    destination: Annotated[
        str, typer.Argument(metavar="DEST", help="A new folder, s3:// prefix or hf://datasets/OWNER/NAME.")
    ],
    to: Annotated[str, typer.Option(metavar="FORMAT", help="lerobot-v3, lerobot-v2.1, mcap or rrd.")],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="VERDICTS", help="Keep these, to train on: pass, or pass,review.")
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="EPISODES", help="Leave these out, such as 3,7-9.")] = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="EPISODES", help="Keep these whatever their verdict.")
    ] = None,
    where: WhereOption = None,
    purpose: Annotated[
        str | None, typer.Option(metavar="NAME", help="rl keeps failures, and dynamics or hindsight also play.")
    ] = None,
    part: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write only this part, or all. With --keep it is train.")
    ] = None,
    split: SplitOption = None,
    trim: TrimFlag = False,
    repair: RepairOption = None,
    rig: options.RigOption = None,
    cut: options.CutOption = None,
    source_fps: options.SourceFpsOption = None,
    fps: options.FpsOption = None,
    features: options.FeaturesOption = None,
    actions: options.ActionsOption = None,
    rotation: options.RotationOption = None,
    gripper: options.GripperOption = None,
    units: options.UnitsOption = None,
    frame: options.FrameOption = None,
    size: options.SizeOption = None,
    rename: options.RenameOption = None,
    pad: options.PadFlag = False,
    max_gap: options.MaxGapOption = None,
    file_per_episode: Annotated[
        bool, typer.Option("--file-per-episode", help="In v3.0, give each episode files of its own.")
    ] = False,
    max_file_mb: Annotated[float | None, typer.Option(help="In v3.0, start a new file at this size.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a dataset at DEST.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Make an upload public; it is private otherwise.")] = False,
    limits: LimitsOption = None,
    store: Annotated[str | None, typer.Option(metavar="STORE", help="Where a folder's episodes were reviewed.")] = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a clean copy, read back and compared with the source."""
    from regrasp.cli.summaries import print_convert
    from regrasp.workflows.convert import convert as run_convert

    with cluster_at(ray), show_progress() as progress:
        result = run_convert(
            source,
            destination,
            to=to,
            keep=keep or None,
            drop=drop or (),
            include=include or (),
            where=where,
            purpose=purpose,
            part=part,
            split=split,
            trim=trim,
            repair=repair or (),
            rig=rig,
            cut=cut,
            source_fps=source_fps,
            fps=fps,
            features=features,
            actions=actions,
            rotation=rotation,
            gripper=gripper,
            units=units,
            frame=frame,
            size=size,
            rename=rename,
            pad=pad,
            max_gap=max_gap,
            file_per_episode=file_per_episode,
            max_file_mb=max_file_mb,
            overwrite=overwrite,
            public=public,
            limits=limits,
            store=store,
            workers=workers,
            progress=progress,
        )
    if as_json:
        print_json(result.to_json())
    else:
        print_convert(result)
    raise typer.Exit(0 if result.is_clean else EXIT_FLAGGED)

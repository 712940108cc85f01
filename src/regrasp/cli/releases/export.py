"""`regrasp export`."""

from typing import Annotated, TypedDict

import typer

from regrasp.cli.episode_titles import by_number
from regrasp.cli.options import (
    DestinationArgument,
    FormatOption,
    JsonFlag,
    PublicFlag,
    RayOption,
    StoreOption,
    WorkersOption,
)
from regrasp.cli.output import say, say_by_reason
from regrasp.cli.releases.releases import LicenseWaiver, ReleaseArgument
from regrasp.cli.terminal import EXIT_FLAGGED, cluster_at, print_json, show_progress
from regrasp.engine.imports import lasting_imports
from regrasp.model.wording import count_of


class TrainerFlags(TypedDict):
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="TRAINER", help="Write what this trainer reads: dagger, hil-serl, evo-rl, rw-rl or openpi."
        ),
    ]
    weights_as: Annotated[
        str | None, typer.Option(metavar="FORM", help="How frame weights reach the trainer: column, cuts or tags.")
    ]
    advantages: Annotated[
        str | None, typer.Option(metavar="FORM", help="Write learned advantages as columns, or as tags in the tasks.")
    ]
    tag_dropout: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of frames whose task gets no tag; by default 0.3.")
    ]
    sarm_progress: Annotated[
        bool, typer.Option("--sarm-progress", help="Write learned progress for LeRobot's reward-weighted training.")
    ]
    store: StoreOption
    workers: WorkersOption


class ExportFlags(TrainerFlags):
    to: FormatOption
    part: Annotated[str | None, typer.Option(help="Write only this part, straight to DEST.")]
    partial: Annotated[bool, typer.Option("--partial", help="Go on without episodes that are archived or unreadable.")]
    waive_review: Annotated[
        str | None, typer.Option(metavar="REASON", help="Keep episodes that a person has since rejected. It is logged.")
    ]
    waive_license: LicenseWaiver
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace datasets at DEST.")]
    public: PublicFlag


def export(
    release: ReleaseArgument,
    destination: DestinationArgument,
    flags: ExportFlags,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a release's training data, as one verified dataset for each part.

    The parts go to DEST/train and DEST/test, or to NAME-train and NAME-test on the Hub. Every part has the training
    part's statistics, and a card with its sources and licences, also as `meta/release.json`. Each episode has its
    `weight` in `meta/`, which LeRobot's trainer ignores, so give it to your own sampler. The bytes are the same only
    with the same versions of Regrasp and its libraries, and Rerun's files always differ in their row IDs.

    It stops if an episode is archived or unreadable, unless you pass --partial. It resumes, uploads and guards DEST as
    `regrasp convert` does.
    """
    from regrasp.engine.processes import start_workers_early

    start_workers_early(1 if ray else flags["workers"], ["regrasp.exports.write"])
    with lasting_imports():
        from regrasp.exports.writers.registry import writer_for
        from regrasp.formats.lerobot.releases import release_title
        from regrasp.workflows.export import export as run_export

    with cluster_at(ray), show_progress() as progress:
        result = run_export(release, destination, progress=progress, **flags)
    if as_json:
        print_json(result.to_json())
    else:
        for name, written in result.parts.items():
            size = f"{count_of(len(written['episodes']), 'episode')}, {count_of(written['frames'], 'frame')}"
            say(f"Wrote {name} to {written['destination']}: {size}, read back and compared.")
        say_by_reason("Missing:", result.missing)
        say(*map(by_number, result.notes))
        if result.train_command:
            is_v3 = writer_for(flags["to"]).lerobot_version == "v3.0"
            say(f"Next, train on it with {release_title(is_v3=is_v3)}:", f"  {result.train_command}")
    raise typer.Exit(EXIT_FLAGGED if result.missing else 0)

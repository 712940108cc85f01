"""`regrasp advantage`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from regrasp.cli.learning.options import (
    CamerasOption,
    DeviceOption,
    FrameEncoderOption,
    PerSecondOption,
    ReportOption,
    SeedOption,
    TextEncoderOption,
    finish,
)
from regrasp.cli.store.options import SplitOption, StoreOption, WhereOption
from regrasp.cli.store.output import print_table, say
from regrasp.cli.terminal import JsonFlag, RayOption, WorkersOption, cluster_at, show_progress
from regrasp.model.wording import count_of

_MOST_TASKS = 20


def advantage(
    where: WhereOption = None,
    split: SplitOption = None,
    n_step: Annotated[int, typer.Option(metavar="FRAMES", help="How far an advantage looks ahead.")] = 50,
    positive_share: Annotated[float, typer.Option(metavar="SHARE", help="Of each task's frames.")] = 0.3,
    positive_demos: Annotated[
        bool, typer.Option("--positive-demos", help="Demonstrations are positive throughout.")
    ] = False,
    failure_penalty: Annotated[
        float, typer.Option(metavar="N", help="A failure's cost, in lengths of its task's longest episode.")
    ] = 1,
    folds: Annotated[int, typer.Option(metavar="N", help="Each episode is scored by the others' model.")] = 5,
    lead_up: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long before a takeover a falling value is a warning.")
    ] = 2.0,
    video: Annotated[bool, typer.Option(help="Use pictures beside state and task.")] = True,
    cameras: CamerasOption = None,
    per_second: PerSecondOption = 2,
    frame_encoder: FrameEncoderOption = None,
    text_encoder: TextEncoderOption = None,
    report: ReportOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit values, and label each frame's advantage for RECAP."""
    from regrasp.reports.learning_text import value_sentences
    from regrasp.workflows.advantage import label_advantages

    with cluster_at(ray), show_progress() as progress:
        labelled = label_advantages(
            where=where,
            split=split,
            n_step=n_step,
            positive_share=positive_share,
            positive_demonstrations=positive_demos,
            failure_penalty=failure_penalty,
            folds=folds,
            lead_up_s=lead_up,
            video=video,
            cameras=cameras or (),
            per_second=per_second,
            frame_encoder=frame_encoder,
            text_encoder=text_encoder,
            report=report,
            seed=seed,
            device=device,
            store=store,
            workers=workers,
            progress=progress,
        )

    def present(found: Mapping[str, Any]) -> None:
        written = f"wrote advantages@{found['version']}" if found["version"] else "nothing changed"
        say(f"Scored {count_of(found['episodes'], 'episode')}: {written}.")
        rows = [
            {**task, "threshold": f"{task['threshold']:.4f}", "positive": f"{task['positive_share']:.0%}"}
            | {"prompt at inference": json.dumps(task["prompt"], ensure_ascii=False)}
            for task in found["tasks"][:_MOST_TASKS]
        ]
        print_table(("episodes", "threshold", "positive", "prompt at inference"), rows, "  ")
        say(*value_sentences(found), *([f"The page is at {report}."] if report else []))
        say("Next: `regrasp release create NAME --purpose rl`; export it with --preset evo-rl or --advantages tags.")

    finish(labelled, as_json, present)

"""`regrasp advantage`."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

import typer

from regrasp.cli.flags import Default
from regrasp.cli.learning.options import CamerasOption, PerSecondOption, ReportOption, TrainingFlags, finish
from regrasp.cli.options import JsonFlag, RayOption, SplitOption, WhereOption
from regrasp.cli.output import print_table, say
from regrasp.cli.terminal import cluster_at, show_progress
from regrasp.model.wording import count_of

_MOST_TASKS = 20


class AdvantageFlags(TypedDict):
    where: WhereOption
    split: SplitOption
    n_step: Annotated[int, typer.Option(metavar="FRAMES", help="How far an advantage looks ahead."), Default(50)]
    positive_share: Annotated[float, typer.Option(metavar="SHARE", help="Of each task's frames."), Default(0.3)]
    positive_demonstrations: Annotated[
        bool, typer.Option("--positive-demos", help="Demonstrations are positive throughout.")
    ]
    failure_penalty: Annotated[
        float, typer.Option(metavar="N", help="A failure's cost, in lengths of its task's longest episode."), Default(1)
    ]
    folds: Annotated[int, typer.Option(metavar="N", help="Each episode is scored by the others' model."), Default(5)]
    lead_up_s: Annotated[
        float,
        typer.Option("--lead-up", metavar="SECONDS", help="How long before a takeover a falling value is a warning."),
        Default(2.0),
    ]
    video: Annotated[bool, typer.Option(help="Use pictures beside state and task."), Default(True)]
    cameras: CamerasOption
    per_second: PerSecondOption
    report: ReportOption


def advantage(flags: AdvantageFlags, training: TrainingFlags, ray: RayOption = None, as_json: JsonFlag = False) -> None:
    """Fit values, and label each frame's advantage for RECAP."""
    from regrasp.reports.learning_text import value_sentences
    from regrasp.workflows.advantage import label_advantages

    with cluster_at(ray), show_progress() as progress:
        labelled = label_advantages(progress=progress, **flags, **training)

    def present(found: Mapping[str, Any]) -> None:
        written = f"the advantages are saved, as version {found['version']}" if found["version"] else "nothing changed"
        say(f"Scored {count_of(found['episodes'], 'episode')}: {written}.")
        rows = [
            {**task, "threshold": f"{task['threshold']:.4f}", "positive": f"{task['positive_share']:.0%}"}
            | {"prompt at inference": json.dumps(task["prompt"], ensure_ascii=False)}
            for task in found["tasks"][:_MOST_TASKS]
        ]
        print_table(("episodes", "threshold", "positive", "prompt at inference"), rows, "  ")
        say(*value_sentences(found), *([f"The page is at {report}."] if (report := flags["report"]) else []))
        say("Next: `regrasp release create NAME --purpose rl`; export it with --preset evo-rl or --advantages tags.")

    finish(labelled, as_json, present)

"""`regrasp advantage`."""

import json
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.flags import Default
from regrasp.cli.learning.options import CamerasOption, PerSecondOption, TrainingFlags, finish
from regrasp.cli.options import JsonFlag, RayOption, ReportOption, SplitOption, WhereOption
from regrasp.cli.output import print_table, say
from regrasp.cli.terminal import cluster_at, show_progress
from regrasp.model.wording import count_of

if TYPE_CHECKING:
    from regrasp.learn.results import AdvantageLabelling

_MOST_TASKS = 20


class AdvantageFlags(TypedDict):
    where: WhereOption
    split: SplitOption
    n_step: Annotated[int, typer.Option(metavar="FRAMES", help="How far an advantage looks ahead."), Default(50)]
    positive_share: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of each task's frames that count as good."), Default(0.3)
    ]
    positive_demonstrations: Annotated[
        bool, typer.Option("--positive-demos", help="Count every frame of a demonstration as good.")
    ]
    failure_penalty: Annotated[
        float, typer.Option(metavar="N", help="A failure's cost, in lengths of its task's longest episode."), Default(1)
    ]
    folds: Annotated[
        int,
        typer.Option(metavar="N", help="How many models are fitted, so that none scores what it learned from."),
        Default(5),
    ]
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
    """Label each frame with whether it brought success nearer, for training as in RECAP.

    It takes up to 2 million frames. Each gets `value`, `advantage` and `advantage_positive` in the set `advantages`.
    The best 30% of each task's frames are positive, and so is every frame under a person's control. An episode that
    cannot be used is skipped and named, and the command then exits with 1.
    """
    from regrasp.reports.learning_text import value_sentences
    from regrasp.workflows.advantage import label_advantages

    with cluster_at(ray), show_progress() as progress:
        labelled = label_advantages(progress=progress, **flags, **training)

    def present(found: "AdvantageLabelling") -> None:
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

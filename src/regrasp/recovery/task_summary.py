"""What `regrasp annotate` reports of each task."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

import numpy as np

from regrasp.catalog.phases import EpisodePhases
from regrasp.recovery.phases import Phase
from regrasp.recovery.phasing import MeasuredPhases, Task


class PhaseSummary(TypedDict):
    """The `episodes` that reach a phase, and its usual start and length."""

    number: int
    name: str | None
    what: str
    episodes: int
    start_s: float | None
    duration_s: float | None


class TaskSummary(TypedDict):
    """`agreement` is the share of its examples that follow its phases exactly."""

    task: str
    embodiment: str | None
    play: bool
    episodes: int
    example: str
    grippers: list[dict[str, str | Sequence[str] | bool]]
    agreement: float | None
    phases: list[PhaseSummary]


def summarise_task(task: Task, measured: Mapping[str, MeasuredPhases]) -> TaskSummary:
    grippers, phases = task.script.body.grippers if task.script else (), list(_phases(task, measured))
    return TaskSummary(
        task=task.task,
        embodiment=task.embodiment,
        play=task.is_play,
        episodes=len(task.ids),
        example=task.ids[0],
        grippers=[{"name": one.name, "channels": one.keys, "inferred": one.is_inferred} for one in grippers],
        agreement=task.script.agreement if task.script and phases else None,
        phases=phases,
    )


def shown_phases(
    summary: TaskSummary, task: Task, measured: Mapping[str, MeasuredPhases], named: Mapping[str, EpisodePhases]
) -> tuple[TaskSummary, dict[str, Sequence[Phase]]]:
    """For the page of frames: the phases from examples if the task has any, and else those that recur."""
    if not (own := {episode: named[episode].spans for episode in task.ids if episode in named}):
        return summary, {episode: measured[episode].phases for episode in task.ids if episode in measured}
    reached = Counter(pair for spans in own.values() for pair in {(one.number, one.name) for one in spans})
    rows = [
        PhaseSummary(number=number, name=name, what="", episodes=count, start_s=None, duration_s=None)
        for (number, name), count in sorted(reached.items())
    ]
    phases = {episode: [Phase(x.number, x.start_s, x.end_s) for x in spans] for episode, spans in own.items()}
    return {**summary, "phases": rows}, {**phases}


def _phases(task: Task, measured: Mapping[str, MeasuredPhases]) -> Iterator[PhaseSummary]:
    phases = [phase for episode in task.ids if episode in measured for phase in measured[episode].phases]
    if not phases or not task.script or task.is_play:
        return
    spans = defaultdict(list)
    for phase in (phase for phase in phases if not phase.is_retry):
        spans[phase.number].append((phase.start_s, phase.end_s - phase.start_s))
    for number in range(1, task.script.count + 1):
        start_s, duration_s = np.median(spans[number], axis=0).round(2).tolist() if spans[number] else (None, None)
        yield PhaseSummary(
            number=number,
            name=task.names.get(number),
            what=task.script.describe(number),
            episodes=len(spans[number]),
            start_s=start_s,
            duration_s=duration_s,
        )

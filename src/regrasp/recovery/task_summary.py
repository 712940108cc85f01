"""What `regrasp annotate` reports of each task."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

import numpy as np

from regrasp.recovery.phasing import Measured, Task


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


def summarise_task(task: Task, measured: Mapping[str, Measured]) -> TaskSummary:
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


def _phases(task: Task, measured: Mapping[str, Measured]) -> Iterator[PhaseSummary]:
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

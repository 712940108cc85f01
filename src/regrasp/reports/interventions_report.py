"""Interventions as one HTML file that needs nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.recovery.estimates import Statistic
from regrasp.recovery.interventions import Interventions, TakeoverGroup
from regrasp.recovery.rounds import RoundComparison, RoundSummary
from regrasp.reports.evidence import Strip, StripFrame
from regrasp.reports.interventions_text import FIGURES, SHARES, change_text, estimate_text, phase_text
from regrasp.reports.moments import Moment, frames_at
from regrasp.reports.pages import write_page
from regrasp.store.store import Snapshot

_MOST_TASKS, _MOST_GROUPS, _MOST_PICTURED = 50, 30, 60


@dataclass(frozen=True)
class _TaskRounds:
    name: str
    policies: list[RoundSummary]
    comparisons: list[RoundComparison]
    groups: list[TakeoverGroup]


@dataclass(frozen=True)
class _Mark:
    """`places` are the value and the ends of its interval, in percent of the axis."""

    policy: str
    text: str
    places: list[float] | None


def write_interventions(snapshot: Snapshot, found: Interventions, location: str) -> None:
    names = list(dict.fromkeys(row.task for row in found.policies))
    tasks = [_TaskRounds(name, *found.of_task(name)) for name in names[:_MOST_TASKS]]
    each = max(_MOST_PICTURED // max(len(tasks), 1), 1)
    examples = (one for task in tasks for group in task.groups[:each] for one in group.examples)
    frames = frames_at(snapshot, ((one.episode, one.time_s) for one in examples))
    write_page(
        location,
        "interventions.html",
        snapshot.location,
        {"marks": _marks, "phase": phase_text, "change": change_text, "strip": lambda group: _strip(group, frames)},
        found=found,
        tasks=tasks,
        figures=FIGURES,
        most_groups=_MOST_GROUPS,
        more_tasks=len(names) - len(tasks),
    )


def _marks(rounds: Sequence[RoundSummary], key: str) -> list[_Mark]:
    statistics: list[Statistic] = [getattr(row, key) for row in rounds]
    top = 1 if key in SHARES else max(one.interval[1] if one.interval else one.value or 0 for one in statistics) or 1
    marks = []
    for row, one in zip(rounds, statistics, strict=True):
        ends = () if one.value is None else (one.value, *(one.interval or [one.value] * 2))
        marks.append(_Mark(row.policy, estimate_text(key, row), [round(100 * end / top, 2) for end in ends] or None))
    return marks


def _strip(group: TakeoverGroup, frames: Mapping[Moment, str]) -> Strip:
    shown = [
        StripFrame(jpeg, f"{one.episode[:13]} at {one.time_s:.1f} s", False)
        for one in group.examples
        if (jpeg := frames.get((one.episode, one.time_s)))
    ]
    return Strip(f"Just before takeovers from {group.examples[0].policy}, the most typical first", shown)

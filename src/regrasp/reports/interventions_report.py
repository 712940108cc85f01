"""Interventions as one HTML file that needs nothing else."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from regrasp.recovery.estimates import Statistic
from regrasp.recovery.interventions import Interventions, TakeoverExample, TakeoverGroup, UnassistedFailure
from regrasp.recovery.rounds import RoundComparison, RoundSummary
from regrasp.reports.evidence import Strip
from regrasp.reports.interventions_text import FIGURES, SHARES, change_text, estimate_text, phase_text
from regrasp.reports.moments import frames_at, strip_of
from regrasp.reports.pages import write_page
from regrasp.reports.review_links import review_app
from regrasp.store.store import Snapshot

_MOST_TASKS, _MOST_GROUPS, _MOST_PICTURED, _MOST_ENDINGS = 50, 30, 60, 5
_LONGEST_LABEL = 16


@dataclass(frozen=True)
class _TaskRounds:
    name: str
    policies: list[RoundSummary]
    comparisons: list[RoundComparison]
    groups: list[TakeoverGroup]
    failures: list[UnassistedFailure]

    def label(self, policy: str) -> str:
        """Beside a bar, long names lose the words that they all begin with."""
        names = [row.policy for row in self.policies]
        shared = re.match(r"(.*[\W_])(?=[^\W\d_])|", commonprefix(names))  # noqa: RUF071
        is_long = len(names) > 1 and max(map(len, names)) > _LONGEST_LABEL
        return f"…{policy[shared.end() :]}" if is_long and shared and shared.end() else policy

    @property
    def endings(self) -> list[TakeoverExample]:
        newest = self.failures[-_MOST_ENDINGS:]
        return [TakeoverExample(one.episode, one.policy, one.duration_s, one.name) for one in newest]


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
    examples = [one for task in tasks for group in task.groups[:each] for one in group.examples]
    examples += [one for task in tasks for one in task.endings]
    frames = frames_at(snapshot, ((one.episode, one.time_s) for one in examples))

    def strip(shown: Sequence[TakeoverExample], caption: str) -> Strip:
        return strip_of(caption, {(one.episode, one.time_s): one.name for one in shown}, frames)

    write_page(
        location,
        "interventions.html",
        snapshot.location,
        {"marks": _marks, "phase": phase_text, "change": change_text, "strip": strip},
        found=found,
        review=review_app(snapshot.location),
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

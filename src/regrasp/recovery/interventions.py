"""Where policies needed help: each takeover in its phase, and the takeovers grouped by phase and reason.

Each group has its usual state, and example moments from 0.25 s before. By its takeovers an episode it has `appeared`,
`grew` or `shrank`, or is `gone` or `steady`, and `change_is_clear` says whether that is beyond chance. A lone
correction takes the phase of the nearest states in its task's whole episodes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import workers_for
from regrasp.catalog.phases import read_named_phases
from regrasp.catalog.recorded import SAME_S, read_happenings
from regrasp.engine.pool import Pool
from regrasp.formats.control import Stretch
from regrasp.model.progress import Progress
from regrasp.recovery.phases import phase_before
from regrasp.recovery.phasing import PhaseFinder
from regrasp.recovery.rounds import (
    RoundComparison,
    RoundSummary,
    trend,
)
from regrasp.recovery.store_rounds import Rounds
from regrasp.store.store import Snapshot

JUST_BEFORE_S = 0.25
_MOST_EXAMPLES = 5

State = dict[str, float]
"""The robot's channels by name."""


@dataclass(frozen=True)
class LocatedTakeover:
    """`phase_number` is `None` where the phase was recorded, and not found from the motion."""

    episode: str
    start_s: float
    end_s: float
    reason: str | None
    source_index: int | None
    name: str
    policy: str
    task: str
    phase: str | None
    phase_number: int | None
    handed_back: bool
    held: bool | None
    correction_only: bool


@dataclass(frozen=True)
class RoundCount:
    policy: str
    takeovers: int
    per_episode: float | None


@dataclass(frozen=True)
class ChannelSpread:
    median: float
    std: float


@dataclass(frozen=True)
class TakeoverExample:
    """`name` is the episode's number, after its source's name where there are several."""

    episode: str
    policy: str
    time_s: float
    name: str


@dataclass(frozen=True)
class UnassistedFailure:
    """An attempt that failed, wholly or partly, while nobody took over."""

    episode: str
    name: str
    policy: str
    task: str
    duration_s: float
    failure_mode: str | None


@dataclass(frozen=True)
class TakeoverGroup:
    """A task's takeovers in one phase for one reason.

    `policy` and `takeovers` are the newest round's, and `change` is from the round before it. `state` is the usual
    one just before them, and `examples` run from the most usual to the least.
    """

    task: str
    phase_number: int | None
    phase: str | None
    reason: str | None
    policy: str
    takeovers: int
    rounds: list[RoundCount]
    change: str | None
    change_is_clear: bool
    state: dict[str, ChannelSpread]
    examples: list[TakeoverExample]


@dataclass(frozen=True)
class Interventions:
    """The result of `regrasp interventions`. Its fields are the keys of the JSON."""

    store: str
    where: str | None
    hold_s: float
    ordered_by: str
    policies: list[RoundSummary]
    comparisons: list[RoundComparison]
    groups: list[TakeoverGroup]
    notes: list[str]
    takeovers: list[LocatedTakeover]
    unassisted_failures: list[UnassistedFailure]
    next_steps: Sequence[str] = ()

    def of_task(
        self, task: str
    ) -> tuple[list[RoundSummary], list[RoundComparison], list[TakeoverGroup], list[UnassistedFailure]]:
        return (
            [row for row in self.policies if row.task == task],
            [row for row in self.comparisons if row.task == task],
            [row for row in self.groups if row.task == task],
            [row for row in self.unassisted_failures if row.task == task],
        )


def help_needed(
    snapshot: Snapshot, table: EpisodeTable, everything: EpisodeTable, workers: int | None, progress: Progress
) -> list[TakeoverGroup]:
    """The groups of takeovers of each task's newest policy, the largest first."""
    if not any(own.takeovers for own in read_happenings(snapshot, table.ids).values()):
        return []
    newest = Rounds.read(snapshot, table).newest()
    groups = group_takeovers(newest, locate_takeovers(snapshot, everything, newest, workers, progress))
    return sorted(groups, key=lambda group: -group.takeovers)


def recovery_instruction(group: TakeoverGroup) -> str:
    """For whoever is to record recoveries from the group's mistake."""
    example, reason = group.examples[0], f" ({group.reason.replace('_', ' ')})" if group.reason else ""
    return (
        f"Start from the mistake that episode {example.name} shows at {example.time_s:.1f} s{reason}, recover, "
        "and finish the task."
    )


def unassisted_failures(everything: EpisodeTable, rounds: Rounds) -> list[UnassistedFailure]:
    modes = everything.values("failure_mode")
    return [
        UnassistedFailure(one.id, everything.name_of(row), one.policy, one.task, one.duration_s, modes[row])
        for one in rounds.episodes
        if one.outcome in ("failure", "partial") and one.is_supervised and not (one.takeovers or one.is_correction_only)
        for row in [everything.row_of[one.id]]
    ]


def locate_takeovers(
    snapshot: Snapshot, everything: EpisodeTable, rounds: Rounds, workers: int | None, progress: Progress
) -> Iterator[tuple[LocatedTakeover, State]]:
    """Each with the state just before it. A phase is from examples, else as recorded, else one that recurs."""
    helped = [one for one in rounds.episodes if one.takeovers]
    moments = {one.id: [max(t.start_s - JUST_BEFORE_S, 0) for t in one.takeovers] for one in helped}
    with Pool(workers_for(len(moments), workers)) as pool:
        finder = PhaseFinder(snapshot, everything, pool, progress)
        tasks = finder.tasks(moments.keys()) if moments else []
        measured = finder.measure(tasks, moments)
        located = finder.locate(tasks, measured, [one.id for one in helped if one.is_correction_only])
    task_of = {episode: task for task in tasks for episode in task.ids}
    happenings, indexes = read_happenings(snapshot, [one.id for one in helped]), everything.values("source_index")
    named = read_named_phases(snapshot, moments)
    for one in helped:
        own, task = measured.get(one.id), task_of.get(one.id)
        for position, takeover in enumerate(one.takeovers):
            number = phase_before(own.phases, takeover.start_s) if own else None
            number = located.get(one.id) if one.is_correction_only else number
            recorded = [span.name for span in happenings[one.id].phases if _leads_to(span, takeover.start_s)]
            found = task.title(number) if task and number else None
            if recorded:
                number, found = None, recorded[0]
            if one.id in named:
                begun = [span for span in named[one.id].spans if span.start_s < max(takeover.start_s, SAME_S)]
                number, found = (begun[-1].number, begun[-1].name) if begun else (None, None)
            state = (
                dict(zip(task.script.body.keys, own.states[position], strict=False))
                if own and task and task.script
                else {}
            )
            located_takeover = LocatedTakeover(
                episode=one.id,
                start_s=takeover.start_s,
                end_s=takeover.end_s,
                reason=takeover.reason,
                source_index=indexes[everything.row_of[one.id]],
                name=everything.name_of(everything.row_of[one.id]),
                policy=one.policy,
                task=one.task,
                phase=found,
                phase_number=number,
                handed_back=takeover.handed_back,
                held=takeover.held,
                correction_only=one.is_correction_only,
            )
            yield located_takeover, state


def _leads_to(phase: Stretch, start_s: float) -> bool:
    return phase.start_s < start_s <= phase.end_s or phase.start_s == start_s == 0


def group_takeovers(rounds: Rounds, takeovers: Iterable[tuple[LocatedTakeover, State]]) -> Iterator[TakeoverGroup]:
    members: dict[str, dict[tuple[int | None, str | None, str | None], list[tuple[LocatedTakeover, State]]]]
    members = defaultdict(lambda: defaultdict(list))
    for row, state in takeovers:
        members[row.task][row.phase_number, row.phase, row.reason].append((row, state))
    for task, by_policy in rounds.by_task.items():
        names, groups = list(by_policy), []
        for (number, phase, reason), rows in members[task].items():
            counts = Counter(row.episode for row, _ in rows)
            each = {
                name: [counts[one.id] for one in own if not one.is_correction_only] for name, own in by_policy.items()
            }
            last_two = [each[name] for name in names[-2:]]
            is_comparable = len(last_two) == 2 and all(last_two) and any(map(any, last_two))
            change, is_clear = trend(*last_two) if is_comparable else (None, False)
            totals = Counter(row.policy for row, _ in rows)
            spreads, examples = _typical([pair for pair in rows if pair[0].policy == rows[-1][0].policy])
            groups.append(
                TakeoverGroup(
                    task=task,
                    phase_number=number,
                    phase=phase,
                    reason=reason,
                    policy=names[-1],
                    takeovers=totals[names[-1]],
                    rounds=[
                        RoundCount(
                            policy=name,
                            takeovers=totals[name],
                            per_episode=float(np.mean(each[name])) if each[name] else None,
                        )
                        for name in names
                    ],
                    change=change,
                    change_is_clear=is_clear,
                    state=spreads,
                    examples=examples,
                )
            )
        yield from sorted(groups, key=lambda group: [-one.takeovers for one in reversed(group.rounds)])


def _typical(pairs: Sequence[tuple[LocatedTakeover, State]]) -> tuple[dict[str, ChannelSpread], list[TakeoverExample]]:
    rows, by_name = zip(*pairs, strict=True)
    keys = [key for key in by_name[0] if all(key in state for state in by_name)]
    states = np.array([[state[key] for key in keys] for state in by_name]).reshape(len(rows), len(keys))
    middle, spread = np.median(states, axis=0), states.std(axis=0)
    ranked = np.argsort(np.linalg.norm((states - middle) / np.where(spread > 0, spread, 1), axis=1), kind="stable")
    picks = ranked[np.unique(np.linspace(0, len(rows) - 1, _MOST_EXAMPLES).round().astype(int))]
    examples = [
        TakeoverExample(rows[n].episode, rows[n].policy, max(rows[n].start_s - JUST_BEFORE_S, 0), rows[n].name)
        for n in picks
    ]
    return {key: ChannelSpread(middle[n], spread[n]) for n, key in enumerate(keys)}, examples

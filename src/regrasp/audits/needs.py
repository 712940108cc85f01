"""What to collect next. Episodes go to the axes that are behind the plan, and there to the most pressing conditions.

A new source of needs is a function and a line in `SOURCES`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, cycle

import numpy as np

from regrasp.audits.budget import SETTING_KEYS, TASK_TAIL, Budget, in_budget, is_rare, main_embodiment
from regrasp.audits.cost import Cost
from regrasp.audits.diversity import Diversity, crossing
from regrasp.audits.plan import AXES, CollectionPlan
from regrasp.audits.results import RunResults
from regrasp.catalog.episode_table import EpisodeTable, Floats, Mask
from regrasp.catalog.trials import highest_rate
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of
from regrasp.recovery.interventions import TakeoverGroup

SheetRow = dict[str, str | int]
"""`FIRST_COLUMNS`, a need's condition and `LAST_COLUMNS`."""

DEFAULT_NEXT = 500
MAX_EPISODES = 1_000_000
FIRST_COLUMNS = ("rank", "episodes", "instruction", "task")
LAST_COLUMNS = ("axis", "why")
_LEVELS = ("lighting", "clutter", "table_height_m")
_MOST_TASKS = 5
_MOST_CAUSES = 10
_FEWEST_IN_A_ROW = 5
_ROWS_WANTED = 10
_LEAST_FOR_TAKEOVERS = 0.25
_FAILING_BELOW = 0.8


@dataclass(frozen=True)
class Need:
    """`condition` is the context to record the episodes with."""

    condition: Mapping[str, str]
    instruction: str
    why: str


@dataclass(frozen=True)
class NextBatch:
    episodes: int
    usd: float | None
    rows: list[SheetRow]


@dataclass(frozen=True, eq=False)
class AuditFindings:
    """What the rest of the audit found."""

    table: EpisodeTable
    plan: CollectionPlan
    budget: Budget
    diversity: Diversity
    results: RunResults
    cost: Cost
    help_needed: Sequence[TakeoverGroup]

    @cached_property
    def counted(self) -> Mask:
        return in_budget(self.table)

    @cached_property
    def tasks(self) -> list[str]:
        """The commonest."""
        return self.values("task", self.counted & ~is_rare(self.table, self.plan))[:_MOST_TASKS] or [""]

    def values(self, key: str, among: Mask | None = None) -> list[str]:
        """The commonest first."""
        return [name for name in self.table.tally(key, self.counted if among is None else among) if name != "unknown"]

    def each_task(self, condition: Mapping[str, str], instruction: str, why: str) -> Iterator[Need]:
        return (Need({"task": task, **condition}, instruction, why) for task in self.tasks)


def failing_conditions(findings: AuditFindings) -> Iterator[Need]:
    """A tested place or object itself stays unseen, or the next evaluation would no longer tell."""
    for score in [score for score in findings.results.scores if score.unseen_conditions][-1:]:
        for row in score.unseen_conditions[:_MOST_CAUSES]:
            if highest_rate(row) < _FAILING_BELOW and row["key"] in (*SETTING_KEYS, "objects", "site"):
                key, value = row["key"], row["value"]
                instruction = f"Set {key.replace('_', ' ')} to {value}"
                if key not in _LEVELS:
                    instruction = (
                        f"Find another {key.removesuffix('s')} that resembles {value}; keep that one for tests"
                    )
                    value = f"like {value}"
                why = f"run {score.run} succeeded in {row['rate']:.0%} of {row['trials']:,} such trials"
                yield from findings.each_task({key: value}, instruction, why)


def missing_scenes(findings: AuditFindings) -> Iterator[Need]:
    scenes = findings.diversity.keys[0]
    why = f"the effective number of scenes is {scenes.effective:.1f}" if scenes.episodes else "no scene is known"
    for number in range(int(np.ceil(findings.plan.min_scenes - (scenes.effective or 0) - 0.05))):
        yield from _new_scene(findings, number + 1, f"{why}, and the plan asks for {findings.plan.min_scenes:g}")


def empty_cells(findings: AuditFindings) -> Iterator[Need]:
    scene = findings.table.best_key("scene")
    for key in _LEVELS:
        if found := crossing(findings.table, scene, key, findings.counted):
            scenes, values, counts = found
            for (y, x), task in zip(np.argwhere(counts == 0)[: 3 * _ROWS_WANTED], cycle(findings.tasks)):
                instruction = f"In scene {scenes[y]}, set {key.replace('_', ' ')} to {values[x]}"
                yield Need({"task": task, "scene": scenes[y], key: values[x]}, instruction, "no episode has both")


def more_scenes(findings: AuditFindings) -> Iterator[Need]:
    for number in count(sum(1 for _ in missing_scenes(findings)) // len(findings.tasks) + 1):
        yield from _new_scene(findings, number, "the scene axis is behind its plan")


def takeovers(findings: AuditFindings) -> Iterator[Need]:
    for group in findings.help_needed[:_MOST_CAUSES]:
        where = f" in the phase {group.phase}" if group.phase else ""
        where += f" (number {group.phase_number})" if group.phase_number else ""
        start = (group.reason or "where the policy goes wrong").replace("_", " ")
        example = group.examples[0]
        why = (
            f"{group.policy} was taken over there {count_of(group.takeovers, 'time')}, "
            f"as in {example.episode[:13]} at {example.time_s:.1f} s"
        )
        instruction = f"Start from {start}{where}, recover, and finish the task"
        yield Need({"task": group.task, "recovery": "true"}, instruction, why)


def recoveries(findings: AuditFindings) -> Iterator[Need]:
    for key, verb in (("failure_mode", "had"), ("takeover_reason", "were taken over for")):
        pairs = (
            zip(findings.table.values("task"), findings.table.values(key), strict=True) if findings.values(key) else ()
        )
        for (task, cause), episodes in Counter(pair for pair in pairs if pair[1]).most_common(_MOST_CAUSES):
            instruction = f"Start from {cause.replace('_', ' ')}, recover, and finish the task"
            yield Need({"task": task, "recovery": "true"}, instruction, f"{episodes:,} episodes {verb} {cause}")


def rare_tasks(findings: AuditFindings) -> Iterator[Need]:
    counts = findings.table.tally("task", findings.counted & is_rare(findings.table, findings.plan))
    for task in list(reversed(counts))[:_MOST_CAUSES]:
        yield Need({"task": task}, "Record this rare task", f"it has only {counts[task]:,} episodes")


def any_recovery(findings: AuditFindings) -> Iterator[Need]:
    instruction = "Start from a mistake, such as a missed grasp or a dropped object, recover, and finish the task"
    yield from findings.each_task({"recovery": "true"}, instruction, "the task tail is behind its plan")


def other_robots(findings: AuditFindings) -> Iterator[Need]:
    main = main_embodiment(findings.table, findings.plan)
    for robot in [name for name in reversed(findings.values("embodiment")) if name != main][:_MOST_CAUSES] or [
        "another"
    ]:
        instruction = f"Record on {robot}" if robot != "another" else f"Record on another robot than {main}"
        yield from findings.each_task({"embodiment": robot}, instruction, "the embodiment axis is behind its plan")


def repeats(findings: AuditFindings) -> Iterator[Need]:
    key = findings.table.best_key("scene")
    for task in findings.tasks:
        scenes = findings.values(key, findings.counted & findings.table.equals("task", task))
        usual = {"scene": scenes[0]} if scenes else {}
        instruction = "Repeat the task in its usual setting, with the objects placed anew each time"
        yield Need({"task": task, **usual}, instruction, "volume is behind its plan")


SOURCES: Mapping[str, tuple[Callable[[AuditFindings], Iterable[Need]], ...]] = {
    "scene": (failing_conditions, missing_scenes, empty_cells, more_scenes),
    "task_tail": (takeovers, recoveries, rare_tasks, any_recovery),
    "embodiment": (other_robots,),
    "volume": (repeats,),
}
"""For each axis, the most pressing first. The last always has something to give."""


def collect_next(findings: AuditFindings, episodes: int | None, usd: float | None) -> NextBatch:
    """A batch of so many `episodes`, or of as many as `usd` pays for."""
    each = findings.cost.usd_per_usable_episode or findings.cost.usd_per_episode
    if usd is not None and not each:
        raise RegraspError("no real episode shows what one costs, so dollars cannot be planned. Use --next EPISODES.")
    episodes = math.floor(usd / each) if usd is not None and each else episodes or DEFAULT_NEXT
    if episodes > MAX_EPISODES:
        raise RegraspError(f"that is {episodes:,} episodes, and at most {MAX_EPISODES:,} are planned. Ask for fewer.")
    return NextBatch(episodes, episodes * each if each else None, _rows(findings, episodes))


def _rows(findings: AuditFindings, episodes: int) -> list[SheetRow]:
    """Rows for a sheet, whose counts add up to `episodes`. The axis furthest behind comes first, and volume last."""
    have = np.array([findings.budget.episodes[axis] for axis in AXES])
    behind = (np.array([*findings.plan.shares.values()]) * (have.sum() + episodes) - have).clip(0)
    if findings.help_needed:  # Takeovers fill this axis themselves, and that is no reason to stop.
        behind[TASK_TAIL] = max(behind[TASK_TAIL], _LEAST_FOR_TAKEOVERS * behind.sum())
    rows: list[SheetRow] = []
    shares = zip(AXES, _shared_out(episodes, behind), strict=True)
    for axis, wanted in sorted(shares, key=lambda pair: (pair[0] == "volume", -pair[1])):
        size = min(max(wanted // (_ROWS_WANTED * len(findings.tasks)), _FEWEST_IN_A_ROW), int(findings.plan.repeats))
        needs, counts = [], list[int]()
        for need in chain.from_iterable(source(findings) for source in SOURCES[axis]) if wanted else ():
            needs.append(need)
            counts.append(min(size, wanted))
            if (wanted := wanted - counts[-1]) < min(size, _FEWEST_IN_A_ROW):  # The rest is too little for a setup.
                break
        for need, own, more in zip(needs, counts, _shared_out(wanted, np.array(counts, float)), strict=True):
            words = {"instruction": need.instruction, **need.condition, "axis": axis, "why": need.why}
            rows.append({"rank": len(rows) + 1, "episodes": own + more, **words})
    return rows


def _new_scene(findings: AuditFindings, number: int, why: str) -> Iterator[Need]:
    """Each takes another of the rarer values of the other keys, so that it fills their cells too."""
    condition = {"scene": f"new {number}"}
    for key in ("lighting", "clutter"):
        if values := [*findings.diversity.keys[SETTING_KEYS.index(key)].largest]:
            values += [f"other than {values[0]}"] * (len(values) == 1)
            condition[key] = values[-number % len(values)]
    return findings.each_task(condition, "Set up in a new place, with another table and background", why)


def _shared_out(total: int, weights: Floats) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to `total`."""
    ends = np.rint(np.cumsum(weights) / (weights.sum() or 1) * total).astype(int)
    return [int(part) for part in np.diff(ends, prepend=0)]

"""What to collect next: the most pressing needs. A plan shares the episodes among its axes first.

A new source of needs is a function and a line in `SOURCES`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, cycle, islice
from operator import add
from typing import TypeVar

import numpy as np

from regrasp.audits.budget import AXIS_WORDS, SETTING_KEYS, TASK_TAIL, Budget, in_budget, is_rare, main_embodiment
from regrasp.audits.cost import Cost
from regrasp.audits.diversity import crossing, key_diversity, scenes_text
from regrasp.audits.plan import AXES, CollectionPlan
from regrasp.audits.results import RunResults
from regrasp.audits.robots import Fleet
from regrasp.audits.workspaces import Workspace
from regrasp.catalog.episode_table import EpisodeTable, Floats, Mask
from regrasp.catalog.trials import highest_rate
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of
from regrasp.recovery.interventions import TakeoverGroup, recovery_instruction

SheetRow = dict[str, str | int]
"""`FIRST_COLUMNS`, a need's condition and `LAST_COLUMNS`."""

MAX_EPISODES = 1_000_000
FIRST_COLUMNS = ("rank", "episodes", "instruction", "task")
LAST_COLUMNS = ("axis", "why")
NEW_PLACE = "new_place"
"""The column that numbers the places which are yet to be set up."""
_LEVELS = ("lighting", "clutter", "table_height_m")
_PLANNED_BATCH = (50, 500)
_MOST_TASKS, _MOST_FAMILIES, _MOST_CAUSES = 5, 4, 10
_FEWEST_IN_A_ROW, _USUAL_IN_A_ROW, _ROWS_WANTED = 5, 10, 10
_LEAST_FOR_TAKEOVERS = 0.25
_FAILING_BELOW = 0.8
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Need:
    """`condition` is the context to record the episodes with. With no `why`, the plan is the only reason."""

    condition: Mapping[str, str]
    instruction: str
    why: str = ""


@dataclass(frozen=True)
class NextBatch:
    episodes: int
    usd: float | None
    rows: list[SheetRow]


@dataclass(frozen=True, eq=False)
class AuditFindings:
    """What the rest of the audit found. Needs are looked for in one `family` of robots at a time."""

    table: EpisodeTable
    plan: CollectionPlan
    has_plan: bool
    budget: Budget
    results: RunResults
    cost: Cost
    help_needed: Sequence[TakeoverGroup]
    workspaces: Sequence[Workspace]
    fleet: Fleet
    family: Mask

    @cached_property
    def counted(self) -> Mask:
        return in_budget(self.table) & self.family

    @cached_property
    def tasks(self) -> list[str]:
        """The commonest."""
        common = self.values("task", self.counted & ~is_rare(self.table, self.plan, self.family))
        return common[:_MOST_TASKS] or [""]

    @cached_property
    def levels(self) -> dict[str, list[str]]:
        return {key: self.values(key) for key in ("lighting", "clutter")}

    @cached_property
    def own_workspaces(self) -> list[Workspace]:
        robots = {self.fleet.names[code] for code in np.unique(self.fleet.codes[self.family])}
        return [one for one in self.workspaces if one.robot in robots]

    def values(self, key: str, among: Mask | None = None) -> list[str]:
        """The commonest first."""
        return [name for name in self.table.tally(key, self.counted if among is None else among) if name != "unknown"]

    def each_task(self, condition: Mapping[str, str], instruction: str, why: str = "") -> Iterator[Need]:
        return (Need({"task": task, **condition}, instruction, why) for task in self.tasks)


def failing_conditions(findings: AuditFindings) -> Iterator[Need]:
    """A tested place or object itself stays unseen, or the next evaluation would no longer tell."""
    scores = [score for score in findings.results.scores if score.unseen_conditions]
    for score in scores[-1:] if findings.has_plan or findings.family is findings.fleet.families[0] else ():
        for row in score.unseen_conditions[:_MOST_CAUSES]:
            if highest_rate(row) < _FAILING_BELOW and row["key"] in (*SETTING_KEYS, "objects", "site"):
                key, value = row["key"], row["value"]
                why = f"The run {score.run} succeeded in only {row['rate']:.0%} of {row['trials']:,} such trials."
                if key in _LEVELS:
                    yield from findings.each_task({key: value}, f"Set the {_words(key)} to {value}.", why)
                else:
                    another = f"Find another {key.removesuffix('s')} that resembles {value}"
                    yield from findings.each_task({}, f"{another}, and keep {value} for tests.", why)


def workspace_gaps(findings: AuditFindings) -> Iterator[Need]:
    for one in findings.own_workspaces:
        read, condition = f"the {len(one.attempts)} attempts in the picture", {"task": one.task or ""}
        condition |= {"embodiment": one.robot} if one.robot in findings.values("embodiment")[1:] else {}
        if one.is_narrow:
            yield Need(condition, "Put the object in another place each time.", f"All of {read} {one.verb} alike.")
        for first, second in (gap.between for gap in one.gaps):
            instruction = f"Put the object between where it lies in episodes {first.name} and {second.name}."
            yield Need(condition, instruction, f"None of {read} {'grasps' if one.has_grasps else 'reaches'} there.")


def missing_scenes(findings: AuditFindings) -> Iterator[Need]:
    """With no plan, nobody has said how many are wanted, so one more is asked for."""
    scenes = key_diversity(findings.table, "scene", findings.counted)
    missing = math.ceil(findings.plan.min_scenes - (scenes.effective or 0) - 0.05)
    why = scenes_text(scenes) if scenes.episodes else "No episode says where it was recorded"
    if findings.has_plan:
        why += f", and the plan asks for {findings.plan.min_scenes:g} scenes"
    for number in range(missing if findings.has_plan else min(missing, 1, scenes.episodes)):
        yield from _new_scene(findings, number + 1, f"{why}.")


def empty_cells(findings: AuditFindings) -> Iterator[Need]:
    scene = findings.table.best_key("scene")
    for key in _LEVELS:
        if found := crossing(findings.table, scene, key, findings.counted):
            scenes, values, counts = found
            for (y, x), task in zip(np.argwhere(counts == 0)[: 3 * _ROWS_WANTED], cycle(findings.tasks)):
                instruction = f"In the scene {scenes[y]}, set the {_words(key)} to {values[x]}."
                yield Need({"task": task, "scene": scenes[y], key: values[x]}, instruction, "No episode has both.")


def more_scenes(findings: AuditFindings) -> Iterator[Need]:
    why = "" if findings.has_plan else "Each new place helps a policy to work in the next."
    for number in count(sum(1 for _ in missing_scenes(findings)) // len(findings.tasks) + 1):
        yield from _new_scene(findings, number, why)


def takeovers(findings: AuditFindings) -> Iterator[Need]:
    tasks = {*findings.values("task", findings.family), *findings.tasks}
    for group in [group for group in findings.help_needed if group.task in tasks][:_MOST_CAUSES]:
        why = f"A person took over from {group.policy} there {count_of(group.takeovers, 'time')}."
        yield Need({"task": group.task, "recovery": "true"}, recovery_instruction(group), why)


def recoveries(findings: AuditFindings) -> Iterator[Need]:
    for key, verb in (("failure_mode", "failed"), ("takeover_reason", "needed a takeover")):
        rows = findings.family & findings.table.knows(key)
        own = findings.table.table.select(["task", key]).filter(rows).to_pydict()
        for (task, cause), episodes in Counter(zip(*own.values(), strict=True)).most_common(_MOST_CAUSES):
            instruction = f"Make the mistake “{_words(cause)}” on purpose, recover, and finish the task."
            why = f"{count_of(episodes, 'episode')} {verb} for that reason."
            yield Need({"task": task or "", "recovery": "true"}, instruction, why)


def rare_tasks(findings: AuditFindings) -> Iterator[Need]:
    counts = findings.table.tally("task", findings.counted & is_rare(findings.table, findings.plan, findings.family))
    for task in list(reversed(counts))[:_MOST_CAUSES]:
        yield Need({"task": task}, "Do the task as usual.", f"It has only {count_of(counts[task], 'episode')}.")


def any_recovery(findings: AuditFindings) -> Iterator[Need]:
    instruction = "Start from a mistake, such as a missed grasp or a dropped object, recover, and finish the task."
    yield from findings.each_task({"recovery": "true"}, instruction)


def other_robots(findings: AuditFindings) -> Iterator[Need]:
    main = main_embodiment(findings.table, findings.plan)
    others = [name for name in reversed(findings.values("embodiment")) if name != main][:_MOST_CAUSES]
    for robot in others:
        yield from findings.each_task({"embodiment": robot}, f"Use the robot {robot}.")
    if not others:
        yield from findings.each_task({}, f"Use another robot than {findings.fleet.commonest(findings.family)}.")


def repeats(findings: AuditFindings) -> Iterator[Need]:
    for task in findings.tasks:
        scenes = findings.values("scene", findings.counted & findings.table.equals("task", task))
        usual = {"scene": scenes[0]} if scenes else {}
        yield Need({"task": task, **usual}, "Use the usual setting, and place the objects anew each time.")


_Source = Callable[[AuditFindings], Iterable[Need]]
SOURCES: Mapping[str, tuple[_Source, ...]] = {
    "scene": (failing_conditions, missing_scenes, empty_cells, more_scenes),
    "task_tail": (takeovers, recoveries, rare_tasks, any_recovery),
    "embodiment": (other_robots,),
    "volume": (workspace_gaps, repeats),
}
"""For each axis, the most pressing first. The last always has something to give."""
_WITH_NO_PLAN = (failing_conditions, takeovers, workspace_gaps, recoveries, missing_scenes, rare_tasks, empty_cells)


def collect_next(findings: AuditFindings, episodes: int | None, usd: float | None) -> NextBatch:
    """A batch of so many `episodes`, or of as many as `usd` pays for. With neither, of what is lacking."""
    each = findings.cost.usd_per_usable_episode or findings.cost.usd_per_episode
    if usd is not None and not each:
        raise RegraspError("no real episode shows what one costs, so dollars cannot be planned. Use --next EPISODES.")
    episodes = math.floor(usd / each) if usd is not None and each else episodes
    if (episodes or 0) > MAX_EPISODES:
        raise RegraspError(f"that is {episodes:,} episodes, and at most {MAX_EPISODES:,} are planned. Ask for fewer.")
    rows: list[SheetRow] = [
        {
            "rank": rank,
            "episodes": own,
            "instruction": need.instruction,
            **need.condition,
            "axis": axis,
            "why": need.why,
        }
        for rank, (axis, need, own) in enumerate((_planned if findings.has_plan else _pressing)(findings, episodes), 1)
    ]
    total = sum(int(row["episodes"]) for row in rows)
    return NextBatch(total, total * each if each else None, rows)


def _planned(findings: AuditFindings, episodes: int | None) -> Iterator[tuple[str, Need, int]]:
    """For the main robot's family. The axis furthest behind comes first, and volume last.

    By default the batch is as large as it takes to meet the plan. Takeovers always get a fifth of it or more.
    """
    is_main = findings.table.equals("embodiment", main_embodiment(findings.table, findings.plan))
    findings = replace(findings, family=max(findings.fleet.families, key=lambda family: is_main[family].any()))
    have, shares = (
        np.array([findings.budget.episodes[axis] for axis in AXES]),
        np.array([*findings.plan.shares.values()]),
    )
    if episodes is None:
        episodes = int(np.clip(math.ceil(max(have[shares > 0] / shares[shares > 0])) - have.sum(), *_PLANNED_BATCH))
    behind = (shares * (have.sum() + episodes) - have).clip(0)
    if findings.help_needed:  # Takeovers fill this axis themselves, and that is no reason to stop.
        behind[TASK_TAIL] = max(behind[TASK_TAIL], _LEAST_FOR_TAKEOVERS * behind.sum())
    for axis, wanted in sorted(
        zip(AXES, _shared_out(episodes, behind), strict=True), key=lambda pair: (pair[0] == "volume", -pair[1])
    ):
        needs = chain.from_iterable(source(findings) for source in SOURCES[axis])
        for need, own in _filled(findings, needs, wanted, _ROWS_WANTED * len(findings.tasks)):
            yield axis, replace(need, why=need.why or _by_the_plan(findings.budget, axis, episodes)), own


def _by_the_plan(budget: Budget, axis: str, episodes: int) -> str:
    asked, now = f"The plan asks for {budget.plan[axis]:.0%} {AXIS_WORDS[axis]}", budget.actual[axis]
    if now is None or now < budget.plan[axis]:
        return f"{asked}." if now is None else f"{asked}, and you have {now:.0%}."
    then = budget.episodes[axis] / (sum(budget.episodes.values()) + episodes)
    return f"{asked}. You have {now:.0%}, but with none in this batch that would fall to {then:.0%}."


def _pressing(findings: AuditFindings, episodes: int | None) -> Iterator[tuple[str, Need, int]]:
    """What the data itself shows to be lacking, for each family of robots."""
    families = [replace(findings, family=family) for family in findings.fleet.families[:_MOST_FAMILIES]]
    axis_of = {source: axis for axis, sources in SOURCES.items() for source in sources}
    found = ((axis_of[source], need) for source in _WITH_NO_PLAN for one in families for need in source(one))
    if episodes is None:
        return ((axis, need, _USUAL_IN_A_ROW) for axis, need in islice(found, _ROWS_WANTED))
    more = (("scene", need) for needs in zip(*map(more_scenes, families), strict=True) for need in needs)
    return ((*pair, own) for pair, own in _filled(findings, chain(found, more), episodes, _ROWS_WANTED))


def _filled(findings: AuditFindings, needs: Iterable[_Item], wanted: int, rows: int) -> Iterator[tuple[_Item, int]]:
    """The first needs, in about so many `rows`, with counts that add up to `wanted`."""
    size, taken, counts = min(max(wanted // rows, _FEWEST_IN_A_ROW), int(findings.plan.repeats)), [], list[int]()
    for need in needs if wanted else ():
        taken.append(need)
        counts.append(min(size, wanted))
        if (wanted := wanted - counts[-1]) < min(size, _FEWEST_IN_A_ROW):  # The rest is too little for a setup.
            break
    return zip(taken, map(add, counts, _shared_out(wanted, np.array(counts, float))), strict=True)


def _new_scene(findings: AuditFindings, number: int, why: str) -> Iterator[Need]:
    """Each takes another of the rarer values of the other keys, so that it fills their cells too."""
    condition = {NEW_PLACE: str(number)}
    instruction = "Set up in a place where you have not recorded, with another table and background."
    for key, values in findings.levels.items():
        if len(values) == 1 and number % 2:
            instruction += f" Make the {key} other than {values[0]}."
        elif values:
            condition[key] = values[-number % len(values)]
            instruction += f" Set the {key} to {condition[key]}."
    return findings.each_task(condition, instruction, why)


def _words(key: str) -> str:
    return key.replace("_height_m", " height in metres").replace("_", " ")


def _shared_out(total: int, weights: Floats) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to `total`."""
    ends = np.rint(np.cumsum(weights) / (weights.sum() or 1) * total).astype(int)
    return [int(part) for part in np.diff(ends, prepend=0)]

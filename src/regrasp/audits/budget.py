"""The diversity budget: crediting each episode to one axis, and setting that against the plan."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from regrasp.audits.common import Diagnosis, Section, combined
from regrasp.audits.plan import AXES, CollectionPlan
from regrasp.catalog.episode_table import EpisodeTable, Ints, Mask

VOLUME, SCENE, TASK_TAIL, EMBODIMENT = range(len(AXES))
UNKNOWN, OUTSIDE = len(AXES), len(AXES) + 1
SETTING_KEYS = ("scene", "lighting", "background", "table_height_m", "clutter")
AXIS_WORDS = dict(
    zip(AXES, ("repeats of known settings", "new settings", "rare tasks and recoveries", "other robots"), strict=True)
)
_FEWEST_CREDITED = 20


@dataclass(frozen=True)
class Allocation:
    """Episodes and their `actual` share by axis.

    The `drift` is how many points of the episodes would have to move to another axis to meet the plan.
    """

    episodes: dict[str, int]
    unknown: int
    actual: dict[str, float | None]
    drift: float | None


@dataclass(frozen=True)
class MonthAllocation(Allocation):
    month: str
    drift_so_far: float | None


@dataclass(frozen=True)
class Budget(Allocation):
    plan: dict[str, float]
    outside: int
    dated_by_ingest: int
    months: list[MonthAllocation]


def credit(table: EpisodeTable, plan: CollectionPlan) -> Ints:
    """Each episode's axis, by the first of these that holds. Play and rejected episodes are outside the budget.

    1. The one that its context key `axis` names.
    2. Embodiment: it is on another robot than the main one.
    3. Task tail: it is a recovery, or its task is rare.
    4. Scene: it is among the first `repeats` episodes in a setting other than the first, of its task or of all.
    5. Volume: it repeats a setting. With no scene, recorded or inferred, its axis is unknown.
    """
    is_inside = in_budget(table)
    has_scene = table.knows(table.best_key("scene"))
    axes = np.where(has_scene, VOLUME, UNKNOWN)
    settings = combined(table, *map(table.best_key, SETTING_KEYS))
    is_other = table.knows("embodiment") & ~table.equals("embodiment", main_embodiment(table, plan))
    is_tail = is_recovery(table) | is_rare(table, plan, is_inside)
    is_plain = is_inside & has_scene & ~is_other & ~is_tail
    # Where each episode has an instruction of its own, every setting is its task's first.
    for tasks in (table.codes("task") + 1, np.zeros(len(table), np.int64)):
        axes[_in_new_settings(table, is_plain, tasks, settings, int(plan.repeats))] = SCENE
    axes[is_tail], axes[is_other] = TASK_TAIL, EMBODIMENT
    for number, axis in enumerate(AXES):
        axes[table.equals("axis", axis, axis.replace("_", " "))] = number
    return np.where(is_inside, axes, OUTSIDE)


def _in_new_settings(table: EpisodeTable, among: Mask, tasks: Ints, settings: Ints, repeats: int) -> Ints:
    rows = table.order[among[table.order]]
    _, firsts, task_of = np.unique(tasks[rows], return_index=True, return_inverse=True)
    rows = rows[settings[rows] != settings[rows[firsts]][task_of]]
    pairs = tasks[rows] * len(table) + settings[rows]
    order = np.argsort(pairs, kind="stable")
    return np.asarray(rows[order][np.arange(len(rows)) - np.searchsorted(pairs[order], pairs[order]) < repeats])


def in_budget(table: EpisodeTable) -> Mask:
    return ~table.equals("verdict", "reject") & ~table.equals("regime", "play")


def main_embodiment(table: EpisodeTable, plan: CollectionPlan) -> str:
    return plan.main_embodiment or next(iter(table.tally("embodiment")), "")


def is_recovery(table: EpisodeTable) -> Mask:
    went_wrong = (table.knows("failure_mode") | table.knows("recovered_from")) & table.equals("outcome", "success")
    taken_over = table.equals("regime", "intervention") | table.knows("takeover_reason")
    return went_wrong | taken_over | table.equals("recovery", "true")


def is_rare(table: EpisodeTable, plan: CollectionPlan, among: Mask) -> Mask:
    counts = np.append(table.groups("task").counts(in_budget(table) & among), 0)
    return np.asarray(table.knows("task") & (counts < plan.rare_task_share * counts.max())[table.codes("task")])


def audit_budget(table: EpisodeTable, plan: CollectionPlan, months: NDArray[np.str_]) -> Section[Budget]:
    """`months` has each episode's month, as `2026-03`."""
    axes = credit(table, plan)
    names, codes = np.unique(months, return_inverse=True)
    counts = np.bincount(codes * (OUTSIDE + 1) + axes, minlength=len(names) * (OUTSIDE + 1)).reshape(len(names), -1)
    data = Budget(
        plan=plan.shares,
        **vars(_against(plan, counts.sum(axis=0))),
        outside=int(counts[:, OUTSIDE].sum()),
        dated_by_ingest=int((~np.isfinite(table.dated_s)).sum()),
        months=[
            MonthAllocation(month=month, **vars(_against(plan, own)), drift_so_far=_against(plan, total).drift)
            for month, own, total in zip(names.tolist(), counts, counts.cumsum(axis=0), strict=True)
        ],
    )
    return Section(data, list(_diagnose(data, plan)))


def _against(plan: CollectionPlan, counts: Ints) -> Allocation:
    total = int(counts[:UNKNOWN].sum())
    is_known = total > counts[UNKNOWN]  # Else the shares would be those of whatever can be told without a scene.
    shares = {axis: counts[number] / total if is_known else None for number, axis in enumerate(AXES)}
    return Allocation(
        episodes=dict(zip(AXES, counts.tolist(), strict=False)),
        unknown=int(counts[UNKNOWN]),
        actual=shares,
        drift=float(np.abs(counts[:UNKNOWN] / total - [*plan.shares.values()]).sum() * 50) if is_known else None,
    )


def _diagnose(data: Budget, plan: CollectionPlan) -> Iterator[Diagnosis]:
    def contrast(row: Allocation) -> str:
        gaps = sorted(AXES, key=lambda axis: (row.actual[axis] or 0) - plan.shares[axis])
        texts = (f"{row.actual[x]:.0%} {AXIS_WORDS[x]} (planned: {plan.shares[x]:.0%})" for x in (gaps[-1], gaps[0]))
        return f"{' and '.join(texts)}. Record more {AXIS_WORDS[gaps[0]]}"

    def is_off(row: Allocation) -> bool:
        return (row.drift or 0) > plan.max_drift and sum(row.episodes.values()) >= _FEWEST_CREDITED

    if is_off(data):
        yield Diagnosis("off_budget", f"The collection is off its plan. It has {contrast(data)}.")
    elif data.months and is_off(last := data.months[-1]):
        yield Diagnosis("budget_drift", f"The month {last.month} is off the plan. It has {contrast(last)}.")

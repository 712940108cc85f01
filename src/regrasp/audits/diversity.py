"""How many conditions the episodes really cover, which combinations they lack, and what is not recorded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from regrasp.audits.common import MOST_LISTED, Diagnosis, Section, share, without_doubted
from regrasp.audits.plan import CollectionPlan
from regrasp.audits.robots import Fleet
from regrasp.catalog.episode_table import TIME_KEYS, EpisodeTable, Ints, Mask, effective_number
from regrasp.model.wording import count_of, some_of

KEYS = ("scene", "lighting", "background", "table_height_m", "clutter", "operator", "objects", "rig")
_ALSO_EXPECTED = ("session", "calibration", "regime", "outcome", "simulated", "license")
_MOST_SHOWN = 12
_MOST_FAMILIES = 4
_PLENTY_IN_A_SCENE = 100
_MOST_CELLS = 4_000_000


@dataclass(frozen=True)
class KeyDiversity:
    """The `values` of one context key, their `effective` number, and the episodes of the `largest`."""

    key: str
    column: str
    inferred: bool
    episodes: int
    values: int
    effective: float | None
    largest_share: float | None
    largest: dict[str, int]


@dataclass(frozen=True)
class KeyCrossing:
    """The combinations of two keys' values. `counts` has shape (rows, columns), for the commonest values."""

    keys: list[str]
    cells: int
    empty: int
    examples: list[list[str]]
    rows: list[str]
    columns: list[str]
    counts: list[list[int]]


@dataclass(frozen=True)
class Diversity:
    """`keys` are in the order of `KEYS`, and count all robots. `cells` never cross two of the `families` of robots."""

    families: int
    keys: list[KeyDiversity]
    cells: list[KeyCrossing]
    not_recorded: dict[str, int]


def audit_diversity(table: EpisodeTable, required: list[str], families: Sequence[Mask]) -> Section[Diversity]:
    """`required` are the context schema's keys. Rejected episodes cover nothing."""
    counted = ~table.equals("verdict", "reject")
    keys = [key_diversity(table, key, counted) for key in KEYS]
    varied = [*(row.column for row in keys if row.values > 1), "task"]
    missing = {key: int((~table.knows(key)).sum()) for key in dict.fromkeys((*KEYS, *_ALSO_EXPECTED, *required))}
    missing["started_at"] = int((~np.isfinite(table.started_s)).sum())
    data = Diversity(
        families=len(families),
        keys=keys,
        cells=[row for family in families[:_MOST_FAMILIES] for row in _crossings(table, varied, counted & family)],
        not_recorded={key: count for key, count in missing.items() if count},
    )
    return Section(data, [*_diagnose(data, len(table)), *_unread_times(table)])


def crossing(table: EpisodeTable, one: str, other: str, among: Mask) -> tuple[list[str], list[str], Ints] | None:
    """The values of two keys, commonest first, and the episodes for each pair. `other` has one value an episode."""
    first, second, codes = table.groups(one), table.groups(other), table.codes(other)
    shape = len(first.names), len(second.names)
    is_both = (among & (codes >= 0))[first.rows]
    if shape[0] * shape[1] > _MOST_CELLS or not is_both.any():
        return None
    cells = first.codes[is_both] * shape[1] + codes[first.rows[is_both]]
    counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    sums = counts.sum(axis=1), counts.sum(axis=0)
    rows, columns = (np.argsort(-own, kind="stable")[: np.count_nonzero(own)] for own in sums)
    return [first.names[n] for n in rows], [second.names[n] for n in columns], counts[np.ix_(rows, columns)]


def covering(table: EpisodeTable, key: str, counted: Mask) -> Mask:
    """The episodes whose value counts. One that is inferred from a doubtful episode may show only its fault."""
    column = table.best_key(key)
    return counted if column == key else without_doubted(table, counted & table.knows(column))


def key_diversity(table: EpisodeTable, key: str, counted: Mask) -> KeyDiversity:
    column, counted = table.best_key(key), covering(table, key, counted)
    counts, known = table.groups(column).counts(counted), int((table.knows(column) & counted).sum())
    largest = [code for code in np.argsort(-counts, kind="stable")[:MOST_LISTED] if counts[code]]
    return KeyDiversity(
        key=key,
        column=column,
        inferred=column != key,
        episodes=known,
        values=int(np.count_nonzero(counts)),
        effective=effective_number(counts) if known else None,
        largest_share=share(counts.max(initial=0), known),
        largest={table.groups(column).names[code]: int(counts[code]) for code in largest},
    )


def _crossings(table: EpisodeTable, keys: Sequence[str], among: Mask) -> Iterator[KeyCrossing]:
    varied = [key for key in keys if np.count_nonzero(table.groups(key).counts(among)) > 1]
    return filter(None, (_cells(table, *pair, among) for pair in combinations(varied, 2)))


def _cells(table: EpisodeTable, one: str, other: str, counted: Mask) -> KeyCrossing | None:
    one, other = (other, one) if other == "objects" else (one, other)
    if (found := crossing(table, one, other, counted)) is None:
        return None
    rows, columns, counts = found
    empty = np.argwhere(counts[:MOST_LISTED, :MOST_LISTED] == 0)
    return KeyCrossing(
        keys=[one, other],
        cells=counts.size,
        empty=int((counts == 0).sum()),
        examples=[[rows[y], columns[x]] for y, x in empty[np.argsort(empty.sum(axis=1), kind="stable")[:5]]],
        rows=rows[:_MOST_SHOWN],
        columns=columns[:_MOST_SHOWN],
        counts=counts[:_MOST_SHOWN, :_MOST_SHOWN].tolist(),
    )


def _unread_times(table: EpisodeTable) -> Iterator[Diagnosis]:
    is_undated = np.isnan(table.dated_s)
    for key in filter(table.has, TIME_KEYS if is_undated.any() else ()):
        if len(rows := np.flatnonzero(is_undated & table.knows(key))):
            yield Diagnosis(
                "times_unread",
                f"{key} is ignored in {count_of(len(rows), 'episode')}, where it is no date with the year first, as "
                f"in {table.groups(key).names[table.codes(key)[rows[0]]][:40]!r}. Write it as 2026-03-01T14:05.",
            )


def scenes_text(scenes: KeyDiversity) -> str:
    text = f"{count_of(scenes.episodes, 'episode')} come from {count_of(scenes.values, 'scene')}"
    text += ", going by the pictures" * scenes.inferred
    is_uneven = scenes.effective is not None and scenes.effective < 0.9 * scenes.values
    return text + (f", but are spread so unevenly that they count as only {scenes.effective:.1f}" if is_uneven else "")


def diagnose_scenes(table: EpisodeTable, fleet: Fleet, plan: CollectionPlan | None) -> Iterator[Diagnosis]:
    """With no plan, few scenes are a problem only once each has plenty of episodes."""
    for family in fleet.families[:_MOST_FAMILIES]:
        scenes = key_diversity(table, "scene", family & ~table.equals("verdict", "reject"))
        robot = f"On {fleet.commonest(family)}, " if len(fleet.families) > 1 else ""
        if scenes.effective is None:
            message = f"{robot or 'So far, '}no episode says where it was recorded. Give them the label `scene=NAME`."
            yield Diagnosis("scenes_unknown", message, is_problem=plan is not None)
        elif scenes.effective < (plan or CollectionPlan()).min_scenes - 0.05:
            asked = f" The plan asks for {plan.min_scenes:g}." if plan else ""
            yield Diagnosis(
                "few_scenes",
                f"{robot}{scenes_text(scenes)}.{asked} If the policy is to work anywhere else, record in more places, "
                "and test it in one that you leave out.",
                is_problem=plan is not None or scenes.episodes >= _PLENTY_IN_A_SCENE * scenes.effective,
            )


def _diagnose(data: Diversity, episodes: int) -> Iterator[Diagnosis]:
    if narrow := [row.key for row in data.keys[1:] if row.effective is not None and row.effective < 1.2]:
        message = f"These hardly ever vary: {', '.join(narrow)}. Vary those that will differ where the policy is used."
        yield Diagnosis("one_condition", message, False)
    if absent := [key for key, count in data.not_recorded.items() if count > episodes / 2]:
        message = f"Most episodes do not record: {some_of(absent, 20)}. Add what you know with `regrasp label import`."
        yield Diagnosis("context_missing", message, False)

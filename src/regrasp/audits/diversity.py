"""How many conditions the episodes really cover, which combinations they lack, and what is not recorded."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from regrasp.audits.common import MOST_LISTED, Diagnosis, Section, share
from regrasp.audits.plan import CollectionPlan
from regrasp.catalog.episode_table import TIME_KEYS, EpisodeTable, Ints, Mask, effective_number
from regrasp.model.wording import count_of, some_of

KEYS = ("scene", "lighting", "background", "table_height_m", "clutter", "operator", "objects", "rig")
_ALSO_EXPECTED = ("session", "calibration", "regime", "outcome", "simulated", "license")
_MOST_SHOWN = 12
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
    """`keys` are in the order of `KEYS`."""

    keys: list[KeyDiversity]
    cells: list[KeyCrossing]
    not_recorded: dict[str, int]


def audit_diversity(table: EpisodeTable, plan: CollectionPlan, required: list[str]) -> Section[Diversity]:
    """`required` are the context schema's keys. Rejected episodes cover nothing."""
    counted = ~table.equals("verdict", "reject")
    keys = [_key(table, key, counted) for key in KEYS]
    varied = [row.column for row in keys if row.values > 1] + ["task"] * (len(table.tally("task", counted)) > 1)
    missing = {key: int((~table.knows(key)).sum()) for key in dict.fromkeys((*KEYS, *_ALSO_EXPECTED, *required))}
    missing["started_at"] = int((~np.isfinite(table.started_s)).sum())
    data = Diversity(
        keys=keys,
        cells=[row for pair in combinations(varied, 2) if (row := _cells(table, *pair, counted))],
        not_recorded={key: count for key, count in missing.items() if count},
    )
    return Section(data, [*_diagnose(data, plan, len(table)), *_unread_times(table)])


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


def _key(table: EpisodeTable, key: str, counted: Mask) -> KeyDiversity:
    column = table.best_key(key)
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


def _diagnose(data: Diversity, plan: CollectionPlan, episodes: int) -> Iterator[Diagnosis]:
    scenes, *others = data.keys
    if scenes.effective is None:
        yield Diagnosis("scenes_unknown", "No scene is recorded or inferred, so diversity cannot be judged.")
    elif scenes.effective < plan.min_scenes - 0.05:
        yield Diagnosis(
            "few_scenes",
            f"{count_of(scenes.episodes, 'episode')} come from "
            f"{count_of(scenes.values, 'inferred scene' if scenes.inferred else 'scene')}, effectively "
            f"{scenes.effective:.1f} where the plan asks for {plan.min_scenes:g}. A score on a random split shows "
            "how well a policy knows these places, not how it will do in another.",
        )
    if narrow := [row.key for row in others if row.effective is not None and row.effective < 1.2]:
        yield Diagnosis("one_condition", f"These hardly ever vary: {', '.join(narrow)}.", False)
    if absent := [key for key, count in data.not_recorded.items() if count > episodes / 2]:
        yield Diagnosis("context_missing", f"Not recorded for most episodes: {some_of(absent, 20)}.", False)

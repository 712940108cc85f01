"""What the parts of an audit share."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from regrasp.catalog.episode_table import EpisodeTable, Floats, Ints, Mask

MOST_LISTED = 50
CLEAR_Z = 3.5  # Many operators and sessions are compared at once, so two standard errors would cry wolf.
_Data = TypeVar("_Data")


@dataclass(frozen=True)
class Diagnosis:
    """`is_problem` is false for a mere remark. With no plan, so are `scenes_unknown` and mostly `few_scenes`."""

    code: str
    message: str
    is_problem: bool = True


@dataclass(frozen=True)
class Section(Generic[_Data]):
    """A part of the audit: its record, and what is diagnosed from it."""

    data: _Data
    diagnoses: list[Diagnosis]


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def months_of(seconds: Floats) -> NDArray[np.str_]:
    return np.datetime_as_string(seconds.astype("datetime64[s]"), "M")


def combined(table: EpisodeTable, *keys: str) -> Ints:
    """A number from 0 for each combination of the keys' values; no value counts as one."""
    codes: Ints = np.zeros(len(table), np.int64)
    for key in (key for key in keys if table.knows(key).any()):
        codes = np.unique(codes * (len(table.groups(key).names) + 1) + table.codes(key) + 1, return_inverse=True)[1]
    return codes


def without_doubted(table: EpisodeTable, among: Mask, groups: Ints | None = None) -> Mask:
    """Those that await review are left out, unless they are half of their group or more.

    One episode in other units would stretch every picture of the others, and a covered lens would count as a scene.
    """
    own = np.zeros(len(table), int) if groups is None else np.unique(groups, return_inverse=True)[1]
    is_doubted = among & table.equals("verdict", "review")
    are_few = 2 * np.bincount(own, is_doubted) < np.bincount(own, among)
    return np.asarray(among & ~(is_doubted & are_few[own]))


def runs_of(table: EpisodeTable, codes: Ints, among: Mask | None = None) -> list[Ints]:
    """The rows with each code of 0 or more, in the order in which they were recorded."""
    rows = table.order[((codes >= 0) & (True if among is None else among))[table.order]]
    rows = rows[np.argsort(codes[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1) if len(rows) else []


def against_peers(table: EpisodeTable, values: Floats) -> Floats:
    """The logarithm of each value over the median of its task and robot; NaN where it is not above 0."""
    logs = np.log(values, where=values > 0, out=np.full(len(values), np.nan))
    rows = np.flatnonzero(np.isfinite(logs))
    peers = combined(table, "task", "embodiment")[rows]
    ordered = logs[rows][np.lexsort((logs[rows], peers))]
    _, own, sizes = np.unique(peers, return_inverse=True, return_counts=True)
    starts = np.cumsum(sizes) - sizes
    medians = (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2
    logs[rows] -= np.where(sizes > 1, medians, np.nan)[own]
    return logs


def difference(one: Floats, other: Floats) -> tuple[float, bool] | None:
    """The difference of the means of the finite values, and whether it is clear. `None` if there are too few."""
    one, other = one[np.isfinite(one)], other[np.isfinite(other)]
    if min(len(one), len(other)) < 8:
        return None
    pooled = np.concatenate([one, other]).var()  # Not each side's own, which is 0 for a short perfect run.
    gap = float(one.mean() - other.mean())
    return gap, abs(gap) > CLEAR_Z * float(np.sqrt(pooled / len(one) + pooled / len(other)))

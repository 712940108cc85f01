"""Telling whether one path is a trimmed or resampled copy of another, without comparing every pair.

A path has about two landmarks a second, at places that neither its ends nor its rate decide. Paths with landmarks in
common are then laid over each other, and are copies if every channel agrees wherever both have samples.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from regrasp.align.series import Array, at_places, smooth

if TYPE_CHECKING:
    from scipy.spatial import KDTree

SHORTEST_S = 1.0
SAME_SIGNALS, SAME_PICTURES = 0.002, 0.01
_AXES = 4
LANDMARK_WIDTH = 2 * _AXES + 2  # The place just before and just after, the time, and how near a match must be.
_GRID_HZ, _WINDOW, _AROUND = 30, 15, 4  # The last two are in steps of the grid.
_SMOOTHING_S = 0.12
_NEIGHBOURS, _MOST_WITHOUT_TREE = 6, 1000
_QUERIED_AT_ONCE, _RANKED_AT_ONCE = 100_000, 5000  # Landmarks, and paths.
_SAME_OFFSET_S = 0.1
_LEAST_SHARED = 0.24  # Of the landmarks where two paths overlap.
_HALF_VOTE = 0.2  # The share of its reach at which a landmark's match counts half.
_FEWEST_SHARED = 0.5
_MOST_MISSES = 4
_LEAST_OVERLAP = 0.3
_TELLING = 25  # Times by which a channel's motion exceeds the difference, for its agreement to be no chance.


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Finite `values` with shape (samples, channels), at rising times. A copy is within `limit_share` of its travel."""

    times_s: Array
    values: Array
    limit_share: float = SAME_SIGNALS

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1] - self.times_s[0])

    @property
    def step_s(self) -> float:
        return self.duration_s / (len(self.times_s) - 1)

    def at(self, times_s: Array) -> Array:
        return at_places(self.values, np.interp(times_s, self.times_s, np.arange(len(self.times_s))))


@dataclass(frozen=True)
class Match:
    """From `start_s` to `end_s`, the path `later` repeats what the path `earlier` does `offset_s` further on."""

    earlier: int
    later: int
    start_s: float
    end_s: float
    offset_s: float
    apart_share: float


def find_landmarks(path: Trajectory) -> Array:
    """In each half second, the point at which one projection of the path crosses the roundest binary number."""
    if len(path.times_s) < 5 or not SHORTEST_S <= path.duration_s <= len(path.times_s) * 2:
        return np.zeros((0, LANDMARK_WIDTH), np.float32)
    grid_s = path.times_s[0] + np.arange(int(path.duration_s * _GRID_HZ) + 1) / _GRID_HZ
    projected = path.at(grid_s) @ _axes(path.values.shape[1])
    projected = projected.clip(-1e30, 1e30)
    # Interpolating between samples has smoothed a slow path already.
    sigma = max(_SMOOTHING_S**2 - path.step_s**2 / 6, 0) ** 0.5 * _GRID_HZ
    centre = projected.mean(axis=0)
    padded = np.vstack(
        [2 * projected[0] - projected[_WINDOW:0:-1], projected, 2 * projected[-1] - projected[-2 : -_WINDOW - 2 : -1]]
    )
    projected = smooth(padded - centre, sigma)[_WINDOW:-_WINDOW] + centre
    size = float(np.linalg.norm(np.ptp(projected, axis=0)))
    starts = np.arange(_AROUND, len(projected) - _AROUND - 1, _WINDOW)
    rows = np.minimum(starts[:, None] + np.arange(_WINDOW + 1), len(projected) - _AROUND - 1)
    heights = projected[rows, 0]
    travel = np.ptp(path.values, axis=0)
    usual = np.median(travel[travel > 0]) if travel.any() else 0  # One wide channel must not hide the others' motion.
    moves = np.ptp(heights, axis=1) > max(1e-4 * min(size, 5 * usual), 1e-6 * size)
    rows, heights = rows[moves], heights[moves]
    low, high = heights.min(axis=1, keepdims=True), heights.max(axis=1, keepdims=True)
    units = 2.0 ** (np.floor(np.log2(high - low)) + np.arange(24, -2, -1))
    multiples = np.floor(high / units) * units
    each = np.arange(len(rows))
    above = heights - multiples[each, (multiples > low).argmax(axis=1)][:, None]
    step = np.diff(above >= 0, axis=1).argmax(axis=1)
    before, after = above[each, step], above[each, step + 1]
    places = rows[each, step] + before / np.where(before == after, 1, before - after)
    around = at_places(projected, places - _AROUND), at_places(projected, places + _AROUND)
    reach = np.full(len(places), 10 * path.limit_share * size)
    return np.column_stack([*around, grid_s[0] + places / _GRID_HZ, reach]).astype(np.float32)


class CopyFinder:
    """Paths are numbered in the order in which they are added. `load` gives one back, if it still can."""

    def __init__(self, load: Callable[[int], Trajectory | None]) -> None:
        self._load = load
        self._counts: Array = np.zeros(0, np.int64)
        self._spans_s: Array = np.zeros((0, 2))  # From each path's first landmark to its last.
        self._continued_by: dict[int, int] = {}
        self._trees: list[tuple[KDTree | None, Array, Array]] = []  # Each with its landmarks, and the path of each.

    def add(self, landmarks: Sequence[Array]) -> None:
        """Take in paths without looking for their copies."""
        rows, owners = self._numbered(landmarks)
        self._counts = np.append(self._counts, np.array([len(own) for own in landmarks], np.int64))
        spans_s = [own[[0, -1], -2] if len(own) else np.zeros(2) for own in landmarks]
        self._spans_s = np.vstack([self._spans_s, *spans_s])
        if len(rows):
            while self._trees and len(self._trees[-1][1]) <= len(rows):  # So that the trees stay few.
                _, older, older_owners = self._trees.pop()
                rows, owners = np.vstack([older, rows]), np.append(older_owners, owners)
            self._trees.append((_tree_of(rows[:, :-2]), rows, owners))

    def match(self, landmarks: Sequence[Array]) -> Iterator[Match]:
        """Take in paths, and link each with its copies among all so far: directly, or through other copies."""
        rows, owners = self._numbered(landmarks)
        self.add(landmarks)
        misses, roots = Counter[int](), dict[int, int]()

        def root(number: int) -> int:
            while number in roots:
                roots[number] = roots.get(roots[number], roots[number])
                number = roots[number]
            return number

        for earlier, later, offset_s in self._candidates(rows, owners):
            if misses[later] < _MOST_MISSES and root(earlier) != root(later):
                one, other = self._load(earlier), self._load(later)
                found = one and other and _overlap(one, other, offset_s)
                if one and other and found and not self._is_common_start({earlier: one, later: other}, found[2]):
                    roots[root(later)] = root(earlier)
                    yield Match(earlier, later, *found)
                else:
                    misses[later] += 1

    def _is_common_start(self, pair: dict[int, Trajectory], offset_s: float) -> bool:
        """An attempt that was given up during a scripted start fits every other attempt, and must not join them."""
        short, long = sorted(pair, key=lambda number: pair[number].duration_s)
        if abs(offset_s) > _SAME_OFFSET_S or 2 * pair[short].duration_s > pair[long].duration_s:
            return False
        first = self._load(self._continued_by.setdefault(short, long))
        return first is not None and _overlap(first, pair[long], 0) is None

    def _numbered(self, landmarks: Sequence[Array]) -> tuple[Array, Array]:
        owners = np.repeat(np.arange(len(landmarks)) + len(self._counts), [len(own) for own in landmarks])
        return np.vstack([np.zeros((0, LANDMARK_WIDTH), np.float32), *landmarks]), owners

    def _candidates(self, rows: Array, owners: Array) -> Iterator[tuple[int, int, float]]:
        """Pairs that share landmarks at one offset in time: by the later path, and the likeliest first."""
        votes = [
            _votes(rows[first : first + _QUERIED_AT_ONCE], owners[first : first + _QUERIED_AT_ONCE], *tree)
            for tree in self._trees
            for first in range(0, len(rows), _QUERIED_AT_ONCE)
        ]
        for first in range(0, len(self._counts), _RANKED_AT_ONCE):  # Ranking takes several times the votes' memory.
            share = [own[(first <= own[:, 1]) & (own[:, 1] < first + _RANKED_AT_ONCE)] for own in votes]
            if sum(map(len, share)):
                yield from self._ranked(np.vstack(share))

    def _ranked(self, table: Array) -> Iterator[tuple[int, int, float]]:
        earlier, later, offsets_s, weights = table[np.lexsort(table.T[[2, 0, 1]])].T
        is_new = (np.diff(earlier) != 0) | (np.diff(later) != 0) | (np.diff(offsets_s) > _SAME_OFFSET_S)
        firsts = np.flatnonzero(np.append(True, is_new))
        shared = np.add.reduceat(weights, firsts)
        offsets_s = np.add.reduceat(weights * offsets_s, firsts) / shared
        earlier, later = earlier[firsts].astype(np.int64), later[firsts].astype(np.int64)
        spans_s = np.stack([self._spans_s[earlier], self._spans_s[later] + offsets_s[:, None]])
        overlap_s = (spans_s[..., 1].min(axis=0) - spans_s[..., 0].max(axis=0)).clip(0) + _WINDOW / _GRID_HZ
        inside = (overlap_s / (np.ptp(spans_s, axis=2) + _WINDOW / _GRID_HZ)).clip(_LEAST_OVERLAP, 1)
        share = shared / (self._counts[np.stack([earlier, later])] * inside).min(axis=0)
        order = np.lexsort([-share, later])
        order = order[((shared >= _FEWEST_SHARED) & (share >= _LEAST_SHARED))[order]]
        return zip(earlier[order].tolist(), later[order].tolist(), offsets_s[order].tolist(), strict=True)


@cache
def _axes(width: int) -> Array:
    return np.asarray(np.random.default_rng(0).normal(size=(width, _AXES)) / _AXES**0.5)


def _tree_of(points: Array) -> "KDTree | None":
    """Few are compared directly, which is quicker than importing SciPy."""
    if len(points) <= _MOST_WITHOUT_TREE:
        return None
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False)


def _nearest(asked: Array, known: Array, tree: "KDTree | None", reach: float) -> tuple[Array, Array]:
    if tree is not None:
        return tree.query(asked, _NEIGHBOURS, eps=1, distance_upper_bound=reach)  # type: ignore[no-any-return]
    distances = np.sqrt(sum(np.subtract.outer(*axis, dtype=float) ** 2 for axis in zip(asked.T, known.T, strict=True)))
    found = distances.argsort(axis=1, kind="stable")[:, :_NEIGHBOURS]
    return np.take_along_axis(np.where(distances < reach, distances, np.inf), found, axis=1), found


def _votes(rows: Array, owners: Array, tree: "KDTree | None", known: Array, known_owners: Array) -> Array:
    """For each landmark's near neighbours: the earlier path, the later, the offset, and a weight of up to 1."""
    distances, found = _nearest(rows[:, :-2], known[:, :-2], tree, 4 * rows[:, -1].max())
    asked, rank = np.nonzero(np.isfinite(distances))
    found = found[asked, rank]
    nearness = distances[asked, rank] / np.maximum(rows[asked, -1], known[found, -1])
    one, other, offsets_s = known_owners[found], owners[asked], known[found, -2] - rows[asked, -2]
    pairs = np.minimum(one, other), np.maximum(one, other)
    votes = np.column_stack([*pairs, np.where(one < other, offsets_s, -offsets_s), 1 / (1 + nearness / _HALF_VOTE)])
    return np.asarray(votes[(one != other) & (nearness < 1)])


def _overlap(earlier: Trajectory, later: Trajectory, offset_s: float) -> tuple[float, float, float, float] | None:
    """The rest of a `Match`. Either path may be the one that was interpolated from the other."""
    if (earlier.values.shape[1], earlier.limit_share) != (later.values.shape[1], later.limit_share):
        return None
    if found := _repeats(later, earlier, offset_s):
        return found
    if found := _repeats(earlier, later, -offset_s):
        start_s, end_s, back_s, apart = found
        return max(start_s + back_s, 0), end_s + back_s, -back_s, apart
    return None


def _repeats(copy: Trajectory, original: Trajectory, offset_s: float) -> tuple[float, float, float, float] | None:
    shorter, step_s = min(copy, original, key=lambda path: path.duration_s), max(copy.step_s, original.step_s)
    moved_s = copy.times_s + offset_s
    inside = (moved_s >= original.times_s[0] - step_s / 2) & (moved_s <= original.times_s[-1] + step_s / 2)
    times_s, values = copy.times_s[inside], copy.values[inside]
    if len(times_s) < 5 or np.ptp(times_s) + step_s < max(SHORTEST_S, _LEAST_OVERLAP * shorter.duration_s):
        return None
    travel, sigma = np.ptp(values, axis=0), _SMOOTHING_S / copy.step_s
    # Channels count singly, or a gripper from 0 to 255 would outweigh an arm in radians. Noise and switches do not
    # survive resampling, so a rough channel may differ more.
    roughness = [_roughness(path, times_s + shift_s, step_s) for path, shift_s in ((copy, 0), (original, offset_s))]
    allowed = copy.limit_share * travel + 0.15 * np.maximum(*roughness) + 1e-6 * np.abs(values).max(axis=0) + 1e-12
    speed = np.gradient(values, axis=0) / copy.step_s
    if (_rms(values - original.at(times_s + offset_s)) > 5 * allowed + _rms(speed) * (_SAME_OFFSET_S + step_s)).any():
        return None  # No small shift in time could explain it.
    slope = smooth(speed / allowed, sigma)
    for attempt in range(4):  # Gauss-Newton, as the landmarks give the offset only roughly.
        difference = smooth(((values - original.at(times_s + offset_s)) / allowed).clip(-1e6, 1e6), sigma)
        if attempt < 3:
            offset_s += float(np.clip(np.sum(slope * difference) / (np.sum(slope**2) + 1e-12), -step_s, step_s))
    is_picked = _has_rows_of(original, times_s + offset_s, values)
    apart = np.zeros_like(allowed) if is_picked else _rms(difference) * allowed
    is_telling = (values.std(axis=0) > _TELLING * apart) & (travel > 0.3 * np.ptp(shorter.values, axis=0))
    # Any two episodes rest alike, and a gripper may close alike while they do.
    if (apart > allowed).any() or is_telling.sum() < min(2, max(np.count_nonzero(np.ptp(shorter.values, axis=0)), 1)):
        return None
    return (
        float(times_s[0]),
        float(times_s[-1] + copy.step_s),
        offset_s,
        float((apart / (travel + 1e-12))[is_telling].max()),
    )


def _has_rows_of(original: Trajectory, times_s: Array, values: Array) -> bool:
    """Whether nearly every new row is one of the original's from about that time, as when rows are held or dropped."""
    is_new = np.append(True, np.diff(values, axis=0).any(axis=1))
    nearest, rows = np.searchsorted(original.times_s, times_s[is_new]), values[is_new]
    near = (original.values[(nearest + shift).clip(0, len(original.values) - 1)] for shift in range(-2, 2))
    is_found = np.any([(np.abs(own - rows) <= 1e-6 * np.abs(rows)).all(axis=1) for own in near], axis=0)
    return bool(len(rows) >= 5 and is_found.mean() >= 0.95)


def _roughness(path: Trajectory, times_s: Array, step_s: float) -> Array:
    """Each channel's fourth difference during `times_s`, over steps of about `step_s`."""
    first, last = np.searchsorted(path.times_s, times_s[[0, -1]])
    values, stride = path.values[first : last + 1], max(round(step_s / path.step_s), 1)
    for _ in range(4):
        values = values[stride:] - values[:-stride]
    return _rms(values)


def _rms(values: Array) -> Array:
    return np.asarray(np.sqrt(np.sum(values**2, axis=0) / max(len(values), 1)))

"""Carrying a stream's values onto other frames, each channel by its rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regrasp.align import rotations
from regrasp.align.interpolate import Nanoseconds, interpolated
from regrasp.align.rotations import Array
from regrasp.align.rules import Mask, Rule, blank_rows, declared_rotations, is_event_list
from regrasp.align.units import in_si
from regrasp.model.stream import Records, Signal

Indices = NDArray[np.intp]
_MOST_LABEL_BYTES = 1000


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the frames lie among one stream's samples.

    Attributes:
        held: The sample in force at each frame; -1 before the first.
        edges: Frame `n` lasts from `edges[n]` to `edges[n + 1]`, counted in samples and fractions of them.
        stop: The samples before this one are part of the copy, even if they lie past its last frame.
        is_per_row: Whether the stream has a sample for each row, and not a clock of its own.
        times_ns: The frames' times, if they lie between the samples.
    """

    held: Indices
    edges: Array
    stop: int
    is_per_row: bool = True
    times_ns: Nanoseconds | None = None

    def frames_of(self, samples: Indices) -> Indices:
        """The first frame that holds each sample, or else the frame during which it came."""
        first = np.searchsorted(self.held, samples)
        is_held = self.held[np.minimum(first, len(self.held) - 1)] == samples
        return np.where(is_held, first, first - 1).clip(0)


def carry_numbers(signal: Signal, rules: Sequence[Rule], place: Placement) -> tuple[NDArray[Any], Mask]:
    """A row for each frame, and which frames come before the stream's first value."""
    shape, held = (len(place.held), *signal.spec.shape), place.held
    if rules[0] is Rule.REWARD:
        return _rewards(signal, place).reshape(shape), np.zeros(len(held), bool)
    if rules[0] in (Rule.EVENT, Rule.LABEL):
        rows = signal.values.reshape(len(signal), -1)
        changes = ((rows[1:] != rows[:-1]) & ((rows[1:] == rows[1:]) | (rows[:-1] == rows[:-1]))).any(axis=1)
        held = _with_brief_values(signal, changes, rules[0], place)
    values = signal.values[held.clip(0)].reshape(len(held), -1)
    if place.times_ns is not None and (smooth := _channels(rules, Rule.MEASUREMENT, Rule.ROTATION)):
        values[:, smooth] = interpolated(signal, place.times_ns).values.reshape(len(held), -1)[:, smooth]
    if deltas := _channels(rules, Rule.DELTA):
        values = values.astype(_type_of_sums(values))
        values[:, deltas] = _deltas(signal, deltas, place.edges)[:, deltas]
    return values.reshape(shape), held < 0


def carry_records(records: Records, rule: Rule, place: Placement) -> tuple[pa.Array, Mask]:
    """As `carry_numbers`."""
    held, values = place.held, records.values
    if is_event_list(records):
        lists = values[: place.stop]
        frames = place.frames_of(pc.list_parent_indices(lists).to_numpy())
        offsets = np.searchsorted(frames, np.arange(len(held) + 1))
        return type(lists).from_arrays(offsets, lists.flatten(), type=lists.type), np.zeros(len(held), bool)
    if values.nbytes < _MOST_LABEL_BYTES * len(values):  # Anything larger is data, such as a cloud of points.
        changes = np.array([one != other for one, other in pairwise(values.to_pylist())], bool)
        held = _with_brief_values(records, changes, rule, place)
    return values.take(held.clip(0)), held < 0


def _channels(rules: Sequence[Rule], *wanted: Rule) -> list[int]:
    return [channel for channel, rule in enumerate(rules) if rule in wanted]


def _with_brief_values(stream: Signal | Records, changes: Mask, rule: Rule, place: Placement) -> Indices:
    """The sample for each frame, such that a value that came and went between two frames is on one of them."""
    held, is_blank = place.held.copy(), blank_rows(stream)
    runs = np.append(0, np.cumsum(changes))
    starts, lengths = np.flatnonzero(np.append(True, changes)), np.bincount(runs)
    if rule is Rule.LABEL and len(starts) > max(len(stream) / 2, 8) and place.is_per_row:
        return held  # A counter, a time or a score, which changes all the while.
    if rule is Rule.EVENT and place.is_per_row and is_blank.any():
        is_again = np.append(False, held[1:] == held[:-1]) & (lengths[runs[held]] == 1) & ~is_blank[held]
        held[is_again] = is_blank.argmax()
    shown = np.bincount(runs[held[held >= 0]], minlength=len(starts))
    is_lost = (shown == 0) & (starts < place.stop)
    if rule is Rule.EVENT or 2 * is_blank.sum() > len(stream):
        is_lost &= ~is_blank[starts]
    if rule is Rule.LABEL and not place.is_per_row:  # What was said before or after the frames is not about them.
        is_lost &= (starts > place.held[0]) & (starts < place.held[-1])
    for start, frame in zip(starts[is_lost], place.frames_of(starts[is_lost]), strict=True):
        # The last frame keeps the episode's ending, and the first its beginning, unless they say nothing.
        for near in (n for n in (frame, frame + 1, frame - 1) if 0 <= n < len(held)):
            now = held[near]
            is_spare = now >= 0 and shown[runs[now]] > 1 and 0 < near < len(held) - 1
            if now < 0 or is_spare or (is_blank[now] and not is_blank[start]):
                shown[runs[now]] -= now >= 0
                held[near], shown[runs[start]] = start, 1
                break
            if stream.values[now : now + 1].tolist() == stream.values[start : start + 1].tolist():
                break
    return held


def _rewards(signal: Signal, place: Placement) -> NDArray[Any]:
    """A sparse reward stays whole, on one frame. A dense one is shared among the frames by their time."""
    values = signal.matrix[: place.stop]
    if place.is_per_row and signal.values.dtype.kind == "f" and 2 * np.count_nonzero(values) > values.size:
        samples, frames, shares = _pieces(np.concatenate([[0], place.edges[1:-1], [place.stop]]))
    else:
        samples = np.arange(len(values))
        frames, shares = place.frames_of(samples), np.ones(len(values))
    sums = np.zeros((len(place.held), values.shape[1]))
    np.add.at(sums, frames, np.nan_to_num(values[samples], posinf=np.inf, neginf=-np.inf) * shares[:, None])
    # A reward that is not known does not wipe out a known one in the same frame.
    is_unknown = np.isnan(signal.matrix[place.held.clip(0)]) & (sums == 0)
    return np.where(is_unknown, np.nan, sums).astype(_type_of_sums(signal.values))


def _deltas(signal: Signal, channels: Sequence[int], edges: Array) -> Array:
    """Each frame's step leads to where the steps during it led."""
    spec, values = signal.spec, signal.matrix
    samples, frames, shares = _pieces(edges)
    sums = np.zeros((len(edges) - 1, spec.width))
    np.add.at(sums, frames, values[samples] * shares[:, None])
    for own in declared_rotations(spec):
        form, (unit, scale) = spec.convention["rotation"], in_si(spec.channel_units[own.start])
        if own.start in channels and (own.stop - own.start > 3 or unit == "rad"):  # Scaled angles can only be added.
            turns = rotations.to_quaternions(values[samples, own] * scale, form)
            sums[:, own] = rotations.from_quaternions(_composed(turns, frames, shares, len(sums)), form) / scale
    is_whole = signal.values.dtype.kind != "f"
    return np.diff(np.rint(sums.cumsum(axis=0)), axis=0, prepend=0) if is_whole else sums


def _composed(turns: Array, frames: Indices, shares: Array, count: int) -> Array:
    parts = rotations.to_quaternions(rotations.from_quaternions(turns, "rotvec") * shares[:, None], "rotvec")
    totals = np.tile([0.0, 0, 0, 1], (count, 1))
    ranks = np.arange(len(frames)) - np.searchsorted(frames, frames)
    for rank in range(ranks.max(initial=-1) + 1):
        own = ranks == rank
        totals[frames[own]] = rotations.compose(parts[own], totals[frames[own]])
    return totals


def _pieces(edges: Array) -> tuple[Indices, Indices, Array]:
    """Each overlap of a sample with a frame: the sample, the frame, and how much of the sample it is."""
    cuts = np.union1d(edges, np.arange(np.ceil(edges[0]), edges[-1]))
    return cuts[:-1].astype(np.intp), np.searchsorted(edges, cuts[:-1], "right") - 1, np.diff(cuts)


def _type_of_sums(values: NDArray[Any]) -> np.dtype[Any]:
    return values.dtype if values.dtype.kind == "f" else np.dtype(np.int64)

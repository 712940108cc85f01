"""Spans as a code for each sample, and back. A code has a bit for each phase, so two arms may be in two at once."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from regrasp.align.series import runs
from regrasp.formats.control import Stretch
from regrasp.recovery.motion import Array

TOLERANCE_S = 0.5
MOST_PHASES = 40
_SLIP_S, _COMPARED_HZ = 0.3, 50


def codes_of(spans: Sequence[Stretch], names: Sequence[str], times_s: Array) -> Array:
    """A short gap or overlap is a slip of the hand, and is shared between its neighbours."""
    codes = np.zeros(len(times_s), np.int64)
    for span in spans:
        codes[slice(*np.searchsorted(times_s, [span.start_s - 1e-6, span.end_s - 1e-6]))] |= 1 << names.index(
            str(span.name)
        )
    for first, stop in stretches(codes):
        if int(codes[first]).bit_count() != 1 and times_s[stop - 1] - times_s[first] < _SLIP_S:
            middle = first if first == 0 else stop if stop == len(codes) else (first + stop) // 2
            codes[first:middle], codes[middle:stop] = codes[first - 1], codes[stop % len(codes)]
    return codes


def spans_of(codes: Array, names: Sequence[str], rate_hz: float, duration_s: float) -> list[Stretch]:
    spans = [
        Stretch(round(first / rate_hz, 3), duration_s if stop == len(codes) else round(stop / rate_hz, 3), name)
        for bit, name in enumerate(names)
        for first, stop in runs((codes >> bit & 1).astype(bool))
    ]
    return sorted(spans, key=lambda span: span.start_s)


def stretches(codes: Array) -> list[tuple[int, int]]:
    """The first row and the stop of each run of equal codes."""
    return list(pairwise([0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)]))


def agree(one: Sequence[Stretch], other: Sequence[Stretch]) -> bool:
    """Whether they never differ for longer than `TOLERANCE_S`."""
    names = sorted({str(span.name) for span in (*one, *other)})
    times_s = np.arange(0, max((span.end_s for span in (*one, *other)), default=1), 1 / _COMPARED_HZ)
    differs = codes_of(one, names, times_s) != codes_of(other, names, times_s)
    return all(stop - first <= TOLERANCE_S * _COMPARED_HZ for first, stop in runs(differs))


def usual_order(examples: Sequence[Sequence[Stretch]]) -> list[str]:
    """The commonest order of the examples with the most phases. Another phase comes after the one that it followed."""
    counts = Counter(tuple(dict.fromkeys(str(span.name) for span in spans)) for spans in examples)
    order: list[str] = []
    for names in sorted(counts, key=lambda own: (len(own), counts[own]), reverse=True):
        for before, name in pairwise([None, *names]):
            if name and name not in order:
                order.insert(order.index(before) + 1 if before else 0, name)
    return order

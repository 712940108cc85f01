"""Sensors that are read less often than rows are written, or that report in counts."""

from collections.abc import Sequence

import numpy as np

from regrasp.align.series import Array
from regrasp.gate import constants as const
from regrasp.model.declared import Declared


def smallest_step(steps: Array) -> Array:
    """Of each channel's sizes of steps, the least that is not 0; infinite if it never changes."""
    return np.asarray(np.where(steps > 0, steps, np.inf).min(axis=0, initial=np.inf))


def update_period(is_new: Array, is_plain: Array) -> float:
    """The rows from one new reading to the next, or 1. Both masks are over the steps between rows.

    Only the wait after a plain motion counts, since a slow one also leaves a fresh reading as it was.
    """
    rows = is_new.nonzero()[0]
    waits = (rows[1:] - rows[:-1])[is_plain[rows[:-1]]]
    if len(waits) < const.HABITUAL_HOLDS:
        return 1.0
    usual = np.sort(waits)[len(waits) // 2]
    regular = waits[np.abs(waits - usual) <= max(1, usual / 3)]
    is_regular = len(regular) >= max(const.HABITUAL_HOLDS, const.MOST_SHARE * len(waits))
    is_held = is_regular and regular.mean() >= const.SLOW_PERIOD
    return float(regular.mean()) if is_held else 1.0


class Readings:
    """A stream's rows without those that only repeat a reading. Each channel has its own `period` and `resolution`."""

    def __init__(self, values: Array, rate_hz: float, declared: Sequence[Declared]) -> None:
        steps = np.asfortranarray(np.abs(np.diff(values, axis=0)))  # Sums down a column are then several times quicker.
        is_new = steps > 0
        least = smallest_step(steps)
        is_plain = steps > const.FLICKER_COUNTS * least
        self.period = np.ones(values.shape[1])
        held, plain = (is_plain[:-1] & ~is_new[1:]).sum(axis=0), is_plain.sum(axis=0)
        for channel in np.flatnonzero((held > 1) & (held >= (const.SLOW_PERIOD - 1.1) * plain)).tolist():
            self.period[channel] = update_period(is_new[:, channel], is_plain[:, channel])
        # Two levels are a switch, or a spike on a silent channel.
        changes, counts = is_new.sum(axis=0), steps / least
        is_counted = (changes >= const.MOVING_COUNTS) & (np.ptp(values, axis=0) > 1.5 * least)
        is_counted &= np.abs(counts - np.rint(counts)).sum(axis=0) < const.TREMOR_SHARE * changes
        self.resolution = np.where(is_counted, least, 0)
        for channel, own in enumerate(declared):
            self.resolution[channel] = own.get("resolution", self.resolution[channel])
            self.period[channel] = max(rate_hz / own["update_hz"], 1) if "update_hz" in own else self.period[channel]
        self._numbers: Array | None = None
        if (self.period > 1).any():
            rows, every = np.arange(len(values))[:, None], np.ceil(self.period).astype(int)
            age = rows - np.maximum.accumulate(rows * np.vstack([is_new[:1], is_new]), axis=0)
            # At rest the readings go on, though they are all the same.
            self._is_read = (age == 0) | (self.period == 1) | ((age >= 2 * every) & (age % every == 0))
            self._numbers = self._is_read.cumsum(axis=0) - 1
            self._rows = np.full(values.shape, len(values) - 1)
            read, channels = np.nonzero(self._is_read)
            self._rows[self._numbers[read, channels], channels] = read

    def of(self, by_row: Array) -> Array:
        """An entry for each reading. A channel that has fewer readings than rows repeats its last."""
        return by_row if self._numbers is None else np.take_along_axis(by_row, self._rows, axis=0)

    def by_row(self, by_reading: Array) -> Array:
        if self._numbers is None:
            return by_reading
        return np.take_along_axis(by_reading, self._numbers[: len(by_reading)], axis=0)

    def once_each(self, differences: Array) -> Array:
        """Each difference between readings at the step between rows that brings a new reading, and 0 at the others."""
        if self._numbers is None:
            return differences
        return np.asarray(self.by_row(differences) * self._is_read[1 : len(differences) + 1])

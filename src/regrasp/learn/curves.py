"""Where a curve of progress stalls or falls back."""

import numpy as np

from regrasp.learn.encoders import Array

SETBACK = 0.15
_STALL_BAND, _STALL_SHARE, _DONE = 0.08, 0.25, 0.85


def setbacks(progress: Array) -> list[tuple[int, int, float]]:
    """The rows of each peak and of the trough after it, and the fall between them, where that is `SETBACK` or more."""
    found, peak, trough = [], 0, 0
    for row, value in enumerate([*progress.tolist(), np.inf]):
        has_fallen = progress[peak] - progress[trough] >= SETBACK
        if has_fallen and value >= progress[trough] + SETBACK:
            found.append((peak, trough, float(progress[peak] - progress[trough])))
            peak = trough = row
        elif value >= progress[peak]:
            peak = trough = row
        elif value < progress[trough]:
            trough = row
    return found


def stalls(times_s: Array, progress: Array, usual_s: float) -> list[tuple[int, int]]:
    """The first and last rows of each stretch in which an unfinished task stands for a quarter of its usual time."""
    found: list[tuple[int, int]] = []
    first = 0
    while first < len(progress) - 1:
        rest = progress[first:]
        last = first + int((np.maximum.accumulate(rest) - np.minimum.accumulate(rest) <= _STALL_BAND).sum()) - 1
        if last > first and times_s[last] - times_s[first] >= _STALL_SHARE * usual_s and progress[last] < _DONE:
            found.append((found.pop()[0] if found and found[-1][1] == first else first, last))
            first = last
        else:
            first += 1
    return found

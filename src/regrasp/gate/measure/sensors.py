"""Stretches in which a signal does not change at all, and grippers that flutter."""

import numpy as np

from regrasp.align.series import Array, runs
from regrasp.gate.measurement import Holds, SignalSummary, Span

_SHORTEST_HOLD_S = 0.15
_MOST_HOLDS = 12
_CHATTER_WINDOW_S = 1.0
_REVERSAL_SHARE = 0.25


def measure_holds(values: Array, times_s: Array, rate_hz: float, summary: SignalSummary) -> Holds:
    """`values` are as recorded, spikes and all."""
    steps = np.abs(np.diff(values, axis=0))
    is_same = steps == 0
    shares = steps / np.maximum(summary.scale, 1e-12)
    shortest = max(round(_SHORTEST_HOLD_S * rate_hz), 2)
    near = max(round(0.1 * rate_hz), 2)
    is_body = summary.is_position & ~summary.is_gripper
    whole: list[Span] = []
    if is_body.any():
        speed = shares[:, is_body & summary.moves].max(axis=1, initial=0)
        for start, stop in runs(is_same[:, is_body].all(axis=1)):
            if stop - start >= shortest:
                before, after = speed[max(start - near, 0) : start], speed[stop + 1 : stop + 1 + near]
                leap = float(speed[stop]) if stop < len(speed) else 0.0
                around = (float(part.mean()) * rate_hz if len(part) else 0.0 for part in (before, after))
                whole.append((float(times_s[start]), float(times_s[stop]), leap, *around))
    single: list[Span] = []
    # All channels at once, end to end with a gap between them.
    padded = np.zeros((values.shape[1], len(steps) + 1), bool)
    padded[:, :-1] = is_same.T & (summary.moves & ~summary.is_force & ~summary.is_gripper)[:, None]
    for first, stop in (run for run in runs(padded.ravel()) if run[1] - run[0] >= shortest):
        channel, start = divmod(first, padded.shape[1])
        stop, level = stop - first + start, float(values[start, channel])
        is_extreme = not summary.low[channel] < level < summary.high[channel]
        if start > 0 and (is_extreme or stop == len(steps)):
            entry, leaving = shares[max(start - 2, 0) : start, channel], shares[stop : stop + 2, channel]
            rates = float(entry.max() * rate_hz), float(leaving.max(initial=0) * rate_hz)
            single.append((float(times_s[start]), float(times_s[stop]), channel, level, *rates))
    return Holds(
        whole=sorted(whole, key=lambda hold: -(hold[1] - hold[0]) * (hold[2] + hold[3] + 0.01))[:_MOST_HOLDS],
        single=sorted(single, key=lambda hold: -(hold[1] - hold[0]) * (hold[4] + 0.01))[:_MOST_HOLDS],
        chatter=_chatter(values, shares, times_s, summary),
    )


def _chatter(values: Array, shares: Array, times_s: Array, summary: SignalSummary) -> list[Span]:
    found: list[Span] = []
    may_chatter = (summary.is_gripper | summary.is_switch) & summary.is_position
    # Most grippers never cover enough ground in one second.
    path, ends = shares.cumsum(axis=0), np.searchsorted(times_s, times_s[1:] + _CHATTER_WINDOW_S).clip(1, len(shares))
    busiest = (path[ends - 1] - path + shares).max(axis=0)
    for channel in np.flatnonzero(may_chatter & (busiest > 5 * _REVERSAL_SHARE)).tolist():
        turns_s = times_s[_reversals(values[:, channel], _REVERSAL_SHARE * np.ptp(values[:, channel]))]
        if len(turns_s) >= 3:
            counts = np.searchsorted(turns_s, turns_s + _CHATTER_WINDOW_S + 1e-6) - np.arange(len(turns_s))
            first, count = int(counts.argmax()), int(counts.max())
            swing = float(np.ptp(values[:, channel]))
            found.append((float(turns_s[first]), float(turns_s[first + count - 1]), channel, count, swing))
    return found


def _reversals(values: Array, least: float) -> list[int]:
    """The samples at which the value has turned back by `least`."""
    moving = np.flatnonzero(np.diff(values))
    corners = np.append(moving[1:][np.diff(np.sign(np.diff(values)[moving])) != 0], len(values) - 1)
    turns, direction, extreme = [], 0, float(values[0])
    for sample, value in zip(corners.tolist(), values[corners].tolist(), strict=True):
        if (value - extreme) * direction > 0:
            extreme = value
        elif abs(value - extreme) >= least:
            direction, extreme = (1 if value > extreme else -1), value
            turns.append(sample)
    return turns

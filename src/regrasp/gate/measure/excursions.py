"""A channel that leaps off its path and back, for any number of rows and however often.

A running median sees only the brief and the rare. Here the leaps themselves mark which rows are off the path.
"""

import numpy as np

from regrasp.align.series import Array, median
from regrasp.gate import constants as const


def unwrapped(values: Array) -> Array:
    """Undo the wraps of angles in any unit: a channel runs off one end of its range, and on from the other."""
    steps, low, high = np.diff(values, axis=0), values.min(axis=0), values.max(axis=0)
    is_leap = np.abs(steps) > (high - low) / 2
    for channel in np.flatnonzero(is_leap.any(axis=0) & ~is_leap.all(axis=0)).tolist():
        rows, width = np.flatnonzero(is_leap[:, channel]), high[channel] - low[channel]
        leaps, others = steps[rows, channel], np.pad(steps[:, channel] * ~is_leap[:, channel], 1)
        slack, beside = 2 * np.abs(others).max(), others[[rows, rows + 2]] * -np.sign(leaps)
        # The seam is at 0, or at half a turn to either side of it. A reset moves several channels at once.
        is_seam = min(abs(low[channel]), abs(low[channel] + high[channel])) <= slack < const.USED_SHARE * width
        is_alone = is_leap[rows].sum(axis=1).min() == 1
        if is_seam and is_alone and (np.abs(leaps) >= width - slack).all() and (beside > 0).all(axis=0).any():
            turn = np.median(np.abs(leaps) + beside.mean(axis=0))
            values[1:, channel] -= np.cumsum(is_leap[:, channel] * np.sign(steps[:, channel])) * max(turn, width)
    return values


def find_excursions(values: Array, periods: Array, is_command: bool) -> Array:
    """How far each sample lies off its channel's path, with its sign. `periods` is each step's length, in rows."""
    steps, offsets = np.diff(values, axis=0) / periods[:, None], np.zeros_like(values)
    least = const.USED_SHARE * np.ptp(values, axis=0)
    channels = np.flatnonzero((steps.max(axis=0) > least) & (steps.min(axis=0) < -least))
    if len(values) < const.FEWEST_ROWS or not len(channels):
        return offsets
    # Leaps are the steps above a clear gap in size. Where every step is one, those over two rows are the motion.
    own = values[:, channels]
    sizes = np.sort(np.vstack([np.abs(steps[:, channels]), median(np.abs(own[2:] - own[:-2]))]), axis=0)
    is_gap = (sizes[1:] > const.STANDS_OUT * sizes[:-1]) & (sizes[1:] > least[channels])
    is_gap &= sizes[:-1] > 0  # A switch has no path.
    if not is_gap.any():
        return offsets
    moving = np.count_nonzero(steps, axis=1)
    ends_a_stall = np.append(False, moving[:-1] == 0) & (moving > 1)
    for column in np.flatnonzero(is_gap.any(axis=0)).tolist():
        channel = channels[column]
        is_leap = np.abs(steps[:, channel]) > sizes[is_gap[:, column].argmax(), column]
        if not ends_a_stall[is_leap].all() and len(off := _rows_off(values[:, channel], is_leap)):
            is_blank = is_command and not values[off, channel].any()  # Missing commands have a check of their own.
            offsets[off, channel] = 0 if is_blank else _offsets(values[:, channel], off, is_leap)
    return offsets


def _rows_off(values: Array, is_leap: Array) -> Array:
    """None unless the leaps come in pairs around a path that glides, as a switch's, a wrap's and a reset's do not."""
    before, after = values[:-1][is_leap], values[1:][is_leap]
    leaps, levels = after - before, np.append(0, np.cumsum(np.sign(np.diff(values)) * is_leap)).astype(int)
    levels -= np.bincount(levels - levels.min()).argmax() + levels.min()
    path, pairs = values[levels == 0], len(leaps) // 2 * 2
    largest = np.abs(np.diff(values)[~is_leap]).max(initial=np.median(np.abs(np.diff(path))) if len(path) > 1 else 0)
    glides = np.ptp(path) > const.STANDS_OUT * largest
    is_matched = np.abs(leaps[:pairs:2] + leaps[1:pairs:2]) < const.USED_SHARE * np.abs(leaps[:pairs:2])
    low, high = values.min(), values.max()  # An angle wraps at 0, or at half a turn to either side of it.
    is_wrap = (np.abs(leaps) >= high - low - largest) & (min(abs(low), abs(low + high)) <= largest)
    is_negated = np.abs(before + after) <= largest
    is_reset = np.abs(after - values[0]) < const.NOTABLE_SHARE * np.abs(leaps)
    is_innocent = np.mean([is_wrap, is_negated, is_reset], axis=1).max() > const.MOST_SHARE
    returns = pairs and np.abs(levels).max() == 1 and is_matched.mean() > 0.5
    return np.flatnonzero(levels) if glides and returns and not is_innocent else np.zeros(0, int)


def _offsets(values: Array, off: Array, is_leap: Array) -> Array:
    """They are known beside each leap. Between two leaps, the channel keeps the motion that it shows."""
    on = np.setdiff1d(np.arange(len(values)), off)
    edges = off[(np.append(False, is_leap) | np.append(is_leap, False))[off]]
    return np.asarray(np.interp(off, edges, values[edges] - np.interp(edges, on, values[on])))

"""Summarising a state or action stream. Each channel is measured alone, with no name, role or unit assumed."""

import numpy as np

from regrasp.align.series import Array, fill_invalid, make_continuous, median, nearly_largest, running_median, runs
from regrasp.gate import constants as const
from regrasp.gate.measure.excursions import find_excursions, unwrapped
from regrasp.gate.measure.recorder import find_resets
from regrasp.gate.measure.updates import Readings, smallest_step
from regrasp.gate.measurement import Invalid, SignalSummary
from regrasp.model.declared import declared_channels
from regrasp.model.stream import Role, Signal


def summarise(signal: Signal, rate_hz: float) -> tuple[SignalSummary, Array]:
    """Return the summary, and the signal with its angles unwrapped and its spikes removed."""
    recorded, times_s = fill_invalid(signal.matrix), signal.times_s
    if len(recorded) < 3:  # Too short to differentiate twice.
        recorded, times_s = recorded.repeat(3, axis=0), times_s.repeat(3)
    values = unwrapped(make_continuous(recorded))
    has_wrapped = (recorded != values).any(axis=0)
    offsets = find_excursions(values, np.maximum(np.diff(times_s) * rate_hz, 1), signal.spec.role is Role.ACTION)
    values -= offsets
    readings = Readings(values, rate_hz, declared_channels(signal.spec))
    values = readings.of(values)
    # Across a gap in the clock the robot had longer to move.
    periods = np.maximum(np.diff(readings.of(times_s[:, None]), axis=0) * rate_hz / readings.period, 1)
    stale = _mend_first_sample(values)
    around = running_median(np.abs(np.diff(values, axis=0)) / periods, 9)
    glitches, clean = _without_glitches(values, around)
    clean_steps = np.diff(clean, axis=0) / periods
    jumps, bends = _jumps(clean_steps, around), np.diff(clean_steps, axis=0)
    roughness = nearly_largest(readings.once_each(np.abs(bends)))
    # Fourth differences hold little motion. Those over two rows hold no zigzag, which is a controller's and no noise.
    wobbles = np.diff(bends, 2, axis=0), bends[2:] + 2 * bends[1:-1] + bends[:-2]
    sizes = [median(readings.by_row(np.abs(own))) for own in wobbles] if len(bends) > 2 else np.zeros((2, 1))
    noise = np.min(sizes / np.array(const.WOBBLES_PER_SIGMA)[:, None], axis=0) + np.zeros(values.shape[1])
    glitches, clean = np.maximum(readings.by_row(glitches), np.abs(offsets)), readings.by_row(clean)
    jumps, steps = (readings.once_each(own) for own in (jumps, np.abs(clean_steps) / readings.period))
    steps[-1] = 0
    ordered, changes = np.sort(clean.T, axis=1), np.abs(np.diff(clean, axis=0))
    low, centre, high = ordered[:, 0], ordered[:, len(clean) // 2], ordered[:, -1]
    travel, least = high - low, np.minimum(smallest_step(changes), high - low)
    moves = travel > np.maximum(const.MOVING_SIGMAS * noise, const.MOVING_COUNTS * least)
    is_switch = _is_switch(ordered, changes, readings.period)
    resets, strides = find_resets(clean, jumps, moves & ~is_switch, rate_hz), changes**2
    strides[resets - 1] = 0  # They would make a position look as quick as a velocity.
    summary = SignalSummary(
        role=signal.spec.role.value,
        low=low,
        high=high,
        centre=centre,
        first=clean[0],
        last=clean[-1],
        lowest_at_s=times_s[recorded.argmin(axis=0)],
        highest_at_s=times_s[recorded.argmax(axis=0)],
        moves=moves,
        is_switch=is_switch,
        has_wrapped=has_wrapped,
        noise=noise,
        resolution=readings.resolution,
        least_step=least,
        update_hz=rate_hz / readings.period * (readings.period > 1),
        pace=np.sqrt(strides.mean(axis=0) / (clean.var(axis=0) + 1e-300) / readings.period),
        away_share=np.mean(clean != centre, axis=0),
        change_share=np.mean(changes > 0, axis=0),
        roughness=roughness,
        stale=stale,
        glitch=glitches.max(axis=0),
        glitch_at_s=times_s[glitches.argmax(axis=0)],
        glitches=_largest(glitches, np.maximum(travel, const.SCALE_SIGMAS * noise), readings.period),
        jump=jumps.max(axis=0),
        jump_at_s=times_s[jumps.argmax(axis=0) + 1],
        step=steps.max(axis=0),
        step_at_s=times_s[steps.argmax(axis=0) + 1],
        chatter=_chatter(recorded, np.maximum.accumulate(times_s)),
        resets_s=times_s[resets],
    )
    return summary, clean if len(signal) >= 3 else clean[::3]


def _without_glitches(values: Array, around: Array) -> tuple[Array, Array]:
    """How far each sample that leaves the path is off; and the path. `around` is the size of the steps nearby."""
    level = running_median(values, 5)
    glitches, limit = np.abs(values - level), const.STANDS_OUT * np.vstack([around[:1], around])
    earlier, last = np.diff(values[-3:], axis=0)  # No later row shows whether it is only speeding up.
    limit[-1] = np.maximum(limit[-1], const.STANDS_OUT ** (1 + (earlier * last > 0)) * np.abs(earlier))
    glitches[glitches <= limit] = 0
    return glitches, np.where(glitches > 0, level, values)


def _jumps(steps: Array, around: Array) -> Array:
    """Readings that come unevenly put two rows of a swing into one, so only what goes beyond that counts."""
    jumps, reach = np.zeros_like(steps), const.PASSING_ROWS
    rows, channels = np.nonzero(np.abs(steps[:-1]) > const.STANDS_OUT * around[:-1])
    padded = np.vstack([jumps[:1]] * reach + [steps] + [jumps[:1]] * reach)
    near = padded[rows + np.arange(2 * reach + 1)[:, None], channels] * np.sign(steps[rows, channels])
    sizes, beside = near[reach], near[[reach - 1, reach + 1]]
    fastest = np.maximum(np.abs(beside).max(axis=0), np.delete(near, reach, axis=0).max(axis=0))
    expected = np.maximum(np.sort(near[reach - 2 : reach + 3], axis=0)[2], const.JUMP_OVER_NEXT * beside.min(axis=0))
    jumps[rows, channels] = (sizes - expected) * (sizes > const.JUMP_OVER_NEXT * fastest)
    return jumps


def find_invalid(signal: Signal, rate_hz: float) -> Invalid | None:
    is_invalid = ~np.isfinite(signal.values.reshape(len(signal), signal.spec.width))
    at_s = signal.times_s[is_invalid.any(axis=1)]
    if not len(at_s):
        return None
    channels = np.flatnonzero(is_invalid.any(axis=0))[: const.MOST_JOINTS].tolist()
    longest = max(stop - start for start, stop in runs(is_invalid.any(axis=1)))
    is_few = is_invalid.sum() <= const.MOST_MENDED and len(at_s) <= const.NOTABLE_SHARE * len(signal)
    samples = np.argwhere(is_invalid).tolist() if is_few and longest <= const.LONGEST_MENDED else []
    return Invalid(len(at_s), channels, (float(at_s.min()), float(at_s.max()) + 1 / rate_hz), samples)


def _largest(glitches: Array, scale: Array, period: Array) -> Array:
    """In the channels that are never off for too long to be interpolated."""
    is_off = glitches > const.TREMOR_SHARE * scale
    for channel in np.flatnonzero(is_off.sum(axis=0) > const.LONGEST_MENDED).tolist():
        is_off[:, channel] &= max(b - a for a, b in runs(is_off[:, channel])) <= const.LONGEST_MENDED * period[channel]
    rows, channels = np.nonzero(is_off)
    sizes = glitches[rows, channels]
    order = np.argsort(-sizes / (scale[channels] + 1e-300))
    return np.column_stack([rows, channels, sizes])[order[: const.MOST_MENDED]]


def _mend_first_sample(values: Array) -> Array:
    """Replace a first sample that the next ones do not continue; return by how much each channel's changed."""
    steps = np.abs(np.diff(values[:6], axis=0))
    stale = np.where(steps[0] > const.STANDS_OUT * steps[1:].max(axis=0), steps[0], 0)
    values[0] = np.where(stale > 0, values[1], values[0])
    return stale


def _is_switch(ordered: Array, changes: Array, period: Array) -> Array:
    """It is nearly always at either end, or has three levels at most, or hardly ever changes and then leaps."""
    travel = ordered[:, -1] - ordered[:, 0]
    off_ends = np.minimum(ordered - ordered[:, :1], ordered[:, -1:] - ordered) > const.TREMOR_SHARE * travel[:, None]
    is_seldom = np.mean(changes > const.LEAST_NOISE_SHARE * travel, axis=0) < const.NOTABLE_SHARE / period
    has_levels = np.count_nonzero(np.diff(ordered, axis=1), axis=1) < const.SWITCH_LEVELS
    leaps = is_seldom & (changes.max(axis=0) > const.USED_SHARE * travel)
    return np.asarray((travel > 0) & ((off_ends.mean(axis=1) < const.NOTABLE_SHARE) | has_levels | leaps))


def _chatter(values: Array, times_s: Array) -> Array:
    """For each channel, the second in which it leaps to and fro most: how often, from when, and until when."""
    found, steps = np.zeros((values.shape[1], 3)), np.diff(values, axis=0)
    is_leap = np.abs(steps) > const.USED_SHARE * np.ptp(values, axis=0)
    for channel in np.flatnonzero(is_leap.sum(axis=0) > 2).tolist():
        rows = np.flatnonzero(is_leap[:, channel])
        turns_s = times_s[1:][rows[np.diff(np.sign(steps[rows, channel]), prepend=0) != 0]]
        counts = np.searchsorted(turns_s, turns_s + 1 + 1e-6) - np.arange(len(turns_s))
        found[channel] = counts.max(), turns_s[counts.argmax()], turns_s[counts.argmax() + counts.max() - 1]
    return found

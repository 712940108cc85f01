"""Summarising a state or action stream."""

import numpy as np

from regrasp.align.series import (
    Array,
    fill_invalid,
    make_continuous,
    median,
    nearly_largest,
    running_median,
    runs,
)
from regrasp.gate.measure.recorder import find_resets
from regrasp.gate.measure.updates import Readings, smallest_step
from regrasp.gate.measurement import Invalid, SignalSummary
from regrasp.model.channels import channel_words, is_force, is_gripper, is_rotation, is_velocity
from regrasp.model.stream import Role, Signal

_STANDS_OUT = 3  # Times the steps around it.
_FLOOR_SHARE = 0.2
_WELL_RESOLVED = 200
_LONGEST_ISOLATED = 3
_MOST_SAMPLES = 500
_NOTABLE_SHARE = 0.05


def summarise(signal: Signal, rate_hz: float) -> tuple[SignalSummary, Array]:
    """Return the summary, and the signal with its angles unwrapped and its spikes removed."""
    values, times_s = fill_invalid(signal.matrix), signal.times_s
    if len(values) < 3:  # Too short to differentiate twice.
        values, times_s = values.repeat(3, axis=0), times_s.repeat(3)
    lowest_at_s, highest_at_s = times_s[values.argmin(axis=0)], times_s[values.argmax(axis=0)]
    away_share = np.mean(values != median(values), axis=0)
    recorded, values = values, make_continuous(values)
    has_wrapped = (recorded != values).any(axis=0)
    readings = Readings(values)
    values = readings.of(values)
    # Across a gap in the clock the robot had longer to move.
    periods = np.maximum(np.diff(readings.of(times_s[:, None]), axis=0) * rate_hz / readings.period, 1)
    stale = _mend_first_sample(values)
    around = running_median(np.abs(np.diff(values, axis=0)) / periods, 9)
    glitches, clean = _without_glitches(values, around)
    clean_steps = np.diff(clean, axis=0) / periods
    jumps, bends = _jumps(clean_steps, around), np.abs(np.diff(clean_steps, axis=0))
    roughness = nearly_largest(readings.once_each(bends))
    glitches, clean, bends = (readings.by_row(own) for own in (glitches, clean, bends))
    jumps, steps = (readings.once_each(own) for own in (jumps, np.abs(clean_steps) / readings.period))
    names = [channel_words(signal.spec, channel) for channel in range(signal.spec.width)]
    grippers = np.array([is_gripper(name) for name in names])
    low, high = clean.min(axis=0), clean.max(axis=0)
    moves, scale = _travel(clean, bends, grippers)
    summary = SignalSummary(
        role=signal.spec.role.value,
        is_gripper=grippers,
        is_velocity=np.array([is_velocity(name) for name in names])
        | (_holds_rates(signal, clean, moves & ~grippers) & ~grippers),
        is_force=np.array([is_force(name) for name in names]),
        is_rotation=has_wrapped | np.array([is_rotation(name) for name in names]),
        low=low,
        high=high,
        centre=median(clean),
        first=clean[0],
        last=clean[-1],
        scale=scale,
        moves=moves,
        is_switch=_is_switch(clean, low, high, readings.period),
        roughness=roughness,
        noise=np.sqrt(np.mean(bends**2, axis=0)),
        stale=stale,
        glitch=glitches.max(axis=0),
        glitch_at_s=times_s[glitches.argmax(axis=0)],
        glitches=_largest(glitches, scale),
        jump=jumps.max(axis=0),
        jump_at_s=times_s[jumps.argmax(axis=0) + 1],
        step=steps.max(axis=0),
        step_at_s=times_s[steps.argmax(axis=0) + 1],
        lowest_at_s=lowest_at_s,
        highest_at_s=highest_at_s,
        away_share=away_share,
        update_hz=rate_hz / readings.period * (readings.period > 1),
        resolution=readings.resolution,
        resets_s=times_s[find_resets(clean, jumps, moves & ~grippers, rate_hz)],
    )
    return summary, clean if len(signal) >= 3 else clean[::3]


def _without_glitches(values: Array, around: Array) -> tuple[Array, Array]:
    """How far each sample that leaves the path is off; and the path. `around` is the size of the steps nearby."""
    level = running_median(values, 5)
    glitches = np.abs(values - level)
    glitches[glitches <= _STANDS_OUT * np.vstack([around[:1], around])] = 0
    return glitches, np.where(glitches > 0, level, values)


def _jumps(steps: Array, around: Array) -> Array:
    jumps = np.abs(steps - running_median(steps, 5))
    beside = np.pad(np.abs(steps), ((1, 1), (0, 0)))
    jumps[beside[1:-1] <= _STANDS_OUT * np.maximum(around, np.maximum(beside[:-2], beside[2:]) * 0.75)] = 0
    return np.asarray(jumps)


def find_invalid(signal: Signal, rate_hz: float) -> Invalid | None:
    is_invalid = ~np.isfinite(signal.values.reshape(len(signal), signal.spec.width))
    at_s = signal.times_s[is_invalid.any(axis=1)]
    if not len(at_s):
        return None
    channels = np.flatnonzero(is_invalid.any(axis=0))[:100].tolist()
    longest = max(stop - start for start, stop in runs(is_invalid.any(axis=1)))
    is_isolated = longest <= _LONGEST_ISOLATED and is_invalid.sum() <= _MOST_SAMPLES and 10 * len(at_s) <= len(signal)
    samples = np.argwhere(is_invalid).tolist() if is_isolated else []
    return Invalid(len(at_s), channels, (float(at_s.min()), float(at_s.max()) + 1 / rate_hz), samples)


def _holds_rates(signal: Signal, clean: Array, is_moving: Array) -> bool:
    """Commands that are steps or velocities hover about zero in every channel, as positions do not."""
    if "mode" in signal.spec.convention or signal.spec.role is not Role.ACTION:
        return signal.spec.convention.get("mode") in ("delta", "velocity")
    own = clean[:, is_moving]
    is_about_zero = (own.min(axis=0) <= 0) & (own.max(axis=0) >= 0) & (np.abs(median(own)) < 0.1 * np.ptp(own, axis=0))
    return bool(len(is_about_zero) > 2 and is_about_zero.mean() >= 0.8)


def _largest(glitches: Array, scale: Array) -> Array:
    rows, channels = np.nonzero(glitches > _NOTABLE_SHARE * scale)
    sizes = glitches[rows, channels]
    return np.column_stack([rows, channels, sizes])[np.argsort(-sizes / scale[channels].clip(1e-12))[:_MOST_SAMPLES]]


def _mend_first_sample(values: Array) -> Array:
    """Replace a first sample that the next ones do not continue; return by how much each channel's changed."""
    steps = np.abs(np.diff(values[:6], axis=0))
    stale = np.where(steps[0] > 2 * steps[1:].max(axis=0), steps[0], 0)
    values[0] = np.where(stale > 0, values[1], values[0])
    return stale


def _travel(clean: Array, bends: Array, grippers: Array) -> tuple[Array, Array]:
    """Which channels move, and the yardstick for each. No unit is assumed, and channels may differ in theirs."""
    travel = np.ptp(clean, axis=0)
    resolution = smallest_step(np.abs(np.diff(clean, axis=0)))
    noise = median(bends)
    moves = (travel > 6 * noise) & ((travel > 4 * resolution) | (grippers & (travel > 0)))
    # A joint that rests all episode is judged by how far its neighbours go, not by its own tremor.
    moving = travel[moves & ~grippers] if (moves & ~grippers).any() else travel[moves]
    neighbours = float(np.quantile(moving, 0.75)) if len(moving) else 0.0
    is_resolved = travel > _WELL_RESOLVED * np.maximum(noise, resolution)
    floor = np.where(is_resolved | (grippers & moves), np.minimum(neighbours, np.abs(clean).max(axis=0)), neighbours)
    return moves, np.maximum(travel, _FLOOR_SHARE * floor)


def _is_switch(clean: Array, low: Array, high: Array, period: Array) -> Array:
    share = (clean - low) / np.where(high > low, high - low, 1)
    at_ends = np.mean((share < 0.05) | (share > 0.95), axis=0)
    levels = np.count_nonzero(np.diff(np.sort(clean, axis=0), axis=0), axis=0) + 1
    flat = np.mean(np.abs(np.diff(share, axis=0)) < 0.001, axis=0)
    return np.asarray((high > low) & ((at_ends > 0.9) | (levels <= 3) | (1 - flat < 0.1 / period)))

"""Making sense of a column of timestamps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.stream import NS_PER_S, Clock, steady_times_ns

TICKS_PER_SECOND = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_ROUNDING_S = 0.00051  # Synthetic times are often rounded to the millisecond.
_LATEST_S = 9e9  # Beyond it, nanoseconds overflow 64 bits.


@dataclass(frozen=True, eq=False)
class Times:
    """Times from 0. `problem` says why the recorded ones were unusable and steady ones stand in."""

    start_ns: int
    times_ns: NDArray[np.int64]
    clock: Clock
    problem: str | None = None


def guess_unit(step: float, rate_hz: float) -> str:
    """The unit in which a typical `step` comes nearest to one period."""
    return min(TICKS_PER_SECOND, key=lambda unit: abs(np.log(step * rate_hz / TICKS_PER_SECOND[unit])))


def typical_step(times: NDArray[Any]) -> float | None:
    steps = np.diff(times.astype(np.float64))
    forward = steps[np.isfinite(steps) & (steps > 0)]
    if 2 * len(forward) <= len(steps) or not len(forward):
        return None
    middle = np.median(forward)
    usual = forward[np.abs(forward - middle) <= 0.25 * middle]
    return float(usual.mean() if len(usual) else middle)


def interpret_times(recorded: NDArray[Any], rate_hz: float, unit: str = "seconds") -> Times:
    count = len(recorded)
    seconds = recorded.astype(np.float64) / TICKS_PER_SECOND[unit]
    if problem := _problem(recorded, seconds, rate_hz, unit):
        return Times(0, steady_times_ns(count, rate_hz), Clock.SYNTHETIC, problem)
    start_ns = round(seconds[0] * NS_PER_S)
    elapsed_s = seconds - seconds[0]
    tolerance_s = _ROUNDING_S + _resolution_s(recorded, unit)
    own_rate_hz = (count - 1) / elapsed_s[-1] if elapsed_s[-1] > 0 else rate_hz
    for steady_hz in (rate_hz, own_rate_hz):
        if np.abs(elapsed_s - np.arange(count) / steady_hz).max() <= tolerance_s:
            return Times(start_ns, steady_times_ns(count, steady_hz), Clock.SYNTHETIC)
    return Times(start_ns, np.rint(elapsed_s * NS_PER_S).astype(np.int64), Clock.HOST)


def _problem(recorded: NDArray[Any], seconds: NDArray[np.float64], rate_hz: float, unit: str) -> str | None:
    if not np.all(np.abs(seconds) < _LATEST_S) or np.ptp(seconds) >= _LATEST_S:
        return "some timestamps are NaN, infinite or absurdly large"
    if recorded.dtype.kind == "f" and (resolution_s := _resolution_s(recorded, unit)) > 0.5 / rate_hz:
        return f"absolute time was stored as {recorded.dtype}, which cannot tell times {resolution_s:g} s apart"
    if len(seconds) > 1 and np.ptp(seconds) == 0:
        return "every timestamp is the same"
    return None


def _resolution_s(recorded: NDArray[Any], unit: str) -> float:
    return float(np.spacing(np.abs(recorded).max())) / TICKS_PER_SECOND[unit] if recorded.dtype.kind == "f" else 0.0


def nominal_rate(measured_hz: float) -> float:
    """The round rate that a measured one stands for."""
    whole = round(measured_hz, -1) if measured_hz > 95 else round(measured_hz)
    return float(whole) if whole and abs(measured_hz / whole - 1) < 0.02 else float(f"{measured_hz:.3g}")


def stride_of(count: int, rows: int) -> int:
    """3 if `count` samples are one for every third of the rows; 1 where no whole number fits."""
    stride = round(rows / count) if count > 1 else 1
    return stride if abs(rows - stride * count) < stride else 1

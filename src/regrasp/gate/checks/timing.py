"""Gaps, reversals, rate, and agreement between cameras."""

from collections.abc import Iterator

from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import NotChecked
from regrasp.model.finding import Finding, Severity

STREAM = "timestamp"
_LOAD = "The robot seems to leap there. Lighten the load on the recording machine."
_APART = "If those are separate attempts, --cut gap:SECONDS divides them."


def longest_step_s(measured: Measurement, _: Peers | None = None) -> float:
    start_s, end_s = measured.timing.longest_step
    return end_s - start_s


def gap_limit_s(period_s: float, limits: Limits) -> float:
    return max(limits.gap_periods * period_s, const.HARMLESS_GAP_S)


def check_timing(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    timing = measured.timing
    if abs(timing.rate_hz / measured.rate_hz - 1) > limits.rate_share:
        yield Finding(
            "wrong_rate",
            Severity.WARNING,
            f"it runs at {timing.rate_hz:.3g} Hz; the dataset's rate is {measured.rate_hz:g} Hz",
            STREAM,
            evidence={"rate_hz": timing.rate_hz, "expected_hz": measured.rate_hz, "limit_share": limits.rate_share},
            remedy="regrasp convert resamples it, by repeating or dropping frames.",
        )
    if not timing.is_recorded:
        yield NotChecked("timing", "the timestamps are computed from frame numbers, and are not the times of capture")
    elif timing.backward_step:
        before_s, after_s = timing.backward_step
        yield Finding(
            "time_reversal",
            Severity.ERROR,
            f"time runs backwards, from {before_s:.3f} s to {after_s:.3f} s",
            STREAM,
            after_s,
            before_s,
            {"step_s": after_s - before_s, "limit_s": 0},
            "Rows are out of order, or two recordings share an episode number.",
        )
    else:
        yield from _steps(measured, reference, limits)


def _steps(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    timing, gap_s = measured.timing, longest_step_s(measured)
    period_s = max(1 / timing.rate_hz, 1 / measured.rate_hz)
    usual_s = reference.robot.usual(longest_step_s, quantile=const.USUAL_QUANTILE)
    limit_s = gap_limit_s(period_s, limits)
    reject_s = max(limits.gap_reject_s, 3 * period_s)
    jitter_s = max(reference.robot.usual(_jitter_s), timing.jitter_s)
    # An uneven clock, which often skips a frame, is reported once. It excuses no long gap, however many have one.
    if limit_s < usual_s <= const.ONE_SKIPPED * period_s or jitter_s > const.NOTABLE_SHARE * period_s:
        limit_s = max(limit_s, min(2 * const.ONE_SKIPPED * period_s, reject_s))
    if gap_s > limit_s:
        yield Finding(
            "time_gap",
            Severity.ERROR if gap_s >= reject_s else Severity.WARNING,
            f"{gap_s * 1000:,.0f} ms pass between two frames; {period_s * 1000:.0f} ms is usual",
            STREAM,
            timing.longest_step[0],
            timing.longest_step[1],
            evidence={"gap_s": gap_s, "limit_s": limit_s},
            remedy=f"{_LOAD} {_APART}" if gap_s > const.LONG_WAIT_S else _LOAD,
        )
    if timing.repeated_times:
        yield Finding(
            "repeated_time",
            Severity.WARNING,
            f"{timing.repeated_times} of its frames have the timestamp of the frame before",
            STREAM,
            evidence={"frames": timing.repeated_times, "limit": 0},
            remedy="Stamp each frame when it is captured.",
        )


def _jitter_s(measured: Measurement, _: Peers) -> float:
    return measured.timing.jitter_s


def check_camera_sync(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if measured.timing.camera_skew is None:
        if len(measured.cameras) > 1:
            yield NotChecked("camera_sync", "the cameras have no capture times of their own")
        return
    one, other, skew_s, at_s = measured.timing.camera_skew
    if skew_s * 1000 > limits.camera_skew_ms:
        evidence = {"cameras": [one, other], "skew_ms": skew_s * 1000, "skew_frames": skew_s * measured.rate_hz}
        yield Finding(
            "camera_skew",
            Severity.WARNING,
            f"{one} and {other} were captured {skew_s * 1000:.0f} ms apart; the limit is {limits.camera_skew_ms:g} ms",
            other,
            at_s,
            at_s + 1 / measured.rate_hz,
            {**evidence, "limit_ms": limits.camera_skew_ms},
            "Trigger the cameras together, or pair frames by capture time.",
        )

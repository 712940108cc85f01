"""Episodes far from the others of their task and robot. A slow or hesitant one is a style, and passes."""

import math
from collections.abc import Iterator

import numpy as np

from regrasp.align.series import TURNS
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement, SignalSummary
from regrasp.gate.reference import Reference, SignalPeers, Spread, too_few_peers
from regrasp.gate.result import NotChecked
from regrasp.model.finding import Finding, Severity

# Floors under the peers' spread, which is next to nothing when they are very alike.
_DURATION_SIGMA = 0.14  # With the default limit, 2.3 times as long or as short.
_POSITION_SIGMA_SHARE = 0.15
_NOISE_SIGMA = 0.25
_AUDIBLE_NOISE_SHARE = 0.03
_RUINOUS = 10  # Times the limit. Values that far off would set the scale by which training normalises the rest.
_REMEDY = "Look at it beside a usual episode of this task."


def _log_duration(measured: Measurement) -> float:
    """Without the waits at its ends, so that trimming them makes no episode unusual."""
    still, period_s = measured.stillness, 1 / measured.timing.rate_hz
    return math.log(max(measured.frames * period_s - (still.lead_s + still.tail_s if still else 0), period_s))


def check_outliers(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not measured.is_demonstration:
        yield NotChecked("outliers", "play, rollouts and failures may go anywhere")
        return
    if not reference.task.is_enough:
        yield NotChecked("outliers", too_few_peers(limits))
        return
    durations = Spread.of(reference.task.figures(_log_duration))
    z = (_log_duration(measured) - durations.median) / max(durations.sigma, _DURATION_SIGMA)
    if abs(z) > limits.outlier_z:
        length_s, usual_s = math.exp(_log_duration(measured)), math.exp(durations.median)
        yield Finding(
            "unusual_duration",
            Severity.WARNING,
            f"it takes {length_s:.1f} s, where this task usually takes {usual_s:.1f} s",
            evidence={"duration_s": length_s, "usual_s": usual_s, "z": z, "limit_z": limits.outlier_z},
            remedy=_REMEDY,
        )
    for name, summary in measured.signals.items():
        if peers := reference.task.signal(name, len(summary.low)):
            yield from _unusual_values(name, summary, peers, reference, limits)
            yield from _unusual_noise(name, summary, peers, reference, limits)


def _unusual_values(
    name: str, summary: SignalSummary, peers: SignalPeers, reference: Reference, limits: Limits
) -> Iterator[Finding]:
    lows, highs = peers.spread("low"), peers.spread("high")
    stroke = np.where(summary.is_gripper | peers.is_switch, peers.widest, 0)
    floor = _POSITION_SIGMA_SHARE * np.max([peers.scale, peers.expected("scale"), stroke], axis=0)
    floor = np.maximum(floor * np.where(summary.is_force, 10, 1), 1e-6 * np.abs(highs.median) + 1e-9)
    # Going further than the others is often style, so it must go further than any joint usually does.
    reach = np.maximum(floor, _POSITION_SIGMA_SHARE * 2 * peers.scale[~summary.is_gripper].max(initial=0))
    beyond = np.maximum(
        (summary.high - highs.median) / np.maximum(highs.sigma, reach),
        (lows.median - summary.low) / np.maximum(lows.sigma, reach),
    )
    apart = np.maximum((summary.low - lows.median) / np.maximum(lows.sigma, floor), 0) * (summary.high > highs.median)
    apart = np.maximum(
        apart, (highs.median - summary.high) / np.maximum(highs.sigma, floor) * (summary.low < lows.median)
    )
    offset = np.abs(summary.centre - peers.usual("centre"))
    is_a_turn_away = np.any([np.abs(offset - turn) < 0.05 * turn for turn in TURNS], axis=0)
    is_comparable = (peers.scale > 0) & ~(summary.is_rotation | peers.is_rotation | is_a_turn_away)
    z = np.where(is_comparable, np.maximum(beyond, apart), 0)
    channel = int(z.argmax())
    if z[channel] > limits.outlier_z:
        own, usual = (summary.low[channel], summary.high[channel]), (lows.median[channel], highs.median[channel])
        yield Finding(
            "unusual_values",
            Severity.ERROR if z[channel] > _RUINOUS * limits.outlier_z else Severity.WARNING,
            f"{reference.channel(name, channel)} runs from {own[0]:.3g} to {own[1]:.3g}; "
            f"in other episodes, from {usual[0]:.3g} to {usual[1]:.3g}",
            name,
            evidence={
                "channel": channel,
                "channels": np.flatnonzero(z > limits.outlier_z),
                "range": own,
                "low": usual[0],
                "high": usual[1],
                "z": z[channel],
                "limit_z": limits.outlier_z,
            },
            remedy=_REMEDY,
        )


def _unusual_noise(
    name: str, summary: SignalSummary, peers: SignalPeers, reference: Reference, limits: Limits
) -> Iterator[Finding]:
    floor = _AUDIBLE_NOISE_SHARE * peers.scale * math.exp(-_NOISE_SIGMA * limits.outlier_z) + 1e-12
    usual = peers.spread("roughness")
    base = np.maximum(peers.expected("roughness"), floor)
    z = np.log(np.maximum(summary.roughness, 1e-12) / base) / np.maximum(np.log1p(usual.sigma / base), _NOISE_SIGMA)
    # Against the episode's own travel too: a joint that others leave at rest is rougher merely for being used.
    is_audible = summary.roughness > 2 * _AUDIBLE_NOISE_SHARE * np.maximum(summary.scale, peers.scale)
    z = np.where(is_audible & summary.is_position & ~summary.is_gripper & ~peers.is_switch, z, 0)
    channel = int(z.argmax())
    if z[channel] > limits.outlier_z:
        yield Finding(
            "unusual_noise",
            Severity.WARNING,
            f"{reference.channel(name, channel)} jitters by {summary.roughness[channel]:.3g} from frame to frame; "
            f"in other episodes, by {usual.median[channel]:.3g}",
            name,
            evidence={
                "channel": channel,
                "roughness": summary.roughness[channel],
                "usual": usual.median[channel],
                "z": z[channel],
                "limit_z": limits.outlier_z,
            },
            remedy="Check that joint's cable and encoder.",
        )

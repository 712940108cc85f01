"""The moment at which a finding about a whole episode is easiest to see."""

import numpy as np
from numpy.typing import NDArray

from regrasp.model.episode import Episode
from regrasp.model.finding import Finding
from regrasp.model.stream import Role, Signal

_AT_THE_END = ("unknown_outcome", "too_short")
_OF_THE_VIEW = ("camera_moved", "cameras_swapped", "flipped_video")
_SMOOTHING_S = 0.25

Curve = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Times, and how plainly the fault shows at each."""


def telling_moment(finding: Finding, episode: Episode, peer: Episode | None) -> float:
    """In seconds. A finding about a part of the episode shows at that part's start."""
    if finding.start_s or (finding.end_s is not None and finding.end_s < episode.duration_s):
        return finding.start_s or 0.0
    if finding.check in _OF_THE_VIEW:  # Two episodes show the same pose only as they begin.
        return 0.0
    last_s = float(episode.lead.times_s.max(initial=0))
    if finding.check in _AT_THE_END:
        return last_s
    if finding.check == "unusual_duration":
        return min(peer.duration_s, last_s) if peer else last_s
    times_s, plainness = _plainness(finding, episode) or _speed(episode)
    return float(np.clip(times_s[np.nan_to_num(plainness).argmax()], 0, last_s)) if len(times_s) else 0.0


def _plainness(finding: Finding, episode: Episode) -> Curve | None:
    """`None` for a fault that shows best in quick motion, as a lag or a blur does."""
    evidence = finding.evidence
    if finding.stream == "timestamp":
        times_s = episode.lead.times_s
        return times_s[:-1], np.abs(np.diff(times_s) - 1 / episode.manifest.rate_hz)
    if "command" in evidence and "curve" not in evidence:
        state, command = (_channel(episode, *evidence[side]) for side in ("state", "command"))
        if state and command:
            sent = np.interp(state[0], *command)
            return state[0], np.abs((sent - sent[0]) - (state[1] - state[1][0]))
    if "channel" not in evidence or not (channel := _channel(episode, finding.stream, evidence["channel"])):
        return None
    times_s, values = channel
    if "low" in evidence and "high" in evidence:
        return times_s, np.maximum(evidence["low"] - values, values - evidence["high"])
    return (times_s[1:-1], np.abs(np.diff(values, 2))) if "noise" in evidence else None


def _channel(episode: Episode, stream: str | None, number: int) -> Curve | None:
    signal = episode.streams.get(stream or "")
    if not (isinstance(signal, Signal) and len(signal) and number < signal.spec.width):
        return None
    return signal.times_s, _finite(signal)[:, number]


def _speed(episode: Episode) -> Curve:
    """Each channel counts by its own range, and for no more than one range a second, so a gripper does not decide."""
    signals = [one for one in episode.signals(Role.STATE) or episode.signals(Role.ACTION) if len(one) > 1]
    if not signals:
        return np.array([episode.duration_s / 2]), np.ones(1)
    signal = max(signals, key=lambda one: one.spec.width)
    times_s, values = signal.times_s, _finite(signal)
    later = np.searchsorted(np.maximum.accumulate(times_s), times_s + _SMOOTHING_S).clip(max=len(times_s) - 1)
    with np.errstate(invalid="ignore"):
        shares = np.nan_to_num(np.abs(values[later] - values) / np.ptp(np.nan_to_num(values), axis=0))
    return (times_s + times_s[later]) / 2, shares.clip(max=_SMOOTHING_S).sum(axis=1) + shares.mean(axis=1) / 100


def _finite(signal: Signal) -> NDArray[np.float64]:
    return np.where(np.isfinite(signal.matrix), signal.matrix, np.nan)

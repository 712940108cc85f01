"""How an episode moves. These describe a style; none of them is a verdict.

The set `signals`:
    completion: 1 for a success, else the share of the task's gripper moves that it reached. A failure has missed one
        step more, so it stays below 1.
    active_s: Its length without idle ends.
    speed_percentile: How many in a hundred of the task's episodes are slower, among those that did not fail and are at
        least 0.75 complete.
    smoothness: The spectral arc length of its speed. Nearer to zero is smoother.
    jitter: What is left after smoothing over 0.25 s, as a share of the task's range.
    pauses, pause_s: Stops of 1 s or more.
    retries: Steps back to an earlier phase.
    gripper_valid, gripper_problem: The problems are `never_moves`, `ignores_commands`, `chatters`, `out_of_range` and
        `not_finite`.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.signal import savgol_filter

from regrasp.align.series import runs
from regrasp.recovery.grasps import swings
from regrasp.recovery.motion import Array, EpisodeMotion
from regrasp.recovery.phases import IDLE, Phase, Script

_PAUSE_S, _STILL_SHARE = 1.0, 0.08
_JITTER_WINDOW_S = 0.25
_SPARC_HZ, _SPARC_FLOOR = 10, 0.05
_CHATTER_S, _CHATTER_MOVES = 1.0, 4
_FOLLOW_S = 1.0


def measure_signals(script: Script, motion: EpisodeMotion, phases: Sequence[Phase]) -> dict[str, float | str]:
    """Without the signals that its channels cannot give."""
    found: dict[str, float | str | None] = {}
    if script.body.keys:
        pose, speed = script.body.pose(motion), script.body.speed(motion) / script.brisk
        pauses = _pauses(script, motion, speed)
        found |= {
            "smoothness": _spectral_arc_length(np.linalg.norm(np.diff(pose, axis=0), axis=1), motion.rate_hz),
            "jitter": _jitter(pose, motion.rate_hz),
            "pauses": len(pauses),
            "pause_s": float(sum(pauses)),
        }
    if script.body.grippers:
        problem = _gripper_problem(script, motion, expects_moves=bool(phases and script.tokens))
        found |= {"gripper_valid": problem is None, "gripper_problem": problem}
    if phases:
        working = [phase for phase in phases if phase.number != IDLE]
        found["active_s"] = float(sum(phase.end_s - phase.start_s for phase in working))
        steps_back = [after.number < before.number for before, after in pairwise(working)]
        found["retries"] = len(runs(np.array(steps_back, bool)))
        if script.tokens:
            found["completion"] = max((phase.number // 2 for phase in working), default=0) / len(script.tokens)
    return {key: float(f"{v:.5g}") if isinstance(v, float) else v for key, v in found.items() if v is not None}


def _pauses(script: Script, motion: EpisodeMotion, speed: Array) -> list[float]:
    is_still = speed < _STILL_SHARE
    for gripper in script.body.grippers:
        for _, first, stop in swings(motion.smoothed(gripper.level(motion))):
            is_still[first:stop] = False
    inner_s = [(stop - first) / motion.rate_hz for first, stop in runs(is_still) if first and stop < len(speed)]
    return [length_s for length_s in inner_s if length_s >= _PAUSE_S]


def _spectral_arc_length(speed: Array, rate_hz: float) -> float | None:
    """SPARC (Balasubramanian and others, 2015): nearer to zero is smoother."""
    if not speed.any():
        return None
    size = 1 << min(int(np.ceil(np.log2(len(speed)))) + 4, 20)
    spectrum = np.abs(np.fft.rfft(speed, size))[np.fft.rfftfreq(size, 1 / rate_hz) <= _SPARC_HZ]
    spectrum = spectrum / spectrum.max()
    kept = spectrum[: max(np.flatnonzero(spectrum >= _SPARC_FLOOR)[-1] + 1, 2)]
    return -float(np.hypot(1 / (len(kept) - 1), np.diff(kept)).sum())


def _jitter(pose: Array, rate_hz: float) -> float:
    """What is left once the smooth motion is taken away, as a share of the task's range."""
    window = min(max(round(_JITTER_WINDOW_S * rate_hz) | 1, 5), (len(pose) - 1) | 1)
    return float(np.sqrt(((pose - savgol_filter(pose, window, 2, axis=0)) ** 2).sum(axis=1).mean()))


def _gripper_problem(script: Script, motion: EpisodeMotion, *, expects_moves: bool) -> str | None:
    if motion.has_invalid_gripper:
        return "not_finite"
    for which, gripper in enumerate(script.body.grippers):
        level = gripper.level(motion)
        moves = list(swings(level))
        starts = np.array([first for _, first, _ in moves])
        if np.any(starts[_CHATTER_MOVES - 1 :] - starts[: 1 - _CHATTER_MOVES] < _CHATTER_S * motion.rate_hz):
            return "chatters"
        if level.min() < -1 or level.max() > 2:
            return "out_of_range"
        if not moves and expects_moves and script.uses(which):
            return "never_moves"
        if gripper.measured and moves and moves[0][2] + _FOLLOW_S * motion.rate_hz < len(level):
            measured = motion.columns(gripper.measured).mean(axis=1)
            if np.ptp(motion.smoothed(measured)) <= 3 * np.median(np.abs(np.diff(measured))) + 1e-9:
                return "ignores_commands"
    return None

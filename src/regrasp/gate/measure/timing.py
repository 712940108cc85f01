"""Measuring an episode's clocks."""

from itertools import combinations

import numpy as np

from regrasp.align.clocks import typical_step
from regrasp.gate.measurement import Timing
from regrasp.model.episode import Episode
from regrasp.model.stream import Clock


def measure_timing(episode: Episode) -> Timing:
    times_s = episode.lead.times_s
    if len(times_s) < 2:
        times_s = np.array([0, 1 / episode.manifest.rate_hz])
    steps_s = np.diff(times_s)
    step_s = typical_step(times_s) or 1 / episode.manifest.rate_hz
    longest, shortest = int(steps_s.argmax()), int(steps_s.argmin())
    return Timing(
        is_recorded=episode.lead.clock is not Clock.SYNTHETIC,
        rate_hz=1 / step_s,
        jitter_s=float(np.quantile(np.abs(steps_s - step_s), 0.9)),
        longest_step=times_s[longest : longest + 2].tolist(),
        backward_step=times_s[shortest : shortest + 2].tolist() if steps_s[shortest] < 0 else None,
        repeated_times=int(np.count_nonzero(steps_s == 0)),
        camera_skew=_camera_skew(episode),
    )


def _camera_skew(episode: Episode) -> tuple[str, str, float, float] | None:
    """Cameras that only borrow the table's times agree by construction, which proves nothing."""
    lead = episode.lead
    own = [camera for camera in episode.cameras if camera.clock is not Clock.SYNTHETIC]
    own = [camera for camera in own if camera.times_ns is not lead.times_ns and len(camera) == len(lead)]
    worst = None
    for one, other in combinations(own, 2):
        apart_s = np.abs(one.times_s - other.times_s)
        frame = int(np.argsort(apart_s)[int(0.95 * (len(apart_s) - 1))])  # One late frame is not a skew.
        if worst is None or apart_s[frame] > worst[2]:
            worst = one.spec.name, other.spec.name, float(apart_s[frame]), float(lead.times_s[frame])
    return worst

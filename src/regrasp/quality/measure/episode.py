"""Measuring one episode."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from regrasp.align.clocks import typical_step
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError
from regrasp.model.moments import Moments
from regrasp.model.stream import Camera, Role
from regrasp.quality.declared_stats import count_ranks
from regrasp.quality.limits import Limits
from regrasp.quality.measure.motion import measure_stillness, moving_frames
from regrasp.quality.measure.pictures import measure_pictures
from regrasp.quality.measure.series import Array
from regrasp.quality.measure.signals import find_invalid, summarise
from regrasp.quality.measure.timing import measure_timing
from regrasp.quality.measurement import CameraSummary, Measurement
from regrasp.video.decode import UndecodableFrameError
from regrasp.video.identity import fingerprint

MEASUREMENT_VERSION = 1  # Raise it with any change to what is measured: cached measurements then lapse.
MAX_CHANNELS = 2048  # Wider streams are point clouds or embeddings, not joints.


def measurement_key(limits: Limits, *, video: bool) -> str:
    """Measurements of one episode under equal keys are equal."""
    settings = json.dumps([MEASUREMENT_VERSION, video, limits.measured_with()], sort_keys=True)
    return hashlib.sha256(settings.encode()).hexdigest()[:16]


def measure(
    episode: Episode,
    limits: Limits,
    *,
    video: bool = True,
    declared_stats: Mapping[str, Mapping[str, Any]] | None = None,
) -> Measurement:
    lead, rate_hz = episode.lead, episode.manifest.rate_hz
    prints = fingerprint(episode)
    summaries = {
        signal.spec.name: summarise(signal, rate_hz)
        for signal in episode.signals(Role.STATE, Role.ACTION)
        if len(signal) and len(signal.spec.shape) <= 2 and signal.spec.width <= MAX_CHANNELS
    }
    paired = [entry for name, entry in summaries.items() if len(episode.streams[name]) == len(lead)]
    is_moving, is_brisk = moving_frames(paired, len(lead), rate_hz, limits.still_share)
    return Measurement(
        id=prints.episode_id,
        signal_digest=prints.signals,
        task=episode.manifest.task,
        embodiment=episode.manifest.embodiment,
        frames=len(lead),
        duration_s=episode.duration_s,
        rate_hz=rate_hz,
        findings=episode.findings,
        signals={name: summary for name, (summary, _) in summaries.items()},
        invalid={s.spec.name: invalid for s in episode.signals() if (invalid := find_invalid(s, rate_hz))},
        moments={
            signal.spec.name: Moments.of(signal.matrix)
            for signal in episode.signals()
            if signal.spec.width <= MAX_CHANNELS
        },
        ranks=count_ranks(episode, declared_stats or {}, limits),
        stillness=measure_stillness(is_moving, lead.times_s, rate_hz) if paired else None,
        timing=measure_timing(episode),
        cameras={
            camera.spec.name: _measure_camera(
                camera, episode, prints.cameras[camera.spec.name], is_brisk if video else None, limits
            )
            for camera in episode.cameras
        },
    )


def _measure_camera(
    camera: Camera, episode: Episode, digest: str, is_brisk: Array | None, limits: Limits
) -> CameraSummary:
    lead, rate_hz = episode.lead, episode.manifest.rate_hz
    own_hz = 1 / (typical_step(camera.times_s) or 1 / rate_hz)
    expected = len(lead)
    if len(camera) != len(lead) and abs(own_hz / measure_timing(episode).rate_hz - 1) > 0.2:
        expected = round(episode.duration_s * own_hz)
    seen, damage = None, None
    if is_brisk is not None and len(camera):
        if len(camera) != len(lead):
            is_brisk = np.interp(camera.times_s, np.maximum.accumulate(lead.times_s), is_brisk, right=0) > 0.5
        try:
            seen = measure_pictures(camera, is_brisk, own_hz, limits)
        except DamagedFileError as error:
            frame = error.frame if isinstance(error, UndecodableFrameError) else 0
            damage = float(camera.times_s[frame]), str(error)
    return CameraSummary(len(camera), expected, digest, seen, damage)

"""Measuring one episode."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regrasp.align.clocks import typical_step
from regrasp.align.cutting import without_final_observation
from regrasp.formats.control import ENDED_BY, read_control
from regrasp.gate import constants as const
from regrasp.gate.declared_stats import Statistics, count_ranks
from regrasp.gate.limits import Limits
from regrasp.gate.measure.pictures import measure_pictures
from regrasp.gate.measure.recorder import find_zero_fills
from regrasp.gate.measure.signals import find_invalid, summarise
from regrasp.gate.measure.timing import measure_timing
from regrasp.gate.measure.traces import Grid
from regrasp.gate.measurement import CameraSummary, Measurement
from regrasp.gate.storage import to_bytes
from regrasp.model.channels import words
from regrasp.model.dataset import EpisodeRef
from regrasp.model.episode import TASK_STREAM, Episode, Regime
from regrasp.model.errors import DamagedFileError
from regrasp.model.moments import Moments
from regrasp.model.stream import Camera, Clock, Role, Stream
from regrasp.video.decode import UndecodableFrameError
from regrasp.video.identity import fingerprint

MEASUREMENT_VERSION = 10  # Raise it with any change to what is measured: cached measurements then lapse.
_OUTCOME_WORDS = frozenset({"success", "successful", "outcome"})
_FAILED = frozenset({"false", "0", "0.0", "failure", "failed", "fail", "no"})


def measurement_key(limits: Limits, *, video: bool) -> str:
    """Measurements of one episode under equal keys are equal."""
    settings = json.dumps([MEASUREMENT_VERSION, video, limits.measured_with()], sort_keys=True)
    return hashlib.sha256(settings.encode()).hexdigest()[:16]


class Measured(NamedTuple):
    """A measurement as bytes, beside what it takes to file it."""

    content: bytes
    id: str
    has_cameras: bool


def measure_packed(
    ref: EpisodeRef, limits: Limits, video: bool, declared_stats: Mapping[str, Statistics] | None = None
) -> Measured:
    """What a worker does with one episode."""
    measured = measure(ref.load(), limits, video=video, declared_stats=declared_stats)
    return Measured(to_bytes(measured), measured.id, bool(measured.cameras))


def measure(
    episode: Episode, limits: Limits, *, video: bool = True, declared_stats: Mapping[str, Statistics] | None = None
) -> Measurement:
    lead, rate_hz = episode.lead, episode.manifest.rate_hz
    prints, episode = fingerprint(episode), without_final_observation(episode)
    summaries = {
        signal.spec.name: summarise(signal, rate_hz if len(signal) == len(lead) else _own_hz(signal, rate_hz))
        for signal in episode.signals(Role.STATE, Role.ACTION)
        if len(signal) and len(signal.spec.shape) <= 2 and signal.spec.width <= const.WIDEST_STREAM
    }
    timing = measure_timing(episode)
    grid = Grid(episode, timing.rate_hz)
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
            if signal.spec.width <= const.WIDEST_STREAM
        },
        ranks=count_ranks(episode, declared_stats or {}, limits),
        timing=timing,
        cameras={
            camera.spec.name: _measure_camera(
                camera, episode, prints.cameras[camera.spec.name], grid if video else None, limits
            )
            for camera in episode.cameras
        },
        has_task_field=TASK_STREAM in episode.streams,
        is_rate_assumed=episode.manifest.rate_is_assumed,
        is_demonstration=_is_demonstration(episode),
        control=replace(
            read_control(episode, is_last=False), takeovers=None, phases=[], modes=[], safety_stops=[], labels=[]
        ),
        is_simulated=bool(episode.manifest.simulated),
        is_terminated=episode.manifest.attributes.get(ENDED_BY) == "terminated",
        trace_hz=grid.rate_hz,
        times_s=grid.times_s,
        traces={name: grid.trace(episode.streams[name], *own) for name, own in summaries.items()},
        zero_fills=find_zero_fills(episode, summaries),
    )


def _own_hz(stream: Stream, nominal_hz: float) -> float:
    return 1 / (typical_step(stream.times_s) or 1 / nominal_hz)


def _is_demonstration(episode: Episode) -> bool:
    if episode.manifest.regime not in (Regime.TELEOP, Regime.UNKNOWN):
        return False
    fields = {**episode.manifest.attributes, **episode.manifest.context}
    outcomes = [value for key, value in fields.items() if not _OUTCOME_WORDS.isdisjoint(words(key))]
    outcomes += [bool(s.values.any()) for s in episode.signals(Role.LABEL) if "success" in words(s.spec.name)]
    return not any(str(outcome).casefold() in _FAILED for outcome in outcomes)


def _measure_camera(camera: Camera, episode: Episode, digest: str, grid: Grid | None, limits: Limits) -> CameraSummary:
    """Without a grid, nothing is decoded."""
    own_hz, pictures, damage = _own_hz(camera, episode.manifest.rate_hz), None, None
    if grid is not None and len(camera):
        try:
            pictures = measure_pictures(camera, grid.places_in(camera)[: const.FLOW_ROWS], own_hz, limits)
        except DamagedFileError as error:
            frame = error.frame if isinstance(error, UndecodableFrameError) else 0
            damage = float(camera.times_s[frame]), str(error)
    return CameraSummary(len(camera), _frames_due(camera, episode, own_hz), digest, pictures, damage)


def _frames_due(camera: Camera, episode: Episode, own_hz: float) -> int:
    lead, shared = episode.lead, min(len(camera), len(episode.lead))
    if len(camera) == len(lead):
        return len(lead)
    by_time = round(episode.duration_s * own_hz)
    if camera.clock is not Clock.SYNTHETIC and not np.array_equal(camera.times_ns[:shared], lead.times_ns[:shared]):
        # Its frames are paired by their own times, so it only has to cover the episode.
        uncovered_s = episode.duration_s - np.ptp(camera.times_s) if len(camera) else episode.duration_s
        allowed_s = max(const.UNCOVERED_S, const.UNCOVERED_SHARE * episode.duration_s)
        return by_time if uncovered_s > allowed_s else len(camera)
    if abs(own_hz / _own_hz(lead, episode.manifest.rate_hz) - 1) <= const.UNCOVERED_SHARE:
        return len(lead)
    # The last frame may fall either side, and one more may show what came of the last action.
    has_final = bool(len(camera)) and camera.times_s[-1] > lead.times_s[-1]
    return len(camera) if -1 <= len(camera) - by_time <= 1 + has_final else by_time

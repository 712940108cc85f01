"""Episode IDs. The scheme `e1` is a promise: a change to what is hashed needs a new name."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError
from regrasp.model.stream import Camera, Clock, Role, VideoClip
from regrasp.video.container import read_index, read_payloads
from regrasp.video.h264 import nal_units


@dataclass(frozen=True)
class Fingerprint:
    """Hashes of an episode's parts. `signals` covers the values alone, and `clock` their recorded times."""

    signals: str
    clock: str
    cameras: Mapping[str, str]
    recorded_id: str | None = None

    @property
    def episode_id(self) -> str:
        if self.recorded_id:
            return self.recorded_id
        cameras = "".join(f"\0{name}\0{digest}" for name, digest in sorted(self.cameras.items()))
        return "e1-" + hashlib.sha256(f"{self.signals}\0{self.clock}{cameras}".encode()).hexdigest()[:32]


def episode_id(episode: Episode) -> str:
    """Hash the recorded signals and encoded pictures. Paths, numbering, tasks and labels stay out."""
    return fingerprint(episode).episode_id


def fingerprint(episode: Episode) -> Fingerprint:
    if (original := episode.as_recorded) is not None:
        parts = fingerprint(original)
        known = {id(camera.frames): parts.cameras[camera.spec.name] for camera in original.cameras}
        cameras = {c.spec.name: known.get(id(c.frames)) or camera_digest(c) for c in episode.cameras}
        return Fingerprint(parts.signals, parts.clock, cameras, parts.episode_id)
    values, times = hashlib.sha256(), hashlib.sha256()
    recorded = episode.signals(Role.STATE, Role.ACTION) or episode.signals(Role.OTHER)
    if not recorded and not episode.cameras:  # Text alone, which only its times tell apart.
        values.update(episode.lead.times_ns.astype("<i8").tobytes())
    for signal in sorted(recorded, key=lambda signal: signal.spec.name):
        # As float64 with one NaN, so that the type in which values were stored plays no part.
        matrix = signal.matrix
        values.update(f"{signal.spec.name}\0{len(signal)}\0{signal.spec.width}\0".encode())
        values.update(np.where(np.isnan(matrix), np.nan, matrix).astype("<f8").tobytes())
        if signal.clock is not Clock.SYNTHETIC:
            times.update(signal.times_ns.astype("<i8").tobytes())
    cameras = {camera.spec.name: camera_digest(camera) for camera in episode.cameras}
    return Fingerprint(values.hexdigest(), times.hexdigest(), cameras)


def camera_digest(camera: Camera) -> str:
    return frames_digest(camera.frames) if isinstance(camera.frames, VideoClip) else _digest(iter(camera.frames))


def frames_digest(clip: VideoClip) -> str:
    """Equal for clips whose packets were copied from one another, whatever file holds them."""
    return _digest(_payloads(clip))


def _digest(payloads: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    try:
        for payload in payloads:
            digest.update(len(payload).to_bytes(8, "little"))
            digest.update(payload)
    except DamagedFileError:  # A damaged episode needs an ID too; decoding names the damage.
        digest.update(b"damaged")
    return digest.hexdigest()


def _payloads(clip: VideoClip) -> Iterator[bytes]:
    index = read_index(clip.file)
    found, codec = read_payloads(clip.file, np.sort(index.packets_of(clip))), index.header.codec
    yield from (_slices(payload, codec) if codec in ("h264", "hevc") else payload for payload in found)


def _slices(payload: bytes, codec: str) -> bytes:
    """Keep the picture data alone: joining files with FFmpeg adds parameter sets to key frames."""
    if (units := nal_units(payload)) is None:
        return payload
    return b"".join(unit for unit in units if (unit[0] & 0x1F <= 5 if codec == "h264" else unit[0] >> 1 & 0x3F < 32))

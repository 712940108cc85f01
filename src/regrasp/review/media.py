"""An episode's pictures for the browser. They are named by episode and camera, so no path comes from a page."""

import threading
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import Image

from regrasp.model.episode import Episode
from regrasp.model.stream import Camera, Role
from regrasp.review.index import UnknownEpisodeError
from regrasp.review.session import ReviewSession
from regrasp.store.episodes import StoredEpisode
from regrasp.video.decode import pictures
from regrasp.video.playback import write_playable

_THUMBNAIL_SIZE = (400, 300)
_RIDING = ("wrist", "hand", "gripper")
_USUAL_HZ, _SLOWEST_HZ, _FASTEST_HZ = 10, 1, 240
_CONVERTING = threading.BoundedSemaphore(2)


def shown_cameras(episode: Episode) -> list[Camera]:
    """Those that show the scene come first, and depth last."""
    return sorted(
        (camera for camera in episode.cameras if len(camera)),
        key=lambda one: (one.spec.role is Role.DEPTH, any(word in one.spec.name.lower() for word in _RIDING)),
    )


def clip_rate(camera: Camera) -> int:
    span_s = float(np.ptp(camera.times_s))
    return int(np.clip(round((len(camera) - 1) / span_s), _SLOWEST_HZ, _FASTEST_HZ)) if span_s else _USUAL_HZ


def video_file(session: ReviewSession, name: str, number: int, codecs: Collection[str], convert: bool) -> Path:
    """An MP4 of this episode's frames and no others. `codecs` are those that the browser plays.

    Packets are copied if it plays them and the episode starts on a key frame. Anything else, such as images or depth,
    is converted when first asked for, with grey stripes for frames that cannot be decoded.
    """
    ref = session.ref(name)

    def make(path: Path) -> None:
        camera = _camera(ref, number)
        with _CONVERTING:
            write_playable(path, camera, clip_rate(camera), codecs, convert=convert)

    return session.scratch.file((ref.id, ref.pack, number, sorted(codecs), convert), ".mp4", make)


def thumbnail_file(session: ReviewSession, name: str, time_s: float | None = None) -> Path | None:
    """By default of its middle."""
    ref = session.ref(name)

    def make(path: Path) -> None:
        path.touch()
        for camera in shown_cameras(ref.load())[:1]:
            row = len(camera) // 2 if time_s is None else max(int(np.sum(camera.times_s <= time_s)) - 1, 0)
            image = Image.fromarray(next(pictures(camera, [row])).rgb())
            image.thumbnail(_THUMBNAIL_SIZE)
            image.save(path, "JPEG", quality=80)

    path = session.scratch.file((ref.id, ref.pack, time_s), ".jpg", make)
    return path if path.stat().st_size else None


def _camera(ref: StoredEpisode, number: int) -> Camera:
    cameras = shown_cameras(ref.load())
    if not 0 <= number < len(cameras):
        raise UnknownEpisodeError(f"episode {ref.id} has {len(cameras)} cameras, numbered from 0.")
    return cameras[number]

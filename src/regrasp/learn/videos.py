"""Episodes as learners see them: a few frames' embeddings, which are cached, and what is known of the attempt."""

import io
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from regrasp.catalog.recorded import SAME_S
from regrasp.files.cache import episode_cache, keep
from regrasp.formats.control import Stretch
from regrasp.learn.encoders import Array, FrameEncoder
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.stream import Camera, Clock, Role, StreamSpec, VideoClip
from regrasp.store.objects import sha256_of
from regrasp.store.store import to_json
from regrasp.video.decode import pictures

GRADES = ("failure", "partial", "success")
FRAMES = 32
"""How many frames of an episode training sees."""
MOST_FRAMES = 2000
Trim = tuple[float | None, float | None]
"""The part of an episode that is kept, in seconds; `None` cuts nothing at that end."""
WHOLE: Trim = (None, None)
_BATCH = 8


@dataclass(frozen=True)
class Stage:
    number: int
    start_s: float
    end_s: float


@dataclass(frozen=True, eq=False)
class Video:
    """Some frames of an episode, and what is known of it.

    Attributes:
        embeddings: `(frames, cameras, width)`, all zero for a camera that the episode lacks.
        is_demonstration: It goes from the task's start to its end with no help, so time measures its progress.
        views: A few of its moments again, with the cameras nudged and the light changed.
        is_mime: It was made from a success, to show the arm's motion and nothing achieved.
    """

    episode: str
    task: str
    times_s: Array
    embeddings: Array
    outcome: str | None = None
    is_demonstration: bool = False
    takeovers: Sequence[Stretch] = ()
    stages: Sequence[Stage] = ()
    is_outside: bool = False
    views: "Video | None" = None
    is_mime: bool = False

    def __len__(self) -> int:
        return len(self.times_s)

    @property
    def grade(self) -> str | None:
        return "success" if self.is_demonstration else self.outcome

    @property
    def has_failed(self) -> bool:
        return self.outcome in GRADES[:-1]


@dataclass(frozen=True)
class FrameRequest:
    """The frames that are wanted of one camera, and the file that caches their embeddings."""

    camera: Camera
    rows: Sequence[int]
    path: Path

    def known(self) -> dict[int, Array]:
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(self.path) as saved:
            return dict(zip(saved["rows"].tolist(), saved["embeddings"], strict=True))
        return {}

    def missing(self, known: Mapping[int, Array]) -> list[int]:
        return sorted(set(self.rows) - known.keys())

    def keep(self, rows: Sequence[int], embeddings: Array) -> dict[int, Array]:
        known = self.known() | dict(zip(rows, embeddings, strict=True))
        np.savez(content := io.BytesIO(), rows=list(known), embeddings=np.stack(list(known.values())))
        keep(self.path, content.getvalue())
        return known

    def embeddings(self, encoder: FrameEncoder) -> Array:
        known = self.known()
        if missing := self.missing(known):
            known = self.keep(missing, embed_frames(encoder, self.camera, missing))
        return np.stack([known[row] for row in self.rows])


def colour_cameras(episode: Episode) -> list[Camera]:
    """Fixed ones first."""
    found = [camera for camera in episode.cameras if len(camera) and camera.spec.role is Role.CAMERA]
    return sorted(found, key=lambda camera: ("wrist" in camera.spec.name, camera.spec.name))


def embed_episode(
    encoder: FrameEncoder,
    episode_id: str,
    episode: Episode,
    names: Sequence[str],
    per_second: float = 0,
    trim: Trim = WHOLE,
) -> tuple[Array, Array]:
    """Times in seconds, and embeddings `(frames, cameras, width)`, which are zero for a missing camera."""
    times_s, requests = request_frames(encoder, episode_id, episode, names, per_second, trim)
    embeddings = np.zeros((len(times_s), len(names), encoder.width), np.float16)
    for slot, request in requests.items():
        embeddings[:, slot] = request.embeddings(encoder)
    return times_s, embeddings


def request_frames(
    encoder: FrameEncoder,
    episode_id: str,
    episode: Episode,
    names: Sequence[str],
    per_second: float,
    trim: Trim = WHOLE,
) -> tuple[Array, dict[int, FrameRequest]]:
    """Times, and frames by the camera's place in `names`. An episode that has none of those gives its own cameras.

    Frames are `FRAMES` even steps, halved until there are `per_second`, so a finer request reuses the cache.
    """
    own = {camera.spec.name: camera for camera in colour_cameras(episode)}
    cameras = [own.get(name) for name in names]
    if not any(cameras):
        cameras = [*own.values(), *cameras][: len(names)]
    if (pace := next(filter(None, cameras), None)) is None:
        raise RegraspError("it has no colour video")
    clock_s, count = np.maximum.accumulate(pace.times_s), FRAMES
    clock_s = clock_s[rows_kept(clock_s, trim)]
    while count < (clock_s[-1] - clock_s[0]) * per_second and 2 * count < MOST_FRAMES:
        count = 2 * count - 1
    times_s = np.unique(clock_s[np.rint(np.arange(count) * (len(clock_s) - 1) / (count - 1)).astype(int)])
    return times_s, {
        slot: FrameRequest(camera, rows_at(camera.times_s, times_s).tolist(), _cache_path(encoder, episode_id, camera))
        for slot, camera in enumerate(cameras)
        if camera is not None
    }


def request_released_frames(
    encoder: FrameEncoder, episode_id: str, spec: StreamSpec, frames: VideoClip | Sequence[bytes], rows: Sequence[int]
) -> FrameRequest:
    """Frames of a camera as a release shows it, which may be a part of the episode's."""
    camera = Camera(
        spec, np.arange(frames.count if isinstance(frames, VideoClip) else len(frames)), Clock.SYNTHETIC, frames
    )
    part = repr((frames.file.size, frames.start) if isinstance(frames, VideoClip) else len(frames))
    return FrameRequest(camera, rows, _cache_path(encoder, episode_id, camera, part))


def embed_frames(encoder: FrameEncoder, camera: Camera, rows: Sequence[int]) -> Array:
    frames = (picture.rgb() for picture in pictures(camera, rows))
    return np.concatenate([encoder.embed(batch) for batch in iter(lambda: list(islice(frames, _BATCH)), [])])


def on_disk(videos: Iterable[Video]) -> list[Video]:
    """With their embeddings in a temporary file, because thousands would not fit in memory."""
    kept, stops = [], [0]
    with tempfile.TemporaryFile() as file:
        for video in videos:
            file.write(video.embeddings.tobytes())
            kept.append(replace(video, embeddings=video.embeddings[:0].copy()))
            stops.append(stops[-1] + len(video))
        file.flush()
        rows = np.memmap(file, np.float16, "r", shape=(stops[-1], *kept[0].embeddings.shape[1:]))
    return [replace(video, embeddings=rows[stops[n] : stops[n + 1]]) for n, video in enumerate(kept)]


def rows_kept(clock_s: Array, trim: Trim) -> slice:
    if trim == WHOLE:
        return slice(0, len(clock_s))
    first, stop = np.searchsorted(clock_s + SAME_S, [trim[0] or -np.inf, trim[1] or np.inf]).tolist()
    if first >= stop:
        raise RegraspError("its trim leaves no frame")
    return slice(first, stop)


def rows_at(clock_s: Array, times_s: Array) -> Array:
    """The newest sample at each time, or else the first."""
    return np.asarray((np.searchsorted(np.maximum.accumulate(clock_s), times_s, "right") - 1).clip(0))


def _cache_path(encoder: FrameEncoder, episode_id: str, camera: Camera, *part: str) -> Path:
    # An ID does not cover what a rig does to the pictures, such as turning them over.
    edits = sorted(camera.frames.edits) if isinstance(camera.frames, VideoClip) else _digest(camera.frames)
    digest = sha256_of(to_json([camera.spec.name, edits, *part]).encode())
    return episode_cache(episode_id) / f"{encoder.key}-{digest[:12]}.npz"


def _digest(frames: Sequence[bytes]) -> str:
    return sha256_of(frames[0] + frames[len(frames) - 1])

"""Episodes of edited pictures: held still as a control, or seen from a nudged camera for a detector."""

import io
import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from regrasp.learn.encoders import Array
from regrasp.learn.videos import Video, colour_cameras, rows_at
from regrasp.model.episode import Episode
from regrasp.model.stream import steady_times_ns
from regrasp.video.decode import pictures

_STILL_FRAMES, _STILL_NOISE = 16, 2  # In grey levels.
_VIEWS, _REDRAWN_PIXELS = 8, 448
_ZOOM, _SHIFT, _TURN, _LIGHT, _TINT = 0.07, 0.045, 0.02, 0.3, 0.05


def held_still(episode: Episode) -> Episode:
    """Each camera's middle frame over and over, each time with its own sensor's and JPEG's noise."""

    def noisy(image: Image.Image, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(np.asarray(image), _STILL_NOISE))

    return _redrawn(episode, np.full(_STILL_FRAMES, episode.duration_s / 2), noisy, 0)


def viewed_again(episode: Episode, video: Video) -> tuple[Array, Episode]:
    """Moments on the way to a success's end, and as often that end, each from a nudged camera in another light."""

    def nudged(image: Image.Image, rng: np.random.Generator) -> Array:
        size, turn = np.array(image.size), rng.uniform(-_TURN, _TURN)
        matrix = rng.uniform(1 - _ZOOM, 1 + _ZOOM) * np.array([[1, -turn], [turn, 1]])
        margin = int(size.max()) // 6
        wider = Image.fromarray(np.pad(np.asarray(image), ((margin, margin), (margin, margin), (0, 0)), "edge"))
        shift = margin + size / 2 - matrix @ size / 2 + size * rng.uniform(-_SHIFT, _SHIFT, 2)
        line = np.column_stack([matrix, shift]).ravel().tolist()
        moved = wider.transform(image.size, Image.Transform.AFFINE, line, Image.Resampling.BICUBIC)
        return np.asarray(np.asarray(moved) * np.exp(rng.uniform(-_LIGHT, _LIGHT) + rng.uniform(-_TINT, _TINT, 3)))

    shares = np.linspace(0.34, 0.86, _VIEWS) if video.is_demonstration else np.zeros(0)
    rows = np.rint(shares * (len(video) - 1)).astype(int).clip(max=len(video) - 2)
    times_s = video.times_s[[*rows, *[-1] * _VIEWS]]
    return times_s, _redrawn(episode, times_s, nudged, zlib.crc32(video.episode.encode()))


def _redrawn(
    episode: Episode, times_s: Array, edit: Callable[[Image.Image, np.random.Generator], Array], seed: int
) -> Episode:
    """An episode of edited pictures, which is embedded and cached as any other."""
    rng, streams = np.random.default_rng(seed), {}
    for camera in colour_cameras(episode):
        (rows, repeats), frames = np.unique(rows_at(camera.times_s, times_s), return_counts=True), []
        for picture, count in zip(pictures(camera, rows.tolist()), repeats, strict=True):
            (image := Image.fromarray(picture.rgb())).thumbnail((_REDRAWN_PIXELS, _REDRAWN_PIXELS))
            for _ in range(count):
                edited = Image.fromarray(edit(image, rng).round().clip(0, 255).astype(np.uint8))
                edited.save(content := io.BytesIO(), "JPEG", quality=95, subsampling=0)
                frames.append(content.getvalue())
        streams[camera.spec.name] = replace(camera, times_ns=steady_times_ns(len(frames), 10), frames=frames)
    return replace(episode, streams=streams)

"""Depth images in another unit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from regrasp.model.episode import Episode
from regrasp.model.stream import Camera
from regrasp.video.decode import pictures
from regrasp.video.stills import LazyFrames, plain_image

_METRES = {"m": 1.0, "mm": 0.001}


def with_depth_units(episode: Episode, units: Mapping[str, str]) -> Episode:
    """Each is `m` or `mm`. Images that declare none are millimetres if whole numbers and else metres, as in ROS."""
    converted = {c.spec.name: _in_unit(c, units[c.spec.name]) for c in episode.cameras if c.spec.name in units}
    return replace(episode, streams={**episode.streams, **converted})


def _in_unit(camera: Camera, unit: str) -> Camera:
    spec = camera.spec
    frames = LazyFrames(partial(_converted, camera, unit), range(len(camera)))
    extra = {**spec.extra, "info": {**spec.extra.get("info", {}), "depth_unit": unit}}
    return replace(camera, spec=replace(spec, extra=extra), frames=frames)


def _converted(camera: Camera, unit: str, number: int) -> bytes:
    pixels = next(iter(pictures(camera, [number]))).pixels()
    own = camera.spec.extra.get("info", {}).get("depth_unit") or ("m" if pixels.dtype.kind == "f" else "mm")
    return plain_image(pixels if own == unit else (pixels * (_METRES[own] / _METRES[unit])).astype(np.float32))

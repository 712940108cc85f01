"""The unit of depth images, and converting them to another."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.episode import Episode
from regrasp.model.stream import Camera, StreamSpec
from regrasp.video.decode import pictures
from regrasp.video.stills import LazyFrames, plain_image

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_FURTHEST_M = 50


def with_unit(spec: StreamSpec, unit: str) -> StreamSpec:
    """It is kept where LeRobot keeps it."""
    return replace(spec, extra={**spec.extra, "info": {**spec.extra.get("info", {}), "depth_unit": unit}})


def unit_of(spec: StreamSpec) -> str | None:
    unit = spec.extra.get("info", {}).get("depth_unit")
    return unit if unit in list(METRES) else None


def usual_unit(pixels: NDArray[Any]) -> str:
    """Whole numbers are millimetres and floats metres, as in ROS and LeRobot, unless no camera sees so far."""
    seen = pixels[np.isfinite(pixels) & (pixels > 0)]
    return "mm" if pixels.dtype.kind != "f" or (seen.size and np.median(seen) > _FURTHEST_M) else "m"


def with_depth_units(episode: Episode, units: Mapping[str, str]) -> Episode:
    """Each is `m` or `mm`."""
    converted = {c.spec.name: in_unit(c, units[c.spec.name]) for c in episode.cameras if c.spec.name in units}
    return replace(episode, streams={**episode.streams, **converted})


def in_unit(camera: Camera, unit: str, own_m: float | None = None) -> Camera:
    """`own_m` is what a value of 1 now stands for, if the camera's own unit does not say."""
    frames = LazyFrames(partial(_converted, camera, METRES[unit], own_m), range(len(camera)))
    return replace(camera, spec=with_unit(camera.spec, unit), frames=frames)


def _converted(camera: Camera, wanted_m: float, own_m: float | None, number: int) -> bytes:
    pixels = next(iter(pictures(camera, [number]))).pixels()
    scale = (own_m or METRES[unit_of(camera.spec) or usual_unit(pixels)]) / wanted_m
    return plain_image(pixels if scale == 1 else (pixels * scale).astype(np.float32))

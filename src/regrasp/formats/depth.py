"""The unit of an array of depth images, from what its file says.

That is its attribute `unit` or `units`, its name, as in `depth_mm`, or a `depth_scale`. Otherwise whole numbers, and
floats whose median is over 50, are taken for millimetres and other floats for metres, and `assumed_depth_unit` says so.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Camera
from regrasp.video.decode import UndecodableFrameError, pictures
from regrasp.video.depth import METRES, in_unit, usual_unit, with_unit


def with_depth_unit(camera: Camera, own_m: float | None) -> tuple[Camera, list[Finding]]:
    """`own_m` is the metres in one value, if stated. Trainers know only m and mm, so any other unit becomes metres."""
    name = camera.spec.name
    for unit in ("m", "mm") if own_m else ():
        if np.isclose(own_m or 0, METRES[unit]):
            return replace(camera, spec=with_unit(camera.spec, unit)), []
    if own_m:
        return in_unit(camera, "m", own_m), []
    with suppress(UndecodableFrameError):  # The gate names such a frame.
        pixels = np.concatenate([p.pixels().ravel() for p in pictures(camera, [0, len(camera) // 2])])
        if pixels.itemsize > 1:
            message = f"{name} states no unit, and is taken to be in {(unit := usual_unit(pixels))}"
            remedy = 'If it is not, give the array an attribute such as units = "mm", or the episode a depth_scale.'
            finding = Finding("assumed_depth_unit", Severity.INFO, message, name, remedy=remedy)
            return replace(camera, spec=with_unit(camera.spec, unit)), [finding]
    return camera, []

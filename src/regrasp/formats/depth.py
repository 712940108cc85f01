"""The unit of an array of depth images, from what its file says.

That is its attribute `unit` or `units`, its name, as in `depth_mm`, or a `depth_scale`. Otherwise whole numbers, and
floats whose median is over 50, are taken for millimetres and other floats for metres, and `assumed_depth_unit` says so.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from regrasp.formats.documents import as_float
from regrasp.model.channels import words
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Camera
from regrasp.video.decode import UndecodableFrameError, pictures
from regrasp.video.depth import METRES, in_unit, usual_unit, with_unit

_UNIT = re.compile(r"(m|cm|mm)|(m|centi|milli)(?:(?<=i)m)?et(?:er|re)s?")
_SHORT = {"centi": "cm", "milli": "mm"}


def with_stated_unit(camera: Camera, attributes: Mapping[str, object]) -> tuple[Camera, list[Finding]]:
    """Any other unit than metres or millimetres becomes metres, since trainers know only those two."""
    name = camera.spec.name
    stated = [*map(attributes.get, (f"{name}/unit", f"{name}/units", "depth_unit", "depth_units")), words(name)[-1]]
    units = (found[1] or _SHORT.get(found[2], "m") for text in stated if (found := _UNIT.fullmatch(str(text).lower())))
    scales = (as_float(attributes.get(key)) for key in (f"{name}/depth_scale", f"{name}/scale", "depth_scale"))
    # RealSense gives the metres in one value, and Open3D the values in one metre.
    own_m = next((min(scale, 1 / scale) for scale in scales if scale and scale > 0), METRES.get(next(units, "")))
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

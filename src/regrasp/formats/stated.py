"""What a file's attributes state about an episode, under the keys that are usual in robot learning.

The rate is `fps`, `hz`, `freq` or `rate`, also after a word such as `control` or `sampling`; or else a period such as
`dt` or `control_dt`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regrasp.align.recipe import MAX_RATE_HZ, MIN_RATE_HZ
from regrasp.formats.documents import as_float
from regrasp.formats.roles import TASK_WORDS
from regrasp.formats.timeline import ArrayOrFrames
from regrasp.model.channels import vocabulary, words
from regrasp.model.stream import StreamSpec
from regrasp.video.depth import METRES

RATE_KEYS = ("fps", "frame_rate", "rate", "rate_hz", "hz", "frequency", "control_freq", "control_frequency")
_OF_THE_ROWS = "(control|ctrl|policy|action|loop|record|recording|sample|sampling|collection|data|dataset)"
_RATE = re.compile(f"({_OF_THE_ROWS} )?(fps|hz|(freq|frequency|(frame ?)?rate)( hz)?)")
_PERIOD = re.compile(f"{_OF_THE_ROWS} (dt|period|time ?step)( s)?")
_CAPTIONS = ("text", "texts", "caption", "text/goal")
_JOINTS = vocabulary("joint joints qpos qvel")
_UNIT = re.compile(r"(m|cm|mm)|(m|centi|milli)(?:(?<=i)m)?et(?:er|re)s?")
_SHORT = {"centi": "cm", "milli": "mm"}


@dataclass(frozen=True)
class StatedFields:
    """An array's own attribute has a key such as `qpos/names`."""

    attributes: Mapping[str, Any]

    @property
    def task(self) -> str:
        """An instruction outranks a task's name, and that its number or its file."""

        def rank(key: str) -> tuple[bool, bool, bool]:
            named = set(words(key))
            is_reference = bool(named & {"id", "index", "type", "path", "file"})
            return is_reference, key in _CAPTIONS, named.isdisjoint({"instruction", "prompt", "description"})

        texts = (key for key, value in self.attributes.items() if isinstance(value, str) and value.strip())
        keys = (key for key in texts if key in _CAPTIONS or TASK_WORDS.intersection(words(key)))
        return str(self.attributes.get(min(keys, key=rank, default=""), ""))

    def rate_hz(
        self,
        arrays: Mapping[str, ArrayOrFrames],
        rates_hz: Sequence[float | None] = (),
        periods_s: Sequence[float | None] = (),
    ) -> float | None:
        """It may also be an array of one number, or lie in a group such as `metadata`. The others are fallbacks."""
        lone = {name: a.item() for name, a in arrays.items() if isinstance(a, np.ndarray | np.number) and a.size == 1}
        group = re.compile(r"^(meta|metadata|info|config)/((image|video)/)?")
        stated = {group.sub("", key): value for key, value in {**lone, **self.attributes}.items()}
        rates = [*(as_float(stated.get(key)) for key in RATE_KEYS), *rates_hz]

        def values_like(pattern: re.Pattern[str]) -> list[float | None]:
            return [as_float(stated[key]) for key in sorted(stated) if pattern.fullmatch(" ".join(words(key)))]

        periods = (*values_like(_PERIOD), as_float(stated.get("dt")), *periods_s)
        rates += [*values_like(_RATE), *(round(1 / period, 3) for period in periods if period)]
        return next((rate for rate in rates if rate and MIN_RATE_HZ <= rate <= MAX_RATE_HZ), None)

    def channels(self, spec: StreamSpec) -> tuple[str, ...] | None:
        """A vector's are named by its own `names`, by `qpos_names` for `qpos`, or by `joint_names`."""
        is_joints = spec.convention.get("space") == "joint" or not _JOINTS.isdisjoint(words(spec.name))
        keys = [f"{spec.name}/{key}" for key in ("names", "joint_names", "columns", "labels")]
        keys += [f"{spec.name}_names", f"{spec.name.rpartition('/')[2]}_names"]
        keys += [key for key in self.attributes if is_joints and key.rpartition("/")[2] == "joint_names"]
        for names in (names for names in map(self.attributes.get, keys) if isinstance(names, list)):
            if all(isinstance(name, str) and name for name in names) and len(names) == len(set(names)) == spec.width:
                return tuple(names)
        return None

    def depth_step_m(self, camera: str) -> float | None:
        """The metres in one value of its pictures: by a `depth_scale`, a `unit`, or a name such as `depth_mm`."""
        keys = (f"{camera}/unit", f"{camera}/units", "depth_unit", "depth_units")
        texts = (str(text).lower() for text in (*map(self.attributes.get, keys), words(camera)[-1]))
        units = (found[1] or _SHORT.get(found[2], "m") for found in map(_UNIT.fullmatch, texts) if found)
        scales = map(as_float, map(self.attributes.get, (f"{camera}/depth_scale", f"{camera}/scale", "depth_scale")))
        # RealSense gives the metres in one value, and Open3D the values in one metre.
        return next((min(scale, 1 / scale) for scale in scales if scale and scale > 0), METRES.get(next(units, "")))

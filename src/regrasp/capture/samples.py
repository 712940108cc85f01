"""What a control loop hands over, copied so that the loop may use its buffers again."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regrasp.align.naming import ACTION, IMAGES, STATE
from regrasp.formats.control import PROPOSED
from regrasp.model.channels import role_of
from regrasp.model.stream import Role

MAX_VALUES = 1 << 16
_STATE_KEYS = ("state", "agent_pos", "observation", "qpos")
_IMAGE_KEYS = re.compile(r"^(observation\.)?((images?|pixels)\.)?")
_ENCODED = (b"\xff\xd8\xff", b"\x89PNG")


@dataclass(frozen=True)
class Event:
    """Something that happened, such as a `takeover` or the `end`, with the JSON that its kind has."""

    kind: str
    details: Mapping[str, Any] = field(default_factory=dict)


class Sample(NamedTuple):
    """`dtype` is `encoded` for the bytes of a JPEG or PNG."""

    name: str
    role: Role
    dtype: str
    shape: tuple[int, ...]
    channels: tuple[str, ...] | None
    content: bytes

    @property
    def is_picture(self) -> bool:
        return self.role in (Role.CAMERA, Role.DEPTH)


def numbers(name: str, values: Any, channels: Sequence[str] | None = None, role: Role | None = None) -> Sample:
    """Raises `ValueError` or `TypeError`."""
    is_named = isinstance(values, Mapping)
    if is_named:
        parts = {key: _array(value).reshape(-1) for key, value in values.items()}
        channels = [key if len(part) == 1 else f"{key}[{n}]" for key, part in parts.items() for n in range(len(part))]
        values = np.concatenate(list(parts.values()))
    array = np.atleast_1d(_array(values))
    if array.dtype.kind not in "fiub" or not 0 < array.size <= MAX_VALUES:
        raise ValueError(f"give 1 to {MAX_VALUES:,} numbers, or a mapping of names to numbers")
    if channels is not None and len(channels) != array.size:
        raise ValueError(f"it has {array.size} values and {len(channels)} channel names")
    # A loop that sends [0, 0] first sends [0.5, 0] later.
    is_command = name in (ACTION, PROPOSED) and array.size > 1
    is_typed = hasattr(values, "dtype") and not is_named and not is_command and array.dtype.kind != "f"
    dtype = array.dtype.name if is_typed or array.dtype == np.float32 else "float64"
    names = None if channels is None else tuple(map(str, channels))
    return Sample(name, role or role_of(name), dtype, array.shape, names, array.astype(dtype, copy=False).tobytes())


def picture(name: str, pixels: Any) -> Sample:
    """Raises `ValueError` or `TypeError`."""
    name = camera_name(name)
    if isinstance(pixels, bytes | bytearray | memoryview):
        if not (content := bytes(pixels)).startswith(_ENCODED):
            raise ValueError("its bytes are no JPEG or PNG")
        return Sample(name, Role.DEPTH if "depth" in name.lower() else Role.CAMERA, "encoded", (), None, content)
    array = _array(pixels)
    if not is_picture(array):
        raise ValueError(
            f"it is {array.dtype} {list(array.shape)}; give uint8 as height, width, 3 in RGB order, "
            "uint8 grey, uint16 depth, or the bytes of a JPEG or PNG"
        )
    role = Role.DEPTH if array.dtype == np.uint16 else Role.CAMERA
    shape = array.shape[:2] if array.shape[2:] == (1,) else array.shape
    # Unlike copy(), tobytes() keeps the interpreter's lock, which could take milliseconds to get back.
    return Sample(name, role, array.dtype.name, shape, None, array.tobytes())


def camera_name(name: str) -> str:
    return IMAGES + _IMAGE_KEYS.sub("", name)


def in_form_of(first: Sample, sample: Sample) -> Sample | str:
    """With the type and the order of channels of its stream's first sample, or why it cannot have them."""
    if sample.shape != first.shape or (sample.is_picture and sample.dtype != first.dtype):
        return f"it is {sample.dtype} {list(sample.shape)}, and was {first.dtype} {list(first.shape)} at first"
    is_reordered = bool(sample.channels and first.channels and sample.channels != first.channels)
    if sample.dtype == first.dtype and not is_reordered:
        return first._replace(content=sample.content)
    values = np.frombuffer(sample.content, sample.dtype)
    if is_reordered and sample.channels and first.channels:
        if sorted(sample.channels) != sorted(first.channels):
            return "its channels have other names than at first"
        values = values[[sample.channels.index(name) for name in first.channels]]
    with np.errstate(invalid="ignore"):
        converted = values.astype(first.dtype)
    if converted.dtype.kind != "f" and not np.array_equal(converted, values):
        return f"its values do not fit {first.dtype}, which it was at first"
    return first._replace(content=converted.tobytes())


def observed(observation: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each stream's name and value, and whether it is a picture. Lone numbers together are the state."""
    if not isinstance(observation, Mapping | tuple):
        yield ("camera", observation, True) if is_picture(observation) else (STATE, observation, False)
        return
    leaves = {key.removeprefix("observation."): value for key, value in _leaves(observation, "")}
    state = next((key for key in _STATE_KEYS if key in leaves), None)
    lone = {} if state else {key: v for key, v in leaves.items() if isinstance(v, int | float | np.number)}
    if lone:
        yield STATE, lone, False
    for key, value in leaves.items():
        if isinstance(value, bytes) or is_picture(value):
            yield key, value, True
        elif key not in lone and value is not None and not isinstance(value, str):
            yield STATE if key == state else f"observation.{key}", value, False


def as_streams(observation: Any) -> dict[str, NDArray[Any]]:
    """An observation under the names, and in the form, that a recording of it would have."""
    found = {}
    for name, value, is_camera in observed(observation):
        value = list(value.values()) if isinstance(value, Mapping) else value
        found[camera_name(name) if is_camera else name] = _array(value)
    return found


def _leaves(tree: Mapping[Any, Any] | tuple[Any, ...], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_picture(value: Any) -> bool:
    shape, dtype = tuple(getattr(value, "shape", ())), str(getattr(value, "dtype", "")).rpartition(".")[2]
    depths = {"uint8": ((), (1,), (3,)), "uint16": ((), (1,))}.get(dtype, ())
    return len(shape) >= 2 and min(shape[:2]) >= 4 and shape[2:] in depths


def _array(values: Any) -> Any:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)

"""Streams: one signal or camera each, with its own times."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.model.convention import Convention
from regrasp.model.files import File
from regrasp.model.validation import from_known_keys

NS_PER_S = 1_000_000_000


class Role(StrEnum):
    STATE = "state"
    ACTION = "action"
    CAMERA = "camera"
    DEPTH = "depth"
    LABEL = "label"
    OTHER = "other"


class Clock(StrEnum):
    """Where times came from. Synthetic times are `index / rate`, and prove nothing about timing."""

    HARDWARE = "hardware"
    HOST = "host"
    SYNTHETIC = "synthetic"


@dataclass(frozen=True)
class StreamSpec:
    """What a stream holds.

    Attributes:
        dtype: A NumPy type name for a `Signal`; `video` or `image` for a `Camera`; else `string`,
            `language` or `other`.
        shape: Of one sample. A scalar is `(1,)`; a picture is `(height, width, channels)`.
        channels: One name for each value of a sample, where the source gives them.
        units: One for each channel, where they differ; `unit` then says nothing.
        frame: The coordinate frame of its positions and rotations.
        parts: Named half-open slices of the channels, such as `left_arm`.
        ranges: Declared lowest and highest value, by channel number.
        extra: The source format's other declarations, as JSON, carried for its writer.
    """

    name: str
    role: Role
    dtype: str
    shape: tuple[int, ...]
    channels: tuple[str, ...] | None = None
    unit: str | None = None
    frame: str | None = None
    parts: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    ranges: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)
    units: tuple[str | None, ...] | None = None
    convention: Convention = field(default_factory=Convention)

    @classmethod
    def from_json(cls, document: object) -> "StreamSpec":
        """JSON has no tuples, no infinity and no keys that are numbers."""
        spec = from_known_keys(cls, document)
        return replace(
            spec,
            role=Role(spec.role),
            shape=tuple(spec.shape),
            channels=None if spec.channels is None else tuple(spec.channels),
            units=tuple(spec.units) if spec.units else None,
            parts={name: (start, end) for name, (start, end) in spec.parts.items()},
            ranges={
                int(channel): (-math.inf if low is None else low, math.inf if high is None else high)
                for channel, (low, high) in spec.ranges.items()
            },
        )

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_numeric(self) -> bool:
        return self.dtype.startswith(("float", "int", "uint", "bool"))

    @property
    def channel_units(self) -> tuple[str | None, ...]:
        return self.units or (self.unit,) * self.width

    def channel_name(self, channel: int) -> str:
        if self.channels:
            return self.channels[channel]
        return self.name if self.width == 1 else f"{self.name}[{channel}]"


@dataclass(frozen=True, eq=False)
class _Timed:
    spec: StreamSpec
    times_ns: NDArray[np.int64]
    clock: Clock

    def __len__(self) -> int:
        return len(self.times_ns)

    @property
    def times_s(self) -> NDArray[np.float64]:
        return self.times_ns / NS_PER_S


@dataclass(frozen=True, eq=False)
class Signal(_Timed):
    """Numbers, with shape `(samples, *spec.shape)`."""

    values: NDArray[Any]

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The values as `(samples, channels)`."""
        return self.values.reshape(len(self), self.spec.width).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Records(_Timed):
    """Text, structures and ragged lists, kept as the source typed them."""

    values: pa.Array


class PictureEdit(StrEnum):
    """`TRANSPOSE` comes before the flips, and only from a video's own tag."""

    TRANSPOSE = "transpose"
    SWAP_RED_BLUE = "swap_red_blue"
    FLIP_VERTICAL = "flip_vertical"
    FLIP_HORIZONTAL = "flip_horizontal"


@dataclass(frozen=True)
class VideoClip:
    """`count` frames of a video file from frame `start`, numbered in the order in which they are shown.

    `edits` are made to each frame as it is decoded, so a clip that has some cannot be copied. `is_sound` says that
    all its frames are known to decode.
    """

    file: File
    start: int
    count: int
    edits: frozenset[PictureEdit] = frozenset()
    is_sound: bool = field(default=False, compare=False)


@dataclass(frozen=True, eq=False)
class Camera(_Timed):
    """Pictures that stay encoded: part of a video file, or one image file's bytes for each frame."""

    frames: VideoClip | Sequence[bytes]


Stream = Signal | Records | Camera


def steady_times_ns(count: int, rate_hz: float) -> NDArray[np.int64]:
    return np.rint(np.arange(count) * (NS_PER_S / rate_hz)).astype(np.int64)

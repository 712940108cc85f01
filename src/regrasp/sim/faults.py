"""Faults to plant in a recording. Each returns a changed copy; times are in seconds."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.sim.arm_dataset import STATE, Recording


def with_signal(recording: Recording, name: str, values: NDArray[Any]) -> Recording:
    return replace(recording, signals={**recording.signals, name: values})


def with_camera(recording: Recording, name: str, pictures: NDArray[Any]) -> Recording:
    return replace(recording, cameras={**recording.cameras, name: pictures})


def spike(recording: Recording, at_s: float, size: float, *, channel: int = 1, stream: str = STATE) -> Recording:
    """Add `size` to one sample. A size of NaN or infinity plants that."""
    values = recording.signals[stream].copy()
    values[_frame(recording, at_s), channel] += size
    return with_signal(recording, stream, values)


def jump(recording: Recording, at_s: float, size: float, *, channel: int = 1, stream: str = STATE) -> Recording:
    """Add `size` from a moment on, as when an encoder slips."""
    values = recording.signals[stream].copy()
    values[_frame(recording, at_s) :, channel] += size
    return with_signal(recording, stream, values)


def pause(recording: Recording, at_s: float, length_s: float) -> Recording:
    """Hold everything still while the clock runs on."""
    repeats = np.ones(len(recording.times_s), int)
    repeats[min(_frame(recording, at_s), len(repeats) - 1)] += _frame(recording, length_s)
    held = recording.take(np.repeat(np.arange(len(repeats)), repeats))
    return replace(held, times_s=(np.arange(repeats.sum()) / recording.rate_hz).astype(np.float32))


def drop_frames(recording: Recording, at_s: float, length_s: float) -> Recording:
    return recording.take(np.delete(np.arange(len(recording.times_s)), _span(recording, at_s, length_s)))


def freeze_camera(recording: Recording, camera: str, at_s: float, length_s: float) -> Recording:
    pictures = recording.cameras[camera].copy()
    pictures[_span(recording, at_s, length_s)] = pictures[_frame(recording, at_s)]
    return with_camera(recording, camera, pictures)


def black_out_camera(recording: Recording, camera: str, at_s: float, length_s: float) -> Recording:
    pictures = recording.cameras[camera].copy()
    pictures[_span(recording, at_s, length_s)] = 0
    return with_camera(recording, camera, pictures)


def _frame(recording: Recording, time_s: float) -> int:
    return round(time_s * recording.rate_hz)


def _span(recording: Recording, at_s: float, length_s: float) -> slice:
    return slice(_frame(recording, at_s), _frame(recording, at_s + length_s))

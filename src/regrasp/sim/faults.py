"""Faults to plant in a recording. Each returns a changed copy; times are in seconds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from regrasp.sim.arm_dataset import ACTION, STATE, ArmRecording


def with_signal(recording: ArmRecording, name: str, values: NDArray[Any]) -> ArmRecording:
    return replace(recording, signals={**recording.signals, name: values})


def with_camera(recording: ArmRecording, name: str, pictures: NDArray[Any]) -> ArmRecording:
    return replace(recording, cameras={**recording.cameras, name: pictures})


def spike(recording: ArmRecording, at_s: float, size: float, *, channel: int = 1, stream: str = STATE) -> ArmRecording:
    """Add `size` to one sample. A size of NaN or infinity plants that."""
    values = recording.signals[stream].copy()
    values[_frame(recording, at_s), channel] += size
    return with_signal(recording, stream, values)


def jump(recording: ArmRecording, at_s: float, size: float, *, channel: int = 1, stream: str = STATE) -> ArmRecording:
    """Add `size` from a moment on, as when an encoder slips."""
    values = recording.signals[stream].copy()
    values[_frame(recording, at_s) :, channel] += size
    return with_signal(recording, stream, values)


def pause(recording: ArmRecording, at_s: float, length_s: float) -> ArmRecording:
    """Hold everything still while the clock runs on."""
    repeats = np.ones(len(recording.times_s), int)
    repeats[min(_frame(recording, at_s), len(repeats) - 1)] += _frame(recording, length_s)
    held = recording.take(np.repeat(np.arange(len(repeats)), repeats))
    return replace(held, times_s=(np.arange(repeats.sum()) / recording.rate_hz).astype(np.float32))


def drop_frames(recording: ArmRecording, at_s: float, length_s: float) -> ArmRecording:
    return recording.take(np.delete(np.arange(len(recording.times_s)), _span(recording, at_s, length_s)))


def freeze_camera(recording: ArmRecording, camera: str, at_s: float, length_s: float) -> ArmRecording:
    pictures = recording.cameras[camera].copy()
    pictures[_span(recording, at_s, length_s)] = pictures[_frame(recording, at_s)]
    return with_camera(recording, camera, pictures)


def black_out_camera(recording: ArmRecording, camera: str, at_s: float, length_s: float) -> ArmRecording:
    pictures = recording.cameras[camera].copy()
    pictures[_span(recording, at_s, length_s)] = 0
    return with_camera(recording, camera, pictures)


def delayed(values: NDArray[Any], frames: int) -> NDArray[Any]:
    """Late by that many frames, or early if it is negative; the end that is left empty is held."""
    return np.asarray(values[(np.arange(len(values)) - frames).clip(0, len(values) - 1)])


def delay_camera(recording: ArmRecording, camera: str, lag_s: float) -> ArmRecording:
    return with_camera(recording, camera, delayed(recording.cameras[camera], _frame(recording, lag_s)))


def swap_cameras(recording: ArmRecording, one: str, other: str) -> ArmRecording:
    return with_camera(with_camera(recording, one, recording.cameras[other]), other, recording.cameras[one])


def with_pictures(recording: ArmRecording, camera: str, change: Callable[[Image.Image], Image.Image]) -> ArmRecording:
    return with_camera(
        recording, camera, np.stack([np.asarray(change(Image.fromarray(p))) for p in recording.cameras[camera]])
    )


def move_camera(recording: ArmRecording, camera: str, right: float, down: float, turn_deg: float = 0) -> ArmRecording:
    """By shares of the picture's width. What comes into view repeats the edge, so no border gives it away."""
    height, width = recording.cameras[camera].shape[1:3]
    y, x = np.mgrid[:height, :width]
    centre = complex(width, height) / 2
    source = (x + 1j * y - centre - complex(right, down) * width) * np.exp(-1j * np.radians(turn_deg)) + centre
    rows, columns = np.rint(source.imag).clip(0, height - 1), np.rint(source.real).clip(0, width - 1)
    return with_camera(recording, camera, recording.cameras[camera][:, rows.astype(int), columns.astype(int)])


def defocus(recording: ArmRecording, camera: str, radius_share: float) -> ArmRecording:
    return with_pictures(recording, camera, lambda p: p.filter(ImageFilter.GaussianBlur(radius_share * p.width)))


def expose(recording: ArmRecording, camera: str, gain: float) -> ArmRecording:
    return with_camera(
        recording, camera, (np.arange(256) * gain).clip(0, 255).astype(np.uint8)[recording.cameras[camera]]
    )


def cover_lens(recording: ArmRecording, camera: str, share: float) -> ArmRecording:
    """From the left, with something dim, out of focus and not quite even, which lets a little light through."""
    pictures = recording.cameras[camera]
    height, width = pictures.shape[1:3]
    opacity = 0.96 * ((share * 1.1 * width - np.arange(width)) / (0.1 * width)).clip(0, 1).astype(np.float32)[:, None]
    shade = np.linspace(0.7, 1.3, height, dtype=np.float32)[:, None, None] * np.array([95, 60, 50], np.float32)
    return with_camera(recording, camera, np.stack([(p + opacity * (shade - p)).astype(np.uint8) for p in pictures]))


def freeze_signal(
    recording: ArmRecording, at_s: float, length_s: float, *, stream: str = STATE, channel: int | None = None
) -> ArmRecording:
    values, channels = recording.signals[stream].copy(), slice(None) if channel is None else channel
    values[_span(recording, at_s, length_s), channels] = values[_frame(recording, at_s), channels]
    return with_signal(recording, stream, values)


def recalibrate(
    recording: ArmRecording,
    channel: int | slice,
    *,
    gain: float = 1,
    offset: float = 0,
    streams: Sequence[str] = (STATE,),
) -> ArmRecording:
    for stream in streams:
        values = recording.signals[stream].copy()
        values[:, channel] = values[:, channel] * gain + offset
        recording = with_signal(recording, stream, values)
    return recording


def swap_joints(recording: ArmRecording, one: int, other: int, *, streams: Sequence[str] = (STATE,)) -> ArmRecording:
    for stream in streams:
        values = recording.signals[stream].copy()
        values[:, [one, other]] = values[:, [other, one]]
        recording = with_signal(recording, stream, values)
    return recording


def saturate(recording: ArmRecording, channel: int, share: float, *, stream: str = STATE) -> ArmRecording:
    """Cut that share off the joint's excursion from where it starts."""
    values = recording.signals[stream].copy()
    own = values[:, channel]
    peak = own[np.abs(own - own[0]).argmax()]
    level = peak + share * (own[0] - peak)
    values[:, channel] = np.minimum(own, level) if peak > own[0] else np.maximum(own, level)
    return with_signal(recording, stream, values)


def chatter(
    recording: ArmRecording, channel: int, at_s: float, length_s: float, hold_s: float, *, stream: str = ACTION
) -> ArmRecording:
    values = recording.signals[stream].copy()
    frames = np.arange(len(values))[_span(recording, at_s, length_s)]
    is_open = frames // max(_frame(recording, hold_s), 1) % 2 == 0
    values[frames, channel] = np.where(is_open, values[:, channel].max(), values[:, channel].min())
    return with_signal(recording, stream, values)


def excerpt(recording: ArmRecording, start_share: float, end_share: float) -> ArmRecording:
    """That part alone, with its clock starting where the whole one's did."""
    frames = len(recording.times_s)
    part = recording.take(np.arange(round(start_share * frames), round(end_share * frames)))
    return replace(part, times_s=part.times_s - (part.times_s[0] - recording.times_s[0]))


def _frame(recording: ArmRecording, time_s: float) -> int:
    return round(time_s * recording.rate_hz)


def _span(recording: ArmRecording, at_s: float, length_s: float) -> slice:
    return slice(_frame(recording, at_s), _frame(recording, at_s + length_s))

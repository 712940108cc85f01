"""What the numbers in an array of raw pictures mean as colours, going by its name and by a few of its frames.

One named `bgr` or `bgra` has blue first. Floats may span 0 to 1, -1 to 1, -0.5 to 0.5 or 0 to 255, or be normalised as
for ImageNet or CLIP. Whole numbers over 4,095 have 16 bits. For any other span, `assumed_colour_range` says what was
taken for black and for white. `unread_fields` names a fourth channel, unless it is opaque alpha.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.channels import words
from regrasp.model.errors import DamagedFileError
from regrasp.model.finding import Finding, Severity

Span = tuple[float | tuple[float, ...], float | tuple[float, ...]]
"""The values of black and of white, for all channels or for each."""

_OVERSHOOT = 0.25  # How far resizing may push floats past black or white.
_SAMPLED_FRAMES, _SAMPLED_PIXELS = 5, 4096


def _normalised(mean: tuple[float, ...], std: tuple[float, ...]) -> Span:
    black, white = (tuple((end - m) / s for m, s in zip(mean, std, strict=True)) for end in (0, 1))
    return black, white


_UNIT, _BYTES, _SIGNED = (0.0, 1.0), (0.0, 255.0), (-1.0, 1.0)
_IMAGENET = _normalised((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_CLIP = _normalised((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


@dataclass(frozen=True)
class ColourLevels:
    """With no `span`, each frame of floats is judged by itself, and whole numbers are bytes."""

    span: Span | None = None
    is_bgr: bool = False
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, name: str, frames: Any) -> "ColourLevels":
        """`frames` has a picture in each row. It may be HDF5's or Zarr's."""
        is_bgr = not {"bgr", "bgra"}.isdisjoint(words(name))
        if frames.ndim < 4 or not frames.shape[0]:
            return cls()
        channels = frames.shape[-3] if frames.shape[-1] > 4 else frames.shape[-1]
        if channels == 1 or (channels == 3 and frames.dtype == np.uint8):
            return cls(None, is_bgr)
        sampled = [np.zeros((0, channels), frames.dtype)]
        for number in np.unique(np.linspace(0, frames.shape[0] - 1, _SAMPLED_FRAMES).astype(int)).tolist():
            with suppress(DamagedFileError):  # The gate names such a frame.
                sampled.append(channels_last(frames[number]).reshape(-1, channels))
        pixels = np.vstack(sampled)
        span, is_assumed = _span_of(pixels[:, 2::-1] if is_bgr else pixels[:, :3])
        findings, lost = [], []
        if span and is_assumed:
            black, white = np.min(span[0]), np.max(span[1])
            message = (
                f"{name} has colours on no usual scale, so {black:.4g} is taken for black and {white:.4g} for white"
            )
            remedy = "Look at its pictures. If they are wrong, save them as uint8 from 0 to 255."
            loss = {"loss": f"the scale of the colours of {name}, which was guessed"}
            findings.append(
                Finding("assumed_colour_range", Severity.WARNING, message, name, evidence=loss, remedy=remedy)
            )
        lost += ["all but 8 bits of each colour"] * bool(span and np.max(span[1]) > 255)
        lost += ["the fourth channel"] * bool(channels == 4 and (pixels[:, 3] != 255).any())
        if lost:
            message = f"left out: {' and '.join(lost)} of {name} (a picture is three colours of 8 bits)"
            findings.append(Finding("unread_fields", Severity.INFO, message, evidence={"fields": [name]}))
        return cls(span, is_bgr, tuple(findings))

    def rgb(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        """Of one picture, whose channels are last. IDs hash the result, so its rounding must not change."""
        colours, span = pixels[:, :, 2::-1] if self.is_bgr else pixels[:, :, :3], self.span
        if colours.dtype.kind == "f":
            colours = np.nan_to_num(colours)
            span = span or (_SIGNED if _is_signed(colours) else _UNIT if colours.max() <= 1 + _OVERSHOOT else _BYTES)
        if span:
            colours = np.rint(_on_bytes(colours, span))
        return colours if colours.dtype == np.uint8 else colours.clip(0, 255).astype(np.uint8)


def channels_last(row: NDArray[Any]) -> NDArray[Any]:
    row = row[0] if row.ndim == 4 else row
    return np.moveaxis(row, 0, 2) if row.ndim == 3 and row.shape[2] > 4 else row


def _on_bytes(colours: NDArray[Any], span: Span) -> NDArray[Any]:
    black, white = (end if isinstance(end, float) else np.array(end) for end in span)
    return np.asarray((colours - black) * (255 / (white - black)))


def _is_signed(colours: NDArray[Any]) -> bool:
    return bool(colours.min() < -_OVERSHOOT and np.abs(colours).max() <= 1 + 2 * _OVERSHOOT)


def _span_of(stored: NDArray[Any]) -> tuple[Span | None, bool]:
    """For `(pixels, 3)`, and whether it is only a guess."""
    colours = stored[np.isfinite(stored).all(axis=1)]
    if not len(colours):
        return None, False
    low, high = float(colours.min()), float(colours.max())
    if stored.dtype.kind == "f":
        ends = colours[[*colours.argmin(axis=0), *colours.argmax(axis=0)]]
        some = np.vstack([colours[:: len(colours) // _SAMPLED_PIXELS + 1], ends]).astype(np.float64)
        # Pictures that were bytes still lie on their 256 levels, which tells the spans apart however dim they are.
        for span in (_UNIT, _BYTES, _SIGNED, _IMAGENET, _CLIP, *[(-0.5, 0.5)] * (low < 0)):
            levels = _on_bytes(some, span)
            if np.abs(levels - np.rint(levels).clip(0, 255)).max() < 0.01:
                return None if span is _UNIT else span, False
        if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
            return None, False
        if _is_signed(colours):
            return _SIGNED, False
        if low > -3 and high < 3:  # Normalised, and resized or rounded after that.
            return _IMAGENET, True
    if low >= -255 * _OVERSHOOT * (stored.dtype.kind == "f") and high <= 255 * (1 + _OVERSHOOT):
        return _BYTES if stored.dtype.kind == "f" else None, False
    if low >= 0 and high < 2**16:  # A dark picture of 16 bits looks like a bright one of 10 or 12.
        return (0.0, next(2.0**bits - 1 for bits in (10, 12, 16) if high < 2**bits)), high < 2**12
    return (low, max(high, low + 1)), True

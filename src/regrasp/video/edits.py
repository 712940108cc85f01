"""Corrections to pictures that lose nothing: turns, flips, and the order of the colours."""

import io
from collections.abc import Collection
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.model.stream import PictureEdit
from regrasp.video.colour import convert, samples


def edit_pixels(pixels: NDArray[Any], edits: Collection[PictureEdit]) -> NDArray[Any]:
    pixels = pixels.swapaxes(0, 1) if PictureEdit.TRANSPOSE in edits else pixels
    rows = -1 if PictureEdit.FLIP_VERTICAL in edits else 1
    columns = -1 if PictureEdit.FLIP_HORIZONTAL in edits else 1
    pixels = pixels[::rows, ::columns]
    if PictureEdit.SWAP_RED_BLUE in edits and pixels.ndim == 3 and pixels.shape[2] >= 3:
        pixels = pixels[:, :, [2, 1, 0, *range(3, pixels.shape[2])]]
    return np.ascontiguousarray(pixels)


def edit_frame(frame: av.VideoFrame, edits: Collection[PictureEdit]) -> av.VideoFrame:
    if not edits:
        return frame
    if frame.format.name.startswith("gray1"):  # Depth, which must not pass through eight bits.
        return av.VideoFrame.from_ndarray(edit_pixels(samples(frame), edits), format=frame.format.name)
    return av.VideoFrame.from_ndarray(edit_pixels(convert(frame, "rgb24").to_ndarray(), edits), format="rgb24")


def edit_image(pixels: NDArray[Any], edits: Collection[PictureEdit]) -> bytes:
    """As PNG, so that a JPEG is not compressed a second time."""
    encoded, edited = io.BytesIO(), edit_pixels(pixels, edits)
    Image.fromarray(edited[:, :, 0] if edited.shape[2] == 1 else edited).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()

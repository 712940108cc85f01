"""What an episode's cameras see when the robot and the objects are looked past: a few frames, made very small."""

import json
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.model.dataset import EpisodeRef
from regrasp.model.errors import DamagedFileError
from regrasp.model.stream import Role
from regrasp.video.decode import pictures

BACKDROP_KEY = "backdrop-1"  # Change it with what is measured: cached backdrops then lapse.
WIDTH, HEIGHT = 16, 12
_FRAMES = 9
_BLACK_LEVEL = 24


@dataclass(frozen=True, eq=False)
class Backdrop:
    """For each cell of the picture: its median colour as Y, Cb and Cr, and how far frames usually are from that."""

    colours: NDArray[np.uint8]
    unrest: NDArray[np.uint8]


def measure_backdrops(ref: EpisodeRef) -> bytes:
    """Cameras that are damaged or black tell nothing, and are left out."""
    found = {}
    for camera in (camera for camera in ref.load().cameras if len(camera) and camera.spec.role is not Role.DEPTH):
        wanted = np.unique(np.linspace(0, len(camera) - 1, _FRAMES).astype(int)).tolist()
        with suppress(DamagedFileError):
            frames = (Image.fromarray(picture.rgb()) for picture in pictures(camera, wanted))
            small = (frame.resize((WIDTH, HEIGHT), Image.Resampling.BOX).convert("YCbCr") for frame in frames)
            cells = np.stack([np.asarray(frame) for frame in small])
            colours = np.median(cells, axis=0)
            unrest = np.median(np.abs(cells - colours), axis=0)
            if cells[..., 0].max() > _BLACK_LEVEL:
                found[camera.spec.name] = np.dstack([colours, unrest]).astype(np.uint8).tobytes().hex()
    return json.dumps(found).encode()


def read_backdrops(packed: bytes) -> dict[str, Backdrop]:
    """By camera."""
    cells = {name: np.frombuffer(bytes.fromhex(text), np.uint8) for name, text in json.loads(packed).items()}
    return {name: Backdrop(*np.hsplit(own.reshape(-1, 6), 2)) for name, own in cells.items()}

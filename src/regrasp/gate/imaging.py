"""Comparing small grey pictures, whatever their brightness and contrast."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from regrasp.align.series import Array, peak_of
from regrasp.gate import constants as const


@dataclass(frozen=True)
class Movement:
    """How a view moved, in shares of the picture's width and height. `match` is the correlation once it is undone.

    `is_whole` is false if a good part of the picture stayed where it was, so that only a thing in it moved.
    """

    right: float
    down: float
    match: float
    turn_deg: float = 0.0
    zoom: float = 1.0
    is_whole: bool = True

    @property
    def size(self) -> float:
        """About how far a point of the picture moved, as a share of the width."""
        spread = 0.36 * np.hypot(np.radians(self.turn_deg), np.log(self.zoom))
        return float(np.hypot(np.hypot(self.right, 0.75 * self.down), spread))

    def __sub__(self, other: "Movement") -> "Movement":
        match, turn_deg = min(self.match, other.match), self.turn_deg - other.turn_deg
        return Movement(self.right - other.right, self.down - other.down, match, turn_deg, self.zoom / other.zoom)

    def reversed(self) -> "Movement":
        return replace(self, right=-self.right, down=-self.down, turn_deg=-self.turn_deg, zoom=1 / self.zoom)

    def describe(self) -> str:
        parts = [
            f"{abs(share):.0%} of the picture {forward if share > 0 else back}"
            for share, forward, back in ((self.right, "to the right", "to the left"), (self.down, "down", "up"))
            if abs(share) >= 0.01
        ]
        parts += [f"turned {abs(self.turn_deg):.0f} degrees"] if self.turn_deg else []
        parts += [f"scaled {self.zoom:.2f} times"] if self.zoom != 1 else []
        return ", ".join(parts)


@cache
def _smoother(size: int, sigma: float) -> Array:
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / sigma) ** 2)
    weights[weights < 1e-4] = 0  # Denormal numbers are slow.
    return np.asfortranarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def blur(pictures: Array, sigma: float) -> Array:
    """Over the last two axes."""
    height, width = pictures.shape[-2:]
    return _filtered(pictures, _smoother(height, sigma), _smoother(width, sigma))


def pool(pictures: Array, cell: int) -> Array:
    """The mean of each `cell` by `cell` square of the last two axes."""
    height, width = pictures.shape[-2:]
    return _filtered(pictures, _averager(height, cell), _averager(width, cell))


def _filtered(pictures: Array, down: Array, across: Array) -> Array:
    """The rows of all the pictures go through one product, which is quicker than one for each picture."""
    rows = pictures.astype(np.float32, copy=False).reshape(-1, pictures.shape[-1]) @ across.T
    return np.asarray(down @ rows.reshape(*pictures.shape[:-1], len(across)))


@cache
def _averager(size: int, cell: int) -> Array:
    return np.repeat(np.eye(size // cell, dtype=np.float32), cell, axis=1) / cell


def texture(grey: Array) -> Array:
    """Detail with its local contrast evened out, so that one bright object cannot outvote the room."""
    detail = grey - blur(grey, 2.0)
    return np.asarray(detail / np.sqrt(blur(detail**2, 3.0) + const.FLICKER_LEVELS**2))


def unit(values: Array) -> Array:
    """Flattened, centred and of length 1, so that a dot product is a correlation."""
    centred = values.ravel().astype(np.float32) - values.mean()
    return np.asarray(centred / max(float(np.linalg.norm(centred)), 1e-6), np.float32)


def find_movement(before: Array, after: Array, *, good_match: float = 0.0) -> Movement:
    """Between two textures. Turns and zooms are tried only if a shift alone matches less than `good_match`."""
    best = _shift(before, after)
    if best.match < good_match:
        warps = [*((turn, 1.0) for turn in const.TURNS_DEG), *((0, zoom) for zoom in const.ZOOMS)]
        warped = max((_shift(_warp(before, *warp), after, *warp) for warp in warps), key=lambda found: found.match)
        if warped.match > best.match + const.BETTER_MATCH:
            best = warped
    return (
        best
        if best.size < const.VISIBLE_SHARE
        else replace(best, is_whole=_stayed_share(before, after, best) < const.STAYED_SHARE)
    )


def _stayed_share(before: Array, after: Array, moved: Movement) -> float:
    """Of the cells that clearly match one way and not the other."""
    shifted = _warp(
        before, moved.turn_deg, moved.zoom, complex(moved.right * before.shape[1], moved.down * before.shape[0])
    )
    as_it_was, as_moved = (
        pool(one * after, 8) / (np.sqrt(pool(one**2, 8) * pool(after**2, 8)) + 0.03) for one in (before, shifted)
    )
    stayed = np.count_nonzero((as_it_was > 0.55) & (as_it_was > as_moved + 0.15))
    went = np.count_nonzero((as_moved > 0.55) & (as_moved > as_it_was + 0.15))
    return stayed / (stayed + went) if went > 2 else 1.0


def _shift(before: Array, after: Array, turn_deg: float = 0.0, zoom: float = 1.0) -> Movement:
    height, width = before.shape
    padded = (height * 3 // 2, width * 3 // 2)
    spectrum = np.fft.rfft2(after, padded) * np.fft.rfft2(before, padded).conj()
    rows, columns = (
        np.arange(-int(const.MOVE_REACH_SHARE * size), int(const.MOVE_REACH_SHARE * size) + 1) for size in before.shape
    )
    overlap = np.outer(1 - np.abs(rows) / height, 1 - np.abs(columns) / width)
    norm = max(float(np.linalg.norm(before) * np.linalg.norm(after)), 1e-6)
    # Dividing by less than the overlap favours the smaller shift in a repeating pattern.
    matches = np.fft.irfft2(spectrum, padded)[np.ix_(rows, columns)] / (norm * np.sqrt(overlap))
    row, column = np.unravel_index(matches.argmax(), matches.shape)
    right, down = columns[0] + peak_of(matches[row]), rows[0] + peak_of(matches[:, column])
    return Movement(float(right / width), float(down / height), float(matches[row, column]), turn_deg, zoom)


def _warp(picture: Array, turn_deg: float, zoom: float, shift: complex = 0) -> Array:
    height, width = picture.shape
    y, x = np.mgrid[:height, :width] - (np.array([height, width])[:, None, None] - 1) / 2
    source = (x + 1j * y - shift) * np.exp(-1j * np.radians(turn_deg)) / zoom + (width - 1) / 2 + 0.5j * (height - 1)
    padded = np.pad(picture, 1)
    x, y = (source.real + 1).clip(0, width + 0.999), (source.imag + 1).clip(0, height + 0.999)
    left, top = x.astype(int), y.astype(int)
    upper, lower = (padded[r, left] + (x - left) * (padded[r, left + 1] - padded[r, left]) for r in (top, top + 1))
    return np.asarray(upper + (y - top) * (lower - upper), np.float32)

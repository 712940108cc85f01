"""Motion in a grid of cells: how much each changes from frame to frame, and which way its content moves."""

import numpy as np

from regrasp.align.series import Array, at_places
from regrasp.gate import constants as const
from regrasp.gate.imaging import pool
from regrasp.video.decode import THUMBNAIL_HEIGHT


def measure_flow(thumbnails: Array, places: Array) -> Array:
    """`(steps, 3 * cells)` as int8, for each step between `places`, which are fractional frame numbers."""
    used = thumbnails[: int(places.max()) + 2]
    size = const.CHUNK_FRAMES
    steps = np.concatenate([_flow(used[start : start + size + 1]) for start in range(0, len(used) - 1, size)])
    summed = np.vstack([np.zeros((1, steps.shape[1])), np.cumsum(steps, axis=0, dtype=np.float64)])
    steps = np.diff(at_places(summed, places), axis=0)
    gain = np.repeat([const.CHANGE_GAIN, const.FLOW_GAIN, const.FLOW_GAIN], steps.shape[1] // 3)
    return np.asarray(np.rint(np.sign(steps) * np.sqrt(np.abs(steps)) * gain).clip(-127, 127), np.int8)


def expand_flow(flow: Array) -> Array:
    """As floats: the root of the change, then the flow to the right and down, in no particular unit."""
    values, cells = flow.astype(np.float32), flow.shape[1] // 3
    values[:, cells:] *= np.abs(values[:, cells:]) / const.FLOW_GAIN
    return values


def flipped_flow(flow: Array, rows: int, columns: int) -> Array:
    """What a flipped picture would have given. A step of -1 flips along that axis."""
    grid = flow.reshape(len(flow), 3, THUMBNAIL_HEIGHT // const.CELL, -1)[:, :, ::rows, ::columns]
    return np.asarray(grid * np.array([1, columns, rows], np.int8)[:, None, None]).reshape(len(flow), -1)


def picture_change(flow: Array) -> Array:
    """For each step, the mean change in the busiest tenth of the cells, in grey levels."""
    cells = flow.shape[1] // 3
    return np.asarray(((np.sort(flow[:, :cells], axis=1)[:, -(cells // 10) :] / const.CHANGE_GAIN) ** 2).mean(axis=1))


def _flow(thumbnails: Array) -> Array:
    """Lucas and Kanade's least squares, for each direction alone."""
    frames = thumbnails.astype(np.float32)
    change, both = frames[1:] - frames[:-1], frames[1:] + frames[:-1]
    across, down = np.zeros_like(both), np.zeros_like(both)
    np.subtract(both[:, :, 2:], both[:, :, :-2], out=across[:, :, 1:-1])
    np.subtract(both[:, 2:], both[:, :-2], out=down[:, 1:-1])
    cell, flat = const.CELL, const.FLAT_GRADIENT / const.CELL**2
    flows = [-4 * pool(slope * change, cell) / (pool(slope**2, cell) + flat) for slope in (across, down)]
    return np.stack([pool(np.abs(change), const.CELL), *flows], axis=1).reshape(len(change), -1)

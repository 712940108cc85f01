"""Between the spellings of a rotation. A row that is no rotation, such as NaN or a zero quaternion, stays NaN."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def to_quaternions(values: Array, form: str) -> Array:
    """As x, y, z, w. Euler angles are roll, pitch and yaw about the fixed axes, in radians."""
    from scipy.spatial.transform import Rotation

    if form.startswith("quat"):
        quaternions = values if form == "quat_xyzw" else values[:, [1, 2, 3, 0]]
        return _unit(quaternions)
    if form == "euler_xyz":
        return _by_row(values, 4, lambda rows: Rotation.from_euler("xyz", rows).as_quat())
    if form == "rotvec":
        return _by_row(values, 4, lambda rows: Rotation.from_rotvec(rows).as_quat())
    columns = values if form == "rot6d" else values[:, [0, 3, 6, 1, 4, 7]]
    first = _unit(columns[:, :3])
    second = _unit(columns[:, 3:] - first * np.sum(first * columns[:, 3:], axis=1, keepdims=True))
    matrices = np.stack([first, second, np.cross(first, second)], axis=2).reshape(-1, 9)
    return _by_row(matrices, 4, lambda rows: Rotation.from_matrix(rows.reshape(-1, 3, 3)).as_quat())


def from_quaternions(quaternions: Array, form: str) -> Array:
    from scipy.spatial.transform import Rotation

    if form.startswith("quat"):
        return quaternions if form == "quat_xyzw" else quaternions[:, [3, 0, 1, 2]]
    if form == "euler_xyz":
        with warnings.catch_warnings():  # At gimbal lock, any of the equal answers will do.
            warnings.simplefilter("ignore")
            return _by_row(quaternions, 3, lambda rows: Rotation.from_quat(rows).as_euler("xyz"))
    if form == "rotvec":
        return _by_row(quaternions, 3, lambda rows: Rotation.from_quat(rows).as_rotvec())
    matrices = _by_row(quaternions, 9, lambda rows: Rotation.from_quat(rows).as_matrix().reshape(-1, 9))
    return matrices if form == "matrix" else matrices[:, [0, 3, 6, 1, 4, 7]]


def compose(after: Array, before: Array) -> Array:
    """The rotation `before`, then `after`."""
    (u, a), (v, b) = ((q[:, :3], q[:, 3:]) for q in np.broadcast_arrays(after, before))
    return np.hstack([a * v + b * u + np.cross(u, v), a * b - np.sum(u * v, axis=1, keepdims=True)])


def inverse(quaternions: Array) -> Array:
    return np.asarray(quaternions * [-1, -1, -1, 1])


def rotate(quaternion: Array, vectors: Array) -> Array:
    return np.asarray(vectors @ from_quaternions(quaternion, "matrix").reshape(3, 3).T)


def slerp(start: Array, end: Array, share: Array) -> Array:
    """The short way round, with the sign of `start`."""
    turn = from_quaternions(compose(end, inverse(start)), "rotvec")
    return compose(to_quaternions(turn * share[:, None], "rotvec"), start)


def continuous(quaternions: Array) -> Array:
    """With no leaps between q and -q, which a policy would have to learn."""
    flips = np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0
    is_flipped = np.cumsum(np.append(quaternions[:1, 3] < 0, flips)) % 2 == 1
    return np.where(is_flipped[:, None], -quaternions, quaternions)


def _unit(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 1e-9, lengths, np.nan))


def _by_row(values: Array, width: int, convert: Callable[[Array], Any]) -> Array:
    result, is_valid = np.full((len(values), width), np.nan), (np.abs(values) < 1e100).all(axis=1)
    if is_valid.any():
        result[is_valid] = convert(values[is_valid])
    return result

"""Figures for each channel that can be pooled exactly."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
Stats = dict[str, list[Any]]
"""One stream's `min`, `max`, `mean`, `std` and quantiles, as nested lists with a sample's shape, and its `count`."""


@dataclass(frozen=True, eq=False)
class Moments:
    """Over the finite values. `squares` is the sum of squared distances from the mean."""

    count: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]
    mean: NDArray[Any]
    squares: NDArray[Any]

    @classmethod
    def of(cls, matrix: NDArray[np.float64]) -> "Moments":
        finite = np.isfinite(matrix)
        count = finite.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = matrix.sum(axis=0, where=finite) / np.maximum(count, 1)
            squares = ((matrix - mean) ** 2).sum(axis=0, where=finite)
        low, high = matrix.min(axis=0, where=finite, initial=np.inf), matrix.max(axis=0, where=finite, initial=-np.inf)
        return cls(count, low, high, mean, squares)

    @property
    def std(self) -> NDArray[Any]:
        return np.asarray(np.sqrt(self.squares / np.maximum(self.count, 1)))

    def merged(self, other: "Moments | None") -> "Moments":
        if other is None:
            return self
        count = self.count + other.count
        with np.errstate(over="ignore", invalid="ignore"):
            share, distance = other.count / np.maximum(count, 1), other.mean - self.mean
            squares = self.squares + other.squares + distance**2 * self.count * share
            mean = self.mean + distance * share
        return Moments(count, np.minimum(self.low, other.low), np.maximum(self.high, other.high), mean, squares)

"""Pooling v2.1's per-episode statistics as LeRobot does when it opens a dataset."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from regrasp.formats.documents import as_object
from regrasp.model.moments import Stats

_MOST_APART = 0.25  # In deviations.


def are_apart(one: Stats, other: Stats) -> bool:
    """Whether two statistics of one stream would normalise it differently."""
    try:
        first, second = (np.array([stats["mean"], stats["std"]], np.float64).reshape(2, -1) for stats in (one, other))
    except (KeyError, TypeError, ValueError, OverflowError):
        return bool(one) != bool(other)
    with np.errstate(all="ignore"):
        # LeRobot's float32 sums lose a deviation that is tiny beside the mean.
        slack = _MOST_APART * first[1] + 5e-3 * np.abs(first[0]) + 1e-4
        return first.shape != second.shape or bool(np.any(np.abs(first - second) > slack))


def pool_episode_stats(episodes: Iterable[object]) -> dict[str, Stats]:
    """Each item is the `stats` of one line."""
    sums: dict[str, list[Any]] = {}
    with np.errstate(all="ignore"):
        for stats in episodes:
            for name, entry in as_object(stats).items():
                try:
                    low, high, mean, std = (np.array(entry[key], np.float64) for key in ("min", "max", "mean", "std"))
                    count = float(np.ravel(entry.get("count", 1))[0])
                    old = sums.get(name, [low, high, 0.0, 0.0, 0.0])
                    sums[name] = [
                        np.minimum(old[0], low),
                        np.maximum(old[1], high),
                        old[2] + count * mean,
                        old[3] + count * (std**2 + mean**2),
                        old[4] + count,
                    ]
                except (LookupError, TypeError, ValueError):
                    continue  # The pooled figures will then disagree with the data, which the gate reports.
        return {
            name: {
                "min": low.tolist(),
                "max": high.tolist(),
                "mean": (total / count).tolist(),
                "std": np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0)).tolist(),
            }
            for name, (low, high, total, squares, count) in sums.items()
        }

"""The one rule for "unusual": far enough from the peers to matter, and further than their spread explains."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regrasp.align.series import Array, median
from regrasp.gate import constants as const
from regrasp.gate.limits import Limits

IN_GROUPS = "cannot tell: the episodes fall into several groups"


def score_limit(peers: int, comparisons: int, false_alarms: float) -> float:
    """In robust standard deviations, the distance that a sound episode passes with its share of the budget.

    The tail is Student's. It is heavier for fewer peers, since they say less about their own spread.
    """
    freedom = min(max(peers - 1, 1), const.TAIL_FREEDOM)
    expected = -np.log1p(-np.clip(false_alarms, 1e-12, 1 - 1e-12))  # Alarms in an episode, of which one is enough.
    chance = min(expected / (const.COMPARING_CHECKS * max(comparisons, 1)), 1)
    return float(np.sqrt(freedom * (chance ** (-2 / freedom) - 1)))


@dataclass(frozen=True, eq=False)
class Spread:
    """A figure, or one for each channel, over some episodes: its median and its robust standard deviation."""

    values: Array
    median: Any
    sigma: Any

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Spread":
        array = np.array(list(values), np.float64)
        columns = array.reshape(len(array), -1)
        middle = median(columns)
        sigma = const.MAD_TO_SIGMA * median(np.abs(columns - middle))
        return cls(array, middle.reshape(array.shape[1:])[()], sigma.reshape(array.shape[1:])[()])

    def limit(self, least: Any, limits: Limits, comparisons: int = 1) -> Any:
        """How far from the median a value may be. A difference under `least` does not matter, however rare.

        This is for a difference with a known cause. A few peers may hide how wide their spread is, but that excuses
        no more than twice `least`.
        """
        few, many = (self._limit(least, limits, comparisons, n) for n in (len(self.values), const.MOST_PEERS))
        return np.where(least, np.minimum(few, np.maximum(many, 2 * least)), few)[()]

    def _limit(self, least: Any, limits: Limits, comparisons: int, peers: int) -> Any:
        return np.maximum(least, score_limit(peers, comparisons, limits.false_alarms) * self.sigma)

    def excess(self, value: Any, least: Any, limits: Limits, comparisons: int = 1) -> tuple[Array, Array]:
        """For a difference with no known cause: how many times the limit it is, or 0; and whether a group excuses it.

        A group is many peers that lie nearly as far out on the same side, or a quarter of them that scatter widely.
        No physical limit says what matters here, so `least` and the size of a group move with the budget.
        """
        offset, apart = value - self.median, self.values - self.median
        own, default = (score_limit(const.MOST_PEERS, 1, one.false_alarms) for one in (limits, Limits))
        least = least * own / default
        limit = self._limit(least, limits, comparisons, len(apart))
        if not (is_far := np.abs(offset) > limit).any():
            return np.zeros(np.shape(offset)), np.asarray(is_far)
        scatter = np.sort(np.abs(apart), axis=0)[int(const.MOST_SHARE * (len(apart) - 1))] * const.QUARTILE_TO_SIGMA
        is_grouped = np.abs(offset) <= replace(self, sigma=scatter)._limit(least, limits, comparisons, len(apart))
        fellows = (apart * np.sign(offset) > np.abs(offset) * const.SETTLED_SHARE).sum(axis=0)
        is_grouped |= fellows >= max(const.FEWEST_IN_A_GROUP, max(const.GROUP_SHARE, limits.false_alarms) * len(apart))
        return np.where(is_far & ~is_grouped, np.abs(offset) / (limit + 1e-300), 0), is_far & is_grouped


def typical(values: Array, counts: Array, quantile: float = 0.5) -> Array:
    """A quantile along the first axis, of the entries for which `counts` holds; 0 where it never does."""
    ordered, known = np.sort(np.where(counts, values, np.inf), axis=0), counts.sum(axis=0)
    chosen = np.take_along_axis(ordered, (known * quantile).astype(int).clip(0, len(values) - 1)[None], axis=0)[0]
    return np.where(known > 0, chosen, 0)

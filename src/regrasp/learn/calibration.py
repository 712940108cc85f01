"""Turning a success logit into a probability, by Platt's method, on episodes that a network never saw."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from regrasp.learn.clips import UNFINISHED_BELOW
from regrasp.learn.encoders import Array
from regrasp.learn.videos import Video

SURE = 0.7
"""Between this probability and its complement, the detector abstains."""


@dataclass(frozen=True)
class PlattScaling:
    """`successes` and `others` count what it was fitted on. The fewer, the further it stays from 0 and 1."""

    slope: float
    shift: float
    successes: int
    others: int

    @classmethod
    def fit(cls, logits: Array, is_success: Array) -> "PlattScaling":
        """Both classes weigh the same, so a probability is for even odds before the video is seen."""
        successes, others = int(is_success.sum()), int((~is_success).sum())
        wanted = np.where(is_success, (successes + 1) / (successes + 2), 1 / (others + 2))
        weights = np.where(is_success, 1 / max(successes, 1), 1 / max(others, 1))

        def loss(line: Array) -> float:
            scaled = line[0] * logits.astype(np.float64) + line[1]
            return float(weights @ (np.logaddexp(0, scaled) - wanted * scaled))

        slope, shift = minimize(loss, [0.5, 0.0], bounds=[(0.01, 3), (-10, 10)]).x
        return cls(float(slope), float(shift), successes, others)

    def __call__(self, logits: Array) -> Array:
        return np.asarray(expit(self.slope * logits + self.shift))


def examples(video: Video, logits: Array, *, has_failures: bool) -> Iterator[tuple[float, bool]]:
    """An episode's end; and where no real failure is at hand, a success that is cut short stands in for one."""
    is_success = video.grade == "success"
    if is_success or video.outcome in ("failure", "partial"):
        yield float(logits[-1]), is_success
    for share in (0.4, 0.6, UNFINISHED_BELOW - 0.05) if is_success and not has_failures else ():
        yield float(logits[int(share * (len(logits) - 1))]), False


def verdict(probability: float, *, is_familiar: bool = True) -> bool | None:
    return None if not is_familiar or 1 - SURE < probability < SURE else probability >= SURE

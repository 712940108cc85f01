"""Turning a detector's evidence into a probability, by episodes that it never saw.

The probability is for even odds, and the detector abstains between 0.3 and 0.7. With no failures, the spread of the
successes' evidence sets the threshold, and real failures then move it. The less the detector can tell its own made
negatives from successes, the nearer to a half it stays.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from regrasp.learn.encoders import Array
from regrasp.learn.reward_metrics import auroc_of

SURE = 0.7
"""Between this probability and its complement, the detector abstains."""
# The log odds for each deviation of the successes' evidence, and at their mean. They were measured on MetaWorld's
# development tasks, and stand until real failures say otherwise.
_USUAL, _USUAL_WEIGHT = np.array([0.8, 1.2]), np.array([2, 0.5])
_NARROWEST, _TRUSTED_AUROC = 0.08, 0.9


@dataclass(frozen=True)
class Calibration:
    """For even odds before the video is seen."""

    slope: float
    shift: float

    @classmethod
    def fit(cls, successes: Array, made: Array, failures: Array) -> "Calibration":
        """From the evidence of held-out successes, of the negatives that were `made` of those, and of real failures.

        Made negatives are easier than real ones, so they set no threshold. They only show whether the detector can see
        the task at all; the less it can, the nearer to a half it stays.
        """
        mean, spread = successes.mean(), max(float(successes.std()), _NARROWEST)
        good, bad = (successes - mean) / spread, (failures - mean) / spread

        def loss(line: Array) -> float:
            wrong = np.logaddexp(0, -line[0] * good - line[1]).mean() + np.logaddexp(0, line[0] * bad + line[1]).mean()
            return float(len(bad) * wrong + _USUAL_WEIGHT @ (line - _USUAL) ** 2)

        slope, shift = minimize(loss, _USUAL, bounds=[(0.05, 3), (None, None)]).x if len(bad) else _USUAL
        trust = np.clip(((auroc_of(successes, made) or 0) - 0.5) / (_TRUSTED_AUROC - 0.5), 0.01, 1)
        return cls(float(trust * slope / spread), float(trust * (shift - slope * mean / spread)))

    def __call__(self, evidence: Array) -> Array:
        return np.asarray(expit(self.slope * evidence + self.shift))


def verdict(probability: float) -> bool | None:
    return None if 1 - SURE < probability < SURE else probability >= SURE

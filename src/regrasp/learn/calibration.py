"""Turning a detector's evidence into a probability, by episodes that it never saw.

The detector abstains between 0.3 and 0.7. With no failures, that stretch lies a little below the evidence of a usual
success. The more the successes' evidence varies, the wider it is at both ends. No success is called below the mean of
the negatives that the detector made itself. Real failures then move the line towards the probability for even odds.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from regrasp.learn.encoders import Array

SURE = 0.7
"""Between this probability and its complement, the detector abstains."""
# Evidence rises by about 1 from a start to an end, whatever the task. These were chosen on 16 MetaWorld tasks that the
# benchmark does not report, and stand until real failures say otherwise.
_SUCCESS_GAP, _SUCCESS_SPREADS = 0.45, 1.5
_FAILURE_GAP, _FAILURE_SPREADS = 0.55, 2
_NARROWEST, _USUAL_WEIGHT = 0.08, 1


@dataclass(frozen=True)
class Calibration:
    """The log odds of success, as a line in the evidence."""

    slope: float
    shift: float

    @classmethod
    def fit(cls, successes: Array, made: Array, failures: Array) -> "Calibration":
        """From the evidence of held-out successes, of the negatives that were `made` of those, and of real failures.

        Made negatives are easier than real ones, so they only stop a detector that cannot see its task from deciding.
        """
        mean, spread = successes.mean(), max(float(successes.std()), _NARROWEST)
        low = mean - max(_FAILURE_GAP, _FAILURE_SPREADS * spread)
        high = max(mean - _SUCCESS_GAP, made.mean() if len(made) else mean) + _SUCCESS_SPREADS * spread
        middle, reach = (high + low) / 2, (high - low) / 2
        good, bad, usual = (successes - middle) / reach, (failures - middle) / reach, np.array([logit(SURE), 0])

        def loss(line: Array) -> float:
            wrong = np.logaddexp(0, -line[0] * good - line[1]).mean() + np.logaddexp(0, line[0] * bad + line[1]).mean()
            return float(len(bad) * wrong + _USUAL_WEIGHT * np.square(line - usual).sum())

        slope, shift = minimize(loss, usual, bounds=[(0.05, None), (None, None)]).x if len(bad) else usual
        return cls(float(slope / reach), float(shift - slope * middle / reach))

    def __call__(self, evidence: Array) -> Array:
        return np.asarray(expit(self.slope * evidence + self.shift))


def verdict(probability: float) -> bool | None:
    return None if 1 - SURE < probability < SURE else probability >= SURE

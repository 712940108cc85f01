"""Watching a reward model while it pays, by the true outcomes of the attempts that it scored."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import mannwhitneyu

MOST_JUDGED = 30
"""Successes, and as many others. Only the newest count, because a policy learns to cheat late."""
_BY_CHANCE = 0.025


@dataclass(frozen=True)
class Ranking:
    """How a model's gain in progress orders attempts.

    Attributes:
        auroc: The share of the pairs of a success and a failure in which the success gained more.
        is_wrong: Failures gain more, too often for chance.
    """

    successes: int
    failures: int
    auroc: float
    is_wrong: bool

    @classmethod
    def of(cls, attempts: Iterable[tuple[float, bool]]) -> "Ranking | None":
        """From each attempt's gain and whether it succeeded, oldest first. `None` without both outcomes."""
        gains, outcomes = np.array(list(attempts), float).reshape(-1, 2).T
        successes, failures = (gains[outcomes == outcome][-MOST_JUDGED:] for outcome in (1, 0))
        if not (len(successes) and len(failures)):
            return None
        test = mannwhitneyu(successes, failures, alternative="less")
        auroc = float(test.statistic) / (len(successes) * len(failures))
        return cls(len(successes), len(failures), auroc, bool(test.pvalue < _BY_CHANCE))

    def __str__(self) -> str:
        return (
            f"of {self.successes + self.failures} attempts, {self.successes} succeeded, and it ranked a success above "
            f"a failure in {self.auroc:.0%} of the pairs"
        )

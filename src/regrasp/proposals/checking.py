"""How far to trust proposals, which of them a person should open, and when to stop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from regrasp.recovery.estimates import share
from regrasp.recovery.motion import Array

TARGET = 0.95
DOUBTFUL, SAMPLE = "doubtful", "sample"
_MARGIN, _FEWEST_SAMPLED, _MOST_SAMPLED = 0.01, 10, 60
_ALWAYS_ASKED = 0.7
_LEEWAY = np.array([1.0, 3.0])


@dataclass(frozen=True)
class Subject:
    """What is proposed. Until some are checked, the log odds of being right are `intercept + slope * (doubt - 0.5)`."""

    name: str
    intercept: float
    slope: float

    @property
    def keys(self) -> tuple[str, str, str]:
        """Of an episode's doubt, its confidence, and why it is to be checked."""
        return f"{self.name}_doubt", f"{self.name}_confidence", f"{self.name}_check"


PHASES, OUTCOMES = Subject("phase", -0.7, -11), Subject("outcome", -2.3, -12.5)
MODES = Subject("failure_mode", 0.6, -10)


@dataclass(frozen=True)
class Proposal:
    """`is_right` is known once a person has labelled the episode."""

    doubt: float
    confidence: float = 0.0
    check: str | None = None
    is_right: bool | None = None


@dataclass(frozen=True)
class Standing:
    """How good one task's labels are.

    Attributes:
        doubtful, sample: The episodes to open, in that order.
        sampled, sampled_right: How many of the random sample have been checked, and how many of those were right.
        accuracy: The share of all the episodes that is right, with people's own. Until some of the sample are checked
            it comes from the confidences, and has no 95% `interval`.
    """

    labelled: int
    proposed: int
    doubtful: Sequence[str]
    sample: Sequence[str]
    sampled: int
    sampled_right: int
    accuracy: float
    interval: tuple[float, float] | None

    @property
    def advice(self) -> str:
        bounds = " (95% interval {:.0%} to {:.0%})".format(*self.interval) if self.interval else ", by the confidences"
        checked = f" Right in the random sample: {self.sampled_right} of {self.sampled}." if self.sampled else ""
        if self.doubtful or self.sample:
            return f"About {self.accuracy:.0%} are right{bounds}.{checked}"
        return f"About {self.accuracy:.0%} are right{bounds}.{checked} You can stop here."


def chances(subject: Subject, doubts: Sequence[float], checked: Sequence[Proposal]) -> Array:
    """That each proposal is right."""
    return np.asarray(expit(_terms(np.array(doubts)) @ _calibrated(subject, checked)))


def assessed(
    subject: Subject, doubts: Mapping[str, float], checked: Sequence[Proposal], labelled: int
) -> dict[str, Proposal]:
    """The least confident are doubtful, until so few errors are left that the whole would reach `TARGET`."""
    ids, confidences = list(doubts), chances(subject, [*doubts.values()], checked)
    order = np.argsort(confidences, kind="stable")
    errors_left = np.cumsum(1 - confidences[order][::-1])[::-1]
    is_doubtful = (errors_left > (1 - TARGET - _MARGIN) * (len(ids) + labelled)) | (confidences[order] < _ALWAYS_ASKED)
    checks = {ids[row]: DOUBTFUL for row in order[is_doubtful]}
    sampled = [bool(one.is_right) for one in checked if one.check == SAMPLE]
    size = min(max(round(sampled.count(False) / (1 - TARGET)), _FEWEST_SAMPLED), _MOST_SAMPLED)
    # An ID is a hash, so the lowest are a fair sample.
    checks |= dict.fromkeys(sorted(doubts.keys() - checks.keys())[: max(size - len(sampled), 0)], SAMPLE)
    return {
        episode: Proposal(round(doubts[episode], 3), round(confidence, 3), checks.get(episode))
        for episode, confidence in zip(ids, confidences.tolist(), strict=True)
    }


def standing(proposals: Mapping[str, Proposal], labelled: int) -> Standing:
    """`labelled` counts the episodes that need no proposal, whether or not they had one."""
    waiting = {episode: one for episode, one in proposals.items() if one.is_right is None}
    doubtful = sorted((e for e in waiting if waiting[e].check == DOUBTFUL), key=lambda e: -waiting[e].doubt)
    sampled = [one.is_right for one in proposals.values() if one.check == SAMPLE and one.is_right is not None]
    total, confident, interval = max(labelled + len(waiting), 1), len(waiting) - len(doubtful), None
    right = sum(one.confidence for one in waiting.values())
    if sampled and (found := share(sampled, np.ones(len(sampled)))).interval:
        right = sum(waiting[episode].confidence for episode in doubtful) + confident * float(np.mean(sampled))
        low, high = (labelled + confident * bound for bound in found.interval)
        interval = low / total, (high + len(doubtful)) / total
    sample = sorted(episode for episode, one in waiting.items() if one.check == SAMPLE)
    return Standing(
        labelled, len(waiting), doubtful, sample, len(sampled), sum(sampled), (labelled + right) / total, interval
    )


def _calibrated(subject: Subject, checked: Sequence[Proposal]) -> Array:
    """A logistic regression on people's checks, which stays near the subject's own line while they are few."""
    prior = weights = np.array([subject.intercept, subject.slope])
    terms, is_right = _terms(np.array([one.doubt for one in checked])), np.array([bool(x.is_right) for x in checked])
    curvature = terms.T @ terms / 4 + np.diag(_LEEWAY**-2)  # An upper bound, so no step overshoots.
    for _ in range(100):
        slope = terms.T @ (is_right - expit(terms @ weights)) - (weights - prior) / _LEEWAY**2
        weights = weights + np.linalg.solve(curvature, slope)
    return np.array([weights[0], min(weights[1], -1)])


def _terms(doubts: Array) -> Array:
    return np.column_stack([np.ones(len(doubts)), doubts - 0.5])

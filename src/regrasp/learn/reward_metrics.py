"""The figures by which a reward model is judged."""

import numpy as np
from scipy.stats import rankdata

from regrasp.learn.encoders import Array


def pearson(first: Array, second: Array) -> float:
    """0 if either is flat: a curve that does not move follows nothing."""
    return (
        0.0 if len(first) < 2 or min(np.ptp(first), np.ptp(second)) < 1e-9 else float(np.corrcoef(first, second)[0, 1])
    )


def spearman(first: Array, second: Array) -> float:
    return pearson(rankdata(first), rankdata(second))


def auroc(scores: Array, is_positive: Array) -> float | None:
    """The chance that a positive outscores a negative; `None` without both."""
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())
    if not (positives and negatives):
        return None
    return float((rankdata(scores)[is_positive].sum() - positives * (positives + 1) / 2) / (positives * negatives))


def auroc_of(positives: Array, negatives: Array) -> float | None:
    scores = np.concatenate([positives, negatives])
    return auroc(scores, np.arange(len(scores)) < len(positives))

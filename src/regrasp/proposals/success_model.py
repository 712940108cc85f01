"""Success as reaching what the known successes reach.

A milestone is a few features of one moment of a success, or one patch of its last picture: a shapelet, drawn at
random. An attempt's shortfall is how near it ever comes, so a retry or a detour costs it nothing. Each milestone has
the weight that it earns on the known failures, so pictures count only where they show what went wrong.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, softmax

from regrasp.proposals.features import EpisodeFeatures, Pace, between
from regrasp.recovery.motion import Array

_MOMENTS, _ENDINGS, _PATCHES = 4000, 400, 200
_FEATURES_EACH, _EARLIEST_SHARE, _REACHES = 4, 0.3, (6, 16, 40)
_DRIVE_S = 0.15
_SHORTFALLS, _USUAL_LIMIT = (-1, 6), 1.6  # In the successes' own spread.
_CAUTION, _LEAST_SPREAD = 1.5, 2e-3  # A few successes understate that spread.
_SHARPNESS, _ROUNDS = 1.2, 3
_STEEPNESS = 4, 0.4  # Within the limit and beyond it: a usual attempt has succeeded, but an odd one may have too.


class SuccessModel:
    """It needs two successes and two failures. `peers` of unknown outcome show how much successes vary."""

    def __init__(
        self,
        successes: Sequence[EpisodeFeatures],
        failures: Sequence[EpisodeFeatures],
        peers: Sequence[EpisodeFeatures],
        pace: Pace,
    ) -> None:
        everyone, rng = [*successes, *failures, *peers], np.random.default_rng(0)
        self._kinds: list[_Moments | _Patches] = [_Moments(successes, everyone, pace, rng)]
        self._kinds += [_Patches(successes, rng)] if successes[0].ends is not None else []
        distances, owners = self._distances(everyone), np.concatenate([kind.owners for kind in self._kinds])
        good, bad = np.arange(len(successes)), len(successes) + np.arange(len(failures))
        # A success reaches its own milestones exactly, which says nothing.
        distances[owners, range(len(owners))] = distances[good].sum(axis=0) / (len(good) - 1)
        likely: Array = good  # Peers join only once they look like successes, because most of them may have failed.
        for _ in range(_ROUNDS):
            low, self._usual, high = np.quantile(distances[likely], [0.15, 0.5, 0.85], axis=0, method="nearest")
            self._spread = (high - low) / 2 + _CAUTION / len(likely) * distances.std(axis=0) + _LEAST_SPREAD
            shortfalls = self._shortfalls(distances)
            gaps = shortfalls[bad] - (shortfalls[good].mean(axis=0) + shortfalls[likely].mean(axis=0)) / 2
            self._weights = _weights(gaps)
            scores = (shortfalls @ self._weights).max(axis=1)
            unseen = [(shortfalls[row] @ _weights(np.delete(gaps, n, axis=0))).max() for n, row in enumerate(bad)]
            self._limit = float(_USUAL_LIMIT + (scores[good].mean() + np.mean(unseen)) / 2) / 2
            likely = np.union1d(good, np.setdiff1d(np.flatnonzero(scores < self._limit), bad))

    def shares(self, trajectories: Sequence[EpisodeFeatures]) -> Array:
        """Over a half for a success. Failures and successes count equally, however rare either is."""
        scores = (self._shortfalls(self._distances(trajectories)) @ self._weights).max(axis=1)
        return np.asarray(expit((self._limit - scores) * np.where(scores < self._limit, *_STEEPNESS)))

    def _distances(self, trajectories: Sequence[EpisodeFeatures]) -> Array:
        return np.array([np.concatenate([kind.distances(one) for kind in self._kinds]) for one in trajectories])

    def _shortfalls(self, distances: Array) -> Array:
        return np.asarray(((distances - self._usual) / self._spread).clip(*_SHORTFALLS))


class _Moments:
    """Milestones of the body and the hands. Some must hold at the very end, because a success can be undone."""

    def __init__(
        self,
        successes: Sequence[EpisodeFeatures],
        everyone: Sequence[EpisodeFeatures],
        pace: Pace,
        rng: np.random.Generator,
    ) -> None:
        self._pace = pace
        pooled, steps = np.concatenate([*map(self._steps, everyone)]), [*map(self._steps, successes)]
        self._centre, self._scale = pooled.mean(axis=0), pooled.std(axis=0) + 1e-6
        shares = np.r_[rng.uniform(_EARLIEST_SHARE, 1, _MOMENTS), np.ones(_ENDINGS)][: None if pooled.size else 0]
        self.owners = rng.integers(len(successes), size=len(shares))
        rows = [steps[n][round(share * (len(steps[n]) - 1))] for n, share in zip(self.owners, shares, strict=True)]
        values = (np.reshape(rows, (len(rows), pooled.shape[1])) - self._centre) / self._scale
        chosen = rng.random(values.shape) < _FEATURES_EACH / max(values.shape[1], 2 * _FEATURES_EACH)
        self._terms, self._constant = np.hstack([chosen, -2 * chosen * values]).T, (chosen * values**2).sum(axis=1)

    def distances(self, own: EpisodeFeatures) -> Array:
        steps = (self._steps(own) - self._centre) / self._scale
        squares = np.hstack([steps**2, steps]) @ self._terms
        nearest = np.r_[squares[:, :_MOMENTS].min(axis=0), squares[-1, _MOMENTS:]]
        return np.asarray(np.sqrt((nearest + self._constant).clip(0)))

    def _steps(self, own: EpisodeFeatures) -> Array:
        """Where it is, how it pushes, and how far it has come. The last two do not depend on where the objects lay."""
        rows = self._pace.rows(own)
        pose, hand = between(own.smoothed(own.pose), rows), between(np.hstack([own.grips, own.widths]), rows)
        before = [(np.arange(len(rows)) - reach).clip(0) for reach in _REACHES]
        drive = between(gaussian_filter1d(own.drive, _DRIVE_S * own.rate_hz, axis=0), rows)
        return np.hstack([pose, drive, hand, *hand[before[:2]], *(pose - pose[before])])


class _Patches:
    """Milestones of the last picture, where it differs from the first. Half may be met anywhere in the picture."""

    def __init__(self, successes: Sequence[EpisodeFeatures], rng: np.random.Generator) -> None:
        ends = [one.ends for one in successes if one.ends is not None]
        changes = [((last - first) ** 2).sum(axis=1, dtype=np.float64) + 1e-9 for first, last in ends]
        self.owners = rng.integers(len(ends), size=2 * _PATCHES)
        self._places = np.array([rng.choice(len(changes[n]), p=changes[n] / changes[n].sum()) for n in self.owners])
        self._patches = np.array([ends[n][1, place] for n, place in zip(self.owners, self._places, strict=True)])

    def distances(self, own: EpisodeFeatures) -> Array:
        assert own.ends is not None
        last, free, fixed = own.ends[1], self._patches[:_PATCHES], self._patches[_PATCHES:]
        squares = ((last**2).sum(axis=1)[:, None] - 2 * last @ free.T).min(axis=0) + (free**2).sum(axis=1)
        return np.asarray(
            np.r_[np.sqrt(squares.clip(0)), np.linalg.norm(last[self._places[_PATCHES:]] - fixed, axis=1)]
        )


def _weights(gaps: Array) -> Array:
    """`(milestones, failures)`. Failures differ, so each has its own, and favours what the others missed too."""
    return np.asarray(softmax(_SHARPNESS * (gaps + gaps.mean(axis=0)), axis=1).T)

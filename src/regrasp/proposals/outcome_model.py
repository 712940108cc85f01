"""Outcomes, failure modes and the moment of failure, from a few labelled attempts; and groups of like attempts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import silhouette_score

from regrasp.proposals.departure import Courses
from regrasp.proposals.features import EpisodeFeatures, Pace, Parked, between
from regrasp.proposals.success_model import SuccessModel
from regrasp.recovery.grasps import swings
from regrasp.recovery.motion import Array

FEWEST_OF_EACH = 2
_POINTS, _COMPONENTS, _TREES, _ODD_TRAITS = 12, 8, 200, 4
_MOST_GOALS, _MOST_GROUPS, _MOST_COMPARED = 30, 6, 2000
_AHEAD_STEPS = 3
_UNSURE = 0.73  # A share of success whose confidence puts the attempt in the queue.


@dataclass(frozen=True, eq=False)
class LabelledAttempt:
    """A member of a named group has a `mode`, though nobody has checked that it failed."""

    trajectory: EpisodeFeatures
    is_success: bool | None
    mode: str | None = None


@dataclass(frozen=True, eq=False)
class ProposedOutcome:
    """`traits` describe the attempt, for grouping. There is a `mode` if at least two have examples."""

    success_share: float
    mode: str | None
    mode_share: float
    traits: Array


class OutcomeModel:
    """`peers` are other episodes of the task, which show what is usual."""

    def __init__(self, attempts: Sequence[LabelledAttempt], peers: Sequence[EpisodeFeatures]) -> None:
        self._parked = Parked.among([*(one.trajectory for one in attempts), *peers])
        attempts = [replace(one, trajectory=self._parked.without(one.trajectory)) for one in attempts]
        labelled, peers = [one.trajectory for one in attempts], [*map(self._parked.without, peers)]
        everyone = [*labelled, *peers]
        self._pace = Pace.fit(everyone)
        self._widths = np.concatenate([one.widths for one in everyone]).std(axis=0) * 2 + 1e-9
        self._successes = [one.trajectory for one in attempts if one.is_success][:_MOST_GOALS]
        ends = [one.ends[1].ravel() for one in everyone if one.ends is not None]
        self._pictures = PCA(min(_COMPONENTS, len(ends)), random_state=0).fit(ends) if ends else None
        summaries = np.array([self._summary(one) for one in everyone])
        self._centre = np.median(summaries, axis=0)
        self._scale = np.abs(summaries - self._centre).mean(axis=0) + 1e-6
        self._goals = [(self._summary(one) - self._centre) / self._scale for one in self._successes]
        traits, modes = np.array([self._traits(one) for one in labelled]), np.array([x.mode or "" for x in attempts])
        good, bad = ([one.trajectory for one in attempts if one.is_success == kind] for kind in (True, False))
        is_taught = min(len(good), len(bad)) >= FEWEST_OF_EACH
        self._outcomes = SuccessModel(good, bad, peers, self._pace) if is_taught else None
        self._modes = _forest(traits[modes != ""], modes[modes != ""]) if len({*modes} - {""}) > 1 else None
        self._courses = Courses(self._successes, self._pace) if self._successes else None

    def propose(self, trajectories: Sequence[EpisodeFeatures]) -> Iterator[ProposedOutcome]:
        trajectories = [*map(self._parked.without, trajectories)]
        traits = np.array([self._traits(one) for one in trajectories])
        shares = self._outcomes.shares(trajectories) if self._outcomes else np.full(len(traits), 0.5)
        for row in np.flatnonzero(shares > _UNSURE):  # The examples cannot show a way to fail that none of them has.
            if self._courses and self._courses.has_odd_hands(trajectories[row]):
                shares[row] = _UNSURE
        modes = self._modes.predict_proba(traits) if self._modes else np.zeros((len(traits), 1))
        for own, share, votes in zip(traits, shares.tolist(), modes, strict=True):
            mode = str(self._modes.classes_[votes.argmax()]) if self._modes else None
            yield ProposedOutcome(share, mode, float(votes.max()), own)

    def failure_s(self, own: EpisodeFeatures) -> float | None:
        return self._courses.failure_s(self._parked.without(own)) if self._courses else None

    def situation(self, own: EpisodeFeatures, time_s: float) -> Array:
        """Where the robot is at one moment, and how it moves."""
        rows = self._pace.rows(own := self._parked.without(own))
        pose, rest = between(own.smoothed(own.pose), rows), np.hstack([own.grips, own.widths / self._widths, own.looks])
        path = np.column_stack([pose, between(rest, rows), self._pace.way(pose, _AHEAD_STEPS) / 2, rows * 0])
        return np.asarray(path[np.abs(rows - time_s * own.rate_hz).argmin()])

    def _summary(self, own: EpisodeFeatures) -> Array:
        """Its course, how it ended, and where and on what each gripper first and last moved."""
        hand, speed = np.column_stack([own.grips, own.widths]), own.speed(own.pose) / self._pace.brisk
        course = self._pace.course(own, np.column_stack([own.pose, hand]), _POINTS)
        parts = [course[_POINTS // 2 :].ravel(), own.pose.min(axis=0), own.pose.max(axis=0)]
        parts += [hand.min(axis=0), hand.max(axis=0), course[:, own.pose.shape[1] :].mean(axis=0)]
        parts += [np.array([speed.sum() / own.rate_hz, speed[-max(len(own) // 10, 1) :].mean()])]
        for level in own.grips.T:
            moves = list(swings(own.smoothed(level))) or [(0, len(own) - 1, 0)]
            first, last = moves[0][1], moves[-1][1]
            parts += [np.array([len(moves), moves[-1][0]]), own.pose[last], own.pose[last] - own.pose[first]]
            parts += [own.pose[-1] - own.pose[last], own.widths[last]]
        if self._pictures and own.ends is not None:
            parts.append((own.ends[1].ravel() - self._pictures.mean_) @ self._pictures.components_.T)
        return np.concatenate(parts)

    def _traits(self, own: EpisodeFeatures) -> Array:
        """Failures differ in ways that a few cannot show, so how far it is from the other successes is added."""
        summary = (self._summary(own) - self._centre) / self._scale
        others = [n for n, one in enumerate(self._successes) if one is not own]
        if len(self._successes) < 2:
            return np.asarray(summary)
        apart = np.abs(np.array(self._goals)[others] - summary)
        parts = [summary, apart.min(axis=0), np.sort(apart, axis=1)[:, -_ODD_TRAITS:].min(axis=0)]
        return np.concatenate(parts)


def alike(traits: Array) -> list[list[int]]:
    """Groups of rows, the largest first. Each begins with its most typical member."""
    traits = np.tanh((traits - np.median(traits, axis=0)) / (2 * traits.std(axis=0) + 1e-9))
    counts = range(2, min(_MOST_GROUPS, len(np.unique(traits, axis=0)) // 2) + 1)
    groups = max(
        (KMeans(count, n_init=3, random_state=0).fit_predict(traits) for count in counts),
        key=lambda own: silhouette_score(traits, own, sample_size=_MOST_COMPARED, random_state=0),
        default=np.zeros(len(traits), int),
    )
    members = (np.flatnonzero(groups == group) for group in np.unique(groups))
    ranked = (rows[cdist([traits[rows].mean(axis=0)], traits[rows])[0].argsort()].tolist() for rows in members)
    return sorted(ranked, key=len, reverse=True)


def _forest(traits: Array, classes: Array) -> ExtraTreesClassifier:
    return ExtraTreesClassifier(_TREES, class_weight="balanced", random_state=0).fit(traits, classes)

"""Phases from examples. A forest says what each step looks like, and a hidden Markov model what may follow what."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import minimum_filter1d
from sklearn.ensemble import ExtraTreesClassifier

from regrasp.formats.control import Stretch
from regrasp.proposals.features import EpisodeFeatures, Pace, between
from regrasp.proposals.timelines import TOLERANCE_S, codes_of, spans_of, stretches, usual_order
from regrasp.proposals.variations import varied
from regrasp.recovery.motion import Array

_PARTS = 4  # A phase's start, middle and end look different.
_TREES, _SPLIT_SHARE, _LEAF, _MOST_TREE_ROWS = 60, 0.1, 3, 12_000
_COPIES, _FEWEST_COPIES, _SPREAD = 48, 3, 0.25
_FEW_EXAMPLES, _LEAST_SPREAD = 5, 0.1
_JUMP, _SHORT_CUT = 1e-4, 0.01
_VOTE_FLOOR, _VOTE_WEIGHT = 0.01, 0.3  # Neighbouring steps are far from independent.


@dataclass(frozen=True, eq=False)
class Example:
    trajectory: EpisodeFeatures
    spans: Sequence[Stretch]


@dataclass(frozen=True)
class ProposedPhases:
    """`doubt`, from 0 to 1, is how far the trees and the posterior dispute them for half a second on end.

    The trees doubt a step that is unlike the examples, and the posterior a boundary that could as well lie elsewhere.
    `doubt_s` is where to look.
    """

    spans: Sequence[Stretch]
    doubt: float
    doubt_s: float


class PhaseModel:
    """`peers` are unmarked episodes of the task, which show its pace and how much its episodes differ.

    With less `effort` it has fewer trees and fewer variations of each example.
    """

    def __init__(self, examples: Sequence[Example], peers: Sequence[EpisodeFeatures], effort: float = 1) -> None:
        everyone, rng = [*(one.trajectory for one in examples), *peers], np.random.default_rng(0)
        self.names, self._pace = usual_order([one.spans for one in examples]), Pace.fit(everyone)
        codes = [codes_of(one.spans, self.names, one.trajectory.times_s) for one in examples]
        self._codes = np.unique(np.concatenate(codes))
        states = [np.searchsorted(self._codes, own) for own in codes]
        courses = [self._pace.course(one, one.pose, 20) for one in everyone]
        invention = min(_FEW_EXAMPLES / len(examples), 1)  # Many examples show for themselves where things lie.
        spread = max(_SPREAD * invention, _LEAST_SPREAD) * np.median(np.std(courses, axis=0), axis=0)
        copies = max(round(effort * _COPIES) // len(examples), _FEWEST_COPIES)
        steps = (
            step
            for one, own in zip(everyone, states, strict=False)
            for step in self._steps(one, own, [varied(one, spread, rng) for _ in range(copies - 1)])
        )
        features, classes = map(np.concatenate, zip(*steps, strict=True))
        kept = rng.permutation(len(classes))[:_MOST_TREE_ROWS]
        self._forest = ExtraTreesClassifier(
            max(round(effort * _TREES), 1), min_samples_leaf=_LEAF, max_features=_SPLIT_SHARE, random_state=0
        )
        self._forest.fit(features[kept], classes[kept])
        paced = [own[np.rint(self._pace.rows(one)).astype(int)] for one, own in zip(everyone, states, strict=False)]
        self._starts, self._moves = _transitions(paced, len(self._codes))

    def propose(self, trajectories: Sequence[EpisodeFeatures]) -> Iterator[ProposedPhases]:
        rows = [self._pace.rows(one) for one in trajectories]
        features = np.concatenate([self._pace.features(one, own) for one, own in zip(trajectories, rows, strict=True)])
        votes = np.zeros((len(features), len(self._starts)))
        votes[:, self._forest.classes_] = self._forest.predict_proba(features)
        each = np.split(votes, np.cumsum([len(own) for own in rows])[:-1])
        for one, own_rows, own in zip(trajectories, rows, each, strict=True):
            steps = np.interp(np.arange(len(one)), own_rows, np.arange(len(own_rows)))
            posterior, support = (
                between(values.reshape(len(own), -1, _PARTS).sum(axis=2), steps)
                for values in (_posterior((own + _VOTE_FLOOR) ** _VOTE_WEIGHT, self._starts, self._moves), own)
            )
            states, window = posterior.argmax(axis=1), round(TOLERANCE_S * one.rate_hz) + 1
            doubts = minimum_filter1d(1 - np.array([support, posterior])[:, np.arange(len(one)), states], window)
            spans = spans_of(self._codes[states], self.names, one.rate_hz, one.duration_s)
            yield ProposedPhases(
                spans, float(doubts.max(axis=1).mean()), float(doubts.sum(axis=0).argmax() / one.rate_hz)
            )

    def _steps(
        self, own: EpisodeFeatures, states: Array, variations: Sequence[tuple[EpisodeFeatures, Array]]
    ) -> Iterator[tuple[Array, Array]]:
        """The features and the classes of an example, and of variations of it."""
        elapsed, classes = self._pace.elapsed(own), states * _PARTS
        for first, stop in stretches(states):
            done = elapsed[first:stop] - elapsed[first]
            classes[first:stop] += (_PARTS * done / (done[-1] * 1.001 + 1e-9)).astype(int)
        for made, like in ((own, np.arange(len(own))), *variations):
            rows = self._pace.rows(made)
            yield self._pace.features(made, rows), classes[like[np.rint(rows).astype(int)]]


def _transitions(examples: Sequence[Array], count: int) -> tuple[Array, Array]:
    """The chance of starting in each part of each state, and of going from one to another.

    Phases follow as in the examples. One may be skipped, and any may be taken up again, which is how a retry goes.
    """
    follows, starts, steps, visits = np.zeros((count, count)), np.zeros(count), np.ones(count), np.zeros(count)
    for states in examples:
        order = [states[first] for first, _ in stretches(states)]
        starts[order[0]] += 1 / len(examples)
        steps += np.bincount(states, minlength=count)
        visits += np.bincount(order, minlength=count)
        for before, after in pairwise(order):
            follows[before, after] += 1
    follows /= follows.sum(axis=1, keepdims=True).clip(1)
    moves = np.full((count * _PARTS, count * _PARTS), _JUMP / 100)
    moves[:, ::_PARTS] = _JUMP
    moves[np.repeat(~follows.any(axis=1), _PARTS)] *= _SHORT_CUT  # What comes last seldom comes before a retry.
    for state, leave in enumerate((_PARTS * visits.clip(1) / steps).clip(max=0.5)):
        first, last = state * _PARTS, (state + 1) * _PARTS - 1
        moves[first : last + 1, first : last + 1] = _SHORT_CUT
        moves[first:last, ::_PARTS] += _SHORT_CUT * follows[state]
        moves[last, ::_PARTS] += leave * (follows[state] + 2 * _SHORT_CUT * follows[state] @ follows)
        moves[range(first, last), range(first + 1, last + 1)] = leave
    np.fill_diagonal(moves, 0)
    np.fill_diagonal(moves, 1 - moves.sum(axis=1))
    return np.repeat(starts, _PARTS) + _SHORT_CUT, moves


def _posterior(evidence: Array, starts: Array, moves: Array) -> Array:
    """By the forward and backward passes. An episode may end in any state, as one that fails half way does."""
    forward, backward, belief = np.empty_like(evidence), np.ones_like(evidence), starts
    for step, own in enumerate(evidence):
        forward[step] = belief * own / (belief @ own)
        belief = forward[step] @ moves
    for step in range(len(evidence) - 1, 0, -1):
        backward[step - 1] = moves @ (backward[step] * evidence[step] / (backward[step] @ evidence[step]))
    return np.asarray(forward * backward / (forward * backward).sum(axis=1, keepdims=True))

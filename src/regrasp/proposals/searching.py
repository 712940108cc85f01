"""Ranking frames by a sentence, by a frame, and by marks of yes and no; and finding tasks that the pictures belie."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.model.errors import RegraspError
from regrasp.proposals.frame_index import Array, FrameIndex

_EDGE = re.compile(r"\s*(?:it\s+)?(?:(starts?|begins?)|ends?|finish(?:es)?)\s+(?:with\s+)?(?=\S)", re.IGNORECASE)
_KERNEL_WIDTH, _MARK_NOISE, _SENTENCE_BESIDE_A_YES = 0.5, 0.05, 0.3
_BETTER_FIT, _WORSE_THAN_PEERS, _FEWEST_PEERS = 0.03, 0.04, 5


@dataclass(frozen=True)
class FoundMoment:
    """`name` is what commands call the episode. Scores run from about 0 for a usual frame to 1 for a good match."""

    episode: str
    name: str
    time_s: float
    score: float


@dataclass(frozen=True)
class TaskMisfit:
    """Its pictures `fit` its task's sentence less than `expected`, which is how a `better` one or its peers fit."""

    episode: str
    task: str
    fit: float
    expected: float
    better: str | None


def parse_moment(text: str) -> tuple[str, float]:
    episode, _, time_s = text.rpartition("@")
    if not episode or not re.fullmatch(r"\d{1,9}(\.\d*)?", time_s.strip()):
        raise RegraspError(f"{text!r} is no moment. Write an episode and a time in seconds, as in 3@4.5.")
    return episode.strip(), float(time_s)


def split_edge(sentence: str) -> tuple[str, bool | None]:
    """The rest of a sentence that begins with "starts" or "ends", and whether it is about the start."""
    match = _EDGE.match(sentence)
    return (sentence[match.end() :], bool(match[1])) if match else (sentence, None)


def score_frames(
    index: FrameIndex, query: Array | None, yes: Sequence[Array], no: Sequence[Array]
) -> tuple[Array, Array]:
    """A Gaussian process: the query's fit is its mean, and each mark pulls the frames that are like it.

    The first scores say how many episodes match. The second order them, and there a yes outweighs the sentence.
    """
    marked, scores = np.array([*yes, *no]), np.zeros(len(index.embeddings))
    expected = np.zeros(len(marked))
    if query is not None:
        fits = index.embeddings @ query
        usual, span = np.median(fits), max(fits.max() - np.median(fits), 1e-6)
        scores, expected = (fits - usual) / span, (marked.reshape(-1, len(query)) @ query - usual) / span
    if not len(marked):
        return scores, scores
    centre, trust = index.embeddings.mean(axis=0), np.array([1, _SENTENCE_BESIDE_A_YES if yes else 1])
    weights = np.linalg.solve(
        _likeness(marked, marked, centre) + _MARK_NOISE * np.eye(len(marked)),
        np.repeat([1.5, -0.5], [len(yes), len(no)])[:, None] - np.outer(expected, trust),
    )
    matching, ranking = (np.outer(scores, trust) + _likeness(index.embeddings, marked, centre) @ weights).T
    return matching, ranking


def best_rows(index: FrameIndex, scores: Array, is_start: bool | None) -> Array:
    """Each episode's best frame, or its first or last, with the best episode first."""
    order = scores if is_start is None else -index.times_s if is_start else index.times_s
    rows = np.lexsort((order, index.owners))[np.cumsum(np.bincount(index.owners)) - 1]
    return np.asarray(rows[np.argsort(-scores[rows], kind="stable")])


def misfits(index: FrameIndex, tasks: Mapping[str, str], sentences: Mapping[str, Array]) -> Iterator[TaskMisfit]:
    """`tasks` has each episode's sentence."""
    names, starts = list(sentences), np.flatnonzero(np.diff(index.owners, prepend=-1))
    fits = np.maximum.reduceat(index.embeddings @ np.array([*sentences.values()]).T, starts)
    own = np.array([names.index(tasks[episode]) for episode in index.ids])
    peers = [fits[own == number, number] for number in range(len(names))]
    usual = np.array([np.median(one) if len(one) else np.inf for one in peers])
    for episode, number, row in zip(index.ids, own.tolist(), fits, strict=True):
        fit, best = float(row[number]), int(row.argmax())
        is_like_theirs = row[best] > usual[best] - _WORSE_THAN_PEERS
        # A vague sentence fits all its episodes worse than another does, which says nothing of any one of them.
        is_odd = len(peers[number]) < _FEWEST_PEERS or usual[number] - fit > _WORSE_THAN_PEERS / 2
        if row[best] - fit > _BETTER_FIT and is_like_theirs and is_odd:
            yield TaskMisfit(episode, names[number], round(fit, 3), round(float(row[best]), 3), names[best])
        elif len(peers[number]) >= _FEWEST_PEERS and usual[number] - fit > _WORSE_THAN_PEERS:
            yield TaskMisfit(episode, names[number], round(fit, 3), round(float(usual[number]), 3), None)


def _likeness(one: Array, other: Array, centre: Array) -> Array:
    one, other = ((x - centre) / np.linalg.norm(x - centre, axis=1, keepdims=True).clip(1e-6) for x in (one, other))
    return np.asarray(np.exp((one @ other.T - 1) / _KERNEL_WIDTH))

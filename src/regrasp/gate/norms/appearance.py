"""What each camera usually shows, and votes among the peers on whether an episode shows it another way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import middle
from regrasp.engine.caches import job_cache
from regrasp.gate import constants as const
from regrasp.gate.imaging import blur, pool, unit
from regrasp.gate.measurement import Array, Looks, Measurement
from regrasp.gate.profile.hints import is_declared_fixed
from regrasp.gate.reference import Peers, thinned
from regrasp.gate.score import Spread


@dataclass(frozen=True)
class Vote:
    """Median likenesses to the peers that voted for the other way, and the first of them."""

    as_it_is: float
    other_way: float
    witness: str


def layout(looks: Looks, rows: int = 1, columns: int = 1) -> Array:
    """Where things are in the picture, as a unit vector. A step of -1 flips it along that axis."""
    return np.concatenate([part[::rows, ::columns].ravel() for part in _layout_parts(looks)])


@job_cache(16)  # Every check of an episode's cameras asks for them.
def _layout_parts(looks: Looks) -> list[Array]:
    grey = looks.background @ np.full(3, 1 / 3, np.float32)
    parts = (
        pool(grey, 4),
        pool(blur(grey, 1.0) - blur(grey, 4.0), 2),
        pool(looks.opening, 4),
        np.sqrt(blur(looks.life, 0.7)),
    )
    return [unit(part).reshape(part.shape) / np.float32(len(parts) ** 0.5) for part in parts]


def warmth(looks: Looks) -> Array:
    """Where the picture is redder than it is elsewhere; shorter than 1 for a grey scene. White balance cancels."""
    colours = pool(np.moveaxis(looks.background, 2, 0), 4)
    warm, grey = (colours[0] - colours[2]).ravel(), colours.mean(axis=0).ravel()
    warm = warm - grey * (warm @ grey) / max(float(grey @ grey), 1e-6)
    return np.asarray(warm / np.sqrt(warm @ warm + len(warm) * const.GREY_WARMTH**2))


def hues(looks: Looks) -> Array:
    return np.asarray(np.sqrt(looks.hues / (looks.hues.sum() + 0.1)))


def _usual_likeness(vectors: Array, quantile: float) -> float:
    if len(vectors) < 2:
        return 0.0
    return float(np.quantile((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)], quantile))


class Appearance:
    """One camera in a sample of the peers. `likeness` is how alike two of its episodes usually look."""

    def __init__(self, peers: Peers, camera: str) -> None:
        shown = [(m.id, looks) for m in peers.measurements if (looks := m.looks(camera))]
        shown = thinned(shown, const.FITTED_EPISODES)
        self.ids, self.looks = np.array([episode for episode, _ in shown]), [looks for _, looks in shown]
        self.is_enough = len(shown) >= const.FEWEST_IN_A_GROUP
        self.layouts, self.warmths, self.hues = (
            np.array([describe(looks) for looks in self.looks]) for describe in (layout, warmth, hues)
        )
        self.likeness = _usual_likeness(self.layouts, 0.5)
        # Of the more alike pairs, so that a few other rooms do not lower the bar.
        self.hue_likeness = _usual_likeness(self.hues, 0.7)
        self.colour_likeness = (_usual_likeness(self.warmths, 0.7) + self.hue_likeness) / 2
        # A riding camera sees its one scene from many sides, but in the same colours.
        self.has_one_scene = self.likeness >= const.ONE_SCENE or self.hue_likeness >= const.ONE_PALETTE
        is_steady = bool(shown and np.median([looks.steadiness for looks in self.looks]) >= const.FIXED_STEADINESS)
        self.is_fixed = is_steady if (declared := is_declared_fixed(peers.specs.get(camera))) is None else declared
        # What most episodes show, not the average: where the scene varies, no part of it is missed.
        self.life = np.quantile([looks.life.astype(np.float32) for looks in self.looks] or np.zeros(1), 0.35, axis=0)
        self.drift = Spread.of([float(np.hypot(looks.drift[0], looks.drift[1])) for looks in self.looks] or [0])

    def is_usual_scene(self, looks: Looks) -> bool:
        """Another room is brighter, plainer or bluer by right."""
        least = const.SETTLED_SHARE * self.likeness - const.LIKENESS_MARGIN * (not self.is_fixed)
        return self.has_one_scene and middle(self.layouts @ layout(looks)) > least

    def vote(self, measured: Measurement, as_it_is: Array, other_way: Array, margin: float) -> Vote | None:
        """The arrays hold its likeness to each peer. A tie goes to the way of the earlier episodes."""
        is_itself = self.ids == measured.id
        against, supporting = other_way - as_it_is > margin, (as_it_is - other_way > margin) | is_itself
        against &= ~is_itself
        if not self.is_enough or against.sum() < max(const.SETUP_SHARE * len(self.ids), 2):
            return None
        if (against.sum(), -against.argmax()) < (supporting.sum(), -supporting.argmax()):
            return None
        medians = (float(np.median(likeness[against])) for likeness in (as_it_is, other_way))
        return Vote(next(medians), next(medians), str(self.ids[np.where(against, other_way, -np.inf).argmax()]))


def look_alike(own: Sequence[Measurement], others: Sequence[Measurement]) -> bool:
    """Whether every camera shows things, and their motion, about as near to the others' places as those are apart."""
    for camera in own[0].cameras:
        ours, theirs = (np.array([layout(looks) for m in side if (looks := m.looks(camera))]) for side in (own, others))
        if not len(ours) or len(theirs) < const.FEWEST_IN_A_GROUP:
            return False
        nearest = np.sort(1 - theirs @ theirs.T, axis=1)[:, 1]
        if np.median((1 - ours @ theirs.T).min(axis=1)) > 2 * np.quantile(nearest, const.WIDE_QUANTILE):
            return False
    return True

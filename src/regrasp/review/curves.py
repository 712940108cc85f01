"""The labels of an episode that are drawn as curves, and the reward that they would give."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regrasp.catalog.recorded import TAKEOVER
from regrasp.formats.control import REASON, Stretch
from regrasp.recovery.rewards import EpisodeEvents, RewardRecipe, frame_rewards
from regrasp.review.index import ListedEpisode, VersionOrigin
from regrasp.store.annotations import EVENTS, RECORDED, Label

_MOST_POINTS = 2000


class SourcedLabel(NamedTuple):
    set_name: str
    version: VersionOrigin
    label: Label


@dataclass(frozen=True)
class LabelCurve:
    """Numbers that a `set` gives either to `frames` or to `times_s`."""

    name: str
    set: str
    values: Sequence[float]
    times_s: Sequence[float] | None = None
    frames: Sequence[float] | None = None


def is_point(label: Label, key: str) -> bool:
    """A number on a frame, and progress at a span's end, are points of a curve."""
    return isinstance(label.values[key], int | float) and (label.frame is not None or key == "progress")


def label_curves(labels: list[SourcedLabel]) -> list[LabelCurve]:
    samples: dict[tuple[str, str, str], list[tuple[float, float]]] = defaultdict(list)
    for name, _, label in (one for one in labels if not one.label.is_whole):
        for key in (key for key in label.values if is_point(label, key)):
            by, place = ("times_s", label.end_s) if label.frame is None else ("frames", label.frame)
            samples[name, key, by].append((place or 0, float(label.values[key])))
    return [
        LabelCurve(key, name, [value for _, value in kept], **{by: [place for place, _ in kept]})
        for (name, key, by), own in samples.items()
        for kept in [sorted(own)[:: -(-len(own) // _MOST_POINTS)]]
    ]


def reward_curves(episode: ListedEpisode, labels: list[SourcedLabel]) -> list[LabelCurve]:
    """What a release with `--reward sparse,rlif` would give, from the outcome and the takeovers."""
    spans = {
        Stretch(label.start_s, label.end_s, None)
        for name, _, label in labels
        if name == RECORDED and TAKEOVER in label.values and label.start_s is not None and label.end_s is not None
    }
    for name, _, label in labels:
        start_s, end_s = label.start_s, label.end_s
        if name in (RECORDED, EVENTS) or REASON not in label.values or start_s is None or end_s is None:
            continue
        if not any(span.start_s < end_s and start_s < span.end_s for span in spans):  # Else it only gives a reason.
            spans.add(Stretch(start_s, end_s, None))
    frames, duration_s, outcome = (episode.facts.get(key) for key in ("frames", "duration_s", "outcome"))
    if not (frames and duration_s and (outcome or spans)):
        return []
    times_s = np.linspace(0, duration_s, min(frames, _MOST_POINTS), endpoint=False, dtype=np.float64)
    events = EpisodeEvents(duration_s, outcome, episode.facts.get("ended_by"), list(spans))
    reward = frame_rewards(events, times_s, RewardRecipe.parse("sparse,rlif")).reward
    meaning = "+1 at a success" + ", -1 at a takeover" * bool(spans)
    return [LabelCurve("reward", meaning, reward.tolist(), times_s.round(4).tolist())]

"""The pages of `reward eval` and `advantage`: figures, and curves under the frames that they describe."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, TypeVar

import numpy as np

from regrasp.formats.control import Stretch
from regrasp.learn.results import AdvantageLabelling, RewardEvaluation
from regrasp.learn.reward_evaluation import ScoredVideo
from regrasp.learn.videos import Video
from regrasp.reports.figures import figure
from regrasp.reports.learning_text import (
    LEROBOT_SCORES,
    controls_verdict,
    lerobot_score_rows,
    reward_rows,
    rules_verdict,
    value_sentences,
)
from regrasp.reports.moments import frames_at
from regrasp.reports.pages import write_page
from regrasp.reports.plots import Array, Plot, Series, line_plot
from regrasp.store.episode_titles import titles_of
from regrasp.store.store import Snapshot

_MOST_EPISODES, _FEWEST_EPISODES, _FRAMES, _MOST_TASKS = 36, 12, 7, 200
_Shown = TypeVar("_Shown")


@dataclass(frozen=True, eq=False)
class ValueCurve:
    episode: str
    task: str
    failed: bool | None
    times_s: Array
    values: Array
    takeovers: Sequence[Stretch]


@dataclass(frozen=True)
class _EpisodeCard:
    episode: str
    task: str
    outcome: str
    moments_s: list[float]
    plot: Plot
    maps: Mapping[str, list[list[float]]]


def write_reward_report(
    snapshot: Snapshot, found: RewardEvaluation, scored: Sequence[ScoredVideo], camera: str, location: str
) -> None:
    """`camera` is the model's first. The highest-paid failures come first, because there a reward is cheated."""
    cards, ranked = [], sorted(scored, key=lambda one: -one.scores.progress[-1] * one.video.has_failed)
    for one in _varied(ranked, lambda one: (one.video.task, one.grade)):
        scores, times_s = one.scores, one.video.times_s
        progress, success = scores.progress.astype(float), scores.success.astype(float)
        edges = [(progress + side * scores.progress_sd).clip(0, 1) for side in (-1, 1)]
        lines = [
            Series("progress", times_s, progress),
            Series("probability of success", times_s, success, "compare"),
            *(Series("one deviation", times_s, edge, "context") for edge in edges),
        ]
        maps = {name: own[0] for name in ("attention", "doubt") if (own := getattr(scores, name)) is not None}
        plot = line_plot("", lines, levels={"": 0, "done": 1})
        cards.append(_card(one.video, one.grade or "no outcome", plot, **maps))
    texts = {"rows": reward_rows(found), "verdict": controls_verdict(found), "against_rules": rules_verdict(found)}
    texts |= {"lerobot_rows": lerobot_score_rows(found["lerobot_scores"]), "lerobot_title": LEROBOT_SCORES}
    _write(snapshot, "reward.html", location, found, cards, len(scored), camera, **texts)


def write_advantage_report(
    snapshot: Snapshot, found: AdvantageLabelling, curves: Sequence[ValueCurve], location: str
) -> None:
    cards = []
    for one in _varied(curves, lambda one: (one.task, one.failed, bool(one.takeovers))):
        lines = [Series("value", one.times_s, one.values)]
        for span in one.takeovers:
            inside = (one.times_s >= span.start_s) & (one.times_s < span.end_s)
            lines.append(Series("a person in control", one.times_s[inside], one.values[inside], "compare"))
        outcome = {True: "failure", False: "success", None: "no outcome"}[one.failed]
        cards.append(_card(one, outcome, line_plot("", lines, levels={"done": 0})))
    _write(snapshot, "advantage.html", location, found, cards, len(curves), sentences=list(value_sentences(found)))


def _varied(curves: Sequence[_Shown], kind: Callable[[_Shown], Hashable]) -> list[_Shown]:
    """One of each kind before a second of any."""
    kinds = defaultdict(list)
    for one in curves:
        kinds[kind(one)].append(one)
    taken = [one for one in chain(*zip_longest(*kinds.values())) if one is not None]
    return taken[: min(max(len(kinds), _FEWEST_EPISODES), _MOST_EPISODES)]


def _card(one: Video | ValueCurve, outcome: str, plot: Plot, **maps: Array) -> _EpisodeCard:
    moments_s = np.linspace(one.times_s[0], one.times_s[-1], _FRAMES).tolist()
    grids = {
        name: own.reshape(round(len(own) ** 0.5), -1).astype(float).round(2).tolist() for name, own in maps.items()
    }
    return _EpisodeCard(one.episode, one.task, outcome, moments_s, plot, grids)


def _write(
    snapshot: Snapshot,
    template: str,
    location: str,
    found: RewardEvaluation | AdvantageLabelling,
    cards: list[_EpisodeCard],
    total: int,
    camera: str | None = None,
    **texts: Any,
) -> None:
    frames = frames_at(snapshot, ((card.episode, time_s) for card in cards for time_s in card.moments_s), camera)
    cards.sort(key=lambda card: (card.task, card.outcome))
    values = {"found": found, "tasks": found["tasks"][:_MOST_TASKS], "cards": cards, "frames": frames, "total": total}
    texts["titles"] = titles_of(snapshot, [card.episode for card in cards])
    write_page(location, template, snapshot.location, {"fixed": lambda value: figure(value, 2)}, **values, **texts)

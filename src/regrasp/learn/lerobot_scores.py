"""Judging the progress that LeRobot's reward models gave, by the figures that judge ours."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lerobot_scores import Curve, read_progress
from regrasp.catalog.recorded import Happenings, during, read_happenings
from regrasp.formats.control import Stretch
from regrasp.learn.encoders import Array
from regrasp.learn.episodes import reaches_its_goal
from regrasp.learn.results import LeRobotScoreFigures
from regrasp.learn.reward_evaluation import JudgedVideo, curve_figures
from regrasp.learn.videos import Video
from regrasp.store.annotations import read_trims
from regrasp.store.store import Snapshot


@dataclass(frozen=True, eq=False)
class _Progress(JudgedVideo):
    values: Array


def judge_lerobot_scores(snapshot: Snapshot, episodes: EpisodeTable) -> list[LeRobotScoreFigures]:
    """One for each signal of progress that any of these episodes has. No picture is read."""
    found: list[LeRobotScoreFigures] = []
    for name, curves in read_progress(snapshot, episodes.ids).items():
        if own := list(_within_trims(snapshot, episodes.take(episodes.mask_of(curves)), curves)):
            found.append({"name": name, "episodes": len(own), "figures": curve_figures(own, attrgetter("values"))})
    return found


def _within_trims(snapshot: Snapshot, episodes: EpisodeTable, curves: Mapping[str, Curve]) -> Iterator[_Progress]:
    happenings, trims = read_happenings(snapshot, episodes.ids), read_trims(snapshot, episodes.ids)
    columns = map(episodes.values, ("id", "task", "outcome", "rate_hz"))
    for episode, task, outcome, rate_hz, is_reached in zip(*columns, reaches_its_goal(episodes), strict=True):
        (frames, values), trim = curves[episode], trims.get(episode)
        kept = during(
            frames / rate_hz, [Stretch(trim.start_s or 0, trim.end_s or np.inf) if trim else Stretch(0, np.inf)]
        )
        is_shown = bool(is_reached) and not happenings.get(episode, Happenings()).takeovers
        if kept.any():
            yield _Progress(
                Video(episode, task or "", frames[kept] / rate_hz, np.zeros(0), outcome, is_shown), values[kept]
            )

"""A reward model's scores as labels, with a reason for review where they disagree with people.

An episode gets `final_progress`, `success_probability`, `predicted_outcome` (`success`, `failure` or `unsure`),
`instruction_fit`, `uncertainty`, `stalls`, `setbacks`, and a `rank`, where 1 is the best of its task among those
labelled together. Each frame that was looked at gets `progress` and `progress_sd`.

Spans:
    stall: The task is unfinished, and progress stays within 0.08 for a quarter of a demonstration's time.
    setback: Progress falls by 0.15 or more. Neither this nor a stall is marked after an `instruction_mismatch`.
    stage, stage_completion: Each phase of a task that was trained with phases.

A `review_reason`, which comes with a `review_message`:
    outcome_disagreement: The detector is sure, and the outcome says otherwise.
    ranking_disagreement: A person ranked two episodes, and the model clearly has them the other way.
    instruction_mismatch: `instruction_fit` is under 0.25, or the video is unlike all that the model saw.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.learn.curves import setbacks, stalls
from regrasp.learn.results import ScoreSummary
from regrasp.learn.reward_model import FITS, RewardModel
from regrasp.learn.scores import Scores
from regrasp.learn.videos import Video, rows_at
from regrasp.model.episode import Episode
from regrasp.store import annotations
from regrasp.store.annotations import Label
from regrasp.store.opinions import Ranking

_CLEARLY_WORSE = 0.2
_OUTCOMES = {True: "success", False: "failure", None: "unsure"}


@dataclass(frozen=True)
class ScoredEpisode:
    """`parts` are the labels of its frames and spans."""

    episode: str
    task: str
    summary: ScoreSummary
    parts: list[Label]

    @property
    def merit(self) -> float:
        return (self.summary["final_progress"] + self.summary["success_probability"]) / 2

    def ask_for_review(self, reason: str, message: str) -> None:
        """The first reason stands."""
        self.summary.setdefault("review_reason", reason)
        self.summary.setdefault("review_message", message)

    def labels(self) -> list[Label]:
        return annotations.merged([], [Label(self.episode, self.summary), *self.parts])


def score_episode(model: RewardModel, video: Video, episode: Episode) -> ScoredEpisode:
    scores, trained = model.score(video.embeddings, video.task), model.tasks.get(video.task)
    parts = list(_parts(video, episode, scores, (trained and trained.duration_s) or episode.duration_s))
    summary = ScoreSummary(
        final_progress=_rounded(scores.progress[-1]),
        success_probability=(chance := _rounded(scores.success[-1])),
        predicted_outcome=_OUTCOMES[scores.succeeded],
        instruction_fit=_rounded(scores.fit[-1]),
        uncertainty=_rounded(scores.progress_sd[-1]),
        stalls=sum("stall" in label.values for label in parts),
        setbacks=sum("setback" in label.values for label in parts),
        rank=1,
    )
    scored = ScoredEpisode(video.episode, video.task, summary, parts)
    if not scores.is_familiar:
        scored.ask_for_review("instruction_mismatch", "The video is unlike all that the model was trained on.")
    if scores.fit[-1] < FITS:
        scored.ask_for_review("instruction_mismatch", "The video does not seem to show its instruction.")
    if video.outcome and scores.succeeded not in (None, video.outcome == "success"):
        message = f"It is labelled {video.outcome}; the model gives success a probability of {chance:.2f}."
        scored.ask_for_review("outcome_disagreement", message)
    return scored


def compare_episodes(scored: Sequence[ScoredEpisode], rankings: Iterable[Ranking]) -> None:
    """Rank each task's episodes, and ask for a review of the pairs that a person ranked the other way round."""
    ranked = Counter[str]()
    for own in sorted(scored, key=lambda own: -own.merit):
        ranked[own.task] += 1
        own.summary["rank"] = ranked[own.task]
    by_id = {own.episode: own for own in scored}
    for one in rankings:
        better, worse = by_id.get(one.better), by_id.get(one.worse)
        if better and worse and not one.is_tie and worse.merit - better.merit > _CLEARLY_WORSE:
            message = f"A person ranked {one.better[:13]} above {one.worse[:13]}; the model scores it clearly lower."
            better.ask_for_review("ranking_disagreement", message)
            worse.ask_for_review("ranking_disagreement", message)


def _parts(video: Video, episode: Episode, scores: Scores, usual_s: float) -> Iterator[Label]:
    name, times_s = video.episode, video.times_s.clip(0, episode.duration_s)
    frames = rows_at(episode.lead.times_s, video.times_s).tolist()
    for frame, value, spread in zip(frames, scores.progress, scores.progress_sd, strict=True):
        yield Label(name, {"progress": _rounded(value), "progress_sd": _rounded(spread)}, frame=frame)
    marks: list[tuple[int, int, dict[str, float]]]
    marks = [(first, last, {"stall": True}) for first, last in stalls(times_s, scores.progress, usual_s)]
    marks += [(first, last, {"setback": _rounded(fall)}) for first, last, fall in setbacks(scores.progress)]
    is_understood = scores.is_familiar and scores.fit[-1] >= FITS  # Else a flat curve says nothing of the robot.
    for first, last, values in marks:
        if is_understood and times_s[first] < times_s[last]:
            yield Label(name, values, float(times_s[first]), float(times_s[last]))
    for stage in (stage for stage in video.stages if stage.number <= scores.stages.shape[1]):
        # The frame after the span's end, which is exclusive, shows what came of it.
        row = min(int(np.searchsorted(times_s, stage.end_s)) + 1, len(times_s) - 1)
        done = _rounded(scores.stages[row, stage.number - 1])
        yield Label(name, {"stage": stage.number, "stage_completion": done}, stage.start_s, stage.end_s)


def _rounded(value: float) -> float:
    return round(float(value), 4)

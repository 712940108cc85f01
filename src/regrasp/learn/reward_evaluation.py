"""Judging a reward model on videos that it never saw, beside controls that a frame counter would fail."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypedDict

import numpy as np

from regrasp.learn.calibration import verdict
from regrasp.learn.encoders import Array
from regrasp.learn.ensemble import Prediction
from regrasp.learn.episodes import EpisodeReader
from regrasp.learn.results import RewardJudgement
from regrasp.learn.reward_metrics import auroc, pearson, spearman
from regrasp.learn.reward_model import RewardModel, Scores
from regrasp.learn.videos import GRADES, Video
from regrasp.learn.wordings import decoys_for, reworded
from regrasp.model.progress import Progress

MOST_RISE, LEAST_FALL = 0.1, 0.5
"""The controls hold if a still video rises by less, and a rewound one loses at least this share of its rise."""
_MOST_INSTRUCTIONS, _FEWEST_INSTRUCTIONS, _WORDINGS = 50, 5, 4
_RELIABILITY_BINS = 5
_STILLS, _STILLS_PER_TASK = 30, 5


@dataclass(frozen=True, eq=False)
class ScoredVideo:
    """A video's scores under its own instruction, and for a demonstration its progress when played there and back."""

    video: Video
    prediction: Prediction
    scores: Scores
    rewound: Array | None

    @property
    def grade(self) -> str | None:
        return self.video.grade


class CurveFigures(TypedDict):
    """`docs/rewards.md` explains each. `final_progress` is by grade."""

    pearson_r: float | None
    spearman_rho: float | None
    rollout_order: float | None
    reward_gap: float | None
    reward_gap_rescaled: float | None
    progress_auroc: float | None
    final_progress: dict[str, float | None]


class _UnlearnedFigures(CurveFigures):
    still_flatness: float | None


@dataclass(frozen=True)
class Confusion:
    """`final_progress` is `(videos, instructions)`; the other figures sum it up."""

    videos: list[str]
    instructions: list[str]
    final_progress: list[list[float]]
    top1: float | None
    top1_per_video: float | None
    wrong_final: float | None
    wrong_r: float | None


def score_videos(
    model: RewardModel, reader: EpisodeReader, workers: int | None, progress: Progress
) -> tuple[list[ScoredVideo], list[Video]]:
    """Every video's scores, and a few videos of each task held still, as a control."""
    scored, stills, counts = [], list[Video](), Counter[str]()
    each = min(max(_STILLS // len(reader.episodes.tally("task")), 1), _STILLS_PER_TASK)
    for video, episode in reader.videos(workers, progress):
        scored.append(_score_video(model, video))
        if len(stills) < _STILLS and counts[video.task] < each:
            counts[video.task] += 1
            stills.append(reader.still(video, episode))
    return scored, stills


def _score_video(model: RewardModel, video: Video) -> ScoredVideo:
    prediction, rows = model.ensemble.read(video.embeddings), np.arange(len(video))
    rewound = model.score(video.replayed([*rows, *rows[-2::-1]])).progress if video.is_demonstration else None
    return ScoredVideo(video, prediction, model.under(prediction, video.task), rewound)


def evaluate(
    model: RewardModel, scored: Sequence[ScoredVideo], stills: Sequence[Video], wordings: Mapping[str, Sequence[str]]
) -> RewardJudgement:
    """Each figure is a mean over a task's videos and then over tasks, and `None` if no video can give it."""
    demonstrations = [one for one in scored if one.video.is_demonstration]
    tasks = sorted({one.video.task for one in scored})
    confusion = _confusion(model, demonstrations)
    rises = [_rise(model.score(still).progress) for still in stills]
    rhos = [
        _over_wordings(model, [one for one in demonstrations if one.video.task == task], wordings) for task in tasks
    ]
    flatness = 1 - float(np.mean(rises)) if rises else None
    figures = {
        **_curve_figures(scored, lambda one: one.scores.progress),
        "wordings_rho": _mean(np.mean(own) for own in rhos if own),
        "wordings_variance": _mean(np.var(own) for own in rhos if own),
        "instruction_top1": confusion.top1,
        "instruction_top1_per_video": confusion.top1_per_video,
        **_success_figures([one for one in scored if one.grade in GRADES]),
        "still_flatness": flatness,
    }
    failed = [one for one in scored if one.grade == "failure"]
    rewinds = [(one.rewound, len(one.video) - 1) for one in demonstrations if one.rewound is not None]
    controls = {
        "no_learning": _unlearned(scored, stills, partial(_distance_from_start, model.frames.scene_width)),
        "no_learning_path": _unlearned(scored, stills, _path_from_start),
        "right_instruction_final": _over_tasks(demonstrations, lambda one: one.scores.progress[-1]),
        "wrong_instruction_final": confusion.wrong_final,
        "wrong_instruction_r": confusion.wrong_r,
        "failed_final": _over_tasks(failed, lambda one: one.scores.progress[-1]),
        "failed_r": _over_tasks(failed, lambda one: pearson(one.scores.progress, one.video.times_s)),
        "still_worst_rise": max(rises, default=None),
        "rewind_falls": _mean(curve[-1] < curve[turn] for curve, turn in rewinds),
        "rewind_fall": _ratio(*(_mean(curve[turn] - curve[end] for curve, turn in rewinds) for end in (-1, 0))),
        "length_auroc": _success_auroc(scored, lambda one: -float(np.ptp(one.video.times_s))),
    }
    fall = controls["rewind_fall"]
    holds = None if flatness is None else 1 - flatness < MOST_RISE and isinstance(fall, float) and fall >= LEAST_FALL
    by_task = [
        {"task": task, "episodes": len(own), **_curve_figures(own, lambda one: one.scores.progress)}
        | {"success_auroc": _success_auroc(own, lambda one: one.scores.success[-1])}
        for task in tasks
        if (own := [one for one in scored if one.video.task == task])
    ]
    matrix = {key: getattr(confusion, key) for key in ("videos", "instructions", "final_progress")}
    return {"figures": figures, "controls": controls, "controls_hold": holds, "tasks": by_task, "confusion": matrix}


def _curve_figures(scored: Sequence[ScoredVideo], curve_of: Callable[[ScoredVideo], Array]) -> CurveFigures:
    curve = cache(curve_of)
    demonstrations, finals = [one for one in scored if one.video.is_demonstration], defaultdict(list)
    for one in (one for one in scored if one.grade in GRADES):
        finals[one.video.task, one.grade].append(float(curve(one)[-1]))
    tasks = sorted({task for task, _ in finals})
    ladders = [np.array([np.mean(finals[key]) for grade in GRADES if (key := (t, grade)) in finals]) for t in tasks]
    ladders = [ladder for ladder in ladders if len(ladder) > 1]
    return {
        "pearson_r": _over_tasks(demonstrations, lambda one: pearson(curve(one), one.video.times_s)),
        "spearman_rho": _over_tasks(demonstrations, lambda one: spearman(curve(one), one.video.times_s)),
        "rollout_order": _mean(spearman(ladder, np.arange(len(ladder))) for ladder in ladders),
        "reward_gap": _mean(np.diff(ladder).mean() for ladder in ladders),
        "reward_gap_rescaled": _mean(np.diff(ladder).mean() / (np.ptp(ladder) or 1) for ladder in ladders),
        "progress_auroc": _success_auroc(scored, lambda one: curve(one)[-1]),
        "final_progress": {
            grade: _mean(np.mean(finals[task, grade]) for task in tasks if (task, grade) in finals) for grade in GRADES
        },
    }


def _success_figures(graded: Sequence[ScoredVideo]) -> dict[str, float | None]:
    chances = np.array([one.scores.success[-1] for one in graded], np.float64)
    is_success = np.array([one.grade == "success" for one in graded], bool)
    verdicts = [
        verdict(chance, is_familiar=one.scores.is_familiar) for chance, one in zip(chances, graded, strict=True)
    ]
    # Probabilities are for even odds, so each class weighs half.
    weights = np.where(is_success, 0.5 / max(is_success.sum(), 1), 0.5 / max((~is_success).sum(), 1))
    bins = (chances * _RELIABILITY_BINS).astype(int).clip(max=_RELIABILITY_BINS - 1)
    area = auroc(chances, is_success)
    error = None if area is None else float(np.abs(np.bincount(bins, weights * (chances - is_success))).sum())
    return {
        "success_auroc": area,
        "success_calibration_error": error,
        "success_abstained": _mean(one is None for one in verdicts),
        "success_accuracy": _mean(
            one == truth for one, truth in zip(verdicts, is_success, strict=True) if one is not None
        ),
    }


def _confusion(model: RewardModel, demonstrations: Sequence[ScoredVideo]) -> Confusion:
    """Final progress of each task's demonstrations under each instruction. Few tasks are joined by stock ones."""
    tasks = sorted({one.video.task for one in demonstrations})[:_MOST_INSTRUCTIONS]
    others = [task for task in model.tasks if task not in tasks] + decoys_for(
        model.texts, tasks or [""], for_testing=True
    )
    texts = [*tasks, *others[: max(_FEWEST_INSTRUCTIONS - len(tasks), 0)]]
    vectors, matrix, firsts, wrong_rs = model.vectors(texts), [], [], []
    for row, task in enumerate(tasks):
        own = [one for one in demonstrations if one.video.task == task]
        curves = [one.prediction.progress[:, None] * one.prediction.fit(vectors) for one in own]
        matrix.append(np.mean([curve[-1] for curve in curves], axis=0))
        firsts.append(np.mean([_is_first(curve[-1], row) for curve in curves]))
        pairs = zip(curves, own, strict=True)
        wrong_rs += [pearson(wrong, one.video.times_s) for curve, one in pairs for wrong in np.delete(curve.T, row, 0)]
    return Confusion(
        videos=tasks,
        instructions=texts,
        final_progress=[row.round(4).tolist() for row in matrix],
        top1=_mean(_is_first(row, number) for number, row in enumerate(matrix)),
        top1_per_video=_mean(firsts),
        wrong_final=_mean(value for number, row in enumerate(matrix) for value in np.delete(row, number)),
        wrong_r=_mean(wrong_rs),
    )


def _over_wordings(
    model: RewardModel, demonstrations: Sequence[ScoredVideo], given: Mapping[str, Sequence[str]]
) -> list[float]:
    task = demonstrations[0].video.task if demonstrations else ""
    texts = list(dict.fromkeys([task, *(given.get(task) or reworded(task)[: _WORDINGS - 1])])) if demonstrations else []
    return [
        float(
            np.mean([spearman(model.under(one.prediction, text).progress, one.video.times_s) for one in demonstrations])
        )
        for text in texts
    ]


def _unlearned(
    scored: Sequence[ScoredVideo], stills: Sequence[Video], curve_of: Callable[[Video], Array]
) -> _UnlearnedFigures:
    """Its curves have no scale, so a still video's rise is a share of where demonstrations end."""
    found = _curve_figures(scored, lambda one: curve_of(one.video))
    rise = _ratio(_mean(_rise(curve_of(still)) for still in stills), found["final_progress"]["success"])
    return {**found, "still_flatness": None if rise is None else 1 - rise}


def _distance_from_start(scene_width: int, video: Video) -> Array:
    scenes = video.embeddings[..., :scene_width].reshape(len(video), -1).astype(np.float32)
    return np.asarray(np.linalg.norm(scenes - scenes[0], axis=1) / np.linalg.norm(scenes[0]))


def _path_from_start(video: Video) -> Array:
    places = video.embeddings.reshape(len(video), -1).astype(np.float32)
    return np.cumsum(np.linalg.norm(np.diff(places, axis=0, prepend=places[:1]), axis=1))


def _success_auroc(scored: Sequence[ScoredVideo], score: Callable[[ScoredVideo], float]) -> float | None:
    graded = [one for one in scored if one.grade in GRADES]
    return auroc(np.array([score(one) for one in graded]), np.array([one.grade == "success" for one in graded], bool))


def _is_first(finals: Array, own: int) -> bool:
    return bool((finals[own] > np.delete(finals, own)).all())


def _rise(progress: Array) -> float:
    return float(progress.max() - progress[0])


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole is not None and whole > 0 else None


def _over_tasks(scored: Sequence[ScoredVideo], figure: Callable[[ScoredVideo], float]) -> float | None:
    by_task = defaultdict(list)
    for one in scored:
        by_task[one.video.task].append(figure(one))
    return _mean(np.mean(own) for own in by_task.values())


def _mean(values: Iterable[Any]) -> float | None:
    listed = list(values)
    return float(np.mean(listed)) if listed else None

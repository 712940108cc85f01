"""Judging a reward model on videos that it never saw, beside rules that learn nothing and controls.

A figure that the episodes cannot give is `null`. Other instructions and rewinding are tried on five demonstrations of
each task, without the detector. A frame counter would have perfect correlations, so they count only if `controls_hold`:
a still video rises by under 0.1, and a rewound one loses half its rise.

Figures and controls:
    pearson_r, spearman_rho: Progress against time in demonstrations, averaged by task.
    rollout_order: Spearman's rho of each task's mean final progress in failures, partial successes and successes.
    reward_gap, reward_gap_rescaled: The mean step between those. The second is the paper's, which cannot pass 0.5 where
        a task has all three.
    wordings_rho, wordings_variance: `spearman_rho` over the instruction and its `--wordings`, or else three by rule.
    instruction_top1: The share of tasks whose demonstrations end highest under their own instruction, of up to 50.
        Fewer than five are joined by others.
    success_auroc, progress_auroc: Successes against all others, by the detector and by final progress. It is the mean
        over tasks, or pooled if no task has both.
    success_precision, success_recall: Of `predicted_outcome`. An abstention counts against recall.
    success_calibration_error: The expected error over five bins.
    success_abstained, success_accuracy: The share of abstentions, and the accuracy on the rest.
    still_flatness: One minus the rise on a frame that is held for 16 steps, with fresh sensor noise.
    rewind_fall: The share of its rise that a demonstration loses when it is then played backwards.
    no_learning, no_learning_path: The figures of the embedding's distance from the first frame, and of the sum of its
        steps.
    wrong_instruction_*, failed_*, length_auroc: The figures under other instructions, on failures, and by length alone.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from regrasp.learn import rules
from regrasp.learn.encoders import Array
from regrasp.learn.episodes import EpisodeReader
from regrasp.learn.results import CurveFigures, RewardJudgement, TaskFigures
from regrasp.learn.reward_metrics import auroc, pearson, spearman
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.scores import Scores
from regrasp.learn.videos import GRADES, Video
from regrasp.learn.wordings import decoys_for, reworded
from regrasp.model.progress import Progress

MOST_RISE, LEAST_FALL = 0.1, 0.5
"""The controls hold if a still video rises by less, and a rewound one loses at least this share of its rise."""
_MOST_INSTRUCTIONS, _FEWEST_INSTRUCTIONS, _WORDINGS = 50, 5, 4
_RELIABILITY_BINS, _LEAST_ALLOWANCE = 5, 0.01
_STILLS, _STILLS_PER_TASK, _REREAD_PER_TASK = 20, 2, 5


@dataclass(frozen=True, eq=False)
class JudgedVideo:
    video: Video

    @property
    def grade(self) -> str | None:
        return self.video.grade


_Judged = TypeVar("_Judged", bound=JudgedVideo)


@dataclass(frozen=True, eq=False)
class ScoredVideo(JudgedVideo):
    """A video, without its embeddings, and its scores under its own instruction.

    Attributes:
        from_start, travelled, gaps: What the rules make of each frame. `gaps` needs a model that knows some ends.
        reduced: Kept of a few demonstrations of each task, to play them backwards and under other instructions.
    """

    scores: Scores
    from_start: Array
    travelled: Array
    gaps: Array | None
    reduced: Tensor | None


Curves = Callable[[ScoredVideo], Array]
_PROGRESS: Curves = attrgetter("scores.progress")
_SUCCESS: Curves = attrgetter("scores.success")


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
) -> tuple[list[ScoredVideo], list[ScoredVideo]]:
    """Every video's scores, and those of a few videos of each task held still, as a control."""
    scored, stills, counts, shown = [], list[ScoredVideo](), Counter[str](), Counter[str]()
    each = min(max(_STILLS // len(reader.episodes.tally("task")), 1), _STILLS_PER_TASK)
    for video, episode in reader.videos(workers, progress):
        shown[video.task] += video.is_demonstration
        scored.append(score_video(model, video, video.is_demonstration and shown[video.task] <= _REREAD_PER_TASK))
        if len(stills) < _STILLS and counts[video.task] < each:
            counts[video.task] += 1
            stills.append(score_video(model, reader.still(video, episode)))
    return scored, stills


def score_video(model: RewardModel, video: Video, is_reread: bool = False) -> ScoredVideo:
    embeddings, reduced = video.embeddings, model.networks.reduce(video.embeddings, video.embeddings[0])
    return ScoredVideo(
        replace(video, embeddings=embeddings[:0].copy()),
        model.read(reduced, video.task, embeddings),
        rules.distance_from_start(model.frames, embeddings),
        rules.distance_travelled(embeddings),
        rules.gaps_to_ends(model.frames, embeddings, model.ends[video.task]) if video.task in model.ends else None,
        reduced if is_reread else None,
    )


def rule_curves(scored: Sequence[ScoredVideo]) -> dict[str, dict[ScoredVideo, Array]]:
    """Each rule's curve for the videos that it can judge."""
    near: dict[ScoredVideo, Array] = {}
    for own in _by_task([one for one in scored if one.gaps is not None]).values():
        near |= zip(own, rules.nearness([one.gaps for one in own if one.gaps is not None]), strict=True)
    return {rules.TRAVELLED: {one: one.travelled for one in scored}, rules.NEARNESS: near}


def better_rules(scored: Sequence[ScoredVideo]) -> list[str]:
    """Those that beat the model's progress or its detector, by more than half of one episode could decide."""
    found = []
    for name, curves in rule_curves(scored).items():
        graded = [one for one in curves if one.grade in GRADES]
        areas = [_success_auroc(graded, curve) for curve in (curves.__getitem__, _PROGRESS, _SUCCESS)]
        successes = sum(one.grade == "success" for one in graded)
        allowance = max(0.5 / max(min(successes, len(graded) - successes), 1), _LEAST_ALLOWANCE)
        if (areas[0] or 0) > min(areas[1] or 0, areas[2] or 0) + allowance:
            found.append(name)
    return found


def evaluate(
    model: RewardModel,
    scored: Sequence[ScoredVideo],
    stills: Sequence[ScoredVideo],
    wordings: Mapping[str, Sequence[str]],
) -> RewardJudgement:
    """Each figure is a mean over a task's videos and then over tasks, and `None` if no video can give it."""
    demonstrations = [one for one in scored if one.video.is_demonstration]
    reread = {one: one.reduced for one in scored if one.reduced is not None}
    confusion, rivals = _confusion(model, reread), rule_curves(scored)
    rises = [_rise(still.scores.progress) for still in stills]
    rhos = [_over_wordings(model, own, reread, wordings) for own in _by_task(reread).values()]
    flatness = 1 - float(np.mean(rises)) if rises else None
    figures = {
        **curve_figures(scored, _PROGRESS),
        "wordings_rho": _mean(map(np.mean, rhos)),
        "wordings_variance": _mean(map(np.var, rhos)),
        "instruction_top1": confusion.top1,
        "instruction_top1_per_video": confusion.top1_per_video,
        **_success_figures([one for one in scored if one.grade in GRADES]),
        "still_flatness": flatness,
    }
    failed = [one for one in scored if one.grade == "failure"]
    rewinds = [
        (model.read(frames[[*range(len(frames)), *range(len(frames) - 2, -1, -1)]], one.video.task), len(frames) - 1)
        for one, frames in reread.items()
    ]
    falls = [_mean(own.progress[turn] - own.progress[end] for own, turn in rewinds) for end in (-1, 0)]
    controls = {
        "no_learning": _unlearned(scored, stills, attrgetter("from_start")),
        "no_learning_path": _unlearned(scored, stills, attrgetter("travelled")),
        "right_instruction_final": _over_tasks(demonstrations, lambda one: one.scores.progress[-1]),
        "wrong_instruction_final": confusion.wrong_final,
        "wrong_instruction_r": confusion.wrong_r,
        "failed_final": _over_tasks(failed, lambda one: one.scores.progress[-1]),
        "failed_r": _over_tasks(failed, lambda one: pearson(one.scores.progress, one.video.times_s)),
        "still_worst_rise": max(rises, default=None),
        "rewind_falls": _mean(own.progress[-1] < own.progress[turn] for own, turn in rewinds),
        "rewind_fall": (fall := _ratio(*falls)),
        "length_auroc": _success_auroc(scored, lambda one: one.video.times_s[0] - one.video.times_s),
    }
    holds = None if flatness is None else 1 - flatness < MOST_RISE and fall is not None and fall >= LEAST_FALL
    by_task: list[TaskFigures] = [
        {
            "task": task,
            "episodes": len(own),
            **curve_figures(own, _PROGRESS),
            "success_auroc": _success_auroc(own, _SUCCESS),
            "rules": {key: _success_auroc(own, x.__getitem__) if own[0] in x else None for key, x in rivals.items()},
        }
        for task, own in _by_task(scored).items()
    ]
    return {
        "figures": figures,
        "controls": controls,
        "controls_hold": holds,
        "rules": {name: curve_figures(list(curves), curves.__getitem__) for name, curves in rivals.items()},
        "worse_than": better_rules(scored),
        "tasks": by_task,
        "confusion": {key: getattr(confusion, key) for key in ("videos", "instructions", "final_progress")},
    }


def curve_figures(scored: Sequence[_Judged], curve: Callable[[_Judged], Array]) -> CurveFigures:
    """For anything that gives these videos a value at each of their times."""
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
        "progress_auroc": _success_auroc(scored, curve),
        "final_progress": {
            grade: _mean(np.mean(finals[task, grade]) for task in tasks if (task, grade) in finals) for grade in GRADES
        },
    }


def _success_figures(graded: Sequence[ScoredVideo]) -> dict[str, float | None]:
    chances = np.array([one.scores.success[-1] for one in graded], np.float64)
    is_success = np.array([one.grade == "success" for one in graded], bool)
    verdicts = [one.scores.succeeded for one in graded]
    is_called = np.array([one is True for one in verdicts], bool)
    # Probabilities are for even odds, so each class weighs half.
    weights = np.where(is_success, 0.5 / max(is_success.sum(), 1), 0.5 / max((~is_success).sum(), 1))
    bins = (chances * _RELIABILITY_BINS).astype(int).clip(max=_RELIABILITY_BINS - 1)
    area = _success_auroc(graded, _SUCCESS)
    error = None if area is None else float(np.abs(np.bincount(bins, weights * (chances - is_success))).sum())
    return {
        "success_auroc": area,
        "success_calibration_error": error,
        "success_precision": _mean(is_success[is_called]),
        "success_recall": _mean(is_called[is_success]),
        "success_abstained": _mean(one is None for one in verdicts),
        "success_accuracy": _mean(
            one == truth for one, truth in zip(verdicts, is_success, strict=True) if one is not None
        ),
    }


def _confusion(model: RewardModel, demonstrations: Mapping[ScoredVideo, Tensor]) -> Confusion:
    """Final progress of each task's demonstrations under each instruction. Few tasks are joined by stock ones."""
    tasks = sorted({one.video.task for one in demonstrations})[:_MOST_INSTRUCTIONS]
    others = [task for task in model.tasks if task not in tasks] + decoys_for(
        model.texts, tasks or [""], for_testing=True
    )
    texts = [*tasks, *others[: max(_FEWEST_INSTRUCTIONS - len(tasks), 0)]]
    matrix, firsts, wrong_rs = [], [], []
    for row, task in enumerate(tasks):
        own = [one for one in demonstrations if one.video.task == task]
        curves = [np.stack([model.read(demonstrations[one], text).progress for text in texts], 1) for one in own]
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
    model: RewardModel,
    shown: Sequence[ScoredVideo],
    frames: Mapping[ScoredVideo, Tensor],
    given: Mapping[str, Sequence[str]],
) -> list[float]:
    task = shown[0].video.task
    return [
        float(np.mean([spearman(model.read(frames[one], text).progress, one.video.times_s) for one in shown]))
        for text in dict.fromkeys([task, *(given.get(task) or reworded(task)[: _WORDINGS - 1])])
    ]


def _unlearned(scored: Sequence[ScoredVideo], stills: Sequence[ScoredVideo], curve: Curves) -> _UnlearnedFigures:
    """Its curves have no scale, so a still video's rise is a share of where demonstrations end."""
    found = curve_figures(scored, curve)
    rise = _ratio(_mean(_rise(curve(still)) for still in stills), found["final_progress"]["success"])
    return {**found, "still_flatness": None if rise is None else 1 - rise}


def _success_auroc(scored: Sequence[_Judged], curve: Callable[[_Judged], Array]) -> float | None:
    """By the curves' ends, within each task. If no task has both successes and others, all are pooled."""

    def area(videos: Sequence[_Judged]) -> float | None:
        return auroc(np.array([curve(one)[-1] for one in videos]), np.array([one.grade == "success" for one in videos]))

    graded = [one for one in scored if one.grade in GRADES]
    areas = [own for own in map(area, _by_task(graded).values()) if own is not None]
    return _mean(areas) if areas or not graded else area(graded)


def _by_task(scored: Iterable[_Judged]) -> dict[str, list[_Judged]]:
    found = defaultdict(list)
    for one in scored:
        found[one.video.task].append(one)
    return dict(sorted(found.items()))


def _is_first(finals: Array, own: int) -> bool:
    return bool((finals[own] > np.delete(finals, own)).all())


def _rise(progress: Array) -> float:
    return float(progress.max() - progress[0])


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole is not None and whole > 0 else None


def _over_tasks(scored: Sequence[_Judged], figure: Callable[[_Judged], float]) -> float | None:
    return _mean(np.mean([figure(one) for one in own]) for own in _by_task(scored).values())


def _mean(values: Iterable[Any]) -> float | None:
    listed = list(values)
    return float(np.mean(listed)) if listed else None

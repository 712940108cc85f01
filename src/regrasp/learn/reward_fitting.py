"""Fitting a reward model: its statistics, the negatives that it makes, its networks and its detectors.

Without `--release`, the episodes are frozen as the release `NAME-data` for the purpose `rl`, so what the gate holds
back is left out and counted. Videos are cut to a person's trim. Each network holds out another fifth of the episodes,
and keeps its checkpoint of least loss there.

It learns from:
    Demonstrations: These are successes with no takeover, and episodes with neither an outcome nor a policy. Progress is
        the share of the time gone. Played backwards it falls, and held still it stays.
    Negatives that are made from those: Attempts cut off, other tasks' ends, and mimes, in which the arm moves and the
        scene stays as it began. None of these is a success.
    Other instructions: A video earns nothing under an instruction that it does not show. With under 8 tasks, stock ones
        are added.
    Wordings: Those made by rule, for English, and those of `--wordings` mean the same as their task.
    Failures and partial successes: Their final progress is at most 0.4 and 0.7. The detector learns from their ends,
        and sets its threshold by them.
    Takeovers: The 2 s before one gain nothing, and the correction gains. The moment of the takeover is no success.
    People's rankings: The better episode of a pair ends higher.
    Phases: How much of each stage is done, for up to 16.
    Outside data: `--outside` teaches progress, and is never used for validation. No benchmark shows that it helps.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import count

import numpy as np
import torch
from torch import Tensor

from regrasp._version import __version__
from regrasp.learn.cards import cite
from regrasp.learn.clips import comparisons_of, evenly
from regrasp.learn.detector import FrameExample, FrameRole, HeldOutEvidence, fit_detector
from regrasp.learn.encoders import FrameEncoder, TextEncoder, choose_device
from regrasp.learn.ensemble import LANDMARKS, Ensemble
from regrasp.learn.patches import find_scene
from regrasp.learn.results import RewardCard
from regrasp.learn.reward_metrics import auroc_of
from regrasp.learn.reward_model import FORMAT, RewardModel, TrainedTask
from regrasp.learn.reward_training import FOLDS, TrainingData, folds_of, train_member
from regrasp.learn.settings import Sizes, Training
from regrasp.learn.videos import Video, rows_at
from regrasp.learn.wordings import Instructions, gather_instructions
from regrasp.model.progress import Progress

_MOST_FRAMES, _MOST_PATCHES = 1000, 40_000
_MOST_REMEMBERED, _MOST_OTHER_ENDS, _ENOUGH_FAILURES = 20, 10, 2 * FOLDS


def fit_reward(
    videos: Sequence[Video],
    cameras: Sequence[str],
    frames: FrameEncoder,
    texts: TextEncoder,
    sizes: Sizes,
    training: Training,
    *,
    wordings: Mapping[str, Sequence[str]],
    rankings: Sequence[tuple[str, str, bool]],
    device: str | None,
    progress: Progress,
) -> RewardModel:
    """It needs two demonstrations that are not outside data. A task gets a detector if two of its videos have views."""
    rng, own = np.random.default_rng(training.seed), [video for video in videos if not video.is_outside]
    instructions = gather_instructions(texts, sorted({one.task for one in videos}), wordings, reword=training.reword)
    tasks, text_width = sorted({video.task for video in own}), instructions.vectors.shape[1]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(training.seed)
        ensemble = Ensemble(sizes, training.members, len(cameras), len(tasks), frames, text_width)
        _fit_statistics(ensemble.to(choose_device(device)), frames, videos, rng)
        ensemble.text_centre[:] = ensemble.tensor(instructions.vectors.mean(0))
        ensemble.tasks[:] = ensemble.centred(texts.embed(tasks))
        mimes = [mime for video in own if video.views and (mime := _mimed(ensemble, frames, video))]
        reduced = {one: ensemble.reduce(one.embeddings, one.embeddings[0]).half() for one in (*videos, *mimes)}
        vectors, folds = ensemble.centred(instructions.vectors), folds_of(videos, rng)
        data = TrainingData(list(reduced), comparisons_of(videos, rankings), instructions, vectors, reduced, training)
        usable, steps, checks = min(sum(video.is_demonstration for video in own), FOLDS), count(1), []
        for member, net in enumerate(ensemble.nets):
            held_out = [video for video in (*own, *mimes) if folds[video.episode] == member % usable]
            check = train_member(
                net, data, held_out, rng, lambda: progress("Training", next(steps), training.steps * training.members)
            )
            checks.append(check)
    judged = _fit_detectors(ensemble, tasks, [*own, *mimes], instructions, progress)
    by_task = defaultdict(list)
    for video in own:
        by_task[video.task].append(video)
    ends = {tasks[n]: np.stack([one.embeddings[-1] for one in by_task[tasks[n]] if one.views]) for n in judged}
    areas = [area for one in judged.values() if (area := auroc_of(one.successes, one.failures)) is not None]
    failures = sum(video.has_failed for video in own)
    card: RewardCard = {
        "format": FORMAT,
        "written_by": f"regrasp {__version__}",
        "frame_encoder": cite(frames),
        "text_encoder": {**cite(texts), "width": text_width},
        "cameras": list(cameras),
        "sizes": asdict(sizes),
        "training": asdict(training),
        "held_out_success_auroc": float(np.mean(areas)) if areas and failures >= _ENOUGH_FAILURES else None,
        "learned_from": {
            "demonstrations": sum(video.is_demonstration for video in own),
            "failures": failures,
            "takeovers": sum(len(video.takeovers) for video in videos),
            "rankings": len(rankings),
            "outside": len(videos) - len(own),
        },
        "tasks": [asdict(_described(ensemble, number, by_task[task])) for number, task in enumerate(tasks)],
        "validation": checks,
        "episodes": [video.episode for video in videos],
    }
    return RewardModel(ensemble.eval(), card, frames, texts, ends)


def _fit_statistics(
    ensemble: Ensemble, encoder: FrameEncoder, videos: Sequence[Video], rng: np.random.Generator
) -> None:
    chosen = [videos[number] for number in rng.permutation(len(videos))[:_MOST_FRAMES]]
    each = min(_MOST_FRAMES // len(chosen), 8)
    rows = np.concatenate([one.embeddings[rng.permutation(len(one))[:each]] for one in chosen])
    rows = rows[encoder.scenes(rows).any(-1)]
    ensemble.scene.fit(ensemble.tensor(encoder.scenes(rows)))
    every = encoder.patches(rows).reshape(-1, encoder.patch_width)
    patches = ensemble.tensor(every[rng.integers(len(every), size=_MOST_PATCHES)])
    ensemble.patch.fit(patches)
    ensemble.landmarks[:] = torch.nn.functional.normalize(ensemble.patch(patches[:LANDMARKS]), dim=-1)


def _mimed(ensemble: Ensemble, encoder: FrameEncoder, video: Video) -> Video | None:
    """The arm goes through a success's motions, and the scene stays as it was at the start."""
    made, is_changed = np.array(video.embeddings), False
    for slot, frames in enumerate(ensemble.patches(video.embeddings).unbind(1)):
        if frames.any() and (is_scene := find_scene(frames)) is not None:
            patches, is_changed = encoder.patches(made[:, slot]), True
            patches[:] = np.where(is_scene.cpu().numpy()[..., None], patches[0], patches)
    return Video(video.episode, video.task, video.times_s, made, "failure", is_mime=True) if is_changed else None


def _fit_detectors(
    ensemble: Ensemble, tasks: Sequence[str], videos: Sequence[Video], instructions: Instructions, progress: Progress
) -> dict[int, HeldOutEvidence]:
    viewed, judged = {video.task: video for video in videos if video.views}, {}
    numbers = np.array([instructions.numbers[task] for task in viewed], int)
    for done, (task, is_same) in enumerate(zip(viewed, instructions.mean_the_same(numbers, numbers), strict=True)):
        progress("Fitting detectors", done, len(viewed))
        own = sorted((video for video in videos if video.task == task), key=lambda video: not video.views)
        successes = [video for video in own if video.grade == "success"][:_MOST_REMEMBERED]
        failed = [video for video in own if not video.is_mime and (video.has_failed or video.takeovers)]
        failed = [failed[n] for n in evenly(len(failed), min(len(failed), 2 * _MOST_REMEMBERED))]
        taught = list(dict.fromkeys([*successes, *failed]))
        folds = {video.episode: number % FOLDS for number, video in enumerate(taught)}
        taught += [video for video in own if video.is_mime]
        examples = [one for video in taught for one in _examples(ensemble, video, folds[video.episode])]
        others = [video for video, same in zip(viewed.values(), is_same, strict=True) if not same][:_MOST_OTHER_ENDS]
        examples += [
            FrameExample(ensemble.patches(video.embeddings[-1]), FrameRole.OTHER, 0, FOLDS) for video in others
        ]
        if fitted := fit_detector(examples):
            wordings = ensemble.tensor(instructions.vectors[instructions.rows[instructions.numbers[task]]])
            ensemble.detectors[number := tasks.index(task)], judged[number] = (fitted[0], wordings), fitted[1]
    return judged


def _examples(ensemble: Ensemble, video: Video, fold: int) -> Iterator[FrameExample]:
    def share(time_s: float) -> float:
        return float((time_s - video.times_s[0]) / max(np.ptp(video.times_s), 1e-9))

    def example(row: int, kind: FrameRole, done: float = 0) -> FrameExample:
        return FrameExample(patches[row], kind, done, fold)

    patches: Tensor = ensemble.patches(np.array(video.embeddings))
    if video.has_failed:
        yield example(-1, FrameRole.MIME if video.is_mime else FrameRole.FAILED)
    for row in rows_at(video.times_s, np.array([one.start_s for one in video.takeovers[:2]])).tolist():
        yield example(row, FrameRole.UNFINISHED)
    if video.grade == "success":
        yield from (example(0, FrameRole.UNFINISHED), example(-1, FrameRole.END, 1))
    for row in evenly(len(video), min(len(video), 16))[1:-1].tolist() if video.is_demonstration else ():
        yield example(row, FrameRole.OTHER, share(video.times_s[row]))
    if video.views:
        for time_s, view in zip(video.views.times_s, ensemble.patches(video.views.embeddings), strict=True):
            yield FrameExample(
                view, FrameRole.END if time_s == video.times_s[-1] else FrameRole.UNFINISHED, share(time_s), fold
            )


def _described(ensemble: Ensemble, number: int, videos: Sequence[Video]) -> TrainedTask:
    shown = [video for video in videos if video.is_demonstration]
    return TrainedTask(
        videos[0].task,
        round(float(np.median([np.ptp(video.times_s) for video in shown])), 3) if shown else None,
        max((stage.number for video in shown for stage in video.stages), default=0),
        asdict(ensemble.detectors[number][0].calibration) if number in ensemble.detectors else None,
    )

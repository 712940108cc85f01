"""A trained reward model: fitting it, its folder, and scoring videos under an instruction."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from safetensors.torch import load_file, save

from regrasp._version import __version__
from regrasp.learn.calibration import PlattScaling, examples, verdict
from regrasp.learn.cards import (
    FORMAT,
    WEIGHTS_FILE,
    cite,
    explaining_damage,
    open_frame_encoder,
    open_text_encoder,
    read_card,
)
from regrasp.learn.clips import comparisons_of, evenly
from regrasp.learn.encoders import Array, FrameEncoder, TextEncoder, choose_device
from regrasp.learn.ensemble import LANDMARKS, Ensemble, Prediction
from regrasp.learn.results import Citations, RewardCard
from regrasp.learn.reward_metrics import auroc
from regrasp.learn.reward_training import FOLDS, TrainingData, folds_of, train_member
from regrasp.learn.settings import Sizes, Training
from regrasp.learn.videos import Video
from regrasp.learn.wordings import gather_instructions
from regrasp.model.progress import Progress

CARD_FILE = "reward.json"
FAMILIAR, FITS = 0.6, 0.25
"""Below these, a scene is unlike all that training saw, and a video does not show its instruction."""
_FULL_FIT, _ENOUGH_FAILURES = 0.5, 2 * FOLDS


@dataclass(frozen=True, eq=False)
class Scores:
    """A value for each frame that was looked at. `stages` is `(frames, stages)`, the share of each that is done."""

    progress: Array
    progress_sd: Array
    success: Array
    fit: Array
    stages: Array
    is_familiar: bool

    @property
    def succeeded(self) -> bool | None:
        """At the last frame; `None` if the detector abstains."""
        return verdict(float(self.success[-1]), is_familiar=self.is_familiar)


@dataclass(frozen=True)
class TrainedTask:
    """An instruction that a model was trained on, with its demonstrations' median length and number of stages."""

    task: str
    duration_s: float | None
    stages: int


class RewardModel:
    """`card` is the JSON that is saved beside the weights."""

    def __init__(self, ensemble: Ensemble, card: RewardCard, frames: FrameEncoder, texts: TextEncoder) -> None:
        self.ensemble, self.card, self.frames, self.texts = ensemble.eval(), card, frames, texts
        self.cameras: list[str] = list(card["cameras"])
        self.tasks = {entry["task"]: TrainedTask(**entry) for entry in card["tasks"]}
        self._calibration = PlattScaling(**card["calibration"])

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str | None = None) -> "RewardModel":
        path, place = Path(folder).expanduser(), choose_device(device)
        card = read_card(path / CARD_FILE, RewardCard, "regrasp reward train")
        with explaining_damage(path):
            frames, texts = open_frame_encoder(card["frame_encoder"], device), open_text_encoder(card["text_encoder"])
            shape = card["training"]["members"], len(card["cameras"]), len(card["tasks"])
            ensemble = Ensemble(Sizes(**card["sizes"]), *shape, frames.scene_width, card["text_encoder"]["width"])
            ensemble.load_state_dict(load_file(path / WEIGHTS_FILE))
            return cls(ensemble.to(place), card, frames, texts)

    def save(self, folder: Path, **citations: Unpack[Citations]) -> None:
        self.card = {**self.card, **citations}
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.ensemble.state_dict().items()}
        (folder / WEIGHTS_FILE).write_bytes(save(weights))
        (folder / CARD_FILE).write_text(json.dumps(self.card, indent=1) + "\n", "utf-8")

    def vectors(self, instructions: Sequence[str]) -> Array:
        return np.asarray(self.ensemble.centred(self.texts.embed(instructions)).cpu().numpy())

    def score(self, video: Video, instruction: str | None = None) -> Scores:
        return self.under(self.ensemble.read(video.embeddings), instruction or video.task)

    def under(self, prediction: Prediction, instruction: str) -> Scores:
        """Progress and success count only as far as the video fits the instruction."""
        fit = prediction.fit(self.vectors([instruction]))[:, 0]
        stages = self.tasks[instruction].stages if instruction in self.tasks else 0
        return Scores(
            progress=prediction.progress * fit,
            progress_sd=np.sqrt(prediction.variance + prediction.progress**2 * fit * (1 - fit)),
            success=self._calibration(prediction.success) * np.minimum(fit / _FULL_FIT, 1),
            fit=fit,
            stages=prediction.stages[:, :stages] * fit[:, None],
            is_familiar=bool(np.median(prediction.familiarity) >= FAMILIAR),
        )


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
    """Train a reward model. It needs two demonstrations that are not outside data."""
    rng, tasks = np.random.default_rng(training.seed), sorted({video.task for video in videos})
    instructions = gather_instructions(texts, tasks, wordings, reword=training.reword)
    own = [video for video in videos if not video.is_outside]
    own_tasks = sorted({video.task for video in own})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(training.seed)
        widths = frames.scene_width, instructions.vectors.shape[1]
        ensemble = Ensemble(sizes, training.members, len(cameras), len(own_tasks), *widths).to(choose_device(device))
        _fit_statistics(ensemble, videos, instructions.vectors)
        ensemble.tasks[:] = ensemble.centred(texts.embed(own_tasks))
        comparisons, folds = comparisons_of(videos, rankings), folds_of(videos, rng)
        reduced = {video: ensemble.reducer(video.embeddings) for video in videos}
        data = TrainingData(
            videos, comparisons, instructions, ensemble.centred(instructions.vectors), reduced, training
        )
        failures = sum(video.outcome in ("failure", "partial") for video in own)
        usable, steps = min(sum(video.is_demonstration for video in own), FOLDS), count(1)
        checks, judged = [], list[tuple[float, bool]]()
        for member, net in enumerate(ensemble.nets):
            held_out = [video for video in own if folds[video.episode] == member % usable]
            check = train_member(
                net, data, held_out, rng, lambda: progress("Training", next(steps), training.steps * training.members)
            )
            checks.append({**asdict(check), "episodes": [video.episode for video in held_out]})
            for video in held_out if member < usable else ():
                logits = ensemble.eval().read(video.embeddings, [member]).success
                judged += examples(video, logits, has_failures=failures >= _ENOUGH_FAILURES)
    logits, is_success = map(np.array, zip(*judged, strict=True))
    card: RewardCard = {
        "format": FORMAT,
        "written_by": f"regrasp {__version__}",
        "frame_encoder": cite(frames),
        "text_encoder": {**cite(texts), "width": instructions.vectors.shape[1]},
        "cameras": list(cameras),
        "sizes": asdict(sizes),
        "training": asdict(training),
        "calibration": asdict(PlattScaling.fit(logits, is_success)),
        "held_out_success_auroc": auroc(logits, is_success) if failures >= _ENOUGH_FAILURES else None,
        "learned_from": {
            "demonstrations": sum(video.is_demonstration for video in own),
            "failures": failures,
            "takeovers": sum(len(video.takeovers) for video in videos),
            "rankings": len(rankings),
            "outside": len(videos) - len(own),
        },
        "tasks": [asdict(_described(task, own)) for task in own_tasks],
        "validation": checks,
        "episodes": [video.episode for video in videos],
    }
    return RewardModel(ensemble, card, frames, texts)


def _fit_statistics(ensemble: Ensemble, videos: Sequence[Video], vectors: Array) -> None:
    ensemble.reducer.fit([video.embeddings for video in videos])
    ensemble.text_centre[:] = torch.from_numpy(vectors.mean(0))
    scenes = torch.cat(
        [ensemble.directions(video.embeddings[evenly(len(video), 16)]).flatten(0, 1) for video in videos]
    )
    # Each landmark is the frame least like those before it, so that rare scenes have one too.
    nearest = 2 * (~scenes.any(1)).float() - 1
    for number in range(LANDMARKS):
        ensemble.landmarks[number] = scenes[nearest.argmin()]
        nearest = torch.maximum(nearest, scenes @ ensemble.landmarks[number])


def _described(task: str, videos: Sequence[Video]) -> TrainedTask:
    demonstrations = [video for video in videos if video.task == task and video.is_demonstration]
    duration_s = (
        round(float(np.median([np.ptp(video.times_s) for video in demonstrations])), 3) if demonstrations else None
    )
    return TrainedTask(
        task, duration_s, max((stage.number for video in demonstrations for stage in video.stages), default=0)
    )

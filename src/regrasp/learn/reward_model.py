"""A trained reward model: fitting it, its folder, and scoring videos under an instruction."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from regrasp._version import __version__
from regrasp.learn.calibration import Calibration, examples, verdict
from regrasp.learn.clips import comparisons_of, evenly
from regrasp.learn.encoders import Array, FrameEncoder, FrameSpec, TextEncoder, choose_device
from regrasp.learn.ensemble import LANDMARKS, Ensemble, Reading
from regrasp.learn.pretrained import citation
from regrasp.learn.reward_metrics import auroc
from regrasp.learn.reward_training import FOLDS, Lesson, folds_of, train_member
from regrasp.learn.settings import Sizes, Training
from regrasp.learn.videos import Video
from regrasp.learn.wordings import gather_instructions
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress

FORMAT = 1
WEIGHTS_FILE, CARD_FILE = "model.safetensors", "reward.json"
FAMILIAR, FITS = 0.6, 0.25
"""Below these, a scene is unlike all that training saw, and a video does not show its instruction."""
_FULL_FIT, _ENOUGH_FAILURES = 0.5, 2 * FOLDS
BAD_CARD = (OSError, ValueError, KeyError, TypeError, RuntimeError, AssertionError, SafetensorError)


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


class RewardModel:
    """`card` is the JSON that is saved beside the weights."""

    def __init__(self, ensemble: Ensemble, card: Mapping[str, Any], frames: FrameEncoder, texts: TextEncoder) -> None:
        self.ensemble, self.card, self.frames, self.texts = ensemble.eval(), card, frames, texts
        self.cameras: list[str] = list(card["cameras"])
        self._calibration = Calibration(**card["calibration"])

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str | None = None) -> "RewardModel":
        path, place = Path(folder).expanduser(), choose_device(device)
        if not (path / CARD_FILE).is_file():
            raise RegraspError(f"{path}: has no {CARD_FILE}. Name a folder that `regrasp reward train` wrote.")
        try:
            card = json.loads((path / CARD_FILE).read_bytes())
            if card["format"] > FORMAT:
                raise RegraspError(f"{path}: was written by {card['written_by']}, in a newer format. Upgrade Regrasp.")
            seen, said = card["frame_encoder"], card["text_encoder"]
            frames = FrameEncoder(seen["source"], FrameSpec(**seen["spec"]), sha256=seen["sha256"], device=device)
            texts = TextEncoder(said["source"], sha256=said["sha256"])
            shape = card["training"]["members"], len(card["cameras"]), len(card["tasks"])
            ensemble = Ensemble(Sizes(**card["sizes"]), *shape, frames.scene_width, said["width"])
            ensemble.load_state_dict(load_file(path / WEIGHTS_FILE))
            return cls(ensemble.to(place), card, frames, texts)
        except BAD_CARD as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise RegraspError(f"{path}: is damaged ({cause}). Copy it again, or train again.") from error

    def save(self, folder: Path, **citations: Any) -> None:
        self.card = {**self.card, **citations}
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.ensemble.state_dict().items()}
        (folder / WEIGHTS_FILE).write_bytes(save(weights))
        (folder / CARD_FILE).write_text(json.dumps(self.card, indent=1) + "\n", "utf-8")

    @cached_property
    def tasks(self) -> dict[str, Mapping[str, Any]]:
        """For each instruction that it was trained on, the usual `duration_s` and the number of `stages`."""
        return {entry["task"]: entry for entry in self.card["tasks"]}

    def vectors(self, instructions: Sequence[str]) -> Array:
        return np.asarray(self.ensemble.centred(self.texts.embed(instructions)).cpu().numpy())

    def score(self, video: Video, instruction: str | None = None) -> Scores:
        return self.under(self.ensemble.read(video.embeddings), instruction or video.task)

    def under(self, reading: Reading, instruction: str) -> Scores:
        """Progress and success count only as far as the video fits the instruction."""
        fit = reading.fit(self.vectors([instruction]))[:, 0]
        return Scores(
            progress=reading.progress * fit,
            progress_sd=np.sqrt(reading.variance + reading.progress**2 * fit * (1 - fit)),
            success=self._calibration(reading.success) * np.minimum(fit / _FULL_FIT, 1),
            fit=fit,
            stages=reading.stages[:, : self.tasks.get(instruction, {}).get("stages", 0)] * fit[:, None],
            is_familiar=bool(np.median(reading.familiarity) >= FAMILIAR),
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
    """Needs two demonstrations that are not outside data."""
    rng, tasks = np.random.default_rng(training.seed), sorted({video.task for video in videos})
    instructions = gather_instructions(texts, tasks, wordings, reword=training.reword)
    own = [video for video in videos if not video.is_outside]
    own_tasks = sorted({video.task for video in own})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(training.seed)
        widths = frames.scene_width, instructions.vectors.shape[1]
        ensemble = Ensemble(sizes, training.members, len(cameras), len(own_tasks), *widths).to(choose_device(device))
        _survey(ensemble, videos, instructions.vectors)
        ensemble.tasks[:] = ensemble.centred(texts.embed(own_tasks))
        comparisons, folds = comparisons_of(videos, rankings), folds_of(videos, rng)
        reduced = {video: ensemble.reducer(video.embeddings) for video in videos}
        lesson = Lesson(videos, comparisons, instructions, ensemble.centred(instructions.vectors), reduced, training)
        failures = sum(video.outcome in ("failure", "partial") for video in own)
        usable, steps = min(sum(video.is_demonstration for video in own), FOLDS), count(1)
        checks, seen = [], list[tuple[float, bool]]()
        for member, net in enumerate(ensemble.nets):
            held_out = [video for video in own if folds[video.episode] == member % usable]
            check = train_member(
                net, lesson, held_out, rng, lambda: progress("Training", next(steps), training.steps * training.members)
            )
            checks.append({**check, "episodes": [video.episode for video in held_out]})
            for video in held_out if member < usable else ():
                logits = ensemble.eval().read(video.embeddings, [member]).success
                seen += examples(video, logits, has_failures=failures >= _ENOUGH_FAILURES)
    logits, is_success = map(np.array, zip(*seen, strict=True))
    card = {
        "format": FORMAT,
        "written_by": f"regrasp {__version__}",
        "frame_encoder": citation(frames.pretrained.source, frames.pretrained.sha256) | {"spec": asdict(frames.spec)},
        "text_encoder": citation(texts.pretrained.source, texts.pretrained.sha256)
        | {"width": instructions.vectors.shape[1]},
        "cameras": list(cameras),
        "sizes": asdict(sizes),
        "training": asdict(training),
        "calibration": asdict(Calibration.fit(logits, is_success)),
        "held_out_success_auroc": auroc(logits, is_success) if failures >= _ENOUGH_FAILURES else None,
        "learned_from": {
            "demonstrations": sum(video.is_demonstration for video in own),
            "failures": failures,
            "takeovers": sum(len(video.takeovers) for video in videos),
            "rankings": len(rankings),
            "outside": len(videos) - len(own),
        },
        "tasks": [_described(task, own) for task in own_tasks],
        "validation": checks,
        "episodes": [video.episode for video in videos],
    }
    return RewardModel(ensemble, card, frames, texts)


def _survey(ensemble: Ensemble, videos: Sequence[Video], vectors: Array) -> None:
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


def _described(task: str, videos: Sequence[Video]) -> dict[str, Any]:
    shown = [video for video in videos if video.task == task and video.is_demonstration]
    return {
        "task": task,
        "duration_s": round(float(np.median([np.ptp(video.times_s) for video in shown])), 3) if shown else None,
        "stages": max((stage.number for video in shown for stage in video.stages), default=0),
    }

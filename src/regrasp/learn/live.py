"""Scoring a robot's frames as they come."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from regrasp.capture.samples import camera_name
from regrasp.learn.clips import history
from regrasp.learn.encoders import Array
from regrasp.learn.reward_model import RewardModel
from regrasp.model.errors import RegraspError
from regrasp.model.wording import some_of

_MOST_KEPT = 512


@dataclass(frozen=True)
class Score:
    """`succeeded` is `None` where the detector abstains."""

    progress: float
    progress_sd: float
    success_probability: float
    succeeded: bool | None
    instruction_fit: float


class RewardScorer:
    """Scores one attempt at a time, frame by frame, at any rate. Its time and memory do not grow with the attempt.

    Args:
        model: A folder that `regrasp reward train` wrote.
        instruction: It may be left out if the model knows only one task.
    """

    def __init__(self, model: str | os.PathLike[str], instruction: str | None = None, *, device: str | None = None):
        self.model = RewardModel.load(model, device=device)
        if instruction is None and len(self.model.tasks) > 1:
            raise RegraspError(f"{model}: knows several tasks ({some_of(self.model.tasks)}). Give an instruction.")
        self.instruction, self._warned_of = next(iter(self.model.tasks)), set[str]()
        self.reset(instruction)
        self.model.frames.embed([np.zeros((8, 8, 3), np.uint8)])  # Loads the encoder now, not in the control loop.

    @property
    def cameras(self) -> list[str]:
        return list(self.model.cameras)

    def reset(self, instruction: str | None = None) -> None:
        """Begin an attempt. Progress counts from the next frame."""
        if instruction is not None and not (isinstance(instruction, str) and instruction.strip()):
            raise RegraspError(f"the instruction is {instruction!r}. Say the task in a sentence.")
        self.instruction = instruction or self.instruction
        if self.instruction not in self._warned_of:
            self._warned_of.add(self.instruction)
            for note in self.model.notes_on([self.instruction]):
                logging.getLogger(__name__).warning(note)
        self._kept: list[torch.Tensor] = []
        self._count, self._stride = 0, 1

    def score(self, frames: Any) -> Score:
        """`frames` is one RGB `uint8` picture, or a mapping such as an observation that has them by camera."""
        pictures = pictures_for(self.cameras, frames)
        embeddings = np.zeros((1, len(self.cameras), self.model.frames.width), np.float16)
        embeddings[0, list(pictures)] = self.model.frames.embed(list(pictures.values()))
        if not self._kept:
            self._first = embeddings[0]
        so_far = [*self._kept, self.model.networks.reduce(embeddings, self._first)[0]]
        clip = torch.stack([so_far[row] for row in history(len(so_far))])
        scores = self.model.read(clip, self.instruction, embeddings, [np.arange(len(clip))])
        if self._count % self._stride == 0:
            self._kept = so_far
        if len(self._kept) > _MOST_KEPT:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._count += 1
        progress, spread, success, fit = (
            float(values[0]) for values in (scores.progress, scores.progress_sd, scores.success, scores.fit)
        )
        return Score(progress, spread, success, scores.succeeded, fit)


def pictures_for(cameras: Sequence[str], frames: Any) -> dict[int, Array]:
    """By the position of their camera among a model's."""
    slots = {camera_name(name): slot for slot, name in enumerate(cameras)}
    named = {cameras[0]: frames} if not isinstance(frames, Mapping) else frames
    named = {**named, **(named["pixels"] if isinstance(named.get("pixels"), Mapping) else {})}
    found = {
        slots[own]: as_rgb(name, pixels) for name, pixels in named.items() if (own := camera_name(str(name))) in slots
    }
    if not found:
        raise RegraspError(
            f"no frame is from the model's cameras ({some_of(cameras)}); got {some_of(named, 8) or 'none'}. "
            "Use those names, or give one picture alone."
        )
    return found


def as_rgb(name: str, pixels: Any) -> Array:
    rgb = np.asarray(pixels.detach().cpu() if hasattr(pixels, "detach") else pixels)
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        raise RegraspError(f"{name}: is {rgb.dtype} {list(rgb.shape)}. Give uint8 as height, width, 3 in RGB order.")
    return rgb

"""A reward model's networks together, and what they make of a video."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.clips import history
from regrasp.learn.components import Reducer
from regrasp.learn.encoders import Array
from regrasp.learn.reward_net import RewardNet
from regrasp.learn.settings import CLIP, Sizes

LANDMARKS = 256
# A new task fits its instruction less well than a trained one does, so the bar is low, and rises with the logit of the
# trained task that fits the video best.
_BAR, _BAR_RISE = -5, 0.8


@dataclass(frozen=True, eq=False)
class Prediction:
    """The networks' outputs for each frame, whatever the instruction. `success` is a logit before calibration.

    Attributes:
        meaning, offset: The logit that a video fits an instruction is `meaning @ text - offset`.
        familiarity: The cosine to the nearest of some frames that training saw.
    """

    progress: Array
    variance: Array
    success: Array
    stages: Array
    meaning: Array
    offset: Array
    familiarity: Array

    def fit(self, texts: Array) -> Array:
        """`(frames, texts)`, from 0 to 1."""
        return np.asarray(expit(self.meaning.astype(np.float64) @ texts.T - self.offset[:, None]))


class Ensemble(nn.Module):
    """All that a checkpoint holds."""

    text_centre: Tensor
    tasks: Tensor
    landmarks: Tensor

    def __init__(self, sizes: Sizes, members: int, cameras: int, tasks: int, scene_width: int, text_width: int) -> None:
        super().__init__()
        self.reducer = Reducer(scene_width, sizes.scene, sizes.patch)
        self.nets = [RewardNet(sizes, cameras, text_width) for _ in range(members)]
        self.members = nn.ModuleList(self.nets)
        self.register_buffer("text_centre", torch.zeros(text_width))
        self.register_buffer("tasks", torch.zeros(tasks, text_width))
        self.register_buffer("landmarks", torch.zeros(LANDMARKS, scene_width))

    def centred(self, texts: Array) -> Tensor:
        """What all instructions share says nothing about which is meant."""
        return functional.normalize(torch.from_numpy(texts).to(self.text_centre) - self.text_centre, dim=-1)

    def directions(self, embeddings: Array) -> Tensor:
        scenes = torch.from_numpy(embeddings[..., : self.landmarks.shape[1]]).to(self.landmarks)
        return functional.normalize(scenes, dim=-1)

    def read(self, embeddings: Array, members: Sequence[int] | None = None) -> Prediction:
        """Each frame is judged with the video up to it, thinned to one clip."""
        clips = [history(length) for length in range(1, len(embeddings) + 1)]
        return self.read_clips(self.reducer(embeddings), clips, embeddings, members)

    @torch.inference_mode()
    def read_clips(
        self, frames: Tensor, clips: Sequence[Array], newest: Array, members: Sequence[int] | None = None
    ) -> Prediction:
        """Judges the last frame of each clip. `frames` are reduced; `newest` has those last frames' embeddings."""
        rows = torch.from_numpy(np.stack([clip[np.arange(CLIP).clip(max=len(clip) - 1)] for clip in clips]))
        lengths = torch.tensor([len(clip) for clip in clips], device=frames.device)
        last = torch.arange(len(clips), device=frames.device), lengths - 1
        found = []
        for number in members or range(len(self.nets)):
            net = self.nets[number]
            out = net(frames[rows])
            meaning = net.direction(out.meaning.cumsum(1)[last] / lengths[:, None])
            offset = (net.sharpness * net.threshold).expand(len(clips))
            heads = out.progress[last], out.variance[last], out.success[last], out.stages[last].sigmoid()
            found.append((*heads, net.sharpness * meaning, offset))
        progress, variance, *others = (torch.stack(part) for part in zip(*found, strict=True))
        familiarity = (self.directions(newest) @ self.landmarks.T).amax((1, 2))
        success, stages, meaning, offset = (one.mean(0) for one in others)
        offset = offset + _BAR + _BAR_RISE * ((meaning @ self.tasks.T).amax(1) - offset).relu()
        variance = variance.mean(0) + progress.var(0, correction=0)
        parts = progress.mean(0), variance, success, stages, meaning, offset, familiarity
        return Prediction(*(part.cpu().numpy() for part in parts))

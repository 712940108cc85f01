"""One network of a reward model. It has no positions, so it cannot count frames."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.path_lengths import MEASURES, path_lengths
from regrasp.learn.settings import MOST_STAGES, Sizes

_ROUNDING = 0.01
_NOISE, _SCENE_NOISE = 0.08, 0.5
_FLOOR, _USUAL = 0.05, (-0.7, -1.0, -1.0, 0.5)  # They centre the logarithms of the measures.
_HEADS = 3 + MOST_STAGES


class Outputs(NamedTuple):
    """For each frame of each clip. `success` and `stages` are logits; `meaning` is what `fit` matches with text."""

    progress: Tensor
    variance: Tensor
    success: Tensor
    stages: Tensor
    meaning: Tensor


class RewardNet(nn.Module):
    """It reads how the scene has changed, and how far the video has come.

    What a change means carries over poorly to new objects, so half of training hides it, and use averages both views.
    """

    usual_looks: Tensor

    def __init__(self, sizes: Sizes, cameras: int, text_width: int) -> None:
        super().__init__()
        width, self._scene = sizes.width, sizes.scene
        self.change = nn.Linear(cameras * sizes.scene, width, bias=False)
        self.way = nn.Sequential(nn.Linear(len(MEASURES), width), nn.GELU(), nn.Linear(width, width))
        layer = nn.TransformerEncoderLayer(width, sizes.heads, sizes.feed_forward, 0, batch_first=True, norm_first=True)
        self.body = nn.TransformerEncoder(layer, sizes.layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.heads, self.shortcut = nn.Linear(width, _HEADS), nn.Parameter(torch.zeros(len(MEASURES), _HEADS))
        self.looks = nn.Linear(2 * cameras * sizes.scene, width, bias=False)
        self.register_buffer("usual_looks", torch.zeros(2 * cameras * sizes.scene))
        self.meaning = nn.Linear(2 * width, text_width)
        self.sharpness, self.threshold = nn.Parameter(torch.tensor(10.0)), nn.Parameter(torch.tensor(0.3))

    def forward(self, frames: Tensor) -> Outputs:
        """`frames` is `(clips, frames, cameras, components)`. Each output sees only the frames up to its own."""
        scenes = frames[..., : self._scene].flatten(2)
        way = self._lengths(frames[..., self._scene :] if frames.shape[-1] > self._scene else frames)
        blind = self.way(way)
        noisy = scenes
        if self.training:
            noisy = scenes + _SCENE_NOISE * torch.rand_like(scenes[:, :1, :1]) * torch.randn_like(scenes)
        change = self.change(functional.dropout(0.7 * (noisy - noisy[:, :1]), 0.3, self.training))
        mask = nn.Transformer.generate_square_subsequent_mask(frames.shape[1], frames.device)
        if self.training:
            states = self.body(blind + change * (torch.rand_like(change[:, :1, :1]) < 0.5), mask, is_causal=True)
        else:
            states = self.body(torch.cat([blind, blind + change]), mask, is_causal=True).unflatten(0, (2, -1)).mean(0)
        heads = self.heads(states) + 3 * way @ self.shortcut
        meaning = torch.cat([0.3 * states.detach(), self.looks(self._looks(scenes))], -1)
        return Outputs(heads[..., 0].sigmoid(), (heads[..., 1] - 4).sigmoid(), heads[..., 2], heads[..., 3:], meaning)

    def fit(self, meaning: Tensor, texts: Tensor) -> Tensor:
        """Logits `(..., texts)` that the video shows each instruction."""
        return self.sharpness * (self.direction(meaning) @ texts.T - self.threshold)

    def direction(self, meaning: Tensor) -> Tensor:
        return functional.normalize(self.meaning(meaning), dim=-1)

    def _looks(self, scenes: Tensor) -> Tensor:
        """Centred, or a lone task's instruction would be tied to how its few videos look, and refused for others."""
        looks, usual = torch.cat([scenes, scenes[:, :1].expand_as(scenes)], -1), self.usual_looks
        if self.training:
            usual = looks.mean((0, 1))
            self.usual_looks.lerp_(usual, 0.05)
        return functional.dropout(looks - usual, 0.2, self.training)

    def _lengths(self, places: Tensor) -> Tensor:
        values = places[:, 0].any(-1).sum(-1).clamp(1) * places.shape[-1]  # Of the cameras that are there.
        places = (places - places[:, :1]).flatten(2)
        gaps = torch.cdist(places, places, compute_mode="use_mm_for_euclid_dist") / values.sqrt()[:, None, None]
        if self.training:  # A real camera never shows the same frame twice.
            noise = _NOISE * (1.6 * torch.rand_like(gaps[:, :1, :1]) - 0.3).relu() * (0.8 + 0.4 * torch.rand_like(gaps))
            gaps = (gaps**2 + noise**2 * (gaps < _ROUNDING)).sqrt()
        return (path_lengths(gaps.where(gaps > _ROUNDING, 0)) + _FLOOR).log() - gaps.new_tensor(_USUAL)

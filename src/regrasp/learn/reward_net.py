"""One network of a reward model. It has no positions, so it cannot count frames."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.settings import MOST_STAGES, Sizes

_ROUNDING = 0.01
_NOISE = 0.15
_FLOOR, _USUAL = 0.05, (-0.7, 0.3, -1.3)  # They centre the logarithms of the three lengths.
_HEADS = 3 + MOST_STAGES


class Outputs(NamedTuple):
    """For each frame of each clip. `success` and `stages` are logits; `meaning` is what `fit` matches with text."""

    progress: Tensor
    variance: Tensor
    success: Tensor
    stages: Tensor
    meaning: Tensor


def way_so_far(gaps: Tensor) -> Tensor:
    """For each frame: its distance from the first, the length of the way there, and that way's last step.

    `gaps` are the distances between each clip's frames. A frame's way is that of the nearest frame before it, and
    the step from there. So it grows only where the video shows something new, and shrinks where that is undone.
    """
    is_earlier = torch.ones_like(gaps[0]).tril(-1).bool()
    steps, nearest = gaps.where(is_earlier, torch.inf).min(-1)
    ways, lasts, clips = torch.zeros_like(steps), torch.zeros_like(steps), torch.arange(len(gaps), device=gaps.device)
    for frame in range(1, gaps.shape[1]):
        step, before = steps[:, frame], (clips, nearest[:, frame])
        ways[:, frame], lasts[:, frame] = ways[before] + step, step.where(step > 0, lasts[before])
    return torch.stack([gaps[:, :, 0] * is_earlier[:, 0], ways, lasts], -1)


class RewardNet(nn.Module):
    """It reads how the scene has changed, and how far the video has come.

    What a change means carries over poorly to new objects, so half of training hides it, and use averages both views.
    """

    def __init__(self, sizes: Sizes, cameras: int, text_width: int) -> None:
        super().__init__()
        width, self._scene = sizes.width, sizes.scene
        self.change = nn.Linear(cameras * sizes.scene, width, bias=False)
        self.way = nn.Sequential(nn.Linear(3, width), nn.GELU(), nn.Linear(width, width))
        layer = nn.TransformerEncoderLayer(width, sizes.heads, sizes.feed_forward, 0, batch_first=True, norm_first=True)
        self.body = nn.TransformerEncoder(layer, sizes.layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.heads, self.shortcut = nn.Linear(width, _HEADS), nn.Parameter(torch.zeros(3, _HEADS))
        self.looks = nn.Linear(2 * cameras * sizes.scene, width, bias=False)
        self.meaning = nn.Linear(2 * width, text_width)
        self.sharpness, self.threshold = nn.Parameter(torch.tensor(10.0)), nn.Parameter(torch.tensor(0.3))

    def forward(self, frames: Tensor) -> Outputs:
        """`frames` is `(clips, frames, cameras, components)`. Each output sees only the frames up to its own."""
        scenes = frames[..., : self._scene].flatten(2)
        way = self._lengths(frames[..., self._scene :] if frames.shape[-1] > self._scene else frames)
        blind, change = (
            self.way(way),
            self.change(functional.dropout(0.7 * (scenes - scenes[:, :1]), 0.3, self.training)),
        )
        mask = nn.Transformer.generate_square_subsequent_mask(frames.shape[1], frames.device)
        if self.training:
            states = self.body(blind + change * (torch.rand_like(change[:, :1, :1]) < 0.5), mask, is_causal=True)
        else:
            states = self.body(torch.cat([blind, blind + change]), mask, is_causal=True).unflatten(0, (2, -1)).mean(0)
        heads = self.heads(states) + 3 * way @ self.shortcut
        looks = functional.dropout(torch.cat([scenes, scenes[:, :1].expand_as(scenes)], -1), 0.2, self.training)
        meaning = torch.cat([0.3 * states.detach(), self.looks(looks)], -1)
        return Outputs(heads[..., 0].sigmoid(), (heads[..., 1] - 4).sigmoid(), heads[..., 2], heads[..., 3:], meaning)

    def fit(self, meaning: Tensor, texts: Tensor) -> Tensor:
        """Logits `(..., texts)` that the video shows each instruction."""
        return self.sharpness * (self.direction(meaning) @ texts.T - self.threshold)

    def direction(self, meaning: Tensor) -> Tensor:
        return functional.normalize(self.meaning(meaning), dim=-1)

    def _lengths(self, places: Tensor) -> Tensor:
        values = places[:, 0].any(-1).sum(-1).clamp(1) * places.shape[-1]  # Of the cameras that are there.
        places = (places - places[:, :1]).flatten(2)
        gaps = torch.cdist(places, places, compute_mode="use_mm_for_euclid_dist") / values.sqrt()[:, None, None]
        if self.training:  # A real camera never shows the same frame twice.
            noise = _NOISE * (2 * torch.rand_like(gaps[:, :1, :1]) - 0.7).relu() * (0.8 + 0.4 * torch.rand_like(gaps))
            gaps = (gaps**2 + noise**2 * (gaps < noise)).sqrt()
        return (way_so_far(gaps.where(gaps > _ROUNDING, 0)) + _FLOOR).log() - gaps.new_tensor(_USUAL)

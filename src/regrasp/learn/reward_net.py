"""One progress network of a reward model. It has no positions in time, so it cannot count frames."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.settings import MOST_STAGES, Sizes

_WATCHED, _NOISE = 48, 0.3
_FLICKER = 0.6  # A real camera changes a patch by about this much when nothing moves.


class Outputs(NamedTuple):
    """For each frame of each clip. `stages` are logits."""

    progress: Tensor
    variance: Tensor
    stages: Tensor


def watched(patches: Tensor, first: Tensor) -> Tensor:
    """Of `(..., patches, components)`, those that changed most since `first`: then, now, their row and column."""
    places = (patches - first).norm(dim=-1).topk(min(_WATCHED, count := patches.shape[-2])).indices[..., None]
    side = round(count**0.5)
    then, now = (one.expand_as(patches).take_along_dim(places, -2) for one in (first, patches))
    return torch.cat([then, now, places // side / side, places % side / side], -1)


class RewardNet(nn.Module):
    """It reads, under the instruction, what each place of the picture showed at first and what it shows now.

    A frame is `(cameras, components)`: those of its class token, and then what `watched` gives, flat.
    """

    usual_looks: Tensor

    def __init__(self, sizes: Sizes, cameras: int, text_width: int) -> None:
        super().__init__()
        width, hidden, self._sizes = sizes.width, sizes.width // 2, sizes
        self.instruction = nn.Linear(text_width, hidden + width)
        self.place, self.change = nn.Linear(2 * sizes.patch + 2, hidden), nn.Linear(sizes.patch, hidden, bias=False)
        self.mix, self.frame = nn.Linear(hidden, hidden, bias=False), nn.Linear(2 * cameras * hidden, width)
        layer = nn.TransformerEncoderLayer(width, sizes.heads, sizes.feed_forward, 0, batch_first=True, norm_first=True)
        self.body = nn.TransformerEncoder(layer, sizes.layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.heads = nn.Linear(width, 2 + MOST_STAGES)
        self.meaning = nn.Linear(2 * cameras * sizes.scene, text_width)
        self.register_buffer("usual_looks", torch.zeros(2 * cameras * sizes.scene))
        self.sharpness, self.threshold = nn.Parameter(torch.tensor(10.0)), nn.Parameter(torch.tensor(0.3))

    def tokens(self, frames: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
        """From `(videos, frames, ...)` and a text for each video to a token for each frame, and each patch's part."""
        size, patches = self._sizes.patch, self.patches(frames)
        for_patches, for_frames = self.instruction(functional.dropout(texts, 0.3, self.training)).split(
            [self.place.out_features, self.frame.out_features], -1
        )
        change = patches[..., size : 2 * size] - patches[..., :size]
        change = change * (1 - _FLICKER / change.norm(dim=-1, keepdim=True).clamp(_FLICKER))
        place, change = self.place(patches), self.change(change)
        if self.training:  # The same for a whole video, as another object or another light would be.
            for_patches = for_patches + _NOISE * torch.randn_like(for_patches)
        read = self.mix((place + for_patches[:, None, None, None]).relu() * change).relu()
        pooled = torch.cat([2 * read.mean(-2), read.max(-2).values / 2], -1).flatten(2)
        return self.frame(functional.dropout(pooled, 0.1, self.training)) + for_frames[:, None], read

    def forward(self, tokens: Tensor) -> Outputs:
        """`tokens` is `(clips, frames, width)`. Each output sees only the frames up to its own."""
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        heads = self.heads(self.body(tokens, mask, is_causal=True))
        return Outputs(heads[..., 0].sigmoid(), (heads[..., 1] - 4).sigmoid(), heads[..., 2:])

    def patches(self, frames: Tensor) -> Tensor:
        return frames[..., self._sizes.scene :].reshape(*frames.shape[:-1], -1, self.place.in_features)

    def direction(self, frames: Tensor) -> Tensor:
        """What each frame of `(videos, frames, ...)` seems to show, among the vectors of instructions."""
        scenes = frames[..., : self._sizes.scene].flatten(2)
        # Centred, or a lone task's instruction would be tied to how its few videos look, and refused for others.
        looks, usual = torch.cat([scenes, scenes[:, :1].expand_as(scenes)], -1), self.usual_looks
        if self.training:
            usual = looks.mean((0, 1))
            self.usual_looks.lerp_(usual, 0.05)
        return functional.normalize(self.meaning(functional.dropout(looks - usual, 0.2, self.training)), dim=-1)

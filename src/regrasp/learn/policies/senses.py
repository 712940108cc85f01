"""From a robot's own numbers, pictures and words to what a learner sees, and from its actions back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from regrasp.learn.components import Components, Reducer
from regrasp.learn.encoders import Array
from regrasp.learn.policies.learner import Shape
from regrasp.model.channels import is_goal

_SCENE, _PATCH, _MOST_SAID = 16, 2, 16
_QUIETEST, _FURTHEST = 0.1, 10


@dataclass(frozen=True)
class Layout:
    """`streams` and `actions` have widths by name. `scene` and `patches` describe a picture's embedding."""

    streams: Mapping[str, int]
    actions: Mapping[str, int]
    cameras: Sequence[str] = ()
    scene: int = 0
    patches: int = 0
    text: int = 0
    said: int = 0

    @property
    def sight(self) -> int:
        return len(self.cameras) * (_SCENE + _PATCH * self.patches)

    @property
    def shape(self) -> Shape:
        seen = self.sight + sum(self.streams.values())
        wanted = sum(width for name, width in self.streams.items() if is_goal(name))
        return Shape(seen, seen - wanted, self.said, sum(self.actions.values()))


def said_width(wordings: int) -> int:
    return min(wordings - 1, _MOST_SAID)


class Senses(nn.Module):
    """Columns are the pictures' features and then `layout.streams`, in which goals come last."""

    mean: Tensor
    scale: Tensor
    action_middle: Tensor
    action_reach: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, shape = layout, layout.shape
        self.reducer = Reducer(layout.scene, _SCENE, _PATCH) if layout.cameras else None
        self.words = Components(layout.text, layout.said)
        for name, width in (("mean", shape.seen), ("scale", shape.seen)):
            self.register_buffer(name, torch.zeros(width))
        for name in ("action_middle", "action_reach"):
            self.register_buffer(name, torch.zeros(shape.action))

    def fit(self, columns: Tensor, actions: Tensor) -> None:
        """A channel that hardly moved in a few demonstrations must not be magnified, so its stream sets a floor."""
        deviations = columns.std(0, correction=0).split([self.layout.sight, *self.layout.streams.values()])
        floors = [1, *[_QUIETEST] * len(self.layout.streams)]
        scales = [own.clamp(floor * own.max()) for own, floor in zip(deviations, floors, strict=True) if len(own)]
        self.mean[:], self.scale[:] = columns.mean(0), torch.cat(scales)
        self.scale[self.scale < 1e-6] = 1
        low, high = actions.aminmax(dim=0)
        self.action_middle[:], self.action_reach[:] = (low + high) / 2, (high - low) / 2

    def sight(self, embeddings: Array) -> Tensor:
        """From `(frames, cameras, width)`."""
        assert self.reducer is not None
        return self.reducer.forward(embeddings).flatten(1)

    def seen(self, columns: Tensor) -> Tensor:
        return ((columns - self.mean) / self.scale).clamp(-_FURTHEST, _FURTHEST)

    def said(self, vectors: Array) -> Tensor:
        return self.words.forward(torch.from_numpy(vectors).to(self.mean)) / 2

    def scaled(self, actions: Tensor) -> Tensor:
        return (actions - self.action_middle) / self.action_reach.clamp(1e-9)

    def commands(self, scaled: Tensor) -> Array:
        """Never beyond what training saw."""
        return np.asarray((self.action_middle + scaled.clamp(-1, 1) * self.action_reach).cpu().numpy())

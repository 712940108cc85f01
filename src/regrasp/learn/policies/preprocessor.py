"""From a robot's own numbers, pictures and words to what a learner sees, and from its actions back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from regrasp.learn.components import Components, Reducer
from regrasp.learn.encoders import Array
from regrasp.learn.policies.learner import Dimensions
from regrasp.learn.results import LayoutJson
from regrasp.model.channels import is_goal

_SCENE, _PATCH, _MOST_INSTRUCTION = 16, 2, 16
_QUIETEST, _FURTHEST = 0.1, 10


@dataclass(frozen=True)
class Layout:
    """The widths of a policy's inputs and outputs.

    Attributes:
        streams, actions: By the stream's name.
        scene, patches: A picture's embedding has a class token of this width, and so many patches.
        text, instruction: An instruction's embedding, and the principal components that are kept of it.
    """

    streams: Mapping[str, int]
    actions: Mapping[str, int]
    cameras: Sequence[str] = ()
    scene: int = 0
    patches: int = 0
    text: int = 0
    instruction: int = 0

    @classmethod
    def from_json(cls, saved: LayoutJson) -> "Layout":
        sizes = saved["scene"], saved["patches"], saved["text"], saved["said"]
        return cls(saved["streams"], saved["actions"], saved["cameras"], *sizes)

    def to_json(self) -> LayoutJson:
        return cast(LayoutJson, {"said" if key == "instruction" else key: value for key, value in vars(self).items()})

    @property
    def image_width(self) -> int:
        return len(self.cameras) * (_SCENE + _PATCH * self.patches)

    @property
    def dims(self) -> Dimensions:
        observation = self.image_width + sum(self.streams.values())
        goals = sum(width for name, width in self.streams.items() if is_goal(name))
        return Dimensions(observation, observation - goals, self.instruction, sum(self.actions.values()))


def instruction_width(wordings: int) -> int:
    return min(wordings - 1, _MOST_INSTRUCTION)


class Preprocessor(nn.Module):
    """Normalises inputs and actions. Columns are the pictures' features, then `layout.streams`, goals last."""

    mean: Tensor
    scale: Tensor
    action_middle: Tensor
    action_reach: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, dims = layout, layout.dims
        self.reducer = Reducer(layout.scene, _SCENE, _PATCH) if layout.cameras else None
        self.words = Components(layout.text, layout.instruction)
        for name, width in (("mean", dims.observation), ("scale", dims.observation)):
            self.register_buffer(name, torch.zeros(width))
        for name in ("action_middle", "action_reach"):
            self.register_buffer(name, torch.zeros(dims.action))

    def fit(self, columns: Tensor, actions: Tensor) -> None:
        """A channel that hardly moved in a few demonstrations must not be magnified, so its stream sets a floor."""
        deviations = columns.std(0, correction=0).split([self.layout.image_width, *self.layout.streams.values()])
        floors = [1, *[_QUIETEST] * len(self.layout.streams)]
        scales = [own.clamp(floor * own.max()) for own, floor in zip(deviations, floors, strict=True) if len(own)]
        self.mean[:], self.scale[:] = columns.mean(0), torch.cat(scales)
        self.scale[self.scale < 1e-6] = 1
        low, high = actions.aminmax(dim=0)
        self.action_middle[:], self.action_reach[:] = (low + high) / 2, (high - low) / 2

    def image_features(self, embeddings: Array) -> Tensor:
        """From `(frames, cameras, width)`."""
        assert self.reducer is not None
        return self.reducer.forward(embeddings).flatten(1)

    def observation(self, columns: Tensor) -> Tensor:
        return ((columns - self.mean) / self.scale).clamp(-_FURTHEST, _FURTHEST)

    def instruction(self, vectors: Array) -> Tensor:
        return self.words.forward(torch.from_numpy(vectors).to(self.mean)) / 2

    def scaled(self, actions: Tensor) -> Tensor:
        return (actions - self.action_middle) / self.action_reach.clamp(1e-9)

    def commands(self, scaled: Tensor) -> Array:
        """Actions in the robot's units, never beyond those that training saw."""
        return np.asarray((self.action_middle + scaled.clamp(-1, 1) * self.action_reach).cpu().numpy())

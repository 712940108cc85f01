"""What every method is: networks, their losses on a batch, and the next chunk of actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from regrasp.learn.policies.experience import Chunks, Experience
from regrasp.learn.policies.settings import Settings


@dataclass(frozen=True)
class Shape:
    """Widths. The first `world` of the `seen` columns describe the scene; the others say what is wanted of it."""

    seen: int
    world: int
    said: int
    action: int


@dataclass(frozen=True, eq=False)
class Moment:
    """One row each. `step` counts the actions since the policy was last reset."""

    seen: Tensor
    said: Tensor
    goal: Tensor
    step: int


class Learner(nn.Module):
    needs_goal = False

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__()
        self.shape, self.settings, self.chunks = shape, settings, Chunks(settings, shape.action)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        """On a new batch. Training lowers their sum."""
        raise NotImplementedError

    def decide(self, now: Moment) -> Tensor:
        """The points of the next chunk."""
        raise NotImplementedError

    def imitation(self, points: Tensor, data: Experience, rows: Tensor) -> Tensor:
        ahead, is_recorded = data.window(rows, self.settings.chunk)
        return self.chunks.error(points, data.actions[ahead], is_recorded & (data.weight[ahead] > 0))


class Mlp(nn.Sequential):
    """It takes its input in parts."""

    def __init__(self, inputs: int, widths: Sequence[int], outputs: int) -> None:
        hidden = [layer for pair in pairwise([inputs, *widths]) for layer in (nn.Linear(*pair), nn.ReLU())]
        super().__init__(*hidden, nn.Linear(widths[-1], outputs))

    def forward(self, *parts: Tensor) -> Tensor:
        values = torch.cat(parts, -1)
        for layer in self:
            values = layer(values)
        return values

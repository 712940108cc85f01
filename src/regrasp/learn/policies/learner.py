"""What every method is: networks, their losses on a batch, and the next chunk of actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from regrasp.learn.policies.experience import Chunks, Experience
from regrasp.learn.policies.settings import PolicySettings, Presets


@dataclass(frozen=True)
class Dimensions:
    """Widths of a learner's inputs and of an action. An observation's first `scene` columns leave out its goals."""

    observation: int
    scene: int
    instruction: int
    action: int


@dataclass(frozen=True, eq=False)
class PolicyInput:
    """Each tensor is `(1, width)`; `goal` is an observation. `step` counts the actions since the last reset."""

    observation: Tensor
    instruction: Tensor
    goal: Tensor
    step: int


class Learner(nn.Module):
    """A way of learning. A subclass makes its networks in `__init__`, and gives `losses` and `predict`.

    Attributes:
        presets: Its changes to the settings.
        needs_goal: It acts towards an observation of the finished task.
        needs_advantages, needs_rewards, needs_demonstrations: What its release must have.
        imitates_everything: It cannot tell good frames from bad, so failures and play get no weight.
        executes_whole_chunk: `execute` always equals `chunk`.
    """

    presets = Presets()
    needs_goal = needs_advantages = needs_rewards = needs_demonstrations = False
    imitates_everything = executes_whole_chunk = False

    @classmethod
    def check(cls, settings: PolicySettings) -> None:
        """Raise `RegraspError` for settings that it cannot work with."""

    def __init__(self, dims: Dimensions, settings: PolicySettings) -> None:
        super().__init__()
        self.dims, self.settings, self.chunks = dims, settings, Chunks(settings, dims.action)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        """Scalar losses on a new batch, by name. Training lowers their sum."""
        raise NotImplementedError

    def predict(self, inputs: PolicyInput) -> Tensor:
        """The next chunk's knots, `(1, chunks.size)`, from -1 to 1."""
        raise NotImplementedError

    def imitation(self, knots: Tensor, data: Experience, rows: Tensor) -> Tensor:
        ahead, is_recorded = data.window(rows, self.settings.chunk)
        return self.chunks.error(knots, data.actions[ahead], is_recorded & (data.weight[ahead] > 0))


class Mlp(nn.Sequential):
    """A multilayer perceptron, whose arguments are joined along their last axis."""

    def __init__(self, inputs: int, widths: Sequence[int], outputs: int) -> None:
        hidden = [layer for pair in pairwise([inputs, *widths]) for layer in (nn.Linear(*pair), nn.ReLU())]
        super().__init__(*hidden, nn.Linear(widths[-1], outputs))

    def forward(self, *parts: Tensor) -> Tensor:
        values = torch.cat(parts, -1)
        for layer in self:
            values = layer(values)
        return values

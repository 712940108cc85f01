"""Implicit Q-learning (Kostrikov et al., arXiv 2110.06169). A chunk is one action, and `discount` is for a chunk."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Learner, Mlp, Moment, Shape
from regrasp.learn.policies.settings import Settings

_MOST_WEIGHT, _SHORT_OF_THE_LIMIT = 100, 0.97


class Critics(nn.Module):
    """Several Q-functions in one pass. Layer normalisation keeps them tame on actions that they have not seen."""

    def __init__(self, count: int, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        sizes = list(pairwise([inputs, *widths, 1]))
        self.weights = nn.ParameterList((2 * torch.rand(count, a, b) - 1) / a**0.5 for a, b in sizes)
        self.biases = nn.ParameterList(torch.zeros(count, 1, b) for _, b in sizes)
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, *parts: Tensor) -> Tensor:
        """`(critics, rows)`."""
        values = torch.cat(parts, -1).expand(len(self._layers[0][0]), -1, -1)
        for weight, bias in self._layers[:-1]:
            values = functional.layer_norm(torch.baddbmm(bias, values, weight), bias.shape[-1:]).relu()
        return torch.baddbmm(self._layers[-1][1], values, self._layers[-1][0])[..., 0]


class Iql(Learner):
    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        inputs, size = shape.seen + shape.said, self.chunks.size
        self.actor, self.value = Mlp(inputs, settings.widths, size), Mlp(inputs, settings.widths, 1)
        self.critics = Critics(settings.critics, inputs + size, settings.widths)
        self.targets = deepcopy(self.critics).requires_grad_(False)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        settings, rows = self.settings, data.draw(self.settings.batch)
        ahead, is_recorded = data.window(rows, settings.chunk)
        seen, said, points = (
            data.sensed(rows, settings.noise),
            data.said(rows, settings.word_noise),
            self.chunks.points(data.actions[ahead]),
        )
        with torch.no_grad():
            self.follow_critics()
            then = self.value(data.seen[data.later(rows, settings.chunk)], said)[:, 0]
            reward = (data.reward[ahead] * is_recorded).sum(1)
            wanted = reward + settings.discount * then * ~data.is_end[ahead].any(1)
            worth = self.cautious_worth(seen, said, points)
        advantage = worth - self.value(seen, said)[:, 0]
        weights = (advantage.detach() / max(settings.temperature, 1e-6)).exp().clamp(max=_MOST_WEIGHT)
        # Copying an action at its very limit would leave tanh with no slope for fine-tuning.
        errors = (self.actor(seen, said).tanh() - _SHORT_OF_THE_LIMIT * points).square().mean(1)
        return {
            "critics": (self.critics(seen, said, points) - wanted).square().mean(),
            "values": ((settings.expectile - (advantage < 0).float()).abs() * advantage.square()).mean(),
            "actions": (weights * errors).sum() / weights.sum().clamp(1e-6),
        }

    def decide(self, now: Moment) -> Tensor:
        return self.actor.forward(now.seen, now.said).tanh()

    def cautious_worth(self, *parts: Tensor) -> Tensor:
        """The lower of two target critics, drawn from all."""
        values = self.targets.forward(*parts)
        return values[torch.randperm(len(values))[:2]].amin(0)

    @torch.no_grad()
    def follow_critics(self) -> None:
        for target, own in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            target.lerp_(own, self.settings.target_rate)

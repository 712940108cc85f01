"""Implicit Q-learning (Kostrikov et al., arXiv 2110.06169). A chunk is one action, and `discount` is for a chunk."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Dimensions, Learner, Mlp, PolicyInput
from regrasp.learn.policies.settings import PolicySettings, Presets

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
    needs_rewards = executes_whole_chunk = True
    presets = Presets(
        cpu={"execute": 8, "knots": 1, "widths": (128, 128), "word_noise": 1.5},
        paper={"rate": 1e-3, "chunk": 1, "execute": 1, "discount": 0.99, "critics": 10, "target_rate": 0.005}
        | {"online_rate": 1e-4, "warm_up": 4000, "updates": 4, "noise": 0},
    )

    def __init__(self, dims: Dimensions, settings: PolicySettings) -> None:
        super().__init__(dims, settings)
        inputs, size = dims.observation + dims.instruction, self.chunks.size
        self.actor, self.value = Mlp(inputs, settings.widths, size), Mlp(inputs, settings.widths, 1)
        self.critics = Critics(settings.critics, inputs + size, settings.widths)
        self.targets = deepcopy(self.critics).requires_grad_(False)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        settings, rows = self.settings, data.sample_rows(self.settings.batch)
        ahead, is_recorded = data.window(rows, settings.chunk)
        observation = data.noisy_observation(rows, settings.noise)
        instruction = data.instruction(rows, settings.word_noise)
        action = self.chunks.knots(data.actions[ahead])
        with torch.no_grad():
            self.update_targets()
            next_value = self.value(data.observation[data.later(rows, settings.chunk)], instruction)[:, 0]
            reward = (data.reward[ahead] * is_recorded).sum(1)
            target_q = reward + settings.discount * next_value * ~data.terminated[ahead].any(1)
            q = self.min_q(observation, instruction, action)
        advantage = q - self.value(observation, instruction)[:, 0]
        weights = (advantage.detach() / max(settings.temperature, 1e-6)).exp().clamp(max=_MOST_WEIGHT)
        # Copying an action at its very limit would leave tanh with no slope for fine-tuning.
        errors = (self.actor(observation, instruction).tanh() - _SHORT_OF_THE_LIMIT * action).square().mean(1)
        return {
            "critics": (self.critics(observation, instruction, action) - target_q).square().mean(),
            "values": ((settings.expectile - (advantage < 0).float()).abs() * advantage.square()).mean(),
            "actions": (weights * errors).sum() / weights.sum().clamp(1e-6),
        }

    def predict(self, inputs: PolicyInput) -> Tensor:
        return self.actor.forward(inputs.observation, inputs.instruction).tanh()

    def min_q(self, *parts: Tensor) -> Tensor:
        """The lower of two target critics, drawn from all."""
        values = self.targets.forward(*parts)
        return values[torch.randperm(len(values))[:2]].amin(0)

    @torch.no_grad()
    def update_targets(self) -> None:
        for target, critic in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            target.lerp_(critic, self.settings.target_rate)

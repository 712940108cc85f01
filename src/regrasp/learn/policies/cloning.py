"""Behaviour cloning, plain and given each frame's advantage (RECAP; Physical Intelligence, arXiv 2511.14759).

For `recap`, demonstrations and corrections always count as positive.
"""

import torch
from torch import Tensor

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Dimensions, Learner, Mlp, PolicyInput
from regrasp.learn.policies.settings import PolicySettings, Presets


class Cloning(Learner):
    """It regresses the recorded actions."""

    imitates_everything = True

    def __init__(self, dims: Dimensions, settings: PolicySettings) -> None:
        super().__init__(dims, settings)
        self.net = Mlp(dims.observation + dims.instruction, settings.widths, self.chunks.size)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        rows = data.sample_rows(self.settings.batch)
        observation = data.noisy_observation(rows, self.settings.noise)
        instruction = data.instruction(rows, self.settings.word_noise)
        return {"actions": self.imitation(self.net(observation, instruction), data, rows)}

    def predict(self, inputs: PolicyInput) -> Tensor:
        return self.net.forward(inputs.observation, inputs.instruction)


class Recap(Learner):
    """It imitates every frame, given whether that was better than usual, and is run as if it always were."""

    needs_advantages = True
    presets = Presets(paper={"chunk": 50, "execute": 25, "guidance": 1.5})

    def __init__(self, dims: Dimensions, settings: PolicySettings) -> None:
        super().__init__(dims, settings)
        self.net = Mlp(dims.observation + dims.instruction + 1, settings.widths, self.chunks.size)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        rows = data.sample_rows(self.settings.batch)
        ahead, is_recorded = data.window(rows, self.settings.chunk)
        is_positive = data.is_positive[rows, None]
        is_conditioned = torch.rand(is_positive.shape, device=rows.device) >= self.settings.hidden_share
        flag = (2.0 * is_positive - 1) * is_conditioned
        observation = data.noisy_observation(rows, self.settings.noise)
        knots = self.net(observation, data.instruction(rows, self.settings.word_noise), flag)
        # A correction's chunk may run on into the policy's next mistake, which is not what the flag promises.
        mask = is_recorded & (data.weight[ahead] > 0) & (data.is_positive[ahead] | (flag <= 0))
        return {"actions": self.chunks.error(knots, data.actions[ahead], mask)}

    def predict(self, inputs: PolicyInput) -> Tensor:
        positive = self.net.forward(inputs.observation, inputs.instruction, inputs.observation.new_ones(1, 1))
        if self.settings.guidance == 1:
            return positive
        unconditioned = self.net.forward(inputs.observation, inputs.instruction, inputs.observation.new_zeros(1, 1))
        return unconditioned + self.settings.guidance * (positive - unconditioned)

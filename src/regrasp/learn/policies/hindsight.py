"""Learning from play, where whatever happened next counts as the goal (Lynch et al., arXiv 1903.01973)."""

import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Dimensions, Learner, Mlp, PolicyInput
from regrasp.learn.policies.settings import PolicySettings, Presets

_GLIMPSES = 8


class GoalCloning(Learner):
    """Play-GCBC: from the scene now and the scene to reach, to actions."""

    needs_goal = True
    presets = Presets(cpu={"horizon": 96}, paper={"widths": (2048,) * 4})

    def __init__(self, dims: Dimensions, settings: PolicySettings) -> None:
        super().__init__(dims, settings)
        self.net = Mlp(2 * dims.scene, settings.widths, self.chunks.size)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        _, rows, ends = _stretches(data, self.settings)
        current, goal = (data.noisy_observation(at, self.settings.noise)[:, : self.dims.scene] for at in (rows, ends))
        return {"actions": self.imitation(self.net(current, goal - current), data, rows)}

    def predict(self, inputs: PolicyInput) -> Tensor:
        current, goal = inputs.observation[:, : self.dims.scene], inputs.goal[:, : self.dims.scene]
        return self.net.forward(current, goal - current)


class LatentPlans(Learner):
    """Play-LMP. There are many ways to one goal, and a plan says which, so that they are not averaged.

    Training reads the plan from the whole stretch, and teaches a proposer to guess it from the two ends.
    """

    needs_goal = True
    presets = Presets(cpu={"horizon": 96}, paper={"widths": (2048,) * 4, "plan": 256})

    def __init__(self, dims: Dimensions, settings: PolicySettings) -> None:
        super().__init__(dims, settings)
        self.recogniser = Mlp(_GLIMPSES * (dims.scene + dims.action), settings.widths[:2], 2 * settings.plan)
        self.proposer = Mlp(2 * dims.scene, settings.widths, 2 * settings.plan)
        self.net = Mlp(2 * dims.scene + settings.plan, settings.widths, self.chunks.size)
        self._plan = torch.zeros(1, settings.plan)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        starts, rows, ends = _stretches(data, self.settings)
        shares = torch.linspace(0, 1, _GLIMPSES, device=rows.device)
        glimpses = starts[:, None] + ((ends - starts)[:, None] * shares).long()
        first, current, goal, passed = (
            data.noisy_observation(at, self.settings.noise)[..., : self.dims.scene]
            for at in (starts, rows, ends, glimpses)
        )
        posterior = _gaussian(self.recogniser(passed.flatten(1), data.actions[glimpses].flatten(1)))
        prior = _gaussian(self.proposer(first, goal - first))
        return {
            "actions": self.imitation(self.net(current, goal - current, posterior.rsample()), data, rows),
            "plans": self.settings.kl * kl_divergence(posterior, prior).sum(-1).mean(),
        }

    def predict(self, inputs: PolicyInput) -> Tensor:
        current, goal = inputs.observation[:, : self.dims.scene], inputs.goal[:, : self.dims.scene]
        if inputs.step % self.settings.replan < self.settings.execute:
            self._plan = _gaussian(self.proposer(current, goal - current)).sample()
        return self.net.forward(current, goal - current, self._plan)


def _stretches(data: Experience, settings: PolicySettings) -> tuple[Tensor, Tensor, Tensor]:
    """Random stretches of half the horizon to all of it: each one's start, a row inside it, and its end."""
    starts = data.sample_rows(settings.batch)
    ends = data.later(starts, torch.randint_like(starts, settings.horizon // 2, settings.horizon + 1))
    return starts, starts + ((ends - starts) * torch.rand(len(starts), device=starts.device)).long(), ends


def _gaussian(outputs: Tensor) -> Normal:
    mean, std = outputs.chunk(2, -1)
    return Normal(mean, functional.softplus(std) + 1e-3, validate_args=False)

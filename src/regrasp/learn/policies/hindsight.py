"""Learning from play, where whatever happened next counts as the goal (Lynch et al., arXiv 1903.01973)."""

import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Learner, Mlp, Moment, Shape
from regrasp.learn.policies.settings import Settings

_GLIMPSES = 8


class GoalCloning(Learner):
    """Play-GCBC: from the scene now and the scene to reach, to actions."""

    needs_goal = True

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.net = Mlp(2 * shape.world, settings.widths, self.chunks.size)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        _, rows, ends = _stretches(data, self.settings)
        here, goal = (data.sensed(at, self.settings.noise)[:, : self.shape.world] for at in (rows, ends))
        return {"actions": self.imitation(self.net(here, goal - here), data, rows)}

    def decide(self, now: Moment) -> Tensor:
        here, goal = now.seen[:, : self.shape.world], now.goal[:, : self.shape.world]
        return self.net.forward(here, goal - here)


class LatentPlans(Learner):
    """Play-LMP. There are many ways to one goal, and a plan says which, so that they are not averaged.

    Training reads the plan from the whole stretch, and teaches a proposer to guess it from the two ends.
    """

    needs_goal = True

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.recogniser = Mlp(_GLIMPSES * (shape.world + shape.action), settings.widths[:2], 2 * settings.plan)
        self.proposer = Mlp(2 * shape.world, settings.widths, 2 * settings.plan)
        self.net = Mlp(2 * shape.world + settings.plan, settings.widths, self.chunks.size)
        self._plan = torch.zeros(1, settings.plan)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        starts, rows, ends = _stretches(data, self.settings)
        shares = torch.linspace(0, 1, _GLIMPSES, device=rows.device)
        glimpses = starts[:, None] + ((ends - starts)[:, None] * shares).long()
        first, here, goal, passed = (
            data.sensed(at, self.settings.noise)[..., : self.shape.world] for at in (starts, rows, ends, glimpses)
        )
        followed = _gaussian(self.recogniser(passed.flatten(1), data.actions[glimpses].flatten(1)))
        proposed = _gaussian(self.proposer(first, goal - first))
        return {
            "actions": self.imitation(self.net(here, goal - here, followed.rsample()), data, rows),
            "plans": self.settings.kl * kl_divergence(followed, proposed).sum(-1).mean(),
        }

    def decide(self, now: Moment) -> Tensor:
        here, goal = now.seen[:, : self.shape.world], now.goal[:, : self.shape.world]
        if now.step % self.settings.replan < self.settings.execute:
            self._plan = _gaussian(self.proposer(here, goal - here)).sample()
        return self.net.forward(here, goal - here, self._plan)


def _stretches(data: Experience, settings: Settings) -> tuple[Tensor, Tensor, Tensor]:
    """Random stretches of half the horizon to all of it: each one's start, a row inside it, and its end."""
    starts = data.draw(settings.batch)
    ends = data.later(starts, torch.randint_like(starts, settings.horizon // 2, settings.horizon + 1))
    return starts, starts + ((ends - starts) * torch.rand(len(starts), device=starts.device)).long(), ends


def _gaussian(outputs: Tensor) -> Normal:
    mean, spread = outputs.chunk(2, -1)
    return Normal(mean, functional.softplus(spread) + 1e-3, validate_args=False)

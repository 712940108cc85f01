"""Fine-tuning an IQL policy online with soft actor-critic (Haarnoja et al., arXiv 1801.01290), as ReWiND does."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from regrasp.learn.policies.iql import Iql
from regrasp.learn.policies.learner import Mlp, PolicyInput

_FIRST_LOG_STD, _LOG_STD_RANGE = -0.7, (-3.0, 0.5)


@dataclass(frozen=True, eq=False)
class Replay:
    """A row for each chunk. `action` has its knots, and `not_done` is 0 where the task ended, else 1."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    not_done: Tensor

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, rows: Tensor) -> "Replay":
        return Replay(*(column[rows] for column in vars(self).values()))


class Sac(nn.Module):
    """`instruction` is the one instruction that it practises."""

    def __init__(self, learner: Iql, instruction: Tensor) -> None:
        super().__init__()
        self.learner, self._instruction, settings = learner, instruction, learner.settings
        self.spread = Mlp(learner.dims.observation, settings.widths[:1], learner.chunks.size).to(instruction.device)
        actor = [*learner.actor.parameters(), *self.spread.parameters()]
        self.optimisers = [
            torch.optim.Adam(own, settings.online_rate, fused=True) for own in (learner.critics.parameters(), actor)
        ]

    def explore(self, inputs: PolicyInput) -> Tensor:
        return self._sample(inputs.observation, inputs.instruction)[0]

    def learn(self, replay: Replay, rounds: int, *, is_warming_up: bool) -> dict[str, float]:
        """Each round updates the critics several times, and the actor once. At first only the critics learn."""
        settings, totals = self.learner.settings, defaultdict[str, float](float)
        instruction = self._instruction.expand(settings.batch, -1)
        for _ in range(rounds):
            for _ in range(settings.updates):
                rows = torch.randint(len(replay), (settings.batch,))
                batch = replay[rows]
                totals["critics"] += self._update_critics(batch, instruction) / rounds / settings.updates
            if not is_warming_up:
                self._update_actor(batch.observation, instruction)
        return dict(totals)

    def _update_critics(self, batch: Replay, instruction: Tensor) -> float:
        with torch.no_grad():  # No entropy here: it would pay for not finishing.
            next_action, _ = self._sample(batch.next_observation, instruction)
            next_q = self.learner.min_q(batch.next_observation, instruction, next_action)
            target_q = batch.reward + self.learner.settings.discount * batch.not_done * next_q
        loss = (self.learner.critics(batch.observation, instruction, batch.action) - target_q).square().mean()
        _descend(self.optimisers[0], loss)
        self.learner.update_targets()
        return float(loss.detach())

    def _update_actor(self, observation: Tensor, instruction: Tensor) -> None:
        action, log_prob = self._sample(observation, instruction)
        q = self.learner.critics(observation, instruction, action).mean(0)
        _descend(self.optimisers[1], (self.learner.settings.entropy * log_prob - q).mean())

    def _sample(self, observation: Tensor, instruction: Tensor) -> tuple[Tensor, Tensor]:
        """An action, and its log density up to a constant."""
        log_std = (_FIRST_LOG_STD + self.spread(observation)).clamp(*_LOG_STD_RANGE)
        action = (self.learner.actor(observation, instruction) + log_std.exp() * torch.randn_like(log_std)).tanh()
        return action, -(log_std + (1 - action.square() + 1e-6).log()).sum(-1)


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()

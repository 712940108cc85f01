"""Fine-tuning an IQL policy online with soft actor-critic (Haarnoja et al., arXiv 1801.01290), as ReWiND does."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from regrasp.learn.policies.iql import Iql
from regrasp.learn.policies.learner import Mlp, Moment

_FIRST_LOG_SPREAD, _LOG_SPREADS = -0.7, (-3.0, 0.5)

Replay = dict[str, Tensor]
"""A row for each chunk: `seen`, `points`, `reward`, `then` (what was seen next) and `goes_on`."""


class Sac(nn.Module):
    """`said` is the one instruction that it practises."""

    def __init__(self, learner: Iql, said: Tensor) -> None:
        super().__init__()
        self.learner, self._said, settings = learner, said, learner.settings
        self.spread = Mlp(learner.shape.seen, settings.widths[:1], learner.chunks.size).to(said.device)
        acting = [*learner.actor.parameters(), *self.spread.parameters()]
        self.optimisers = [
            torch.optim.Adam(own, settings.online_rate, fused=True) for own in (learner.critics.parameters(), acting)
        ]

    def explore(self, now: Moment) -> Tensor:
        return self._sample(now.seen, now.said)[0]

    def learn(self, replay: Replay, rounds: int, *, is_warming_up: bool) -> dict[str, float]:
        """Each round updates the critics several times, and the actor once. At first only the critics learn."""
        settings, totals = self.learner.settings, defaultdict[str, float](float)
        said = self._said.expand(settings.batch, -1)
        for _ in range(rounds):
            for _ in range(settings.updates):
                rows = torch.randint(len(replay["reward"]), (settings.batch,))
                batch = {name: values[rows] for name, values in replay.items()}
                totals["critics"] += self._update_critics(batch, said) / rounds / settings.updates
            if not is_warming_up:
                self._update_actor(batch["seen"], said)
        return dict(totals)

    def _update_critics(self, batch: Replay, said: Tensor) -> float:
        with torch.no_grad():  # No entropy here: it would pay for not finishing.
            then = self.learner.cautious_worth(batch["then"], said, self._sample(batch["then"], said)[0])
            wanted = batch["reward"] + self.learner.settings.discount * batch["goes_on"] * then
        loss = (self.learner.critics(batch["seen"], said, batch["points"]) - wanted).square().mean()
        _descend(self.optimisers[0], loss)
        self.learner.follow_critics()
        return float(loss.detach())

    def _update_actor(self, seen: Tensor, said: Tensor) -> None:
        points, log_chance = self._sample(seen, said)
        worth = self.learner.critics(seen, said, points).mean(0)
        _descend(self.optimisers[1], (self.learner.settings.entropy * log_chance - worth).mean())

    def _sample(self, seen: Tensor, said: Tensor) -> tuple[Tensor, Tensor]:
        """Points, and their log density up to a constant."""
        log_spread = (_FIRST_LOG_SPREAD + self.spread(seen)).clamp(*_LOG_SPREADS)
        points = (self.learner.actor(seen, said) + log_spread.exp() * torch.randn_like(log_spread)).tanh()
        return points, -(log_spread + (1 - points.square() + 1e-6).log()).sum(-1)


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()

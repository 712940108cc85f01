"""Behaviour cloning, plain and given each frame's advantage (RECAP; Physical Intelligence, arXiv 2511.14759)."""

import torch
from torch import Tensor

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Learner, Mlp, Moment, Shape
from regrasp.learn.policies.settings import Settings


class Cloning(Learner):
    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.net = Mlp(shape.seen + shape.said, settings.widths, self.chunks.size)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        rows = data.draw(self.settings.batch)
        return {
            "actions": self.imitation(
                self.net(data.sensed(rows, self.settings.noise), data.said(rows, self.settings.word_noise)), data, rows
            )
        }

    def decide(self, now: Moment) -> Tensor:
        return self.net.forward(now.seen, now.said)


class Recap(Learner):
    """It imitates every frame, told whether that was better than usual, and is run as if it always were."""

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.net = Mlp(shape.seen + shape.said + 1, settings.widths, self.chunks.size)

    def losses(self, data: Experience) -> dict[str, Tensor]:
        rows = data.draw(self.settings.batch)
        ahead, is_recorded = data.window(rows, self.settings.chunk)
        is_positive = data.is_positive[rows, None]
        is_told = torch.rand(is_positive.shape, device=rows.device) >= self.settings.hidden_share
        flag = (2.0 * is_positive - 1) * is_told
        points = self.net(data.sensed(rows, self.settings.noise), data.said(rows, self.settings.word_noise), flag)
        # A correction's chunk may run on into the policy's next mistake, which is not what the flag promises.
        counts = is_recorded & (data.weight[ahead] > 0) & (data.is_positive[ahead] | (flag <= 0))
        return {"actions": self.chunks.error(points, data.actions[ahead], counts)}

    def decide(self, now: Moment) -> Tensor:
        good = self.net.forward(now.seen, now.said, now.seen.new_ones(1, 1))
        if self.settings.guidance == 1:
            return good
        usual = self.net.forward(now.seen, now.said, now.seen.new_zeros(1, 1))
        return usual + self.settings.guidance * (good - usual)

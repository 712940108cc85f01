"""ForceWAM's division of labour (arXiv 2610.18852): what should happen next, and which actions bring that about.

Only successful demonstrations know the first. Any recording knows the second, so play can teach it.
"""

import torch
from torch import Tensor

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Learner, Mlp, Moment, Shape
from regrasp.learn.policies.settings import Settings

_MOMENTS, _DROPPED = 3, 0.05


class Executor(Learner):
    """A future is the scene, contact forces included, at `_MOMENTS` even steps up to the horizon."""

    def __init__(self, shape: Shape, settings: Settings) -> None:
        super().__init__(shape, settings)
        self.predictor = Mlp(shape.seen + shape.said, settings.widths, _MOMENTS * shape.world)
        self.executor = Mlp((1 + _MOMENTS) * shape.world + 1, settings.widths, self.chunks.size)
        self._future, self._predicted_at = torch.zeros(1, _MOMENTS, shape.world), 0

    def losses(self, data: Experience) -> dict[str, Tensor]:
        settings, world = self.settings, self.shape.world
        shown = data.draw(settings.batch, only_shown=True)
        predicted = self._predict(data.sensed(shown, settings.noise), data.said(shown, settings.word_noise))
        # Play is far longer than the demonstrations, and would drown them.
        starts = torch.cat([shown[: settings.batch // 2], data.draw(settings.batch - settings.batch // 2)])
        # Between two predictions the executor runs again on fresh readings, so it must know an older future too.
        rows = data.later(starts, torch.randint_like(starts, settings.replan) // settings.execute * settings.execute)
        future, here = self._recorded(data, starts), data.seen[rows, :world]
        # A predicted future is never exact.
        future = future + settings.future_noise * torch.randn_like(future)
        future = future.where(torch.rand_like(future[..., :1]) >= _DROPPED, here[:, None])
        return {
            "futures": (predicted - self._recorded(data, shown)).abs().mean(),
            "actions": self.imitation(self._execute(here, future, (rows - starts)[:, None]), data, rows),
        }

    def decide(self, now: Moment) -> Tensor:
        if now.step % self.settings.replan < self.settings.execute:
            self._future, self._predicted_at = self._predict(now.seen, now.said), now.step
        age = now.seen.new_full((1, 1), now.step - self._predicted_at)
        return self._execute(now.seen[:, : self.shape.world], self._future, age)

    def _predict(self, seen: Tensor, said: Tensor) -> Tensor:
        return seen[:, None, : self.shape.world] + self.predictor.forward(seen, said).view(len(seen), _MOMENTS, -1)

    def _execute(self, here: Tensor, future: Tensor, age: Tensor) -> Tensor:
        return self.executor.forward(here, (future - here[:, None]).flatten(1), age / self.settings.replan)

    def _recorded(self, data: Experience, rows: Tensor) -> Tensor:
        offsets = torch.arange(1, _MOMENTS + 1, device=rows.device) * self.settings.horizon // _MOMENTS
        return data.seen[data.later(rows[:, None], offsets), : self.shape.world]

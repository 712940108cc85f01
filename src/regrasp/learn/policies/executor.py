"""ForceWAM's division of labour (arXiv 2610.18852): what should happen next, and which actions bring that about.

Only successful demonstrations know the first. Any recording knows the second, so play can teach it.
"""

import torch
from torch import Tensor

from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Dimensions, Learner, Mlp, PolicyInput
from regrasp.learn.policies.settings import PolicySettings, Presets
from regrasp.model.errors import RegraspError

_MOMENTS, _DROPPED = 3, 0.05


class Executor(Learner):
    """A future is the scene, contact forces included, at `_MOMENTS` even steps up to the horizon."""

    needs_demonstrations = True
    presets = Presets(
        cpu={"horizon": 12, "replan": 8, "noise": 0.25}, paper={"chunk": 18, "execute": 3, "horizon": 18, "replan": 6}
    )

    @classmethod
    def check(cls, settings: PolicySettings) -> None:
        if settings.replan > settings.horizon:
            raise RegraspError(
                f"--set: replan is at most horizon ({settings.horizon}), since a prediction reaches no further."
            )

    def __init__(self, dims: Dimensions, settings: PolicySettings) -> None:
        super().__init__(dims, settings)
        self.predictor = Mlp(dims.observation + dims.instruction, settings.widths, _MOMENTS * dims.scene)
        self.executor = Mlp((1 + _MOMENTS) * dims.scene + 1, settings.widths, self.chunks.size)
        self._future, self._predicted_at = torch.zeros(1, _MOMENTS, dims.scene), 0

    def losses(self, data: Experience) -> dict[str, Tensor]:
        settings, scene = self.settings, self.dims.scene
        demonstrated = data.sample_rows(settings.batch, only_demonstrations=True)
        predicted = self._predict_future(
            data.noisy_observation(demonstrated, settings.noise), data.instruction(demonstrated, settings.word_noise)
        )
        # Play is far longer than the demonstrations, and would drown them.
        starts = torch.cat(
            [demonstrated[: settings.batch // 2], data.sample_rows(settings.batch - settings.batch // 2)]
        )
        # Between two predictions the executor runs again on fresh readings, so it must know an older future too.
        rows = data.later(starts, torch.randint_like(starts, settings.replan) // settings.execute * settings.execute)
        future, current = self._recorded(data, starts), data.observation[rows, :scene]
        # A predicted future is never exact.
        future = future + settings.future_noise * torch.randn_like(future)
        future = future.where(torch.rand_like(future[..., :1]) >= _DROPPED, current[:, None])
        return {
            "futures": (predicted - self._recorded(data, demonstrated)).abs().mean(),
            "actions": self.imitation(self._execute(current, future, (rows - starts)[:, None]), data, rows),
        }

    def predict(self, inputs: PolicyInput) -> Tensor:
        if inputs.step % self.settings.replan < self.settings.execute:
            self._future, self._predicted_at = self._predict_future(inputs.observation, inputs.instruction), inputs.step
        age = inputs.observation.new_full((1, 1), inputs.step - self._predicted_at)
        return self._execute(inputs.observation[:, : self.dims.scene], self._future, age)

    def _predict_future(self, observation: Tensor, instruction: Tensor) -> Tensor:
        change = self.predictor.forward(observation, instruction).view(len(observation), _MOMENTS, -1)
        return observation[:, None, : self.dims.scene] + change

    def _execute(self, current: Tensor, future: Tensor, age: Tensor) -> Tensor:
        return self.executor.forward(current, (future - current[:, None]).flatten(1), age / self.settings.replan)

    def _recorded(self, data: Experience, rows: Tensor) -> Tensor:
        offsets = torch.arange(1, _MOMENTS + 1, device=rows.device) * self.settings.horizon // _MOMENTS
        return data.observation[data.later(rows[:, None], offsets), : self.dims.scene]

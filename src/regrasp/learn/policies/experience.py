"""Frames as learners draw them: scaled, in one table, with each episode's rows together."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Tensor

from regrasp.learn.policies.settings import PolicySettings


@dataclass(frozen=True, eq=False)
class Experience:
    """The training frames. Each tensor but `wordings` has a row for each frame.

    Attributes:
        observation: `(frames, width)` normalised image features and state.
        actions: `(frames, width)`, from -1 to 1.
        last: The last row of the frame's episode.
        task: An index into `wordings`; -1 where there is none, as in play.
        wordings: `(tasks, wordings, width)` features of the instructions.
        weight: How often the frame is sampled.
        is_positive: Its advantage is positive.
        is_demonstration: It is part of a successful demonstration.
        terminated: The task ended there, which a time-out does not do.
    """

    observation: Tensor
    actions: Tensor
    last: Tensor
    task: Tensor
    wordings: Tensor
    weight: Tensor
    is_positive: Tensor
    is_demonstration: Tensor
    reward: Tensor
    terminated: Tensor

    def to(self, device: torch.device) -> "Experience":
        return replace(self, **{one.name: getattr(self, one.name).to(device) for one in fields(self)})

    def sample_rows(self, count: int, *, only_demonstrations: bool = False) -> Tensor:
        totals = self._shown_totals if only_demonstrations else self._totals
        draws = torch.rand(count, device=totals.device, dtype=totals.dtype) * totals[-1]
        return torch.searchsorted(totals, draws, right=True).clamp(max=len(totals) - 1)

    def noisy_observation(self, rows: Tensor, noise: float) -> Tensor:
        observation = self.observation[rows]
        return observation + noise * torch.randn_like(observation) if noise else observation

    def instruction(self, rows: Tensor, noise: float) -> Tensor:
        """Any wording of each row's task. A row with no task gets any task's."""
        tasks, wordings, _ = self.wordings.shape
        task = self.task[rows].where(self.task[rows] >= 0, torch.randint_like(rows, tasks))
        instruction = self.wordings[task, torch.randint_like(rows, wordings)]
        return (
            instruction + noise * torch.rand_like(instruction[:, :1]) * torch.randn_like(instruction)
            if noise
            else instruction
        )

    def later(self, rows: Tensor, frames: Tensor | int) -> Tensor:
        """The rows so many frames on, or else the episode's last."""
        return torch.minimum(rows + frames, self.last[rows])

    def window(self, rows: Tensor, frames: int) -> tuple[Tensor, Tensor]:
        """`(rows, frames)` from each row on, and which of them were recorded."""
        offsets = torch.arange(frames, device=rows.device)
        ahead = self.later(rows[:, None], offsets)
        return ahead, ahead == rows[:, None] + offsets

    @cached_property
    def _totals(self) -> Tensor:
        return _running(self.weight)

    @cached_property
    def _shown_totals(self) -> Tensor:
        return _running(self.weight * self.is_demonstration)


def _running(weights: Tensor) -> Tensor:
    return weights.cumsum(0, dtype=torch.float32 if weights.is_mps else torch.float64)


class Chunks(torch.nn.Module):
    """Between a chunk's actions and the evenly spaced knots that a network gives. One knot is an action held."""

    interpolation: Tensor
    inverse: Tensor

    def __init__(self, settings: PolicySettings, width: int) -> None:
        super().__init__()
        places = torch.linspace(0, settings.knot_count - 1, settings.chunk)
        interpolation = (1 - (places[:, None] - torch.arange(settings.knot_count)).abs()).relu()
        self.register_buffer("interpolation", interpolation, persistent=False)
        self.register_buffer("inverse", torch.linalg.pinv(interpolation), persistent=False)
        self.width, self.size = width, settings.knot_count * width

    def actions(self, knots: Tensor) -> Tensor:
        return self.interpolation @ torch.unflatten(knots, -1, (-1, self.width))

    def knots(self, actions: Tensor) -> Tensor:
        return (self.inverse @ actions).flatten(-2).clamp(-1, 1)

    def error(self, knots: Tensor, actions: Tensor, mask: Tensor) -> Tensor:
        """Mean absolute, over the steps in `mask`: a rare way of acting then does not drag the usual one aside."""
        return ((self.actions(knots) - actions).abs().mean(-1) * mask).sum() / mask.sum().clamp(1)

"""Frames as learners draw them: scaled, in one table, with each episode's rows together."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch
from torch import Tensor

from regrasp.learn.policies.settings import Settings


@dataclass(frozen=True, eq=False)
class Experience:
    """A row for each frame, but for `wordings`.

    Attributes:
        seen: State and image features.
        actions: From -1 to 1.
        last: The last row of the frame's episode.
        task: A row of `wordings`, which is `(tasks, wordings, features)`; -1 where there is none, as in play.
        weight: How often the frame is drawn.
        is_shown: It is part of a successful demonstration.
        is_end: The task ended there, which a time-out does not do.
    """

    seen: Tensor
    actions: Tensor
    last: Tensor
    task: Tensor
    wordings: Tensor
    weight: Tensor
    is_positive: Tensor
    is_shown: Tensor
    reward: Tensor
    is_end: Tensor

    def to(self, device: torch.device) -> "Experience":
        return replace(self, **{one.name: getattr(self, one.name).to(device) for one in fields(self)})

    def draw(self, count: int, *, only_shown: bool = False) -> Tensor:
        totals = self._shown_totals if only_shown else self._totals
        marks = torch.rand(count, device=totals.device, dtype=totals.dtype) * totals[-1]
        return torch.searchsorted(totals, marks, right=True).clamp(max=len(totals) - 1)

    def sensed(self, rows: Tensor, noise: float) -> Tensor:
        seen = self.seen[rows]
        return seen + noise * torch.randn_like(seen) if noise else seen

    def said(self, rows: Tensor, noise: float) -> Tensor:
        """Any wording of each row's task. A row with no task gets any task's."""
        tasks, wordings, _ = self.wordings.shape
        task = self.task[rows].where(self.task[rows] >= 0, torch.randint_like(rows, tasks))
        said = self.wordings[task, torch.randint_like(rows, wordings)]
        return said + noise * torch.rand_like(said[:, :1]) * torch.randn_like(said) if noise else said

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
        return _running(self.weight * self.is_shown)


def _running(weights: Tensor) -> Tensor:
    return weights.cumsum(0, dtype=torch.float32 if weights.is_mps else torch.float64)


class Chunks(torch.nn.Module):
    """Between a chunk's actions and the evenly spaced points that a network gives. One point is an action held."""

    spread: Tensor
    gather: Tensor

    def __init__(self, settings: Settings, width: int) -> None:
        super().__init__()
        places = torch.linspace(0, settings.points - 1, settings.chunk)
        spread = (1 - (places[:, None] - torch.arange(settings.points)).abs()).relu()
        self.register_buffer("spread", spread, persistent=False)
        self.register_buffer("gather", torch.linalg.pinv(spread), persistent=False)
        self.width, self.size = width, settings.points * width

    def actions(self, points: Tensor) -> Tensor:
        return self.spread @ torch.unflatten(points, -1, (-1, self.width))

    def points(self, actions: Tensor) -> Tensor:
        return (self.gather @ actions).flatten(-2).clamp(-1, 1)

    def error(self, points: Tensor, actions: Tensor, counts: Tensor) -> Tensor:
        """Mean absolute, over the steps that count: a rare way of acting then does not drag the usual one aside."""
        return ((self.actions(points) - actions).abs().mean(-1) * counts).sum() / counts.sum().clamp(1)

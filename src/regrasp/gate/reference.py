"""An episode's peers, and what is fitted to them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.score import Spread
from regrasp.model.stream import StreamSpec

Norm = TypeVar("Norm")
Item = TypeVar("Item")
Group = tuple[object, str]


class Peers:
    """A sample of episodes with the same streams. `is_enough` says whether it can show anything to be unusual.

    `robot` is the sample of all the robot's tasks, from which its profile is learned.
    """

    def __init__(
        self,
        measurements: Sequence[Measurement],
        specs: Mapping[str, StreamSpec],
        limits: Limits,
        robot: "Peers | None" = None,
    ) -> None:
        self.measurements, self.specs, self.limits, self.robot = measurements, specs, limits, robot or self
        self.is_enough = len(measurements) >= max(limits.min_peers, 2)
        self._memo: dict[object, Any] = {}

    def norm(self, fit: Callable[..., Norm], *arguments: Any) -> Norm:
        """`fit(self, *arguments)`, computed once."""
        if (fit, arguments) not in self._memo:
            self._memo[fit, arguments] = fit(self, *arguments)
        return self._memo[fit, arguments]  # type: ignore[no-any-return]

    def view(self, compute: Callable[..., Norm], measured: Measurement, *arguments: Any) -> Norm:
        """`compute(measured, self, *arguments)`, computed once and dropped with the measurement."""
        if (key := (self, compute, arguments)) not in measured.views:
            measured.views[key] = compute(measured, self, *arguments)
        return measured.views[key]  # type: ignore[no-any-return]

    def spread(self, figure: Callable[..., Any], *arguments: Any) -> Spread:
        """Of `figure(measurement, self.robot, *arguments)`, over the peers for which that is not `None`."""
        return self.norm(_spread, figure, *arguments)

    def usual(self, figure: Callable[..., float | None], *arguments: Any, quantile: float = 0.5) -> float:
        """A quantile of that; 0 for a lone episode, so that only the fixed limits apply."""
        values: Array = self.spread(figure, *arguments).values
        return float(np.sort(values)[int(quantile * (len(values) - 1))]) if len(values) > 1 else 0.0


def _spread(peers: Peers, figure: Callable[..., Any], *arguments: Any) -> Spread:
    values = (figure(measured, peers.robot, *arguments) for measured in peers.measurements)
    return Spread.of([value for value in values if value is not None] or [0])


@dataclass(frozen=True, eq=False)
class Reference:
    """`task` has the episodes of the same task and robot; `robot` those of the same robot, whatever the task.

    `others` is what messages call them.
    """

    task: Peers
    robot: Peers
    specs: Mapping[str, StreamSpec]
    others: str = "other episodes"

    @property
    def nearest(self) -> Peers:
        return self.task if self.task.is_enough else self.robot

    def channel(self, stream: str, channel: int) -> str:
        spec = self.specs.get(stream)
        return spec.channel_name(channel) if spec and channel < spec.width else f"{stream}[{channel}]"


def thinned(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` of the items, evenly spread, from the first on."""
    return list(items[:: math.ceil(len(items) / most) or 1])


def too_few_peers(limits: Limits) -> str:
    """The reason for a check that needs peers, and has not enough."""
    return f"fewer than {limits.min_peers:g} episodes share its task and robot"


def task_of(measured: Measurement) -> str:
    return " ".join(measured.task.casefold().split()).rstrip(".")


def peer_group(measured: Measurement) -> Group:
    """Its robot and its task. Play and failures are compared with their own kind."""
    return (measured.embodiment, measured.layout), f"{task_of(measured)}\0{measured.is_demonstration}"

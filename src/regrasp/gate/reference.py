"""What an episode's peers usually show. Medians, so that the faulty ones among them do not set the norm."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement, SignalSummary
from regrasp.gate.storage import MeasurementFile
from regrasp.model.stream import StreamSpec

MAX_PEERS = 200  # Medians are steady by then, and memory and time stay flat.
_FEWEST_PEERS, _PEER_BYTES = 16, 60 << 20
_STRAY_SHARE = 0.05
_MAD_TO_SIGMA = 1.4826

Norm = TypeVar("Norm")
Item = TypeVar("Item")
Group = tuple[str | None, str]


@dataclass(frozen=True, eq=False)
class Spread:
    """The median of some figure over episodes, and its robust standard deviation."""

    median: Any
    sigma: Any

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Spread":
        array = np.array(list(values), np.float64)
        median = np.median(array, axis=0)
        return cls(median, _MAD_TO_SIGMA * np.median(np.abs(array - median), axis=0))


class SignalPeers:
    """One stream across episodes."""

    def __init__(self, summaries: Sequence[SignalSummary]) -> None:
        self.summaries = summaries
        self._spreads: dict[object, Spread] = {}

    def __len__(self) -> int:
        return len(self.summaries)

    def spread(self, figure: str) -> Spread:
        """Of the field of `SignalSummary` with this name."""
        if figure not in self._spreads:
            self._spreads[figure] = Spread.of(getattr(summary, figure) for summary in self.summaries)
        return self._spreads[figure]

    def usual(self, figure: str) -> Array:
        return np.asarray(self.spread(figure).median)

    def expected(self, figure: str) -> Array:
        """As `usual`, but a joint that most episodes leave at rest may do what its working neighbours do."""
        if ("expected", figure) not in self._spreads:
            usual, is_gripper = self.usual(figure), self.summaries[0].is_gripper
            is_resting = self.usual("travel") < 0.9 * self.usual("scale")
            working = usual[~is_resting & ~is_gripper & (self.usual("travel") > 0)]
            borrowed = np.where(is_resting, np.maximum(usual, np.median(working) if len(working) else 0), usual)
            self._spreads["expected", figure] = Spread(borrowed, 0)
        return np.asarray(self._spreads["expected", figure].median)

    @cached_property
    def scale(self) -> Array:
        """A channel's usual travel, or how far apart episodes place it if that is more."""
        travel = np.quantile([summary.scale for summary in self.summaries], 0.7, axis=0, method="lower")
        return np.asarray(np.maximum(travel, 2 * self.spread("centre").sigma))

    @cached_property
    def widest(self) -> Array:
        """A gripper's full stroke, even if most episodes never close it."""
        widest = np.quantile([summary.travel for summary in self.summaries], 0.9, axis=0, method="lower")
        is_gripper = self.summaries[0].is_gripper
        return np.asarray(np.where(is_gripper, widest.max(where=is_gripper, initial=0), widest))

    @cached_property
    def is_rotation(self) -> Array:
        return np.asarray(np.any([summary.is_rotation for summary in self.summaries], axis=0))

    @cached_property
    def is_switch(self) -> Array:
        """In many episodes; or in most of the few that use it, as with the gripper of a second arm."""
        is_switch = np.array([summary.is_switch for summary in self.summaries])
        is_used = np.array([summary.moves & (summary.travel >= 0.99 * summary.scale) for summary in self.summaries])
        in_use = (is_switch & is_used).sum(axis=0)
        return np.asarray((is_switch.mean(axis=0) >= 0.3) | (in_use >= np.maximum(2, 0.6 * is_used.sum(axis=0))))


class Peers:
    """A sample of comparable episodes. `is_enough` says whether there are enough to call anything unusual."""

    def __init__(self, measurements: Sequence[Measurement], specs: Mapping[str, StreamSpec], limits: Limits) -> None:
        self.measurements = measurements
        self.is_enough = len(measurements) >= max(limits.min_peers, 2)
        self.specs = specs
        self._signals: dict[str, SignalPeers | None] = {}
        self._memo: dict[object, Any] = {}

    def signal(self, name: str, width: int) -> SignalPeers | None:
        """`None` if the peers lack this stream at this width."""
        if name not in self.specs or self.specs[name].width != width:
            return None
        if name not in self._signals:
            held = (m.signals[name] for m in self.measurements if name in m.signals)
            alike = [summary for summary in held if len(summary.low) == width]
            self._signals[name] = SignalPeers(alike) if alike else None
        return self._signals[name]

    def norm(self, fit: Callable[..., Norm], *arguments: str) -> Norm:
        """`fit(self, *arguments)`, computed once."""
        if (fit, arguments) not in self._memo:
            self._memo[fit, arguments] = fit(self, *arguments)
        return self._memo[fit, arguments]  # type: ignore[no-any-return]

    def figures(self, figure: Callable[..., float | None], *arguments: str) -> Array:
        """`figure(measurement, *arguments)` for each peer that has it. Computed once for each function."""
        if (figure, arguments) not in self._memo:
            values = (figure(measurement, *arguments) for measurement in self.measurements)
            self._memo[figure, arguments] = np.array([value for value in values if value is not None])
        return self._memo[figure, arguments]  # type: ignore[no-any-return]

    def usual(self, figure: Callable[..., float | None], *arguments: str, quantile: float = 0.5) -> float:
        """A quantile of `figures`; 0 for a lone episode, so that only the fixed limits apply."""
        if (figure, arguments, quantile) not in self._memo:
            values = self.figures(figure, *arguments)
            is_known = len(values) > 1
            self._memo[figure, arguments, quantile] = np.quantile(values, quantile, method="lower") if is_known else 0
        return float(self._memo[figure, arguments, quantile])

    def universal(self, figure: Callable[..., float | None], *arguments: str) -> float:
        """What all but a stray few of the peers show. That can be the rig's way; what only most show is a fault."""
        return self.usual(figure, *arguments, quantile=_STRAY_SHARE)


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
    """Its robot and its task. Play and failures are compared with their own kind, and so is work with either arm."""
    return measured.embodiment, f"{task_of(measured)}\0{measured.is_demonstration}\0{measured.is_left_handed}"


def sample_peers(
    measurements: MeasurementFile, positions: Sequence[int], specs: Mapping[str, StreamSpec], limits: Limits
) -> Peers:
    """Fewer where episodes are long."""
    most = int(
        np.clip(_PEER_BYTES * len(positions) // sum(map(measurements.size_of, positions)), _FEWEST_PEERS, MAX_PEERS)
    )
    return Peers([measurements[position] for position in thinned(positions, most)], specs, limits)


def references(
    measurements: MeasurementFile, groups: Mapping[int, Group], specs: Mapping[str, StreamSpec], limits: Limits
) -> Iterator[tuple[Peers, Iterator[tuple[list[int], Reference]]]]:
    """For each robot its peers, and for each of its tasks the positions and the reference; one in memory at a time."""
    by_robot: dict[str | None, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (robot, task) in groups.items():
        by_robot[robot][task].append(position)

    def of_tasks(tasks: Mapping[str, list[int]], robot: Peers) -> Iterator[tuple[list[int], Reference]]:
        for positions in tasks.values():
            own = robot if len(tasks) == 1 else sample_peers(measurements, positions, specs, limits)
            yield positions, Reference(own, robot, specs)

    for tasks in by_robot.values():
        peers = sample_peers(
            measurements, sorted(position for own in tasks.values() for position in own), specs, limits
        )
        yield peers, of_tasks(tasks, peers)

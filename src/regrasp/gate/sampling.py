"""Choosing each episode's peers, in a form that costs little to send to a worker."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from regrasp.engine.caches import job_cache
from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Group, Peers, Reference, thinned
from regrasp.gate.storage import Loader, MeasurementFile
from regrasp.model.stream import StreamSpec


def references(
    measurements: MeasurementFile, groups: Mapping[int, Group], specs: Mapping[str, StreamSpec], limits: Limits
) -> Iterator[tuple[Peers, Iterator[tuple[list[int], Reference]]]]:
    """For each robot its peers, and for each of its tasks the positions and the reference; one in memory at a time."""
    by_robot: dict[object, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (robot, task) in groups.items():
        by_robot[robot][task].append(position)

    def sample(positions: Sequence[int]) -> _Sample:
        affordable = const.PEER_BYTES * len(positions) // sum(map(measurements.size_of, positions))
        chosen = thinned(positions, min(max(affordable, const.FEWEST_SAMPLED), const.MOST_PEERS))
        return _Sample([measurements.loader(position) for position in chosen])

    def of_tasks(tasks: Mapping[str, list[int]], robot: Peers) -> Iterator[tuple[list[int], Reference]]:
        for positions in tasks.values():
            task = robot if len(tasks) == 1 else Peers(sample(positions), specs, limits, robot)
            yield positions, Reference(task, robot, specs)

    for tasks in by_robot.values():
        peers = _RobotPeers(sample(sorted(position for own in tasks.values() for position in own)), specs, limits)
        yield peers, of_tasks(tasks, peers)


class _Sample(Sequence[Measurement]):
    """Measurements that are read on first use, by whichever process uses them."""

    def __init__(self, loaders: Sequence[Loader]) -> None:
        self._loaders = loaders

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sample, (self._loaders,)

    @cached_property
    def _read(self) -> list[Measurement]:
        return [load() for load in self._loaders]

    def __len__(self) -> int:
        return len(self._loaders)

    def __iter__(self) -> Iterator[Measurement]:
        return iter(self._read)

    def __getitem__(self, place: Any) -> Any:
        return self._read[place]


class _RobotPeers(Peers):
    """A worker keeps these from batch to batch, and so fits their norms once."""

    @cached_property
    def _key(self) -> str:
        return uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._key, self.measurements, self.specs, self.limits)


def _received(key: str, sample: _Sample, specs: Mapping[str, StreamSpec], limits: Limits) -> Peers:
    if not (kept := _kept(key)):
        kept.append(Peers(sample, specs, limits))
    return kept[0]


@job_cache(1)
def _kept(_key: str) -> list[Peers]:
    return []

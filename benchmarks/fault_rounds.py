"""Rounds: sets of a robot's episodes that the gate judges together. At most a quarter of one has planted faults."""

from dataclasses import dataclass, replace

import numpy as np
from fault_episodes import SEED
from fault_kinds import KINDS, OUT_OF_RANGE

from regrasp.gate.duplicates import Duplicates
from regrasp.gate.judge import judge
from regrasp.gate.limits import Limits
from regrasp.gate.storage import MeasurementFile, to_bytes
from regrasp.model.stream import Role

SIZES = (5, 20, None)
BAD_SHARE = 0.25
_UNITS = (1, 57.296, 0.017453, 1000, 0.001)


@dataclass(frozen=True)
class Round:
    """`plantings` is `None` for a round of the source's own episodes and video."""

    numbers: tuple
    is_named: bool
    plantings: tuple | None = None

    @property
    def hosts(self):
        return {host: planting for planting in self.plantings or () for host in planting.hosts}


def sizes_of(count):
    return [size for size in SIZES if size is None or size < count]


def untouched_rounds(robot, size, is_named, is_shuffled=False):
    """Disjoint sets of episodes in a row, or of episodes drawn by chance."""
    numbers = np.random.default_rng(SEED).permutation(robot.numbers) if is_shuffled else np.array(robot.numbers)
    size = size or len(numbers)
    return [
        Round(tuple(sorted(numbers[n : n + size].tolist())), is_named) for n in range(0, len(numbers) - size + 1, size)
    ]


def planted_rounds(bench, size):
    """Each fault is in one round of each size. Rounds have the channels' names and lack them in turn."""
    count, random = size or len(bench.pool), np.random.default_rng([SEED, size or 0])
    groups = []
    for planting in (planting for planting in bench.plantings if len(planting.hosts) <= BAD_SHARE * count):
        home = next((group for group in groups if _fit_together([*group, planting], count)), None)
        groups.append([planting]) if home is None else home.append(planting)
    rounds = []
    for turn, group in enumerate(groups):
        needed = {number for planting in group for number in _needed(planting)}
        others = random.permutation([number for number in bench.pool if number not in needed])[: count - len(needed)]
        is_named = (turn + SIZES.index(size)) % 2 == 0
        rounds.append(Round(tuple(sorted([*needed, *others.tolist()])), is_named, tuple(group)))
    return rounds


def _needed(planting):
    return [*planting.hosts, *[planting.donor] * ("duplicate" in KINDS[planting.kind].checks)]


def _fit_together(group, count):
    """A declared limit would give other faults away, and a run needs untouched episodes before it."""
    needed = [number for planting in group for number in _needed(planting)]
    is_alike = len({planting.kind == OUT_OF_RANGE.name for planting in group}) == 1
    is_few = len(group) <= BAD_SHARE * count and all(len(planting.hosts) == 1 for planting in group)
    return is_alike and is_few and len(needed) == len(set(needed))


def takes_of(bench, one):
    if one.plantings is None:
        return [bench.original(number) for number in one.numbers]
    return [bench.planted(one.hosts[n], n) if n in one.hosts else bench.untouched(n) for n in one.numbers]


def judged(bench, one, variant=None):
    """`variant` is `units` or `order`: every episode's channels are first scaled and shifted, or shuffled."""
    dataset, measurements, unreadable = bench.robot.dataset, MeasurementFile(), {}
    changes = {
        name: _variant(spec, variant, bench.original(0).episode.streams[name].matrix)
        for name, spec in dataset.streams.items()
        if variant and spec.role in (Role.STATE, Role.ACTION) and not spec.is_camera
    }

    def changed(signal):
        spec, change = changes.get(signal.spec.name, (None, None))
        return replace(signal, spec=spec, values=change(signal.matrix)) if spec else signal

    for position, take in enumerate(takes_of(bench, one)):
        if take.episode is None:
            unreadable[position] = "it cannot be read"
        else:
            measurements.add(position, to_bytes(take.measured(changed)) if variant else take.packed)
    specs = {name: changes[name][0] if name in changes else spec for name, spec in dataset.streams.items()}
    specs = {name: spec if one.is_named else replace(spec, channels=None, parts={}) for name, spec in specs.items()}
    if any(planting.kind == OUT_OF_RANGE.name for planting in one.plantings or ()):
        specs[bench.state] = replace(specs[bench.state], ranges=dict(enumerate(zip(*bench.limits, strict=True))))
    episodes = [dataset.episodes[number] for number in one.numbers]
    dataset = replace(dataset, streams=specs, episodes=episodes, declared_stats=None)
    return judge(dataset, measurements, unreadable, Limits(), Duplicates())


def _variant(spec, variant, example):
    random = np.random.default_rng([SEED, spec.width])
    if variant == "units":
        gains, shifts = random.choice(_UNITS, spec.width), random.normal(size=spec.width) * np.ptp(example, axis=0)
        return replace(spec, ranges={}), lambda values: (values + shifts) * gains
    order = random.permutation(spec.width)
    channels = spec.channels and tuple(spec.channels[number] for number in order)
    return replace(spec, channels=channels, parts={}, ranges={}), lambda values: values[:, order]

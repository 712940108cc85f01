"""Choosing, ordering and joining a signal's channels, with all that is declared about each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from regrasp.model.convention import ROTATION_CHANNELS, Convention
from regrasp.model.stream import Signal, StreamSpec


def is_reordering(own: StreamSpec, usual: StreamSpec) -> bool:
    """Whether they name the same channels, each once, in another order."""
    names, others = own.channels or (), usual.channels or ()
    return names != others and len(set(names)) == len(names) and sorted(names) == sorted(others)


def reordered(signal: Signal, names: Sequence[str]) -> Signal:
    own = signal.spec.channels or ()
    return taken(signal, [own.index(name) for name in names])


def taken(signal: Signal, channels: Sequence[int]) -> Signal:
    spec = signal.spec
    if list(channels) == list(range(spec.width)):
        return signal
    places = {old: new for new, old in enumerate(channels)}

    def moved(start: int, width: int) -> int | None:
        """Where a run of channels starts now, if it is still whole."""
        new = places.get(start)
        return new if new is not None and all(places.get(start + n) == new + n for n in range(width)) else None

    convention = spec.convention.copy()
    rotation_width = len(ROTATION_CHANNELS.get(convention.get("rotation", ""), ()))
    if "position_at" in convention:
        convention["position_at"] = [at for old in convention["position_at"] if (at := moved(old, 3)) is not None]
    if "rotation_at" in convention:
        starts = (moved(old, rotation_width) for old in convention["rotation_at"])
        convention["rotation_at"] = [at for at in starts if at is not None]
    if "grippers" in convention:
        kept = [gripper for gripper in convention["grippers"] if gripper["channel"] in places]
        convention["grippers"] = [{**gripper, "channel": places[gripper["channel"]]} for gripper in kept]
    starts_now = {part: moved(start, end - start) for part, (start, end) in spec.parts.items()}
    new = replace(
        spec,
        shape=(len(channels),),
        channels=spec.channels and tuple(spec.channels[old] for old in channels),
        units=spec.units and tuple(spec.units[old] for old in channels),
        ranges={places[old]: limits for old, limits in spec.ranges.items() if old in places},
        parts={p: (at, at + spec.parts[p][1] - spec.parts[p][0]) for p, at in starts_now.items() if at is not None},
        convention=convention,
    )
    return replace(signal, spec=new, values=signal.values.reshape(len(signal), spec.width)[:, list(channels)])


def joined(name: str, signals: Sequence[Signal]) -> Signal:
    """Signals that have the same times, side by side."""
    values = np.hstack([signal.values.reshape(len(signal), signal.spec.width) for signal in signals])
    spec = joined_spec(name, [signal.spec for signal in signals])
    return replace(signals[0], spec=replace(spec, dtype=values.dtype.name), values=values)


def joined_spec(name: str, specs: Sequence[StreamSpec]) -> StreamSpec:
    if len(specs) == 1:
        return replace(specs[0], name=name, shape=(specs[0].width,))
    offsets = np.cumsum([0, *(spec.width for spec in specs)]).tolist()
    placed = list(zip(offsets, specs, strict=False))
    channels = [spec.channel_name(channel) for spec in specs for channel in range(spec.width)]
    if len(set(channels)) < len(channels):
        channels = [f"{spec.name}.{spec.channel_name(channel)}" for spec in specs for channel in range(spec.width)]
    keys = ("space", "mode", "rotation", "to_shared")
    declared = {key: [value for spec in specs if (value := spec.convention.get(key))] for key in keys}
    convention = {key: own[0] for key, own in declared.items() if own and own.count(own[0]) == len(own)}
    lists = {
        "position_at": [offset + at for offset, spec in placed for at in spec.convention.get("position_at", ())],
        "rotation_at": [offset + at for offset, spec in placed for at in spec.convention.get("rotation_at", ())],
        "grippers": [
            {**gripper, "channel": offset + gripper["channel"]}
            for offset, spec in placed
            for gripper in spec.convention.get("grippers", ())
        ],
    }
    convention |= {
        key: found for key, found in lists.items() if found and (key != "rotation_at" or "rotation" in convention)
    }
    units = tuple(unit for spec in specs for unit in spec.channel_units)
    frames = {spec.frame for spec in specs if spec.frame}
    return StreamSpec(
        name,
        specs[0].role,
        np.result_type(*(spec.dtype for spec in specs)).name,
        (offsets[-1],),
        tuple(channels),
        frame=frames.pop() if len(frames) == 1 else None,
        ranges={offset + channel: limits for offset, spec in placed for channel, limits in spec.ranges.items()},
        units=units if any(units) else None,
        convention=cast(Convention, convention),
    )

"""Which rule each column follows when rows are dropped, repeated or made anew. This is the one place that decides.

Rules:
    Measurement: A state takes its row's value, or is interpolated on a grid. An angle that wraps goes the short way
        round.
    Rotation: Channels that are declared or named so, or that keep the norm of a quaternion, a 6D rotation, a matrix or
        a sine and cosine, take the shortest arc if the form is declared, and else the nearest sample.
    Category: A state's channel that holds integers or few values, such as a binary gripper, keeps its last value.
    Command: The last target or velocity is held.
    Delta: Actions that are declared as deltas, named so (`delta_x`, `dx`) or equal to the state's steps add up, or are
        divided among more frames. Declared rotations are composed, and grippers are held.
    Reward: A column named with reward, penalty or cost keeps its sum. A sparse reward stays whole on one frame, and a
        dense one is divided.
    Event: Success, done, first, last, `language_events` and any label that is set only for single rows land once, on
        the frame during which they happened. The first row stays first, and the last stays last.
    Label: Other flags, numbers and text keep their last value. One that would fall between two frames is put on one of
        them.

An action that nobody has described is compared with the state, in five episodes. If it hovers about zero and is neither
the state's position nor its step, a change of rate is refused. Where only uneven times are evened out, it is added up
if the state moves with it, and otherwise the episodes that need rows dropped or repeated are left out.
"""

from collections.abc import Collection
from enum import StrEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.rotations import Array
from regrasp.model.channels import channel_words, is_gripper, is_rotation, is_velocity, vocabulary, words
from regrasp.model.convention import ROTATION_CHANNELS
from regrasp.model.stream import Records, Role, Signal, StreamSpec

Mask = NDArray[np.bool_]


class Rule(StrEnum):
    MEASUREMENT = "measurement"
    ROTATION = "rotation"
    COMMAND = "command"
    DELTA = "delta"
    REWARD = "reward"
    EVENT = "event"
    LABEL = "label"
    CATEGORY = "category"


EFFECTS = {
    Rule.MEASUREMENT: "measurements are taken at each frame's time",
    Rule.ROTATION: "rotations stay rotations",
    Rule.COMMAND: "commands are held",
    Rule.DELTA: "per-step deltas add up",
    Rule.REWARD: "rewards keep their sum",
    Rule.EVENT: "events are neither lost nor repeated",
    Rule.LABEL: "labels are held, and brief ones kept",
    Rule.CATEGORY: "categories are held",
}

_REWARD = vocabulary("reward rewards rew penalty penalties cost costs")
_NOT_PER_STEP = vocabulary("progress value return returns go cumulative episode max mean index id map prob logit")
_EVENT = vocabulary(
    "done dones success succeeded failure failed terminal terminals terminate terminated termination truncated "
    "truncation truncations timeout timeouts first last reset event events discount discounts"
)
_LASTING = vocabulary("intervention interventions mask masks valid pad control mode phase stage task subtask index id")
_CATEGORY = vocabulary("id index idx mode class category phase stage status flag")
_DELTA = vocabulary("delta deltas dx dy dz drx dry drz droll dpitch dyaw")
_MOST_CATEGORIES = 16
# So many neighbouring channels have this sum of squares: a sine and a cosine, an axis of a matrix, a quaternion,
# and two axes that are interleaved.
_SQUARED_NORMS = {2: 1, 3: 1, 4: 1, 6: 2}


def rules_for(stream: Signal | Records, deltas: Collection[int] = ()) -> list[Rule]:
    """One for each channel. `deltas` are the channels that only their values show to be deltas."""
    spec, named = stream.spec, set(words(stream.spec.name))
    if isinstance(stream, Records):
        return [Rule.EVENT if _is_event(stream, named) else Rule.LABEL]
    is_bool = stream.values.dtype.kind == "b"
    if spec.role is not Role.ACTION:
        if named & _REWARD and not named & _NOT_PER_STEP:
            return [Rule.EVENT if is_bool else Rule.REWARD] * spec.width
        is_flag = is_bool or (spec.width == 1 and bool(named & _EVENT) and bool(is_switch(stream.matrix).all()))
        if is_flag or (spec.role is not Role.STATE and "rotation_at" not in spec.convention):
            return [Rule.EVENT if _is_event(stream, named) else Rule.LABEL] * spec.width
    rules = np.full(spec.width, Rule.COMMAND, object)
    if spec.role is not Role.ACTION:
        rules[:] = Rule.MEASUREMENT
        rules[_categories(stream)] = Rule.CATEGORY
        rules[rotation_channels(stream)] = Rule.ROTATION
    rules[[*deltas, *stated_deltas(stream)]] = Rule.DELTA
    return [Rule(rule) for rule in rules]


def is_mode_stated(spec: StreamSpec) -> bool:
    """Whether a declaration or a name says if its commands are targets, deltas or velocities."""
    named = (channel_words(spec, channel) for channel in range(spec.width))
    return "mode" in spec.convention or any(own & _DELTA or is_velocity(own) for own in named)


def stated_deltas(signal: Signal) -> list[int]:
    """The channels that are declared or named as deltas. A gripper among them is still told where to be."""
    spec, mode = signal.spec, signal.spec.convention.get("mode")
    if mode not in (None, "delta") or signal.values.dtype.kind == "b":
        return []
    in_pose = {at + axis for at in spec.convention.get("position_at", ()) for axis in range(3)}
    in_pose |= {channel for own in declared_rotations(spec) for channel in range(own.start, own.stop)}
    grippers = gripper_channels(spec) or set(np.flatnonzero(is_switch(signal.matrix)).tolist())

    def is_delta(channel: int) -> bool:
        if _DELTA.intersection(words(spec.channel_name(channel))) and (spec.channels or spec.width == 1):
            return True
        is_stated = mode == "delta" or bool(channel_words(spec, channel) & _DELTA)
        return is_stated and (channel in in_pose or channel not in grippers)

    return list(filter(is_delta, range(spec.width)))


def gripper_channels(spec: StreamSpec) -> set[int]:
    declared = {gripper["channel"] for gripper in spec.convention.get("grippers", ())}
    return declared | {channel for channel in range(spec.width) if is_gripper(channel_words(spec, channel))}


def is_switch(values: Array) -> Mask:
    """For each channel, whether it holds only 0 and 1, or only -1 and 1."""
    is_on = (values == 1) | np.isnan(values)
    return np.asarray((is_on | (values == 0)).all(axis=0) | (is_on | (values == -1)).all(axis=0))


def declared_rotations(spec: StreamSpec) -> list[slice]:
    starts = spec.convention.get("rotation_at", ()) if spec.convention.get("mode") != "velocity" else ()
    return [slice(at, at + len(ROTATION_CHANNELS[spec.convention["rotation"]])) for at in starts]


def rotation_channels(signal: Signal) -> Mask:
    """Those that are declared or named as part of a rotation, or that keep a rotation's norm."""
    spec, found = signal.spec, np.zeros(signal.spec.width, bool)
    if signal.values.dtype.kind != "f" or spec.convention.get("mode") == "velocity":
        return found
    if "rotation_at" not in spec.convention and "space" not in spec.convention:
        found[:] = [is_rotation(channel_words(spec, channel)) for channel in range(spec.width)]
    sampled = signal.values[:: len(signal) // 256 + 1].reshape(-1, spec.width).astype(np.float64)
    squares = np.nan_to_num(sampled).clip(-2, 2) ** 2
    totals = np.pad(squares.cumsum(axis=1), ((0, 0), (1, 0)))
    for width, norm in _SQUARED_NORMS.items():
        sums = totals[:, width:] - totals[:, :-width]
        # A tracker that has lost its target gives zeros or NaN.
        fits = (np.abs(sums - norm) < 0.02).sum(axis=0) > 0.9 * (sums > 1e-9).sum(axis=0)
        for at in np.flatnonzero(fits):
            # A gripper that is open, beside joints that are near zero, has that norm too.
            if not _is_switch_beside_others(sampled[:, at : at + width]):
                found[at : at + width] = True
    for own in declared_rotations(spec):
        found[own] = True
    return found


def blank_rows(stream: Signal | Records) -> Mask:
    """The samples that say that nothing happened."""
    if isinstance(stream, Records):
        return np.array([not value for value in stream.values.to_pylist()], bool)
    values = stream.values.reshape(len(stream), stream.spec.width)
    is_discount = not {"discount", "discounts"}.isdisjoint(words(stream.spec.name))  # It falls to 0 at the end.
    return np.asarray((values > 0 if is_discount else (values == 0) | (values != values)).all(axis=1))


def is_event_list(stream: Records) -> bool:
    """As LeRobot's `language_events`, where a frame can hold any number."""
    is_list = pa.types.is_list(stream.values.type) or pa.types.is_large_list(stream.values.type)
    return is_list and not {"event", "events"}.isdisjoint(words(stream.spec.name))


def _is_event(stream: Signal | Records, named: set[str]) -> bool:
    if named & _LASTING:
        return False
    if named & _EVENT:
        return True
    if isinstance(stream, Records) and not pa.types.is_string(stream.values.type):
        return False
    is_set = ~blank_rows(stream)
    return bool(0 < 4 * is_set.sum() <= len(is_set) and not (is_set[1:] & is_set[:-1]).any())


def _is_switch_beside_others(values: Array) -> bool:
    return bool((values == 1).all(axis=0).any() and np.nan_to_num(values[:, (values != 1).any(axis=0)]).any())


def _categories(signal: Signal) -> Mask:
    """Channels of few values, or of whole numbers that seldom change, however they are stored."""
    spec, values = signal.spec, np.nan_to_num(signal.matrix)
    if signal.values.dtype.kind != "f":
        return np.ones(spec.width, bool)
    ordered = np.sort(values, axis=0)
    distinct = 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
    is_steady = 2 * (values[1:] != values[:-1]).sum(axis=0) < len(values)
    is_named = np.array([bool(channel_words(spec, channel) & _CATEGORY) for channel in range(spec.width)])
    is_whole = (values == np.rint(values)).all(axis=0)
    is_few = distinct <= min(_MOST_CATEGORIES, len(values) // 4)
    return np.asarray((is_few | (is_whole & (is_steady | is_named | is_switch(values)))) & (distinct > 1))

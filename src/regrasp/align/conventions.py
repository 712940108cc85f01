"""Converting a signal between conventions, where that is well defined. Otherwise the error says what is missing.

Options:
    --actions: `absolute` targets, `delta` steps from the measured state to the target, or those as a `velocity`. It
        converts only `action`, and not its grippers. It needs the controller, and a state with the same joints, or the
        same pose in the same frame with units.
    --rotation: `quat_xyzw`, `quat_wxyz`, `euler_xyz` (roll, pitch and yaw about fixed axes), `rotvec`, `rot6d` (the
        matrix's first two columns) or `matrix` (by rows). It needs the present form.
    --gripper: From 0 to 1, `open-high` or `closed-high`. It needs the `closed` and `open` values.
    --units: Metres and radians, channel by channel. Grippers and forces need no unit, and depth keeps its `depth_unit`.
    --frame: Poses in the shared frame. It needs the frame's place in that.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from regrasp.align import rotations
from regrasp.align.channels import joined, taken
from regrasp.align.interpolate import interpolated
from regrasp.align.naming import ACTION, STATE
from regrasp.align.rotations import Array
from regrasp.align.units import factor, in_si, rescaled
from regrasp.model.channels import channel_words, is_gripper
from regrasp.model.convention import ROTATION_CHANNELS, Convention, Mode, RotationForm
from regrasp.model.errors import ConventionError
from regrasp.model.stream import Signal, StreamSpec

SHARED_FRAME = "shared"
_DECLARE = "Declare it in a rig."


def with_rotation(signal: Signal, form: str) -> Signal:
    """A signal that declares no rotation stays as it is."""
    spec, convention = signal.spec, signal.spec.convention
    starts = convention.get("rotation_at")
    if not starts or convention["rotation"] == form:
        return signal
    if convention.get("mode") == "velocity":
        raise ConventionError(
            f"{spec.name} is a velocity, whose rotation has no form but rotvec. Add --actions absolute."
        )
    if convention.get("mode") == "delta":
        _need_units(spec, [at for at in starts if convention["rotation"] in ("rotvec", "euler_xyz")])
    old_width, names = len(ROTATION_CHANNELS[convention["rotation"]]), ROTATION_CHANNELS[form]
    pieces, done = [], 0
    for number, start in enumerate(sorted(starts)):
        turned = rotations.from_quaternions(rotations.continuous(_quaternions(signal, start)), form)
        own = StreamSpec(
            spec.name,
            spec.role,
            _float_type(spec),
            (len(names),),
            tuple(f"{name}_{number}" if len(starts) > 1 else name for name in names),
            unit="rad" if len(names) == 3 else None,
            convention={"rotation": cast(RotationForm, form), "rotation_at": [0]},
        )
        pieces += [_plain_part(signal, done, start), replace(signal, spec=own, values=turned.astype(own.dtype))]
        done = start + old_width
    whole = joined(spec.name, [piece for piece in (*pieces, _plain_part(signal, done, spec.width)) if piece.spec.width])
    kept = {key: value for key, value in convention.items() if key in ("space", "mode", "to_shared")}
    new = replace(whole.spec, frame=spec.frame, convention=cast(Convention, {**whole.spec.convention, **kept}))
    return replace(whole, spec=new)


def with_grippers(signal: Signal, ends: Iterable[tuple[float, float]]) -> Signal:
    """`ends` has the new values for closed and open, for each gripper in turn."""
    spec = signal.spec
    scale, shift, units = np.ones(spec.width), np.zeros(spec.width), list(spec.channel_units)
    for gripper, (closed, opened) in zip(spec.convention.get("grippers", ()), ends, strict=False):
        if (gripper["closed"], gripper["open"]) != (closed, opened):
            channel = gripper["channel"]
            scale[channel] = (opened - closed) / (gripper["open"] - gripper["closed"])
            shift[channel], units[channel] = closed - scale[channel] * gripper["closed"], None
    if np.all(scale == 1) and not shift.any():
        return signal
    moved = rescaled(signal, scale, shift)
    return replace(moved, spec=replace(moved.spec, unit=None, units=tuple(units) if any(units) else None))


def in_shared_frame(signal: Signal) -> Signal:
    spec, convention = signal.spec, signal.spec.convention
    if spec.frame == SHARED_FRAME or not (convention.get("position_at") or convention.get("rotation_at")):
        return signal
    if "to_shared" not in convention or "mode" not in convention:
        lacking = "the transform from its frame to the shared one" if "mode" in convention else "its mode"
        raise ConventionError(f"{spec.name} cannot be moved to the shared frame: {lacking} is not known. {_DECLARE}")
    offset, turn = (
        np.array(convention["to_shared"][:3]),
        rotations.to_quaternions(np.array([convention["to_shared"][3:]]), "quat_xyzw"),
    )
    values, mode = signal.matrix, convention["mode"]
    for at in convention.get("position_at", ()):
        values[:, at : at + 3] = rotations.rotate(turn, values[:, at : at + 3])
        if mode == "absolute":
            _need_units(spec, [at])
            values[:, at : at + 3] += offset * factor("m", spec.channel_units[at], spec.name)
    for at in convention.get("rotation_at", ()):
        if mode != "absolute" and convention["rotation"] == "rotvec":
            values[:, at : at + 3] = rotations.rotate(turn, values[:, at : at + 3])
            continue
        moved = rotations.compose(turn, _quaternions(signal, at))
        _put(values, spec, at, moved if mode == "absolute" else rotations.compose(moved, rotations.inverse(turn)))
    return _with_values(signal, values, {**convention, "to_shared": [0, 0, 0, 0, 0, 0, 1.0]}, frame=SHARED_FRAME)


def with_mode(action: Signal, states: Iterable[Signal], mode: str, rate_hz: float) -> Signal:
    """A delta is the step from the measured state to the target, and a velocity is that step each period.

    Grippers keep their values.
    """
    spec, convention = action.spec, action.spec.convention
    if (own := convention.get("mode")) == mode:
        return action
    if own is None or "space" not in convention:
        raise ConventionError(
            f"{spec.name} cannot be made {mode}: it is not known whether it holds joints or a pose, "
            "or whether they are absolute. Give the rig's `controller`."
        )
    if mode == "velocity":
        action = with_rotation(action, "rotvec")
    if own == "velocity":
        action = _per_second(action, 1 / rate_hz, "delta")
    if "absolute" in (own, mode):
        action = _against_state(action, states, is_to_delta=own == "absolute")
    return _per_second(action, rate_hz, "velocity") if mode == "velocity" else action


def _per_second(action: Signal, scale: float, mode: Mode) -> Signal:
    spec, moving = action.spec, _moving_channels(action.spec)
    values, units = action.matrix, list(spec.channel_units)
    values[:, moving] *= scale
    for channel in moving:
        if unit := units[channel]:
            units[channel] = f"{unit}/s" if mode == "velocity" else unit.removesuffix("/s")
    return _with_values(
        action, values, {**spec.convention, "mode": mode}, unit=None, units=tuple(units) if any(units) else None
    )


def _against_state(action: Signal, states: Iterable[Signal], *, is_to_delta: bool) -> Signal:
    spec, convention = action.spec, action.spec.convention
    # Where the robot's own state is of this kind, another stream that happens to fit is no stand-in for it.
    alike = [state for state in states if state.spec.convention.get("space") == convention["space"]]
    alike = [state for state in alike if state.spec.name == STATE and spec.name == ACTION] or alike
    matches = ((state, pairs) for state in alike if (pairs := _pairing(spec, state.spec)) is not None)
    state, pairs = next(matches, (None, []))
    if state is None:
        kind = "the same joints" if convention["space"] == "joint" else "the same pose in the same frame"
        raise ConventionError(
            f"{spec.name} can change between absolute and delta only with a state that holds {kind}. {_DECLARE}"
        )
    if convention["space"] == "end_effector":
        angles = convention.get("rotation_at", []) if convention.get("rotation") in ("rotvec", "euler_xyz") else []
        _need_units(spec, [*convention.get("position_at", ()), *angles])
        _need_units(state.spec, state.spec.convention.get("position_at", ()))
    if not np.array_equal(state.times_ns, action.times_ns):
        state = interpolated(state, action.times_ns)
    values, measured = action.matrix, state.matrix
    for own, other in pairs:
        scale = factor(state.spec.channel_units[other], spec.channel_units[own], state.spec.channel_name(other))
        values[:, own] += (-scale if is_to_delta else scale) * measured[:, other]
    for own, other in zip(
        convention.get("rotation_at", ()), state.spec.convention.get("rotation_at", ()), strict=False
    ):
        now = _quaternions(state, other)
        _put(
            values,
            spec,
            own,
            rotations.compose(_quaternions(action, own), rotations.inverse(now) if is_to_delta else now),
        )
    return _with_values(action, values, {**convention, "mode": "delta" if is_to_delta else "absolute"})


def _pairing(action: StreamSpec, state: StreamSpec) -> list[tuple[int, int]] | None:
    """The state's channel for each of the action's that simply adds."""
    ours, theirs = action.convention, state.convention
    if theirs.get("space") != ours["space"] or theirs.get("mode") != "absolute":
        return None
    if ours["space"] == "joint":
        moving = _moving_channels(action)
        if not (action.channels and state.channels):
            return [(channel, channel) for channel in moving] if action.width == state.width else None
        names = [action.channels[channel] for channel in moving]
        return (
            list(zip(moving, map(state.channels.index, names), strict=True))
            if set(names) <= set(state.channels)
            else None
        )
    positions, turns = (
        [c.get("position_at", []) for c in (ours, theirs)],
        [c.get("rotation_at", []) for c in (ours, theirs)],
    )
    if (
        action.frame != state.frame
        or not positions[0]
        or any(own and len(own) != len(other) for own, other in (positions, turns))
    ):
        return None
    return [(own + axis, other + axis) for own, other in zip(*positions, strict=True) for axis in range(3)]


def _moving_channels(spec: StreamSpec) -> list[int]:
    convention = spec.convention
    if convention.get("space") == "end_effector":
        return [
            at + axis
            for at in (*convention.get("position_at", ()), *convention.get("rotation_at", ()))
            for axis in range(3)
        ]
    grippers = {gripper["channel"] for gripper in convention.get("grippers", ())}
    return [n for n in range(spec.width) if n not in grippers and not is_gripper(channel_words(spec, n))]


def _need_units(spec: StreamSpec, channels: Iterable[int]) -> None:
    for channel in channels:
        if in_si(spec.channel_units[channel])[0] not in ("m", "rad"):
            raise ConventionError(
                f"the unit of {spec.channel_name(channel)} is not known, "
                f"and simulators often scale deltas to -1..1. {_DECLARE}"
            )


def _quaternions(signal: Signal, start: int) -> Array:
    form = signal.spec.convention["rotation"]
    scale = in_si(signal.spec.channel_units[start])[1]
    return rotations.to_quaternions(signal.matrix[:, start : start + len(ROTATION_CHANNELS[form])] * scale, form)


def _put(values: Array, spec: StreamSpec, start: int, quaternions: Array) -> None:
    turned = rotations.from_quaternions(rotations.continuous(quaternions), spec.convention["rotation"])
    values[:, start : start + turned.shape[1]] = turned / in_si(spec.channel_units[start])[1]


def _plain_part(signal: Signal, start: int, stop: int) -> Signal:
    named = replace(signal.spec, channels=tuple(map(signal.spec.channel_name, range(signal.spec.width))))
    part = taken(replace(signal, spec=named), range(start, stop))
    rest = {key: value for key, value in part.spec.convention.items() if not key.startswith("rotation")}
    return replace(part, spec=replace(part.spec, convention=cast(Convention, rest)))


def _with_values(signal: Signal, values: Array, convention: Convention, **changes: object) -> Signal:
    """Limits on the old values say nothing about the new, except a gripper's."""
    spec, moving = signal.spec, _moving_channels(signal.spec)
    ranges = {channel: limits for channel, limits in spec.ranges.items() if channel not in moving}
    new = replace(spec, dtype=_float_type(spec), convention=convention, ranges=ranges, **changes)  # type: ignore[arg-type]
    return replace(signal, spec=new, values=values.astype(new.dtype).reshape(signal.values.shape))


def _float_type(spec: StreamSpec) -> str:
    return "float64" if spec.dtype == "float64" else "float32"

"""Refusing a recipe that would change nothing, or only some of the streams that it is meant for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from regrasp.align.conventions import SHARED_FRAME
from regrasp.align.naming import ACTION, STATE, whole_name
from regrasp.align.recipe import Recipe
from regrasp.align.rules import declared_rotations, gripper_channels
from regrasp.align.units import in_si
from regrasp.model.channels import channel_words, is_force, is_rotation, is_velocity, vocabulary
from regrasp.model.errors import RegraspError
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import some_of

_SI = vocabulary("m rad s kg N Nm N*m N.m A V K Pa Hz 1")


@dataclass(frozen=True)
class _Conversion:
    """`is_done` and `is_missed` look at a stream as it would be written."""

    option: str
    is_done: Callable[[StreamSpec], bool]
    is_missed: Callable[[StreamSpec, Recipe], bool]
    lack: str
    declaration: str


def refuse_partial_conversions(location: str, specs: Mapping[str, StreamSpec], recipe: Recipe) -> None:
    """`specs` are one dataset's streams after the recipe. What was as asked for already is fine."""
    body = [spec for spec in specs.values() if spec.role in (Role.STATE, Role.ACTION) and spec.is_numeric]
    if recipe.actions and not any(spec.role is Role.ACTION for spec in body):
        raise RegraspError(f"{location}: --actions cannot be done, because it has no action. Leave the option out.")
    for conversion in (conversion for conversion in _CONVERSIONS if getattr(recipe, conversion.option)):
        missed = [spec.name for spec in body if conversion.is_missed(spec, recipe)]
        is_begun = any(map(conversion.is_done, body))
        if missed or not is_begun:
            raise RegraspError(
                f"{location}: --{conversion.option} cannot be done, because {conversion.lack} "
                f"for {some_of(missed) or 'any stream'}. Give {conversion.declaration} in a rig (`regrasp rig draft` "
                f"starts one), or leave {'those streams out with --features' if is_begun else 'the option out'}."
            )


def _is_unknown_main(spec: StreamSpec) -> bool:
    """Nothing says whether it holds joints or a pose."""
    return whole_name(spec.name) in (STATE, ACTION) and not spec.convention.keys() & {"space", "rotation_at"}


def _is_si(unit: str | None) -> bool:
    return (in_si(unit)[0] or "").partition("/")[0] in _SI


def _misses_units(spec: StreamSpec, recipe: Recipe) -> bool:
    """A gripper's opening, a force, a flag and a quaternion are no lengths or angles."""
    exempt = gripper_channels(spec)
    exempt |= {n for own in declared_rotations(spec) if own.stop - own.start > 3 for n in range(own.start, own.stop)}
    return spec.dtype != "bool" and any(
        not _is_si(unit) and not is_force(channel_words(spec, channel))
        for channel, unit in enumerate(spec.channel_units)
        if channel not in exempt
    )


def _misses_rotation(spec: StreamSpec, recipe: Recipe) -> bool:
    convention = spec.convention
    if convention.get("mode") == "velocity" or convention.get("space") == "joint":
        return False
    if convention.get("rotation_at"):
        return convention["rotation"] != recipe.rotation
    named = (channel_words(spec, channel) for channel in range(spec.width))
    is_pose = convention.get("space") == "end_effector" and spec.width >= 6
    return is_pose or _is_unknown_main(spec) or any(is_rotation(own) and not is_velocity(own) for own in named)


def _misses_frame(spec: StreamSpec, recipe: Recipe) -> bool:
    is_pose = bool(spec.convention.get("position_at") or spec.convention.get("rotation_at"))
    return spec.frame != SHARED_FRAME and (is_pose or _is_unknown_main(spec))


def _misses_gripper(spec: StreamSpec, recipe: Recipe) -> bool:
    declared = {gripper["channel"] for gripper in spec.convention.get("grippers", ())}
    named = (channel_words(spec, channel) for channel in gripper_channels(spec) - declared)
    is_unknown = _is_unknown_main(spec) and not declared and not spec.channels
    return is_unknown or any(not is_force(own) and not is_velocity(own) for own in named)


_CONVERSIONS = (
    _Conversion(
        "units",
        lambda spec: any(map(_is_si, spec.channel_units)),
        _misses_units,
        "no unit of length or angle is declared",
        'each joint or stream its `unit`, such as "deg",',
    ),
    _Conversion(
        "rotation",
        lambda spec: bool(spec.convention.get("rotation_at")),
        _misses_rotation,
        "no rotation that can be converted is declared",
        "each stream its `rotation` and `unit`, or its `space`,",
    ),
    _Conversion(
        "frame",
        lambda spec: spec.frame == SHARED_FRAME,
        _misses_frame,
        "no pose with a place in the shared frame is declared",
        "each pose its `frame`, and that frame its place under [frames],",
    ),
    _Conversion(
        "gripper",
        lambda spec: bool(spec.convention.get("grippers")),
        _misses_gripper,
        "no gripper's open and closed values are declared",
        "each gripper its `closed` and `open`",
    ),
)

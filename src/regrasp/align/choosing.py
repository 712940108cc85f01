"""Which streams together are "the state" and "the action".

Streams are joined if their names say that they are different parts: another arm, a gripper, a base, or a position and
its rotation. Of several commands for one part, `action` itself is taken, then one named like `executed` or `processed`,
then the joints', then one that is not named like `policy`, `human`, `raw` or `target`, and one like `last_action` last.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from regrasp.model.channels import (
    channel_words,
    is_force,
    is_gripper,
    is_of_the_scene,
    is_rotation,
    is_velocity,
    vocabulary,
    words,
)
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import some_of

AXES = ("x", "y", "z", "w", "roll", "pitch", "yaw", "rx", "ry", "rz", "qx", "qy", "qz", "qw")
POSITION = vocabulary("pos position xyz translation")
_PLAIN = vocabulary("observation observations obs data steps robot")
_WHOLE = (set[str](), {"action"}, {"actions"}, {"action", "actions"}, {"state"}, {"proprio"}, {"qpos"})
_JOINTS = vocabulary("joint joints qpos q")
# The digits of `pi0`, `v2` and `6d` number no arm.
_SIDE = re.compile(
    r"left|right|(?<![0-9])(?<!pi)(?<![^a-z]v)[0-9]+(?![0-9d])|(?<![a-z0-9])[lrab](?![a-z0-9])", re.IGNORECASE
)
_BODY = vocabulary("base chassis mobile wheel wheels head neck torso waist body spine lift lifter leg legs")
_COMMAND = vocabulary("action actions act acts command commands cmd")
_EXECUTED = vocabulary("executed exec applied sent processed clipped filtered final")
_PAST = vocabulary("last prev previous past next")
_PROPOSED = vocabulary(
    "raw policy model human operator expert teacher student proposed predicted pred planned nominal residual "
    "normalized normalised unclipped"
)
_INDIRECT = vocabulary("target targets goal leader master teleop gello")
_LINEAR, _ANGULAR = POSITION | {"world", "displacement", "linear"}, vocabulary("angular angle ori")
_POSE_MATRICES = ((4, 4), (3, 4), (3, 3))

Specs = Mapping[str, StreamSpec]


def is_whole(name: str) -> bool:
    """Whether it is named as all of the state or the action, and not as a part."""
    return set(words(name)) - _PLAIN in _WHOLE


def main_streams(specs: Specs, role: Role) -> tuple[str, ...]:
    """Readers list the likeliest first."""
    own = _candidates(specs, role)
    if role is Role.ACTION:
        own = {name: own[name] for name in _alternatives(own)}
    names = [name for name in own if not is_force(set(words(name))) and not _is_velocity(name)]
    if role is Role.STATE and not names and "states" in specs:  # A simulator's whole state is all there is.
        return ("states",)
    if role is Role.ACTION and all(map(_is_gripper, names)):  # The arm is driven by its velocity, if at all.
        arms = [name for name in own if _is_velocity(name) and not _is_gripper(name)]
        names = [*_with_twins(arms[0], arms), *names] if arms else names
    if not names:
        return _with_twins(next(iter(own)), list(own)) if own else ()
    first = _with_twins(names[0], names)[0]
    if is_whole(first):
        return _with_twins(first, names)
    grippers = [name for name in names if name != first and _is_gripper(name)]
    if _is_joints(own[first]) or first.startswith("/"):
        limbs = _limbs(first, own, specs)
        body = [*limbs, *(twin for limb in limbs for twin in _with_twins(limb, names))]
    else:
        body = _by_axis([name for name in names if name not in grippers])
    has_gripper = any(is_gripper(channel_words(own[n], channel)) for n in body for channel in range(own[n].width))
    return tuple(dict.fromkeys((*body, *(() if has_gripper or not grippers else _with_twins(grippers[0], grippers)))))


def doubt_about(chosen: tuple[str, ...], specs: Specs, role: Role) -> tuple[str, list[tuple[str, ...]]] | None:
    """Why the main streams may be the wrong ones, and each set that may be right."""
    own = _candidates(specs, role)
    rest = [name for name, spec in specs.items() if name not in chosen and spec.is_numeric]
    unknown = [name for name in rest if specs[name].role is Role.OTHER and not is_of_the_scene(name)]
    ties = _alternatives(own) if role is Role.ACTION else {}
    if rivals := [rival for name in chosen for rival in ties[name]] if ties else []:
        swaps = zip_longest(*(ties[name] for name in chosen))
        choices = [tuple(new or old for new, old in zip(swap, chosen, strict=True)) for swap in swaps]
        return f"{some_of(rivals)} may be what was executed", [chosen, *choices]
    if role is Role.ACTION and not _PAST.isdisjoint(words(chosen[0])):
        return "that is named as the action of another step", [chosen, *((name,) for name in unknown)]
    if unknown and all(_is_gripper(name) and specs[name].width <= 2 for name in chosen):
        cause = f"that is only a gripper, and the arm may be in {some_of(unknown)}"
        return cause, [chosen, *((name, *chosen) for name in unknown)]
    if robots := [name for name in rest if name in own and _is_other_robot(own[name], specs[chosen[0]])]:
        return f"{some_of(robots)} may be of another limb", [chosen, (*chosen, *robots)]
    return None


def _candidates(specs: Specs, role: Role) -> dict[str, StreamSpec]:
    """Vectors, and a pose's matrix unless a vector says as much. A task's goal is no part of the robot's state."""

    def is_turned(name: str) -> bool:
        return is_rotation(set(words(name))) or not {"pose", "mat", "matrix", "transform"}.isdisjoint(words(name))

    own = {name: spec for name, spec in specs.items() if spec.role is role and spec.is_numeric}
    own = {name: spec for name, spec in own.items() if role is Role.ACTION or "goal" not in words(name)}
    has_rotation = any(len(spec.shape) == 1 and is_turned(name) for name, spec in own.items())
    return {
        name: spec
        for name, spec in own.items()
        if len(spec.shape) == 1 or (spec.shape in _POSE_MATRICES and not has_rotation and not is_whole(name))
    }


def _alternatives(commands: Specs) -> dict[str, list[str]]:
    """The best command for each part of the robot, with those that their names make as likely."""

    def rank(name: str) -> tuple[bool, ...]:
        named, is_topic = set(words(name)), name.startswith("/")
        is_second_hand = bool(named & _PROPOSED or (named & _INDIRECT and not is_topic))
        is_joints = _is_joints(commands[name])
        return not is_whole(name), bool(named & _PAST), not named & _EXECUTED, not is_joints, is_second_hand

    ties: dict[str, list[str]] = {}
    driven: dict[tuple[object, ...], str] = {}
    for name in sorted(commands, key=rank):
        parts = _parts_driven(commands[name])
        if (best := next((driven[part] for part in parts if part in driven), None)) is None:
            ties[name] = []
            driven |= dict.fromkeys(parts, name)
        # The last action does not beat a `target_pos`, but shows that it may be no command.
        elif rank(name) == rank(best) or (rank(best)[-1] and rank(name)[2:4] == rank(best)[2:4]):
            ties[best] += [name] * (not is_whole(best))
    return {name: ties[name] for name in commands if name in ties}


def _parts_driven(spec: StreamSpec) -> list[tuple[object, ...]]:
    """Commands that share one are alternatives. A word that is not known tells apart only topics and single numbers."""
    named, sides = set(words(spec.name)), tuple(_SIDE.findall(spec.name))
    named -= _EXECUTED | _PAST | _PROPOSED
    if spec.name.startswith("/"):
        return [(sides, frozenset(named))]
    kind = sides, _is_velocity(spec.name), is_force(named)
    if is_gripper(named):
        return [(*kind, "gripper", frozenset(named & {"thumb", "index", "middle", "ring", "pinky"}))]
    if spec.width == 1:
        return [(*kind, frozenset(named - _COMMAND - _INDIRECT))]
    says = {"position": bool(named & _LINEAR), "rotation": is_rotation(named) or bool(named & _ANGULAR)}
    aspects = [aspect for aspect, is_said in says.items() if is_said and not _is_joints(spec)]
    return [(*kind, frozenset(named & _BODY), aspect) for aspect in aspects or says]


def _by_axis(names: list[str]) -> list[str]:
    """Single numbers in a pose's order, and not the alphabet's."""

    def place(name: str) -> tuple[list[str], bool, int]:
        return _SIDE.findall(name), is_rotation(set(words(name)[:-1])), AXES.index(words(name)[-1])

    return sorted(names, key=place) if all(words(name) and words(name)[-1] in AXES for name in names) else names


def _limbs(name: str, own: Specs, specs: Specs) -> list[str]:
    """Of the sets of joints that share its topic: the largest, any of half that size or more, and any commanded."""

    def topic(other: str) -> str:
        return other.removesuffix(".position").removesuffix(f"/{min(own[other].channels or ('',))}")

    sets = [other for other in own if other.endswith(".position") and own[other].channels]
    sets = sorted((other for other in sets if topic(other) == topic(name)), key=lambda n: (-own[n].width, n))
    commanded = {joint for spec in specs.values() if spec.role is Role.ACTION for joint in spec.channels or ()}
    limbs, taken = [], set[str]()
    for other in sets:
        joints = set(own[other].channels or ())
        if joints.isdisjoint(taken) and (2 * len(joints) >= own[sets[0]].width or joints <= commanded):
            limbs.append(other)
            taken |= joints
    return limbs or [name]


def _with_twins(name: str, names: Sequence[str]) -> tuple[str, ...]:
    """With the same stream of the other arms, or its other numbered parts: left before right, and 2 before 10."""
    twins = {name, *(other for other in names if _SIDE.sub("", other) == _SIDE.sub("", name))}
    return tuple(sorted(twins, key=lambda twin: (len(twin), twin)))


def _is_other_robot(spec: StreamSpec, main: StreamSpec) -> bool:
    """The same topic in another namespace."""
    (root, _, *own), (_, _, *mains) = (f"{one.name}/".split("/") for one in (spec, main))
    is_variant = not (_EXECUTED | _PAST | _PROPOSED | _INDIRECT).isdisjoint(words(spec.name + main.name))
    return not root and len(own) > 1 and own == mains and not is_variant and not _is_gripper(spec.name)


def _is_joints(spec: StreamSpec) -> bool:
    return spec.convention.get("space") == "joint" or not _JOINTS.isdisjoint(words(spec.name))


def _is_gripper(name: str) -> bool:
    return is_gripper(set(words(name)))


def _is_velocity(name: str) -> bool:
    return is_velocity(set(words(name)) - {"delta"})

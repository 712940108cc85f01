"""The names that training code expects, for streams that were recorded under others."""

import re
from collections.abc import Mapping

from regrasp.model.channels import channel_words, is_force, is_gripper, is_velocity, vocabulary, words
from regrasp.model.episode import TASK_STREAM
from regrasp.model.stream import Role, StreamSpec

STATE, ACTION, IMAGES = "observation.state", "action", "observation.images."
_RESERVED = vocabulary("timestamp frame_index episode_index index task_index source_timestamp")
_FILLER = vocabulary(
    "observation observations obs images image_raw image_rect_raw image compressed compressedDepth data"
)
_PLAIN = vocabulary("observation observations obs data steps robot")
_WHOLE = (set[str](), {"action"}, {"actions"}, {"action", "actions"}, {"state"}, {"proprio"}, {"qpos"})
_PART = re.compile(r"(.+):[0-9]+")

Groups = dict[str, tuple[str, ...]]
"""For each new name, the streams that go into it."""


def whole_name(name: str) -> str:
    """`action:0` and `action:1` are a rig's parts of `action`, each still on its own clock."""
    return match[1] if (match := _PART.fullmatch(name)) else name


def as_recorded(specs: Mapping[str, StreamSpec]) -> Groups:
    groups: Groups = {}
    for name in specs:
        groups[whole_name(name)] = (*groups.get(whole_name(name), ()), name)
    return groups


def for_training(specs: Mapping[str, StreamSpec]) -> Groups:
    recorded = as_recorded(specs)
    groups = {
        name: recorded.get(name) or main_streams(specs, role)
        for name, role in ((STATE, Role.STATE), (ACTION, Role.ACTION))
    }
    groups = {name: members for name, members in groups.items() if members}
    used = {member for members in groups.values() for member in members}
    for name, members in recorded.items():
        if members[0] not in used:
            new = training_name(name, specs[members[0]])
            if new in groups:
                new = training_name(name, specs[members[0]], is_short=False)
            while new in groups or (new != name and new in recorded):
                new += "_"
            groups[new] = members
    return groups


def training_name(name: str, spec: StreamSpec, *, is_short: bool = True) -> str:
    parts = [re.sub(r"[^\w-]+", "_", part).strip("_") for part in re.split(r"[/.]", name)]
    parts = [part for part in parts if part] or ["stream"]
    plain = ".".join(parts)
    if name == TASK_STREAM or (
        name.startswith("observation.") and plain == name and (IMAGES in name or not spec.is_camera)
    ):
        return name
    if spec.is_camera:
        own = [part for part in parts if part not in _FILLER or not is_short] or parts[-1:]
        return IMAGES + "_".join(own)
    if spec.role is Role.STATE or parts[0] in ("observation", "observations", "obs"):
        return "observation." + ".".join([p for p in parts if p not in _FILLER or not is_short] or parts)
    if spec.role is Role.ACTION and not plain.startswith("action."):
        return f"action.{plain}"
    return f"recorded_{plain}" if plain in _RESERVED or plain == ACTION else plain


def is_whole(name: str) -> bool:
    """Whether it is named as all of the state or the action, and not as a part."""
    return set(words(name)) - _PLAIN in _WHOLE


def main_streams(specs: Mapping[str, StreamSpec], role: Role) -> tuple[str, ...]:
    """The streams that together are "the state" or "the action". Readers list the likeliest first."""
    own = {name: spec for name, spec in specs.items() if spec.role is role and spec.is_numeric and len(spec.shape) == 1}
    plain = [name for name in own if not is_force(set(words(name))) and not is_velocity(set(words(name)) - {"delta"})]
    if role is Role.STATE and not plain and "states" in specs:  # A simulator's whole state is all there is.
        return ("states",)
    if not (names := plain or ([] if role is Role.STATE else list(own)[:1])):
        return tuple(own)[:1]
    first, named = names[0], set(words(names[0]))
    if is_whole(first):
        return first, *_twins(first, names)
    grippers = [name for name in names[1:] if is_gripper(set(words(name)))]
    is_joints = own[first].convention.get("space") == "joint" or not named.isdisjoint({"joint", "joints", "qpos", "q"})
    if is_joints or "/" in first[:1]:
        limbs = _limbs(first, own, specs)
        body = [*limbs, *(twin for limb in limbs for twin in _twins(limb, names) if twin not in limbs)]
    else:
        body = [name for name in names if name not in grippers]
    has_gripper = any(is_gripper(channel_words(own[n], channel)) for n in body for channel in range(own[n].width))
    return (*body, *(() if has_gripper or not grippers else (grippers[0], *_twins(grippers[0], grippers))))


def _limbs(name: str, own: Mapping[str, StreamSpec], specs: Mapping[str, StreamSpec]) -> list[str]:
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


def _twins(name: str, names: list[str]) -> list[str]:
    """The same stream of the other arm, or its other numbered parts."""

    def sideless(text: str) -> str:
        return re.sub(r"left|right|(?<=robot)[0-9]|(?<=_)[0-9]+$", "", text)

    return [other for other in names if other != name and sideless(other) == sideless(name)]

"""Which columns of a table are one array, by their headings: `q_0` to `q_5` are `q`, in the order of their numbers."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from regrasp.align.choosing import is_whole
from regrasp.formats.roles import guess_role, is_command, is_signal, natural_key
from regrasp.formats.timeline import TIME_WORDS
from regrasp.model.channels import is_force, is_velocity, vocabulary, words
from regrasp.model.stream import Role

_QUANTITY = vocabulary(
    "pos position angle state vel velocity speed effort torque current load rad deg "
    "cmd command commanded action target goal setpoint desired leader follower actual measured"
)
_JOINT = vocabulary("joint j motor base waist shoulder elbow forearm wrist gripper finger hip knee ankle")
_OF_A_JOINT = _JOINT | vocabulary("left right arm upper lower pan lift flex roll pitch yaw rotate")


def is_measured(heading: str) -> bool:
    """Whether it is named as a time or as part of a state or an action, so that text in it is a fault."""
    return is_signal(heading) or not (_QUANTITY | TIME_WORDS).isdisjoint(words(heading))


def arrays_among(headings: Collection[str], numeric: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Each array's name and headings. Only the `numeric` ones, with a single number in each row, are joined."""
    stems, groups = {heading: _stem(heading) for heading in numeric} | _joint_stems(numeric), defaultdict(list)
    for heading in headings:
        stem = stems.get(heading, heading)
        groups[heading if stem in headings else stem].append(heading)
    return {stem if len(own) > 1 else own[0]: _in_order(own) for stem, own in groups.items()}


def _in_order(headings: list[str]) -> tuple[str, ...]:
    """The file's order, unless only their numbers differ, or a writer sorted them as text: 0, 1, 10, 2."""
    is_numbered = len({re.sub("[0-9]+", "0", heading) for heading in headings}) == 1
    return tuple(sorted(headings, key=natural_key) if is_numbered or headings == sorted(headings) else headings)


def _joint_stems(headings: Iterable[str]) -> dict[str, str]:
    """`elbow_pos` and `wrist1_pos` are of `joint_pos`. An unknown name is a joint if it has a column such as `_cmd`."""
    split = {}
    for heading in headings:
        tokens = re.findall(r"[^\W_]+", heading.lower())
        if tokens and not _whole_stem(heading) and guess_role(heading) is not Role.LABEL:
            quantity, rest = [t for t in tokens if t in _QUANTITY], [t for t in tokens if t not in _QUANTITY]
            split[heading] = "_".join(rest), quantity, bool(rest) and tokens[: len(rest)] == rest
    commanded = {part for heading, (part, _, is_first) in split.items() if is_first and is_command(heading)}
    groups: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for heading, (part, quantity, is_first) in split.items():
        named = set(words(part))
        is_known = bool(quantity and named & _JOINT) and named <= _OF_A_JOINT
        if is_known or (is_first and part in commanded and guess_role(f"joint_{part}") is Role.STATE):
            kind = "eef" if named & {"ee", "eef", "tcp"} else "joint"
            groups["_".join([kind, *quantity])][heading] = words(part)
    # Joints that differ only in their numbers keep the stem that they have.
    return {heading: stem for stem, own in groups.items() if len(set(own.values())) > 1 for heading in own}


def _whole_stem(heading: str) -> str | None:
    stems = (heading[: match.start()] for match in reversed([*re.finditer(r"[_./ ]", heading)]))
    return next((stem for stem in stems if is_whole(stem) and words(stem)[-1:] not in ((), ("robot",))), None)


def _stem(heading: str) -> str:
    """`q_0` is of `q`, `joint1_pos` of `joint_pos`, and `action.shoulder_pan` of `action`."""
    parts = re.split(r"[_./ ]", heading)
    tail = set(words(parts[-1]))
    numbered = re.fullmatch(r"(.*[A-Za-z])[_. \[]?[0-9]+\]?([^0-9]*)", heading)
    if numbered and (not numbered[2] or words(numbered[1])[-1] in ("joint", "j", "q", "motor")):
        return numbered[1] + numbered[2]
    if is_velocity(tail) or is_force(tail) or not is_signal(heading) or len(parts) < 2:
        return heading
    return _whole_stem(heading) or (heading if tail & _QUANTITY else heading[: -len(parts[-1]) - 1])

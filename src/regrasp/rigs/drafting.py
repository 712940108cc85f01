"""A first rig file, from what a recording or a URDF says. What it cannot say is left as comments."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from regrasp.align.naming import ACTION, IMAGES, STATE, as_recorded, for_training
from regrasp.model.channels import is_gripper, words
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.errors import RigError
from regrasp.model.stream import Role, Signal
from regrasp.rigs.schema import CONTROLLERS

MAX_URDF_BYTES = 16 << 20
_UNITS = {"revolute": "rad", "continuous": "rad", "prismatic": "m"}
_CLOSING = """
# [[calibrations]]
# id = "spring"
# date = 2025-03-01
"""


def draft_from_urdf(content: bytes, location: str) -> str:
    if b"<!ENTITY" in content or b"\0" in content:
        raise RigError(f"{location}: declares XML entities or is not UTF-8, and no URDF needs either. Remove them.")
    try:
        robot = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise RigError(f"{location}: is not valid XML: {error}. Check that it is a URDF.") from error
    joints = [
        j for j in robot.findall("joint") if j.get("type") in _UNITS and j.find("mimic") is None and j.get("name")
    ]
    if robot.tag != "robot" or not joints or b"${" in content:
        cause = "is a xacro file" if b"xacro" in content else "has no joints that move"
        raise RigError(f"{location}: {cause}. Give a plain URDF; `xacro FILE > robot.urdf` makes one.")
    lines = []
    for joint in joints:
        name, limit = joint.get("name", ""), joint.find("limit")
        fields = [f"name = {_text(name)}", f"unit = {_text(_UNITS[joint.get('type', '')])}"]
        try:
            low, high = (float(limit.get(key, "0")) for key in ("lower", "upper")) if limit is not None else (0, 0)
        except ValueError as error:
            raise RigError(f"{location}: the limits of {name} are not numbers. Mend them.") from error
        if joint.get("type") != "continuous" and -math.inf < low < high < math.inf:
            fields += [f"min = {low!r}", f"max = {high!r}"]
        lines.append(f"  {{ {', '.join(fields)} }},{_gripper_hint(name)}")
    title, names = robot.get("name") or "robot", [joint.get("name", "") for joint in joints]
    return "\n".join([*_heading(title, title, names, None), "joints = [", *lines, "]", _CLOSING])


def draft_from_recording(dataset: Dataset, episode: Episode, title: str) -> str:
    specs = dataset.streams
    groups = as_recorded(specs) if dataset.format.startswith("LeRobot") and STATE in specs else for_training(specs)
    state = [signal for name in groups.get(STATE, ()) if isinstance(signal := episode.streams.get(name), Signal)]
    actions = [specs[name].convention for name in groups.get(ACTION, ())]
    controller = next(
        (k for k, pair in CONTROLLERS.items() if actions and pair == (actions[0].get("space"), actions[0].get("mode"))),
        None,
    )
    is_joints = all(
        signal.spec.convention.get("space") != "end_effector" and not signal.spec.convention.get("rotation")
        for signal in state
    )
    names = [own for s in state for own in s.spec.channels or [None] * s.spec.width] if is_joints else []
    names = [own if own and names.count(own) == 1 else f"joint_{n}" for n, own in enumerate(names)]
    lines = list(_heading(title, dataset.embodiment, [str(name) for name in names], controller))
    lines.append(
        f"{'# ' * dataset.rate_is_assumed}rate_hz = {dataset.rate_hz:g}"
        + "  # The source does not say." * dataset.rate_is_assumed
    )
    if names:
        lines += [
            "",
            "# Add each joint's unit, min and max. The ranges seen are those of one episode, and no limits.",
            "joints = [",
        ]
        columns = [column for signal in state for column in signal.matrix.T]
        for name, column in zip(names, columns, strict=True):
            hint = _gripper_hint(str(name)).replace("  # a", "; a")
            lines.append(f"  {{ name = {_text(name)} }},  # seen {column.min():.4g} to {column.max():.4g}{hint}")
        lines.append("]")
    for name in (STATE, ACTION):
        if members := groups.get(name):
            lines += [
                "",
                f"[streams.{_text(name)}]",
                f"from = {_text(members[0] if len(members) == 1 else list(members))}",
            ]
            if (
                name == ACTION
                and controller
                and [specs[m].channels for m in members] != [s.spec.channels for s in state]
            ):
                own = [specs[m].channel_name(n) for m in members for n in range(specs[m].width)]
                lines.append(f"channels = {_text(own)}  # They are not the state's joints, or are named otherwise.")
            others = [key for key, spec in specs.items() if spec.role is specs[members[0]].role and key not in members]
            lines += [f"# Others: {_text(others[:8])}"] * bool(others) + _timing(episode, members[0])
    for name, members in groups.items():
        if specs[members[0]].role in (Role.CAMERA, Role.DEPTH):
            lines += [
                "",
                f"[cameras.{_text(name.removeprefix(IMAGES))}]",
                f"from = {_text(members[0])}",
                *_timing(episode, members[0]),
            ]
    return "\n".join([*lines, _CLOSING])


def _heading(title: str, robot: str | None, joints: Sequence[str], controller: str | None) -> Iterator[str]:
    named = {word for joint in joints for word in words(joint)}
    kinds = {
        "humanoid": named & {"knee", "ankle"},
        "mobile": named & {"wheel", "caster"},
        "dual_arm": {"left", "right"} <= named and len(joints) > 9,
    }
    yield f"name = {_text(re.sub(r'[^A-Za-z0-9_.-]+', '_', title).strip('_.-')[:100] or 'rig')}"
    yield f"robot = {_text(robot)}" if robot else '# robot = "model"  # Rigs of one model can be pooled.'
    yield f'embodiment = "{next((kind for kind, is_so in kinds.items() if is_so), "single_arm")}"  # A guess.'
    yield (
        f'controller = "{controller}"'
        if controller
        else f'# controller = "joint_position"  # Or {", ".join(list(CONTROLLERS)[1:])}.'
    )
    yield '# teleoperation = "leader arm"'


def _timing(episode: Episode, source: str) -> list[str]:
    stamps = episode.stamps.get(source)
    return [*(['# clock = "header"  # Or "log".'] if stamps and stamps["header"].all() else []), "# latency_ms = 0"]


def _gripper_hint(name: str) -> str:
    return "  # a gripper? Add closed and open" if is_gripper(set(words(name))) else ""


def _text(value: object) -> str:
    """JSON's strings and lists are TOML's too, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

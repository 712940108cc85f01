"""The names that training code expects, for streams that were recorded under others."""

import json
import re
from collections.abc import Iterator, Mapping

from regrasp.align.choosing import doubt_about, main_streams
from regrasp.model.channels import vocabulary
from regrasp.model.episode import TASK_STREAM
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role, StreamSpec

STATE, ACTION, IMAGES = "observation.state", "action", "observation.images."
_RESERVED = vocabulary("timestamp frame_index episode_index index task_index source_timestamp")
_FILLER = vocabulary(
    "observation observations obs images image_raw image_rect_raw image compressed compressedDepth data"
)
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


def unclear_choices(specs: Mapping[str, StreamSpec]) -> Iterator[Finding]:
    """Where names do not settle the state or the action. Each finding's stream is the rig's entry that does."""
    for entry, role in ((STATE, Role.STATE), (ACTION, Role.ACTION)):
        chosen = () if entry in as_recorded(specs) else main_streams(specs, role)
        if chosen and (doubt := doubt_about(chosen, specs, role)):
            cause, choices = doubt
            lines = " or ".join(f"from = {json.dumps(choice, ensure_ascii=False)}" for choice in choices[:6])
            table = f"[streams.{json.dumps(entry)}]"
            remedy = f'To choose, give --rig a file with name = "my_robot", and under {table} write {lines}.'
            message = f"{entry} is taken to be {' + '.join(chosen)}, but {cause}"
            yield Finding("unclear_streams", Severity.WARNING, message, entry, remedy=remedy)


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

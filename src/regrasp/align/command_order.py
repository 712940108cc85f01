"""Which joint each value of a command without names drives, going by how the joints follow them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from regrasp.align.choosing import main_streams
from regrasp.model.episode import Episode
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role, Signal, StreamSpec
from regrasp.model.wording import some_of

_MOST_ROWS, _FEWEST_ROWS, _MOST_JOINTS = 200, 10, 128
_CLEARLY = 0.5  # A joint's error, as a share of the next best joint's and of its own travel.


def match_commands(
    specs: Mapping[str, StreamSpec], episodes: Sequence[Episode]
) -> Iterator[tuple[str, tuple[str, ...] | None, Finding]]:
    """Each action that is in another order than the state, with its joints' names if every one is clear."""
    states = [specs[name] for name in main_streams(specs, Role.STATE)]
    states = [spec for spec in states if spec.channels and spec.convention.get("space") == "joint"]
    for name in main_streams(specs, Role.ACTION):
        for state in states:
            if specs[name].channels or not 1 < specs[name].width <= state.width <= _MOST_JOINTS:
                continue
            rows = [pair for episode in episodes if (pair := _paired(episode, specs[name], state))]
            if rows and (match := _match(name, state, *map(np.concatenate, zip(*rows, strict=True)))):
                yield name, *match
                break


def _paired(
    episode: Episode, action: StreamSpec, state: StreamSpec
) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """Some rows of the state, and the command that held at each."""
    sent, measured = episode.streams.get(action.name), episode.streams.get(state.name)
    if not (isinstance(sent, Signal) and isinstance(measured, Signal)) or sent.spec.shape != action.shape:
        return None
    if not len(sent) or sorted(own := measured.spec.channels or ()) != sorted(state.channels or ()):
        return None
    rows = np.arange(0, len(measured), len(measured) // _MOST_ROWS + 1)
    held = np.searchsorted(sent.times_ns, measured.times_ns[rows], "right") - 1
    commands, joints = sent.matrix[held], measured.matrix[rows][:, [own.index(name) for name in state.channels or ()]]
    usable = (held >= 0) & np.isfinite(commands).all(axis=1) & np.isfinite(joints).all(axis=1)
    return commands[usable], joints[usable]


def _match(
    name: str, state: StreamSpec, commands: NDArray[np.float64], joints: NDArray[np.float64]
) -> tuple[tuple[str, ...] | None, Finding] | None:
    if len(commands) < _FEWEST_ROWS:
        return None
    errors = np.stack([np.abs(joints - command[:, None]).mean(axis=0) for command in commands.T])
    best, (least, next_least) = errors.argmin(axis=1), np.sort(errors, axis=1)[:, :2].T
    is_clear = least < _CLEARLY * next_least
    is_misplaced = is_clear & (least < _CLEARLY * joints.std(axis=0)[best]) & (best != np.arange(len(best)))
    if not is_misplaced.any():
        return None
    names = tuple(state.channel_name(joint) for joint in best.tolist())
    message = f"{name} has no names, and is in another order than {state.name}: "
    remedy = "To give the order yourself, list the action's `channels` in a rig."
    if is_clear.all() and len(set(names)) == len(names):
        message += f"its values are named after the joints that follow them ({some_of(names, 8)})"
        return names, Finding("command_order", Severity.INFO, message, name, evidence={"joints": names}, remedy=remedy)
    first = int(is_misplaced.argmax())
    message += f"{names[first]} follows its value {first}, but not all of its values can be matched"
    return None, Finding("command_order", Severity.WARNING, message, name, remedy=remedy)

"""Telling whether commands that nobody described are targets or steps, from how the state answers them."""

import json
from collections.abc import Sequence

import numpy as np

from regrasp.align.interpolate import latest
from regrasp.align.naming import ACTION, whole_name
from regrasp.align.rotations import Array
from regrasp.align.rules import Mask, gripper_channels, is_mode_stated, is_switch
from regrasp.model.channels import channel_words, is_force, is_velocity, vocabulary, words
from regrasp.model.episode import Episode
from regrasp.model.errors import ConventionError
from regrasp.model.stream import Role, Signal

_FEWEST_ROWS = 8
_MOST_STATE_CHANNELS = 256
_TARGET = vocabulary("qpos absolute abs setpoint setpoints leader")
_JOINT, _POSITION = vocabulary("joint joints"), vocabulary("pos position positions angle angles")


def find_deltas(
    name: str, episodes: Sequence[Episode], *, recorded_as: Sequence[str], is_rate_kept: bool
) -> tuple[int, ...]:
    """The channels of an action that must be added up; none if it holds targets, or says itself what it holds.

    `recorded_as` are the source's streams that it is made of. Their names settle what the values leave open.
    While the rate is kept, velocities may be added up like deltas. Raises `ConventionError` if it cannot be told.
    """
    actions = [(s, episode) for episode in episodes if isinstance(s := episode.streams.get(name), Signal)]
    if not actions or is_mode_stated(spec := actions[0][0].spec) or spec.dtype == "bool":
        return ()
    tables = [_beside_state(action, episode) for action, episode in actions if action.spec.width == spec.width]
    commands, levels, steps = (
        np.vstack([table[part] for table in tables if table[1].shape[1] == tables[0][1].shape[1]]) for part in range(3)
    )
    is_body = ~is_switch(commands) & ~np.isin(np.arange(spec.width), list(gripper_channels(spec)))
    is_body &= [not is_force(channel_words(spec, channel)) for channel in range(spec.width)]
    if len(commands) < _FEWEST_ROWS or not is_body.any():
        return ()
    is_step, is_about_zero = _is_close(commands, steps), _is_about_zero(commands)
    with_level, with_step = _correlation(commands, levels), _correlation(commands, steps)
    is_target = ~is_step & (_is_close(commands, levels) | ((with_level > 0.8) & (with_level > with_step)))
    added = tuple(np.flatnonzero(is_body & (is_step | (is_about_zero & ~is_target))).tolist())
    if is_step[is_body].mean() >= 0.5:
        return added
    if 2 * len(added) <= is_body.sum() or all(map(_is_named_as_target, recorded_as)):
        return ()
    if is_rate_kept and (with_step[is_body] > 0.5).mean() >= 0.5:
        return added
    # A rig knows the main action by that name, and any other by the source's.
    entry = ACTION if whole_name(name) == ACTION else whole_name(recorded_as[0])
    raise ConventionError(
        f"{entry} hovers about zero and may hold per-step deltas, which must be added up when rows are "
        'dropped or repeated. Say what it holds in a rig, a file that starts with name = "my_robot": under '
        f'[streams.{json.dumps(entry, ensure_ascii=False)}], write mode = "delta", "velocity" or "absolute", and give '
        "the file to convert or ingest with --rig."
    )


def _is_named_as_target(name: str) -> bool:
    named = set(words(name))
    is_position = bool(named & _TARGET or (named & _JOINT and named & _POSITION))
    return is_position and named.isdisjoint({"rel", "relative", "diff", "offset", "residual"})


def _beside_state(action: Signal, episode: Episode) -> tuple[Array, Array, Array]:
    """Each command, the positions when it was given, and how they changed until the next."""
    columns = [np.zeros((len(action), 0))]
    for state in episode.signals(Role.STATE):
        if len(state) and state.spec.width <= _MOST_STATE_CHANNELS and state.spec.convention.get("mode") != "velocity":
            own = [n for n in range(state.spec.width) if not is_velocity(channel_words(state.spec, n))]
            columns.append(state.matrix[latest(state.times_ns, action.times_ns).clip(0)][:, own])
    levels, commands = (np.where(np.abs(m) < 1e30, m, 0) for m in (np.hstack(columns), action.matrix))
    return commands[:-1], levels[:-1], np.diff(levels, axis=0)


def _is_about_zero(commands: Array) -> Mask:
    low, high = commands.min(axis=0), commands.max(axis=0)
    return np.asarray((low < 0) & (high > 0) & (np.abs(np.median(commands, axis=0)) < 0.3 * (high - low)))


def _is_close(commands: Array, others: Array) -> Mask:
    """For each command, whether some column of `others` is within 30% of it."""
    own = (commands**2).sum(axis=0)[:, None]
    return np.asarray((own - 2 * commands.T @ others + (others**2).sum(axis=0) < 0.09 * own).any(axis=1))


def _correlation(commands: Array, others: Array) -> Array:
    """For each command, the strongest with any column of `others`."""
    one, other = ((m - m.mean(axis=0)) / np.maximum(m.std(axis=0), 1e-12) for m in (commands, others))
    return np.asarray(np.abs(one.T @ other / len(one)).max(axis=1, initial=0))

"""What a recorder's bugs leave in one episode's signals: resets in the middle, and zeros in place of commands."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from regrasp.align.series import Array, fill_invalid, nearly_largest, runs
from regrasp.gate import constants as const
from regrasp.gate.measurement import SignalSummary, ZeroFill
from regrasp.gate.profile.hints import Kind, hinted_kinds
from regrasp.model.episode import Episode
from regrasp.model.stream import Role

Summaries = Mapping[str, tuple[SignalSummary, Array]]


def find_resets(clean: Array, jumps: Array, is_moving: Array, rate_hz: float) -> Array:
    """The rows at which two or more channels leap back towards the first row, if most such leaps lead there."""
    travel = np.where(is_moving, np.ptp(clean, axis=0), np.inf)
    rows = np.flatnonzero((jumps > const.NOTABLE_SHARE * travel).sum(axis=1) >= 2) + 1
    if not len(rows):
        return rows
    shortest = max(const.SHORTEST_ATTEMPT_S * rate_hz, 3)
    rows = rows[(np.diff(rows, prepend=0) >= shortest) & (np.diff(rows, append=len(clean)) >= shortest)]
    before, after = (np.linalg.norm((clean[own] - clean[0]) / travel, axis=1) for own in (rows - 1, rows))
    resets = rows[after < before / 2]
    return np.asarray(resets if 2 * len(resets) > len(rows) else rows[:0])


def find_zero_fills(episode: Episode, summaries: Summaries) -> dict[str, ZeroFill]:
    fills = {}
    for signal in episode.signals(Role.ACTION):
        if signal.spec.name not in summaries:
            continue
        _, clean = summaries[signal.spec.name]
        is_zero = signal.matrix == 0
        zeros = is_zero.sum(axis=0)
        may_be = (zeros > 1) & (len(clean) - zeros >= const.FEWEST_COMMANDS)
        is_blank = is_zero[:, may_be].sum(axis=1) >= const.FEWEST_IN_A_GROUP
        # Where zeros are few or many, cleaning took them or the true commands for spikes.
        commands, found = fill_invalid(signal.matrix) if is_blank.any() else clean, {}
        for channel in np.flatnonzero(may_be).tolist():
            command, own = commands[:, channel], is_zero[:, channel]
            cuts = _cut_to_zero(command, own, is_blank)
            # A velocity rests at 0, and a gripper that holds something cannot obey.
            if not cuts or hinted_kinds(signal.spec)[channel] not in ("", Kind.POSITION):
                continue
            if follower := _follower(command, ~own, signal.times_s, episode, summaries):
                joint, course = follower
                if ignored := [(a, b) for a, b in cuts if not _makes_for_zero(np.abs(course[a:b]), np.ptp(command))]:
                    found[channel] = ignored[0], joint
        if found:
            (start, stop), joint = next(iter(found.values()))
            span = float(signal.times_s[start]), float(signal.times_s[min(stop, len(clean) - 1)])
            fills[signal.spec.name] = ZeroFill(list(found), span, joint)
    return fills


def _cut_to_zero(command: Array, is_zero: Array, is_blank: Array) -> list[tuple[int, int]]:
    """The runs of zeros that are cut into the commands, with steps far larger than those between true ones.

    A command that glides to 0 and then sets off again is a step or a velocity at rest. A brief run counts only in
    rows that are blank in several channels.
    """
    steps = np.abs(np.diff(command))
    others = np.abs(np.diff(command[~is_zero]))[np.diff(np.flatnonzero(~is_zero)) <= const.LONGEST_MENDED]
    if np.count_nonzero(others) < const.FEWEST_COMMANDS // 2:
        return []
    limit = max(const.STANDS_OUT * nearly_largest(others), const.NOTABLE_SHARE * np.ptp(command))
    edges = np.pad(steps, 1, constant_values=np.inf)
    plain = (run for run in runs(is_zero) if run[1] - run[0] >= const.LONGEST_MENDED or is_blank[run[0]])
    return [(a, b) for a, b in plain if min(edges[a], edges[b]) > limit]


def _follower(
    command: Array, is_given: Array, times_s: Array, episode: Episode, summaries: Summaries
) -> tuple[tuple[str, int], Array] | None:
    """The joint that follows the true commands most closely, and its course in the command's units."""
    centre, best, found = command[is_given].mean(), const.TIGHT_CORRELATION, None
    asked = command[is_given] - centre
    for (name, (summary, clean)), lag_s in product(summaries.items(), const.FOLLOWER_LAGS_S):
        if summary.role == Role.STATE:
            rows = np.searchsorted(episode.streams[name].times_s, times_s + lag_s - 1e-4)
            joints = clean[rows.clip(0, len(clean) - 1)]
            joints = joints - joints[is_given].mean(axis=0)
            products, squares = asked @ joints[is_given], (joints[is_given] ** 2).sum(axis=0) + 1e-30
            fits = np.abs(products) / np.sqrt(squares) / np.linalg.norm(asked)
            if fits[joint := int(fits.argmax())] > best:
                best, found = fits[joint], ((name, joint), joints[:, joint] * products[joint] / squares[joint] + centre)
    return found


def _makes_for_zero(away: Array, travel: float) -> bool:
    """It is there, or it goes part of the way and does not turn back."""
    stays = (away - np.minimum.accumulate(away)).max() < const.USED_SHARE * travel
    return bool(stays and away[-1] < max((1 - const.USED_SHARE) * away[0], const.NOTABLE_SHARE * travel))

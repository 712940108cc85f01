"""Which command drives which joint, going by how they move together and by nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import Array, smooth
from regrasp.gate import constants as const
from regrasp.gate.score import typical

Episodes = Sequence[tuple[Array, float]]
"""Each one's samples, and their rate."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """Each array has an entry for each pair.

    Attributes:
        state, command: The two channels.
        is_rate: The command gives the joint's speed, not its position.
        is_tight: The joint follows so closely that a change of calibration would show.
        is_distinct: No other joint follows that command nearly as well.
        sign: Whether they move the same way or opposite ways.
        is_echoed: The state is no reading, but the command of the row before.
        ease_s: For a soft servo, which creeps towards a far target: the distance left, over its speed. Else 0.
    """

    state: Array
    command: Array
    is_rate: Array
    is_tight: Array
    is_distinct: Array
    sign: Array
    is_echoed: Array
    ease_s: Array

    def __len__(self) -> int:
        return len(self.state)


def find_commands(episodes: Episodes, states: Array, commands: Array, declared: Mapping[int, int]) -> Pairs:
    """Over a long lag any two joints of one task may match, so it counts only if one lag explains a whole arm."""
    prompt = find_pairs(episodes, states, commands, declared)
    is_sure = prompt.is_tight | np.isin(prompt.state, [*declared])
    left = np.setdiff1d(states, prompt.state[is_sure]), np.setdiff1d(commands, prompt.command[is_sure])
    if min(map(len, left)) < const.FEWEST_IN_A_GROUP:
        return prompt
    tried = (find_pairs(_read_earlier(episodes, left[0], lag_s), *left) for lag_s in const.SLOW_LAGS_S)
    late = max(tried, key=lambda pairs: (np.sum(pairs.is_tight & ~pairs.is_rate), np.sum(~pairs.is_rate)))
    tight, gained = np.sum(late.is_tight & ~late.is_rate), np.sum(~late.is_rate) - np.sum(~is_sure)
    if not tight or tight + gained < const.FEWEST_IN_A_GROUP:
        return prompt
    order = np.argsort(np.append(prompt.state[is_sure], late.state))
    return Pairs(**{name: np.append(own[is_sure], getattr(late, name))[order] for name, own in vars(prompt).items()})


def _read_earlier(episodes: Episodes, states: Array, lag_s: float) -> Episodes:
    """As if those states had been read sooner. An episode that is too short for that is left out."""
    shifted = []
    for own, rate_hz in episodes:
        if 0 < (rows := round(lag_s * rate_hz)) < len(own) // 3:
            shifted.append((own[:-rows].copy(), rate_hz))
            shifted[-1][0][:, states] = own[rows:, states]
    return shifted


def find_pairs(
    episodes: Episodes,
    states: Array,
    commands: Array,
    declared: Mapping[int, int] | None = None,
    *,
    only_rates: bool = False,
) -> Pairs:
    """A rig's pairs are taken first, and then the best match."""
    if not (episodes and len(states) and len(commands)):
        return Pairs(*(np.zeros(0, kind) for kind in (int, int, bool, bool, bool, float, bool, float)))
    found = np.array([_correlations(own[:, states], own[:, commands], rate_hz) for own, rate_hz in episodes])
    is_known = found != 0
    usual = typical(found, is_known) * (is_known.sum(axis=0) >= min(len(episodes) / 4, const.FEWEST_IN_A_GROUP))
    # A joint that closes in on its target slows down too, but its position then matches the command as well.
    usual[1] *= np.abs(usual[1]) > np.minimum(2 * np.abs(usual[2]), const.TIGHT_CORRELATION)
    usual[[0, 3]] *= not only_rates
    is_loose = np.abs(usual[:2]).max(axis=0) < const.TIGHT_CORRELATION
    is_soft = np.outer(is_loose.all(axis=1), is_loose.all(axis=0)) & (usual[4] > const.SERVO_LAGS_S[-1])
    is_soft &= 1 - usual[3] ** 2 < const.NOTABLE_SHARE * (1 - (usual[1:3] ** 2).max(axis=0))
    usual[0], usual[1] = np.where(is_soft, usual[3], usual[0]), usual[1] * ~is_soft
    strength = np.abs(usual[:2]).max(axis=0)
    if only_rates:
        strength *= (strength >= const.TIGHT_CORRELATION) & (states[:, None] != commands)
    # Joints that move in step match one another's commands too, but do not lie alike from episode to episode.
    by_rate = np.abs(usual[1]) > np.abs(usual[0])
    of_places, of_speeds = (_likeness(episodes, states, commands, of_speed) for of_speed in (False, True))
    likeness = np.where(by_rate, of_speeds, of_places)
    scores, pairs = (strength + const.NOTABLE_SHARE * likeness) * (strength >= const.PAIRED_CORRELATION), []
    for joint, driver in (declared or {}).items():
        scores[np.ix_(states == joint, commands == driver)] = np.inf
    while scores[best := np.unravel_index(scores.argmax(), scores.shape)]:
        pairs.append(best)
        scores[best[0]], scores[:, best[1]] = 0, 0
    state, command = np.array(sorted(pairs), int).reshape(-1, 2).T
    is_rate = by_rate[state, command]
    is_tight = strength[state, command] >= const.TIGHT_CORRELATION
    is_distinct = (strength[:, command] > const.PAIRED_CORRELATION).sum(axis=0) == 1
    sign, ease_s = np.where(usual[is_rate * 1, state, command] < 0, -1.0, 1), (usual[4] * is_soft)[state, command]
    is_echoed = _is_echoed(episodes, states[state], commands[command])
    return Pairs(states[state], commands[command], is_rate, is_tight, is_distinct, sign, is_echoed, ease_s)


def _is_echoed(episodes: Episodes, states: Array, commands: Array) -> Array:
    """Nearly every step of the state is the one that its command took a row before, as no motor's is."""
    shares = []
    for own, _ in episodes:
        both = np.abs([np.diff(own[1:, states], axis=0), np.diff(own[:-1, commands], axis=0)])
        steps, given = both / (both.sum(axis=1, keepdims=True) + 1e-12)
        shares.append([(given * (np.abs(steps - given) < const.NOTABLE_SHARE * given)).sum(axis=0), given.any(axis=0)])
    alike, is_used = np.swapaxes(shares, 0, 1)
    return np.asarray(typical(alike, is_used > 0) > const.MOST_SHARE)


def _likeness(episodes: Episodes, states: Array, commands: Array, of_speed: bool) -> Array:
    """The size of the correlation, over all episodes at once, of each joint's place or speed with each command."""
    parts = []
    for own, rate_hz in episodes:
        both = np.hstack([np.diff(own[:, states], axis=0) if of_speed else own[:-1, states], own[:-1, commands]])
        both = smooth(both, const.PAIRING_SMOOTH_S * rate_hz) if of_speed else both
        parts.append(both[:: len(own) // const.COURSE_POINTS + 1])
    pooled = np.vstack(parts).clip(-const.STANDS_OUT, const.STANDS_OUT)
    pooled = (pooled - pooled.mean(axis=0)) / (pooled.std(axis=0) + 1e-12)
    return np.asarray(np.abs(pooled[:, : len(states)].T @ pooled[:, len(states) :]) / len(pooled))


def _correlations(actual: Array, asked: Array, rate_hz: float) -> Array:
    """Of each joint's speed with each command's change, and with the command; then of the two as they are.

    The last two are for a soft servo: that of the command with the joint plus some seconds of its speed, and how many.
    Each is 0 for those at rest.
    """
    series = np.hstack([np.diff(actual, axis=0), actual[:-1], np.diff(asked, axis=0), asked[:-1]])
    series = smooth(series - series.mean(axis=0), const.PAIRING_SMOOTH_S * rate_hz)
    norms = np.linalg.norm(series, axis=0) + 1e-12
    series /= norms
    (joints, commands), (moved, given) = (actual.shape[1], asked.shape[1]), np.hsplit(series, [2 * actual.shape[1]])
    shifts = sorted({min(round(lag_s * rate_hz), len(series) // 2) for lag_s in const.SERVO_LAGS_S})
    at_shifts = np.array([moved[shift:].T @ given[: len(given) - shift] for shift in shifts])
    highest, lowest = at_shifts.max(axis=0), at_shifts.min(axis=0)
    best = np.where(highest > -lowest, highest, lowest)
    is_used = np.outer(*(np.ptp(values, axis=0) > const.USED_SHARE for values in (actual, asked)))
    by_speed, by_place = at_shifts[0, :joints, commands:], at_shifts[0, joints:, commands:]
    shared = np.einsum("tc,tc->c", moved[:, :joints], moved[:, joints:])[:, None].clip(-0.999, 0.999)
    of_speed, of_place = by_speed - shared * by_place, by_place - shared * by_speed
    together = np.sqrt(np.abs(of_speed * by_speed + of_place * by_place) / (1 - shared**2)) * np.sign(of_place)
    ease_s = of_speed / (of_place + 1e-12) * (norms[joints : 2 * joints] / norms[:joints])[:, None] / rate_hz
    plain = best[:joints, :commands], best[:joints, commands:], best[joints:, commands:]
    return np.asarray(is_used * [*plain, together, ease_s])

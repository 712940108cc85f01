"""Figures with 95% intervals over episodes, and whether two of them differ.

Takeovers come in bursts, so an episode is the unit: each figure is a ratio of two sums over episodes, and its spread
between episodes gives an effective number of events or trials. Shares have Wilson's interval for that number, and rates
a Poisson one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, gammaincinv, stdtrit

Z = 1.96
LEAST_POINTS, LEAST_RATIO = 0.05, 1.1
"""The smallest gains that count: 5 points of a share, and a tenth of a rate."""

_Z_POWER = 0.8416  # Four times in five.

Answer = Literal["yes", "no", "too_few"]


@dataclass(frozen=True)
class Statistic:
    """A value with its 95% interval, and the number of episodes behind it."""

    value: float | None
    interval: tuple[float, float] | None
    episodes: int


@dataclass(frozen=True)
class Estimate:
    """`size` is the effective number of trials for a share, and of events for a rate.

    `burstiness` is how many events count as one, and `exposure` has been divided by it too.
    """

    value: float | None = None
    interval: tuple[float, float] | None = None
    episodes: int = 0
    size: float = 0.0
    exposure: float = 0.0
    burstiness: float = 1.0

    @property
    def statistic(self) -> Statistic:
        return Statistic(self.value, self.interval, self.episodes)


@dataclass(frozen=True)
class Contrast:
    """`change` is a difference of shares or a ratio of rates; `needed` is how many episodes of each would tell."""

    answer: Answer
    is_worse: bool
    change: float | None
    interval: tuple[float, float]
    needed: int


def share(parts: ArrayLike, wholes: ArrayLike) -> Estimate:
    """Wilson's interval. With one trial to an episode it is exactly that."""
    value, variance, count, total = _ratio(parts, wholes)
    if not count:
        return Estimate()
    is_binary = total == count and bool(np.isin(parts, (0, 1)).all())
    size = count if is_binary or not variance else value * (1 - value) / variance
    if np.all(np.mod(wholes, 1) == 0) and np.all(np.mod(parts, 1) == 0):  # Counts tell no more than their number.
        size = min(size, total)
    middle = (value * size + Z**2 / 2) / (size + Z**2)
    half = Z * math.sqrt(max(value * (1 - value), 0) * size + Z**2 / 4) / (size + Z**2)
    return Estimate(value, (max(middle - half, 0.0), min(middle + half, 1.0)), count, size)


def rate(amounts: ArrayLike, exposures: ArrayLike, *, is_count: bool = True, most_size: float = math.inf) -> Estimate:
    """The gamma interval of a Poisson count, for the effective count."""
    value, variance, count, total = _ratio(amounts, exposures)
    if not count:
        return Estimate()
    if not is_count and not variance:
        return Estimate(value, None, count)
    size = value**2 / variance if variance else value * total
    if is_count and count < 10:  # So few episodes can agree by chance.
        size = min(size, value * total)
    size = min(size, most_size)
    exposure = size / value if value else total
    low = float(gammaincinv(size, 0.025)) / exposure if size else 0.0
    return Estimate(
        value, (low, float(gammaincinv(size + 1, 0.975)) / exposure), count, size, exposure, total / exposure
    )


def success_rate(successes: Sequence[bool], exposures: ArrayLike) -> Estimate:
    """Episodes that all succeed differ only in length, which would hide that the next may fail."""
    chance = (sum(successes) + 2) / (len(successes) + 4)
    return rate(successes, exposures, most_size=len(successes) * chance / (1 - chance))


def more_of_share(old: Estimate, new: Estimate) -> Contrast:
    """Is the new share higher? By Newcombe's interval for the difference."""
    assert old.value is not None and new.value is not None and old.interval and new.interval
    change = new.value - old.value
    low = change - math.hypot(new.value - new.interval[0], old.interval[1] - old.value)
    high = change + math.hypot(new.interval[1] - new.value, old.value - old.interval[0])
    shrunk = [(value * size + 1) / (size + 2) for value, size in ((old.value, old.size), (new.value, new.size))]
    needed = (Z + _Z_POWER) ** 2 * sum(p * (1 - p) for p in shrunk) / max(abs(change), LEAST_POINTS) ** 2
    answer: Answer = "yes" if low > 0 else "no" if high < LEAST_POINTS else "too_few"
    return Contrast(answer, high < 0, change, (low, high), math.ceil(needed))


def less_of_rate(old: Estimate, new: Estimate) -> Contrast:
    """Is the new rate lower? By Jeffreys' interval for the new side's share of all events."""
    # A side with no event shows no bursts, so it is taken to have the other's.
    was, now = (one.exposure / (1 if one.size else max(old.burstiness, new.burstiness)) for one in (old, new))
    centre = math.log((new.size + 0.5) / now * was / (old.size + 0.5)) if old.size or new.size else 0.0
    low, high = (
        float(part / (1 - part) * was / now) for part in betaincinv(new.size + 0.5, old.size + 0.5, [0.025, 0.975])
    )
    low = low if new.size else 0.0
    per_episode = sum(one.episodes / (one.size + 0.5) for one in (old, new))
    needed = (Z + _Z_POWER) ** 2 * per_episode / max(abs(centre), math.log(LEAST_RATIO)) ** 2
    answer: Answer = "yes" if high < 1 else "no" if low > 1 / LEAST_RATIO else "too_few"
    change = new.value / old.value if old.value and new.value is not None else None
    return Contrast(answer, low > 1, change, (low, high), math.ceil(needed))


def _ratio(amounts: ArrayLike, exposures: ArrayLike) -> tuple[float, float, int, float]:
    """The ratio of the sums, and its variance, widened for few episodes as Student's t would."""
    tops, bottoms = np.asarray(amounts, float), np.asarray(exposures, float)
    tops, bottoms = tops[bottoms > 0], bottoms[bottoms > 0]
    count, total = len(tops), float(bottoms.sum())
    value = float(tops.sum()) / total if count else 0.0
    if count < 2:
        return value, 0.0, count, total
    variance = float(((tops - value * bottoms) ** 2).sum()) * count / (count - 1) / total**2
    variance *= (float(stdtrit(count - 1, 0.975)) / Z) ** 2
    return value, variance if variance > 1e-12 * value**2 else 0.0, count, total

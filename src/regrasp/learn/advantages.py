"""RECAP's returns, advantages and indicators, in the form that Evo-RL gives them. Time is in frames.

Take frame `t` of `T`, in a task whose longest episode has `M` frames. Let `C = failure_penalty * M` and `Z = M + C`.

Quantities:
    Return: `G(t) = -(T - 1 - t) / Z`, less `C / Z` for a failure or a partial success.
    Advantage: `V(t + n) - V(t) - n / Z`, where `n` is `--n-step`. In the last `n` frames it is `G(t) - V(t)`.
    Positive: At or above the task's threshold, or under a person's control. With `--positive-demos`, all of a
        demonstration is too.

`takeover_warnings` says whether a falling value foresees a takeover. It has the `auroc` of the lead-ups against the
policy's other frames. For an alarm that 5% of those frames set off, it has the share `warned`, the `median_lead_s`, and
the share of calm stretches as long that are `warned_by_chance`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.catalog.recorded import during
from regrasp.formats.control import Stretch
from regrasp.learn.encoders import Array
from regrasp.learn.reward_metrics import auroc_of

FALSE_ALARMS = 0.05
_FALL_OVER_SHARE = 0.5


@dataclass(frozen=True)
class ReturnScale:
    """`longest` is the task's longest episode. A failure costs `failure_penalty` times that."""

    longest: int
    failure_penalty: float = 1.0

    @property
    def step(self) -> float:
        return 1 / (self.longest * (1 + self.failure_penalty))

    def returns(self, frames: int, *, failed: bool) -> Array:
        """From -1 to 0: minus the time to the end, and the penalty."""
        cost = np.arange(frames)[::-1] + failed * self.failure_penalty * self.longest
        return np.asarray(np.clip(-cost * self.step, -1, 0))

    def advantages(self, values: Array, n_step: int, *, failed: bool | None) -> Array:
        """The next `n_step` frames' reward, plus the value there, minus the value now.

        Near the end the true return takes the place of both; if the outcome is unknown, the last frame's value does.
        """
        now = np.arange(len(values))
        then = (now + n_step).clip(max=len(values) - 1)
        found = values[then] - values - (then - now) * self.step
        if failed is None:
            return np.asarray(found)
        return np.where(now + n_step < len(values), found, self.returns(len(values), failed=failed) - values)


def threshold(advantages: Array, positive_share: float) -> float:
    return float(np.quantile(advantages, 1 - positive_share))


def indicators(advantages: Array, limit: float, is_takeover: Array) -> Array:
    return np.asarray((advantages >= limit) | is_takeover)


@dataclass(frozen=True, eq=False)
class Rollout:
    times_s: Array
    values: Array
    takeovers: Sequence[Stretch]


@dataclass(frozen=True)
class TakeoverWarnings:
    takeovers: int
    auroc: float | None
    alarm_fall: float
    warned: float
    warned_by_chance: float | None
    median_lead_s: float | None
    lead_up_s: float


def takeover_warnings(rollouts: Sequence[Rollout], lead_up_s: float) -> TakeoverWarnings | None:
    """How well a fall in value tells the lead-up to a takeover from the policy's other frames.

    A frame's fall is from the highest value in the half lead-up before it. An alarm is a fall that only
    `FALSE_ALARMS` of the other frames have, and a takeover's warning lasts from its lead-up's first alarm.
    """
    calm, lead_ups = [], []
    for one in rollouts:
        starts = np.searchsorted(one.times_s, one.times_s - _FALL_OVER_SHARE * lead_up_s)
        falls = np.array([one.values[start : row + 1].max() - one.values[row] for row, start in enumerate(starts)])
        is_calm = is_policy = ~during(one.times_s, one.takeovers)
        for span in one.takeovers:
            is_near = is_policy & during(one.times_s, [Stretch(span.start_s - lead_up_s, span.start_s)])
            lead_ups += [(falls[is_near], span.start_s - one.times_s[is_near])] if is_near.any() else []
            is_calm = is_calm & ~is_near
        calm.append(falls[is_calm])
    if not lead_ups or not len(others := np.concatenate(calm)):
        return None
    limit, near = np.quantile(others, 1 - FALSE_ALARMS), np.concatenate([falls for falls, _ in lead_ups])
    leads_s = [float(ahead_s[falls > limit][0]) for falls, ahead_s in lead_ups if (falls > limit).any()]
    stretch = round(float(np.mean([len(falls) for falls, _ in lead_ups])))
    by_chance = [
        (part[n : n + stretch] > limit).any() for part in calm for n in range(0, len(part) - stretch + 1, stretch)
    ]
    return TakeoverWarnings(
        takeovers=len(lead_ups),
        auroc=auroc_of(near, others),
        alarm_fall=float(limit),
        warned=len(leads_s) / len(lead_ups),
        warned_by_chance=float(np.mean(by_chance)) if by_chance else None,
        median_lead_s=float(np.median(leads_s)) if leads_s else None,
        lead_up_s=lead_up_s,
    )

"""Combining an episode's annotations into a reward and an end for each frame.

A recipe is a name, terms, or both, as in `steps,takeover=-50`. The name `sparse` is `success=1`, `steps` is `step=-1`,
and `rlif` is `takeover=-1`. The task ended if its source says `terminated`, or if it succeeded and is not marked
`truncated`. Every other end is a truncation. `next.done` is set at both, as in LeRobot.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from regrasp.catalog.recorded import SAME_S, during
from regrasp.formats.control import Stretch
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion

Terms = str | Mapping[str, float]
"""A recipe's name, terms such as `success=1,takeover=-1`, or both: `steps,takeover=-50`."""


@dataclass(frozen=True)
class RewardRecipe:
    """A frame's reward is the sum of these terms.

    Attributes:
        step: On every frame but the last of a task that ended.
        success, partial, failure: On the last frame, by the outcome.
        takeover: On the policy's last frame before each takeover.
        human: On every frame under a person's control.
        safety_stop: On the first frame of each.
        phase: On the frame that first reaches each phase, times the share of the task's phases that it adds.
        progress: Times the gain in a model's `progress` from this frame to the next.
        level: Times that `progress` itself, at the next frame. Hovering near the goal then pays.
    """

    step: float = 0
    success: float = 0
    partial: float = 0
    failure: float = 0
    takeover: float = 0
    human: float = 0
    safety_stop: float = 0
    phase: float = 0
    progress: float = 0
    level: float = 0

    @property
    def needs_progress(self) -> bool:
        return bool(self.progress or self.level)

    @classmethod
    def parse(cls, terms: Terms) -> "RewardRecipe":
        return _parse(
            cls, "--reward", terms, {"sparse": {"success": 1}, "steps": {"step": -1}, "rlif": {"takeover": -1}}
        )


@dataclass(frozen=True)
class FrameWeights:
    """How much each frame counts in imitation: a person's correction, the policy's lead-up to it, and all others.

    `failure` takes the place of `other` in an attempt that did not succeed.
    """

    correction: float = 2
    lead_up: float = 0
    other: float = 1
    failure: float | None = None

    @property
    def terms(self) -> dict[str, float]:
        return {name: weight for name, weight in asdict(self).items() if weight is not None}

    @classmethod
    def parse(cls, terms: Terms) -> "FrameWeights":
        weights = _parse(cls, "--frame-weights", terms, {"default": {}})
        if not all(0 <= weight <= 100 for weight in weights.terms.values()) or not any(weights.terms.values()):
            raise RegraspError("--frame-weights: each runs from 0 to 100, and one must be above 0.")
        return weights


@dataclass(frozen=True)
class EpisodeEvents:
    """What is known of one episode, in seconds on its own clock.

    Attributes:
        phase_gains: When each phase is first reached, and the share of the task that it adds.
        progress: A model's, at some moments.
    """

    duration_s: float
    outcome: str | None = None
    ended_by: str | None = None
    takeovers: Sequence[Stretch] = ()
    safety_stops: Sequence[Stretch] = ()
    phase_gains: Sequence[tuple[float, float]] = ()
    progress: Sequence[tuple[float, float]] = ()

    def with_takeovers_on(self, times_s: NDArray[np.float64]) -> "EpisodeEvents":
        """A takeover that falls between two of these frames is put on the one during which it happened."""
        takeovers = []
        for span in self.takeovers:
            first, stop = np.searchsorted(times_s, [span.start_s - SAME_S, span.end_s - SAME_S])
            is_between = 0 < first == stop < len(times_s)
            takeovers.append(replace(span, start_s=float(times_s[first - 1])) if is_between else span)
        return replace(self, takeovers=takeovers)


@dataclass(frozen=True, eq=False)
class FrameRewards:
    """One value for each frame. `done` is either of `terminated` and `truncated`."""

    times_s: NDArray[np.float64]
    reward: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    done: NDArray[np.bool_] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "done", self.terminated | self.truncated)


def frame_rewards(
    events: EpisodeEvents, times_s: NDArray[np.float64], recipe: RewardRecipe, *, has_end: bool = True
) -> FrameRewards:
    """The task ended if its source says so, or else if it succeeded. Any other end is a truncation.

    `has_end` is false for a clip that stops before its episode does, which then has no outcome.
    """
    outcome, count = events.outcome if has_end else None, len(times_s)
    is_terminal = has_end and (
        events.ended_by == "terminated" or (outcome == "success" and events.ended_by != "truncated")
    )
    is_last = np.arange(count) == count - 1
    reward = recipe.step * ~(is_last & is_terminal) + recipe.human * during(times_s, events.takeovers).astype(float)
    reward[-1] += getattr(recipe, outcome) if outcome in ("success", "partial", "failure") else 0
    end_s = events.duration_s if has_end else times_s[-1] + SAME_S * 2

    def add(time_s: float, amount: float, shift: int = 0) -> None:
        row = int(np.searchsorted(times_s, time_s - SAME_S)) + shift
        if times_s[0] - SAME_S <= time_s < end_s and row >= 0:
            reward[min(row, count - 1)] += amount

    for span in events.takeovers:
        add(span.start_s, recipe.takeover, -1)
    for span in events.safety_stops:
        add(span.start_s, recipe.safety_stop)
    for time_s, gain in events.phase_gains:
        add(time_s, recipe.phase * gain)
    if events.progress:
        edges_s = np.append(times_s, end_s if has_end else times_s[-1])
        levels = np.interp(edges_s, *np.array(sorted(events.progress)).T)
        reward += recipe.progress * np.diff(levels) + recipe.level * levels[1:]
    return FrameRewards(times_s, reward.astype(np.float32), is_last & is_terminal, is_last & (not is_terminal))


_Recipe = TypeVar("_Recipe", RewardRecipe, FrameWeights)


def _parse(kind: type[_Recipe], option: str, terms: Terms, presets: Mapping[str, Mapping[str, float]]) -> _Recipe:
    names: list[str] = [one.name for one in fields(kind)]
    values: dict[str, float] = {}
    for text in terms.split(",") if isinstance(terms, str) else [f"{key}={value}" for key, value in terms.items()]:
        key, marked, value = (part.strip() for part in text.lower().partition("="))
        key = key.replace("-", "_")
        if key not in (names if marked else presets):
            choices = names if marked else [*presets, *(f"{name}=N" for name in names)]
            raise RegraspError(f"{option} {text.strip()!r} is not known. {suggestion(key, choices)}")
        try:
            values |= {key: float(value)} if marked else presets[key]
        except ValueError:
            values[key] = math.nan
        if not all(abs(number) < 1e9 for number in values.values()):
            raise RegraspError(f"{option} {text.strip()}: give a number, as in {key}=1.")
    return kind(**values)

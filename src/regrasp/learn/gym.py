"""A Gymnasium wrapper that pays a learned reward."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, SupportsFloat

import gymnasium

from regrasp.capture.gym import SUCCESS_KEYS
from regrasp.learn.live import RewardScorer
from regrasp.learn.reward_watch import Ranking
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion

_PAYS, _JUDGES = ("gain", "progress"), ("env", "model")


class LearnedReward(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces the reward. `info` gains `learned_reward`, the newest `Score` as a dict, and `env_reward`.

    If the environment's failures gain more progress than its successes do, beyond chance, the wrapper logs a warning
    and pays only the bonus from then on. `info["reward_withheld"]` is then true.

    Args:
        pay: `gain` pays the change in progress, so hovering short of the goal earns nothing. `progress` pays
            progress itself at every step, as ReWiND does; keep `success_bonus` above 1 / (1 - discount) then.
        success_bonus: Paid once, at the first success.
        success_from: `env` reads `success`, `is_success` or `succeed` in `info`. `model` asks the detector, and
            ends the episode when that is sure.
        every: Score only every so many steps, and the last.
        frames: From an observation to what `RewardScorer.score` takes. By default `env.render()` is scored.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        scorer: RewardScorer,
        *,
        pay: str = "gain",
        success_bonus: float = 0,
        success_from: str = "env",
        every: int = 1,
        frames: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(env)
        for name, value, choices in (("pay", pay, _PAYS), ("success_from", success_from, _JUDGES)):
            if value not in choices:
                raise RegraspError(f"{name} is {value!r}. {suggestion(str(value), choices)}")
        if every < 1:
            raise RegraspError(f"every is {every}. Give 1 or more.")
        if frames is None and env.render_mode != "rgb_array":
            raise RegraspError(
                'the environment draws no pictures. Make it with render_mode="rgb_array", or give frames=.'
            )
        if success_from == "model":
            scorer.model.refuse_unless_it_judges(scorer.instruction)
        self.scorer, self._frames = scorer, frames or (lambda _: env.render())
        self._pay, self._bonus, self._judge, self._every = pay, success_bonus, success_from, every
        self._attempts: list[tuple[float, bool]] = []
        self._steps, self._is_withheld = 0, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._steps and self._judge == "env" and not self._is_withheld:
            self._watch()
        observation, info = self.env.reset(seed=seed, options=options)
        self.scorer.reset()
        self._score, self._steps, self._has_succeeded = self.scorer.score(self._frames(observation)), 0, False
        self._first = self._score.progress
        return observation, {**info, "learned_reward": asdict(self._score)}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, own, terminated, truncated, info = self.env.step(action)
        before, self._steps = self._score, self._steps + 1
        if self._steps % self._every == 0 or terminated or truncated:
            self._score = self.scorer.score(self._frames(observation))
        if self._judge == "model":
            is_success = bool(self._score.succeeded)
            terminated = terminated or is_success
        else:
            is_success = any(info.get(key) for key in SUCCESS_KEYS)
        reward = 0.0 if self._is_withheld else self._score.progress - (before.progress if self._pay == "gain" else 0)
        reward += self._bonus * (is_success and not self._has_succeeded)
        self._has_succeeded |= is_success
        info = {**info, "learned_reward": asdict(self._score), "env_reward": own, "reward_withheld": self._is_withheld}
        return observation, reward, terminated, truncated, info

    def _watch(self) -> None:
        """Count the attempt that has just ended."""
        self._attempts.append((self._score.progress - self._first, self._has_succeeded))
        if (ranking := Ranking.of(self._attempts)) and ranking.is_wrong:
            self._is_withheld = True
            logging.getLogger(__name__).warning(
                f"The reward model ranks failures above successes: {ranking}. From now on only success_bonus is paid. "
                "Train a new model on this task's attempts, the failures too."
            )

"""A policy that explores, and its attempts as rows of a replay buffer, paid by a frozen reward model."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from regrasp.capture.robot import Attempt
from regrasp.learn.calibration import verdict
from regrasp.learn.encoders import Array
from regrasp.learn.live import pictures_for
from regrasp.learn.policies.iql import Iql
from regrasp.learn.policies.learner import Moment
from regrasp.learn.policies.policy import Policy
from regrasp.learn.policies.sac import Replay, Sac
from regrasp.learn.policies.settings import Settings
from regrasp.learn.reward_model import RewardModel
from regrasp.recovery.rewards import RewardRecipe, Story, frame_rewards


@dataclass(frozen=True)
class Pay:
    """The model scores under `instruction`. With `by_detector`, it also says whether and when an attempt succeeded."""

    recipe: RewardRecipe
    model: RewardModel | None
    instruction: str
    by_detector: bool


class Practice:
    """It acts as a policy does. Chunks keep their beat through takeovers, so that each is one row."""

    def __init__(self, policy: Policy, settings: Settings, pay: Pay) -> None:
        learner = policy._networks.learner
        assert isinstance(learner, Iql) and policy._said is not None
        learner.settings = settings
        self.networks, self.sac = policy._networks, Sac(learner, policy._said)
        self._policy, self._pay, policy._decide = policy, pay, self._explore
        self.is_judged_by_model, self.fps = pay.by_detector, policy.fps
        self._seen: list[Tensor] = []
        self._observations: list[Any] = []

    def reset(self, instruction: str | None = None) -> None:
        """Only `relabel` begins a new attempt."""

    def act(self, observation: Any) -> Array:
        self._newest = dict(observation)
        return self._policy.act(observation)

    def relabel(self, attempt: Attempt) -> tuple[Replay, Array]:
        """The attempt's rows; and the model's progress at each chunk's start and at the end, if there is a model."""
        seen = torch.cat([*self._seen, self._policy._sense(attempt.last)])
        progress, success_at = self._judge([*self._observations, attempt.last], attempt)
        self._seen, self._observations = [], []
        self._policy.reset()
        chunk, count = self.sac.learner.settings.chunk, success_at or len(seen) - 1
        marks = np.minimum(np.arange(count + 1) * chunk, steps := min(count * chunk, attempt.steps))
        has_ended = success_at is not None or (attempt.is_terminated and not self._pay.by_detector)
        story = Story(
            steps,
            "failure" if success_at is None else "success",
            "terminated" if has_ended else "truncated",
            progress=list(zip(marks.tolist(), progress.tolist(), strict=False)),
        )
        paid = frame_rewards(story, np.arange(steps, dtype=float), self._pay.recipe).reward
        actions = torch.from_numpy(attempt.actions[np.arange(count * chunk).clip(max=steps - 1)]).to(seen)
        rows = {
            "seen": seen[:count],
            "points": self.sac.learner.chunks.points(self.networks.senses.scaled(actions).unflatten(0, (count, -1))),
            "reward": torch.from_numpy(np.add.reduceat(paid, marks[:-1])).to(seen),
            "then": seen[1 : count + 1],
            "goes_on": torch.tensor([1.0] * (count - 1) + [float(not has_ended)]).to(seen),
        }
        return rows, progress

    def _explore(self, now: Moment) -> Tensor:
        self._seen.append(now.seen)
        self._observations.append(self._newest)
        return self.sac.explore(now)

    def _judge(self, observations: list[Any], attempt: Attempt) -> tuple[Array, int | None]:
        """Progress, and after how many chunks it succeeded."""
        model, told = self._pay.model, None
        if attempt.success_step is not None:
            told = -(-attempt.success_step // self.sac.learner.settings.chunk)
        if model is None:
            return np.zeros(0), told
        pictures = [pictures_for(model.cameras, observation) for observation in observations]
        # A camera that is slower than the chunks shows some of them the same picture.
        is_new = [any(old[slot] is not new[slot] for slot in old) for old, new in pairwise(pictures)]
        fresh = np.flatnonzero([True, *is_new]).tolist()
        embeddings = np.zeros((len(fresh), len(model.cameras), model.frames.width), np.float16)
        for slot in pictures[0]:
            embeddings[:, slot] = model.frames.embed([pictures[n][slot] for n in fresh])
        scores = model.under(model.ensemble.read(embeddings), self._pay.instruction)
        if self._pay.by_detector:
            chances = zip(fresh[1:], scores.success[1:], strict=True)
            told = next((n for n, chance in chances if verdict(chance, is_familiar=scores.is_familiar)), None)
        return np.interp(range(len(pictures)), fresh, scores.progress), told

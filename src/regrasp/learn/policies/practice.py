"""A policy that explores, and its attempts as rows of a replay buffer, paid by a frozen reward model.

The model scores each attempt when it ends. Practice is saved every 20 s, and with `--real` after every attempt. At the
end the recordings are ingested with their scores, checked, and released as `NAME-practice`, which the new run cites
beside the old one.

The model is first judged on up to 30 successes and 30 failures of the task that it was not trained on. With
`--detector`, it must have been trained on successes of that task.

It is then watched on the newest 30 of each in practice. Once failures gain more progress than successes do, beyond
chance (a rank test, at 0.025), it pays no more, and its pay is taken out of the replay buffer. With `--detector` the
true outcomes change nothing, and what they showed is only reported.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from regrasp.capture.robot import Attempt, Robot
from regrasp.learn.encoders import Array
from regrasp.learn.live import pictures_for
from regrasp.learn.policies.iql import Iql
from regrasp.learn.policies.learner import PolicyInput
from regrasp.learn.policies.payment import OnlineReward, without_model
from regrasp.learn.policies.policy import Policy
from regrasp.learn.policies.rollouts import layout_seed, record_one, refuse_if_unjudged
from regrasp.learn.policies.sac import Replay, Sac
from regrasp.learn.policies.settings import PolicySettings
from regrasp.learn.policies.training import CHECKPOINT_FILE, Checkpoint, Curve, finite, seeded
from regrasp.model.progress import Progress
from regrasp.recovery.rewards import EpisodeEvents, RewardRecipe, frame_rewards

RECORDINGS = "recordings"
_STORED_COLUMNS = ("seen", "points", "reward", "then", "goes_on")  # Checkpoints' names for the fields of `Replay`.


@dataclass(frozen=True, eq=False)
class PaidAttempt:
    """An attempt's rows.

    Attributes:
        progress: The model's, at each chunk's start and at the end. It is empty if there is no model.
        plain_reward: Each row's reward without the terms that pay for progress.
    """

    rows: Replay
    progress: Array
    plain_reward: Tensor


class Practice:
    """It acts as a policy does. Chunks keep their beat through takeovers, so that each is one row."""

    def __init__(self, policy: Policy, settings: PolicySettings, payment: OnlineReward) -> None:
        learner = policy._networks.learner
        assert isinstance(learner, Iql) and policy._instruction is not None
        learner.settings = settings
        self.networks, self.sac = policy._networks, Sac(learner, policy._instruction)
        self._policy, self.payment, policy._predict = policy, payment, self._explore
        self.fps = policy.fps
        self._features: list[Tensor] = []
        self._observations: list[Any] = []

    def reset(self, instruction: str | None = None) -> None:
        """Only `relabel` begins a new attempt."""

    def act(self, observation: Any) -> Array:
        self._newest = dict(observation)
        return self._policy.act(observation)

    def run(
        self,
        folder: Path,
        name: str,
        robot: Robot,
        steps: int,
        seed: int,
        show: Callable[[Curve], None],
        progress: Progress,
    ) -> Curve:
        """Practise for `steps`, going on from the folder's checkpoint, which has the replay buffer and the scores."""
        self._checkpoint = state = Checkpoint(folder / CHECKPOINT_FILE, self.sac, self.sac.optimisers)
        self.payment.refuse_if_nothing_is_left(state.curve)
        while state.step < steps:
            layout = layout_seed(seed, "practice", number := len(state.curve))
            with seeded(layout):
                attempt = record_one(folder / RECORDINGS, number, robot, layout, self, None, name, {"attempt": number})
                if not self.payment.by_detector:
                    refuse_if_unjudged(robot, attempt)
                state.curve.append(point := self._learn_from(attempt, state))
            is_newly_withheld = "withheld" in point and "withheld" not in state.curve[-2]
            if robot.real or state.is_due or state.step >= steps or is_newly_withheld:
                state.save()
                show(state.curve)
            self.payment.refuse_if_nothing_is_left(state.curve)
            stage = "Practising without the reward model" if "withheld" in point else "Practising"
            progress(stage, min(state.step, steps), steps)
        return state.curve

    def progress_by_frame(self, attempt: int, frames: int) -> dict[int, float]:
        """The scores of one of the attempts of `run`."""
        scores, chunk = self._checkpoint.tensors[f"progress-{attempt}"].tolist(), self.sac.learner.settings.chunk
        return {min(number * chunk, frames - 1): round(score, 4) for number, score in enumerate(scores)}

    def relabel(self, attempt: Attempt) -> PaidAttempt:
        observation = torch.cat([*self._features, self._policy._preprocess(attempt.last)])
        progress, success_at = self._judge([*self._observations, attempt.last], attempt)
        self._features, self._observations = [], []
        self._policy.reset()
        chunk, count = self.sac.learner.settings.chunk, success_at or len(observation) - 1
        marks = np.minimum(np.arange(count + 1) * chunk, steps := min(count * chunk, attempt.steps))
        has_ended = success_at is not None or (attempt.is_terminated and not self.payment.by_detector)
        events = EpisodeEvents(
            steps,
            "failure" if success_at is None else "success",
            "terminated" if has_ended else "truncated",
            progress=list(zip(marks.tolist(), progress.tolist(), strict=False)),
        )

        def paid(recipe: RewardRecipe) -> Tensor:
            by_step = frame_rewards(events, np.arange(steps, dtype=float), recipe).reward
            return torch.from_numpy(np.add.reduceat(by_step, marks[:-1])).to(observation)

        actions = torch.from_numpy(attempt.actions[np.arange(count * chunk).clip(max=steps - 1)]).to(observation)
        rows = Replay(
            observation=observation[:count],
            action=self.sac.learner.chunks.knots(self.networks.senses.scaled(actions).unflatten(0, (count, -1))),
            reward=paid(self.payment.recipe),
            next_observation=observation[1 : count + 1],
            not_done=torch.tensor([1.0] * (count - 1) + [float(not has_ended)]).to(observation),
        )
        return PaidAttempt(rows, progress, paid(without_model(self.payment.recipe)))

    def _learn_from(self, attempt: Attempt, state: Checkpoint) -> dict[str, float]:
        """Add the attempt to the replay buffer, and update the policy. Returns the attempt's point of the curve."""
        paid, point = self.relabel(attempt), dict[str, float](step=state.step + attempt.steps)
        state.extend(dict(zip(_STORED_COLUMNS, vars(paid.rows).values(), strict=True)))
        state.extend({f"progress-{len(state.curve)}": paid.rows.reward.new_tensor(paid.progress)})
        state.extend({"plain_reward": paid.plain_reward})
        point |= {} if attempt.success is None else {"success": int(attempt.success)}
        point |= {"detected": int(not paid.rows.not_done[-1])} if self.payment.by_detector else {}
        if len(paid.progress):
            point |= finite({"gain": float(paid.progress[len(paid.rows)] - paid.progress[0])})
        if self.payment.withholds([*state.curve, point]):
            plain = state.tensors["plain_reward"]
            state.tensors["reward"][-len(plain) :], point["withheld"] = plain, 1
        replay = Replay(*(state.tensors[key] for key in _STORED_COLUMNS))
        is_warming_up = point["step"] < self.sac.learner.settings.warm_up
        losses = self.sac.learn(replay, len(paid.rows), is_warming_up=is_warming_up)
        return point | finite({"reward": replay.reward[-len(paid.rows) :].sum().item(), **losses})

    def _explore(self, inputs: PolicyInput) -> Tensor:
        self._features.append(inputs.observation)
        self._observations.append(self._newest)
        return self.sac.explore(inputs)

    def _judge(self, observations: list[Any], attempt: Attempt) -> tuple[Array, int | None]:
        """Progress, and after how many chunks it succeeded."""
        model, success_at = self.payment.model, None
        if attempt.success_step is not None:
            success_at = -(-attempt.success_step // self.sac.learner.settings.chunk)
        if model is None:
            return np.zeros(0), success_at
        pictures = [pictures_for(model.cameras, observation) for observation in observations]
        # A camera that is slower than the chunks shows some of them the same picture.
        is_new = [any(old[slot] is not new[slot] for slot in old) for old, new in pairwise(pictures)]
        fresh = np.flatnonzero([True, *is_new]).tolist()
        embeddings = np.zeros((len(fresh), len(model.cameras), model.frames.width), np.float16)
        for slot in pictures[0]:
            embeddings[:, slot] = model.frames.embed([pictures[n][slot] for n in fresh])
        scores = model.score(embeddings, self.payment.instruction)
        if self.payment.by_detector:
            success_at = next((n for n, is_done in zip(fresh, scores.verdicts, strict=True) if n and is_done), None)
        return np.interp(range(len(pictures)), fresh, scores.progress), success_at

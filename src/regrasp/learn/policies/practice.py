"""A policy that explores, and its attempts as rows of a replay buffer, paid by a frozen reward model.

The model scores each attempt when it ends. Practice is saved every 20 s, and with `--real` after every attempt. At the
end the recordings are ingested with their scores, checked, and released as `NAME-practice`, which the new run cites
beside the old one.

The model is first judged on up to 30 successes and 30 failures of the task that it was not trained on. With
`--detector`, it must have been trained on successes of that task.
"""

from collections.abc import Callable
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
from regrasp.learn.policies.payment import OnlineReward
from regrasp.learn.policies.policy import Policy
from regrasp.learn.policies.rollouts import layout_seed, record_one, refuse_if_unjudged
from regrasp.learn.policies.sac import Replay, Sac
from regrasp.learn.policies.settings import PolicySettings
from regrasp.learn.policies.training import CHECKPOINT_FILE, Checkpoint, Curve, finite, seeded
from regrasp.model.progress import Progress
from regrasp.recovery.rewards import EpisodeEvents, frame_rewards

RECORDINGS = "recordings"
_STORED_COLUMNS = ("seen", "points", "reward", "then", "goes_on")  # Checkpoints' names for the fields of `Replay`.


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
        while state.step < steps:
            layout = layout_seed(seed, "practice", number := len(state.curve))
            with seeded(layout):
                attempt = record_one(folder / RECORDINGS, number, robot, layout, self, None, name, {"attempt": number})
                if not self.payment.by_detector:
                    refuse_if_unjudged(robot, attempt)
                rows, scores = self.relabel(attempt)
                state.extend(dict(zip(_STORED_COLUMNS, vars(rows).values(), strict=True)))
                state.extend({f"progress-{number}": rows.reward.new_tensor(scores)})
                replay, step = Replay(*(state.tensors[key] for key in _STORED_COLUMNS)), state.step + attempt.steps
                losses = self.sac.learn(replay, len(rows), is_warming_up=step < self.sac.learner.settings.warm_up)
            entry = {"step": step, **finite({"reward": rows.reward.sum().item(), **losses})}
            entry |= {} if attempt.success is None else {"success": int(attempt.success)}
            entry |= {"detected": int(not rows.not_done[-1])} if self.payment.by_detector else {}
            state.curve.append(entry)
            if robot.real or state.is_due or step >= steps:
                state.save()
                show(state.curve)
            progress("Practising", min(step, steps), steps)
        return state.curve

    def progress_by_frame(self, attempt: int, frames: int) -> dict[int, float]:
        """The scores that one of the attempts of `run` was paid by."""
        scores, chunk = self._checkpoint.tensors[f"progress-{attempt}"].tolist(), self.sac.learner.settings.chunk
        return {min(number * chunk, frames - 1): round(score, 4) for number, score in enumerate(scores)}

    def relabel(self, attempt: Attempt) -> tuple[Replay, Array]:
        """The attempt's rows; and the model's progress at each chunk's start and at the end, if there is a model."""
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
        paid = frame_rewards(events, np.arange(steps, dtype=float), self.payment.recipe).reward
        actions = torch.from_numpy(attempt.actions[np.arange(count * chunk).clip(max=steps - 1)]).to(observation)
        rows = Replay(
            observation=observation[:count],
            action=self.sac.learner.chunks.knots(self.networks.senses.scaled(actions).unflatten(0, (count, -1))),
            reward=torch.from_numpy(np.add.reduceat(paid, marks[:-1])).to(observation),
            next_observation=observation[1 : count + 1],
            not_done=torch.tensor([1.0] * (count - 1) + [float(not has_ended)]).to(observation),
        )
        return rows, progress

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

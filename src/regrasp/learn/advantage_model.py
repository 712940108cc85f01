"""From trajectories to each frame's value, advantage and indicator.

The model gives a distribution over 201 returns, and each episode is scored by one that was fitted on the other
`--folds`. The model, its scaling and the thresholds are fitted on the training part alone, so held-out and rejected
episodes are only scored. It stops if a training episode's licence has expired.

Demonstrations with no outcome count as successes. Rollouts with none, and lone corrections, are scored but not learned
from, and end on their last value. Frames are counted at the slowest rate among a task's episodes, and those that a
person trimmed off get no labels.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.recorded import Happenings, during
from regrasp.formats.control import Stretch
from regrasp.learn.advantages import ReturnScale, Rollout, indicators, threshold
from regrasp.learn.encoders import Array, TextEncoder
from regrasp.learn.episodes import is_shown_by_a_person, reaches_its_goal
from regrasp.learn.options import check_ranges
from regrasp.learn.value import ValueTrajectory, values_out_of_fold
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of
from regrasp.recovery.learned import ADVANTAGE, POSITIVE, VALUE, prompt_for
from regrasp.store.annotations import Label

_MOST_FRAMES, _FEWEST_KNOWN = 2_000_000, 2


@dataclass(frozen=True)
class AdvantageOptions:
    """As `label_advantages` takes them."""

    n_step: int
    positive_share: float
    failure_penalty: float
    folds: int
    positive_demonstrations: bool
    seed: int

    def __post_init__(self) -> None:
        check_ranges(**{name: value for name, value in vars(self).items() if name != "positive_demonstrations"})


@dataclass(frozen=True, eq=False)
class EpisodeAdvantages:
    """The arrays have a row for each step of the trajectory. `failed` is `None` if the outcome is unknown."""

    episode: str
    trajectory: ValueTrajectory
    failed: bool | None
    takeovers: Sequence[Stretch]
    values: Array
    advantages: Array
    is_positive: Array

    @property
    def rollout(self) -> Rollout:
        return Rollout(self.trajectory.times_s, self.values, self.takeovers)

    def labels(self) -> list[Label]:
        columns = self.values.round(5), self.advantages.round(5), self.is_positive
        rows = zip(*(column[self.trajectory.frame_steps].tolist() for column in columns), strict=True)
        return [
            Label(self.episode, dict(zip((VALUE, ADVANTAGE, POSITIVE), row, strict=True)), frame=frame)
            for frame, row in enumerate(rows, self.trajectory.first_frame)
        ]


@dataclass(frozen=True)
class TaskAdvantages:
    task: str
    episodes: int
    longest_frames: int
    threshold: float
    positive_share: float
    prompt: str


@dataclass(frozen=True)
class Advantages:
    """The errors are mean absolute ones: of the values, and of guessing each task's median return."""

    episodes: list[EpisodeAdvantages]
    tasks: list[TaskAdvantages]
    value_error: float
    constant_error: float
    notes: list[str]


class AdvantageModel:
    """It learns from `training` and scores all of `episodes`. Making it refuses what cannot work."""

    def __init__(
        self, episodes: EpisodeTable, training: EpisodeTable, options: AdvantageOptions, held_note: str | None
    ) -> None:
        if (frames := int(episodes.numbers("frames").sum())) > _MOST_FRAMES:
            raise RegraspError(
                f"these are {frames:,} frames, and the limit is {_MOST_FRAMES:,}. Choose tasks with --where."
            )
        self._episodes, self._options, self._held_note = episodes, options, held_note
        is_failed = episodes.equals("outcome", "failure", "partial") & ~episodes.equals("correction_only", "true")
        self._failed = dict.fromkeys(episodes.ids_at(reaches_its_goal(episodes)), False)
        self._failed |= dict.fromkeys(episodes.ids_at(is_failed), True)
        _refuse_if_few(len(self._failed.keys() & training.ids), held_note)

    def fit(
        self,
        trajectories: Mapping[str, ValueTrajectory],
        happenings: Mapping[str, Happenings],
        text_encoder: str,
        device: str | None,
        progress: Progress,
    ) -> Advantages:
        options, failed, trajectories = self._options, self._failed, dict(trajectories)
        training = {one for one, own in trajectories.items() if not own.is_held_out}
        _refuse_if_few(known := len(failed.keys() & training), self._held_note)
        tasks = defaultdict(list)
        for one, trajectory in trajectories.items():
            tasks[trajectory.task].append(one)
        # A task that is held out whole is measured by all the others.
        peers = {task: [one for one in ids if one in training] or sorted(training) for task, ids in tasks.items()}
        lengths = {one: len(own.times_s) for one, own in trajectories.items()}
        scales = {
            task: ReturnScale(max(lengths[one] for one in ids), options.failure_penalty) for task, ids in peers.items()
        }
        has_tasks = len({trajectories[one].task for one in training}) > 1
        texts = TextEncoder(text_encoder).embed(list(tasks)) if has_tasks else np.zeros((len(tasks), 0))
        for (task, ids), text in zip(tasks.items(), texts, strict=True):
            for one in ids:
                is_known = one in failed and one in training
                returns = scales[task].returns(lengths[one], failed=failed[one]) if is_known else None
                trajectories[one] = replace(trajectories[one], text=text, returns=returns)

        ordered, folds = list(trajectories.values()), min(options.folds, known)
        fitted = values_out_of_fold(ordered, folds, seed=options.seed, device=device, progress=progress)
        values = dict(zip(trajectories, fitted, strict=True))
        advantages = {
            one: scales[own.task].advantages(values[one], options.n_step, failed=failed.get(one))
            for one, own in trajectories.items()
        }

        forced = set(self._episodes.ids_at(is_shown_by_a_person(self._episodes) & options.positive_demonstrations))
        scored, summaries = list[EpisodeAdvantages](), []
        for task, ids in tasks.items():
            limit = threshold(np.concatenate([advantages[one] for one in peers[task]]), options.positive_share)
            for one in ids:
                own, takeovers = trajectories[one], happenings.get(one, Happenings()).takeovers
                flags = indicators(advantages[one], limit, during(own.times_s, takeovers) | (one in forced))
                scored.append(
                    EpisodeAdvantages(one, own, failed.get(one), takeovers, values[one], advantages[one], flags)
                )
            share = float(np.concatenate([one.is_positive for one in scored[-len(ids) :]]).mean())
            summaries.append(TaskAdvantages(task, len(ids), scales[task].longest, limit, share, prompt_for(task)))
        return Advantages(scored, summaries, *_errors(ordered, fitted), list(self._notes(training, summaries)))

    def _notes(self, training: set[str], tasks: Sequence[TaskAdvantages]) -> Iterator[str]:
        n_step = self._options.n_step
        if assumed := int((reaches_its_goal(self._episodes) & ~self._episodes.knows("outcome")).sum()):
            yield f"Counted as successes, as they have no outcome or policy: {count_of(assumed, 'episode')}."
        if unknown := len(training - self._failed.keys()):
            count = count_of(unknown, "episode")
            yield f"Scored but not learned from, as they are partial or have no outcome: {count}."
        if not any(map(self._failed.get, training)):
            yield "No episode failed, so advantages tell only the quick from the slow."
        if any(n_step > task.longest_frames / 2 for task in tasks):
            yield (
                f"--n-step {n_step} is over half of some task's longest episode. A shorter one tells its moments apart."
            )
        if self._held_note:
            yield self._held_note


def _errors(trajectories: Sequence[ValueTrajectory], values: Sequence[Array]) -> tuple[float, float]:
    by_task, errors = defaultdict(list), []
    for trajectory, own in zip(trajectories, values, strict=True):
        if trajectory.returns is not None:
            by_task[trajectory.task].append(trajectory.returns)
            errors.append(own - trajectory.returns)
    guesses = [pooled - np.median(pooled) for pooled in map(np.concatenate, by_task.values())]
    return float(np.abs(np.concatenate(errors)).mean()), float(np.abs(np.concatenate(guesses)).mean())


def _refuse_if_few(known: int, held_note: str | None) -> None:
    if known < _FEWEST_KNOWN:
        raise RegraspError(
            f"advantages need {_FEWEST_KNOWN} whole episodes whose outcome is known, better dozens, and have {known}. "
            "Label some with `regrasp label add outcome=success -e EPISODE`, or failure."
            + (f" {held_note}" if held_note else "")
        )

"""Training the networks of a reward model, each with a validation split of its own."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from regrasp.learn.clips import Comparison, Sampler, Window
from regrasp.learn.encoders import Array
from regrasp.learn.results import Validation
from regrasp.learn.reward_net import RewardNet
from regrasp.learn.settings import Training
from regrasp.learn.videos import Video
from regrasp.learn.wordings import Instructions

FOLDS = 5
_CHECKS, _CHECKED_WINDOWS, _MOST_TEXTS = 6, 64, 64
_MISMATCHED = 0.1
_MOST_CHECKED_MISMATCH = 5


@dataclass(frozen=True)
class TrainingData:
    """What all of a model's networks learn from. `texts` are the instructions' vectors, as the model centres them."""

    videos: Sequence[Video]
    comparisons: Sequence[Comparison]
    instructions: Instructions
    texts: Tensor
    frames: Mapping[Video, Tensor]
    training: Training


def folds_of(videos: Sequence[Video], rng: np.random.Generator) -> dict[str, int]:
    """Each episode's fold, dealt out within its task and outcome. Outside data is in none."""
    groups = defaultdict(list)
    for video in sorted(videos, key=lambda video: (not video.is_demonstration, video.episode)):
        if not video.is_outside:
            groups[video.is_demonstration, video.outcome, video.task].append(video.episode)
    dealt = [episode for group in groups.values() for episode in rng.permutation(group).tolist()]
    return {episode: number % FOLDS for number, episode in enumerate(dealt)}


def train_member(
    net: RewardNet, data: TrainingData, held_out: Sequence[Video], rng: np.random.Generator, on_step: Callable[[], None]
) -> Validation:
    """Leaves `net` at the checkpoint with the least loss on `held_out`."""
    training, away = data.training, set(held_out)
    comparisons = [one for one in data.comparisons if not away & {one.higher[0], one.lower[0]}]
    sampler = Sampler([video for video in data.videos if video not in away], comparisons, training, rng)
    checked = Sampler(held_out, (), training, rng).batch(min(_CHECKED_WINDOWS, 8 * len(held_out)))
    check = _Batch(data, *checked, rng)
    optimiser = torch.optim.AdamW(net.parameters(), training.rate, weight_decay=training.decay, fused=True)
    losses, best = dict[int, float](), net.state_dict()
    for step in range(1, training.steps + 1):
        done = step / training.steps
        optimiser.param_groups[0]["lr"] = training.rate * min(10 * done, 1, 2.05 - 2 * done)
        optimiser.zero_grad()
        _Batch(data, *sampler.batch(training.windows), rng).loss(net.train()).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1, foreach=True)
        optimiser.step()
        if step * _CHECKS // training.steps > (step - 1) * _CHECKS // training.steps:
            with torch.no_grad():
                losses[step] = float(check.loss(net.eval()))
            if losses[step] <= min(losses.values()):
                best = copy.deepcopy(net.state_dict())
        on_step()
    net.load_state_dict(best)
    net.eval()
    return Validation(
        step=min(reversed(losses), key=losses.__getitem__),
        losses={str(step): loss for step, loss in losses.items()},
        episodes=[video.episode for video in held_out if not video.is_mime],
    )


class _Batch:
    def __init__(
        self, data: TrainingData, windows: Sequence[Window], margins: list[float], rng: np.random.Generator
    ) -> None:
        self._device, instructions = data.texts.device, data.instructions
        self._clips = len(windows[0].orders)
        self._frames = torch.stack([data.frames[one.video][one.rows] for one in windows]).float()
        self._orders = np.arange(len(windows)).repeat(self._clips)[:, None], np.concatenate([w.orders for w in windows])
        if (cameras := self._frames.shape[2]) > 1:  # So that it copes when one is missing.
            for number in np.flatnonzero(rng.random(len(self._frames)) < 0.2):
                if self._frames[number, 0].any(-1).all():
                    self._frames[number, :, int(rng.integers(cameras))] = 0
        self._margins = self._tensor(np.array(margins, np.float32))
        self._progress, self._ceiling, self._stages = (
            self._tensor(np.concatenate([getattr(window, name)[window.orders] for window in windows]))
            for name in ("progress", "ceiling", "stages")
        )
        self._is_failed_end = self._ceiling.isfinite()
        grades = np.array([window.grade for window in windows])
        self._ends_above = self._tensor(grades[:, None] > grades)
        tasks = np.array([instructions.numbers[window.video.task] for window in windows])
        offered = np.union1d(tasks, rng.permutation(len(instructions.rows))[:_MOST_TEXTS])
        self._texts = data.texts[[int(rng.choice(instructions.rows[number])) for number in offered]]
        is_match = instructions.mean_the_same(tasks, offered)
        self._is_match, paired = self._tensor(is_match), np.searchsorted(offered, tasks)
        # Under another task's instruction, a video gets nowhere.
        for number, other in enumerate(rng.integers(len(offered), size=len(windows))):
            if number >= 2 * len(margins) and rng.random() < _MISMATCHED and not is_match[number, other]:
                paired[number], self._progress[number * self._clips : (number + 1) * self._clips] = other, 0
                self._stages[number * self._clips : (number + 1) * self._clips] = torch.nan
                self._ends_above[number] = self._ends_above[:, number] = False
        self._paired_texts = self._texts[paired]

    def loss(self, net: RewardNet) -> Tensor:
        found, clips = net(net.tokens(self._frames, self._paired_texts)[0][self._orders]), self._clips
        errors = (found.progress - self._progress.nan_to_num()) ** 2
        excess = (found.progress - self._ceiling.nan_to_num()).relu() ** 2
        ends = found.progress[::clips, -1]
        compared = ends[: 2 * len(self._margins)]
        disorder = (self._margins + compared[1::2] - compared[::2]).relu()
        mismatch = self._mismatch(
            net.sharpness * (net.direction(self._frames)[:, 1::2] @ self._texts.T - net.threshold)
        )
        spread = found.variance.log() + errors.detach() / found.variance.clamp(1e-5)
        is_timed = self._progress.isfinite()
        if not net.training:  # One episode that looks odd must not choose the checkpoint.
            mismatch = mismatch.clamp(max=_MOST_CHECKED_MISMATCH)
        stages = (found.stages.sigmoid() - self._stages.nan_to_num()) ** 2
        total: Tensor = (
            _mean(errors, is_timed)
            + 0.5 * _mean(errors, self._progress == 1) * self._is_failed_end.any()
            + 0.3 * _mean(found.progress, self._progress == 0)
            + _mean(excess, self._is_failed_end)
            + 0.15 * _mean(functional.softplus(30 * (ends - ends[:, None])), self._ends_above)
            + 0.2 * disorder.sum() / max(len(disorder), 1)
            + 0.001 * _mean(spread.clamp(max=20), is_timed) * net.training
            + 0.5 * _mean(stages, self._stages.isfinite())
            + 0.05 * mismatch
        )
        return total

    def _mismatch(self, logits: Tensor) -> Tensor:
        """Each forward clip is tried with every instruction; only its own may let progress through."""
        is_match = self._is_match[:, None].expand_as(logits)
        wrong = functional.binary_cross_entropy_with_logits(logits, is_match.float(), reduction="none")
        outranked = logits.logsumexp(-1) - logits.masked_fill(~is_match, -1e4).logsumexp(-1)
        return _mean(wrong, is_match) + _mean(wrong, ~is_match) + outranked.mean()

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self._device)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(1)

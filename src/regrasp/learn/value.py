"""The value model: a distribution over 201 returns, from a frame's pictures, state and task."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from regrasp.learn.components import Components
from regrasp.learn.encoders import Array, choose_device
from regrasp.model.progress import Progress, no_progress

BINS = 201
_SCENE, _TEXT, _WIDTH, _BATCH = 32, 16, 128, 256
_BLUR_BINS, _RATE, _MOST_FITTED = 4, 3e-3, 20_000
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 30, 300, 8000


@dataclass(frozen=True, eq=False)
class ValueTrajectory:
    """One episode, step by step. Any of the three inputs may have no columns.

    Attributes:
        scenes, scene_times_s: Class tokens `(some frames, width)`, which are interpolated to `times_s`.
        text: The task's vector.
        returns: `None` if the outcome is unknown: it is then scored, but not learned from.
        is_held_out: It is only scored, and has no say in how inputs are scaled either.
        first_frame, frame_steps: The first frame that no trim cuts off, and the step of each frame from there on.
    """

    task: str
    times_s: Array
    state: Array
    scenes: Array
    scene_times_s: Array
    text: Array
    returns: Array | None
    is_held_out: bool = False
    first_frame: int = 0
    frame_steps: Array = field(default_factory=lambda: np.zeros(0, int))


class ValueNet(nn.Module):
    blur: Tensor
    support: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        layers = nn.Linear(inputs, _WIDTH), nn.SiLU(), nn.Dropout(0.1), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()
        self.body = nn.Sequential(*layers, nn.Linear(_WIDTH, BINS))
        # Neighbouring bins share their logits, so that few episodes are enough to fill 201 of them.
        gaps = torch.arange(BINS)[:, None] - torch.arange(BINS)
        self.register_buffer("blur", torch.exp(-0.5 * (gaps / _BLUR_BINS) ** 2).where(gaps.abs() < 20, 0) / _BLUR_BINS)
        self.register_buffer("support", torch.linspace(-1, 0, BINS))

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.body(inputs) @ self.blur
        return logits

    @torch.inference_mode()
    def value(self, inputs: Tensor) -> Array:
        return np.asarray((self(inputs.to(self.support)).softmax(-1) @ self.support).cpu().numpy(), np.float64)


def two_hot(returns: Tensor) -> Tensor:
    """Each return shared between its two nearest bins, so that their mean is exactly it."""
    return (1 - ((returns[:, None] + 1) * (BINS - 1) - torch.arange(BINS, device=returns.device)).abs()).relu()


def fit_value(inputs: Tensor, returns: Tensor, steps: int) -> ValueNet:
    net = ValueNet(inputs.shape[1]).to(inputs.device)
    optimiser = torch.optim.AdamW(net.parameters(), _RATE, weight_decay=0.1, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _RATE * min(20 * (step + 1) / steps, 1 - step / steps)
        rows = torch.randint(len(inputs), (_BATCH,))
        noisy = inputs[rows] + 0.1 * torch.randn_like(inputs[rows])
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(noisy), two_hot(returns[rows])).backward()
        optimiser.step()
    return net.eval()


def values_out_of_fold(
    trajectories: Sequence[ValueTrajectory],
    folds: int,
    *,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = no_progress,
) -> list[Array]:
    """Each episode's values, by a model that never saw it: one that had would know how it ends."""
    inputs, dealt, place = inputs_of(trajectories), _deal(trajectories, folds, seed), choose_device(device)
    values: dict[int, Array] = {}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for fold in range(folds):
            training = [
                (inputs[n], t.returns) for n, t in enumerate(trajectories) if dealt[n] != fold and t.returns is not None
            ]
            returns = torch.from_numpy(np.concatenate([own for _, own in training])).float()
            steps = int(np.clip(_EPOCHS * len(returns) / _BATCH, _FEWEST_STEPS, _MOST_STEPS))
            net = fit_value(torch.cat([own for own, _ in training]).to(place), returns.to(place), steps)
            values |= {number: net.value(inputs[number]) for number in np.flatnonzero(dealt == fold).tolist()}
            progress("Fitting values", fold + 1, folds)
    return [values[number] for number in range(len(trajectories))]


def inputs_of(trajectories: Sequence[ValueTrajectory]) -> list[Tensor]:
    """`(frames, width)` for each. Nothing here depends on outcomes or on the time since an episode began."""
    fitted = [not trajectory.is_held_out for trajectory in trajectories]
    width = max(trajectory.state.shape[1] for trajectory in compress(trajectories, fitted))
    states = [np.pad(trajectory.state, ((0, 0), (0, width)))[:, :width] for trajectory in trajectories]
    states = [np.hstack([state, state - state[(np.arange(len(state)) - 3).clip(0)]]) for state in states]
    pooled = np.ma.masked_invalid(np.concatenate(list(compress(states, fitted))))
    mean, deviation = pooled.mean(0).filled(0), pooled.std(0).filled(1).clip(1e-6)
    scenes = _reduced([trajectory.scenes for trajectory in trajectories], fitted, _SCENE)
    texts = _reduced([trajectory.text[None] for trajectory in trajectories], fitted, _TEXT)
    found = []
    for trajectory, state, scene, text in zip(trajectories, states, scenes, texts, strict=True):
        visual = [np.interp(trajectory.times_s, trajectory.scene_times_s, column)[:, None] for column in scene.T]
        known = np.nan_to_num((state - mean) / deviation).clip(-6, 6)
        found.append(torch.from_numpy(np.hstack([known, *visual, text.repeat(len(state), 0)])).float())
    return found


def _reduced(parts: Sequence[Array], fitted: Sequence[bool], width: int) -> list[Array]:
    if not parts[0].shape[1]:
        return list(parts)
    rows, components = np.concatenate(list(compress(parts, fitted))), Components(parts[0].shape[1], width)
    components.fit(torch.from_numpy(rows[:: len(rows) // _MOST_FITTED + 1]).float())
    return [components(torch.from_numpy(part).float()).numpy() / 2 for part in parts]


def _deal(trajectories: Sequence[ValueTrajectory], folds: int, seed: int) -> Array:
    """Within each task and outcome, and those with a known outcome first."""
    groups, rng, dealt = defaultdict(list), np.random.default_rng(seed), np.zeros(len(trajectories), int)
    for number, trajectory in enumerate(trajectories):
        has_failed = trajectory.returns is not None and bool(trajectory.returns[-1])
        groups[trajectory.is_held_out, trajectory.returns is None, trajectory.task, has_failed].append(number)
    dealt[np.concatenate([rng.permutation(groups[key]) for key in sorted(groups)])] = (
        np.arange(len(trajectories)) % folds
    )
    return dealt

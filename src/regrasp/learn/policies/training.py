"""Gradient descent that can be killed, and then goes on to the very same weights.

It saves, and draws `curves.html` again, every 20 s. On one machine a seed gives the same weights, killed or not. The
finished folder has `model.safetensors`, and `policy.json` with the format's version, the settings and the release.
"""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from regrasp.files.single import write_file
from regrasp.learn.cards import DAMAGE
from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Learner
from regrasp.learn.policies.policy import on_cpu
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress

REQUEST_FILE, CHECKPOINT_FILE = "request.json", "unfinished.safetensors"
SAVE_EVERY_S = 20.0
_CURVE_LENGTH = 50

Curve = list[dict[str, float]]
"""Each point has `step`, and figures by name."""


@contextmanager
def seeded(*key: object) -> Iterator[None]:
    """Each piece of work has a seed of its own, so no generator's state has to be saved."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(zlib.crc32(repr(key).encode()))
        yield


class Checkpoint:
    """One file with the weights, the optimisers, the curve so far and any other `tensors`."""

    def __init__(self, path: Path, module: nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        self._path, self._module, self._optimisers, self._saved = path, module, optimisers, time.monotonic()
        self.curve: Curve = []
        self.tensors: dict[str, Tensor] = {}
        if path.exists():
            try:
                self._restore()
            except DAMAGE as error:
                raise RegraspError(f"{path}: is damaged. Delete it to begin again.") from error

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved >= SAVE_EVERY_S

    @property
    def step(self) -> int:
        return int(self.curve[-1]["step"]) if self.curve else 0

    def extend(self, rows: Mapping[str, Tensor]) -> None:
        self.tensors |= {name: torch.cat([self.tensors.get(name, own[:0]), own]) for name, own in rows.items()}

    def save(self) -> None:
        groups: dict[str, Mapping[str, Tensor]] = {"module": self._module.state_dict(), "other": self.tensors}
        for number, optimiser in enumerate(self._optimisers):
            groups |= {f"{number}-{index}": own for index, own in optimiser.state_dict()["state"].items()}
        tensors = {f"{group}/{name}": value for group, own in groups.items() for name, value in own.items()}
        write_file(self._path, save(on_cpu(tensors), {"curve": json.dumps(self.curve)}), overwrite=True)
        self._saved = time.monotonic()

    def _restore(self) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with safe_open(self._path, "pt") as saved:
            self.curve = json.loads(saved.metadata()["curve"])
            for group, _, name in (key.partition("/") for key in list(saved.keys())):
                groups[group][name] = saved.get_tensor(f"{group}/{name}").clone()
        self._module.load_state_dict(groups["module"])
        self.tensors = {name: own.to(next(self._module.parameters()).device) for name, own in groups["other"].items()}
        for number, optimiser in enumerate(self._optimisers):
            state = {int(key.partition("-")[2]): own for key, own in groups.items() if key.startswith(f"{number}-")}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})


def fit(
    learner: Learner, data: Experience, seed: int, path: Path, show: Callable[[Curve], None], progress: Progress
) -> Curve:
    """`path` is for the checkpoint, and `show` is given the curve whenever that is saved."""
    settings, trained = learner.settings, [own for own in learner.parameters() if own.requires_grad]
    optimiser = torch.optim.AdamW(trained, settings.rate, weight_decay=settings.decay, fused=True)
    checkpoint, stride = Checkpoint(path, learner, [optimiser]), min(max(settings.steps // _CURVE_LENGTH, 1), 500)
    for first in range(checkpoint.step, settings.steps, stride):
        steps, totals = range(first, min(first + stride, settings.steps)), dict[str, Tensor]()
        with seeded(seed, first):
            for step in steps:
                done = step / settings.steps
                optimiser.param_groups[0]["lr"] = settings.rate * min(20 * (done + 1 / settings.steps), 1 - done)
                losses = learner.losses(data)
                optimiser.zero_grad()
                torch.stack(list(losses.values())).sum().backward()
                optimiser.step()
                for name, loss in losses.items():
                    totals[name] = totals.get(name, 0) + loss.detach()
        means = {name: total.item() / len(steps) for name, total in totals.items()}
        checkpoint.curve.append({"step": steps.stop, **finite(means)})
        if checkpoint.is_due:
            checkpoint.save()
            show(checkpoint.curve)
        progress("Training", steps.stop, settings.steps)
    return checkpoint.curve


def finite(losses: Mapping[str, float]) -> dict[str, float]:
    if not all(abs(loss) < 1e30 for loss in losses.values()):
        raise RegraspError("training has diverged. Begin again in a new folder, with a lower rate or smaller rewards.")
    return {name: float(f"{loss:.5g}") for name, loss in losses.items()}

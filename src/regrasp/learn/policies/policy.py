"""A trained policy: its folder, and acting on observations."""

import json
import os
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from regrasp.capture.samples import as_streams
from regrasp.files.single import write_file
from regrasp.learn.encoders import Array, FrameEncoder, FrameSpec, TextEncoder, choose_device
from regrasp.learn.live import as_rgb
from regrasp.learn.policies.cloning import Cloning, Recap
from regrasp.learn.policies.executor import Executor
from regrasp.learn.policies.hindsight import GoalCloning, LatentPlans
from regrasp.learn.policies.iql import Iql
from regrasp.learn.policies.learner import Learner, Moment
from regrasp.learn.policies.senses import Layout, Senses
from regrasp.learn.policies.settings import Settings, changed
from regrasp.learn.pretrained import citation
from regrasp.learn.reward_model import BAD_CARD, WEIGHTS_FILE
from regrasp.model.errors import RegraspError
from regrasp.model.wording import some_of

FORMAT = 1
CARD_FILE = "policy.json"
LEARNERS: Mapping[str, type[Learner]] = {
    "bc": Cloning,
    "recap": Recap,
    "iql": Iql,
    "gcbc": GoalCloning,
    "lmp": LatentPlans,
    "executor": Executor,
}


class Networks(nn.Module):
    """All that a policy's weights file holds."""

    def __init__(self, senses: Senses, method: str, settings: Settings) -> None:
        super().__init__()
        self.senses, self.learner = senses, LEARNERS[method](senses.layout.shape, settings)

    def save(self, folder: Path, card: Mapping[str, Any]) -> None:
        """The card comes last, so a folder that has one is whole."""
        encoders = {key: card[key] for key in ("frame_encoder", "text_encoder") if card.get(key)}
        card = {**card, **{key: own | citation(own["source"], own["sha256"]) for key, own in encoders.items()}}
        write_file(folder / WEIGHTS_FILE, save(on_cpu(self.state_dict())), overwrite=True)
        write_file(folder / CARD_FILE, (json.dumps(card, indent=1) + "\n").encode(), overwrite=True)


def on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def read_card(folder: Path) -> dict[str, Any]:
    if not (folder / CARD_FILE).is_file():
        raise RegraspError(f"{folder}: has no {CARD_FILE}. Name a folder that `regrasp policy train` has finished.")
    try:
        card = dict(json.loads((folder / CARD_FILE).read_bytes()))
        if card["format"] > FORMAT:
            raise RegraspError(f"{folder}: was written by {card['written_by']}, in a newer format. Upgrade Regrasp.")
    except BAD_CARD as error:
        raise _damaged(folder, error) from error
    return card


class Policy:
    """Call `reset` before each attempt and after each takeover, and `act` at every tick.

    Args:
        model: A folder that `regrasp policy train` or `finetune` wrote.
        instruction: It may be left out if the policy knows only one task.
    """

    def __init__(self, model: str | os.PathLike[str], instruction: str | None = None, *, device: str | None = None):
        folder, self._device = Path(model).expanduser(), choose_device(device)
        self._card = card = read_card(folder)
        try:
            self._layout, settings = Layout(**card["layout"]), changed(Settings(), card["settings"])
            with torch.random.fork_rng(devices=[]):
                self._networks = Networks(Senses(self._layout), card["method"], settings)
            self._networks.load_state_dict(load_file(folder / WEIGHTS_FILE))
            seen, said, self.name, self._tasks = card["frame_encoder"], card["text_encoder"], card["run"], card["tasks"]
            self.fps = float(card["fps"])
            self._frames = seen and FrameEncoder(
                seen["source"], FrameSpec(**seen["spec"]), sha256=seen["sha256"], device=device
            )
            self._texts = said and TextEncoder(said["source"], sha256=said["sha256"])
        except BAD_CARD as error:
            raise _damaged(folder, error) from error
        self._networks.to(self._device).eval()
        self._decide: Callable[[Moment], Tensor] = self._networks.learner.decide
        self._queue: deque[Array] = deque()
        self._said: Tensor | None = None if self._texts else torch.zeros(1, 0, device=self._device)
        self._goal: Tensor | None = None
        self.instruction: str | None = None
        self.reset(instruction)

    @property
    def inputs(self) -> list[str]:
        """The streams that an observation must have."""
        return [*self._layout.streams, *self._layout.cameras]

    @property
    def needs_goal(self) -> bool:
        return self._networks.learner.needs_goal

    def reset(self, instruction: str | None = None, *, goal: Any = None) -> None:
        """Drop what is left of the chunk. `goal` is an observation of the finished task. Both stay until replaced."""
        if instruction and instruction != self.instruction:
            self.instruction = instruction
            if self._texts:
                self._said = self._networks.senses.said(self._texts.embed([instruction]))
        if goal is not None:
            self._goal = self._sense(goal)
        self._queue.clear()
        self._step = 0

    @torch.inference_mode()
    def act(self, observation: Any) -> Array:
        """The next action. `observation` is as `Recorder.step` takes it, and is looked at when a chunk begins."""
        if not self._queue:
            if self._said is None:
                raise RegraspError(f"{self.name}: knows several tasks ({some_of(self._tasks)}). Give an instruction.")
            if self.needs_goal and self._goal is None:
                raise RegraspError(
                    f"{self.name}: needs a goal, an observation of the finished task. Give reset(goal=...), or have "
                    'the environment put one in info["goal"] at reset.'
                )
            learner, seen = self._networks.learner, self._sense(observation)
            points = self._decide(Moment(seen, self._said, seen if self._goal is None else self._goal, self._step))
            self._queue.extend(
                self._networks.senses.commands(learner.chunks.actions(points)[0])[: learner.settings.execute]
            )
        self._step += 1
        return self._queue.popleft()

    def _sense(self, observation: Any) -> Tensor:
        streams, layout = as_streams(observation), self._layout
        if lacking := [name for name in self.inputs if name not in streams]:
            raise RegraspError(
                f"{self.name}: needs {some_of(lacking)}, and the observation has {some_of(streams, 8) or 'nothing'}. "
                "Use the robot that it was trained on, or train it with --input for the streams that there are."
            )
        parts = [np.zeros(0, np.float32)]
        for name, width in layout.streams.items():
            parts.append(np.asarray(streams[name], np.float32).reshape(-1))
            if len(parts[-1]) != width or not np.isfinite(parts[-1]).all():
                raise RegraspError(
                    f"{name}: is {np.array2string(parts[-1], threshold=8)}. Give {width} finite numbers."
                )
        columns = torch.from_numpy(np.concatenate(parts))[None].to(self._device)
        if self._frames:
            embeddings = self._frames.embed([as_rgb(name, streams[name]) for name in layout.cameras])
            columns = torch.cat([self._networks.senses.sight(embeddings[None]), columns], 1)
        return self._networks.senses.seen(columns)


def _damaged(folder: Path, error: Exception) -> RegraspError:
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
    return RegraspError(f"{folder}: is damaged ({cause}). Copy it again, or train again.")

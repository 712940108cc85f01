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
from regrasp.learn.cards import WEIGHTS_FILE, explaining_damage, open_frame_encoder, open_text_encoder, read_card
from regrasp.learn.encoders import Array, choose_device
from regrasp.learn.live import as_rgb
from regrasp.learn.policies.learner import Learner, PolicyInput
from regrasp.learn.policies.preprocessor import Layout, Preprocessor
from regrasp.learn.policies.registry import find_learner
from regrasp.learn.policies.settings import PolicySettings, changed
from regrasp.learn.pretrained import citation
from regrasp.learn.results import PolicyCard
from regrasp.model.errors import RegraspError
from regrasp.model.wording import some_of

CARD_FILE = "policy.json"


class PolicyNetworks(nn.Module):
    """All that a policy's weights file holds. `senses` is the preprocessor, under its name in that file."""

    def __init__(self, preprocessor: Preprocessor, learner: type[Learner], settings: PolicySettings) -> None:
        super().__init__()
        self.senses, self.learner = preprocessor, learner(preprocessor.layout.dims, settings)

    def save(self, folder: Path, card: PolicyCard) -> None:
        """The card comes last, so a folder that has one is whole."""
        for encoder in filter(None, (card["frame_encoder"], card["text_encoder"])):  # An older card may have a path.
            encoder["source"] = citation(encoder["source"], encoder["sha256"])
        write_file(folder / WEIGHTS_FILE, save(on_cpu(self.state_dict())), overwrite=True)
        write_file(folder / CARD_FILE, (json.dumps(card, indent=1) + "\n").encode(), overwrite=True)


def on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def read_policy_card(folder: Path) -> PolicyCard:
    return read_card(folder / CARD_FILE, PolicyCard, "regrasp policy train")


class Policy:
    """Call `reset` before each attempt and after each takeover, and `act` at every tick.

    Args:
        model: A folder that `regrasp policy train` or `finetune` wrote.
        instruction: It may be left out if the policy knows only one task.
    """

    def __init__(self, model: str | os.PathLike[str], instruction: str | None = None, *, device: str | None = None):
        folder, self._device = Path(model).expanduser(), choose_device(device)
        card = read_policy_card(folder)
        with explaining_damage(folder):
            self._layout, settings = Layout.from_json(card["layout"]), changed(PolicySettings(), card["settings"])
            learner = find_learner(card["method"], f"{folder}: needs the package that adds the method")
            with torch.random.fork_rng(devices=[]):
                self._networks = PolicyNetworks(Preprocessor(self._layout), learner, settings)
            self._networks.load_state_dict(load_file(folder / WEIGHTS_FILE))
            self.name, self._tasks, self.fps = card["run"], card["tasks"], float(card["fps"])
            self._frames = card["frame_encoder"] and open_frame_encoder(card["frame_encoder"], device)
            self._texts = card["text_encoder"] and open_text_encoder(card["text_encoder"])
        self._networks.to(self._device).eval()
        self._predict: Callable[[PolicyInput], Tensor] = self._networks.learner.predict
        self._queue: deque[Array] = deque()
        self._instruction: Tensor | None = None if self._texts else torch.zeros(1, 0, device=self._device)
        self._goal: Tensor | None = None
        self._last_seen: tuple[list[Array], Tensor] | None = None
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
                self._instruction = self._networks.senses.instruction(self._texts.embed([instruction]))
        if goal is not None:
            self._goal = self._preprocess(goal)
        self._queue.clear()
        self._step = 0

    @torch.inference_mode()
    def act(self, observation: Any) -> Array:
        """The next action. `observation` is as `Recorder.step` takes it, and is looked at when a chunk begins."""
        if not self._queue:
            if self._instruction is None:
                raise RegraspError(f"{self.name}: knows several tasks ({some_of(self._tasks)}). Give an instruction.")
            if self.needs_goal and self._goal is None:
                raise RegraspError(
                    f"{self.name}: needs a goal, an observation of the finished task. Give reset(goal=...), or have "
                    'the environment put one in info["goal"] at reset.'
                )
            learner, features = self._networks.learner, self._preprocess(observation)
            knots = self._predict(
                PolicyInput(features, self._instruction, features if self._goal is None else self._goal, self._step)
            )
            self._queue.extend(
                self._networks.senses.commands(learner.chunks.actions(knots)[0])[: learner.settings.execute]
            )
        self._step += 1
        return self._queue.popleft()

    def _preprocess(self, observation: Any) -> Tensor:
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
            pictures = [as_rgb(name, streams[name]) for name in layout.cameras]
            # A slow camera shows several chunks the same picture, and embedding is most of the cost of acting.
            if self._last_seen is None or not all(map(np.array_equal, pictures, self._last_seen[0])):
                features = self._networks.senses.image_features(self._frames.embed(pictures)[None])
                self._last_seen = [one.copy() for one in pictures], features
            columns = torch.cat([self._last_seen[1], columns], 1)
        return self._networks.senses.observation(columns)

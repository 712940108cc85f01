"""A trained reward model: its folder, and scoring videos under an instruction.

The folder has `model.safetensors`, a card in `README.md`, and `reward.json` with the format's version, the release, the
episodes, and the encoders' sources and hashes. Other encoder weights are refused. An encoder from a local folder is
named without its path, which the machine that trained the model remembers. On another machine, put that folder in the
working folder, or write its path as the `source`. One of the cameras may be missing later.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from safetensors.torch import load_file, save
from torch import Tensor

from regrasp.learn.calibration import Calibration
from regrasp.learn.cards import WEIGHTS_FILE, explaining_damage, open_frame_encoder, open_text_encoder, read_card
from regrasp.learn.clips import history
from regrasp.learn.detector import Detector
from regrasp.learn.encoders import Array, FrameEncoder, TextEncoder, choose_device
from regrasp.learn.ensemble import Ensemble
from regrasp.learn.results import Citations, RewardCard
from regrasp.learn.reward_format1 import SUCCESSOR, Format1Networks
from regrasp.learn.scores import Scores
from regrasp.learn.settings import Sizes
from regrasp.model.errors import RegraspError
from regrasp.model.wording import some_of

CARD_FILE, FORMAT = "reward.json", 2
FITS = 0.25
"""Below this, a video does not show its instruction."""


@dataclass(frozen=True)
class TrainedTask:
    """An instruction that a model was trained on, with its demonstrations' median length and number of stages.

    Attributes:
        calibration: That of its detector, if it has one.
    """

    task: str
    duration_s: float | None
    stages: int
    calibration: Mapping[str, float] | None = None


@dataclass(eq=False)
class RewardModel:
    """`card` is the JSON that is saved beside the weights.

    Attributes:
        ends: By task, the embeddings of some demonstrations' last frames. Only the rule of nearness uses them.
    """

    networks: Ensemble | Format1Networks
    card: RewardCard
    frames: FrameEncoder
    texts: TextEncoder
    ends: Mapping[str, Array]

    def __post_init__(self) -> None:
        self.cameras: list[str] = list(self.card["cameras"])
        self.tasks = {entry["task"]: TrainedTask(**entry) for entry in self.card["tasks"]}

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str | None = None) -> "RewardModel":
        path, place = Path(folder).expanduser(), choose_device(device)
        card = read_card(path / CARD_FILE, RewardCard, "regrasp reward train", FORMAT)
        with explaining_damage(path):
            frames, texts = open_frame_encoder(card["frame_encoder"], device), open_text_encoder(card["text_encoder"])
            weights = {name: one.float() for name, one in load_file(path / WEIGHTS_FILE, str(place)).items()}
            sizes, members, cameras = Sizes(**card["sizes"]), int(card["training"]["members"]), len(card["cameras"])
            if card["format"] == 1:
                line = card["calibration"]
                return cls(
                    Format1Networks(weights, sizes, members, line["slope"], line["shift"]), card, frames, texts, {}
                )
            networks = Ensemble(sizes, members, cameras, len(card["tasks"]), frames, card["text_encoder"]["width"])
            networks.to(place).eval().load_state_dict({name: weights[name] for name in networks.state_dict()})
            ends = {}
            for number, task in enumerate(TrainedTask(**entry) for entry in card["tasks"]):
                if task.calibration:
                    name, calibration = f"detectors.{number}", Calibration(**task.calibration)
                    detector = Detector.from_tensors(weights, name, cameras, calibration)
                    networks.detectors[number] = detector, weights[f"{name}.wordings"]
                    ends[task.task] = weights[f"{name}.ends"].cpu().numpy()
            return cls(networks, card, frames, texts, ends)

    def save(self, folder: Path, **citations: Unpack[Citations]) -> None:
        assert isinstance(self.networks, Ensemble)
        self.card, weights, tasks = {**self.card, **citations}, self.networks.state_dict(), list(self.tasks)
        for number, (detector, wordings) in self.networks.detectors.items():
            name, ends = f"detectors.{number}", self.networks.tensor(self.ends[tasks[number]])
            own = detector.tensors(name) | {f"{name}.wordings": wordings, f"{name}.ends": ends}
            weights |= {key: one.half() if one.ndim > 1 else one for key, one in own.items()}
        (folder / WEIGHTS_FILE).write_bytes(save({name: one.cpu().contiguous() for name, one in weights.items()}))
        (folder / CARD_FILE).write_text(json.dumps(self.card, indent=1) + "\n", "utf-8")

    def notes_on(self, instructions: Iterable[str]) -> list[str]:
        """Why it decides no outcome under some of these, if so."""
        if self.card["format"] == 1:
            return [SUCCESSOR.format(release=self.card["release"]["name"])]
        blind = [
            repr(one) for one in sorted(instructions) if not self.networks.detector_for(self.texts.embed([one])[0])
        ]
        remedy = "Train one on two successes or more of each, or name a wording of a known task in --wordings."
        return [f"The reward model decides no outcome for {some_of(blind)}. {remedy}"] if blind else []

    def refuse_unless_it_judges(self, instruction: str) -> None:
        if notes := self.notes_on([instruction]):
            raise RegraspError(f"the model cannot judge this task's success. {notes[0]}")

    def score(self, embeddings: Array, instruction: str) -> Scores:
        """Each frame is judged with the video up to it."""
        return self.read(self.networks.reduce(embeddings, embeddings[0]), instruction, embeddings)

    def read(
        self, frames: Tensor, instruction: str, newest: Array | None = None, clips: Sequence[Array] | None = None
    ) -> Scores:
        """Scores reduced frames, or the last of each of `clips`. Without their embeddings, no detector takes part."""
        clips = [history(length + 1) for length in range(len(frames))] if clips is None else clips
        scores = self.networks.read(frames, clips, self.texts.embed([instruction])[0], newest)
        stages = self.tasks[instruction].stages if instruction in self.tasks else 0
        return replace(scores, stages=scores.stages[:, :stages])

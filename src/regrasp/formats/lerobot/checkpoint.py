"""What a checkpoint of `lerobot-train` says of the data that it learned from."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regrasp.align.naming import STATE
from regrasp.files.damage import damaged
from regrasp.files.local import LocalFile
from regrasp.formats.documents import as_float, as_int, as_object, as_text, read_object
from regrasp.formats.lerobot import layout
from regrasp.model.moments import Stats

TRAIN_CONFIG = "train_config.json"
_INSIDE = ("", "pretrained_model", "last/pretrained_model", "checkpoints/last/pretrained_model")


@dataclass(frozen=True)
class TrainConfig:
    """`folder` holds it and the weights. `start` is the model that it went on from; the rest is `--dataset.*`."""

    folder: Path
    repo_id: str
    root: str | None
    revision: str | None
    subfolder: str
    is_bucket: bool
    episodes: Sequence[int] | None
    exclude_episodes: Sequence[int]
    eval_split: float
    start: str | None

    def chosen(self, tasks: Sequence[str]) -> list[int]:
        """The episodes that gave gradients, from each one's first task. LeRobot evaluates on each task's last ones."""
        by_task, excluded = defaultdict(list), set(self.exclude_episodes)
        for number in range(len(tasks)) if self.episodes is None else self.episodes:
            if 0 <= number < len(tasks) and number not in excluded:
                by_task[tasks[number]].append(number)
        return sorted(n for own in by_task.values() for n in own[: len(own) - math.ceil(len(own) * self.eval_split)])

    def places(self) -> Iterator[str]:
        """Where its dataset may be, the likeliest first. Nothing is downloaded for that."""
        if self.root and "://" in self.root:
            yield self.root
        elif self.is_bucket:
            yield f"hf://buckets/{self.repo_id}/{self.subfolder}"
        else:
            folders = (folder / self.subfolder for folder in self._folders())
            yield from dict.fromkeys(str(folder.resolve()) for folder in folders if (folder / layout.INFO).is_file())

    def fits(self, stats: Mapping[str, Stats] | None) -> bool:
        """Whether a dataset has the mean state that the policy normalises by; also if either has none."""
        from safetensors import SafetensorError, safe_open

        declared = np.ravel((stats or {}).get(STATE, {}).get("mean", ())).astype(np.float64)
        for path in self.folder.glob("policy_preprocessor_step_*_normalizer_processor.safetensors"):
            try:
                with safe_open(path, "numpy") as tensors:
                    saved = tensors.get_tensor(key) if (key := f"{STATE}.mean") in tensors.keys() else None  # noqa: SIM118
            except SafetensorError as error:
                raise damaged(LocalFile.at(path), f"it is no safetensors file ({error})") from error
            if saved is not None and len(declared):  # Some policies pad it.
                own = saved.ravel()[: len(declared)]
                return len(own) == len(declared) and np.allclose(own, declared, rtol=1e-5, atol=1e-7, equal_nan=True)
        return True

    def _folders(self) -> Iterator[Path]:
        if self.root:  # If it is relative, then to the folder that training ran in, which outputs/ is usually below.
            yield from (base / Path(self.root).expanduser() for base in (*self.folder.resolve().parents, Path()))
            return
        from huggingface_hub import constants, try_to_load_from_cache

        home = Path(os.environ.get("HF_LEROBOT_HOME") or Path(constants.HF_HOME, "lerobot")).expanduser()
        yield home / self.repo_id
        info = Path(self.subfolder, layout.INFO)
        for revision in [self.revision] if self.revision else ["v3.0", "v2.1", "main"]:
            cached = try_to_load_from_cache(self.repo_id, info.as_posix(), home / "hub", revision, "dataset")
            if isinstance(cached, str):
                yield Path(cached).parents[len(info.parts) - 1]


def read_train_config(checkpoint: str | os.PathLike[str]) -> TrainConfig | None:
    """From the weights, their folder, a step's folder or the run's. `None` for any other kind of checkpoint."""
    given = Path(checkpoint).expanduser()
    folders = [given.parent] if given.is_file() else [given / inside for inside in _INSIDE]
    folder = next((folder for folder in folders if (folder / TRAIN_CONFIG).is_file()), None)
    if folder is None or not os.fspath(checkpoint):
        return None
    document = read_object(LocalFile.at(folder / TRAIN_CONFIG))
    dataset = as_object(document.get("dataset"))
    if not isinstance(dataset.get("repo_id"), str):
        return None
    start = None if document.get("resume") else as_object(document.get("policy")).get("pretrained_path")
    return TrainConfig(
        folder=folder,
        repo_id=dataset["repo_id"],
        root=as_text(dataset.get("root")) or None,
        revision=as_text(dataset.get("revision")) or None,
        subfolder=as_text(dataset.get("subfolder")),
        is_bucket=dataset.get("repo_type") == "bucket",
        episodes=_numbers(dataset.get("episodes")),
        exclude_episodes=_numbers(dataset.get("exclude_episodes")) or (),
        eval_split=as_float(dataset.get("eval_split")) or 0,
        start=as_text(start) or None,
    )


def _numbers(listed: object) -> list[int] | None:
    return [number for number in map(as_int, listed) if number is not None] if isinstance(listed, list) else None

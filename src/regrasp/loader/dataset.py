"""Frames as a PyTorch dataset, with the items that LeRobot gives."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from regrasp.loader.meta import Meta
from regrasp.loader.pictures import PictureReader, is_depth
from regrasp.loader.sampler import FrameSampler
from regrasp.loader.table import TASK, Array, FrameTable
from regrasp.model.errors import MissingExtraError, RegraspError
from regrasp.model.stream import StreamSpec
from regrasp.model.wording import suggestion

try:
    import torch
    from torch.utils.data import Dataset
except ImportError as error:
    raise MissingExtraError("The training loader", "loader") from error

Windows = Mapping[str, Sequence[float]]
_TOLERANCE_S = 1e-4


class TrainingSet(Dataset[dict[str, Any]]):
    """Made by `regrasp.load_dataset`."""

    def __init__(
        self,
        table: FrameTable,
        specs: Mapping[str, StreamSpec],
        meta: Meta,
        *,
        return_uint8: bool,
        image_transforms: Callable[[Any], Any] | None,
    ) -> None:
        self.table, self._specs, self.meta = table, specs, meta
        self._return_uint8, self.image_transforms = return_uint8, image_transforms
        self.fps, self.features = meta.fps, meta.features
        self.num_frames, self.num_episodes = meta.total_frames, meta.total_episodes
        self._steps: dict[str, Array] = {}
        self._readers: dict[int, PictureReader] = {}

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.item(index, self._specs)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": {}}

    def with_windows(self, delta_timestamps: Windows | None) -> Self:
        """The same frames, with each named stream at these offsets in seconds, and its `NAME_is_pad`."""
        other = copy.copy(self)
        other._steps = {name: self._as_steps(name, offsets) for name, offsets in (delta_timestamps or {}).items()}
        return other

    def sampler(
        self, *, seed: int = 0, rank: int | None = None, world_size: int | None = None, drop_last_frames: int = 0
    ) -> FrameSampler:
        """Shuffles by the sources' weights. By default the rank is that of `torch.distributed`."""
        counts = (np.diff(self.table.starts) - max(drop_last_frames, 0)).clip(0)
        return FrameSampler(counts, self.table.starts[:-1], self.table.weights, seed, *ranks(rank, world_size))

    def transitions(self, *, steps: int = 1, discount: float = 0.99) -> "Dataset[dict[str, Any]]":
        """Items with `state`, `action`, `reward`, `next_state`, `done`, `truncated` and `discount`."""
        from regrasp.loader.transitions import Transitions

        return Transitions(self, steps, discount)

    def item(self, index: int, names: Iterable[str]) -> dict[str, Any]:
        table, row = self.table, range(len(self))[operator.index(index)]
        episode = table.episode_of(row)
        first, stop = table.starts[episode : episode + 2].tolist()
        item: dict[str, Any] = {}
        for name in names:
            spec, steps = self._specs[name], self._steps.get(name)
            rows = np.array([row])
            if steps is not None:
                rows = (row + steps).clip(first, stop - 1)
                item[f"{name}_is_pad"] = torch.from_numpy(rows != row + steps)
            if spec.is_camera:
                pictures = self._pictures(spec, episode, rows)
                # LeRobot drops the time axis of a video's window of one frame, but not an image's.
                is_single = steps is None or (len(steps) == 1 and spec.dtype == "video")
                item[name] = self._transformed(spec, pictures[0] if is_single else pictures)
            elif spec.is_numeric:
                values = torch.from_numpy(table[name][rows])
                item[name] = values[0] if steps is None else values
            else:
                item[name] = table.words[name][table[name][row]]
        task = int(table[TASK][row])
        counters = {"frame_index": row - first, "episode_index": episode, "index": row, "task_index": task}
        item["timestamp"] = torch.from_numpy(np.array((row - first) / self.fps, np.float32))
        item |= {name: torch.from_numpy(np.array(value, np.int64)) for name, value in counters.items()}
        return item | {TASK: table.words[TASK][task]}

    def _pictures(self, spec: StreamSpec, episode: int, rows: Array) -> torch.Tensor:
        if (process := os.getpid()) not in self._readers:  # A forked worker must not share its parent's decoders.
            self._readers[process] = PictureReader(self.table)
        return torch.from_numpy(self._readers[process].read(spec, episode, rows))

    def _transformed(self, spec: StreamSpec, pictures: torch.Tensor) -> Any:
        if is_depth(spec):
            return pictures
        pictures = pictures if self._return_uint8 else pictures.float().div_(255)
        return self.image_transforms(pictures) if self.image_transforms else pictures

    def _as_steps(self, name: str, offsets: Sequence[float]) -> Array:
        known = [name for name, spec in self._specs.items() if spec.is_camera or spec.is_numeric]
        if name not in known:
            raise RegraspError(f"delta_timestamps names {name!r}, which is no stream here. {suggestion(name, known)}")
        frames = np.asarray(offsets, np.float64).reshape(-1) * self.fps
        if not len(frames) or not np.all(np.abs(frames - np.rint(frames)) <= _TOLERANCE_S * self.fps):
            raise RegraspError(f"delta_timestamps of {name} must be one or more multiples of 1/{self.fps:g} s.")
        return np.rint(frames).astype(np.int64)


def ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    is_spread = torch.distributed.is_available() and torch.distributed.is_initialized()
    own, size = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if is_spread else (0, 1)
    return own if rank is None else rank, size if world_size is None else world_size

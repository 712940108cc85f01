"""Frames as a PyTorch dataset, with the items that LeRobot gives.

They have the same keys, shapes and types, with windows clamped to the episode and flagged in `NAME_is_pad`, and depth
in millimetres. Language columns are left out. A held-out part has the training part's `stats`, and those of cameras
come from 200 frames.

Opening reads every episode's signals, and keeps them in a temporary folder, which the next loader removes after a kill.
It indexes a plain source's videos without decoding them, and a release's when they are first needed. A plain source's
videos are hashed only for `prepared`, to match them with a store, or when `meta.episodes["regrasp_id"]` is first read.
"""

import copy
import operator
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from regrasp.loader.batches import Batches, Order
from regrasp.loader.meta import Meta
from regrasp.loader.pictures import PictureReader
from regrasp.loader.table import TASK, Array
from regrasp.model.errors import MissingExtraError, RegraspError
from regrasp.model.wording import suggestion

try:
    import torch
    from torch.utils.data import Dataset, default_collate, get_worker_info

    from regrasp.loader.collating import WorkerItem
    from regrasp.loader.sampler import FrameSampler, ranks
    from regrasp.loader.transitions import Transitions
except ImportError as error:
    raise MissingExtraError("The training loader", "loader") from error

Windows = Mapping[str, Sequence[float]]
_TOLERANCE_S = 1e-4


class TrainingSet(Dataset[dict[str, Any]]):
    """Made by `regrasp.load_dataset`."""

    episodes = absolute_to_relative_idx = None  # To LeRobot's trainer, that says that no subset was chosen.

    def __init__(
        self,
        meta: Meta,
        *,
        return_uint8: bool,
        image_transforms: Callable[[Any], Any] | None,
    ) -> None:
        self.table, self._specs, self.meta = meta.table, meta.specs, meta
        self._return_uint8, self.image_transforms = return_uint8, image_transforms
        self.fps, self.features = meta.fps, meta.features
        self.num_frames, self.num_episodes = meta.total_frames, meta.total_episodes
        self._steps: dict[str, Array] = {}
        self._colour_cameras = {*meta.camera_keys} - {*meta.depth_keys}
        self._own = threading.local()
        self.with_failures: Callable[[], TrainingSet] | None = None

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.item(index, self._specs)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """A `DataLoader` asks for a whole batch this way."""
        items = self._items(indices, self._specs)
        is_sent = get_worker_info() is not None and threading.current_thread() is threading.main_thread()
        return list(map(WorkerItem, items)) if is_sent else items

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_own": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _own=threading.local())

    def with_windows(self, delta_timestamps: Windows | None) -> Self:
        """The same frames, with each named stream at these offsets in seconds, and its `NAME_is_pad`."""
        if not isinstance(delta_timestamps, Mapping | None):
            raise RegraspError('delta_timestamps has offsets by stream, as in {"action": [0, 0.1]}.')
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
        """Items with `state`, `action`, `reward`, `next_state`, `done`, `truncated` and `discount`.

        They include the failures that a source's frames leave out unless a `purpose` is given.
        """
        frames = self
        if self.with_failures:
            frames = self.with_failures()
            frames._steps = self._steps
        return Transitions(frames.meta, frames.item, steps, discount)

    def batches(
        self, batch_size: int, *, sampler: Order | None = None, workers: int = 4, drop_last: bool = False
    ) -> Batches:
        """What a `DataLoader` would give, from threads, which need not copy batches between processes."""
        return Batches(self._batch, self.sampler() if sampler is None else sampler, batch_size, workers, drop_last)

    def item(self, index: int, names: Iterable[str]) -> dict[str, Any]:
        return self._items([index], names)[0]

    def _items(self, indices: Sequence[int], names: Iterable[str]) -> list[dict[str, Any]]:
        columns = self._columns(indices, names)
        for name in columns.keys() & self._colour_cameras:
            pictures = self._scaled(columns[name])
            columns[name] = map(self.image_transforms, pictures) if self.image_transforms else pictures
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def _batch(self, indices: Sequence[int]) -> dict[str, Any]:
        batch = self._columns(indices, self._specs)
        for name in self._colour_cameras:
            pictures, change = self._scaled(batch[name]), self.image_transforms
            batch[name] = default_collate([change(own) for own in pictures]) if change else pictures
        return batch

    def _columns(self, indices: Sequence[int], names: Iterable[str]) -> dict[str, Any]:
        table, every = self.table, range(len(self))
        rows = np.array([every[operator.index(index)] for index in indices], np.int64)
        episodes = table.episodes_of(rows)
        firsts, lasts = table.starts[episodes], table.starts[episodes + 1] - 1
        found: dict[str, Any] = {}
        for name in names:
            spec, steps, window = self._specs[name], self._steps.get(name), rows[:, None]
            if steps is not None:
                window = (window + steps).clip(firsts[:, None], lasts[:, None])
                found[f"{name}_is_pad"] = window != rows[:, None] + steps
            if spec.is_camera or spec.is_numeric:
                values = self._reader().read(spec, episodes, window) if spec.is_camera else table[name][window]
                # LeRobot drops the time axis of a video's window of one frame, but not an image's.
                found[name] = values[:, 0] if steps is None or (len(steps), spec.dtype) == (1, "video") else values
            else:
                found[name] = [table.words[name][code] for code in table[name][rows].tolist()]
        found["timestamp"] = ((rows - firsts) / self.fps).astype(np.float32)
        found |= {"frame_index": rows - firsts, "episode_index": episodes, "index": rows}
        found |= {"task_index": table[TASK][rows], TASK: [table.words[TASK][code] for code in table[TASK][rows]]}
        return {name: own if isinstance(own, list) else torch.from_numpy(own) for name, own in found.items()}

    def _reader(self) -> PictureReader:
        if getattr(self._own, "process", None) != os.getpid():  # A forked worker must not share its parent's decoders.
            self._own.process, self._own.reader = os.getpid(), PictureReader(self.table)
        return cast(PictureReader, self._own.reader)

    def _scaled(self, pictures: torch.Tensor) -> torch.Tensor:
        return pictures if self._return_uint8 else pictures.float().div_(255)

    def _as_steps(self, name: str, offsets: Sequence[float]) -> Array:
        known = [name for name, spec in self._specs.items() if spec.is_camera or spec.is_numeric]
        if name not in known:
            raise RegraspError(f"delta_timestamps names {name!r}, which is no stream here. {suggestion(name, known)}")
        try:
            frames = np.asarray(offsets, np.float64).reshape(-1) * self.fps
        except (ValueError, TypeError):
            frames = np.zeros(0)
        if not len(frames) or not np.all(np.abs(frames - np.rint(frames)) <= _TOLERANCE_S * self.fps):
            raise RegraspError(f"delta_timestamps of {name} must be one or more multiples of 1/{self.fps:g} s.")
        return np.rint(frames).astype(np.int64)

"""A training set in the form that lerobot's `register_dataset_reader` asks for. It imports nothing of lerobot."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from regrasp.engine.pool import Pool
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.sarm import write_progress_of
from regrasp.formats.lerobot.target import Target
from regrasp.formats.lerobot.write_metadata import ListedRow, WrittenDataset, write_json, write_metadata
from regrasp.loader.dataset import TrainingSet, Windows
from regrasp.loader.meta import Meta
from regrasp.loader.table import TASK
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.recovery.learned import PROGRESS_COLUMN

STORAGE_FORMAT = "regrasp"


class FrameReader:
    """Like lerobot's `BaseDatasetReader`: an index counts the frames of the chosen `episodes`, in stored order."""

    def __init__(
        self,
        meta: Meta,
        episodes: Sequence[int] | None,
        delta_timestamps: Windows | None,
        image_transforms: Callable[[Any], Any] | None,
        return_uint8: bool,
    ) -> None:
        frames = TrainingSet(meta, return_uint8=return_uint8, image_transforms=image_transforms)
        self._frames, every = frames.with_windows(delta_timestamps), range(meta.total_episodes)
        self.episodes = None if episodes is None else [number for number in episodes if number in every]
        chosen = np.unique(every if self.episodes is None else self.episodes)
        if not len(chosen):
            raise RegraspError(f"--dataset.episodes: none is among the release's {len(every):,} training episodes.")
        starts = meta.table.starts
        self._starts, self._ends = starts[chosen], np.cumsum(starts[chosen + 1] - starts[chosen])
        self.num_frames, self.num_episodes = int(self._ends[-1]), len(chosen)
        self._languages = [name for name, spec in meta.specs.items() if spec.dtype == "language"]

    def __len__(self) -> int:
        return self.num_frames

    @property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        return None if self.episodes is None else {row: n for n, row in enumerate(self._rows(range(len(self))))}

    def get_item(self, index: int) -> dict[str, Any]:
        return self.get_items([index])[0]

    def get_items(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        items = self._frames.__getitems__(self._rows(indices)) if len(indices) else []
        for item in items:
            item.update({name: list(map(_decoded, json.loads(item[name]) or ())) for name in self._languages})
        return items

    def set_image_transforms(self, image_transforms: Callable[[Any], Any] | None) -> None:
        self._frames.image_transforms = image_transforms

    def clear_image_transforms(self) -> None:
        self.set_image_transforms(None)

    def _rows(self, indices: Sequence[int]) -> list[int]:
        places = np.array([range(len(self))[index] for index in indices])
        episodes = self._ends.searchsorted(places, "right")
        return list((self._starts[episodes] + places - np.append(0, self._ends)[episodes]).tolist())


def _decoded(row: dict[str, Any]) -> dict[str, Any]:
    calls = row.get("tool_calls")
    return {**row, "tool_calls": calls and list(map(json.loads, calls))}


def write_meta_folder(meta: Meta, target: Target, repo_id: str) -> Path:
    """All that lerobot reads from disk: `meta/`, and any progress. It goes when the frames do."""
    table, folder = meta.table, meta.table.scratch / "lerobot"
    rows = [
        ListedRow(
            [meta.tasks[code] for code in dict.fromkeys(table[TASK][start:stop].tolist())],
            stop - start,
            {"dataset_from_index": start, "dataset_to_index": stop},
            {"regrasp_id": episode},
        )
        for episode, (start, stop) in zip(table.ids, pairwise(table.starts.tolist()), strict=True)
    ]
    stats = {name: {key: values.tolist() for key, values in own.items()} for name, own in meta.stats.items()}
    written = WrittenDataset(target, rows, {TRAIN: range(len(rows))}, meta.tasks, stats, {})
    write_metadata(folder, written, (), None, None, Pool(1))
    info = json.loads((folder / layout.INFO).read_bytes())
    write_json(folder / layout.INFO, {**info, "storage_format": STORAGE_FORMAT})
    if PROGRESS_COLUMN in meta.specs:
        episodes = table.episodes_of(index := np.arange(len(table)))
        keys = {"index": index, "episode_index": episodes, "frame_index": index - table.starts[episodes]}
        write_progress_of(pa.table({**keys, "progress": table[PROGRESS_COLUMN]}), "progress", folder, repo_id)
    return folder

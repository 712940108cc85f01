"""What a training script asks of a dataset before it builds a policy, under LeRobot's names."""

import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.write_metadata import feature_of
from regrasp.formats.statistics import PixelCounts, ValuePool
from regrasp.loader.pictures import PictureReader, is_depth
from regrasp.loader.table import TASK, Array, FrameTable
from regrasp.model.moments import Stats
from regrasp.model.stream import StreamSpec

_PICTURES_SAMPLED = 200
_ROWS_AT_ONCE = 1 << 14


class Meta:
    """`training` gives the training part's, whose statistics a held-out part must use."""

    has_language_columns = False

    def __init__(
        self,
        table: FrameTable,
        specs: Mapping[str, StreamSpec],
        rate_hz: float,
        robot_type: str | None,
        training: Callable[[], "Meta"] | None,
    ) -> None:
        self.table, self.specs, self._training = table, specs, training
        self.fps = int(rate_hz) if float(rate_hz).is_integer() else rate_hz
        self.robot_type = robot_type
        self.total_frames, self.total_episodes = len(table), len(table.weights)
        self.tasks = table.words[TASK]
        self.features: dict[str, dict[str, Any]] = {
            name: feature_of(spec, None, self.fps, is_v3=True) | {"shape": spec.shape} for name, spec in specs.items()
        }
        self.features |= {name: {"dtype": k, "shape": (1,), "names": None} for name, k in layout.BOOKKEEPING.items()}
        self.camera_keys = [name for name, spec in specs.items() if spec.is_camera]
        self.depth_keys = [name for name in self.camera_keys if is_depth(specs[name])]
        self.episodes = {
            "regrasp_id": table.ids,
            "dataset_from_index": table.starts[:-1],
            "dataset_to_index": table.starts[1:],
            "length": np.diff(table.starts),
        }

    @cached_property
    def stats(self) -> dict[str, dict[str, Array]]:
        """Exact for numbers, and from evenly spaced frames for cameras."""
        if self._training:
            return self._training().stats
        found = {
            name: self._of_camera(spec) if spec.is_camera else self._of_numbers(spec)
            for name, spec in self.specs.items()
            if spec.is_camera or spec.is_numeric
        }
        return {name: {key: np.array(values) for key, values in own.items()} for name, own in found.items()}

    def _of_numbers(self, spec: StreamSpec) -> Stats:
        with tempfile.TemporaryDirectory(dir=self.table.scratch) as folder:
            pool = ValuePool(Path(folder, "values"), spec.shape)
            for start in range(0, len(self.table), _ROWS_AT_ONCE):
                pool.add(self.table[spec.name][start : start + _ROWS_AT_ONCE])
            return pool.describe()

    def _of_camera(self, spec: StreamSpec) -> Stats:
        table, reader = self.table, PictureReader(self.table)
        rows = np.unique(np.linspace(0, len(table) - 1, _PICTURES_SAMPLED).astype(int))
        sampled = (reader.read(spec, table.episodes_of(row), row[None])[0, 0] for row in rows[:, None])
        return PixelCounts.of(np.moveaxis(picture, 0, 2) for picture in sampled).describe()

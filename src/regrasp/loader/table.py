"""Every frame's numbers and words, in scratch files that worker processes map and share."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.loader.scratch import scratch_for, spilled
from regrasp.model.stream import VideoClip

Array = NDArray[Any]
TASK = "task"


@dataclass(frozen=True, slots=True)
class Footage:
    """One camera of one episode. `frames` is `None` if it lacks the camera; `prepared` has its decoded pictures."""

    frames: VideoClip | Sequence[bytes] | None
    prepared: str | None = None


@dataclass(frozen=True)
class EpisodeRows:
    """`samples` has, for each camera, the frame of its footage that each row shows."""

    id: str
    weight: float
    numbers: Mapping[str, Array]
    texts: Mapping[str, Sequence[str]]
    footage: Mapping[str, Footage]
    samples: Mapping[str, Array]


class FrameTable:
    """A column of text holds numbers into `words`; a camera's column holds frame numbers.

    Attributes:
        starts: The first row of each episode, and then the number of rows.
        cache_bytes: How much remote video the scratch folder may hold.
    """

    def __init__(self, episodes: Iterable[EpisodeRows], cache_bytes: int) -> None:
        self.cache_bytes = cache_bytes
        self.scratch = scratch_for(self)
        self.ids: list[str] = []
        self.footage: list[Mapping[str, Footage]] = []
        self._layouts: dict[str, tuple[Path, np.dtype[Any], tuple[int, ...]]] = {}
        self._mapped: dict[str, Array] = {}
        codes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        starts, weights = [0], []
        for episode in episodes:
            coded = {
                name: np.array([codes[name].setdefault(text, len(codes[name])) for text in texts], np.int64)
                for name, texts in episode.texts.items()
            }
            for name, values in {**episode.numbers, **episode.samples, **coded}.items():
                self._append(name, values)
            starts.append(starts[-1] + len(coded[TASK]))
            weights.append(episode.weight)
            self.ids.append(episode.id)
            self.footage.append({name: self._on_disk(own) for name, own in episode.footage.items()})
        self.starts, self.weights = np.array(starts), np.array(weights)
        self.words = {name: list(own) for name, own in codes.items()}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, name: str) -> Array:
        if name not in self._mapped:
            path, dtype, shape = self._layouts[name]
            self._mapped[name] = np.asarray(np.memmap(path, dtype, "r", shape=(len(self), *shape)))
        return self._mapped[name]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mapped": {}}

    def episodes_of(self, rows: Array) -> Array:
        return np.asarray(self.starts.searchsorted(rows, "right") - 1)

    def _on_disk(self, footage: Footage) -> Footage:
        return (
            replace(footage, frames=spilled(footage.frames, self.scratch / "pictures"))
            if isinstance(footage.frames, list | tuple)
            else footage
        )

    def _append(self, name: str, values: Array) -> None:
        if name not in self._layouts:
            self._layouts[name] = self.scratch / f"column-{len(self._layouts)}", values.dtype, values.shape[1:]
        with self._layouts[name][0].open("ab") as stream:
            stream.write(values.tobytes())

"""Every frame's numbers and words, in scratch files that worker processes map and share."""

from collections import UserList, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.files.scratch import ScratchFolder
from regrasp.model.stream import VideoClip
from regrasp.video.stills import LazyFrames

Array = NDArray[Any]
TASK = "task"


@dataclass(frozen=True, slots=True)
class Footage:
    """One camera of one episode. `frames` is `None` if it lacks the camera; `prepared` has its decoded pictures."""

    frames: VideoClip | Sequence[bytes] | None
    prepared: str | None = None


@dataclass(frozen=True)
class EpisodeRows:
    """`samples` has, for each camera, the frame of its footage that each row shows.

    `id` is a function where finding it would mean hashing the video.
    """

    id: str | Callable[[], str]
    weight: float
    numbers: Mapping[str, Array]
    texts: Mapping[str, Sequence[str]]
    footage: Mapping[str, Footage]
    samples: Mapping[str, Array]


class EpisodeIds(UserList[str]):
    """A list of IDs, which are found when it is first read."""

    def __init__(self, ids: Iterable[str | Callable[[], str]] = ()) -> None:
        self._ids = list(ids)

    @cached_property
    def data(self) -> list[str]:  # type: ignore[override]
        return [own if isinstance(own, str) else own() for own in self._ids]


class FrameTable:
    """A column of text holds numbers into `words`; a camera's column holds frame numbers.

    Attributes:
        starts: The first row of each episode, and then the number of rows.
        cache_bytes: How much remote video the scratch folder may hold.
    """

    def __init__(self, episodes: Iterable[EpisodeRows], cache_bytes: int) -> None:
        self.cache_bytes = cache_bytes
        self._folder = ScratchFolder("loader")
        self.scratch = self._folder.path
        self.footage: list[Mapping[str, Footage]] = []
        self._layouts: dict[str, tuple[Path, np.dtype[Any], tuple[int, ...]]] = {}
        self._mapped: dict[str, Array] = {}
        codes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        starts, weights, ids = [0], [], []
        for episode in episodes:
            coded = {
                name: np.array([codes[name].setdefault(text, len(codes[name])) for text in texts], np.int64)
                for name, texts in episode.texts.items()
            }
            for name, values in {**episode.numbers, **episode.samples, **coded}.items():
                self._append(name, values)
            starts.append(starts[-1] + len(coded[TASK]))
            weights.append(episode.weight)
            ids.append(episode.id)
            self.footage.append({name: self._on_disk(own) for name, own in episode.footage.items()})
        self.starts, self.weights = np.array(starts), np.array(weights)
        self.ids = EpisodeIds(ids)
        self.words = {name: list(own) for name, own in codes.items()}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, name: str) -> Array:
        if name not in self._mapped:
            path, dtype, shape = self._layouts[name]
            self._mapped[name] = np.asarray(np.memmap(path, dtype, "r", shape=(len(self), *shape)))
        return self._mapped[name]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mapped": {}, "_folder": None}

    def episodes_of(self, rows: Array) -> Array:
        return np.asarray(self.starts.searchsorted(rows, "right") - 1)

    def _on_disk(self, footage: Footage) -> Footage:
        """Pictures are appended to a file, so that they take no memory and are not copied to workers."""
        if not isinstance(footage.frames, list | tuple):
            return footage
        with (path := self.scratch / "pictures").open("ab") as stream:
            edges = np.cumsum([stream.tell(), *map(stream.write, footage.frames)])
        return replace(footage, frames=LazyFrames(partial(_read_picture, path, edges), range(len(footage.frames))))

    def _append(self, name: str, values: Array) -> None:
        if name not in self._layouts:
            self._layouts[name] = self.scratch / f"column-{len(self._layouts)}", values.dtype, values.shape[1:]
        with self._layouts[name][0].open("ab") as stream:
            stream.write(values.tobytes())


def _read_picture(path: Path, edges: NDArray[np.int64], number: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(edges[number])
        return stream.read(edges[number + 1] - edges[number])

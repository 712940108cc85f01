"""The part of a file's array that belongs to one episode, and reading it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.arrays import MAX_EPISODE_BYTES, is_pictures, picture_file, refuse_oversized
from regrasp.formats.timeline import ArrayOrFrames
from regrasp.model.errors import DamagedFileError
from regrasp.video.levels import ColourLevels
from regrasp.video.stills import LazyFrames, image_format

Index = tuple[int | slice, ...]
_MOST_VIEWS = 16


class StoredArray(Protocol):
    """An array that is still in its file. Small and picklable."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Index, /) -> Any:
        """Raises `DamagedFileError`."""


@dataclass(frozen=True, eq=False, slots=True)
class ArraySlice:
    """`array[index]`. The index has at most one slice, which runs over the steps."""

    array: StoredArray
    index: Index = ()

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = zip(self.array.shape, self.index, strict=False)
        steps = (len(range(size)[place]) for size, place in sizes if isinstance(place, slice))
        return *steps, *self.array.shape[len(self.index) :]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def read(self) -> Any:
        return self.array[self.index]

    def __getitem__(self, number: int) -> Any:
        if not any(isinstance(place, slice) for place in self.index):
            return self.array[*self.index, number]
        return self.array[tuple(place.start + number if isinstance(place, slice) else place for place in self.index)]

    def frame(self, levels: ColourLevels, number: int) -> bytes:
        row = self[number]
        row = row if np.ndim(row) else np.frombuffer(_content(row), np.uint8)
        return picture_file(row, levels)


@dataclass(frozen=True, eq=False, slots=True)
class EpisodeArrays:
    """One episode's arrays, by the names of its streams.

    Attributes:
        left_out: The file's arrays that could not be shared out among its episodes, as `build_episode` takes them.
        is_transposed: Its matrices have a column for each step.
    """

    number: int
    selections: Mapping[str, ArraySlice]
    left_out: Mapping[str, str] = field(default_factory=dict)
    is_transposed: bool = False

    @classmethod
    def whole(cls, arrays: Mapping[str, StoredArray], *, is_transposed: bool = False) -> "EpisodeArrays":
        return cls(0, {name: ArraySlice(array) for name, array in arrays.items()}, is_transposed=is_transposed)

    def read(self) -> dict[str, ArrayOrFrames]:
        """Pictures stay in the file until they are asked for."""
        size, cameras = 0, set()
        selections = dict(view for entry in self.selections.items() for view in _views(*entry))
        for name, selection in selections.items():
            shape, dtype = selection.shape, selection.dtype
            refuse_oversized(name, shape, dtype.itemsize, is_camera=True)
            if is_pictures(name, shape, dtype) or _holds_image_files(selection):
                cameras.add(name)
            size += refuse_oversized(name, shape, dtype.itemsize, is_camera=name in cameras)
        if size > MAX_EPISODE_BYTES:
            raise DamagedFileError(
                f"one episode's signals exceed {MAX_EPISODE_BYTES >> 30} GB. Record shorter episodes."
            )
        found: dict[str, ArrayOrFrames] = {}
        for name, selection in selections.items():
            if name in cameras:
                levels = ColourLevels.of(name, selection)
                found[name] = LazyFrames(partial(selection.frame, levels), range(selection.shape[0]), levels.findings)
            elif selection.dtype.names:
                found.update(_fields(name, selection.read()))
            else:
                is_turned = self.is_transposed and len(selection.shape) == 2
                found[name] = np.ascontiguousarray(selection.read().T) if is_turned else selection.read()
        return found


def _fields(name: str, rows: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """An array of records, which may be nested, is an array for each field."""
    for part in rows.dtype.names or ():
        values, path = np.asarray(rows[part]), f"{name}/{part}"
        yield from _fields(path, values) if values.dtype.names else [(path, values)]


def _views(name: str, selection: ArraySlice) -> list[tuple[str, ArraySlice]]:
    """An array with several pictures for each step is a camera for each."""
    shape, index = selection.shape, selection.index
    if (
        len(shape) != 5
        or not 1 < shape[1] <= _MOST_VIEWS
        or not is_pictures(name, shape[:1] + shape[2:], selection.dtype)
    ):
        return [(name, selection)]
    index += () if any(isinstance(place, slice) for place in index) else (slice(0, shape[0]),)
    return [(f"{name}_{view}", ArraySlice(selection.array, (*index, view))) for view in range(shape[1])]


def _holds_image_files(selection: ArraySlice) -> bool:
    shape, dtype = selection.shape, selection.dtype
    is_padded = len(shape) == 2 and dtype == np.uint8 and shape[1] > 16
    if not (is_padded or (len(shape) == 1 and dtype.kind in "OSV" and not dtype.names)) or not shape[0]:
        return False
    rows = (selection[row] for row in (0, shape[0] // 2))
    return any(isinstance(row, bytes | np.ndarray | np.void) and image_format(_content(row)[:8]) for row in rows)


def _content(row: Any) -> bytes:
    return bytes(row) if isinstance(row, bytes) else bytes(row.tobytes())

"""NumPy's npy and npz files. An array of Python objects is listed and never read, since that would unpickle it."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from tokenize import TokenError
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged
from regrasp.formats.arrays import MAX_ARRAY_BYTES
from regrasp.formats.selections import Index
from regrasp.model.files import File

_MOST_HEADER_BYTES = 1 << 16
_UNREADABLE = (OSError, ValueError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, slots=True)
class NpyArray:
    """`member` is its name in an npz file, and `offset` where its values start."""

    file: File
    member: str | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"]
    offset: int

    def __getitem__(self, index: Index) -> Any:
        is_picture = index and len(self.shape) > len(index) and all(isinstance(place, int) for place in index)
        with _explained(self.file):
            if is_picture and self.order == "C" and len(self.shape) > 2:
                position = np.ravel_multi_index(index, self.shape[: len(index)])  # type: ignore[arg-type]
                return self.block(int(position), self.shape[len(index) :])
            return _whole(self)[index].copy()

    def block(self, position: int, shape: tuple[int, ...]) -> NDArray[Any]:
        if (size := prod(shape) * self.dtype.itemsize) > MAX_ARRAY_BYTES:
            limit = f"{self.member or 'it'} is past the limit of {MAX_ARRAY_BYTES >> 20} MB for one array"
            raise damaged(self.file, limit, "Save a file for each episode.")
        stream = _stream(self.file, self.member)
        stream.seek(self.offset + position * size)
        return np.frombuffer(stream.read(size), self.dtype).reshape(shape, order=self.order)


def read_npy(file: File) -> NpyArray:
    with _explained(file), file.open() as stream:
        return _described(file, None, stream, file.size)


def read_npz(file: File) -> dict[str, NpyArray]:
    arrays = {}
    with _explained(file):
        for entry in (entry for entry in _archive(file).infolist() if entry.filename.endswith(".npy")):
            with _archive(file).open(entry) as stream:
                arrays[entry.filename.removesuffix(".npy")] = _described(file, entry.filename, stream, entry.file_size)
    return arrays


def _described(file: File, member: str | None, stream: IO[bytes], size: int) -> NpyArray:
    header: Any = npy_format  # It has no annotations.
    if (version := header.read_magic(stream)) not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"its format version, {version[0]}.{version[1]}, is not known")
    read = header.read_array_header_1_0 if version == (1, 0) else header.read_array_header_2_0
    shape, is_fortran, dtype = read(_as_version_2(stream) if version == (3, 0) else stream)
    if not dtype.hasobject and (min(shape, default=0) < 0 or stream.tell() + prod(shape) * dtype.itemsize > size):
        raise ValueError(f"it has too few values for the shape {list(shape)}")
    return NpyArray(file, member, shape, dtype, "F" if is_fortran else "C", stream.tell())


def _as_version_2(stream: IO[bytes]) -> IO[bytes]:
    """Version 3 differs only in having its header in UTF-8, and NumPy has no public function that reads it."""
    length = min(int.from_bytes(stream.read(4), "little"), _MOST_HEADER_BYTES)
    header = stream.read(length).decode().encode("ascii", "backslashreplace")
    return io.BytesIO(len(header).to_bytes(4, "little") + header)


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise damaged(file, f"it is cut off or damaged ({str(error)[:200]})") from error


@job_cache(4)
def _archive(file: File) -> zipfile.ZipFile:
    return zipfile.ZipFile(_stream(file, None))


@job_cache(16)
def _stream(file: File, member: str | None) -> IO[bytes]:
    """Kept open, because a compressed array can only be read from its start on."""
    return file.open() if member is None else _archive(file).open(member)


@job_cache(16)
def _whole(array: NpyArray) -> NDArray[Any]:
    return array.block(0, array.shape)

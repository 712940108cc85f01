"""Measurements as bytes: JSON, then the arrays' raw values. Nothing is pickled."""

import io
import json
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from regrasp.files.scratch import ScratchFolder
from regrasp.gate import measurement
from regrasp.gate.measurement import Measurement
from regrasp.model.finding import Finding
from regrasp.model.moments import Moments

_TYPES: dict[str, type] = {
    kind.__name__: kind
    for kind in (*vars(measurement).values(), Moments)
    if isinstance(kind, type) and is_dataclass(kind)
}
_LENGTH_BYTES = 4
_CODEC = "zstd"
_MOST_IN_MEMORY = 4 << 20
_in_worker = weakref.WeakValueDictionary[tuple[str, int], Measurement]()

Loader = Callable[[], Measurement]


def to_bytes(measured: Measurement) -> bytes:
    arrays = bytearray()

    def describe(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            offset = len(arrays)
            arrays.extend(value.tobytes() + bytes(-value.nbytes % 8))  # Aligned, so that they are read in place.
            return {"\0array": [value.dtype.str, value.shape, offset, value.size]}
        own = value.to_json() if isinstance(value, Finding) else {f.name: getattr(value, f.name) for f in fields(value)}
        return {"\0type": [type(value).__name__, own]}

    header = json.dumps(measured, default=describe, separators=(",", ":")).encode()
    header += b" " * (-(len(header) + _LENGTH_BYTES) % 8)
    raw = len(header).to_bytes(_LENGTH_BYTES, "little") + header + arrays
    return len(raw).to_bytes(_LENGTH_BYTES, "little") + bytes(pa.compress(raw, _CODEC, asbytes=True))


def from_bytes(packed: bytes) -> Measurement:
    size = int.from_bytes(packed[:_LENGTH_BYTES], "little")
    raw = pa.decompress(packed[_LENGTH_BYTES:], size, _CODEC, asbytes=True)
    end = _LENGTH_BYTES + int.from_bytes(raw[:_LENGTH_BYTES], "little")

    def restore(entry: dict[str, Any]) -> Any:
        if "\0array" in entry:
            dtype, shape, offset, size = entry["\0array"]
            return np.frombuffer(raw, dtype, size, end + offset).reshape(shape)
        if "\0type" in entry:
            name, values = entry["\0type"]
            return Finding.from_json(values) if name == Finding.__name__ else _TYPES[name](**values)
        return entry

    restored: Measurement = json.loads(raw[_LENGTH_BYTES:end], object_hook=restore)
    return restored


class _Scratch:
    """Bytes that only grow. They move from memory to a file once they are many, or a worker needs them."""

    def __init__(self) -> None:
        self._stream: IO[bytes] = io.BytesIO()
        self._folder: ScratchFolder | None = None

    def append(self, content: bytes) -> int:
        if self._stream.seek(0, io.SEEK_END) > _MOST_IN_MEMORY and self._folder is None:
            self.path()
        self._stream.write(content)
        return self._stream.tell() - len(content)

    def read(self, offset: int, length: int) -> bytes:
        self._stream.seek(offset)
        return self._stream.read(length)

    def path(self) -> str:
        if self._folder is None:
            self._folder, held = ScratchFolder("measurements"), self.read(0, -1)
            self._stream = (self._folder.path / "measurements").open("w+b")
            self._stream.write(held)
            weakref.finalize(self, _discard, self._stream, self._folder)
        self._stream.flush()
        return self._stream.name


def _discard(stream: IO[bytes], folder: ScratchFolder) -> None:
    stream.close()  # First, or Windows would keep the file.
    folder.close()


class MeasurementFile:
    """One dataset's measurements by position, in a temporary file, so that memory does not grow."""

    def __init__(self, beside: "MeasurementFile | None" = None) -> None:
        """With `beside`, it shares that one's file, which lasts until neither uses it."""
        self._scratch: _Scratch = _Scratch() if beside is None else beside._scratch
        self._places = dict[int, tuple[int, int]]()
        self._loaded = weakref.WeakValueDictionary[int, Measurement]()  # Such as peers, which are then read only once.

    def __reduce__(self) -> tuple[type["MeasurementFile"], tuple[()]]:
        return MeasurementFile, ()  # A result may go to another process; its scratch file stays here.

    def copy(self) -> "MeasurementFile":
        other = MeasurementFile(self)
        other._places = dict(self._places)
        return other

    def __len__(self) -> int:
        return len(self._places)

    def add(self, position: int, packed: bytes) -> None:
        self._places[position] = self._scratch.append(packed), len(packed)
        self._loaded.pop(position, None)

    @property
    def size(self) -> int:
        return sum(length for _, length in self._places.values())

    def size_of(self, position: int) -> int:
        return self._places[position][1]

    def positions(self) -> list[int]:
        return sorted(self._places)

    def packed(self, position: int) -> bytes:
        return self._scratch.read(*self._places[position])

    def __getitem__(self, position: int) -> Measurement:
        return self._loaded.get(position) or self._loaded.setdefault(position, from_bytes(self.packed(position)))

    def items(self) -> Iterator[tuple[int, Measurement]]:
        return ((position, self[position]) for position in self.positions())

    def loader(self, position: int) -> Loader:
        """Only its place in the file is pickled, so a worker of this machine reads the measurement for itself."""
        return _Loader(self, position)


@dataclass(frozen=True, slots=True)
class _Loader:
    file: MeasurementFile
    position: int

    def __call__(self) -> Measurement:
        return self.file[self.position]

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_load, self.file._scratch.path(), *self.file._places[self.position])


def _load(path: str, offset: int, length: int) -> Measurement:
    if (measured := _in_worker.get((path, offset))) is None:
        with Path(path).open("rb") as stream:
            stream.seek(offset)
            measured = _in_worker[path, offset] = from_bytes(stream.read(length))
    return measured

"""Measurements as bytes: JSON, then the arrays' raw values. Nothing is pickled."""

import json
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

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


class MeasurementFile:
    """One dataset's measurements by position, in a temporary file, so that memory does not grow."""

    def __init__(self, beside: "MeasurementFile | None" = None) -> None:
        """With `beside`, it shares that one's file, which lasts until neither uses it."""
        self._beside, self._places = beside, dict[int, tuple[int, int]]()
        self.loaded = weakref.WeakValueDictionary[int, Measurement]()  # Such as peers, which are then read only once.
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(4 << 20) if beside is None else beside._file  # noqa: SIM115
        if beside is None:
            weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[type["MeasurementFile"], tuple[()]]:
        return MeasurementFile, ()  # A result may go to another process; its scratch file stays here.

    def copy(self) -> "MeasurementFile":
        other = MeasurementFile(self)
        other._places = dict(self._places)
        return other

    def __len__(self) -> int:
        return len(self._places)

    def add(self, position: int, packed: bytes) -> None:
        self._places[position] = self._file.seek(0, 2), len(packed)
        self._file.write(packed)
        self.loaded.pop(position, None)

    @property
    def size(self) -> int:
        return sum(length for _, length in self._places.values())

    def size_of(self, position: int) -> int:
        return self._places[position][1]

    def positions(self) -> list[int]:
        return sorted(self._places)

    def packed(self, position: int) -> bytes:
        offset, length = self._places[position]
        self._file.seek(offset)
        return self._file.read(length)

    def __getitem__(self, position: int) -> Measurement:
        return self.loaded.get(position) or self.loaded.setdefault(position, from_bytes(self.packed(position)))

    def items(self) -> Iterator[tuple[int, Measurement]]:
        return ((position, self[position]) for position in self.positions())

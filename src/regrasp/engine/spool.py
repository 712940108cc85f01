"""Values that wait in a job's own scratch files, where any process of this machine can read them again."""

import os
import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Generic, Self, TypeVar

from regrasp.model.pickling import QuicklyPickled

Value = TypeVar("Value")
Value_co = TypeVar("Value_co", covariant=True)

UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, ValueError)
_MOST_BYTES = 8 << 30
_MOST_FREE_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Spooled(QuicklyPickled, Generic[Value_co]):
    path: str
    offset: int

    def load(self) -> Value_co:
        with open(self.path, "rb") as stream:  # noqa: PTH123 (a Path costs as much as the read)
            stream.seek(self.offset)
            value: Value_co = pickle.load(stream)
        return value


def append(path: Path, value: Value) -> Spooled[Value]:
    """Only one process may write to a file."""
    with path.open("ab") as stream:
        return append_to(stream, value)


def append_to(stream: BinaryIO, value: Value) -> Spooled[Value]:
    """The same for several values in a row, which can be loaded once the file is closed."""
    offset = stream.tell()
    pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
    return Spooled(stream.name, offset)


@dataclass(frozen=True)
class SpoolFolder:
    """For what can also be made again. It takes values while the disk has more than `least_free` bytes free."""

    folder: Path
    least_free: int

    @classmethod
    def within(cls, folder: Path) -> Self:
        free = shutil.disk_usage(folder).free
        return cls(folder, free - min(round(free * _MOST_FREE_SHARE), _MOST_BYTES))

    def keep(self, value: Value) -> Spooled[Value] | None:
        try:
            has_room = shutil.disk_usage(self.folder).free > self.least_free
            return append(self.folder / str(os.getpid()), value) if has_room else None
        except (OSError, *UNPICKLABLE):
            return None

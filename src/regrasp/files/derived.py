"""Files that are made from others when they are first read, such as the video inside a bag."""

import io
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, BinaryIO

from regrasp.files.ranges import RangeReader


@dataclass(frozen=True)
class DerivedFile:
    """`make` is picklable, and writes the same bytes whenever `location` and `tag` are the same."""

    location: str
    tag: str
    make: Callable[[IO[bytes]], None] = field(compare=False)

    @property
    def size(self) -> int:
        return _made(self).size

    def open(self) -> BinaryIO:
        content = _made(self)
        return io.BufferedReader(RangeReader(content.size, content.read))


class _Content:
    """A temporary file with no name, so that even a killed worker leaves nothing behind."""

    def __init__(self, make: Callable[[IO[bytes]], None]) -> None:
        self.lock = threading.Lock()
        self.stream = tempfile.TemporaryFile()  # noqa: SIM115
        make(self.stream)
        self.size = self.stream.seek(0, io.SEEK_END)

    def read(self, start: int, end: int) -> bytes:
        with self.lock:
            self.stream.seek(start)
            return self.stream.read(end - start)

    def __del__(self) -> None:
        self.stream.close()


@lru_cache(maxsize=16)
def _made(file: DerivedFile) -> _Content:
    return _Content(file.make)


forget_derived = _made.cache_clear

"""Files that are made from others when they are first read, such as the video inside a bag."""

import io
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, Any, BinaryIO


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
        return io.BufferedReader(_View(_made(self)))


class _Content:
    """A temporary file with no name, so that even a killed worker leaves nothing behind."""

    def __init__(self, make: Callable[[IO[bytes]], None]) -> None:
        self.lock = threading.Lock()
        self.stream = tempfile.TemporaryFile()  # noqa: SIM115
        make(self.stream)
        self.size = self.stream.seek(0, io.SEEK_END)

    def __del__(self) -> None:
        self.stream.close()


@lru_cache(maxsize=16)
def _made(file: DerivedFile) -> _Content:
    return _Content(file.make)


forget_derived = _made.cache_clear


class _View(io.RawIOBase):
    def __init__(self, content: _Content) -> None:
        self._content = content
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._content.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._content.lock:
            self._content.stream.seek(self._position)
            count = self._content.stream.readinto(buffer)
        self._position += count
        return count

"""Reading remote files through a cache on disk that has a fixed size, and that processes share without locks."""

import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from regrasp.files.cache import keep
from regrasp.files.ranges import RangeReader
from regrasp.model.files import File

BLOCK_BYTES = 256 << 10
_CHOICES = 4


@dataclass(frozen=True)
class BlockCache:
    """Each block may lie in one of a few slots, and a slot is one file, so the size needs no bookkeeping."""

    folder: Path
    size_bytes: int

    def over(self, file: File) -> File:
        return _CachedFile(file, self) if file.location.startswith("s3://") else file

    def block(self, file: File, number: int) -> bytes:
        key = hashlib.sha256(f"{file.location}\0{file.size}\0{number}".encode(errors="replace")).digest()
        count = max(self.size_bytes // (BLOCK_BYTES + len(key)), 1)
        slots = [int.from_bytes(key[4 * n : 4 * n + 4]) % count for n in range(_CHOICES)]
        paths = [self.folder / f"{slot // 1000}/{slot % 1000}" for slot in slots]
        for path in paths:
            with suppress(OSError), path.open("rb") as stream:
                if stream.read(len(key)) == key:
                    return stream.read()
        content = _fetch(file, number * BLOCK_BYTES)
        keep(next((path for path in paths if not path.exists()), paths[0]), key + content)
        return content


def _fetch(file: File, start: int) -> bytes:
    with file.open() as stream:
        unbuffered = getattr(stream, "raw", stream)  # Its buffer would read further ahead than is kept.
        unbuffered.seek(start)
        return bytes(unbuffered.read(BLOCK_BYTES))


@dataclass(frozen=True)
class _CachedFile:
    file: File
    cache: BlockCache

    @property
    def location(self) -> str:
        return self.file.location

    @property
    def size(self) -> int:
        return self.file.size

    def open(self) -> BinaryIO:
        return io.BufferedReader(RangeReader(self.size, self._read), 64 << 10)

    def _read(self, start: int, end: int) -> bytes:
        number, offset = divmod(start, BLOCK_BYTES)
        return self.cache.block(self.file, number)[offset : offset + end - start]

"""Immutable objects, named by the hash of their content.

A name also carries the generation in which it was written. Each gc, archive or purge starts a new one, so a name
that it condemned is never written again, and a slow deletion cannot hit what a later writer stored.
"""

import hashlib
import re
import sys
from pathlib import Path
from typing import BinaryIO

from regrasp.files.damage import damaged
from regrasp.files.local import LocalFile
from regrasp.model.files import File
from regrasp.store.backends.base import Backend

RAW, PACKS, TABLES = "raw", "episodes", "tables"
_NAME = re.compile(
    rf"({RAW}|{PACKS}|{TABLES})/[0-9a-f]{{2}}/(?P<sha256>[0-9a-f]{{64}})(?:-(?P<generation>\d+))?(\.[a-z0-9]{{1,10}})?"
)
_CHUNK_BYTES, _LOCAL_CHUNK_BYTES = 8 << 20, 1 << 18  # Few requests; and pieces that stay in the processor's cache.
_FICLONE = 0x40049409


def object_key(area: str, sha256: str, generation: int, suffix: str) -> str:
    suffix = suffix.lower() if re.fullmatch(r"\.[A-Za-z0-9]{1,10}", suffix) else ""
    return f"{area}/{sha256[:2]}/{sha256}{f'-{generation}' if generation else ''}{suffix}"


def is_object_key(key: str) -> bool:
    return _NAME.fullmatch(key) is not None


def hash_in(key: str) -> str:
    return key.rpartition("/")[2][:64]


def generation_of(key: str) -> int:
    match = _NAME.fullmatch(key)
    return int(match["generation"] or 0) if match else 0


def sha256_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def put_bytes(backend: Backend, area: str, content: bytes, generation: int) -> str:
    key = object_key(area, sha256_of(content), generation, ".parquet")
    backend.put(key, content)
    return key


def hash_file(file: File) -> str:
    return copy_file(file, None)


def copy_file(file: File, target: Path | None) -> str:
    """Copy `file`, by reflink where the drive can, and return the hash of the copy.

    Failing to read it is a `DamagedFileError`; failing to write, as on a full disk, stays an `OSError`.
    """
    if target is None:
        return _pour(file, None)
    if isinstance(file, LocalFile) and _reflink(file, target):
        return _pour(LocalFile.at(target), None)
    with target.open("wb") as sink:
        return _pour(file, sink)


def _pour(file: File, sink: BinaryIO | None) -> str:
    digest, size = hashlib.sha256(), 0
    most = _LOCAL_CHUNK_BYTES if isinstance(file, LocalFile) else _CHUNK_BYTES
    try:
        source = file.open()
    except OSError as error:
        raise damaged(file, error.strerror or str(error), "Check that it exists and that you may read it.") from error
    with source:
        while True:
            try:
                chunk = source.read(min(most, file.size + 1))
            except OSError as error:
                raise damaged(file, error.strerror or str(error)) from error
            if not chunk:
                break
            digest.update(chunk)
            size += len(chunk)
            if sink is not None:
                sink.write(chunk)
    if size != file.size:
        raise damaged(file, "its size changed while it was being read", "Run the command again once it is complete.")
    return digest.hexdigest()


def _reflink(file: LocalFile, target: Path) -> bool:
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with file.open() as source, target.open("wb") as sink:
            fcntl.ioctl(sink.fileno(), _FICLONE, source.fileno())
    except OSError:
        return False
    return True

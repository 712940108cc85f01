"""Causes of unreadable files that all formats share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File

LFS_REMEDY = "Run `git lfs install && git lfs pull` in the repository, or read it as hf://datasets/OWNER/NAME."
FETCH_REMEDY = "Copy or download it again."
_LFS_SIGNATURE = b"version https://git-lfs"
_LARGEST_POINTER = 1024


def is_lfs_pointer(file: File) -> bool:
    if not 0 < file.size <= _LARGEST_POINTER:
        return False
    try:
        with file.open() as stream:
            return stream.read(len(_LFS_SIGNATURE)) == _LFS_SIGNATURE
    except OSError:
        return False


def damaged(file: File, cause: str, remedy: str = FETCH_REMEDY) -> DamagedFileError:
    """The error for a file that failed to parse; a plainer cause than the parser's wins."""
    if file.size == 0:
        cause, remedy = "the file is empty", FETCH_REMEDY
    elif is_lfs_pointer(file):
        cause, remedy = "this is a Git LFS pointer, not the file itself", LFS_REMEDY
    return DamagedFileError(f"{file.location}: {cause.rstrip('. ')}. {remedy}")


@contextmanager
def reading(file: File) -> Iterator[BinaryIO]:
    """Open `file`. An `OSError` inside the block becomes a `DamagedFileError`."""
    try:
        with file.open() as stream:
            yield stream
    except OSError as error:
        raise damaged(file, error.strerror or str(error), "Check that you may read it.") from error


def read_head(file: File, count: int = 16) -> bytes:
    with reading(file) as stream:
        return stream.read(count)


def read_whole(file: File, most_bytes: int) -> bytes:
    if file.size > most_bytes:
        raise damaged(file, f"larger than the limit of {most_bytes >> 20} MB", "Check that it is the right file.")
    with reading(file) as stream:
        return stream.read()

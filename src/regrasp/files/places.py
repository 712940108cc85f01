"""Whether two locations overlap: paths, `s3://` prefixes, or repositories on the Hub."""

import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from regrasp.model.errors import StorageError
from regrasp.model.files import STORE_MARKER, is_hidden


def with_parents(location: str) -> list[str]:
    """The location and all that hold it, both with its links followed and as it is written."""
    if location.startswith("hf://"):  # A commit changes the whole repository.
        return ["/".join(location.partition("@")[0].lower().split("/")[:5])]
    if "://" in location:
        parts = location.rstrip("/").split("/")
        return ["/".join(parts[:end]) for end in range(len(parts), 2, -1)] or [location]
    path = Path(location).expanduser()
    spellings = map(Path, (os.path.realpath(path), os.path.abspath(path)))  # noqa: PTH100 (it drops `..`)
    return list(dict.fromkeys(str(place) for spelling in spellings for place in (spelling, *spelling.parents)))


def overlapping(location: str, others: Iterable[str]) -> Iterator[str]:
    """Those of `others` that `location` is, holds or lies inside."""
    own, above = _identity(location), set(map(_identity, with_parents(location))) - {None}
    for other in others:
        if _identity(other) in above or (own is not None and own in map(_identity, with_parents(other))):
            yield other


def links_in(folder: str, *, is_deep: bool) -> Iterator[str]:
    """The symbolic links that a reader of `folder` would follow. A store has none below its top."""
    waiting, visited = [] if "://" in folder else [str(Path(folder).expanduser())], set()
    while waiting:
        if (identity := _identity(place := waiting.pop())) in visited:
            continue
        visited.add(identity)
        with suppress(OSError), os.scandir(place) as scan:
            entries = [entry for entry in scan if not is_hidden(entry.name)]
            yield from (entry.path for entry in entries if entry.is_symlink())
            if is_deep and all(entry.name != STORE_MARKER for entry in entries):
                waiting += [entry.path for entry in entries if entry.is_dir()]


def has_file(folder: str, name: str) -> bool | None:
    """`None` where the credentials do not let us see."""
    if not folder.startswith("s3://"):
        return os.path.exists(Path(folder, name))  # noqa: PTH110 (Path.exists raises in a forbidden folder)
    from regrasp.files.s3 import S3Address, S3File

    try:
        return bool(S3File.at(S3Address.parse(folder) / name))
    except FileNotFoundError:
        return False
    except StorageError:
        return None


def _identity(location: str) -> Hashable:
    """Not the name, because of links and of drives that ignore letter case. `None` if nothing is there."""
    if "://" in location:
        return with_parents(location)[0]
    try:
        status = Path(location).expanduser().stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(location))

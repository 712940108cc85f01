"""Keeping the episodes that an export has packed, so that it goes on from there after an interruption."""

import hashlib
import os
import pickle
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from regrasp._version import __version__
from regrasp.engine.spool import UNPICKLABLE, Spooled, append
from regrasp.exports.writers.base import Packed
from regrasp.files.destination import explained
from regrasp.files.locks import hold, is_held
from regrasp.files.unfinished import forget_if_finished, note_unfinished
from regrasp.model.errors import StorageError
from regrasp.store.pseudonyms import user_pseudonyms

_INTERRUPTIONS = (KeyboardInterrupt, SystemExit, StorageError)
_JOURNAL = f"receipts-{__version__}-3"  # Raise the number with any change to what a receipt holds.


class FileSpan(NamedTuple):
    path: Path
    start: int
    stop: int


@dataclass(frozen=True)
class Receipt:
    """What the job with that `number` was packed from, as a digest, and the checksums of all that it wrote."""

    number: int
    inputs: str | None
    files: Mapping[FileSpan, int]
    packed: Packed[Spooled[Any]]

    def holds_for(self, inputs: str | None) -> bool:
        with suppress(OSError):
            return bool(inputs) and inputs == self.inputs and all(checksum(p) == own for p, own in self.files.items())
        return False


@dataclass(frozen=True)
class WorkFolder:
    """`scratch` is this run's own, beside those of the runs before it."""

    scratch: Path
    location: str

    @property
    def spool(self) -> Path:
        """This process's file for packed episodes."""
        return self.scratch / f"packed-{os.getpid()}"

    def earlier(self) -> dict[int, Receipt]:
        """The receipts so far, by the job's number."""
        journals = sorted(self.scratch.parent.glob(f"*/{_JOURNAL}"), key=lambda journal: journal.stat().st_mtime_ns)
        return {receipt.number: receipt for journal in journals for receipt in _receipts(journal)}

    def note_for_purge(self, *, folder: Path | None = None, episodes: Iterable[str] = ()) -> None:
        note_unfinished(self.location, folder=folder, episodes=episodes)

    def record(self, receipt: Receipt) -> None:
        append(self.scratch / _JOURNAL, receipt)


@contextmanager
def work_folder(location: str) -> Iterator[WorkFolder]:
    """The folder for the copy at `location`. It is deleted when the block ends, unless that is an interruption."""
    path, is_kept = _place_for(location), False
    with explained(location):
        path.mkdir(0o700, parents=True, exist_ok=True)
        if path.is_symlink() or not _is_own(path) or is_held(str(path / "lock")):
            path = Path(tempfile.mkdtemp(prefix=path.name, dir=path.parent))
        lock = (path / "lock").open("w")
    try:
        with lock:
            hold(lock.fileno())
            note_unfinished(location, folder=path)
            (scratch := path / uuid.uuid4().hex).mkdir()
            yield WorkFolder(scratch, location)
    except _INTERRUPTIONS:
        is_kept = path == _place_for(location) and any(path.glob("*/receipts-*"))
        raise
    finally:
        if not is_kept:
            shutil.rmtree(path, ignore_errors=True)
            forget_if_finished(location)


def digest_of(*inputs: object) -> str | None:
    """The same in another run if the inputs are; `None` if they cannot be told."""
    digest = hashlib.sha256()
    pickler = _SteadyPickler(SimpleNamespace(write=digest.update), 4)
    pickler.fast = True  # Or it would matter which equal values are one object.
    with suppress(RecursionError, *UNPICKLABLE):
        pickler.dump(inputs)
        return digest.hexdigest()
    return None


def checksums(folder: Path) -> dict[FileSpan, int]:
    paths = filter(Path.is_file, folder.rglob("*")) if folder.exists() else ()
    return {span: checksum(span) for span in (FileSpan(path, 0, path.stat().st_size) for path in paths)}


def checksum(span: FileSpan) -> int:
    found = 0
    with span.path.open("rb") as stream:
        stream.seek(span.start)
        while block := stream.read(min(span.stop - stream.tell(), 1 << 20)):
            found = zlib.crc32(block, found)
    return found


class _SteadyPickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        """A set's order differs from run to run."""
        return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None


def _place_for(location: str) -> Path:
    """Receipts are pickles, so the name is one that nobody but this user can know beforehand."""
    is_local = "://" not in location
    target = Path(os.path.realpath(location) if is_local else Path(tempfile.gettempdir(), "regrasp-upload"))
    name = hashlib.sha256(os.fsencode(target if is_local else location)).hexdigest()
    return target.with_name(f".{target.name}.{user_pseudonyms().of(name, 'packed')}")


def _is_own(path: Path) -> bool:
    return not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()


def _receipts(journal: Path) -> Iterator[Receipt]:
    with journal.open("rb") as stream, suppress(Exception):  # The last may be torn, in any way.
        while True:
            yield pickle.load(stream)

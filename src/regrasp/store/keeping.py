"""Getting a source's files into the store: each is read as seldom as possible, and damage is healed on the way."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from regrasp.engine.cluster import is_on_ray
from regrasp.engine.pool import Failure, Pool
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.store import blobs
from regrasp.store.blobs import Blob
from regrasp.store.errors import BrokenLinkError
from regrasp.store.health import is_intact, read_suspects, sizes_of
from regrasp.store.objects import hash_file
from regrasp.store.store import Snapshot

Result = TypeVar("Result")
_THREADS = 4  # Hashing, syncing and transfers all release the interpreter's lock.
_MANY_FILES, _SHARE_FILES, _SMALL_BYTES = 1000, 100, 256 << 10


class FileKeeper:
    """Copies or links the files of one ingest.

    Attributes:
        hashes: Of every file that was dealt with.
        problems: Why the others could not be read.
        unsaved: Places that the next commit must record.
        healed: The hashes of files that were stored or linked again.
        meanwhile: Is called again and again while files are copied, until it says that it has no more to do.
    """

    def __init__(self, snapshot: Snapshot, pool: Pool, scratch: Path, *, rescan: bool = False) -> None:
        """`scratch` holds the files that were made on this machine."""
        self.snapshot, self._pool, self._scratch = snapshot, pool, scratch
        self.hashes: dict[File, str] = {}
        self.problems: dict[File, str] = {}
        self.unsaved: dict[str, Blob] = {}
        self.healed: set[str] = set()
        self.bytes_stored = 0
        self.meanwhile: Callable[[], bool] = _nothing
        self._rescan = rescan
        self._suspects = read_suspects(snapshot.backend)
        self._settled: set[str] = set()
        self._copiers = Pool(pool.size)  # The ingest's own workers are reading the next episodes.

    def close(self) -> None:
        self._copiers.close()

    def secure(self, needed: Iterable[File], listed: Iterable[File] = (), *, link: bool = False) -> None:
        """Keep or link the `needed` files. Those only `listed` are hashed, and kept only to heal or replace a link."""
        files = dict.fromkeys(listed, False) | dict.fromkeys(needed, True)
        files = {file: is_needed for file, is_needed in files.items() if self.hashes.get(file) not in self._settled}
        unread = {blobs.signature_of(file): file for file in files if file not in self.hashes}
        if not self._rescan:
            for row in self.snapshot.rows("blobs", ["sha256", "signature"], signature=unread):
                self.hashes[unread[row["signature"]]] = row["sha256"]
        fresh = self._take({f: link for f in unread.values() if files[f] and f not in self.hashes})
        self.hashes |= {file: blob.sha256 for file, blob in fresh.items()}
        self.hashes |= self._each(hash_file, [f for f in unread.values() if not files[f] and f not in self.hashes])
        known = blobs.find_blobs(self.snapshot, {self.hashes[file] for file in files if file in self.hashes})
        unsound = self._unsound(known.values())
        wanted: dict[File, bool] = {}
        for file, is_needed in files.items():
            if file not in self.hashes:
                continue
            old = known.get(self.hashes[file])
            if old is None or (old.archive and old.sha256 not in unsound):
                if is_needed:
                    wanted[file] = link and old is None
            elif old.sha256 in unsound or (old.link and not link):
                wanted[file] = link and old.link is not None
            else:
                self._settled.add(old.sha256)
        missing = [file for file, as_link in wanted.items() if file not in fresh or bool(fresh[file].link) != as_link]
        fresh = {file: fresh[file] for file in wanted.keys() - set(missing)}
        for file, blob in (fresh | self._take({file: wanted[file] for file in missing})).items():
            self._record(file, blob, known.get(blob.sha256), blob.sha256 in unsound)

    def unsound_objects(self, keys: Collection[str]) -> set[str]:
        """Those that are missing, or corrupt as far as `verify` has said."""
        backend = self.snapshot.backend
        return {
            key
            for key, size in sizes_of(backend, keys).items()
            if not size or ((self._rescan or key in self._suspects) and not is_intact(backend, key))
        }

    def _record(self, file: File, blob: Blob, old: Blob | None, heals: bool) -> None:
        self.hashes[file] = blob.sha256
        if blob.sha256 in self._settled:
            return
        self._settled.add(blob.sha256)
        self.bytes_stored += blob.size if blob.object else 0
        if heals:
            self.healed.add(blob.sha256)
        if old is None or replace(old, signature=None) != replace(blob, signature=None):
            self.unsaved[blob.sha256] = blob

    def _take(self, is_link: Mapping[File, bool]) -> dict[File, Blob]:
        keep = partial(blobs.keep, self.snapshot.backend, generation=self.snapshot.state.generation)
        linked = self._each(blobs.link, [file for file in is_link if is_link[file]])
        return linked | self._each(keep, [file for file in is_link if not is_link[file]])

    def _unsound(self, known: Collection[Blob]) -> set[str]:
        backend = self.snapshot.backend
        sizes = sizes_of(backend, [blob.object for blob in known if blob.object and not blob.archive])

        def is_sound(blob: Blob) -> bool:
            if blob.object is None:
                try:
                    return bool(blobs.follow_link(blob, rehash=self._rescan))
                except BrokenLinkError:
                    return False
            is_suspect = blob.object in self._suspects
            if blob.archive:
                return not is_suspect or is_intact(blob.holder(backend), blob.object)
            return sizes[blob.object] == blob.size and (
                not (is_suspect or self._rescan) or is_intact(backend, blob.object)
            )

        return {blob.sha256 for blob in known if not is_sound(blob)}

    def _each(self, action: Callable[[File], Result], files: Collection[File]) -> dict[File, Result]:
        """A file that cannot be read fails alone. A store that cannot be written stops everything."""
        work, files = partial(_unless_damaged, action), [file for file in files if file not in self.problems]
        away = dict.fromkeys(f for f in files if is_on_ray() and not Path(f.location).is_relative_to(self._scratch))
        here = [file for file in files if file not in away]
        outcomes = dict(zip(away, self._pool.spread(work, away), strict=True)) if away else {}
        outcomes |= self._in_processes(work, [file for file in here if file.size <= _SMALL_BYTES])
        rest = [file for file in here if file not in outcomes]
        outcomes |= zip(rest, _in_threads(work, rest, self.meanwhile), strict=True)
        self.problems |= {file: found.message for file, found in outcomes.items() if isinstance(found, Failure)}
        return {file: found for file, found in outcomes.items() if not isinstance(found, Failure)}

    def _in_processes(self, work: Callable[[File], Result], small: Sequence[File]) -> dict[File, Result]:
        """Threads wait for each other's lock on many small files. A share that fails whole is left to the caller."""
        found: dict[File, Result] = {}
        if len(small) >= _MANY_FILES and self._pool.size > 1:
            shares = [small[start : start + _SHARE_FILES] for start in range(0, len(small), _SHARE_FILES)]
            for share, own in zip(shares, self._copiers.map(partial(_in_threads, work), shares), strict=True):
                found |= {} if isinstance(own, Failure) else dict(zip(share, own, strict=True))
        return found


def _nothing() -> bool:
    return False


def _in_threads(
    work: Callable[[File], Result], files: Sequence[File], meanwhile: Callable[[], bool] = _nothing
) -> list[Result]:
    threads = ThreadPoolExecutor(_THREADS)
    try:
        results = []
        for future in [threads.submit(work, file) for file in files]:
            while not future.done() and meanwhile():
                pass
            results.append(future.result())
        return results
    finally:
        threads.shutdown(cancel_futures=True)


def _unless_damaged(action: Callable[[File], Result], file: File) -> Result | Failure:
    try:
        return action(file)
    except DamagedFileError as error:
        return Failure(str(error))

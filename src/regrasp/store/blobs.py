"""Raw files, known by hash: kept in the store, moved to an archive, or linked where they lie."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged
from regrasp.files.local import LocalFile
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.pickling import QuicklyPickled
from regrasp.store.backends.base import Backend
from regrasp.store.backends.opening import open_backend
from regrasp.store.errors import ArchivedError, BrokenLinkError
from regrasp.store.objects import RAW, copy_file, hash_file, object_key, sha256_of
from regrasp.store.packs import HEAL
from regrasp.store.store import Snapshot
from regrasp.store.tables import among

_RELINK = "Put it back, or ingest the source again from where it now is."


@dataclass(frozen=True, slots=True)
class Blob(QuicklyPickled):
    """Where one file's bytes are. With `archive`, `object` is a key there and not in the store.

    Attributes:
        signature: Of the file that was read for it, so that the same file need not be read again.
    """

    sha256: str
    size: int
    object: str | None = None
    archive: str | None = None
    link: str | None = None
    link_version: str | None = None
    signature: str | None = None

    def file(self, backend: Backend) -> File:
        """Opening it says so if it is archived, missing or a broken link."""
        return RawFile(backend, self)

    def to_row(self) -> dict[str, Any]:
        """What `asdict` gives, without its slow copying."""
        return {name: getattr(self, name) for name in self.__slots__}

    def holder(self, backend: Backend) -> Backend:
        return open_backend(self.archive, "ARCHIVE") if self.archive else backend


@dataclass(frozen=True, slots=True)
class RawFile(QuicklyPickled):
    backend: Backend
    blob: Blob

    @property
    def location(self) -> str:
        return self.blob.link or f"{self.blob.archive or self.backend.location}/{self.blob.object}"

    @property
    def size(self) -> int:
        return self.blob.size

    def open(self) -> BinaryIO:
        return self.reach().open()

    def reach(self) -> File:
        """The file itself, having made sure that it is there."""
        if self.blob.archive:
            raise ArchivedError(
                f"its raw data is archived at {self.blob.archive}. Bring it back with `regrasp archive --restore`."
            )
        return _reach(self.backend, self.blob)


def find_blobs(snapshot: Snapshot, hashes: Collection[str] | None = None) -> dict[str, Blob]:
    """Where the bytes are today, whichever commit the snapshot shows."""
    rows = snapshot.head.table("blobs") if hashes is None else snapshot.head.table("blobs", sha256=hashes)
    return {row["sha256"]: Blob(**row) for row in rows.drop_columns(["commit", "position"]).to_pylist()}


def holders_of(snapshot: Snapshot, hashes: Collection[str]) -> dict[str, set[str]]:
    """The episodes that each of these files holds."""
    import pyarrow.compute as pc

    holders: dict[str, set[str]] = {sha256: set() for sha256 in hashes}
    if holders:
        arrivals = snapshot.table("arrivals", ["episode", "files"]).combine_chunks()
        files = pc.struct_field(pc.list_flatten(arrivals["files"]), "sha256")
        episodes = arrivals["episode"].take(pc.list_parent_indices(arrivals["files"]))
        wanted = among(files, holders)
        for sha256, episode in zip(files.filter(wanted).to_pylist(), episodes.filter(wanted).to_pylist(), strict=True):
            holders[sha256].add(episode)
    return holders


def place_of(file: File) -> str:
    return str(Path(file.location).absolute()) if isinstance(file, LocalFile) else file.location


def version_of(file: File) -> str:
    """Changes whenever the file does: its time of modification, or its ETag."""
    return str(file.modified_ns if isinstance(file, LocalFile) else getattr(file, "tag", ""))


def signature_of(file: File) -> str:
    return sha256_of(f"{place_of(file)}\0{file.size}\0{version_of(file)}".encode(errors="surrogateescape"))[:32]


def keep(backend: Backend, file: File, generation: int) -> Blob:
    """Copy a file into the store. No hard link is made, because the user could change the bytes through it."""
    with backend.scratch() as path:
        sha256 = copy_file(file, path)
        _refuse_if_changed(file)
        key = object_key(RAW, sha256, generation, PurePosixPath(file.location).suffix)
        backend.put(key, path)
    return Blob(sha256, file.size, key, signature=signature_of(file))


def link(file: File) -> Blob:
    if not isinstance(file, LocalFile) and not hasattr(file, "address"):
        raise damaged(file, "it is part of another file, so it cannot be linked", "Leave out --link.")
    sha256 = hash_file(file)
    _refuse_if_changed(file)
    return Blob(sha256, file.size, link=place_of(file), link_version=version_of(file), signature=signature_of(file))


def transfer(file: File, sha256: str, backend: Backend, key: str) -> None:
    """Write `file` under `key`, unless it is not what the hash says."""
    with backend.scratch() as path:
        if copy_file(file, path) != sha256:
            raise DamagedFileError(f"{file.location}: its content is not what was stored. {HEAL}")
        backend.put(key, path)


def follow_link(blob: Blob, *, rehash: bool = False) -> File:
    """The linked file as it is now. One that was only touched, or copied back, still counts."""
    place = str(blob.link)
    try:
        file: File
        if place.startswith("s3://"):
            from regrasp.files.s3 import S3Address, S3File

            file = S3File.at(S3Address.parse(place, "SOURCE"))
        else:
            file = LocalFile.at(place)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise BrokenLinkError(f"{place}: this linked file has vanished. {_RELINK}") from error
    is_doubtful = rehash or version_of(file) != blob.link_version
    if file.size != blob.size or (is_doubtful and hash_file(file) != blob.sha256):
        raise BrokenLinkError(f"{place}: this linked file has changed since it was ingested. {_RELINK}")
    return file


@job_cache(256)
def _reach(backend: Backend, blob: Blob) -> File:
    if blob.object is None:
        return follow_link(blob)
    if backend.size(blob.object) != blob.size:
        raise DamagedFileError(f"{backend.location}/{blob.object}: this raw file is missing or cut short. {HEAL}")
    return backend.file(blob.object, blob.size)


def _refuse_if_changed(file: File) -> None:
    try:
        is_same = not isinstance(file, LocalFile) or LocalFile.at(file.location) == file
    except OSError:
        is_same = False
    if not is_same:
        raise damaged(file, "it changed while it was being read", "Run the command again once it is complete.")

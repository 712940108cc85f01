"""What readers need from the place where a source lives."""

from collections.abc import Mapping
from typing import BinaryIO, Protocol

STORE_MARKER = "regrasp-store.json"
_ZARR_DOCUMENTS = (".zarray", ".zgroup", ".zattrs")
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "Thumbs.db", "desktop.ini")


def is_hidden(name: str) -> bool:
    """Also what archivers, file managers and network drives leave among a dataset's files."""
    return (name.startswith(".") and name not in _ZARR_DOCUMENTS) or name in _CLUTTER


class File(Protocol):
    """Bytes that can be read. Picklable and hashable; two files are equal only while their content is."""

    @property
    def location(self) -> str:
        """A path or URL, for messages."""

    @property
    def size(self) -> int: ...

    def __hash__(self) -> int: ...

    def open(self) -> BinaryIO:
        """Return a seekable stream. Raises `OSError` or `RegraspError`."""


class Folder(Protocol):
    """A tree of files, addressed by relative paths with forward slashes."""

    @property
    def location(self) -> str:
        """A path or URL, for messages and provenance."""

    @property
    def revision(self) -> str | None:
        """The commit that is being read, where the place has commits."""

    def has(self, path: str) -> bool:
        """Say cheaply whether a file or folder exists at `path`."""

    def children(self) -> Mapping[str, "Folder"]:
        """The folders directly inside, by name, without hidden ones."""

    def loose_files(self) -> Mapping[str, File]:
        """The files directly inside, by name, without hidden ones."""

    def files(self) -> Mapping[str, File]:
        """Every file below, without hidden ones. Readers open nothing else, so no path leads outside."""

"""Where episodes came from: the rows of the tables `arrivals`, `datasets` and `tombstones`, as records.

`dataclasses.asdict` makes a row of one.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from regrasp.model.validation import from_known_keys
from regrasp.store.rows import ArrivalRow, FileRow
from regrasp.store.store import Snapshot
from regrasp.store.tables import SCHEMAS


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A raw file and its path in the dataset. One that the store made itself has no path."""

    path: str | None
    sha256: str
    size: int

    def to_row(self) -> FileRow:
        return {"path": self.path, "sha256": self.sha256, "size": self.size}


@dataclass(frozen=True)
class Arrival:
    """One ingest of an episode.

    Attributes:
        dataset: The ID of its dataset's `Description`.
        name: The dataset's path inside `source`.
        signature: The same for as long as nobody touches the episode's files.
    """

    episode: str
    dataset: str
    source: str
    name: str
    source_index: int
    revision: str | None
    license: str | None
    signature: str
    files: Sequence[SourceFile]
    commit: int = field(default=0, compare=False)

    @classmethod
    def from_row(cls, row: ArrivalRow) -> Self:
        return from_known_keys(cls, row, files=_files(row["files"]))

    def to_row(self) -> dict[str, Any]:
        """What `asdict` gives, without its slow copying."""
        return vars(self) | {"files": [file.to_row() for file in self.files]}


@dataclass(frozen=True)
class Description:
    """A dataset as one ingest found it. `document` is its schema as JSON, and `files` are its metadata files."""

    id: str
    source: str
    name: str
    document: str
    files: Sequence[SourceFile]


@dataclass(frozen=True)
class Tombstone:
    """What blocks a purged episode's return: hashes of its signals and pictures, and each `signature:number`."""

    episode: str
    recording: str | None
    cameras: Sequence[str]
    origins: Sequence[str]
    purge: int


def read_arrivals(snapshot: Snapshot, **match: Collection[str]) -> list[Arrival]:
    """Oldest first. `column=values` keeps those with one of the values."""
    return list(map(Arrival, *_columns(snapshot, "arrivals", ["commit"], match)))


def read_descriptions(snapshot: Snapshot, **match: Collection[str]) -> list[Description]:
    return list(map(Description, *_columns(snapshot, "datasets", [], match)))


def read_tombstones(snapshot: Snapshot) -> list[Tombstone]:
    return list(map(Tombstone, *_columns(snapshot, "tombstones", [], {})))


def source_paths(snapshot: Snapshot) -> list[str]:
    """Every place from which the store has episodes, linked or copied."""
    return list(snapshot.unordered("arrivals", ["source"])["source"].unique().to_pylist())


def _columns(snapshot: Snapshot, table: str, more: list[str], match: dict[str, Collection[str]]) -> Iterator[list[Any]]:
    rows = snapshot.table(table, None, 1, **match)
    for name in (*SCHEMAS[table].names, *more):
        values = rows[name].to_pylist()
        yield list(map(_files, values)) if name == "files" else values


def _files(rows: Sequence[FileRow]) -> list[SourceFile]:
    return [SourceFile(row["path"], row["sha256"], row["size"]) for row in rows]

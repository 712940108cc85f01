"""What the search for copies found, kept in the catalog so that only new episodes have to be read."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.files.parquet import ParquetFile
from regrasp.store import tables
from regrasp.store.catalog import CATALOG
from regrasp.store.state import State
from regrasp.store.store import Snapshot

FEWEST_EPISODES = 16
_FOLDER = f"{CATALOG}/landmarks"
_ENDING = "-v1.parquet"  # Raise it with any change to how landmarks are found or paths compared.
_SCHEMA = pa.schema(
    {"id": pa.string(), "commit": pa.int64(), "repeats": pa.list_(pa.string()), "landmarks": pa.list_(pa.binary())}
)


@dataclass(frozen=True)
class Sketch:
    """An episode as derived in `commit`: the flat landmarks of each of its paths, and the episodes that it repeats."""

    commit: int
    landmarks: list[NDArray[np.float32]]
    repeats: list[str]


def landmarks_key(state: State) -> str:
    return f"{_FOLDER}/{state.last_purge}{_ENDING}"


def read_links(head: Snapshot, commits: Mapping[str, int]) -> dict[str, list[str] | None] | None:
    """Each episode's `repeats`, or `None` for one with no path. `None` if what is saved is not about these episodes."""
    ids, saved_in, repeats = _read(head, landmarks_key(head.state), ["id", "commit", "repeats"]).to_pydict().values()
    return dict(zip(ids, repeats, strict=True)) if dict(zip(ids, saved_in, strict=True)) == commits else None


def read_sketches(head: Snapshot, commits: Mapping[str, int]) -> dict[str, Sketch]:
    """Those that still hold. An episode that has gone or changed may have been the link between its copies."""
    keys = [item.key for item in head.backend.list(_FOLDER) if item.key.endswith(_ENDING)]
    rows = _read(head, max(keys, key=lambda key: (len(key), key)), _SCHEMA.names).to_pylist() if keys else []
    stale = {row["id"] for row in rows if commits.get(row["id"]) != row["commit"]}
    groups = [{row["id"], *row["repeats"]} for row in rows if row["repeats"]]
    while touched := [group for group in groups if group & stale and group - stale]:
        stale.update(*touched)
    return {
        row["id"]: Sketch(
            row["commit"], [np.frombuffer(raw, "<f4") for raw in row["landmarks"]], list(row["repeats"] or ())
        )
        for row in rows
        if row["id"] not in stale
    }


def save_sketches(head: Snapshot, sketches: Mapping[str, Sketch]) -> None:
    if len(sketches) >= FEWEST_EPISODES:
        rows = [
            {
                "id": episode,
                "commit": sketch.commit,
                "repeats": sketch.repeats if sketch.landmarks else None,
                "landmarks": [own.astype("<f4").tobytes() for own in sketch.landmarks],
            }
            for episode, sketch in sketches.items()
        ]
        head.catalog.keep(head.state, landmarks_key(head.state), tables.encode(pa.Table.from_pylist(rows, _SCHEMA)))


def _read(head: Snapshot, key: str, columns: list[str]) -> pa.Table:
    with suppress(OSError, ValueError, KeyError, pa.ArrowException):
        if size := head.backend.size(key):
            with head.backend.file(key, size).open() as stream:
                return ParquetFile(stream).read(columns).select(columns)
    return _SCHEMA.empty_table().select(columns)

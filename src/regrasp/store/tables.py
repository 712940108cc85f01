"""The store's tables. Each only grows: a commit adds rows, and the past is the rows of earlier commits.

A table at commit N is the rows of commits 1 to N, in order. JSON is held as text. A `signature` hashes files' places,
sizes and times or ETags, to tell that they are untouched.

Tables:
    episodes: `id`; its `pack` and `dataset`; hashes of its signals (`recording`), `cameras` and raw `videos`; from the
        manifest, `task`, `regime`, `embodiment`, `simulated`, `start_ns`, `duration_s`, `frames`, `rate_hz`, `context`
        and `streams`; and what the user had `given`. A later row is a new derivation of that ID.
    successions: `old` is replaced by `new`. A later row can bring an old ID back. The labels of an old ID count for its
        successor, except those in the set `gate`.
    arrivals: One ingest of an `episode`: its `dataset`, `source`, the dataset's `name` in it, `source_index`,
        `revision`, `license`, its `files` and their `signature`. A file with no `path` was cut out of a shared video by
        a purge. It can list files that `blobs` lacks, if the store already had that episode.
    datasets: `id`, `source`, `name`, the reader's description as `document` (with the held-out `parts`, by
        `source_index`), and the metadata `files`.
    blobs: A raw file's `sha256`, `size`, `signature` and place: `object`; `object` in an `archive`; or `link` with
        `link_version`. A later row replaces it, for past commits too.
    annotations: `episode`, `set_name`, `version`, the label of the `whole` episode, and those of its `parts`. A label
        has `start_s`, `end_s`, `frame`, `labels` and the `version` that wrote it. A later row replaces that episode's
        labels in that set.
    documents: `key` (`kind/name`), `kind`, `name`, `version` and `document`. A later row is the next version.
    citations: An `episode` in a record's `key` and `version`, its `part`, and in a release its own `recipe`: `weight`,
        `repairs`, the `verdict` after those, and what was `waived`. Under the key `KIND_left_out/NAME`, `part` is the
        reason why it was left out.
    instances: An `object` and its `attributes`. A later row replaces them.
    measurements: `episode`, `key` and `measurement`: the cache of `check` and `infer`, which readers may ignore.
    tombstones: A purged `episode`, its `recording`, its `cameras` (none, to block the recording with any), its
        `origins` as `signature:source_index`, and the version of the `purge` document.
    condemned: An `object` that may be deleted, and its `archive` if it is in one.

Kinds of document:
    annotations: `author`, `author_kind`, `inputs`, `message`, `vocabulary_version`, the number of `episodes` changed,
        and for the gate `details`.
    vocabulary: `terms`: by key and term, the `meaning`, `retired` and `maps_to`.
    context_schema: `owner` and `keys`.
    split, release, run: `parts`, the `annotations` versions pinned, the records that it `cites`, and `details`.
    phases: Named by a hash of a task, its robot and its streams. The `script` that numbers its phases, and their
        `names`.
    waiver: Named as its release. What it `waives` (`review` or `license`), `reason`, `author` and the number of
        `episodes`.
    terms: Named as its licence. `author`, and `terms`: `commercial`, `derivatives`, `share_alike`, `attribution`,
        `expires`, `credit` and `note`.
    plan: `author`, and the `plan`'s settings.
    retention: `author`, `to` and `rule`.
    purge: `reason`, `author`, the `releases` and `runs` affected, and any episodes left `without_raw`.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.files.parquet import ParquetFile

Row = dict[str, Any]
"""A row of any table or query. `rows.py` has the types of particular ones."""

_TEXT, _INT, _REAL = pa.string(), pa.int64(), pa.float64()
_TEXTS = pa.list_(_TEXT)
_FILES = pa.list_(pa.struct({"path": _TEXT, "sha256": _TEXT, "size": _INT}))
_STREAM = pa.struct(
    {
        "name": _TEXT,
        "role": _TEXT,
        "dtype": _TEXT,
        "shape": pa.list_(_INT),
        "samples": _INT,
        "clock": _TEXT,
        "unit": _TEXT,
    }
)
_LABELS = pa.struct({"start_s": _REAL, "end_s": _REAL, "frame": _INT, "labels": _TEXT, "version": _INT})

# The first column is the one that the catalog sorts by.
_COLUMNS: dict[str, dict[str, pa.DataType]] = {
    "episodes": {
        "id": _TEXT,
        "pack": _TEXT,
        "dataset": _TEXT,
        "recording": _TEXT,
        "cameras": _TEXTS,
        "videos": _TEXTS,
        "task": _TEXT,
        "regime": _TEXT,
        "embodiment": _TEXT,
        "simulated": pa.bool_(),
        "start_ns": _INT,
        "duration_s": _REAL,
        "frames": _INT,
        "rate_hz": _REAL,
        "context": _TEXT,
        "given": _TEXT,
        "streams": pa.list_(_STREAM),
    },
    "successions": {"old": _TEXT, "new": _TEXT},
    "arrivals": {
        "episode": _TEXT,
        "dataset": _TEXT,
        "source": _TEXT,
        "name": _TEXT,
        "source_index": _INT,
        "revision": _TEXT,
        "license": _TEXT,
        "signature": _TEXT,
        "files": _FILES,
    },
    "datasets": {"id": _TEXT, "source": _TEXT, "name": _TEXT, "document": _TEXT, "files": _FILES},
    "blobs": {
        "sha256": _TEXT,
        "size": _INT,
        "object": _TEXT,
        "archive": _TEXT,
        "link": _TEXT,
        "link_version": _TEXT,
        "signature": _TEXT,
    },
    "annotations": {
        "episode": _TEXT,
        "set_name": _TEXT,
        "version": _INT,
        "whole": _LABELS,
        "parts": pa.list_(_LABELS),
    },
    "documents": {"key": _TEXT, "kind": _TEXT, "name": _TEXT, "version": _INT, "document": _TEXT},
    "citations": {"episode": _TEXT, "key": _TEXT, "version": _INT, "part": _TEXT, "recipe": _TEXT},
    "instances": {"object": _TEXT, "attributes": _TEXT},
    "measurements": {"episode": _TEXT, "key": _TEXT, "measurement": pa.large_binary()},
    "tombstones": {"episode": _TEXT, "recording": _TEXT, "cameras": _TEXTS, "origins": _TEXTS, "purge": _INT},
    "condemned": {"object": _TEXT, "archive": _TEXT},
}
SCHEMAS = {name: pa.schema(columns) for name, columns in _COLUMNS.items()}
_LONG = ("manifest", "document", "context", "given", "attributes", "task")
ORDER = ("commit", "position")
"""Added when rows are read: the commit that added a row, and its place among that commit's rows."""


def full_schema(table: str) -> pa.Schema:
    return pa.schema([*SCHEMAS[table], *(pa.field(name, _INT) for name in ORDER)])


def encode(rows: pa.Table, **options: Any) -> bytes:
    """Statistics serve to skip row groups; for long text they would only repeat it."""
    sink = pa.BufferOutputStream()
    searched = [field.name for field in rows.schema if field.type in (_TEXT, _INT) and field.name not in _LONG]
    options = {"row_group_size": 4096, "write_statistics": searched, **options}
    pq.write_table(rows, sink, compression="zstd", write_page_checksum=True, **options)
    return bytes(sink.getvalue())


def encode_rows(table: str, rows: Sequence[Mapping[str, object]]) -> bytes:
    return encode(pa.Table.from_pylist(list(rows), SCHEMAS[table]), store_schema=False, write_statistics=False)


def decode(table: str, content: bytes) -> pa.Table:
    """Columns that a later format added are ignored, and those that an earlier one lacked are null."""
    found = ParquetFile(content).read(use_threads=False)
    columns = [
        found[field.name].cast(field.type) if field.name in found.schema.names else pa.nulls(len(found), field.type)
        for field in SCHEMAS[table]
    ]
    return pa.table(columns, schema=SCHEMAS[table])


def among(column: pa.ChunkedArray, values: Collection[Any]) -> pa.ChunkedArray:
    import pyarrow.compute as pc

    return pc.is_in(column, value_set=pa.array(list(values), column.type))

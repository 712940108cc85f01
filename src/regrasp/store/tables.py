"""The store's tables. Each only grows: a commit adds rows, and the past is the rows of earlier commits."""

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

# The first column is the one that the catalog sorts by. docs/store-format.md explains each.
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

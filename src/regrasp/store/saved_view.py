"""The `episodes` view of a large store, kept in the catalog so that a query builds only the rows that changed since."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from regrasp._version import __version__
from regrasp.files.parquet import ParquetFile
from regrasp.store import log, tables
from regrasp.store.catalog import CATALOG
from regrasp.store.changes import changed_episodes
from regrasp.store.lineage import Lineage
from regrasp.store.parts import held_out_folders
from regrasp.store.store import Snapshot

FEWEST_EPISODES = 5000
_MOST_CUT_OUT = 32
_STAMP = b"regrasp"
_REVISION = 3  # Raised when the same tables give other rows.

Build = Callable[[Collection[str] | None], pa.Table]
"""The view's rows for some episodes, or for all."""


def should_save(snapshot: Snapshot) -> bool:
    episodes = sum(run.rows for run in snapshot.state.runs.get("episodes", ()))
    return snapshot.commit == snapshot.state.commit and episodes >= FEWEST_EPISODES


def episodes_view(snapshot: Snapshot, build: Build) -> pa.Table:
    state = snapshot.state
    key = f"{CATALOG}/views/{state.last_purge}-episodes.parquet"
    with suppress(OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        saved = ParquetFile(content := snapshot.backend.get(key) or b"")
        commit, *stamp = json.loads(saved.schema_arrow.metadata[_STAMP])
        is_ours = 0 < commit <= state.commit and stamp == _stamp(snapshot, log.read_entry(snapshot.backend, commit)[1])
        changed = changed_episodes(snapshot, commit) if is_ours else None
        if changed is not None:
            # Most text repeats, and spelling it out for each row takes longer than the query.
            texts = [field.name for field in saved.schema_arrow if field.type == pa.string() and field.name != "id"]
            rows = _patched(ParquetFile(content, read_dictionary=texts).read(), changed, snapshot, build)
            if rows is not None:
                return rows
    rows = build(None)
    stamped = rows.replace_schema_metadata({_STAMP: json.dumps([state.commit, *_stamp(snapshot, state.digest)])})
    snapshot.catalog.keep(state, key, tables.encode(stamped, row_group_size=len(rows) or 1))
    return rows


def _stamp(snapshot: Snapshot, digest: str | None) -> list[object]:
    folders = sorted(map(list, held_out_folders(snapshot)))  # A folder that arrives can make an earlier one `test`.
    return [digest, __version__, _REVISION, snapshot.state.versions.get("vocabulary/terms"), folders]


def _had_whole_numbers(values: pa.ChunkedArray) -> bool:
    """In a column of fractions, which those rows then did not make one."""
    return bool(values.type == pa.float64()) and not any(value % 1 for value in values.drop_null().to_pylist())


def _patched(rows: pa.Table, changed: set[str], snapshot: Snapshot, build: Build) -> pa.Table | None:
    """`None` if the columns or their types may have changed."""
    if not changed:
        return rows
    lineage = Lineage(snapshot)
    family = lineage.family(map(lineage.current, changed))
    fresh, is_stale = build(family), tables.among(rows["id"], family)
    if not set(fresh.schema.names) <= set(rows.schema.names):
        return None
    columns, (stale, kept) = [], _apart(rows, is_stale)
    for field in rows.schema:
        if field.name not in fresh.schema.names or fresh[field.name].null_count == len(fresh):
            if stale[field.name].null_count < len(stale):  # It may have lost its last value.
                return None
            columns.append(pa.nulls(len(fresh), field.type))
        elif pa.types.is_dictionary(field.type) and fresh[field.name].type == pa.string():
            columns.append(fresh[field.name].dictionary_encode())
        elif fresh[field.name].type in (field.type, pa.int64() if _had_whole_numbers(stale[field.name]) else None):
            columns.append(fresh[field.name].cast(field.type))
        else:
            return None
    return pa.concat_tables([kept, pa.table(columns, schema=rows.schema)])


def _apart(rows: pa.Table, mask: pa.ChunkedArray) -> tuple[pa.Table, pa.Table]:
    """The rows in the mask, and the others. Cutting out a few copies nothing."""
    places = pc.indices_nonzero(mask).to_pylist()
    if len(places) > _MOST_CUT_OUT:
        return rows.take(places), rows.filter(pc.invert(mask))
    between = [rows[before + 1 : after] for before, after in pairwise([-1, *places, len(rows)])]
    return pa.concat_tables([rows[:0], *(rows[place : place + 1] for place in places)]), pa.concat_tables(between)

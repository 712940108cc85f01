"""Reading tables. The catalog is a copy of them in a few sorted files, and any part of it can be deleted.

It holds a spare copy of each commit's tables, files that merge the rows of many commits, and the checkpoint.
Whatever is missing or unreadable there is made again from the log.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from regrasp.files.parquet import ParquetFile
from regrasp.model.errors import RegraspError
from regrasp.model.validation import adapter
from regrasp.store import log, tables
from regrasp.store.backends.base import Backend
from regrasp.store.errors import DamagedStoreError, OvertakenError
from regrasp.store.objects import hash_in, sha256_of
from regrasp.store.state import Run, State

CATALOG = "catalog"
CHECKPOINT = f"{CATALOG}/checkpoint.json"
COMMITS_PER_CHECKPOINT = 16
_ALWAYS_MERGED_ROWS = 1024
_MOST_MERGED_ROWS = 250_000
_MOST_CACHED_SEGMENTS = 256
_BULKY = {"measurements": 256}
"""The tables whose rows can have megabytes, with the most rows to merge. They are never kept in memory."""

Match = tuple[str, Collection[Any]]
"""A column, and the values to look for in it."""


def copy_key(key: str) -> str:
    return f"{CATALOG}/copies/{key.rpartition('/')[2]}"


def merged_key(state: State, table: str, run: Run) -> str:
    return f"{CATALOG}/merged/{state.last_purge}-{table}-{run.first}-{run.last}-{run.digest[:12]}.parquet"


def merged_keys(state: State) -> set[str]:
    return {merged_key(state, table, run) for table, runs in state.runs.items() for run in runs if not run.object}


class Catalog:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._segments: dict[str, pa.Table] = {}
        self._is_read_only = False
        self._unsaved: dict[str, pa.Table] = {}  # For a reader who may not write.

    def read(
        self, state: State, table: str, columns: Sequence[str] | None, match: Match | None, since: int, until: int
    ) -> pa.Table:
        """The rows of commits `since` to `until`, in no set order."""
        schema = tables.full_schema(table)
        names = [*(columns or tables.SCHEMAS[table].names), *tables.ORDER]
        empty = pa.schema([schema.field(name) for name in names]).empty_table()
        return pa.concat_tables([empty, *self.read_parts(state, table, names, match, since, until)])

    def read_parts(
        self, state: State, table: str, names: list[str], match: Match | None, since: int, until: int
    ) -> Iterator[pa.Table]:
        """The same rows, a file at a time. `names` must include `commit`."""
        import pyarrow.compute as pc

        wanted = match and (match[0], sorted(set(match[1])))
        for run in state.runs.get(table, ()):
            if run.last >= since and run.first <= until and not (wanted and not wanted[1]):
                if wanted and table in _BULKY and self._lacks(state, run, wanted):
                    continue
                rows = self._read_run(state, table, run, names, wanted)
                if run.first < since or run.last > until:
                    commits = rows["commit"]
                    rows = rows.filter(pc.and_(pc.greater_equal(commits, since), pc.less_equal(commits, until)))
                yield rows

    def _lacks(self, state: State, run: Run, match: Match) -> bool:
        """Going by one column of a commit's own rows. Damage is left for the reading of the whole to deal with."""
        with suppress(OSError, ValueError, KeyError, RegraspError, pa.ArrowException):
            if run.object and (size := self._backend.size(key := state.resolve(run.object))):
                with self._backend.file(key, size).open() as stream:
                    found = tables.among(ParquetFile(stream).read([match[0]])[match[0]], match[1])
                return not any(chunk.true_count for chunk in found.chunks)
        return False

    def segment(self, state: State, table: str, key: str) -> pa.Table:
        """One commit's rows. Either the object or its spare copy will do, and a lost copy is made again."""
        key = state.resolve(key)
        if key not in self._segments:
            content = self.intact(key, copy_key(key))
            if content is None and (content := self.intact(key, key)) is not None:
                self.keep(state, copy_key(key), content)
            if content is None:
                if self._purged_since(state):
                    raise OvertakenError(f"{self._backend.location}: a purge ran meanwhile. Run the command again.")
                raise DamagedStoreError(
                    f"{self._backend.location}/{key}: this part of the {table} table is missing or corrupt, and so "
                    "is its spare copy. Restore either from a backup; `regrasp verify` lists all damage."
                )
            if table in _BULKY:
                return tables.decode(table, content)
            if len(self._segments) >= _MOST_CACHED_SEGMENTS:
                self._segments.pop(next(iter(self._segments)))
            self._segments[key] = tables.decode(table, content)
        return self._segments[key]

    def intact(self, key: str, place: str) -> bytes | None:
        """The content at `place`, if it is that of the object `key`."""
        content = self._backend.get(place)
        return content if content is not None and sha256_of(content) == hash_in(key) else None

    def load_checkpoint(self) -> State:
        """The saved state if it is sound and belongs to this log, else the empty one."""
        checksum, _, content = (self._backend.get(CHECKPOINT) or b"").partition(b"\n")
        if checksum != f'"{sha256_of(content)}"'.encode():
            return State()
        try:
            state: State = adapter(State).validate_json(content)
        except ValueError:
            return State()
        # A checkpoint that is ahead of the log proves that commits were lost, and reading the entry says so.
        is_sound = state.min_reader <= log.FORMAT and log.read_entry(self._backend, state.commit)[1] == state.digest
        return state if is_sound else State()

    def checkpoint(self, state: State) -> State:
        """Merge each table's newest runs, and save the state that names the result."""
        compact = replace(
            state, runs={table: self._merge_tail(state, table, runs) for table, runs in state.runs.items()}
        )
        with suppress(OSError, RegraspError):
            content = adapter(State).dump_json(compact)
            self._backend.put(CHECKPOINT, f'"{sha256_of(content)}"\n'.encode() + content)
            for key in merged_keys(state) - merged_keys(compact):
                self._backend.delete(key)
        return compact

    def _merge_tail(self, state: State, table: str, runs: list[Run]) -> list[Run]:
        """An older run joins in only once the newer rows rival it, so a small commit never rewrites a large run."""
        most, stop, compact = _BULKY.get(table, _MOST_MERGED_ROWS), len(runs), list[Run]()
        while stop and (not compact or runs[stop - 1].object):
            start, rows = stop - 1, runs[stop - 1].rows
            while start and rows + runs[start - 1].rows <= most:
                older = runs[start - 1]
                if not older.object and older.rows > max(2 * rows, _ALWAYS_MERGED_ROWS):
                    break
                start, rows = start - 1, rows + older.rows
            run = last = runs[stop - 1]
            if start < stop - 1 or (last.object and rows > _ALWAYS_MERGED_ROWS and table not in _BULKY):
                run = Run(first=runs[start].first, last=last.last, rows=rows, digest=last.digest)
                names = tables.full_schema(table).names
                self._save(state, table, run, [self._read_run(state, table, r, names, None) for r in runs[start:stop]])
            compact.append(run)
            stop = start
        return [*runs[:stop], *reversed(compact)]

    def _read_run(
        self, state: State, table: str, run: Run, names: list[str], match: tuple[str, list[Any]] | None
    ) -> pa.Table:
        if run.object:
            rows = _numbered(self.segment(state, table, run.object), run.first)
        elif (key := merged_key(state, table, run)) in self._unsaved:
            rows = self._unsaved[key]
        else:
            with suppress(OSError, ValueError, KeyError, pa.ArrowException):
                if size := self._backend.size(key):
                    with self._backend.file(key, size).open() as stream:
                        return _read_merged(ParquetFile(stream), names, match)
            rows = self._save(state, table, run, list(self._from_log(state, table, run)))
        return (rows.filter(tables.among(rows[match[0]], match[1])) if match else rows).select(names)

    def _from_log(self, state: State, table: str, run: Run) -> Iterator[pa.Table]:
        for number in range(run.first, run.last + 1):
            if segment := log.read_entry(self._backend, number)[0].tables.get(table):
                yield _numbered(self.segment(state, table, segment.object), number)

    def _save(self, state: State, table: str, run: Run, parts: list[pa.Table]) -> pa.Table:
        rows = pa.concat_tables(parts).sort_by(tables.SCHEMAS[table].names[0])
        key = merged_key(state, table, run)
        if self._is_read_only or not self.keep(state, key, tables.encode(rows)):
            self._unsaved[key] = rows
        return rows

    def keep(self, state: State, key: str, content: bytes) -> bool:
        """Write a file of the catalog, if the store allows that."""
        try:
            if not self._is_read_only:
                self._backend.put(key, content)
                if self._purged_since(state):  # That purge has already swept the catalog.
                    self._backend.delete(key)
        except (OSError, RegraspError):
            self._is_read_only = True
        return not self._is_read_only

    def _purged_since(self, state: State) -> bool:
        later = range(state.commit + 1, log.last_number(self._backend, state.commit) + 1)
        return any(log.read_entry(self._backend, number)[0].action == "purge" for number in later)


def _numbered(rows: pa.Table, commit: int) -> pa.Table:
    commits = pa.array(np.full(len(rows), commit, np.int64))
    return rows.append_column("commit", commits).append_column("position", pa.array(np.arange(len(rows), dtype="i8")))


def _read_merged(file: ParquetFile, names: list[str], match: tuple[str, list[Any]] | None) -> pa.Table:
    schema = pa.schema([file.schema_arrow.field(name) for name in names])
    if match is None:
        return file.read(names).select(names)
    column, values = match
    leaf = [file.schema.column(index).path for index in range(len(file.schema))].index(column)
    parts = [schema.empty_table()]
    for group in range(file.num_row_groups):
        bounds = file.metadata.row_group(group).column(leaf).statistics
        if bounds is not None and bounds.has_min_max:
            nearest = bisect_left(values, bounds.min)
            if nearest == len(values) or values[nearest] > bounds.max:
                continue
        found = tables.among(file.read_row_group(group, [column])[column], values)
        if any(chunk.true_count for chunk in found.chunks):
            parts.append(file.read_row_group(group, names).select(names).filter(found))
    return pa.concat_tables(parts)

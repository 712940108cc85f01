"""CSV, Parquet and JSON files that have a row or an entry for each step, as arrays.

JSON has a list for each signal or an object for each step, and at least 10 steps. It may also list several episodes,
and a table may have a row for each. A first or last line with no signals gives fields.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged
from regrasp.formats.arrays import MAX_ARRAY_BYTES
from regrasp.formats.boundaries import is_named_as_episode
from regrasp.formats.columns import to_array
from regrasp.formats.documents import as_text
from regrasp.formats.loose import csv_columns
from regrasp.formats.loose.fields import read_json
from regrasp.formats.loose.headings import arrays_among
from regrasp.formats.marks import EPISODE
from regrasp.formats.parquet import open_parquet
from regrasp.formats.roles import guess_role, is_signal, precedence
from regrasp.formats.selections import Index
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.stream import NS_PER_S, Role

TABLE_FORMATS = {".csv": "CSV", ".tsv": "CSV", ".parquet": "Parquet", ".json": "JSON", ".jsonl": "JSON"}
TABLE_FORMATS |= {".csv.gz": "CSV", ".tsv.gz": "CSV"}
_FEWEST_STEPS = 10
_STATISTIC = re.compile(r"[/_.](mean|std|min|max|low|high|q[0-9]{2})$")

Column = tuple[str, NDArray[Any]]


@dataclass(frozen=True, slots=True)
class TableArray:
    """`headings` are those of the columns that it joins."""

    file: File
    suffix: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    headings: tuple[str, ...]

    def __getitem__(self, index: Index) -> Any:
        return np.array(_parse(self.file, self.suffix)[self.name][1][index])


def suffix_of(path: str) -> str:
    return path[-7:].lower() if path[-7:].lower() in TABLE_FORMATS else path[path.rfind(".") :].lower()


def without_suffix(path: str) -> str:
    return path[: -len(suffix_of(path))] if "." in path else ""


def read_table(file: File, suffix: str) -> dict[str, TableArray]:
    parsed = _parse(file, suffix).items()
    return {name: TableArray(file, suffix, name, a.shape, a.dtype, headings) for name, (headings, a) in parsed}


def has_steps(path: str, file: File, *, is_in_episode: bool) -> bool:
    """Whether a table is a recording, and no sheet, statistics or settings. So is a damaged one, to be reported."""
    suffix, is_episode = suffix_of(path), is_named_as_episode(PurePosixPath(path).name)
    if TABLE_FORMATS[suffix] == "CSV":
        return csv_columns.is_recording(file, suffix)
    try:
        arrays = read_table(file, suffix).values()
    except DamagedFileError:
        return suffix == ".parquet" or is_episode or is_in_episode
    numeric = [a for a in arrays if a.shape and a.dtype.kind in "biuf" and not _STATISTIC.search(a.headings[0])]
    if suffix == ".parquet":
        return any((is_signal(a.name) and a.dtype.kind == "f") or (is_episode and a.shape[1:]) for a in numeric)
    tables = (a for a in numeric if a.shape[2:] or (a.shape[1:] and a.shape[0] >= _FEWEST_STEPS))
    return any(is_episode or is_signal(array.name) for array in tables)


@job_cache(4)
def _parse(file: File, suffix: str) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
    if suffix == ".parquet":
        columns = _parquet_columns(file)
    elif TABLE_FORMATS[suffix] == "JSON":
        columns = dict(_json_columns("", read_json(file, suffix)))
    else:
        columns = csv_columns.read_csv(file, suffix)
    columns = _with_stamps(_by_episode(columns))
    for name, values in columns.items():
        if values.dtype.hasobject and values.ndim and is_signal(name) and precedence(name) < 2:
            _refuse_ragged(file, name, values)
    rows = max((len(values) for values in columns.values() if values.ndim), default=0)
    numeric = [name for name, values in columns.items() if values.shape == (rows,) and values.dtype.kind in "biuf"]
    return {
        name: (own, np.column_stack([columns[heading] for heading in own]) if len(own) > 1 else columns[own[0]])
        for name, own in arrays_among(columns, numeric).items()
    }


def _by_episode(columns: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """A table with a row for each episode, whose cells hold all its steps, as numbered arrays."""
    ragged = (v for n, v in columns.items() if v.dtype.hasobject and v.ndim and is_signal(n) and precedence(n) == 0)
    if not (count := next((len(v) for v in ragged if all(_is_table(c) and len(c) >= _FEWEST_STEPS for c in v)), 0)):
        return columns
    listed = {name: values.tolist() for name, values in columns.items() if values.shape[:1] == (count,)}
    episodes = {f"episode_{n}": {name: cells[n] for name, cells in listed.items()} for n in range(count)}
    return {name: values for name, values in columns.items() if name not in listed} | dict(_json_columns("", episodes))


def _with_stamps(columns: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """ROS keeps a time in two columns, `sec` and `nanosec`."""
    for name in [name for name in columns if re.search("(^|[_./])secs?$", name)]:
        prefix = name[: name.rindex("sec")]
        fine = next((prefix + end for end in ("nanosec", "nsec", "nsecs") if prefix + end in columns), None)
        if (
            fine
            and columns[name].shape == columns[fine].shape
            and {columns[n].dtype.kind for n in (name, fine)} <= {*"iu"}
        ):
            seconds, rest = columns.pop(name).astype(np.int64), columns.pop(fine).astype(np.int64)
            columns[f"{prefix}timestamp_ns"] = seconds * NS_PER_S + rest
    return columns


def _refuse_ragged(file: File, name: str, rows: NDArray[Any]) -> None:
    """Or a state with one bad row would pass for a label."""
    if not (first := next((row for row in rows if isinstance(row, list) and row), None)):
        return
    for number, row in enumerate(rows if isinstance(first[0], int | float) else (), 1):
        if not isinstance(row, list) or len(row) != len(first) or any(isinstance(value, str) for value in row):
            raise damaged(file, f"{name} holds {str(row)[:40]} in row {number:,}, unlike its other rows", "Mend it.")


def _parquet_columns(file: File) -> dict[str, NDArray[Any]]:
    with open_parquet(file) as parquet:
        if sum(parquet.metadata.row_group(n).total_byte_size for n in range(parquet.num_row_groups)) > MAX_ARRAY_BYTES:
            raise damaged(file, f"it is past the limit of {MAX_ARRAY_BYTES >> 20} MB", "Save a file for each episode.")
        table = parquet.read()
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    # Hugging Face keeps a picture as its bytes and a path, and pandas numbers the rows.
    spare = {f"{name.removesuffix('.bytes')}.path" for name in table.column_names if name.endswith(".bytes")}
    named = zip(table.column_names, table.columns, strict=True)
    return {n.removesuffix(".bytes"): to_array(column) for n, column in named if n not in (*spare, "__index_level_0__")}


def _json_columns(name: str, node: object) -> Iterator[Column]:
    """A list of objects has one for each step, or for each episode."""
    if isinstance(node, dict):
        for key, value in _leaves(node, f"{name}/" if name else ""):
            yield from _json_columns(key, value)
    elif isinstance(node, list) and node and all(isinstance(item, dict) for item in node):
        rows = [dict(_leaves(item, "")) for item in node]
        counts = {max((len(v) for v in row.values() if _is_table(v)), default=0) for row in rows}
        if min(counts) and (re.fullmatch(f"{EPISODE}s|(demonstration|trajectorie)s", name) or len(counts) > 1):
            for number, row in enumerate(rows):
                yield from _json_columns(f"episode_{number}", row)
            return
        prefix = re.sub("(^|/)(data|steps|frames|records|samples|trajectory|timesteps)$", "", name)
        for end in (0, -1):  # A log may open with its settings, and close with its outcome.
            signals = [key for key, value in rows[len(rows) // 2].items() if is_signal(key) and value is not None]
            if signals and rows[end].keys().isdisjoint(signals):
                yield from _json_columns("", rows.pop(end))
        for key in dict.fromkeys(key for row in rows for key in row):
            values = [row.get(key) for row in rows]
            is_final = values[-1] is None and guess_role(key) is Role.ACTION and None not in values[:-1]
            yield from _json_values(f"{prefix}/{key}".lstrip("/"), values[:-1] if is_final else values)
    elif not name and _is_table(node) and all(_is_table(item) and isinstance(item[0], dict) for item in node):
        for number, item in enumerate(node):
            yield from _json_columns(f"episode_{number}", item)
    elif isinstance(node, list):
        yield from _json_values(name or "values", node)
    elif node is not None:
        yield name, np.array(as_text(node) if isinstance(node, str) else node)


def _is_table(value: object) -> TypeGuard[list[object]]:
    return isinstance(value, list) and len(value) > 1 and isinstance(value[0], list | dict)


def _leaves(node: dict[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{as_text(key)}/")
        else:
            yield prefix + as_text(key), value


def _json_values(name: str, values: list[object]) -> Iterator[Column]:
    if all(value is None or value == [] for value in values):
        return
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        yield name, to_array(pa.array(values))
        return
    yield name, np.fromiter(values, object, len(values))

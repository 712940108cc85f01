"""Taking some episodes' rows out of a table. What is not surely theirs stays, and the caller is told."""

import csv
import json
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.files.parquet import ParquetFile
from regrasp.model.files import File

_JSON_LINES = (".jsonl", ".ndjson")
TEXT_SUFFIXES = (".json", ".zattrs", *_JSON_LINES, ".csv", ".tsv", ".txt")
# A plain `episode` may count from 1, so it is not trusted to say which row goes.
_INDEX = re.compile(r"(\xef\xbb\xbf)?\W*(episode|ep)[_ -]?(index|idx)\W*", re.I)
_NAMED = re.compile(r"(?<![a-z])(?:episode|demo)[_-]?(\d{1,15})(?![_-]?\d)", re.I)
_BATCH_ROWS, _BATCH_BYTES = 256, 32 << 20


def number_in_name(name: str) -> int | None:
    return int(match[1]) if (match := _NAMED.search(name)) else None


def write_parquet_without(file: File, going: Set[int], target: Path) -> int | None:
    """How many rows went. `None`, and nothing is written, unless every row says which episode it is of."""
    with suppress(pa.ArrowException, OSError), file.open() as stream:
        source = ParquetFile(stream)
        if (column := next(filter(_INDEX.fullmatch, source.schema_arrow.names), None)) is None:
            return None
        size = sum(source.metadata.row_group(group).total_byte_size for group in range(source.num_row_groups))
        gone, is_understood = 0, True
        with pq.ParquetWriter(target, source.schema_arrow, compression="zstd") as writer:
            for batch in source.iter_batches(max(_BATCH_ROWS, _BATCH_BYTES * source.metadata.num_rows // (size or 1))):
                numbers = [_number(value) for value in batch[column].to_pylist()]
                kept = batch.filter(pa.array([number not in going for number in numbers], pa.bool_()))
                writer.write_batch(kept)
                gone, is_understood = gone + len(batch) - len(kept), is_understood and None not in numbers
        if is_understood:
            return gone
    target.unlink(missing_ok=True)
    return None


def text_without(content: bytes, going: Set[int], name: str) -> tuple[bytes, bool]:
    """JSON, JSON Lines or delimited text, and whether what is left is surely about other episodes only."""
    if not content.strip():
        return content, True
    if not content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")) and not name.lower().endswith(_JSON_LINES):
        return _delimited_without(content, going)
    pruner = _Pruner(going)
    if not name.lower().endswith(_JSON_LINES):
        with suppress(ValueError, RecursionError):
            document = json.loads(content)
            left = {} if _own_number(document) in going else pruner.pruned(document)
            is_clean = not left or (pruner.has_seen_records and not pruner.has_doubts)
            return content if left == document else json.dumps(left, indent=2).encode(), is_clean
    return b"".join(map(pruner.line, content.splitlines(keepends=True))), not pruner.has_doubts


@dataclass
class _Pruner:
    going: Set[int]
    has_seen_records: bool = False
    has_doubts: bool = False

    def line(self, line: bytes) -> bytes:
        try:
            record = json.loads(line)
            left = self.pruned([record])
        except (ValueError, RecursionError):
            self.has_doubts |= bool(line.strip())
            return line
        self.has_doubts |= not _owners(record)
        return line if left == [record] else b"".join(json.dumps(one).encode() + b"\n" for one in left)

    def pruned(self, node: Any) -> Any:
        if isinstance(node, list):
            each = [_owners(item) for item in node]
            self.has_doubts |= any(each) and not all(each)
            return [self.pruned(item) for item, own in zip(node, each, strict=True) if not self._go(own)]
        if not isinstance(node, dict):
            return node
        is_record = _own_number(node) is not None
        is_collection = not is_record and all(map(_owners, node.values()))
        left = {}
        for key, value in node.items():
            owners, named = _owners(value), number_in_name(key)
            if named is not None and not is_record and self._go(owners or {named}):
                continue
            if (is_collection or {_number(key)} == owners) and self._go(owners):
                continue
            mentioned = map(_number, value if isinstance(value, list) else [value]) if "episode" in key.lower() else ()
            is_ours = _INDEX.fullmatch(key) or not is_record
            self.has_doubts |= bool(is_ours) and not self.going.isdisjoint(
                [*mentioned, None if owners else _number(key)]
            )
            left[key] = self.pruned(value)
        return left

    def _go(self, owners: Set[int]) -> bool:
        self.has_seen_records |= bool(owners)
        return bool(owners) and owners <= self.going


def _own_number(node: Any) -> int | None:
    found = (_number(value) for key, value in node.items() if _INDEX.fullmatch(key)) if isinstance(node, dict) else ()
    return next(iter(found), None)


def _owners(node: Any) -> set[int]:
    """The episode that a record names, else those that the records nested in it do."""
    if (number := _own_number(node)) is not None:
        return {number}
    return set().union(*map(_owners, node.values())) if isinstance(node, dict) else set()


def _delimited_without(content: bytes, going: Set[int]) -> tuple[bytes, bool]:
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            column, kept, is_clean = None, [], True
            for cells, raw in _rows(content, delimiter):
                if column is None:
                    column = next((n for n, cell in enumerate(cells) if _INDEX.fullmatch(cell)), None)
                elif (number := _number(cells[column : column + 1])) in going:
                    continue
                else:
                    is_clean &= number is not None or not "".join(cells).strip()
                kept.append(raw)
            if column is not None:
                return b"".join(kept), is_clean
    return content, False


def _rows(content: bytes, delimiter: str) -> Iterator[tuple[list[str], bytes]]:
    """Each row with its own bytes, so that the rows that stay are not changed, whatever their encoding."""
    lines, first = content.splitlines(keepends=True), 0
    reader = csv.reader((line.decode("latin-1") for line in lines), delimiter=delimiter, strict=True)
    for cells in reader:
        yield cells, b"".join(lines[first : reader.line_num])
        first = reader.line_num


def _number(value: object) -> int | None:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, str) and (named := _NAMED.fullmatch(value.strip())):
        return int(named[1])
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str) and not isinstance(value, bool) and float(value).is_integer():
            return int(float(value))
    return None

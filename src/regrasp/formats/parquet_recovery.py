"""Reading a Parquet file whose writer died before the footer.

The pages are all there, and each has a header. Given the schema, they can be dealt back into columns and row
groups, and a footer made for them. It exists in memory only: the file is not changed.
"""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.files.parquet import ParquetFile
from regrasp.files.ranges import RangeReader
from regrasp.formats.parquet import MAGIC, open_parquet
from regrasp.formats.thrift import BINARY, I32, I64, LIST, STRUCT, Struct, encode_struct, read_struct
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File

_DICTIONARY_PAGE = 2
_DATA_PAGE_HEADERS = {0: 5, 3: 8}  # For each version of data page, the field that describes it.
_CODECS = {"snappy": 1, "zstd": 6, "none": 0}
_PHYSICAL_TYPES = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")
_ENCODINGS = [0, 3, 8]  # Plain, run-length, dictionary.


@dataclass(frozen=True)
class RecoveredFile:
    """The first `kept` bytes of `damaged`, then a footer for the row groups among them."""

    damaged: File
    kept: int
    packed_footer: bytes = field(repr=False)

    @property
    def location(self) -> str:
        return self.damaged.location

    @property
    def size(self) -> int:
        return self.kept + len(zlib.decompress(self.packed_footer))

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Spliced(self.damaged.open(), self.kept, zlib.decompress(self.packed_footer)))


@dataclass(frozen=True)
class _Page:
    start: int
    end: int
    values: int  # 0 for a dictionary.
    inflated: int


def recover(file: File, schema: pa.Schema, values_per_row: list[int]) -> RecoveredFile | None:
    """Find the whole row groups of `file`. `values_per_row` has an entry for each leaf column of `schema`."""
    empty = io.BytesIO()
    pq.write_table(schema.empty_table(), empty)
    leaves = ParquetFile(empty.getvalue()).schema
    footer_length = int.from_bytes(empty.getvalue()[-8:-4], "little")
    footer = read_struct(io.BytesIO(empty.getvalue()[-8 - footer_length : -8]))
    with file.open() as stream:
        groups = list(_row_groups(list(_pages(stream, file.size)), values_per_row))
    if not groups or len(leaves) != len(values_per_row):
        return None
    for codec in _CODECS.values():
        described = [_describe_group(rows, chunks, leaves, codec) for rows, chunks in groups]
        body = encode_struct({**footer, 3: (I64, sum(rows for rows, _ in groups)), 4: (LIST, (STRUCT, described))})
        packed = zlib.compress(body + len(body).to_bytes(4, "little") + MAGIC)
        recovered = RecoveredFile(file, groups[-1][1][-1][-1].end, packed)
        try:
            with open_parquet(recovered) as parquet:
                for _ in parquet.iter_batches(64, row_groups=[0], use_threads=False):
                    pass
        except DamagedFileError:
            continue
        return recovered
    return None


def _pages(stream: BinaryIO, size: int) -> Iterator[_Page]:
    position = len(MAGIC)
    while True:
        stream.seek(position)
        try:
            header = read_struct(stream)
            kind, inflated, stored = (int(header[number][1]) for number in (1, 2, 3))
            values = 0 if kind == _DICTIONARY_PAGE else int(header[_DATA_PAGE_HEADERS[kind]][1][1][1])
        except (ValueError, LookupError, TypeError):
            return
        end = stream.tell() + stored
        if min(stored, inflated, values) < 0 or end > size:
            return
        yield _Page(position, end, values, inflated + stream.tell() - position)
        position = end


def _row_groups(pages: list[_Page], values_per_row: list[int]) -> Iterator[tuple[int, list[list[_Page]]]]:
    position = 0
    while position < len(pages):
        # A column starts with its dictionary, so the first column ends at the next one; that gives the rows.
        end = next((i for i in range(position + 1, len(pages)) if not pages[i].values), len(pages))
        rows = sum(page.values for page in pages[position:end]) // values_per_row[0]
        chunks = []
        for width in values_per_row:
            start, missing = position, rows * width
            while missing > 0 and position < len(pages) and (position == start or pages[position].values):
                missing -= pages[position].values
                position += 1
            if missing or not rows:
                return
            chunks.append(pages[start:position])
        yield rows, chunks


def _describe_group(rows: int, chunks: list[list[_Page]], leaves: Any, codec: int) -> Struct:
    columns = []
    for number, pages in enumerate(chunks):
        leaf = leaves.column(number)
        column: Struct = {
            1: (I32, _PHYSICAL_TYPES.index(leaf.physical_type)),
            2: (LIST, (I32, _ENCODINGS)),
            3: (LIST, (BINARY, [leaf.path.encode()])),
            4: (I32, codec),
            5: (I64, sum(page.values for page in pages)),
            6: (I64, sum(page.inflated for page in pages)),
            7: (I64, pages[-1].end - pages[0].start),
            9: (I64, next(page.start for page in pages if page.values)),
        }
        if not pages[0].values:
            column[11] = I64, pages[0].start
        columns.append({2: (I64, 0), 3: (STRUCT, column)})
    inflated = sum(page.inflated for pages in chunks for page in pages)
    return {1: (LIST, (STRUCT, columns)), 2: (I64, inflated), 3: (I64, rows)}


class _Spliced(RangeReader):
    """The first `kept` bytes of `head`, and then `tail`."""

    def __init__(self, head: BinaryIO, kept: int, tail: bytes) -> None:
        def read(start: int, end: int) -> bytes:
            if start >= kept:
                return tail[start - kept : end - kept]
            head.seek(start)
            return head.read(min(end, kept) - start)

        super().__init__(kept + len(tail), read)
        self._head = head

    def close(self) -> None:
        self._head.close()
        super().close()

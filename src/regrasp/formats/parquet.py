"""Reading rows of Parquet files in bounded memory, however large their row groups are."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate

import pyarrow as pa

from regrasp.engine.caches import on_job_end
from regrasp.files.damage import damaged
from regrasp.files.parquet import ParquetFile
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File

MAGIC = b"PAR1"
MAX_EPISODE_BYTES = 4 << 30
_BATCH_BYTES = 4 << 20
_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)


@contextmanager
def open_parquet(file: File) -> Iterator[ParquetFile]:
    try:
        with file.open() as stream:
            yield ParquetFile(stream, buffer_size=1 << 20, page_checksum_verification=False)
    except _ERRORS as error:
        raise _explain(file, error) from error


def read_table(file: File, columns: Sequence[str] | None = None) -> pa.Table:
    with open_parquet(file) as parquet:
        return parquet.read(columns)


def lacks_footer(file: File) -> bool:
    if file.size < 2 * len(MAGIC):
        return False
    try:
        with file.open() as stream:
            head = stream.read(len(MAGIC))
            stream.seek(file.size - len(MAGIC))
            return head == MAGIC and stream.read() != MAGIC
    except OSError:
        return False


def read_rows(file: File, start: int, stop: int) -> pa.Table:
    """Rows `start` to `stop`. Reading on in the same file continues where the last call ended."""
    if not (_cursor and _cursor[0].file == file and _cursor[0].position <= start):
        _close_cursor()
        _cursor.append(_Cursor(file))
    try:
        return _cursor[0].read(start, stop)
    except _ERRORS as error:
        _close_cursor()
        raise _explain(file, error) from error
    finally:
        if _cursor and stop >= _cursor[0].rows:
            _close_cursor()


class _Cursor:
    def __init__(self, file: File) -> None:
        self.file = file
        self.position = 0
        self.closing = ExitStack()
        self._parquet = self.closing.enter_context(open_parquet(file))
        self.rows: int = self._parquet.metadata.num_rows
        self._groups = [self._parquet.metadata.row_group(i) for i in range(self._parquet.num_row_groups)]
        self._ends = list(accumulate(group.num_rows for group in self._groups))
        self._group_end = 0
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._rest: pa.RecordBatch | None = None

    def read(self, start: int, stop: int) -> pa.Table:
        kept, size = [], 0
        while self.position < stop:
            if max(start, self.position) >= self._group_end:
                self._enter_group(max(start, self.position))
            batch = self._rest if self._rest is not None else next(self._batches, None)
            if batch is None:
                raise OSError("it holds fewer rows than its footer says")
            used = min(len(batch), stop - self.position)
            skipped = max(start - self.position, 0)
            if skipped < used:
                kept.append(batch.slice(skipped, used - skipped))
                size += kept[-1].nbytes
            self._rest = batch.slice(used) if used < len(batch) else None
            self.position += used
            if size > MAX_EPISODE_BYTES:
                raise damaged(self.file, "one episode exceeds the limit of 4 GB of table data", "Split the episode.")
        return pa.Table.from_batches(kept, self._parquet.schema_arrow)

    def _enter_group(self, row: int) -> None:
        if (number := bisect_right(self._ends, row)) == len(self._groups):
            raise OSError("it changed while it was being read")
        group, self._group_end, self._rest = self._groups[number], self._ends[number], None
        rows = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 4096)
        self._batches = self._parquet.iter_batches(rows, row_groups=[number])
        self.position = self._group_end - group.num_rows


_cursor: list[_Cursor] = []


def _close_cursor() -> None:
    while _cursor:
        _cursor.pop().closing.close()


def _explain(file: File, error: Exception) -> DamagedFileError:
    if lacks_footer(file):
        return damaged(
            file,
            "the Parquet footer is missing: the recording died before finalize(), or the copy was cut short",
            "Copy it again if a whole one exists; else record its episodes again.",
        )
    reason = getattr(error, "strerror", None) or str(error).partition("\n")[0][:120]
    return damaged(file, f"not readable as Parquet ({reason})")


on_job_end(_close_cursor)

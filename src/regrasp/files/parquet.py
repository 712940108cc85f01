"""The one way to open Parquet.

An Arrow thread that still holds a Python object when the interpreter ends aborts the process. So Python's streams
are read on the calling thread only, and Python's bytes are copied into Arrow's own memory.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq


class ParquetFile(pq.ParquetFile):  # type: ignore[misc]  # noqa: TID251
    """PyArrow's class, with its options. Page checksums are verified where a file has them, unless turned off."""

    def __init__(self, source: bytes | Path | BinaryIO, **options: Any) -> None:
        self._may_use_threads = isinstance(source, bytes | Path)
        if isinstance(source, bytes):
            copy = pa.BufferOutputStream()
            copy.write(source)
            source = pa.BufferReader(copy.getvalue())
        super().__init__(source, pre_buffer=False, **{"page_checksum_verification": True, **options})

    def read(self, *args: Any, **options: Any) -> pa.Table:
        return self._call(super().read, *args, **options)

    def read_row_group(self, *args: Any, **options: Any) -> pa.Table:
        return self._call(super().read_row_group, *args, **options)

    def read_row_groups(self, *args: Any, **options: Any) -> pa.Table:
        return self._call(super().read_row_groups, *args, **options)

    def iter_batches(self, *args: Any, **options: Any) -> Any:
        return self._call(super().iter_batches, *args, **options)

    def _call(self, method: Callable[..., Any], *args: Any, use_threads: bool = True, **options: Any) -> Any:
        return method(*args, use_threads=use_threads and self._may_use_threads, **options)

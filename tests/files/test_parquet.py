import io
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from regrasp.files.parquet import ParquetFile


class WatchedStream(io.BytesIO):
    threads = frozenset()

    def read(self, *args):
        self.threads |= {threading.get_ident()}
        return super().read(*args)


@pytest.mark.parametrize(
    "read",
    [
        lambda file: file.read(),
        lambda file: file.read_row_group(0, use_threads=True),
        lambda file: file.read_row_groups([0]),
        lambda file: pa.Table.from_batches(file.iter_batches(100)),
    ],
)
def test_no_other_thread_touches_a_python_stream(read):
    table = pa.table({f"column_{number}": range(20_000) for number in range(8)})
    written = io.BytesIO()
    pq.write_table(table, written)
    stream = WatchedStream(written.getvalue())

    assert read(ParquetFile(stream)) == table
    assert stream.threads == {threading.get_ident()}
    assert read(ParquetFile(written.getvalue())) == table

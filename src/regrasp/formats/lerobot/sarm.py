"""`sarm_progress.parquet`, from which LeRobot's reward-weighted training takes its weights."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.files.parquet import ParquetFile

SARM_PROGRESS = "sarm_progress.parquet"
_KEYS = ["index", "episode_index", "frame_index"]


def write_sarm_progress(folder: Path, column: str) -> None:
    """From a column of a dataset that has been written, so that `index` is that dataset's own."""
    parts = [ParquetFile(path).read([*_KEYS, column]) for path in sorted(folder.glob("data/**/*.parquet"))]
    rows = pa.concat_tables(parts).sort_by("index")
    heads = dict.fromkeys(("progress_sparse", "progress_dense"), rows[column].cast(pa.float32()))
    pq.write_table(pa.table({**{key: rows[key].cast(pa.int64()) for key in _KEYS}, **heads}), folder / SARM_PROGRESS)

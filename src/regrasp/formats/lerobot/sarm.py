"""The progress from which LeRobot's reward-weighted training takes its weights."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.files.parquet import ParquetFile

SARM_PROGRESS = "sarm_progress.parquet"
SCORES_IDENTITY = "lerobot.scores.dataset"
_SCORE, _SIGNAL = "regrasp", "progress"
SCORE_KEYS = ("index", "episode_index", "frame_index")


def write_progress(folder: Path, column: str, repo_id: str) -> None:
    """From a column of a dataset that has been written, so that `index` is that dataset's own."""
    parts = [ParquetFile(path).read([*SCORE_KEYS, column]) for path in sorted(folder.glob("data/**/*.parquet"))]
    write_progress_of(pa.concat_tables(parts).sort_by("index"), column, folder, repo_id)


def write_progress_of(rows: pa.Table, column: str, folder: Path, repo_id: str) -> None:
    """Up to 0.6, lerobot reads `sarm_progress.parquet`. Later it reads a file in `scores/`, tied to `repo_id`."""
    keys, progress = {key: rows[key].cast(pa.int64()) for key in SCORE_KEYS}, rows[column].cast(pa.float32())
    pq.write_table(pa.table({**keys, "progress_sparse": progress, "progress_dense": progress}), folder / SARM_PROGRESS)

    _, starts, lengths = np.unique(keys["episode_index"].to_numpy(), return_index=True, return_counts=True)
    identity = {"repo_id": repo_id, "revision": None, "total_episodes": len(starts), "total_frames": len(rows)}
    signal = {"description": "Progress through the task", "greater_is_better": True, "allow_nan": True}
    footer = {
        "lerobot.scores.format": "lerobot.scores",
        "lerobot.scores.schema_version": "1",
        "lerobot.scores.info": json.dumps({"signals": {_SIGNAL: signal}}),
        SCORES_IDENTITY: json.dumps(identity),
    }
    scores = pa.table({**keys, _SIGNAL: progress}, metadata=footer)
    (folder / "scores").mkdir(exist_ok=True)
    with pq.ParquetWriter(folder / "scores" / f"{_SCORE}.parquet", scores.schema) as writer:
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            writer.write_table(scores.slice(start, length), length)  # LeRobot wants a row group for each episode.


def weighting_options(release: tuple[int, ...]) -> list[str]:
    """What makes that release of `lerobot-train` weight frames by the progress; nothing before 0.6."""
    score = [f"--sample_weighting.score_name={_SCORE}", f"--sample_weighting.signal_name={_SIGNAL}"]
    return ["--sample_weighting.type=rabc", *score * (release >= (0, 7))] if release >= (0, 6) else []

"""Carrying LeRobot's scores into a copy: tables beside the data, with a row for some or all frames."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from regrasp.align.interpolate import nearest
from regrasp.align.pooling import source_title
from regrasp.engine.pool import Failure, Pool
from regrasp.exports.job import Job
from regrasp.exports.privacy import Redactor
from regrasp.exports.result import Written
from regrasp.exports.writers.base import differs
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.sarm import SCORE_KEYS, SCORES_IDENTITY
from regrasp.formats.lerobot.scores import ScoreTable
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.stream import NS_PER_S
from regrasp.sources.reading import unwrapped

_Rows = dict[int, tuple[NDArray[np.int64], pa.Table]]
"""By the copy's episode number: the frames that have a score, and their scores."""


@dataclass(frozen=True, eq=False)
class _SourceRows:
    """Where an episode of the copy lies in its source.

    Attributes:
        rows: For each frame of the copy, the source's nearest frame.
        length: The number of frames in the source's episode.
    """

    episode: int
    rows: NDArray[np.int64]
    length: int


class _Scores:
    """One source's table. Raises `DamagedFileError`."""

    def __init__(self, file: File, redactor: Redactor) -> None:
        self._table = table = ScoreTable(file)
        columns = zip(table.values.schema.names, table.values.columns, strict=True)
        self._values = pa.table({name: redactor.column(name, column.combine_chunks()) for name, column in columns})
        self._footer = redactor.document(table.footer)

    @property
    def kind(self) -> str:
        """Tables of one kind can share a file."""
        return f"{self._values.schema} {sorted(item for item in self._footer.items() if item[0] != SCORES_IDENTITY)}"

    def rows_of(self, origins: Mapping[int, _SourceRows | None]) -> _Rows:
        return {number: self._of(origin) for number, origin in origins.items()}

    def write(self, rows: _Rows, path: Path, starts: NDArray[np.int64], repo_id: str) -> None:
        """`starts` has each episode's first `index` in the copy, and then the number of frames."""
        footer = dict(self._footer)
        if SCORES_IDENTITY in footer:  # LeRobot refuses scores that name another dataset, or a larger one.
            version = dict(re.findall(r'"(lerobot_version)":\s*"([^"]*)"', footer[SCORES_IDENTITY]))
            totals = {"total_episodes": len(starts) - 1, "total_frames": int(starts[-1])}
            footer[SCORES_IDENTITY] = json.dumps({**version, "repo_id": repo_id, "revision": None, **totals})
        schema = pa.schema([*((key, pa.int64()) for key in SCORE_KEYS), *self._values.schema], footer)
        path.parent.mkdir(exist_ok=True)
        with pq.ParquetWriter(path, schema) as writer:
            for number, (frames, values) in sorted(rows.items()):
                keys = starts[number] + frames, np.full(len(frames), number), frames
                if len(frames):  # LeRobot merges scores only if each episode is one row group.
                    writer.write_table(pa.table([*keys, *values.columns], schema=schema), len(frames))

    def _of(self, origin: _SourceRows | None) -> tuple[NDArray[np.int64], pa.Table]:
        """Values are chosen and never blended, because a score may be a category."""
        if origin is None:
            raise DamagedFileError("its episodes were cut as they were ingested, so its frame numbers no longer hold")
        first, scored = self._table.find(origin.episode, origin.length)
        by_row = np.full(origin.length, -1)
        by_row[scored] = first + np.arange(len(scored))
        picks = by_row[origin.rows]
        # Where few frames are scored, the score of one that a lower rate drops goes to the nearest, if that has none.
        dropped = np.setdiff1d(scored[(scored > origin.rows[0]) & (scored < origin.rows[-1])], origin.rows)
        homes = nearest(origin.rows, dropped)
        is_free = picks[homes] < 0
        picks[homes[is_free]] = by_row[dropped[is_free]]
        frames = np.flatnonzero(picks >= 0)
        return frames, self._values.take(picks[frames])


def carry_scores(
    datasets: Sequence[Dataset],
    jobs: Sequence[Job],
    written: Sequence[Written],
    folder: Path,
    repo_id: str,
    redactor: Redactor,
    pool: Pool,
) -> list[str]:
    """Write each table with the copy's episode and frame numbers, and return notes. `jobs` are in the copy's order."""
    sources = {d.name: d for d in datasets if any(map(layout.SCORE_FILE.fullmatch, d.metadata_files))}
    numbers = [number for number, job in enumerate(jobs) if job.entry.dataset in sources]
    origins: dict[str, dict[int, _SourceRows | None]] = defaultdict(dict)
    for number, origin in zip(numbers, pool.map(_origin_of, [jobs[n] for n in numbers]), strict=True):
        if isinstance(origin, Failure):
            raise differs(origin.message)
        origins[jobs[number].entry.dataset][number] = origin
    notes: list[str] = []
    files: dict[str, dict[str, tuple[_Scores, _Rows]]] = defaultdict(dict)
    for name, own in origins.items():
        for path in sorted(filter(layout.SCORE_FILE.fullmatch, sources[name].metadata_files)):
            try:
                scores = _Scores(sources[name].metadata_files[path], redactor)
                rows = scores.rows_of(own)
            except DamagedFileError as error:
                notes.append(f"Not in the copy: {path} of {source_title(sources[name])}: {str(error).rstrip('.')}.")
            else:
                files[path].setdefault(scores.kind, (scores, {}))[1].update(rows)
    starts = np.cumsum([0, *(one.frames for one in written)])
    for path, kinds in files.items():
        for number, (scores, rows) in enumerate(kinds.values(), 1):
            written_as = PurePosixPath(path).with_stem(PurePosixPath(path).stem + f"-{number}" * (number > 1))
            scores.write(rows, folder / written_as, starts, repo_id)
            reason = f", and apart from {path}, which another source scored otherwise" * (number > 1)
            notes.append(f"Carried {written_as}, renumbered with the rows{reason}.")
    return notes


def _origin_of(job: Job) -> _SourceRows | None:
    ref, episode = unwrapped(job.entry.ref), job.load()
    whole, grid = (episode.as_read or episode) if ref is job.entry.ref else ref.load(), episode.grid
    if whole.manifest.cut:
        return None
    order = np.argsort(whole.lead.times_ns, kind="stable")
    times_ns = np.rint(grid.source_times_s * NS_PER_S).astype(np.int64) - whole.manifest.start_ns
    return _SourceRows(ref.source_index, order[nearest(whole.lead.times_ns[order], times_ns)], len(order))

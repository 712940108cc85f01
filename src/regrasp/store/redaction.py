"""Making copies of shared files that lack a purged episode."""

import csv
import io
import json
import uuid
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.files.local import LocalFile
from regrasp.files.parquet import ParquetFile
from regrasp.model.files import File
from regrasp.model.stream import VideoClip
from regrasp.video.container import read_header
from regrasp.video.remux import VideoJoiner, cut_frames

_EPISODE_COLUMN = "episode_index"
_BATCH_ROWS = 256
_FALLBACK_RATE_HZ = 30


def without_episodes(file: File, name: str, numbers: Collection[int], folder: Path) -> File | None:
    """A table less the rows of some episodes. `None` if `file` is no table with rows by episode."""
    suffix = PurePosixPath(name).suffix.lower()
    target = _free_path(folder, suffix)
    with file.open() as stream:
        try:
            if suffix == ".parquet":
                is_done = _parquet_without(ParquetFile(stream), numbers, target)
            elif suffix in (".jsonl", ".csv"):
                lines = (_json_lines_without if suffix == ".jsonl" else _csv_without)(stream.read(), numbers)
                is_done = lines is not None and target.write_bytes(lines) >= 0
            else:
                is_done = False
        except (pa.ArrowInvalid, UnicodeDecodeError, csv.Error):
            is_done = False
    return LocalFile.at(target) if is_done else None


def own_video(clip: VideoClip, folder: Path) -> tuple[VideoClip, bool]:
    """The clip in a file of its own, and whether it had to be encoded anew because it began between key frames."""
    rate_hz = read_header(clip.file).rate_hz or _FALLBACK_RATE_HZ
    target = _free_path(folder, ".mp4")
    cut = cut_frames(clip, range(clip.count), rate_hz, target)
    if not cut.reencoded:
        joiner = VideoJoiner(target, rate_hz)
        try:
            joiner.append(cut.clip)
        finally:
            joiner.close()
    return VideoClip(LocalFile.at(target), 0, clip.count), cut.reencoded


def _free_path(folder: Path, suffix: str) -> Path:
    folder.mkdir(exist_ok=True)
    return folder / f"{uuid.uuid4().hex}{suffix}"


def _parquet_without(source: ParquetFile, numbers: Collection[int], target: Path) -> bool:
    if _EPISODE_COLUMN not in source.schema_arrow.names:
        return False
    with pq.ParquetWriter(target, source.schema_arrow, compression="zstd") as writer:
        rows = max(_BATCH_ROWS, (32 << 20) * source.metadata.num_rows // max(_bytes_in(source), 1))
        for batch in source.iter_batches(rows):
            kept = [_number(value) not in numbers for value in batch[_EPISODE_COLUMN].to_pylist()]
            writer.write_batch(batch.filter(pa.array(kept, pa.bool_())))
    return True


def _bytes_in(source: ParquetFile) -> int:
    return sum(source.metadata.row_group(group).total_byte_size for group in range(source.num_row_groups))


def _json_lines_without(content: bytes, numbers: Collection[int]) -> bytes | None:
    def is_kept(line: bytes) -> bool:
        try:
            return _number(json.loads(line)[_EPISODE_COLUMN]) not in numbers
        except (ValueError, KeyError, TypeError):
            return _EPISODE_COLUMN.encode() not in line  # A cut-off line could be anybody's.

    kept = [line for line in content.splitlines(keepends=True) if is_kept(line)]
    return b"".join(kept) if _EPISODE_COLUMN.encode() in content else None


def _csv_without(content: bytes, numbers: Collection[int]) -> bytes | None:
    header, *rows = [*csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")), list[str]()]
    if _EPISODE_COLUMN not in header:
        return None
    column, text = header.index(_EPISODE_COLUMN), io.StringIO()
    csv.writer(text).writerows([header, *(row for row in rows if row and _number(row[column:][:1]) not in numbers)])
    return text.getvalue().encode()


def _number(value: object) -> int | None:
    value = value[0] if isinstance(value, list) and value else value
    try:
        return int(value) if isinstance(value, int | float | str) else None
    except (ValueError, OverflowError):
        return None

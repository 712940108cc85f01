"""A LeRobot dataset that is stored as Lance, shown as the Parquet and MP4 files that it was made from."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, BinaryIO

import lancedb
import pyarrow.parquet as pq

from regrasp.engine.caches import job_cache
from regrasp.files.derived import DerivedFile
from regrasp.files.listed import ListedFolder
from regrasp.files.local import LocalFolder
from regrasp.files.ranges import RangeReader
from regrasp.files.unforked import call_unforked, is_forked
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.metadata import read_metadata
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File, Folder

_READ_AHEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class _LanceTable:
    """`tag` changes whenever one of its files does."""

    root: str
    name: str
    tag: str

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            yield _open(self)
        except (ValueError, RuntimeError, OSError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise DamagedFileError(
                f"{self.root}/{self.name}.lance: is not readable as Lance ({cause}). Copy or download it again."
            ) from error


@dataclass(frozen=True)
class _Video:
    location: str
    size: int
    table: _LanceTable
    row: int

    @property
    def tag(self) -> str:
        return self.table.tag

    def open(self) -> BinaryIO:
        return io.BufferedReader(RangeReader(self.size, self._fetch), _READ_AHEAD_BYTES)

    def _fetch(self, start: int, end: int) -> bytes:
        if is_forked():  # Lance's threads do not survive a fork.
            return call_unforked(self._fetch, start, end)
        with self.table.opened() as table:
            return bytes(table.fetch_blob_ranges("video_bytes", [(self.row, start, end - start)])[0].as_py())


def as_plain_files(folder: Folder) -> Folder:
    """Nothing is unpacked until it is read. A store keeps these files, so it needs no Lance to read them."""
    files, root = folder.files(), str(folder.path) if isinstance(folder, LocalFolder) else folder.location
    meta = read_metadata(folder.location, files)
    plain = {path: file for path, file in files.items() if not layout.LANCE_FILE.match(path)}
    frames, by_path = _table_in(root, "frames", files), defaultdict(list)
    with frames.opened() as table:
        numbers = table.search().select(["episode_index"]).limit(None).to_arrow()["episode_index"].unique()
    for number in numbers.drop_null().to_pylist():
        by_path[meta.data_path(number) or "data/unlisted.parquet"].append(int(number))
    names = {name.replace(".", "_"): name for name in meta.features}
    for path, episodes in by_path.items():
        plain[path] = DerivedFile(f"{folder.location}/{path}", frames.tag, partial(_write, frames, episodes, names))
    if folder.has("videos.lance"):
        with (videos := _table_in(root, "videos", files)).opened() as table:
            columns = ["video_key", "chunk_index", "file_index", "file_size"]
            rows = table.search().select(columns).with_row_id(True).limit(None).to_list()
        for row in rows:
            path = str(layout.fill_template(layout.VIDEO_V3, row))
            plain[path] = _Video(f"{folder.location}/{path}", row["file_size"], videos, row["_rowid"])
    return ListedFolder(folder.location, plain, folder.revision)


def _table_in(root: str, name: str, files: Mapping[str, File]) -> _LanceTable:
    own = [file for path, file in files.items() if path.startswith(f"{name}.lance/")]
    return _LanceTable(root, name, hashlib.sha256(repr(own).encode()).hexdigest())


@job_cache(8)
def _open(table: _LanceTable) -> Any:
    options = None
    if table.root.startswith("s3://"):
        from regrasp.files.s3 import source_settings

        options = source_settings(table.root)
    return lancedb.connect(table.root, storage_options=options).open_table(table.name)


def _write(frames: _LanceTable, episodes: Sequence[int], names: Mapping[str, str], stream: IO[bytes]) -> None:
    """Lance allows no dots in a column's name, so `names` has each one's own."""
    with frames.opened() as table:
        rows = table.search().where(f"episode_index IN ({', '.join(map(str, episodes))})").limit(None).to_arrow()
        rows = rows.sort_by("index").rename_columns([names.get(name, name) for name in rows.schema.names])
    pq.write_table(rows, stream, row_group_size=4096)

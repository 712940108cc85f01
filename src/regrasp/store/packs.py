"""Packs: Parquet files with one row for each episode, holding its manifest and its streams.

The columns are `id`, `manifest`, and for each stream the lists `times_ns/NAME` and `values/NAME`. A signal's samples
follow one another in one flat list. Images are one encoded file for each frame. A video has only its times here.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.engine.caches import job_cache
from regrasp.files.parquet import ParquetFile
from regrasp.model.episode import Episode, Manifest
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding
from regrasp.model.stream import Camera, Clock, PictureEdit, Records, Signal, Stream, VideoClip
from regrasp.store import tables
from regrasp.store.backends.base import Backend
from regrasp.store.manifests import StoredManifest, StoredStream, parse_manifest, spec_of
from regrasp.store.store import to_json
from regrasp.store.zipped import file_of, zipped_frames

HEAL = "Run `regrasp verify --full`, then ingest its source again."
_GROUP_BYTES = 1 << 20

Columns = dict[str, pa.Array]


def columns_of(episode: Episode) -> Columns:
    """An episode's streams as flat arrays. A signal's samples follow one another."""
    columns = {}
    for name, stream in episode.streams.items():
        columns[f"times_ns/{name}"] = pa.array(stream.times_ns, pa.int64())
        if isinstance(stream, Signal):
            columns[f"values/{name}"] = pa.array(np.ascontiguousarray(stream.values).reshape(-1))
        elif isinstance(stream, Records):
            columns[f"values/{name}"] = stream.values
        elif not isinstance(stream.frames, VideoClip) and file_of(stream) is None:
            columns[f"values/{name}"] = pa.array(list(stream.frames), pa.large_binary())
    return columns


def layout_of(columns: Columns) -> tuple[tuple[str, pa.DataType], ...]:
    """Episodes with the same layout can share a pack."""
    return tuple((name, array.type) for name, array in columns.items())


def encode_pack(episodes: Sequence[tuple[StoredManifest, Columns]]) -> bytes:
    table = {
        "id": pa.array([manifest["id"] for manifest, _ in episodes]),
        "manifest": pa.array([to_json(manifest) for manifest, _ in episodes]),
    }
    for name in episodes[0][1]:
        arrays = [columns[name] for _, columns in episodes]
        offsets = np.cumsum([0, *map(len, arrays)], dtype=np.int64)
        table[name] = pa.LargeListArray.from_arrays(offsets, pa.concat_arrays(arrays))
    return _encode(pa.table(table))


def rewrite_pack(
    backend: Backend, key: str, without: Collection[str], edit: Callable[[StoredManifest], StoredManifest]
) -> bytes:
    """The pack less some episodes, with `edit` applied to the other manifests."""
    with _explained(backend, key):
        table = ParquetFile(backend.get(key) or b"").read()
    table = table.filter(pa.array([episode not in without for episode in table["id"].to_pylist()]))
    manifests = [to_json(edit(json.loads(text))) for text in table["manifest"].to_pylist()]
    return _encode(table.set_column(1, "manifest", pa.array(manifests)))


def ids_in(backend: Backend, key: str) -> set[str]:
    with _explained(backend, key):
        return set(_index(backend, key)[2])


def read_manifest(backend: Backend, key: str, episode_id: str) -> StoredManifest:
    return parse_manifest(_read_row(backend, key, episode_id)["manifest"][0].as_py(), backend.location)


def read_manifests(backend: Backend, key: str) -> list[str]:
    """All of a pack's, as JSON."""
    with _explained(backend, key):
        file, metadata, _ = _index(backend, key)
        with file.open() as stream:
            return list(ParquetFile(stream, metadata=metadata).read(["manifest"])["manifest"].to_pylist())


def read_episode(backend: Backend, key: str, episode_id: str, videos: Mapping[str, File]) -> Episode:
    """`videos` has the raw files that the manifest names, by hash."""
    row = _read_row(backend, key, episode_id)
    manifest = parse_manifest(row["manifest"][0].as_py(), backend.location)
    streams = {entry["name"]: _stream(entry, row, videos) for entry in manifest["streams"]}
    return Episode(Manifest.from_json(manifest), streams, tuple(map(Finding.from_json, manifest["findings"])))


def read_signals(backend: Backend, key: str, episode_id: str) -> Episode:
    """The episode with its numeric streams alone, which need no raw file."""
    row = _read_row(backend, key, episode_id)
    manifest = parse_manifest(row["manifest"][0].as_py(), backend.location)
    streams = {entry["name"]: _stream(entry, row, {}) for entry in manifest["streams"] if entry["kind"] == "signal"}
    return Episode(Manifest.from_json(manifest), streams)


def _stream(entry: StoredStream, row: pa.Table, videos: Mapping[str, File]) -> Stream:
    spec, kind = spec_of(entry), entry["kind"]
    timed = spec, row[f"times_ns/{spec.name}"][0].values.to_numpy(zero_copy_only=False, writable=True)
    clock = Clock(entry["clock"])
    if kind == "video":
        video, edits = entry["video"], frozenset(map(PictureEdit, entry.get("edits", ())))
        return Camera(*timed, clock, VideoClip(videos[video["sha256"]], video["start"], video["count"], edits))
    if kind == "zip":
        return Camera(*timed, clock, zipped_frames(videos[entry["video"]["sha256"]], entry["samples"]))
    values = row[f"values/{spec.name}"][0].values
    if kind == "images":
        return Camera(*timed, clock, values.to_pylist())
    if kind == "records":
        return Records(*timed, clock, pa.concat_arrays([values]))
    numbers = values.to_numpy(zero_copy_only=False, writable=True)
    return Signal(*timed, clock, numbers.reshape(entry["samples"], *spec.shape))


def _encode(table: pa.Table) -> bytes:
    return tables.encode(table, row_group_size=max(_GROUP_BYTES * len(table) // table.nbytes, 1))


def _read_row(backend: Backend, key: str, episode_id: str) -> pa.Table:
    with _explained(backend, key):
        group, row = _index(backend, key)[2][episode_id]
        return _group(backend, key, group).slice(row, 1)


@job_cache(8)
def _index(backend: Backend, key: str) -> tuple[File, pq.FileMetaData, dict[str, tuple[int, int]]]:
    file = backend.file(key, backend.size(key) or 0)
    with file.open() as stream:
        parquet = ParquetFile(stream)
        ids = iter(parquet.read(["id"])["id"].to_pylist())
    groups = range(parquet.num_row_groups)
    places = {next(ids): (group, row) for group in groups for row in range(parquet.metadata.row_group(group).num_rows)}
    return file, parquet.metadata, places


@job_cache(2)
def _group(backend: Backend, key: str, group: int) -> pa.Table:
    file, metadata, _ = _index(backend, key)
    with file.open() as stream:
        return ParquetFile(stream, metadata=metadata).read_row_group(group)


@contextmanager
def _explained(backend: Backend, key: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, KeyError, UnicodeDecodeError) as error:
        raise DamagedFileError(
            f"{backend.location}/{key}: this pack of episodes is missing or corrupt. {HEAL}"
        ) from error

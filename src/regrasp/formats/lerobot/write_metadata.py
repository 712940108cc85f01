"""Writing `meta/`."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from operator import call
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.engine.pool import Failure, Pool
from regrasp.engine.spool import Spooled
from regrasp.formats.documents import as_object
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.declarations import MODALITY_STREAMS
from regrasp.formats.lerobot.target import Target
from regrasp.model.channels import parts_from_names
from regrasp.model.errors import RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.moments import QUANTILES, Stats
from regrasp.model.stream import Role, StreamSpec
from regrasp.video.container import VideoHeader

_EPISODES_PER_ROW_GROUP = 50
_EPISODES_PER_FILE = 10_000
_ENCODER_SETTINGS = {f"video.{key}" for key in ("g", "crf", "preset", "fast_decode", "extra_options")}
_TASK_ANNOTATIONS = ("human.action.task_description", "human.task_description")  # GR00T's configs use either.

EpisodeStats = Sequence[Spooled[Mapping[str, Stats]]]
"""Each episode's own statistics; or none at all, where nothing reads them."""


@dataclass(frozen=True, slots=True)
class ListedRow:
    """An episode's row in the list of episodes. `places` has v3.0's columns that say where its rows and frames are."""

    tasks: list[str]
    length: int
    places: Mapping[str, float]
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class WrittenDataset:
    """What the data and video files hold. `parts` has each part's episode numbers, `headers` each camera's video."""

    target: Target
    episodes: Sequence[ListedRow]
    parts: Mapping[str, range]
    tasks: Sequence[str]
    stats: Mapping[str, Stats]
    headers: Mapping[str, VideoHeader]

    def rows(self) -> Iterator[dict[str, Any]]:
        for number, episode in enumerate(self.episodes):
            row = {"episode_index": number, "tasks": episode.tasks, "length": episode.length, **episode.places}
            yield row | {key: value for key, value in episode.attributes.items() if key not in row}


def write_metadata(
    folder: Path,
    dataset: WrittenDataset,
    episode_stats: EpisodeStats,
    source_info: object,
    source_modality: object,
    pool: Pool,
) -> None:
    """`source_info` and `source_modality` are the JSON of a LeRobot source whose declarations carry over."""
    target, tasks = dataset.target, dataset.tasks
    (folder / "meta").mkdir(parents=True, exist_ok=True)
    if target.is_v3:
        _write_task_table(folder / layout.TASKS_V3, tasks)
        _write_episode_tables(folder, dataset, episode_stats, pool)
    else:
        _write_lines(folder / layout.TASKS_V2, ({"task_index": n, "task": task} for n, task in enumerate(tasks)))
        _write_lines(folder / layout.EPISODES_V2, dataset.rows())
        lines = ({"episode_index": n, "stats": _without(QUANTILES, own.load())} for n, own in enumerate(episode_stats))
        _write_lines(folder / layout.EPISODE_STATS_V2, lines)
    if as_object(source_modality) or not target.is_v3:
        _write_modality(folder / layout.MODALITY, target, source_modality)
    write_stats(folder, target, dataset.stats)
    _write_info(folder / layout.INFO, dataset, source_info)


def write_stats(folder: Path, target: Target, stats: Mapping[str, Stats]) -> None:
    (folder / "meta").mkdir(exist_ok=True)
    # GR00T slices every figure by channel, and lerobot takes v2.1's counts from the episodes' statistics.
    write_json(folder / layout.STATS, stats if target.is_v3 else _without(["count"], stats))


def write_json(path: Path, document: object) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        json.dump(document, stream, indent=2, default=plain_json)
        stream.write("\n")


def _write_lines(path: Path, rows: Iterable[object]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in rows)


def _without(keys: Collection[str], stats: Mapping[str, Stats]) -> dict[str, Stats]:
    return {name: {key: v for key, v in entry.items() if key not in keys} for name, entry in stats.items()}


def _write_info(path: Path, dataset: WrittenDataset, source_info: object) -> None:
    target, rows, headers = dataset.target, dataset.episodes, dataset.headers
    fps = int(target.rate_hz) if float(target.rate_hz).is_integer() else target.rate_hz
    features = {spec.name: feature_of(spec, headers.get(spec.name), fps, target.is_v3) for spec in target.written_specs}
    for spec in target.written_specs:
        if spec.name in headers and target.is_v3 and (crf := target.encoding_of(spec).crf):
            features[spec.name]["info"]["video.crf"] = crf
    features |= {name: {"dtype": dtype, "shape": [1], "names": None} for name, dtype in layout.BOOKKEEPING.items()}
    limits = target.limits
    sizes = {"data_files_size_in_mb": limits.data_mb, "video_files_size_in_mb": limits.video_mb}
    counts = {"total_videos": len(rows) * len(headers), "total_chunks": -(-len(rows) // limits.chunk_size)}
    info = {
        "codebase_version": target.version,
        "robot_type": target.embodiment,
        "total_episodes": len(rows),
        "total_frames": sum(row.length for row in rows),
        "total_tasks": len(dataset.tasks),
        **(sizes if target.is_v3 else counts),
        "chunks_size": limits.chunk_size,
        "fps": fps,
        "splits": {part: f"{numbers.start}:{numbers.stop}" for part, numbers in dataset.parts.items()},
        "data_path": layout.DATA_V3 if target.is_v3 else layout.DATA_V2,
        "video_path": (layout.VIDEO_V3 if target.is_v3 else layout.VIDEO_V2) if headers else None,
        "features": features,
    }
    if target.is_v3 and "tools" in as_object(source_info):
        info["tools"] = as_object(source_info)["tools"]
    write_json(path, info)


def feature_of(spec: StreamSpec, header: VideoHeader | None, fps: float, is_v3: bool) -> dict[str, Any]:
    feature = {"dtype": spec.dtype, "shape": list(spec.shape), "names": spec.channels, **spec.extra}
    if not spec.is_camera:
        declared = {"units": spec.units or spec.unit, "frame": spec.frame, "convention": spec.convention}
        is_declared = spec.units or spec.convention
        return feature | ({key: value for key, value in declared.items() if value} if is_declared else {})
    feature["names"] = ["height", "width", "channels"]
    info = {key: value for key, value in feature.pop("info", {}).items() if not key.endswith("is_depth_map")}
    # A depth camera stored as colour video is only a picture; LeRobot would decode its values as depth codes.
    is_depth = spec.role is Role.DEPTH and spec.shape[-1] == 1
    if header is not None:
        if info.get("video.codec", header.codec) != header.codec:  # LeRobot's edit tools would encode with these.
            info = {key: value for key, value in info.items() if key not in _ENCODER_SETTINGS}
        info |= {
            "video.height": header.height,
            "video.width": header.width,
            "video.codec": header.codec,
            "video.pix_fmt": header.pixel_format,
            "video.fps": fps,
            "video.channels": spec.shape[-1],
            "has_audio": False,
        }
    if header is not None or is_depth or info:
        feature["info"] = {**info, "is_depth_map" if is_v3 else "video.is_depth_map": is_depth}
    return feature


def _write_modality(path: Path, target: Target, source_modality: object) -> None:
    """GR00T's map of parts, or nothing without both a state and an action. A column of unknown parts is one part."""
    declared = as_object(source_modality)
    modality: dict[str, Any] = {}
    for (section, default), role in zip(MODALITY_STREAMS.items(), (Role.STATE, Role.ACTION), strict=True):
        specs = [spec for spec in target.specs.values() if spec.role is role and len(spec.shape) == 1]
        parts = modality[section] = {}
        for spec in specs:
            own = spec.parts
            if not own and not any(other.parts for other in specs):
                whole = {spec.name.split(".", 2 if role is Role.STATE else 1)[-1]: (0, spec.width)}
                own = (parts_from_names(spec.channels or ()) if spec.name == default else {}) or whole
            for part, (start, end) in own.items():
                more = as_object(as_object(declared.get(section)).get(part))
                key = {} if spec.name == default else {"original_key": spec.name}
                parts[spec.name if part in parts else part] = {**more, "start": start, "end": end, **key}
        if not parts:
            return
    names = {spec.name for spec in target.specs.values()}
    aliases = {as_object(entry).get("original_key"): name for name, entry in as_object(declared.get("video")).items()}
    modality["video"] = {
        aliases.get(spec.name, layout.short_name(spec.name)): {"original_key": spec.name}
        for spec in target.specs.values()
        if spec.dtype == "video"
    }
    modality["annotation"] = {
        name: entry
        for name, entry in as_object(declared.get("annotation")).items()
        if as_object(entry).get("original_key", f"annotation.{name}") in (*names, "task_index")
    } or {name: {"original_key": "task_index"} for name in _TASK_ANNOTATIONS}
    write_json(path, modality)


def _write_task_table(path: Path, tasks: Sequence[str]) -> None:
    """LeRobot looks the text up as a pandas index, by position."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy_kind, "metadata": None}
        for name, kind, numpy_kind in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    table = pa.table({"task_index": pa.array(range(len(tasks)), pa.int64()), "task": pa.array(tasks, pa.string())})
    pq.write_table(table.replace_schema_metadata({"pandas": json.dumps(pandas)}), path)


def _write_episode_tables(folder: Path, dataset: WrittenDataset, stats: EpisodeStats, pool: Pool) -> None:
    rows, tables = list(dataset.rows()), []
    listed = pa.table({key: _column([row.get(key) for row in rows]) for key in {k: 0 for row in rows for k in row}})
    for number, first in enumerate(range(0, len(rows), _EPISODES_PER_FILE)):
        chunk, file = divmod(number, dataset.target.limits.chunk_size)
        path = folder / layout.EPISODES_V3.format(chunk_index=chunk, file_index=file)
        own, last = {"meta/episodes/chunk_index": chunk, "meta/episodes/file_index": file}, first + _EPISODES_PER_FILE
        tables.append(partial(_write_episode_table, path, listed[first:last], stats[first:last], own))
    for outcome in pool.map(call, tables):
        if isinstance(outcome, Failure):
            raise RegraspError(f"{folder}: its list of episodes cannot be written: {outcome.message}")


def _write_episode_table(path: Path, listed: pa.Table, stats: EpisodeStats, own: Mapping[str, int]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    groups = _with_stats(listed, map(Spooled.load, stats) if stats else repeat({}), own)
    group = next(groups)
    with pq.ParquetWriter(path, group.schema) as writer:
        writer.write_table(group)
        for group in groups:
            writer.write_table(group)


def _with_stats(listed: pa.Table, stats: Iterator[Mapping[str, Stats]], own: Mapping[str, int]) -> Iterator[pa.Table]:
    for batch in listed.to_batches(_EPISODES_PER_ROW_GROUP):
        more = pa.Table.from_pylist(
            [
                {f"stats/{name}/{key}": v for name, entry in episode.items() for key, v in entry.items()} | dict(own)
                for episode in islice(stats, len(batch))
            ]
        )
        yield pa.table([*batch.columns, *more.columns], names=[*batch.schema.names, *more.schema.names])


def _column(values: list[Any]) -> pa.Array:
    """Fields that Parquet cannot type, such as a number in one episode and a list in the next, become JSON text."""
    try:
        column = pa.array(values)
        pq.write_table(pa.table({"probe": column[:0]}), pa.BufferOutputStream())
    except (pa.ArrowException, OverflowError, UnicodeError):
        return pa.array([None if value is None else json.dumps(value) for value in values])
    return column

"""Opening a LeRobot dataset: trust the data, find the files, and report what the metadata gets wrong.

Only files inside the dataset's folder are opened: a path template selects among them and cannot name another. Hidden
files, and clutter such as `__MACOSX`, are passed over. Symbolic links are followed, because the Hub's cache and
git-annex consist of them. On S3, keys that are no paths, such as `a//b`, are named and passed over; with a machine's
role as the credentials, they stop the listing.

Findings, which `convert` mends unless they say otherwise:
    wrong_totals, episode_length, row_numbering, episode_numbering, unlisted_episodes: Counts or numbers in the metadata
        differ from the data.
    wrong_features, undeclared_streams, missing_column, split_columns: `features` differs from the columns or videos.
    wrong_rate, time_unit: The timestamps contradict `fps`, or are not in seconds. The measured rate is used.
    path_template: A template misses its files, or leads outside the dataset.
    video_offsets: `from_timestamp` or the first `timestamp` misses an episode's first frame. Frames are taken by
        position.
    inferred_offsets: The list of episodes is lost, so positions in a shared video were inferred from their order.
    long_video_file: An MP4 runs past 1,024 s, where LeRobot's float32 frame lookup fails.
    task_table: `tasks.parquet` would give policies a number or the wrong instruction.
    tasks_disagree: The list of episodes names another task than the rows do. A copy keeps the rows' as the task, and
        the other in the field `listed_tasks`. If the list is right, correct the task with `convert --task`.
    missing_metadata, damaged_metadata, unknown_version: A file of `meta/` is absent or broken, and was done without.
    stats_disagree: In v2.1, `stats.json`, which GR00T reads, differs from `episodes_stats.jsonl`, which LeRobot reads.
    wrong_modality: `modality.json` names a slice, a column or a camera that the data lacks.
    stray_files: Parquet files of another schema, or second copies, were ignored. Move them out of `data/`.
    missing_footer: The recording died before `finalize()`. Whole episodes are recovered in memory, and the others are
        rejected. That needs LeRobot's own layout: vectors of a fixed length, and a row group for each episode.
    missing_camera: No episode has this camera, or its videos are Git LFS pointers. Fetch them; a copy leaves the camera
        out.
    missing_episodes, damaged_file, unreadable_dataset: Files are absent or unreadable. Fetch them again.

Size limits:
    Files in a dataset: 2,000,000.
    Folders searched for datasets: 20,000.
    One JSON file, JSON line or loose image: 256 MB.
    One episode's table: 4 GB.
    One frame: 8,192 by 8,192 pixels.
    Channels that the gate analyses in one stream: 2,048. Wider streams are checked for NaN only.
    Time for one episode in a worker: 1 hour.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from regrasp.align.clocks import TICKS_PER_SECOND, guess_unit, typical_step
from regrasp.align.recipe import MAX_RATE_HZ, MIN_RATE_HZ
from regrasp.formats.columns import to_numbers
from regrasp.formats.documents import as_float
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.disagreements import LISTED_TASKS, report_disagreements
from regrasp.formats.lerobot.episode import LeRobotEpisode, LeRobotSchema
from regrasp.formats.lerobot.features import (
    describe_column,
    describe_images,
    describe_video,
    gather,
    image_bytes,
    spread,
    stream_columns,
)
from regrasp.formats.lerobot.metadata import Metadata, read_metadata
from regrasp.formats.lerobot.tables import DataTables, find_rows
from regrasp.formats.lerobot.videos import VideoPlace, find_videos
from regrasp.formats.parquet import read_rows
from regrasp.formats.roles import natural_key
from regrasp.model.dataset import Dataset, EpisodeRef, LostEpisode
from regrasp.model.episode import TASK_SPEC
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity, plain_json
from regrasp.model.parts import part_of_masks, parts_of_ranges
from regrasp.model.stream import Role

_SAMPLED_ROWS = 32
_BOOKKEEPING_FIELD = re.compile(r"(episode_index|tasks|length|dataset_(from|to)_index|(data|videos|meta|stats)/.*)")
_METADATA_FILE = re.compile(rf"meta/.*|{layout.SCORE_FILE.pattern}")
_IMAGE_FILE = re.compile(r"images/(?P<camera>.+)/episode[_-](?P<episode>\d{1,9})/[^/]+\.(png|jpe?g|tiff?)")

Videos = Mapping[str, Mapping[int, VideoPlace]]
Images = Mapping[str, Mapping[int, list[File]]]


@dataclass(frozen=True)
class LeRobotReader:
    def recognises(self, folder: Folder) -> bool:
        marks = (layout.INFO, layout.TASKS_V2, layout.TASKS_V3, layout.EPISODES_V2, "data/chunk-000")
        return any(folder.has(mark) for mark in marks)

    def open(self, folder: Folder) -> Dataset:
        files = folder.files()
        meta = read_metadata(folder.location, files)
        tables = find_rows(folder.location, files, meta)
        videos = find_videos(files, meta, tables)
        samples = _sample(tables)
        images = _find_images(files, meta, [*samples.values()])
        schema = _schema(folder.location, meta, tables, [*samples.values()], videos, images)
        report_disagreements(meta, tables, samples, schema, videos)
        episodes: list[EpisodeRef] = [_episode(n, schema, meta, tables, videos, images) for n in tables.rows]
        episodes += [LostEpisode(number, reason) for number, reason in tables.lost.items()]
        parts = _parts(meta, [episode.source_index for episode in episodes])
        return Dataset(
            location=folder.location,
            format=f"LeRobot {meta.info.codebase_version}".strip(),
            rate_hz=schema.rate_hz,
            streams=schema.specs,
            episodes=sorted(episodes, key=lambda episode: episode.source_index),
            revision=folder.revision,
            embodiment=schema.embodiment,
            optional_streams=schema.optional,
            absent_streams=frozenset(meta.features.keys() - schema.specs.keys() - layout.BOOKKEEPING.keys()),
            findings=meta.findings,
            metadata_files={path: file for path, file in files.items() if _METADATA_FILE.fullmatch(path)},
            declared_stats=meta.stats,
            extra={
                "info": meta.info.document,
                "modality": meta.modality,
                "tasks": {str(n): t for n, t in meta.tasks.items()},
            },
            parts=parts,
        )


def _parts(meta: Metadata, numbers: list[int]) -> dict[int, str]:
    """A copy of an RLDS or robomimic dataset may have them in its list of episodes."""
    parts, unclear = parts_of_ranges(meta.info.splits, {*numbers, *meta.episodes})
    for name in unclear:
        message = f"info.json does not say clearly which episodes the split {name} has"
        remedy = f'Write it as a range, such as "6:9", in {layout.INFO}.'
        meta.findings.append(Finding("unclear_split", Severity.WARNING, message, remedy=remedy))
    for number, listed in meta.episodes.items():
        named = listed.row.get("split") or listed.row.get("masks")
        if named and (part := part_of_masks(list(map(str, named if isinstance(named, list) else [named])))):
            parts.setdefault(number, part)
    return {number: parts[number] for number in numbers if number in parts}


def _sample(tables: DataTables) -> dict[int, pa.Table]:
    """The first rows of a few episodes, among them one for each column."""
    samples = {}
    for number in sorted({*spread(list(tables.rows)), *tables.first_with.values()}):
        rows = tables.rows[number][0]
        with suppress(DamagedFileError):  # That episode reports it when it is loaded.
            samples[number] = read_rows(rows.file, rows.start, min(rows.stop, rows.start + _SAMPLED_ROWS))
    return samples


def _find_images(files: Mapping[str, File], meta: Metadata, samples: list[pa.Table]) -> Images:
    """Cameras whose pictures are loose files, because the recorder never embedded them in the table."""
    loose = {
        name
        for name, feature in meta.features.items()
        if feature.dtype == "image"
        and not any(name in sample.schema.names and any(image_bytes(sample[name]) or ()) for sample in samples)
    }
    images: dict[str, dict[int, list[File]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted((path for path in files if loose and path.startswith("images/")), key=natural_key):
        if (match := _IMAGE_FILE.fullmatch(path)) and match["camera"] in loose:
            images[match["camera"]][int(match["episode"])].append(files[path])
    return images


def _schema(
    location: str, meta: Metadata, tables: DataTables, samples: list[pa.Table], videos: Videos, images: Images
) -> LeRobotSchema:
    columns = stream_columns(meta, tables.columns, videos)
    found = {name: describe_video(name, places, meta) for name, places in videos.items() if places}
    found |= {name: describe_images(name, next(iter(files.values()))[0], meta) for name, files in images.items()}
    for name, parts in columns.items():
        sampled = [column for sample in samples if (column := gather(sample, parts)) is not None]
        if sampled and name not in found:
            found[name] = describe_column(name, sampled, meta)
    specs = {name: found[name] for name in (*meta.features, *found) if name in found}
    optional = frozenset(
        name
        for name, parts in columns.items()
        if name in specs
        and not specs[name].is_camera
        and (held := tables.columns[parts[0]]) < len(tables.rows)
        and (
            specs[name].role not in (Role.STATE, Role.ACTION)
            or (2 * held < len(tables.rows) and name not in meta.features)
        )
    )
    rate_hz, unit = _clock(location, meta, samples)
    return LeRobotSchema({**specs, TASK_SPEC.name: TASK_SPEC}, columns, optional, rate_hz, unit, meta.info.robot_type)


def _clock(location: str, meta: Metadata, samples: list[pa.Table]) -> tuple[float, str]:
    """The rate, and the unit of the timestamps."""
    declared = as_float(meta.info.fps)
    if declared is not None and not MIN_RATE_HZ <= declared <= MAX_RATE_HZ:
        declared = None
    stamps = [to_numbers(sample["timestamp"]) for sample in samples if "timestamp" in sample.schema.names]
    steps = list(filter(None, (typical_step(times.reshape(-1)) for times in stamps if times is not None)))
    unit, measured = "seconds", None
    if steps:
        step = sorted(steps)[len(steps) // 2]
        unit = guess_unit(step, declared or 30)
        measured = TICKS_PER_SECOND[unit] / step
    if unit != "seconds":
        meta.disagree("time_unit", f"timestamp is in {unit}, where LeRobot expects seconds")
    if measured is None or not MIN_RATE_HZ <= measured <= MAX_RATE_HZ:
        if declared is None:
            raise SourceError(
                f"{location}: neither info.json nor the timestamps give a rate. Set fps in {layout.INFO}."
            )
        return declared, unit
    is_steady = 2 * int(np.isclose(steps, step, rtol=1e-4).sum()) > len(steps) > 1
    if declared is not None and abs(measured / declared - 1) < (0.005 if is_steady else 0.1):
        return declared, unit
    rate_hz = round(measured, 2) if is_steady or measured < 5 else float(round(measured))
    message = f"info.json gives fps {meta.info.fps}, but the timestamps run at {rate_hz:g}"
    meta.disagree("wrong_rate", message, declared_hz=declared, measured_hz=rate_hz)
    return rate_hz, unit


def _episode(
    number: int, schema: LeRobotSchema, meta: Metadata, tables: DataTables, videos: Videos, images: Images
) -> LeRobotEpisode:
    listed = meta.listed(number)
    used = {task for rows in tables.rows[number] for task in rows.tasks}
    attributes = {key: plain_json(value) for key, value in listed.row.items() if not _BOOKKEEPING_FIELD.fullmatch(key)}
    if meta.unused_tasks(number, used):
        attributes[LISTED_TASKS] = listed.tasks
    return LeRobotEpisode(
        source_index=number,
        schema=schema,
        rows=tables.rows[number],
        videos={camera: places[number] for camera, places in videos.items() if number in places},
        images={camera: files[number] for camera, files in images.items() if number in files},
        tasks={task: meta.tasks[task] for task in used if task in meta.tasks},
        listed_task=next(iter(listed.tasks), ""),
        attributes=attributes,
    )

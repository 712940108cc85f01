"""Where the metadata and the data differ. Each difference is reported once."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate

import numpy as np
import pyarrow as pa

from regrasp.formats.columns import to_numbers
from regrasp.formats.documents import as_float
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.declarations import DeclaredPart
from regrasp.formats.lerobot.episode import LeRobotSchema
from regrasp.formats.lerobot.metadata import Metadata
from regrasp.formats.lerobot.tables import DataTables
from regrasp.formats.lerobot.videos import VideoPlace
from regrasp.model.errors import DamagedFileError
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import StreamSpec
from regrasp.model.wording import episodes_named, some_of
from regrasp.video.container import read_header

LISTED_TASKS = "listed_tasks"


def report_disagreements(
    meta: Metadata,
    tables: DataTables,
    samples: Mapping[int, pa.Table],
    schema: LeRobotSchema,
    videos: Mapping[str, Mapping[int, VideoPlace]],
) -> None:
    """`samples` has the first rows of a few episodes."""
    _templates(meta, tables)
    _episodes(meta, tables)
    _tasks(meta, tables)
    _columns(meta, tables, schema)
    _modality(meta, schema)
    _first_times(meta, tables, samples, schema.rate_hz, videos)
    wrong = [
        f"{name} {difference}"
        for name, spec in schema.specs.items()
        if name in meta.features
        for difference in _feature_differences(spec, meta, videos.get(name, {}), schema.rate_hz)
    ]
    if not meta.is_v3:  # The loader of v3.0 casts each column to its declared type.
        bare = {field.name for sample in samples.values() for field in sample.schema if field.type == pa.binary()}
        images = (name for name in sorted(bare) if meta.feature(name).dtype == "image")
        wrong += (f"{name} holds bare bytes, which LeRobot does not load as images" for name in images)
    if wrong:
        meta.disagree(
            "wrong_features", f"info.json misdescribes: {'; '.join(wrong[:3])}" + _more(wrong), features=wrong
        )


def _more(items: list[str]) -> str:
    return f"; and {len(items) - 3} more" if len(items) > 3 else ""


def _templates(meta: Metadata, tables: DataTables) -> None:
    for key, template in (("data_path", meta.info.data_path), ("video_path", meta.info.video_path)):
        if layout.leads_outside(template):
            meta.disagree("path_template", f"{key} leads outside the dataset, and was not followed")
    if layout.leads_outside(meta.info.data_path):
        return
    misplaced = [
        number
        for number, rows in tables.rows.items()
        if number in meta.episodes and rows[0].path != meta.data_path(number)
    ]
    if misplaced:
        message = f"data_path does not lead to the rows of {episodes_named(misplaced)}; they were found by content"
        meta.disagree("path_template", message, episodes=misplaced)


def _episodes(meta: Metadata, tables: DataTables) -> None:
    lengths = {number: tables.length(number) for number in tables.rows}
    declared = {number: listed.length for number, listed in meta.episodes.items()}
    wrong = {n: (declared[n], length) for n, length in lengths.items() if declared.get(n) not in (None, length)}
    if wrong:
        cases = some_of((f"episode {n} has length {stated} but {held} rows" for n, (stated, held) in wrong.items()), 3)
        message = f"the list of episodes disagrees with the data, so LeRobot cuts episodes in the wrong place: {cases}"
        meta.disagree("episode_length", message, episodes=list(wrong))
    if meta.episodes and (unlisted := [number for number in lengths if number not in meta.episodes]):
        message = f"the data holds {episodes_named(unlisted)}, which the list of episodes lacks"
        meta.disagree("unlisted_episodes", message, episodes=unlisted)
    if tables.lost or meta.episodes.keys() - lengths.keys():
        return  # Totals and numbering are then bound to be off, for a reason that is already reported.
    held = {"total_episodes": len(lengths), "total_frames": sum(lengths.values())}
    totals = [
        f"{key} is {stated:,} but the data holds {actual:,}"
        for key, actual in held.items()
        if (stated := getattr(meta.info, key)) not in (None, actual)
    ]
    if totals:
        meta.disagree("wrong_totals", f"in info.json, {' and '.join(totals)}", held=held)
    if list(lengths) != list(range(len(lengths))):
        meta.disagree("episode_numbering", f"LeRobot needs numbers from 0 without gaps, not {episodes_named(lengths)}")
    elif meta.is_v3 and list(meta.episodes) != sorted(meta.episodes):
        meta.disagree("episode_numbering", "the list of episodes is out of order, so LeRobot pairs the wrong videos")
    elif not wrong:
        _row_numbers(meta, tables, lengths)


def _tasks(meta: Metadata, tables: DataTables) -> None:
    """A list that only says more, as GR00T's does with its annotations, does not disagree."""
    differing = {}
    for number, runs in tables.rows.items():
        used = sorted({task for rows in runs for task in rows.tasks})
        if unused := meta.unused_tasks(number, used):
            listed = {task.strip() for task in meta.listed(number).tasks}
            if unlisted := [meta.tasks[n] for n in used if n in meta.tasks and meta.tasks[n].strip() not in listed]:
                differing[number] = unused[0], unlisted[0]
    if differing:
        listed_task, task = next(iter(differing.values()))
        message = (
            f"the list of episodes gives {episodes_named(differing)} another task than their rows do, "
            f"such as {listed_task!r} against {task!r}"
        )
        remedy = (
            f"Training reads the rows' task, and a copy keeps the other in the field {LISTED_TASKS}. If the list is "
            "right, correct the task with `regrasp convert --task`."
        )
        evidence = {"episodes": list(differing), "listed": listed_task, "in_rows": task}
        meta.findings.append(Finding("tasks_disagree", Severity.WARNING, message, evidence=evidence, remedy=remedy))


def _row_numbers(meta: Metadata, tables: DataTables, lengths: Mapping[int, int]) -> None:
    off = [
        number
        for number, start in zip(lengths, accumulate(lengths.values(), initial=0), strict=False)
        if tables.rows[number][0].first_index not in (None, start)
        or meta.listed(number).from_index not in (None, start)
        or meta.listed(number).to_index not in (None, start + lengths[number])
    ]
    if off:
        message = f"the column index or the row ranges in meta/ are wrong for {episodes_named(off)}"
        meta.disagree("row_numbering", message, Severity.WARNING if meta.is_v3 else Severity.INFO, episodes=off)


def _first_times(
    meta: Metadata,
    tables: DataTables,
    samples: Mapping[int, pa.Table],
    rate_hz: float,
    videos: Mapping[str, Mapping[int, VideoPlace]],
) -> None:
    """LeRobot finds a row's frame by its timestamp. A clock that is also uneven is reported as that."""
    for number, sample in samples.items():
        stamps = to_numbers(sample["timestamp"]) if "timestamp" in sample.schema.names else None
        if stamps is None or not stamps.size or not layout.TOLERANCE_S < abs(first_s := float(stamps.flat[0])) < np.inf:
            continue
        if not np.allclose(np.diff(stamps.reshape(-1)), 1 / rate_hz, rtol=0, atol=layout.TOLERANCE_S):
            continue
        with suppress(DamagedFileError):
            places = (own[number] for own in videos.values() if number in own)
            if any((place.most or read_header(place.file).frames) == tables.length(number) for place in places):
                message = (
                    f"timestamp starts at {first_s:.4g} s in episode {number}, whose video has a frame for each row, "
                    "so LeRobot shows shifted frames or raises FrameTimestampError; frames were taken by position"
                )
                meta.disagree("video_offsets", message, episodes=[number], first_s=first_s)
                return


def _columns(meta: Metadata, tables: DataTables, schema: LeRobotSchema) -> None:
    declared = [name for name, feature in meta.features.items() if feature.dtype != "video"]
    absent = [name for name in declared if name not in schema.specs and name not in layout.BOOKKEEPING]
    if absent:
        message = f"info.json declares {some_of(absent)}, which no episode holds"
        remedy = "Restore the data files, or let regrasp convert write a copy that does not declare it."
        meta.findings.append(
            Finding("missing_column", Severity.ERROR, message, evidence={"columns": absent}, remedy=remedy)
        )
    if lacking := [name for name in layout.BOOKKEEPING if name not in tables.columns]:
        meta.disagree("missing_column", f"the data lacks {some_of(lacking)}, which LeRobot needs", columns=lacking)
    if split := [name for name, columns in schema.columns.items() if len(columns) > 1]:
        meta.disagree("split_columns", f"each channel of {some_of(split)} is a column of its own", columns=split)
    undeclared = [c[0] for c in schema.columns.values() if len(c) == 1 and c[0] not in meta.features]
    if undeclared:
        severity = Severity.WARNING if meta.is_v3 else Severity.INFO  # Only v3.0's loader refuses them.
        meta.disagree(
            "undeclared_streams", f"info.json does not list {some_of(undeclared)}", severity, columns=undeclared
        )


def _modality(meta: Metadata, schema: LeRobotSchema) -> None:
    """Parts that GR00T would slice from a column that is absent or too short, and cameras that it would not find."""

    def is_held(part: DeclaredPart) -> bool:
        if part.section == "video":
            return part.stream in meta.features
        return part.stream in schema.specs and part.name in schema.specs[part.stream].parts

    if wrong := [f"{part.section}.{part.name}" for part in meta.parts if not is_held(part)]:
        message = f"modality.json has parts that the data lacks, so GR00T cannot load them: {some_of(wrong)}"
        meta.disagree("wrong_modality", message, parts=wrong)


def _feature_differences(
    spec: StreamSpec, meta: Metadata, places: Mapping[int, VideoPlace], rate_hz: float
) -> list[str]:
    feature, differences = meta.features[spec.name], []
    names = feature.channels
    if (spec.is_numeric or spec.is_camera) and feature.shape != spec.shape:
        differences.append(f"has shape {list(spec.shape)}, not {feature.document.get('shape')}")
    elif spec.is_numeric and len(spec.shape) == 1 and len(names) > 1 and spec.channels is None:
        differences.append(f"has {spec.width} channels but {len(names)} names")
    if spec.dtype.startswith("float") and feature.dtype.startswith(("int", "uint")):
        differences.append(f"is {spec.dtype}, not {feature.dtype}")
    if spec.is_camera and not names:
        differences.append("has no names for its axes, which training needs")
    if places:
        with suppress(DamagedFileError):
            header = read_header(next(iter(places.values())).file)
            info = feature.camera_info
            if str(info.get("video.codec", header.codec)).removeprefix("libsvt") != header.codec:
                differences.append(f"is {header.codec}, not {info['video.codec']}")
            if header.turn:
                differences.append("is stored turned, with a tag that only some of LeRobot's decoders honour")
            if abs((as_float(info.get("video.fps")) or rate_hz) - header.rate_hz) > 0.01 * header.rate_hz:
                differences.append(
                    f"runs at {header.rate_hz:.4g} frames a second, not {info.get('video.fps', rate_hz)}"
                )
    return differences

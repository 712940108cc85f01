"""Finding each episode's frames among the video files."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from regrasp.files.damage import LFS_REMEDY, is_lfs_pointer
from regrasp.formats.documents import as_float
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.metadata import Metadata
from regrasp.formats.lerobot.tables import DataTables
from regrasp.formats.roles import natural_key
from regrasp.formats.videos import VIDEO_SUFFIXES
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.pickling import QuicklyPickled
from regrasp.model.wording import episodes_named, some_of
from regrasp.video.container import read_header, read_index


@dataclass(frozen=True, slots=True)
class VideoPlace(QuicklyPickled):
    """From frame `start` to the file's end, but `most` frames at most."""

    file: File
    start: int = 0
    most: int | None = None


@dataclass(frozen=True)
class _Span:
    episode: int
    rows: int | None
    from_s: float
    to_s: float | None


def find_videos(files: Mapping[str, File], meta: Metadata, tables: DataTables) -> dict[str, dict[int, VideoPlace]]:
    """Camera, then episode. A declared camera without any video has no entries."""
    videos = sorted((path for path in files if path.lower().endswith(VIDEO_SUFFIXES)), key=natural_key)
    declared = [name for name, feature in meta.features.items() if feature.dtype == "video"]
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in videos:
        by_folder[_camera_folder(path)].append(path)
    claimed = {alias for name in meta.features for alias in (name, layout.short_name(name))}
    undeclared = [name for name in by_folder if name.startswith("observation") and name not in claimed]
    places, misplaced = {}, set[int]()
    for camera in declared + undeclared:
        own = by_folder.get(camera) or by_folder.get(layout.short_name(camera), [])
        places[camera] = _place_camera(camera, own, files, meta, tables, misplaced)
    if undeclared := [name for name in undeclared if places[name] or places.pop(name)]:
        meta.disagree("undeclared_streams", f"info.json does not list the videos of {some_of(undeclared)}")
    if misplaced:
        message = f"video_path does not lead to the videos of {episodes_named(misplaced)}; they were found by name"
        meta.disagree("path_template", message, episodes=sorted(misplaced))
    _report_absent(meta, places)
    return places


def _camera_folder(path: str) -> str:
    folders = [part for part in path.split("/")[1:-1] if not re.fullmatch(r"chunk[-_]?\d+", part)]
    return "/".join(folders) or re.sub(r"[_-]episode[_-]?\d+\.\w+$", "", path.rpartition("/")[2])


def _place_camera(
    camera: str, own: list[str], files: Mapping[str, File], meta: Metadata, tables: DataTables, misplaced: set[int]
) -> dict[int, VideoPlace]:
    by_episode = {layout.episode_in_name(path): path for path in reversed(own)}
    by_numbers = {tuple(map(int, re.findall(r"(?:chunk|file)[-_]?(\d{1,9})", path))): path for path in reversed(own)}
    places: dict[int, VideoPlace] = {}
    spans: dict[str, list[_Span]] = defaultdict(list)
    unplaced = []
    for number in sorted(tables.rows.keys() | meta.episodes.keys()):
        values = meta.template_values(number, f"videos/{camera}")
        path = layout.fill_template(meta.info.video_path, {**values, "video_key": camera})
        if path not in files:
            path = by_episode.get(number) or by_numbers.get((values["chunk_index"], values["file_index"]))  # type: ignore[arg-type]
            if path is not None:
                misplaced.add(number)
        row = meta.listed(number).row
        from_s, to_s = (as_float(row.get(f"videos/{camera}/{end}_timestamp")) for end in ("from", "to"))
        if path is not None and from_s is not None:
            spans[path].append(_Span(number, tables.length(number) if number in tables.rows else None, from_s, to_s))
        elif path is not None and values["file_index"] is None:
            places[number] = VideoPlace(files[path])
        elif from_s is None and number in tables.rows and None in by_episode:
            unplaced.append(number)
    shifted: list[int] = []
    for path, in_file in spans.items():
        places |= _place_in_file(files[path], sorted(in_file, key=lambda span: span.from_s), shifted)
    if shifted:
        message = (
            f"from_timestamp misses the first frame of {episodes_named(shifted)}, so LeRobot shows shifted frames "
            "or raises FrameTimestampError; frames were taken by position"
        )
        meta.disagree("video_offsets", message, stream=camera, episodes=sorted(shifted))
    if any((span.to_s or 0) > layout.MAX_VIDEO_S for in_file in spans.values() for span in in_file):
        message = f"a video file is longer than {layout.MAX_VIDEO_S:,} s, where LeRobot's frame lookup starts to fail"
        meta.disagree("long_video_file", message, stream=camera)
    if unplaced:
        _place_by_order([files[path] for path in own], unplaced, tables, places)
    if inferred := [number for number in unplaced if number in places]:
        message = f"no offsets are listed for {episodes_named(inferred)}; their frames were inferred from their order"
        meta.disagree("inferred_offsets", message, Severity.INFO, stream=camera, episodes=inferred)
    return {number: place for number, place in places.items() if number in tables.rows}


def _place_in_file(file: File, spans: list[_Span], shifted: list[int]) -> dict[int, VideoPlace]:
    """Turn seconds into frame numbers, which do not drift."""
    try:
        header = read_header(file)
        lengths = [span.rows or 0 for span in spans]
        packed = [0, *accumulate(lengths)]
        in_order = {span.episode: VideoPlace(file, packed[i], lengths[i]) for i, span in enumerate(spans)}
        if header.frames == packed[-1] and all(
            abs(span.from_s * header.rate_hz - start) <= layout.TOLERANCE_S * header.rate_hz
            for span, start in zip(spans, packed, strict=False)
        ):
            return in_order
        times_s = read_index(file).frame_times_s
    except DamagedFileError:  # Each episode reports it when it is loaded.
        return {span.episode: VideoPlace(file) for span in spans}
    rate_hz, total = header.rate_hz or 1.0, len(times_s)

    def frame_at(time_s: float) -> int:
        if not total or time_s > times_s[-1]:
            return max(total - 1, 0) + round((time_s - (times_s[-1] if total else 0)) * rate_hz)
        return round(float(np.interp(time_s, times_s, np.arange(total))))

    starts = [frame_at(span.from_s) for span in spans]
    ends = [starts[i] + lengths[i] if span.to_s is None else frame_at(span.to_s) for i, span in enumerate(spans)]
    spans_tile_file = [*starts, total] == [0, *ends]
    if total == packed[-1] and not spans_tile_file:
        places = in_order
    else:
        places = {}
        for span, start, end, following in zip(spans, starts, ends, [*starts[1:], total], strict=True):
            room = following - start if following > start else total
            places[span.episode] = VideoPlace(file, start, min(max(span.rows or 0, end - start), room))
    for span in spans:
        start = places[span.episode].start
        if start < total and abs(times_s[start] - span.from_s) > layout.TOLERANCE_S:
            shifted.append(span.episode)
    return places


def _place_by_order(videos: list[File], unplaced: list[int], tables: DataTables, places: dict[int, VideoPlace]) -> None:
    """Without offsets, an episode starts where the one before it ends, or at the top of the next file."""
    for number in unplaced:
        length, before = tables.length(number), places.get(number - 1)
        if before is None or before.most is None or before.file not in videos:
            if number == 0:
                places[number] = VideoPlace(videos[0], 0, length)
            continue
        try:
            is_full = before.start + before.most >= read_index(before.file).frames
        except DamagedFileError:
            is_full = False
        if not is_full:
            places[number] = VideoPlace(before.file, before.start + before.most, length)
        elif before.file != videos[-1]:
            places[number] = VideoPlace(videos[videos.index(before.file) + 1], 0, length)


def _report_absent(meta: Metadata, places: dict[str, dict[int, VideoPlace]]) -> None:
    absent = [camera for camera, found in places.items() if not found]
    pointers = [
        camera for camera, found in places.items() if found and all(is_lfs_pointer(p.file) for p in found.values())
    ]
    copy = "Copy or download videos/. Otherwise regrasp convert writes a copy without them."
    for cameras, cause, remedy in (
        (absent, "no video files exist", copy),
        (pointers, "the videos are Git LFS pointers", LFS_REMEDY),
    ):
        if cameras:
            message = f"{cause} for {some_of(cameras)}, which info.json declares"
            stream = cameras[0] if len(cameras) == 1 else None
            meta.findings.append(
                Finding("missing_camera", Severity.ERROR, message, stream, evidence={"cameras": cameras}, remedy=remedy)
            )
    for camera in pointers:
        places[camera] = {}

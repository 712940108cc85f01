"""What a written dataset will hold, settled before its first episode.

What is written:
    Video: It is copied packet by packet where it can be. In H.264 without B-frames, only the frames from a cut to the
        next key frame are encoded. Other video is encoded in the source's codec, or H.264 if that is not H.264, HEVC or
        AV1, with a key frame every second frame, at a CRF of 20, or 26 in AV1. A new file starts before 1,024 s, at
        `--max-file-mb`, or when the encoding changes, and a table's also after 2,000 episodes.
    Pictures: Those of bags and arrays become H.264 video. Depth becomes 16-bit PNG, or TIFF if it is in floats, and
        never loses anything. A LeRobot source's images stay as they are, unless `--codec` or `--size` changes them.
    Columns: All survive, in their stored types, as do episodes' own fields. Ragged ones become JSON text, a `/` in a
        name becomes `.`, and one that some episodes lack is NaN or empty there.
    The action and the state: A lone column such as `action.qpos` is written as `action`, and likewise for
        `observation.state`. `--rename action.qpos=action.qpos` keeps the name.
    Scores: Those in `scores/` and `sarm_progress.parquet` follow the rows, each frame taking the source's nearest.
        LeRobot ties them to a repo id, which for a local copy is `local/copy`. Each table must fit in memory.
    Statistics: They are computed anew, without what is held out or rejected. Quantiles are exact over the pooled
        frames. Cameras' come from four frames a second, without depths that are NaN or infinite.
    GR00T's `meta/modality.json`: Every v2.1 copy with a state and an action gets one. Its parts come from the source's
        own file or from channel names, and a column whose parts are unknown is one part. The task is both
        `human.task_description` and `human.action.task_description`, unless the source declares its own annotations.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from regrasp.align.naming import ACTION, STATE
from regrasp.formats import language
from regrasp.formats.lerobot import layout
from regrasp.model.encoding import AS_RECORDED, Encoding
from regrasp.model.episode import TASK_STREAM
from regrasp.model.stream import Role, StreamSpec

SOURCE_TIME = StreamSpec("source_timestamp", Role.LABEL, "float64", (1,))
_TRAINED_ON = {ACTION: r"action\..+", STATE: r"observations\.state|observations?\.state\..+"}


@dataclass(frozen=True)
class FileLimits:
    """When v3.0 starts a new file, and how many files a folder takes. The defaults are LeRobot's."""

    data_mb: float = 100
    video_mb: float = 200
    episodes: int | None = None
    chunk_size: int = layout.CHUNK_SIZE


@dataclass(frozen=True)
class Target:
    """`specs` maps a source stream's name to the stream as it is written."""

    version: str
    rate_hz: float
    specs: Mapping[str, StreamSpec]
    embodiment: str | None = None
    adds_source_time: bool = False
    limits: FileLimits = FileLimits()
    encoding: Encoding = AS_RECORDED
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_v3(self) -> bool:
        return self.version == "v3.0"

    @property
    def written_specs(self) -> list[StreamSpec]:
        return [*self.specs.values(), *([SOURCE_TIME] if self.adds_source_time else [])]

    def encoding_of(self, spec: StreamSpec) -> Encoding:
        """Depth stays exact."""
        return AS_RECORDED if spec.shape[-1] == 1 else self.encoding

    def fewest_files(self, frames: Sequence[int]) -> list[int]:
        """For the tables and then each video, with episodes of these lengths. The bytes of pictures may add more."""
        most = self.limits.episodes if self.is_v3 else 1
        specs = self.written_specs
        numbers = (s.width * np.dtype(s.dtype).itemsize for s in specs if s.is_numeric and s.dtype != "bool")
        row_bytes = 0 if any(spec.dtype == "image" for spec in specs) else sum(numbers)
        tables = _count_files([count * row_bytes for count in frames], self.limits.data_mb * 2**20, most)
        videos = _count_files(frames, layout.MAX_VIDEO_S * self.rate_hz, most)
        return [tables, *(videos for spec in specs if spec.dtype == "video")]


def _count_files(sizes: Sequence[int], most_size: float, most_episodes: int | None) -> int:
    """Episodes fill files in order, and none is divided."""
    files = size = episodes = 0
    for own in sizes:
        if not files or size + own > most_size or episodes == most_episodes:
            files, size, episodes = files + 1, 0, 0
        size, episodes = size + own, episodes + 1
    return files


def plan_target(
    specs: Mapping[str, StreamSpec],
    dtypes: Mapping[str, set[str | None]],
    *,
    version: str,
    is_retimed: bool,
    chosen_names: Collection[str] = (),
    **settings: Any,
) -> Target:
    """`dtypes` has each type in which the chosen episodes hold a stream, and `None` if some lack it.

    `chosen_names` are the user's own, and stay even if LeRobot does not train on them.
    """
    planned: dict[str, StreamSpec] = {}
    notes = []
    for name, spec in specs.items():
        held = {dtype for dtype in dtypes.get(name, ()) if dtype}
        if name == TASK_STREAM or not held:
            continue
        is_partial = None in dtypes[name]
        is_foreign = is_partial and name not in language.TYPES  # Then no empty column of its type can be made.
        if spec.is_numeric:
            dtype = np.result_type(*held, *(["float32"] if is_partial or "float16" in held else []))
            spec = replace(spec, dtype=dtype.name)
        elif spec.dtype == "other" or (spec.dtype == "language" and (version != "v3.0" or is_foreign)):
            spec = replace(spec, dtype="string", extra={**spec.extra, "encoding": "json"})
            notes.append(f"{name} is written as JSON text, because LeRobot {version} has no type for it.")
        if is_partial:
            notes.append(f"{name} is {'NaN' if spec.is_numeric else 'empty'} in the episodes that lack it.")
        if (safe := _safe_name(spec)) != name:
            while safe in specs or any(safe == other.name for other in planned.values()):
                safe += "_"
            spec = replace(spec, name=safe)
            notes.append(f"{name} is written as {safe}, a name that LeRobot accepts.")
        planned[name] = spec
    for wanted, pattern in _TRAINED_ON.items():
        alike = [name for name, spec in planned.items() if spec.is_numeric and re.fullmatch(pattern, name)]
        if wanted not in specs and len(alike) == 1 and alike[0] not in chosen_names:
            planned[alike[0]] = replace(planned[alike[0]], name=wanted)
            notes.append(f"{alike[0]} is written as {wanted}, the name that LeRobot trains on.")
    adds_source_time = is_retimed and SOURCE_TIME.name not in planned
    return Target(version, specs=planned, adds_source_time=adds_source_time, notes=tuple(notes), **settings)


def _safe_name(spec: StreamSpec) -> str:
    name = spec.name.replace("/", ".")
    return (re.sub(r"[^\w.-]", "_", name).strip(".") or "camera") if spec.dtype == "video" else name

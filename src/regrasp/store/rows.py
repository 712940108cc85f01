"""The rows of the store's tables, as `Snapshot` returns them. `tables.py` has their Arrow schemas.

A row has only the columns that were asked for, and its `commit` once it has been read back.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict


class FileRow(TypedDict):
    path: str | None
    sha256: str
    size: int


class ArrivalRow(TypedDict):
    """Its other columns are those of an `Arrival`."""

    episode: str
    files: list[FileRow]


class DatasetRow(TypedDict):
    """Its other columns are those of a `Description`."""

    id: str
    files: list[FileRow]


class StreamRow(TypedDict):
    name: str
    role: str
    dtype: str
    shape: list[int]
    samples: int
    clock: str
    unit: str | None


class EpisodeRow(TypedDict, total=False):
    """`context` and `given` are JSON."""

    id: str
    pack: str
    dataset: str
    recording: str | None
    cameras: list[str]
    videos: list[str]
    task: str
    regime: str
    embodiment: str | None
    simulated: bool | None
    start_ns: int | None
    duration_s: float
    frames: int
    rate_hz: float
    context: str
    given: str
    streams: Sequence[StreamRow]
    commit: int
    position: int


class MeasurementRow(TypedDict):
    episode: str
    key: str
    measurement: bytes


class LabelEntry(TypedDict):
    """`labels` is JSON."""

    start_s: float | None
    end_s: float | None
    frame: int | None
    labels: str
    version: int


class AnnotationRow(TypedDict):
    episode: str
    set_name: str
    version: int
    whole: LabelEntry | None
    parts: list[LabelEntry]
    commit: NotRequired[int]


class DocumentVersion(TypedDict):
    """`document` is parsed JSON, whose fields depend on its kind."""

    key: str
    name: str
    version: int
    document: dict[str, Any]
    commit: int

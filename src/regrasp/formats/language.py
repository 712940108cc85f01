"""LeRobot's language columns, in which each frame has a list of rows of text."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.formats.columns import is_list
from regrasp.model.episode import Episode
from regrasp.model.stream import Records

PERSISTENT, EVENTS, SUBTASK = "language_persistent", "language_events", "subtask"
_TEXTS = [("role", pa.string()), ("content", pa.string()), ("style", pa.string())]
_EXTRAS = [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
TYPES = {
    PERSISTENT: pa.list_(pa.struct([*_TEXTS, ("timestamp", pa.float32()), *_EXTRAS])),
    EVENTS: pa.list_(pa.struct([*_TEXTS, *_EXTRAS])),
}
_LABEL_ROLE = "system"  # With no style, which none of LeRobot's recipes takes for an instruction or an answer.
_SAME_S = 1e-4


class LanguageRow(TypedDict, total=False):
    """A persistent row holds from its `timestamp` until the next of its style. An event has none."""

    role: str
    content: str | None
    style: str | None
    timestamp: float
    camera: str | None
    tool_calls: list[str] | None


def subtask_row(text: str, time_s: float) -> LanguageRow:
    return {"role": "assistant", "content": text, "style": SUBTASK, "timestamp": time_s}


def label_row(key: str, value: str) -> LanguageRow:
    return {"role": _LABEL_ROLE, "content": f"{key}: {value}"}


def label_in(row: LanguageRow) -> tuple[str, str] | None:
    key, _, value = (row.get("content") or "").partition(": ")
    return (key, value) if row.get("role") == _LABEL_ROLE and not row.get("style") and value else None


def rows_of(episode: Episode, name: str, frames: Iterable[int] | None = None) -> list[list[LanguageRow]] | None:
    """Each frame's rows, or `None` if the episode has no such column."""
    stream = episode.streams.get(name)
    if not isinstance(stream, Records) or not len(stream) or not is_list(stream.values.type):
        return None
    if not pa.types.is_struct(stream.values.type.value_type):
        return None
    values = stream.values if frames is None else stream.values.take(list(frames))
    return [[row for row in rows or () if row] for rows in values.to_pylist()]


def persistent_rows(episode: Episode) -> list[LanguageRow]:
    """In order of time. Every frame has them all."""
    [rows] = rows_of(episode, PERSISTENT, [0]) or [[]]
    timed = (row for row in rows if isinstance(row.get("timestamp"), float | int))
    return sorted(timed, key=lambda row: row["timestamp"])


def first_frames(rows: Sequence[LanguageRow], times_s: NDArray[np.float64]) -> list[int]:
    """The frame from which each row holds; for a row after the last, the number of frames."""
    return list(np.searchsorted(times_s, [row["timestamp"] - _SAME_S for row in rows]).tolist())


def subtasks_at(rows: Sequence[LanguageRow], times_s: NDArray[np.float64]) -> NDArray[np.object_]:
    """Empty text where there is none."""
    subtasks, texts = [row for row in rows if row.get("style") == SUBTASK], np.full(len(times_s), "", object)
    for row, first in zip(subtasks, first_frames(subtasks, times_s), strict=True):
        texts[first:] = (row.get("content") or "").strip()
    return texts

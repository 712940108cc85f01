"""Columns of numbers that point into a table of texts, which must come along unchanged."""

from collections.abc import Sequence
from pathlib import Path

from regrasp.files.damage import read_whole
from regrasp.formats.documents import MAX_DOCUMENT_BYTES, as_object
from regrasp.formats.lerobot import layout
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError

_MOST_TASKS = 1_000_000


def task_columns(dataset: Dataset) -> list[str]:
    """Those that hold numbers from the source's list of tasks, such as GR00T's annotations."""
    return [
        name
        for name, spec in dataset.streams.items()
        if spec.is_numeric and (name.startswith("annotation.") or "task_index" in name.replace("subtask", ""))
    ]


def seeded_tasks(dataset: Dataset) -> list[str]:
    """The source's own list of tasks, if a column points into it."""
    tasks = as_object(dataset.extra.get("tasks")) if task_columns(dataset) else {}
    return [tasks.get(str(number), "") for number in range(min(max(map(int, tasks), default=-1) + 1, _MOST_TASKS))]


def carry_lookups(dataset: Dataset, folder: Path) -> None:
    if subtasks := _subtasks(dataset):
        (folder / layout.SUBTASKS).write_bytes(subtasks)


def refuse_clashing_lookups(datasets: Sequence[Dataset]) -> None:
    first = datasets[0]
    for other in datasets[1:]:
        if (seeded_tasks(first), _subtasks(first)) != (seeded_tasks(other), _subtasks(other)):
            raise RegraspError(
                f"{first.location} and {other.location} cannot become one dataset: their annotation columns "
                "point into different lists of texts. Convert them one at a time."
            )


def _subtasks(dataset: Dataset) -> bytes | None:
    file = dataset.metadata_files.get(layout.SUBTASKS)
    return read_whole(file, MAX_DOCUMENT_BYTES) if file else None

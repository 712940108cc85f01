"""Naming the files and columns of a source that its copy lacks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from regrasp.align.transform import EpisodeTransform
from regrasp.formats.credit import is_credit
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.card import PROVENANCE, TRACKIO_OFF
from regrasp.model.dataset import Dataset
from regrasp.model.parts import PART_FILE
from regrasp.model.wording import count_of, some_of

_MOST_NAMED, _MOST_IN_FOLDER = 50, 5
_WRITTEN_ANEW = (
    *(layout.INFO, layout.STATS, layout.TASKS_V2, layout.TASKS_V3, layout.EPISODES_V2, layout.EPISODE_STATS_V2),
    *(PROVENANCE, TRACKIO_OFF),
)
_EPISODE_TABLE = re.compile(r"meta/episodes/.+\.parquet")


def leftover_notes(
    datasets: Sequence[Dataset], transforms: Mapping[str, EpisodeTransform], *, is_lerobot: bool
) -> Iterator[str]:
    files = {path for dataset in datasets for path in (*dataset.other_files, *_side_files(dataset, is_lerobot))}
    if files := {path for path in files if not path.endswith(PART_FILE)}:
        yield f"Files that are not in the copy: {some_of(_by_folder(files), _MOST_NAMED)}."
    columns: dict[str, set[str]] = defaultdict(set)
    for transform in transforms.values():
        for name, members in transform.groups.items():
            if not transform.keeps(name) and name not in transform.dropped:
                columns["--drop-features" if transform.is_asked_to_drop(name) else "--features"].update(members)
    for option, names in columns.items():
        yield f"Not in the copy, because {option} leaves them out: {some_of(sorted(names), _MOST_NAMED)}."


def _side_files(dataset: Dataset, is_lerobot: bool) -> Iterator[str]:
    """Other formats' metadata files only describe their arrays."""
    for path in dataset.metadata_files if dataset.format.startswith("LeRobot") else ():
        is_carried = is_lerobot and (path in (layout.MODALITY, layout.SUBTASKS) or layout.SCORE_FILE.fullmatch(path))
        if not (is_carried or is_credit(path) or path in _WRITTEN_ANEW or _EPISODE_TABLE.fullmatch(path)):
            yield path


def _by_folder(paths: Iterable[str]) -> Iterator[str]:
    """A folder of many files is named as one."""
    folders = defaultdict(list)
    for path in sorted(paths):
        top, slash, _ = path.partition("/")
        folders[top + slash].append(path)
    for top, inside in folders.items():
        is_many = len(inside) > _MOST_IN_FOLDER and top != "meta/"
        yield from [f"{top} ({count_of(len(inside), 'file')}, such as {inside[0]})"] if is_many else inside

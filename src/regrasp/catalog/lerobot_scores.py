"""What `lerobot-score` wrote beside a dataset, as annotation sets: `scores/NAME.parquet` is `scores.NAME`.

`sarm_progress.parquet` is `scores.sarm_progress`. A file whose rows do not fit the episodes is named and left. The
review app draws numbers as curves, of up to 100 points an episode, and categories as spans.

`reward eval` judges their signals of progress on the same episodes and by the same figures as your own model. Their
controls are not run, because that would take the model itself, and nothing tells whether it was trained on these
episodes.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.scores import ScoreTable
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DamagedFileError
from regrasp.store import annotations
from regrasp.store.annotations import SCORES, Label, Labels, Provenance
from regrasp.store.store import Change, Snapshot

PREFIX = f"{SCORES}."
MOST_POINTS = 100
"""How many of an episode's scored frames become labels. The store keeps the file whole."""

Curve = tuple[NDArray[np.int64], NDArray[np.float64]]
"""Frames, and the values there."""


class DatasetScores:
    """A table that cannot be used is named once, and left."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._tables = dataset, dict[str, ScoreTable]()
        for path in filter(layout.SCORE_FILE.fullmatch, dataset.metadata_files):
            try:
                self._tables[path] = ScoreTable(dataset.metadata_files[path])
            except DamagedFileError as error:
                self._leave(path, error)

    def __bool__(self) -> bool:
        return bool(self._tables)

    def labels(self, episodes: Mapping[str, tuple[int, int]]) -> Iterator[tuple[str, Labels]]:
        """Each set's name and labels."""
        for path, table in list(self._tables.items()):
            try:
                labels = {one: list(self._labels(table, one, *place)) for one, place in episodes.items()}
            except DamagedFileError as error:
                self._leave(path, error)
            else:
                name = re.sub(r"[^A-Za-z0-9_.-]", "_", PREFIX + PurePosixPath(path).stem)[:100]
                yield name, {one: annotations.merged([], own) for one, own in labels.items() if own}

    def _leave(self, path: str, error: DamagedFileError) -> None:
        self._tables.pop(path, None)
        logging.getLogger(__name__).warning("%s/%s: its scores are not shown: %s", self._dataset.location, path, error)

    def _labels(self, table: ScoreTable, episode: str, number: int, length: int) -> Iterator[Label]:
        """A number is a point of a curve, and a category lasts until the next."""
        first, frames = table.find(number, length)
        edges_s = (np.append(frames, length) / self._dataset.rate_hz).tolist()
        shown = np.unique(np.linspace(0, len(frames) - 1, min(len(frames), MOST_POINTS)).round().astype(int)).tolist()
        for signal, values in table.values.slice(first, len(frames)).to_pydict().items():
            names = dict[object, str](enumerate(table.categories(signal)))
            if names or any(isinstance(value, str) for value in values):
                row = 0
                for value, run in groupby(value if isinstance(value, str) else names.get(value) for value in values):
                    start, row = row, row + len(list(run))
                    yield from [Label(episode, {signal: value}, edges_s[start], edges_s[row])] * bool(value)
                continue
            for row in (row for row in shown if isinstance(values[row], int | float) and math.isfinite(values[row])):
                yield Label(episode, {signal: round(float(values[row]), 4)}, frame=int(frames[row]))


def write_scores(change: Change, episodes: Mapping[DatasetScores, Mapping[str, tuple[int, int]]]) -> None:
    """`episodes` has, by ID, each one's number in its dataset and its length. Newer scores replace the older."""
    sets: dict[str, Labels] = defaultdict(dict)
    for scores, own in episodes.items():
        for name, labels in scores.labels(own):
            sets[name] |= labels
    for name, labels in sets.items():
        annotations.write_version(change, name, labels, Provenance("lerobot-score", "model"))


def read_progress(snapshot: Snapshot, ids: Collection[str]) -> dict[str, dict[str, Curve]]:
    """Each signal of progress, by a title such as `robometer: robometer.progress`, and then by episode."""
    points: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for name in (name for name in sorted(snapshot.names(annotations.KIND)) if name.startswith(PREFIX)):
        for label in (label for own in annotations.read_set(snapshot, name, episodes=ids).values() for label in own):
            for signal, value in label.values.items():
                if label.frame is not None and "progress" in signal and isinstance(value, int | float):
                    points[f"{name.removeprefix(PREFIX)}: {signal}"][label.episode].append((label.frame, value))
    return {
        title: {one: (np.array([f for f, _ in own]), np.array([v for _, v in own])) for one, own in curves.items()}
        for title, curves in points.items()
    }

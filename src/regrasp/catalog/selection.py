"""Choosing episodes by verdict and by number."""

import os
import re
from collections.abc import Iterable, Sequence

from regrasp.model.dataset import Dataset, episode_label
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.wording import episodes_named, some_of, suggestion

EpisodeNames = str | int | Iterable[str | int]
Key = tuple[str, int]

_NAME = re.compile(r"(?:(?P<dataset>.+):)?(?P<first>[0-9]{1,18})(?:-(?P<last>[0-9]{1,18}))?")


def dropped_and_included(
    datasets: Sequence[Dataset], drop: EpisodeNames, include: EpisodeNames
) -> tuple[frozenset[Key], frozenset[Key]]:
    """Episodes are keyed by dataset name and number."""
    dropped, included = parse_episodes(drop, datasets, "--drop"), parse_episodes(include, datasets, "--include")
    if both := sorted(dropped & included):
        labels = some_of(episode_label(*key) for key in both)
        raise RegraspError(f"Both --drop and --include name episode {labels}. Take it out of one.")
    return dropped, included


def parse_verdicts(keep: str | Iterable[str] | None) -> frozenset[Verdict] | None:
    if keep is None:
        return None
    names = [name.lower() for name in _split(keep)] or [""]
    for name in names:
        if name not in list(Verdict):
            raise RegraspError(f"--keep takes verdicts, and {name!r} is none. {suggestion(name, map(str, Verdict))}")
    return frozenset(map(Verdict, names))


def _split(names: EpisodeNames) -> list[str]:
    listed = [names] if isinstance(names, str | int) else names
    return [part.strip() for name in listed for part in str(name).split(",") if part.strip()]


def are_episode_names(text: str) -> bool:
    return bool(names := _split(text)) and all(map(_NAME.fullmatch, names))


def _lies_at(dataset: Dataset, folders: str) -> bool:
    """The review app and `ls` call a dataset by the last folders of its path."""
    place = dataset.location if "://" in dataset.location else os.path.realpath(dataset.location)
    return place.replace("\\", "/").rstrip("/").endswith(f"/{folders}")


def parse_episodes(names: EpisodeNames, datasets: Sequence[Dataset], option: str) -> frozenset[Key]:
    known = {dataset.name: {ref.source_index for ref in dataset.episodes} for dataset in datasets}
    keys: set[Key] = set()
    for name in _split(names):
        match = _NAME.fullmatch(name)
        if match is None or int(match["last"] or match["first"]) < int(match["first"]):
            raise RegraspError(f"{option} {name}: write episode numbers like 3,7,10-12.")
        dataset = match["dataset"] or (datasets[0].name if len(datasets) == 1 else None)
        if dataset is None:
            raise RegraspError(
                f"{option} {name}: the source has several datasets. Write, say, {datasets[0].name}:{name}."
            )
        if dataset not in known and len(alike := [one.name for one in datasets if _lies_at(one, dataset)]) == 1:
            dataset = alike[0]
        if dataset not in known:
            raise RegraspError(f"{option} {name}: the source has no dataset {dataset}. {suggestion(dataset, known)}")
        first, last = int(match["first"]), int(match["last"] or match["first"])
        for number in {first, last} - known[dataset]:
            raise RegraspError(
                f"{option} {name}: there is no episode {number}. The source has {episodes_named(known[dataset])}."
            )
        keys |= {(dataset, number) for number in known[dataset] if first <= number <= last}
    return frozenset(keys)

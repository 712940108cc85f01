"""`regrasp check`: gate a source's episodes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from regrasp.engine.pool import Failure, Pool
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.gate.checks.ranges import refuse_unknown_ranges
from regrasp.gate.comparing import Sample, add_differences
from regrasp.gate.duplicates import Duplicates
from regrasp.gate.judge import judge
from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import measure_packed
from regrasp.gate.result import CheckResult
from regrasp.gate.storage import Spool
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.progress import Progress, no_progress
from regrasp.sources.reading import Reading, Rigs
from regrasp.store import MARKER


class MeasurementCache(Protocol):
    """Measurements as `quality.storage.to_bytes` gives them, for one `measurement_key`."""

    def get(self, episode: EpisodeRef) -> bytes | None: ...

    def put(self, episode: EpisodeRef, measurement: bytes) -> None: ...


def check(
    source: str | os.PathLike[str] | None = None,
    *,
    against: str | os.PathLike[str] | None = None,
    limits: Limits | str | os.PathLike[str] | None = None,
    rig: Rigs = None,
    cut: str | os.PathLike[str] | None = None,
    source_fps: float | None = None,
    video: bool = True,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> CheckResult:
    """Give each episode of `source` a verdict, with evidence. Recordings are only read.

    Args:
        source: A dataset, a folder of datasets or a store: a path, `s3://BUCKET/PREFIX` or
            `hf://datasets/OWNER/NAME`. By default, the store. A store saves the verdicts.
        against: Another source, such as the training data of the policy whose rollouts these are. What differs
            from it is added to the findings about the dataset.
        limits: The limits, or the path of a TOML file with some. A store keeps them for every later check.
        rig: A rig file or a rig's name; for a folder of datasets, also several as `SOURCE=RIG`.
        cut: How to cut long recordings into episodes: `marker:TOPIC`, `gap:SECONDS` or a sheet's path.
        source_fps: The rate of sources that record none.
        video: Whether to decode the videos. Without it, the checks on pictures are listed as not checked.
        workers: How many processes to use; with 1, all work is done in this one.

    Raises:
        RegraspError: If the source or the limits cannot be read. A broken episode is a verdict, not an error.
    """
    chosen, reading = as_limits(limits), Reading.parse(rig, cut, source_fps)
    folder = None if source is None else open_folder(os.fspath(source))
    other = None if against is None else os.fspath(against)
    training = None if other is None else _datasets_at(other, reading)
    with Pool(workers) as pool:
        if source is None or folder is None or folder.has(MARKER):
            from regrasp.gate.saved import check_store

            reading.refuse_for_store(source)
            result = replace(
                check_store(source, limits=limits, video=video, workers=workers, progress=progress), is_store=True
            )
            sample = Sample(())
        else:
            datasets = reading.apply(open_datasets(folder))
            sample = Sample(datasets if training else ())
            result = check_datasets(
                os.fspath(source), datasets, chosen, pool, video=video, progress=progress, cache=sample
            )
        if other is None or training is None:
            return result
        return add_differences(result, sample, other, training, video, pool, progress)


def _datasets_at(location: str, reading: Reading) -> Sequence[Dataset]:
    folder = open_folder(location)
    if not folder.has(MARKER):
        datasets = open_datasets(folder)
        # A LeRobot training set is already mapped and cut.
        return datasets if all(d.format.startswith("LeRobot") for d in datasets) else reading.apply(datasets)
    from regrasp.workflows.ask import store_datasets

    return store_datasets(location)


def as_limits(limits: Limits | str | os.PathLike[str] | None, saved: Limits | None = None) -> Limits:
    """A file changes only the limits that it names. The others stay as `saved`, or at their defaults."""
    if isinstance(limits, Limits):
        return limits
    return (saved or Limits()) if limits is None else Limits.from_file(Path(limits), over=saved)


def check_datasets(
    source: str,
    datasets: Sequence[Dataset],
    limits: Limits,
    pool: Pool,
    *,
    video: bool = True,
    progress: Progress = no_progress,
    cache: MeasurementCache | None = None,
) -> CheckResult:
    refuse_unknown_ranges((spec for dataset in datasets for spec in dataset.streams.values()), limits)
    done, total = 0, sum(len(dataset.episodes) for dataset in datasets)
    progress("Checking", done, total)
    duplicates, results, scratch, measured = Duplicates(), [], Spool(), []
    for dataset in datasets:
        spool, waiting, unreadable = Spool(scratch), [], {}
        for position, ref in enumerate(dataset.episodes):
            if cache is not None and (cached := cache.get(ref)) is not None:
                spool.add(position, cached)
            else:
                waiting.append(position)
        done += len(spool)
        work = partial(measure_packed, limits=limits, video=video, declared_stats=_quantiles_of(dataset))
        outcomes = pool.spread(work, (dataset.episodes[position] for position in waiting))
        for position, outcome in zip(waiting, outcomes, strict=True):
            if isinstance(outcome, Failure):
                unreadable[position] = outcome.message
            else:
                spool.add(position, outcome)
                if cache is not None:
                    cache.put(dataset.episodes[position], outcome)
            done += 1
            progress("Checking", done, total)
        results.append(judge(dataset, spool, unreadable, limits, duplicates))
        measured.append((dataset, spool))
    return CheckResult(source, limits, results, measured=measured)


def _quantiles_of(dataset: Dataset) -> dict[str, Mapping[str, Any]]:
    return {name: entry for name, entry in (dataset.declared_stats or {}).items() if "q01" in entry or "q99" in entry}

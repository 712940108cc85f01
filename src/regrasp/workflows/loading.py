"""`regrasp.load_dataset`: a release or a plain source as a PyTorch dataset, with no export in between."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from regrasp.align.recipe import Recipe
from regrasp.curate.splits import TRAIN
from regrasp.engine.pool import Failure, Pool
from regrasp.formats.columns import to_numbers
from regrasp.formats.lerobot.packing import samples_of, written_column, written_tasks
from regrasp.formats.lerobot.target import SOURCE_TIME, FileLimits, Target
from regrasp.loader.meta import Meta
from regrasp.loader.pictures import prepare, refuse_unprepared
from regrasp.loader.table import TASK, Array, EpisodeRows, Footage, FrameTable
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import Camera
from regrasp.model.wording import count_of, some_of
from regrasp.store.records import read_record
from regrasp.workflows.copying.job import Job
from regrasp.workflows.copying.source import open_sources
from regrasp.workflows.copying.steps import Copier, plan_schema
from regrasp.workflows.reading import Reading, Rigs
from regrasp.workflows.releases.export import note_unwritable
from regrasp.workflows.releases.frozen import Frozen
from regrasp.workflows.releases.writing import PartWriter, recipe_of
from regrasp.workflows.store.common import StorePath, snapshot_of

if TYPE_CHECKING:
    from regrasp.loader.dataset import TrainingSet

Source = str | os.PathLike[str]
_FORMAT = "lerobot-v3"
_AS_LEROBOT = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}


@dataclass(frozen=True)
class _Plan:
    """`parts` has each part's episodes, with their weights. `source` names one that need not be whole."""

    target: Target
    parts: Mapping[str, Sequence[tuple[Job, float]]]
    source: str | None = None


def load_dataset(
    source: Source | Iterable[Source] | Mapping[Any, float] | None = None,
    *,
    release: str | None = None,
    part: str = TRAIN,
    delta_timestamps: Mapping[str, Sequence[float]] | None = None,
    image_transforms: Callable[[Any], Any] | None = None,
    return_uint8: bool = False,
    size: str | tuple[int, int] | None = None,
    prepared: bool = False,
    advantages: str | None = None,
    fps: float | None = None,
    features: str | Iterable[str] | None = None,
    rename: Mapping[str, str] | None = None,
    pad: bool = False,
    rig: Rigs = None,
    source_fps: float | None = None,
    cache_gb: float = 10,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> "TrainingSet":
    """The frames that `export` or `convert` would write, as the items that LeRobot would read from that copy.

    Args:
        source: One source, several to pool, or a mapping from each to how many times as often it is sampled.
        release, part: Instead of a source, a part of a release, with the release's recipe and weights.
        delta_timestamps, image_transforms, return_uint8: As for `LeRobotDataset`.
        size: The cameras' width and height, such as `"224x224"`. Pictures keep their proportions, on black.
        prepared: Decode each picture once into this machine's cache, and read it from there.
        advantages: For a release, those of `regrasp advantage` as `columns`, or as `tags` in the tasks.
        fps, features, rename, pad, rig, source_fps: For a source, as for `convert`.
        cache_gb: The most disk that video from S3 may take.
    """
    from regrasp.loader.dataset import TrainingSet

    if (source is None) == (release is None):
        raise RegraspError("Give either a source or release=NAME.")
    if not isinstance(size, str | None) and np.shape(size) != (2,):
        raise RegraspError(f'size is {size!r}. Give the width and the height, as in size="224x224".')
    if not isinstance(cache_gb, Real) or not 0 <= float(cache_gb) < math.inf:
        raise RegraspError(f"cache_gb is {cache_gb!r}. Give a number, 0 or more.")
    recipe = Recipe.parse(fps=fps, features=features, size=size, rename=rename, pad=pad)
    with Pool(workers) as pool:
        if source is not None:
            if part != TRAIN or advantages:
                raise RegraspError("part and advantages need a release. Run `regrasp release create` first.")
            plan = _plan_source(source, recipe, Reading.parse(rig, None, source_fps), pool, progress)
        elif fps or features or rename or pad or rig or source_fps:
            raise RegraspError(f"release {release} has its own rate, streams and rig. Make a new one to change them.")
        else:
            plan = _plan_release(str(release), part, recipe.size, advantages, store, pool, progress)
        if prepared:
            refuse_unprepared([spec for spec in plan.target.specs.values() if spec.is_camera])
        table = FrameTable(_read(plan, part, prepared, pool, progress), round(cache_gb * 1e9))
    training = None if part == TRAIN else partial(_training_meta, plan, table.cache_bytes, workers)
    specs, meta = _described(plan, table, training)
    frames = TrainingSet(table, specs, meta, return_uint8=return_uint8, image_transforms=image_transforms)
    return frames.with_windows(delta_timestamps)


def _plan_source(source: Any, recipe: Recipe, reading: Reading, pool: Pool, progress: Progress) -> _Plan:
    listed = [source] if isinstance(source, str | os.PathLike) else source
    weights = {os.fspath(one): listed[one] if isinstance(listed, Mapping) else 1 for one in listed}
    if not all(isinstance(n, Real) and 0 <= float(n) < math.inf for n in weights.values()):
        raise RegraspError("a source's weight is how many times as often it is sampled: a number, 0 or more.")
    opened = open_sources(list(weights), None, reading)
    opened, recipe = opened.with_rate_of(recipe)
    datasets = [dataset for dataset in opened.datasets if dataset.episodes]
    copier = Copier(opened.location, datasets, "v3.0", plan_schema(datasets, "v3.0", recipe), pool, progress)
    jobs = copier.plan([Job(dataset.name, ref) for dataset in datasets for ref in dataset.episodes], FileLimits())
    if left := copier.left_out:
        named = f"{count_of(len(left), 'episode')} ({some_of([one.label for one in left])})"
        warnings.warn(f"{opened.location}: left out {named}: {left[0].reason}", stacklevel=3)
    assert copier.target
    return _Plan(
        copier.target, {TRAIN: [(job, weights[opened.origin_of(job.dataset)]) for job in jobs]}, opened.location
    )


def _plan_release(
    name: str,
    part: str,
    size: tuple[int, int] | None,
    advantages: str | None,
    store: StorePath,
    pool: Pool,
    progress: Progress,
) -> _Plan:
    now = snapshot_of(store)
    record = read_record(now, "release", name)
    frozen = Frozen(now.at(record.commit), record)
    needed = {*frozen.wanted(part), TRAIN}
    frozen.check_licenses(None)
    shaper = frozen.shaper(_FORMAT, advantages=advantages)
    datasets, missing = frozen.datasets(needed, False, shaper)
    recipe = recipe_of(record.details)
    writer = PartWriter(f"release {name}", datasets, _FORMAT, replace(recipe, size=size or recipe.size), pool, progress)
    note_unwritable(writer, datasets, needed, missing, False)
    assert writer.target
    return _Plan(writer.target, {own: [(job, one.tags["weight"]) for job, one in writer.jobs(own)] for own in needed})


def _read(plan: _Plan, part: str, is_prepared: bool, pool: Pool, progress: Progress) -> Iterator[EpisodeRows]:
    jobs, stage = plan.parts[part], "Preparing" if is_prepared else "Indexing"
    outcomes = pool.map(partial(_rows_of, target=plan.target, is_prepared=is_prepared), jobs)
    lost = 0
    for done, ((job, _), outcome) in enumerate(zip(jobs, outcomes, strict=True), 1):
        progress(stage, done, len(jobs))
        if not isinstance(outcome, Failure):
            yield outcome
        elif plan.source is not None and (lost := lost + 1) < len(jobs):
            warnings.warn(f"{plan.source}: left out episode {job.label}: {outcome.message}", stacklevel=4)
        else:
            raise RegraspError(f"episode {job.label}: {outcome.message} `regrasp check` finds all such episodes.")


def _rows_of(task: tuple[Job, float], target: Target, is_prepared: bool) -> EpisodeRows:
    job, weight = task
    recorded = job.recorded()
    (episode, plan), own_id = job.load(recorded), job.id_of(recorded)
    numbers, texts, footage, samples = {}, {TASK: written_tasks(episode, plan).to_pylist()}, {}, {}
    for name, spec in target.specs.items():
        stream, rows = episode.streams.get(name), samples_of(plan, name)
        if spec.is_camera:
            samples[spec.name], footage[spec.name] = rows.astype(np.int32), Footage(None)
            if isinstance(stream, Camera):
                footage[spec.name] = Footage(
                    stream.frames, prepare(own_id, stream, rows, spec) if is_prepared else None
                )
        elif spec.is_numeric:
            numbers[spec.name] = _as_item(to_numbers(written_column(stream, rows, spec)))
        elif spec.dtype == "string":
            texts[spec.name] = written_column(stream, rows, spec).to_pylist()
    if target.adds_source_time:
        numbers[SOURCE_TIME.name] = _as_item(plan.source_times_s[:, None])
    return EpisodeRows(own_id, weight, numbers, texts, footage, samples)


def _as_item(values: Array | None) -> Array:
    assert values is not None
    return (values[:, 0] if values.shape[1:] == (1,) else values).astype(_AS_LEROBOT[values.dtype.kind])


def _described(plan: _Plan, table: FrameTable, training: Callable[[], Meta] | None) -> tuple[dict[str, Any], Meta]:
    specs = {spec.name: spec for spec in plan.target.written_specs if spec.dtype != "language"}
    return specs, Meta(table, specs, plan.target.rate_hz, plan.target.embodiment, training)


def _training_meta(plan: _Plan, cache_bytes: int, workers: int | None) -> Meta:
    with Pool(workers) as pool:
        return _described(plan, FrameTable(_read(plan, TRAIN, False, pool, no_progress), cache_bytes), None)[1]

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
from regrasp.catalog.lookup import StorePath
from regrasp.catalog.purposes import parse_purpose
from regrasp.catalog.selection import parse_verdicts
from regrasp.engine.pool import Failure, Pool
from regrasp.exports.job import Job
from regrasp.exports.plan import Plan, Selection, plan_export
from regrasp.formats.columns import to_numbers
from regrasp.formats.lerobot.packing import samples_of, written_column, written_tasks
from regrasp.formats.lerobot.target import SOURCE_TIME, Target
from regrasp.loader.meta import Meta
from regrasp.loader.pictures import prepare, refuse_unprepared
from regrasp.loader.table import TASK, Array, EpisodeRows, Footage, FrameTable
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import Camera, StreamSpec
from regrasp.model.wording import count_of, some_of
from regrasp.releases.frozen import Frozen, parse_waivers
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading, Rigs
from regrasp.store.store import Store

if TYPE_CHECKING:
    from regrasp.loader.dataset import TrainingSet

Location = str | os.PathLike[str]
_FORMAT = "lerobot-v3"
_AS_LEROBOT = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}


def load_dataset(
    source: Location | Iterable[Location] | Mapping[Any, float] | None = None,
    *,
    release: str | None = None,
    part: str = TRAIN,
    split: str | None = None,
    keep: str | Iterable[str] | None = None,
    purpose: str | None = None,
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
    waive_review: str | None = None,
    waive_license: str | None = None,
    cache_gb: float = 10,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> "TrainingSet":
    """The frames that `export` or `convert` would write, as the items that LeRobot would read from that copy.

    Args:
        source: One source, several to pool, or a mapping from each to how many times as often it is sampled.
            Episodes that are known to be rejected are left out, and people's trims are made.
        release: Instead of a source, a release, with its recipe and weights.
        part, split: The part to load, and for a source the store's split to go by; `none` holds nothing out.
        keep: For a source, run the gate and keep these verdicts, as `convert` does.
        purpose: For a source, whether failures and play stay, as in a release. Without it the frames are for
            imitation, and `transitions()` has the failures too.
        delta_timestamps, image_transforms, return_uint8: As for `LeRobotDataset`.
        size: The cameras' width and height, such as `"224x224"`. Pictures keep their proportions, on black.
        prepared: Decode each picture once into this machine's cache, and read it from there.
        advantages: For a release, those of `regrasp advantage` as `columns`, or as `tags` in the tasks.
        fps, features, rename, pad, rig, source_fps: For a source, as for `convert`.
        waive_review, waive_license: For a release, as for `export`.
        cache_gb: The most disk that video from S3 may take.
    """
    given = {**locals(), "progress": no_progress}
    from regrasp.loader.dataset import TrainingSet

    if (source is None) == (release is None):
        raise RegraspError("Give either a source or release=NAME.")
    if not isinstance(size, str | None) and np.shape(size) != (2,):
        raise RegraspError(f'size is {size!r}. Give the width and the height, as in size="224x224".')
    if not isinstance(cache_gb, Real) or not 0 <= float(cache_gb) < math.inf:
        raise RegraspError(f"cache_gb is {cache_gb!r}. Give a number, 0 or more.")
    recipe = Recipe.parse(fps=fps, features=features, size=size, rename=rename, pad=pad)
    waivers = parse_waivers(waive_review, waive_license)
    with Pool(workers) as pool:
        if release is None:
            if advantages or waivers:
                raise RegraspError("advantages and waivers need a release. Run `regrasp release create` first.")
            weights, verdicts = _weights(source), parse_verdicts(keep)
            opened = open_source(
                list(weights), Reading.parse(rig, None, source_fps), split=split, store=store, weights=weights
            )
            selection = Selection(
                keep=verdicts or frozenset({Verdict.PASS, Verdict.REVIEW}),
                uses_saved_verdicts=verdicts is None,
                purpose=parse_purpose(purpose or "imitation"),
            )
            plan = plan_export(opened, selection, recipe, "v3.0", pool, progress)
        elif fps or features or rename or pad or rig or source_fps or keep or purpose or split:
            raise RegraspError(
                f"release {release} has its own episodes, rate and streams. Make a new one to change them."
            )
        else:
            frozen = Frozen(Store.open(store), release)
            needed = {*frozen.wanted(part), TRAIN}
            opened = frozen.source(needed, False, frozen.shaper(_FORMAT, advantages=advantages))
            recipe = replace(frozen.recipe, size=recipe.size or frozen.recipe.size)
            plan = plan_export(opened, Selection(whole_parts=needed, waives=waivers), recipe, "v3.0", pool, progress)
            frozen.log_waivers(waivers)
        assert plan.target
        if prepared:
            refuse_unprepared([spec for spec in plan.target.specs.values() if spec.is_camera])
        parts = _parts(plan, part, round(cache_gb * 1e9))
        training = partial(_training_meta, parts[TRAIN], workers) if part != TRAIN and TRAIN in parts else None
        table, specs, meta = _indexed(parts[part], prepared, training, pool, progress)
    frames = TrainingSet(table, specs, meta, return_uint8=return_uint8, image_transforms=image_transforms)
    if purpose is None and any(left.cause in ("failure", "partial") for left in plan.left_out):
        frames.with_failures = partial(load_dataset, **{**given, "source": weights, "purpose": "rl"})
    return frames.with_windows(delta_timestamps)


@dataclass(frozen=True)
class _Part:
    """`source` names one that need not be whole."""

    target: Target
    jobs: Sequence[Job]
    source: str | None
    cache_bytes: int


def _weights(source: Any) -> dict[str, float]:
    listed = [source] if isinstance(source, str | os.PathLike) else source
    weights = {os.fspath(one): listed[one] if isinstance(listed, Mapping) else 1 for one in listed}
    if not all(isinstance(n, Real) and 0 <= float(n) < math.inf for n in weights.values()):
        raise RegraspError("a source's weight is how many times as often it is sampled: a number, 0 or more.")
    return weights


def _parts(plan: Plan, wanted: str, cache_bytes: int) -> dict[str, _Part]:
    assert plan.target
    source = None if plan.source.release else plan.source.location
    names = dict.fromkeys(job.entry.part for job in plan.jobs)
    if wanted not in names:
        raise RegraspError(
            f"{plan.source.location}: has no episode in the part {wanted!r}. Give part= one of {some_of(names)}, "
            'or split="none" to hold nothing out.'
        )
    for cause in dict.fromkeys(left.cause for left in plan.left_out if source):
        own = [left for left in plan.left_out if left.cause == cause]
        named = f"{count_of(len(own), 'episode')} ({some_of([left.label for left in own])})"
        warnings.warn(f"{source}: left out {named}: {own[0].reason}", stacklevel=3)
    return {name: _Part(plan.target, plan.part(name), source, cache_bytes) for name in names}


def _read(part: _Part, is_prepared: bool, pool: Pool, progress: Progress) -> Iterator[EpisodeRows]:
    jobs, stage = part.jobs, "Preparing" if is_prepared else "Indexing"
    outcomes = pool.map(partial(_rows_of, target=part.target, is_prepared=is_prepared), jobs)
    lost = 0
    for done, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True), 1):
        progress(stage, done, len(jobs))
        if not isinstance(outcome, Failure):
            yield outcome
        elif part.source is not None and (lost := lost + 1) < len(jobs):
            warnings.warn(f"{part.source}: left out episode {job.label}: {outcome.message}", stacklevel=5)
        else:
            raise RegraspError(f"episode {job.label}: {outcome.message} `regrasp check` finds all such episodes.")


def _rows_of(job: Job, target: Target, is_prepared: bool) -> EpisodeRows:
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
    return EpisodeRows(own_id, job.entry.weight, numbers, texts, footage, samples)


def _as_item(values: Array | None) -> Array:
    assert values is not None
    return (values[:, 0] if values.shape[1:] == (1,) else values).astype(_AS_LEROBOT[values.dtype.kind])


def _indexed(
    part: _Part, is_prepared: bool, training: Callable[[], Meta] | None, pool: Pool, progress: Progress
) -> tuple[FrameTable, dict[str, StreamSpec], Meta]:
    table = FrameTable(_read(part, is_prepared, pool, progress), part.cache_bytes)
    specs = {spec.name: spec for spec in part.target.written_specs if spec.dtype != "language"}
    return table, specs, Meta(table, specs, part.target.rate_hz, part.target.embodiment, training)


def _training_meta(part: _Part, workers: int | None) -> Meta:
    with Pool(workers) as pool:
        return _indexed(part, False, None, pool, no_progress)[2]

"""From a plan's jobs to the table of frames that a training set reads."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regrasp.engine.pool import Failure, Pool
from regrasp.exports.job import Job
from regrasp.exports.plan import Plan
from regrasp.exports.privacy import Redactor
from regrasp.exports.redactors import redactor_for
from regrasp.formats.columns import to_numbers
from regrasp.formats.lerobot.packing import written_column, written_tasks
from regrasp.formats.lerobot.target import SOURCE_TIME, Target
from regrasp.loader.meta import Meta
from regrasp.loader.pictures import prepare, refuse_unprepared
from regrasp.loader.table import TASK, Array, EpisodeRows, Footage, FrameTable
from regrasp.model.dataset import EpisodeRef
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import Camera
from regrasp.model.wording import count_of, some_of
from regrasp.video.identity import episode_id

_AS_LEROBOT = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}


@dataclass(frozen=True)
class _Part:
    """`source` names one that need not be whole. It is pickled for a `DataLoader`'s workers, as a plan cannot be.

    With a `redactor`, text is as an export has it, and the language columns are there, as JSON.
    """

    target: Target
    jobs: Sequence[Job]
    source: str | None
    cache_bytes: int
    redactor: Redactor | None


def index_part(
    plan: Plan,
    part: str,
    is_prepared: bool,
    cache_bytes: int,
    pool: Pool,
    progress: Progress,
    *,
    as_exported: bool = False,
) -> Meta:
    """Read each episode's signals. The result holds the table and the schema, and warns of what was left out."""
    assert plan.target
    source = None if plan.source.release else plan.source.location
    redactor = redactor_for(plan.source) if as_exported else None
    parts = {name: _Part(plan.target, plan.part(name), source, cache_bytes, redactor) for name in plan.parts}
    if part not in parts:
        raise RegraspError(
            f"{plan.source.location}: has no episode in the part {part!r}. Give part= one of {some_of(parts)}, "
            'or split="none" to hold nothing out.'
        )
    for cause in dict.fromkeys(left.cause for left in plan.left_out if source):
        own = [left for left in plan.left_out if left.cause == cause]
        named = f"{count_of(len(own), 'episode')} ({some_of([left.label for left in own])})"
        warnings.warn(f"{source}: left out {named}: {own[0].reason}", stacklevel=3)
    if is_prepared:
        refuse_unprepared([spec for spec in plan.target.specs.values() if spec.is_camera])
    training = partial(_training_meta, parts[TRAIN], pool.workers) if part != TRAIN and TRAIN in parts else None
    return _indexed(parts[part], is_prepared, training, pool, progress)


def _read(part: _Part, is_prepared: bool, pool: Pool, progress: Progress) -> Iterator[EpisodeRows]:
    jobs, stage = part.jobs, "Preparing" if is_prepared else "Indexing"
    outcomes = pool.map(partial(_rows_of, target=part.target, is_prepared=is_prepared, redactor=part.redactor), jobs)
    lost = 0
    for done, (job, outcome) in enumerate(zip(jobs, outcomes, strict=True), 1):
        progress(stage, done, len(jobs))
        if not isinstance(outcome, Failure):
            yield outcome if outcome.id else replace(outcome, id=partial(_id_of, job.entry.ref))
        elif part.source is not None and (lost := lost + 1) < len(jobs):
            warnings.warn(f"{part.source}: left out episode {job.entry.label}: {outcome.message}", stacklevel=6)
        else:
            raise RegraspError(f"episode {job.entry.label}: {outcome.message} `regrasp check` finds all such episodes.")


def _rows_of(job: Job, target: Target, is_prepared: bool, redactor: Redactor | None) -> EpisodeRows:
    episode = job.load()
    grid, own_id = episode.grid, job.id_of(episode) if is_prepared else job.entry.id or ""
    numbers, texts, footage, samples = {}, {TASK: written_tasks(episode).to_pylist()}, {}, {}
    public = (redactor.episode(episode)[0] if redactor else episode).streams
    for name, spec in target.specs.items():
        stream, rows = episode.streams.get(name), grid.samples_of(name)
        if spec.is_camera:
            samples[spec.name], footage[spec.name] = rows.astype(np.int32), Footage(None)
            if isinstance(stream, Camera):
                footage[spec.name] = Footage(
                    stream.frames, prepare(own_id, stream, rows, spec) if is_prepared else None
                )
        elif spec.is_numeric:
            numbers[spec.name] = _as_item(to_numbers(written_column(stream, rows, spec)))
        elif spec.dtype == "string":
            texts[spec.name] = written_column(public.get(name), rows, spec).to_pylist()
        elif redactor:
            texts[spec.name] = list(map(json.dumps, written_column(public.get(name), rows, spec).to_pylist()))
    if target.adds_source_time:
        numbers[SOURCE_TIME.name] = _as_item(grid.source_times_s[:, None])
    return EpisodeRows(own_id, job.entry.weight, numbers, texts, footage, samples)


def _id_of(ref: EpisodeRef) -> str:
    return episode_id(ref.load())


def _as_item(values: Array | None) -> Array:
    assert values is not None
    return (values[:, 0] if values.shape[1:] == (1,) else values).astype(_AS_LEROBOT[values.dtype.kind])


def _indexed(
    part: _Part, is_prepared: bool, training: Callable[[], Meta] | None, pool: Pool, progress: Progress
) -> Meta:
    table = FrameTable(_read(part, is_prepared, pool, progress), part.cache_bytes)
    specs = {spec.name: spec for spec in part.target.written_specs if part.redactor or spec.dtype != "language"}
    return Meta(table, specs, part.target.rate_hz, part.target.embodiment, training)


def _training_meta(part: _Part, workers: int | None) -> Meta:
    with Pool(workers) as pool:
        return _indexed(part, False, None, pool, no_progress)

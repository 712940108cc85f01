"""The one schema that all episodes of a copy get."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from regrasp.align.pooling import Pooling
from regrasp.engine.pool import Failure, Pool
from regrasp.engine.spool import SpoolFolder
from regrasp.exports.job import Job
from regrasp.exports.result import Unwritable
from regrasp.files.derived import DerivedFile
from regrasp.formats.lerobot.target import FileLimits, Target, plan_target
from regrasp.model.encoding import Encoding
from regrasp.model.episode import TASK_STREAM
from regrasp.model.errors import DamagedFileError
from regrasp.model.progress import Progress
from regrasp.model.stream import Records, Signal, StreamSpec, VideoClip
from regrasp.model.wording import some_of
from regrasp.recovery.columns import WEIGHT, has_tags
from regrasp.sources.kept import Kept, keep
from regrasp.video.container import read_index


@dataclass(frozen=True)
class _Survey:
    """What must be known of every episode before the first is written."""

    is_retimed: bool
    specs: Mapping[str, StreamSpec]
    kept: Kept | None
    frames: int
    has_weightless_frames: bool
    has_tags: bool


def _survey(job: Job, spool: SpoolFolder | None, indexes_video: bool) -> _Survey:
    episode = job.load()
    for camera in episode.cameras if spool and indexes_video else ():
        if isinstance(camera.frames, VideoClip) and not isinstance(camera.frames.file, DerivedFile):
            with suppress(DamagedFileError):  # Packing reports it.
                read_index(camera.frames.file)
    specs = {name: stream.spec for name, stream in episode.streams.items()}
    weights, tasks = episode.streams.get(WEIGHT), episode.streams.get(TASK_STREAM)
    is_weightless = isinstance(weights, Signal) and not weights.values.all()
    is_tagged = has_tags(tasks.values.unique().to_pylist() if isinstance(tasks, Records) else [episode.manifest.task])
    return _Survey(episode.grid.is_retimed, specs, keep(episode, spool), len(episode.grid), is_weightless, is_tagged)


def common_target(
    jobs: Sequence[Job],
    pooling: Pooling,
    version: str,
    files: FileLimits,
    pool: Pool,
    progress: Progress,
    *,
    indexes_video: bool,
) -> tuple[Target | None, list[Job], list[Unwritable]]:
    """The LeRobot schema, the jobs that fit it, and why each of the others does not.

    Each episode is kept for the passes that follow. `indexes_video` says that those will read all its video.
    """
    unwritable = []
    specs, surveys = dict(pooling.specs), []
    progress("Planning", 0, len(jobs))
    kinds: dict[tuple[tuple[str, str, tuple[int, ...]], ...], int] = {}
    is_retimed, rare = False, set[str]()
    survey = partial(_survey, spool=pool.spool, indexes_video=indexes_video)
    for done, (job, outcome) in enumerate(zip(jobs, pool.spread(survey, jobs), strict=True), 1):
        if isinstance(outcome, Failure):
            unwritable.append(Unwritable(job.entry, outcome.message))
        else:
            is_retimed |= outcome.is_retimed
            specs |= {name: spec for name, spec in outcome.specs.items() if name not in specs and not spec.is_camera}
            rare |= outcome.specs.keys() - specs.keys()
            outline = tuple((name, spec.dtype, spec.shape) for name, spec in outcome.specs.items())
            known = replace(
                job,
                kept=outcome.kept,
                frames=outcome.frames,
                has_weightless_frames=outcome.has_weightless_frames,
                has_tags=outcome.has_tags,
            )
            surveys.append((known, kinds.setdefault(outline, len(kinds))))
        progress("Planning", done, len(jobs))
    held = [{name: (dtype, shape) for name, dtype, shape in outline} for outline in kinds]
    cameras = [name for name, spec in specs.items() if spec.is_camera and any(name in own for own in held)]
    writable, used = [], set()
    for job, kind in surveys:
        masked = pooling.transforms[job.entry.dataset].masked_cameras
        if lacking := [name for name in cameras if name not in held[kind] and name not in masked]:
            unwritable.append(Unwritable(job.entry, f"{lacking[0]} has no more than one frame"))
        else:
            writable.append(job)
            used.add(kind)
    if not writable:
        return None, [], unwritable
    target = _target(pooling, version, specs, [held[kind] for kind in sorted(used)], is_retimed, files)
    if rare:
        note = f"Not in the copy, because few episodes have them: the cameras {some_of(sorted(rare))}."
        target = replace(target, notes=(*target.notes, note))
    return target, writable, unwritable


def _target(
    pooling: Pooling,
    version: str,
    specs: dict[str, StreamSpec],
    held: Sequence[dict[str, tuple[str, tuple[int, ...]]]],
    is_retimed: bool,
    files: FileLimits,
) -> Target:
    dtypes: dict[str, set[str | None]] = defaultdict(set)
    for name, spec in specs.items():
        found = [own[name] for own in held if name in own]
        if spec.is_camera:
            dtypes[name] = {spec.dtype} if found else set()
            continue
        if spec.is_numeric and any(shape != spec.shape or dtype in ("string", "other") for dtype, shape in found):
            specs[name] = replace(spec, dtype="other", shape=(1,), channels=None, units=None, convention={})
        dtypes[name] = {dtype for dtype, _ in found} | ({None} if len(found) < len(held) else set())
    recipe = next(iter(pooling.transforms.values())).recipe
    encoding = Encoding(recipe.codec, recipe.crf)
    settings = {"rate_hz": pooling.rate_hz, "embodiment": pooling.embodiment, "limits": files, "encoding": encoding}
    chosen = set(recipe.rename.values())
    target = plan_target(specs, dtypes, version=version, is_retimed=is_retimed, chosen_names=chosen, **settings)
    if stills := [name for name, spec in specs.items() if spec.is_camera and not dtypes[name]]:
        note = f"Not in the copy, because no chosen episode has more than one frame of it: {some_of(stills)}."
        target = replace(target, notes=(*target.notes, note))
    return target

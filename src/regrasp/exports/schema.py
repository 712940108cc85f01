"""The one schema that all episodes of a copy get."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from regrasp.align.pooling import Pooling, plan_own_rates, plan_pooling
from regrasp.align.recipe import Recipe
from regrasp.engine.pool import Failure, Pool
from regrasp.exports.episode_files import TITLES, refuse_if_missing
from regrasp.exports.job import Job, survey
from regrasp.formats.lerobot.carried import refuse_clashing_lookups
from regrasp.formats.lerobot.target import FORMATS, FileLimits, Target, plan_target
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.stream import StreamSpec
from regrasp.model.wording import some_of, suggestion
from regrasp.sources.entry import Entry


def format_of(name: str) -> str:
    """`v3.0` or `v2.1` for LeRobot, else `mcap` or `rrd`."""
    known = {**FORMATS, "lerobot-v3.0": "v3.0", "mcap": "mcap", "rrd": "rrd"}
    if name.lower() not in known:
        raise RegraspError(f"--to {name}: that format cannot be written. {suggestion(name, [*FORMATS, *TITLES])}")
    if name.lower() in TITLES:
        refuse_if_missing(name.lower())
    return known[name.lower()]


def plan_schema(datasets: Sequence[Dataset], kind: str, recipe: Recipe) -> Pooling:
    """Reads no episode. Raises `RegraspError` if the datasets cannot become one copy."""
    if kind in TITLES:
        return plan_own_rates(datasets, recipe)
    pooling = plan_pooling(datasets, recipe)
    refuse_clashing_lookups(datasets)
    return pooling


def common_target(
    jobs: Sequence[Job], pooling: Pooling, version: str, files: FileLimits, pool: Pool, progress: Progress
) -> tuple[Target | None, list[Job], list[tuple[Entry, str]]]:
    """The LeRobot schema, the jobs that fit it, and why each of the others does not."""
    unwritable = []
    specs, surveys = dict(pooling.specs), []
    progress("Planning", 0, len(jobs))
    kinds: dict[tuple[tuple[str, str, tuple[int, ...]], ...], int] = {}
    is_retimed, rare = False, set[str]()
    for done, (job, outcome) in enumerate(zip(jobs, pool.spread(survey, jobs), strict=True), 1):
        if isinstance(outcome, Failure):
            unwritable.append((job.entry, outcome.message))
        else:
            is_retimed |= outcome.is_retimed
            specs |= {name: spec for name, spec in outcome.specs.items() if name not in specs and not spec.is_camera}
            rare |= outcome.specs.keys() - specs.keys()
            outline = tuple((name, spec.dtype, spec.shape) for name, spec in outcome.specs.items())
            surveys.append((job, kinds.setdefault(outline, len(kinds))))
        progress("Planning", done, len(jobs))
    held = [{name: (dtype, shape) for name, dtype, shape in outline} for outline in kinds]
    cameras = [name for name, spec in specs.items() if spec.is_camera and any(name in own for own in held)]
    writable, used = [], set()
    for job, kind in surveys:
        if lacking := [name for name in cameras if name not in held[kind] and name not in job.shaping.masked_cameras]:
            unwritable.append((job.entry, f"{lacking[0]} has no more than one frame"))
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
    settings = {"rate_hz": pooling.rate_hz, "embodiment": pooling.embodiment, "limits": files}
    target = plan_target(specs, dtypes, version=version, is_retimed=is_retimed, **settings)
    stills = [name for name, spec in specs.items() if spec.is_camera and not dtypes[name]]
    notes = [f"Not in the copy, because no chosen episode has more than one frame of it: {some_of(stills)}."] * bool(
        stills
    )
    return replace(target, notes=(*target.notes, *notes))

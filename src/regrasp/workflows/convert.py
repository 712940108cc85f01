"""`regrasp convert`: write a verified copy of a source's chosen episodes."""

import os
from collections.abc import Iterable, Mapping, Sequence

from regrasp.align.recipe import Recipe
from regrasp.curate.repairs import Repairs, parse_repairs, plan_repairs
from regrasp.curate.selection import EpisodeNames, Selection, parse_verdicts
from regrasp.engine.pool import Pool
from regrasp.files.locations import open_destination
from regrasp.formats.lerobot.card import train_command
from regrasp.formats.lerobot.target import FileLimits
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Severity
from regrasp.model.progress import Progress, no_progress
from regrasp.quality.limits import Limits
from regrasp.quality.result import CheckResult
from regrasp.workflows.check import as_limits
from regrasp.workflows.copying.job import Job
from regrasp.workflows.copying.record import unread_notes, write_provenance
from regrasp.workflows.copying.result import ConvertResult, LeftOut
from regrasp.workflows.copying.source import open_sources
from regrasp.workflows.copying.steps import Copier, format_of, plan_schema
from regrasp.workflows.reading import Reading, Rigs


def convert(
    source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    destination: str | os.PathLike[str],
    *,
    to: str,
    keep: str | Iterable[str] | None = None,
    drop: EpisodeNames = (),
    include: EpisodeNames = (),
    where: str | None = None,
    trim: bool = False,
    repair: str | Iterable[str] = (),
    rig: Rigs = None,
    cut: str | os.PathLike[str] | None = None,
    source_fps: float | None = None,
    fps: float | None = None,
    features: str | Iterable[str] | None = None,
    actions: str | None = None,
    rotation: str | None = None,
    gripper: str | None = None,
    units: str | None = None,
    frame: str | None = None,
    size: str | tuple[int, int] | None = None,
    rename: Mapping[str, str] | Iterable[str] | None = None,
    pad: bool = False,
    max_gap: float | None = None,
    file_per_episode: bool = False,
    max_file_mb: float | None = None,
    overwrite: bool = False,
    public: bool = False,
    limits: Limits | str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> ConvertResult:
    """Write `source` to `destination`, which appears only once it has been read back and found equal.

    Args:
        source: One source, or several to pool.
        to: `lerobot-v3`, `lerobot-v2.1`, `mcap` or `rrd`.
        keep: The verdicts to keep, such as `"pass"` or `"pass,review"`. Without it no verdict counts.
        drop, include: Episode numbers or ranges, such as `"3,7-9"`, which overrule `keep`.
        where: For a store, an SQL condition that episodes must meet.
        trim: Cut idle time and a stale first frame from the ends.
        repair: Which faults to mend: `lag`, `colour`, `orientation`, `spikes`, `trim` or `all`. `keep` then goes
            by the faults that are left.
        rig, cut, source_fps: How to read the source, as for `check`.
        fps: The rate of the copy, if not the source's.
        features: Patterns for the streams to keep, by their names in the copy.
        actions, rotation, gripper, units, frame: The conventions to convert to.
        size: The cameras' width and height, such as `"320x240"`.
        rename: New names for streams, by their old ones.
        pad: Pool unlike robots, with zeros and masks.
        max_gap: The longest gap in a state or a camera to bridge, in seconds.
        file_per_episode: Give each episode files of its own in v3.0, as v2.1 always does.
        max_file_mb: The size at which v3.0 starts a new file; by default 100 for tables and 200 for video.
        overwrite: Replace a dataset that is already at `destination`.
        public: Let a new Hub repository be public.

    Raises:
        RegraspError: If nothing was written, saying why.
    """
    sources = [os.fspath(one) for one in ([source] if isinstance(source, str | os.PathLike) else source)]
    kind, chosen_limits, verdicts = format_of(to), as_limits(limits), parse_verdicts(keep)
    repairs, reading = parse_repairs(repair, trim=trim), Reading.parse(rig, cut, source_fps)
    conventions = {"actions": actions, "rotation": rotation, "gripper": gripper, "units": units, "frame": frame}
    recipe = Recipe.parse(fps=fps, features=features, size=size, rename=rename, pad=pad, max_gap=max_gap, **conventions)
    if max_file_mb is not None and not max_file_mb > 0:
        raise RegraspError(f"--max-file-mb is {max_file_mb:g}; it must be more than 0.")
    sizes = (max_file_mb, max_file_mb) if max_file_mb else (FileLimits.data_mb, FileLimits.video_mb)
    files = FileLimits(*sizes, episodes=1 if file_per_episode else None)
    place = open_destination(os.fspath(destination), overwrite=overwrite, public=public)
    place.refuse_if_unsafe([os.path.expanduser(one) for one in sources])  # noqa: PTH111 (Path would spoil a URL)
    with Pool(workers) as pool:
        opened = open_sources(sources, where, reading)
        opened, recipe = opened.with_rate_of(recipe)
        datasets = opened.datasets
        readable = [dataset for dataset in datasets if dataset.episodes]
        copier = Copier(opened.location, readable, kind, plan_schema(readable, kind, recipe), pool, progress)
        selection = Selection.parse(readable, verdicts, drop, include)
        checked = None if verdicts is None and not repairs else opened.check(chosen_limits, pool, progress)
        jobs, copier.left_out = _choose(readable, selection, checked, repairs, pool)
        jobs = copier.plan(jobs, files)
        with place.staged(kind) as folder:
            try:
                written = copier.write(jobs, folder)
                result = ConvertResult(
                    destination=place.location,
                    format=copier.title,
                    rate_hz=copier.pooling.rate_hz,
                    written=written,
                    left_out=sorted(copier.left_out, key=lambda left: (left.dataset, left.source_index)),
                    notes=[*unread_notes(datasets), *copier.notes(written)],
                    train_command=train_command(place.location) if copier.target else None,
                    is_source_damaged=any(f.severity is Severity.ERROR for d in datasets for f in d.findings),
                    check=checked,
                )
                options = {"to": to, "keep": verdicts and sorted(verdicts), "where": where, "fps": fps}
                write_provenance(folder, readable, result, {**options, "repair": sorted(repairs), **recipe.to_json()})
            finally:
                pool.close()  # No worker may hold a file in the folder when it is moved or deleted.
    return result


def _choose(
    datasets: Sequence[Dataset], selection: Selection, checked: CheckResult | None, repairs: frozenset[str], pool: Pool
) -> tuple[list[Job], list[LeftOut]]:
    plans = plan_repairs(checked, repairs, pool) if checked else {}
    jobs, left_out = [], []
    for dataset in datasets:
        for ref in dataset.episodes:
            key = dataset.name, ref.source_index
            plan, result = plans.get(key, (Repairs(), None))
            cause = selection.why_not(key, result.verdict if result else None)
            if cause is None:
                jobs.append(Job(dataset.name, ref, is_forced=key in selection.include, repairs=plan))
            elif cause == "dropped":
                left_out.append(LeftOut(*key, cause, "--drop names it"))
            elif result is None:
                left_out.append(
                    LeftOut(*key, "unwritable", "it is archived; `regrasp archive --restore` brings it back")
                )
            else:
                left_out.append(LeftOut(*key, cause, result.findings[0].summary if result.findings else "no findings"))
    return jobs, left_out

"""`regrasp convert`: write a verified copy of a source's chosen episodes."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from regrasp.curate.repairs import Repairs, parse_repairs, plan_repairs
from regrasp.curate.selection import EpisodeNames, Selection, parse_verdicts
from regrasp.engine.pool import Failure, Pool
from regrasp.files.locations import open_destination
from regrasp.formats.lerobot.card import train_command, write_card
from regrasp.formats.lerobot.carried import carry_lookups, refuse_clashing_lookups, seeded_tasks
from regrasp.formats.lerobot.reader import MAX_RATE_HZ, MIN_RATE_HZ
from regrasp.formats.lerobot.target import FORMATS, FileLimits, Target, plan_target, refuse_unlike
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Severity
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import suggestion
from regrasp.quality.limits import Limits
from regrasp.quality.result import CheckResult
from regrasp.workflows.check import as_limits
from regrasp.workflows.copying.job import Job, Written, pack, survey
from regrasp.workflows.copying.record import notes_on, write_provenance
from regrasp.workflows.copying.result import ConvertResult, LeftOut
from regrasp.workflows.copying.source import open_source
from regrasp.workflows.copying.verify import verify_copy


def convert(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    to: str,
    keep: str | Iterable[str] | None = None,
    drop: EpisodeNames = (),
    include: EpisodeNames = (),
    where: str | None = None,
    trim: bool = False,
    repair: str | Iterable[str] = (),
    fps: float | None = None,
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
        to: `lerobot-v3` or `lerobot-v2.1`.
        keep: The verdicts to keep, such as `"pass"` or `"pass,review"`. Without it no verdict counts.
        drop, include: Episode numbers or ranges, such as `"3,7-9"`, which overrule `keep`.
        where: For a store, an SQL condition that episodes must meet.
        trim: Cut idle time and a stale first frame from the ends.
        repair: Which faults to mend: `lag`, `colour`, `orientation`, `spikes`, `trim` or `all`. `keep` then goes
            by the faults that are left.
        fps: The rate of the copy, if not the source's.
        file_per_episode: Give each episode files of its own in v3.0, as v2.1 always does.
        max_file_mb: The size at which v3.0 starts a new file; by default 100 for tables and 200 for video.
        overwrite: Replace a dataset that is already at `destination`.
        public: Let a new Hub repository be public.

    Raises:
        RegraspError: If nothing was written, saying why.
    """
    source, destination = os.fspath(source), os.fspath(destination)
    version, chosen_limits, verdicts = _version(to), as_limits(limits), parse_verdicts(keep)
    repairs = parse_repairs(repair, trim=trim)
    if fps is not None and not MIN_RATE_HZ <= fps <= MAX_RATE_HZ:
        raise RegraspError(f"--fps is {fps:g}; it must be from {MIN_RATE_HZ:g} to {MAX_RATE_HZ:,}.")
    if max_file_mb is not None and not max_file_mb > 0:
        raise RegraspError(f"--max-file-mb is {max_file_mb:g}; it must be more than 0.")
    sizes = (max_file_mb, max_file_mb) if max_file_mb else (FileLimits.data_mb, FileLimits.video_mb)
    files = FileLimits(*sizes, episodes=1 if file_per_episode else None)
    place = open_destination(destination, overwrite=overwrite, public=public)
    place.refuse_if_unsafe([os.path.expanduser(source)])  # noqa: PTH111 (Path would spoil a URL)
    with Pool(workers) as pool:
        opened = open_source(source, where)
        datasets = opened.datasets
        readable = [dataset for dataset in datasets if dataset.episodes]
        refuse_unlike(readable, fps)
        refuse_clashing_lookups(readable)
        selection = Selection.parse(readable, verdicts, drop, include)
        checked = None if verdicts is None and not repairs else opened.check(chosen_limits, pool, progress)
        jobs, left_out = _choose(readable, selection, checked, repairs, fps or readable[0].rate_hz)
        jobs, target = _plan(source, readable, jobs, left_out, version, files, pool, progress)
        with place.staged(version) as folder:
            try:
                done = _write(source, folder, readable, jobs, target, left_out, pool, progress)
                written = [record for _, record in done]
                result = ConvertResult(
                    destination=place.location,
                    format=f"LeRobot {version}",
                    rate_hz=target.rate_hz,
                    written=written,
                    left_out=sorted(left_out, key=lambda left: (left.dataset, left.source_index)),
                    notes=list(notes_on(datasets, target, written)),
                    train_command=train_command(place.location),
                    is_source_damaged=any(f.severity is Severity.ERROR for d in datasets for f in d.findings),
                    check=checked,
                )
                write_provenance(
                    folder,
                    readable,
                    result,
                    {
                        "to": to,
                        "keep": verdicts and sorted(verdicts),
                        "where": where,
                        "fps": fps,
                        "repair": sorted(repairs),
                    },
                )
                verify_copy(folder, [job for job, _ in done], target, pool, progress)
            finally:
                pool.close()  # No worker may hold a file in the folder when it is moved or deleted.
    return result


def _version(name: str) -> str:
    version = FORMATS.get(name.lower().removesuffix(".0") if name.lower().startswith("lerobot-v3") else name.lower())
    if version is None:
        raise RegraspError(f"--to {name}: that format cannot be written. {suggestion(name, FORMATS)}")
    return version


def _choose(
    datasets: Sequence[Dataset],
    selection: Selection,
    checked: CheckResult | None,
    repairs: frozenset[str],
    rate_hz: float,
) -> tuple[list[Job], list[LeftOut]]:
    plans = plan_repairs(checked, repairs) if checked else {}
    jobs, left_out = [], []
    for dataset in datasets:
        for ref in dataset.episodes:
            key = dataset.name, ref.source_index
            plan, result = plans.get(key, (Repairs(), None))
            cause = selection.why_not(key, result.verdict if result else None)
            if cause is None:
                jobs.append(Job(dataset.name, ref, rate_hz, is_forced=key in selection.include, repairs=plan))
            elif cause == "dropped":
                left_out.append(LeftOut(*key, cause, "--drop names it"))
            elif result is None:
                left_out.append(LeftOut(*key, "unwritable", "it is archived, and so has no verdict"))
            else:
                left_out.append(LeftOut(*key, cause, result.findings[0].summary if result.findings else "no findings"))
    return jobs, left_out


def _plan(
    source: str,
    datasets: Sequence[Dataset],
    jobs: Sequence[Job],
    left_out: list[LeftOut],
    version: str,
    files: FileLimits,
    pool: Pool,
    progress: Progress,
) -> tuple[list[Job], Target]:
    specs = {name: spec for dataset in reversed(datasets) for name, spec in dataset.streams.items()}
    specs = {name: specs[name] for name in (*datasets[0].streams, *specs)}
    dtypes: dict[str, set[str | None]] = defaultdict(set)
    writable, is_retimed = [], False
    progress("Planning", 0, len(jobs))
    for done, (job, outcome) in enumerate(zip(jobs, pool.map(survey, jobs), strict=True), 1):
        if isinstance(outcome, Failure):
            left_out.append(_unwritable(job, outcome))
        else:
            writable.append(job)
            is_retimed |= outcome.is_retimed
            for name in specs:
                dtypes[name].add(outcome.dtypes.get(name))
        progress("Planning", done, len(jobs))
    _refuse_if_empty(source, writable, left_out)
    settings = {"rate_hz": writable[0].rate_hz, "embodiment": datasets[0].embodiment, "limits": files}
    return writable, plan_target(specs, dtypes, version=version, is_retimed=is_retimed, **settings)


def _write(
    source: str,
    folder: Path,
    datasets: Sequence[Dataset],
    jobs: Sequence[Job],
    target: Target,
    left_out: list[LeftOut],
    pool: Pool,
    progress: Progress,
) -> list[tuple[Job, Written]]:
    scratch = folder.with_name("scratch")
    tasks = ((job, scratch / str(number)) for number, job in enumerate(jobs))
    done = []
    progress("Writing", 0, len(jobs))
    with DatasetWriter(folder, target, scratch, seeded_tasks(datasets[0])) as writer:
        for number, outcome in enumerate(pool.map(partial(pack, target=target), tasks)):
            if isinstance(outcome, Failure):
                left_out.append(_unwritable(jobs[number], outcome))
            else:
                writer.add(outcome[0])
                done.append((jobs[number], outcome[1]))
            shutil.rmtree(scratch / str(number), ignore_errors=True)
            progress("Writing", number + 1, len(jobs))
        _refuse_if_empty(source, done, left_out)
        writer.finish(datasets[0].extra)
    carry_lookups(datasets[0], folder)
    frames = sum(written.frames for _, written in done)
    licenses = [dataset.license for dataset in datasets]
    write_card(folder, target, episodes=len(done), frames=frames, tasks=writer.tasks, licenses=licenses)
    return done


def _unwritable(job: Job, failure: Failure) -> LeftOut:
    return LeftOut(job.dataset, job.ref.source_index, "unwritable", failure.message)


def _refuse_if_empty(source: str, chosen: Sequence[object], left_out: Sequence[LeftOut]) -> None:
    if not chosen:
        first = left_out[0]
        raise RegraspError(
            f"{source}: no episode is left to write. Episode {first.label} is {first.cause}: "
            f"{first.reason.rstrip('.')}. "
            "`regrasp check` shows them all; --keep pass,review or --include keeps more."
        )

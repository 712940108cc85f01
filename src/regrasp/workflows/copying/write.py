"""Writing a plan's jobs into a folder, and reading them back."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from regrasp.engine.pool import Failure, Pool
from regrasp.formats.lerobot.card import write_card
from regrasp.formats.lerobot.carried import carry_lookups, seeded_tasks
from regrasp.formats.lerobot.target import Target
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.model.progress import Progress
from regrasp.workflows.copying.entry import Entry
from regrasp.workflows.copying.episode_files import write_episode_file
from regrasp.workflows.copying.job import Job, Written, pack
from regrasp.workflows.copying.plan import Plan, as_left_out, nothing_left
from regrasp.workflows.copying.training import is_trained_on
from regrasp.workflows.copying.verify import differs, verify_copy


@dataclass(frozen=True)
class Copy:
    """Episode `n` is what `jobs[n]` describes, and `written[n]` says what was done to it."""

    jobs: list[Job] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)
    unwritable: list[tuple[Entry, str]] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return [job.entry for job in self.jobs]

    def add(self, job: Job, outcome: Written | Failure) -> None:
        if isinstance(outcome, Failure):
            self.unwritable.append((job.entry, outcome.message))
        else:
            self.jobs.append(job)
            self.written.append(outcome)


def write_copy(plan: Plan, jobs: Sequence[Job], folder: Path, pool: Pool, progress: Progress) -> Copy:
    """Write into an empty folder, read it back, and compare."""
    progress("Writing", 0, len(jobs))
    if plan.target is None:
        return _write_files(plan, jobs, folder, pool, progress)
    copy = _write_lerobot(plan, jobs, folder, plan.target, pool, progress)
    verify_copy(folder, copy.jobs, plan.target, pool, progress)
    return copy


def _write_lerobot(
    plan: Plan, jobs: Sequence[Job], folder: Path, target: Target, pool: Pool, progress: Progress
) -> Copy:
    scratch, first, copy = folder.with_name("scratch"), plan.datasets[0], Copy()
    tasks = ((job, scratch / str(number)) for number, job in enumerate(jobs))
    has_training = any(is_trained_on(job.entry) for job in jobs)
    with DatasetWriter(folder, target, scratch, seeded_tasks(first)) as writer:
        for number, outcome in enumerate(pool.spread(partial(pack, target=target), tasks, scratch)):
            entry = jobs[number].entry
            if not isinstance(outcome, Failure):
                writer.add(outcome[0], entry.part, in_statistics=is_trained_on(entry) or not has_training)
            copy.add(jobs[number], outcome if isinstance(outcome, Failure) else outcome[1])
            shutil.rmtree(scratch / str(number), ignore_errors=True)
            progress("Writing", number + 1, len(jobs))
        _refuse_if_empty(plan, copy)
        writer.finish(first.extra)
    carry_lookups(first, folder)
    frames = sum(written.frames for written in copy.written)
    licenses = [dataset.license for dataset in plan.datasets]
    write_card(folder, target, episodes=len(copy.jobs), frames=frames, tasks=writer.tasks, licenses=licenses)
    return copy


def _write_files(plan: Plan, jobs: Sequence[Job], folder: Path, pool: Pool, progress: Progress) -> Copy:
    scratch, copy, paths = folder.with_name("scratch"), Copy(), []
    scratch.mkdir(exist_ok=True)
    tasks = [(job, scratch / f"{number}.{plan.kind}") for number, job in enumerate(jobs)]
    outcomes = pool.spread(partial(write_episode_file, kind=plan.kind), tasks, scratch)
    for number, ((job, path), outcome) in enumerate(zip(tasks, outcomes, strict=True), 1):
        if isinstance(outcome, str):
            raise differs(f"in source episode {job.label}, {outcome}")
        copy.add(job, outcome)
        paths += [] if isinstance(outcome, Failure) else [path]
        progress("Writing", number, len(jobs))
    _refuse_if_empty(plan, copy)
    pool.close()  # Windows cannot move a file that a worker has open.
    has_parts = len({entry.part for entry in copy.entries}) > 1
    for number, (path, entry) in enumerate(zip(paths, copy.entries, strict=True)):
        (home := folder / entry.part if has_parts else folder).mkdir(exist_ok=True)
        path.rename(home / f"episode_{number:06d}.{plan.kind}")
    (folder / "meta").mkdir()
    return copy


def _refuse_if_empty(plan: Plan, copy: Copy) -> None:
    if not copy.jobs:
        raise nothing_left(plan.source, [*plan.left_out, *as_left_out(copy.unwritable)])

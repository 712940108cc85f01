"""Writing a plan's jobs into a folder, and reading them back."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from regrasp.engine.pool import Failure, Pool
from regrasp.exports.credit import carry_credit
from regrasp.exports.episode_files import write_episode_file
from regrasp.exports.job import Job, Written, pack
from regrasp.exports.plan import Plan, as_left_out, nothing_left
from regrasp.exports.privacy import Redactor
from regrasp.exports.redactors import redactor_for
from regrasp.exports.scores import carry_scores
from regrasp.exports.training import is_trained_on
from regrasp.exports.verify import differs, verify_copy
from regrasp.formats.lerobot.card import repo_id, write_card
from regrasp.formats.lerobot.carried import carry_lookups, seeded_tasks
from regrasp.formats.lerobot.target import Target
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.model.progress import Progress
from regrasp.sources.entry import Entry
from regrasp.sources.leftovers import leftover_notes


@dataclass(frozen=True)
class Copy:
    """Episode `n` is what `jobs[n]` describes, and `written[n]` says what was done to it.

    Every episode and document that is written passes through `redactor`.
    """

    redactor: Redactor
    jobs: list[Job] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)
    unwritable: list[tuple[Entry, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return [job.entry for job in self.jobs]

    def add(self, job: Job, outcome: Written | Failure) -> None:
        if isinstance(outcome, Failure):
            self.unwritable.append((job.entry, outcome.message))
        else:
            self.jobs.append(job)
            self.written.append(outcome)


def write_copy(plan: Plan, jobs: Sequence[Job], folder: Path, location: str, pool: Pool, progress: Progress) -> Copy:
    """Write into an empty folder, read it back, and compare. `location` is where it will be."""
    progress("Writing", 0, len(jobs))
    redactor = redactor_for(plan.datasets)
    if plan.target is None:
        copy = _write_files(plan, jobs, folder, redactor, pool, progress)
    else:
        target = replace(plan.target, specs={name: redactor.spec(s) for name, s in plan.target.specs.items()})
        copy = _write_lerobot(plan, jobs, folder, target, redactor, pool, progress)
        verify_copy(folder, copy.jobs, target, redactor, pool, progress)
        done = list(zip(copy.jobs, copy.written, strict=True))
        copy.notes.extend(carry_scores(plan.datasets, done, folder, repo_id(location), redactor, pool))
    copy.notes.extend(leftover_notes(plan.datasets, plan.pooling.shapings, is_lerobot=plan.target is not None))
    sources = {entry.dataset for entry in copy.entries}
    carry_credit([dataset for dataset in plan.datasets if dataset.name in sources], folder, redactor)
    return copy


def _write_lerobot(
    plan: Plan, jobs: Sequence[Job], folder: Path, target: Target, redactor: Redactor, pool: Pool, progress: Progress
) -> Copy:
    scratch, first, copy = folder.with_name("scratch"), plan.datasets[0], Copy(redactor)
    tasks = ((job, scratch / str(number)) for number, job in enumerate(jobs))
    has_training = any(is_trained_on(job.entry) for job in jobs)
    with DatasetWriter(folder, target, scratch, seeded_tasks(first)) as writer:
        for number, outcome in enumerate(pool.spread(partial(pack, target=target, redactor=redactor), tasks, scratch)):
            entry = jobs[number].entry
            if not isinstance(outcome, Failure):
                writer.add(outcome[0], entry.part, in_statistics=is_trained_on(entry) or not has_training)
            copy.add(jobs[number], outcome if isinstance(outcome, Failure) else outcome[1])
            shutil.rmtree(scratch / str(number), ignore_errors=True)
            progress("Writing", number + 1, len(jobs))
        _refuse_if_empty(plan, copy)
        writer.finish(redactor.document(first.extra))
    carry_lookups(first, folder)
    frames = sum(written.frames for written in copy.written)
    licenses = [dataset.license for dataset in plan.datasets]
    write_card(folder, target, episodes=len(copy.jobs), frames=frames, tasks=writer.tasks, licenses=licenses)
    return copy


def _write_files(
    plan: Plan, jobs: Sequence[Job], folder: Path, redactor: Redactor, pool: Pool, progress: Progress
) -> Copy:
    scratch, copy, paths = folder.with_name("scratch"), Copy(redactor), []
    scratch.mkdir(exist_ok=True)
    tasks = [(job, scratch / f"{number}.{plan.kind}") for number, job in enumerate(jobs)]
    outcomes = pool.spread(partial(write_episode_file, kind=plan.kind, redactor=redactor), tasks, scratch)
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

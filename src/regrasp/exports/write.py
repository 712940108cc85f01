"""Writing a plan's jobs into a folder, and reading them back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from regrasp.engine.pool import Failure, Pool
from regrasp.exports.credit import carry_credit, defined_credit
from regrasp.exports.job import Job
from regrasp.exports.leftovers import leftover_notes
from regrasp.exports.plan import Plan, nothing_left
from regrasp.exports.privacy import Redactor
from regrasp.exports.redactors import redactor_for
from regrasp.exports.result import Unwritable, Written
from regrasp.exports.scores import carry_scores
from regrasp.exports.training import is_trained_on
from regrasp.exports.writers.base import CopySpec, Packed, Placed, Writer, differs
from regrasp.formats.lerobot.card import repo_id
from regrasp.formats.lerobot.target import Target
from regrasp.model.dataset import EpisodeRef
from regrasp.model.progress import Progress


@dataclass
class Copy:
    """Episode `n` of `folder` is what `jobs[n]` describes, and `written[n]` says what was done to it.

    Every episode and document that is written passes through `redactor`. `fields` are the episodes' own, as
    they were before that.
    """

    folder: Path
    redactor: Redactor
    jobs: list[Job] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)
    unwritable: list[Unwritable] = field(default_factory=list)
    fields: list[Mapping[str, object]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def write_copy(plan: Plan, jobs: Sequence[Job], folder: Path, location: str, pool: Pool, progress: Progress) -> Copy:
    """Write into an empty folder, read it back, and compare. `location` is where the folder will be published."""
    redactor = redactor_for(plan.source)
    copy, target = Copy(folder, redactor), plan.target
    if target:
        target = replace(target, specs={name: redactor.spec(spec) for name, spec in target.specs.items()})
    worker = _EpisodePacker(plan.writer, target, redactor)
    spec = CopySpec([replace(dataset, extra=redactor.document(dataset.extra)) for dataset in plan.datasets], target)
    found = plan.writer.assemble(_packed(plan, jobs, worker, copy, pool, progress), spec, folder)
    for done, outcome in enumerate(pool.map(worker.verify, zip(copy.jobs, found, strict=False))):
        if outcome is not None:
            how = outcome.message if isinstance(outcome, Failure) else outcome
            raise differs(f"in source episode {copy.jobs[done].entry.label}, {how}")
        progress("Verifying", done + 1, len(found))
    copy.redactor = redactor = redactor.knowing(copy.fields)  # A card may name whoever any episode names.
    if target:
        copy.notes.extend(
            carry_scores(plan.datasets, copy.jobs, copy.written, folder, repo_id(location), redactor, pool)
        )
    copy.notes.extend(leftover_notes(plan.datasets, plan.pooling.transforms, is_lerobot=target is not None))
    sources = {job.entry.dataset for job in copy.jobs}
    catalog = plan.source.store.snapshot() if plan.source.store else plan.source.reviewed_in()
    terms = defined_credit([job.entry for job in copy.jobs], catalog)
    carry_credit([dataset for dataset in plan.datasets if dataset.name in sources], terms, folder, redactor)
    (folder / "meta").mkdir(exist_ok=True)
    return copy


@dataclass(frozen=True)
class _EpisodePacker:
    """What is done to each episode, in a worker."""

    writer: Writer[Any]
    target: Target | None
    redactor: Redactor

    def pack(self, task: tuple[Job, Path]) -> tuple[Packed[Any], Written, Mapping[str, object]]:
        job, scratch = task
        episode, redacted = self.redactor.episode(private := job.load())
        scratch.mkdir(parents=True, exist_ok=True)
        packed = self.writer.pack(episode, episode_id := job.id_of(episode), self.target, scratch)
        rate_hz = self.target.rate_hz if self.target else None
        written = Written.of(job.entry, episode, episode_id, packed, rate_hz)
        tasks = job.task.sentences if job.task else {}
        return packed, replace(written, redacted=redacted, tasks=tasks), private.manifest.attributes

    def verify(self, task: tuple[Job, EpisodeRef]) -> str | None:
        job, copy = task
        return self.writer.verify(self.redactor.episode(job.load())[0], copy.load(), self.target)


def _packed(
    plan: Plan, jobs: Sequence[Job], worker: _EpisodePacker, copy: Copy, pool: Pool, progress: Progress
) -> Iterator[Placed[Any]]:
    """Pack each job, and note in `copy` what became of it."""
    progress("Writing", 0, len(jobs))
    (scratch := copy.folder.with_name("scratch")).mkdir(exist_ok=True)
    tasks = [(job, scratch / str(number)) for number, job in enumerate(jobs)]
    has_training = any(is_trained_on(job.entry) for job in jobs)
    for done, ((job, own), outcome) in enumerate(zip(tasks, pool.spread(worker.pack, tasks, scratch), strict=True), 1):
        if isinstance(outcome, Failure):
            copy.unwritable.append(Unwritable(job.entry, outcome.message))
        else:
            copy.jobs.append(job)
            copy.written.append(outcome[1])
            copy.fields.append(outcome[2])
            yield Placed(outcome[0].content, own, job.entry.part, is_trained_on(job.entry) or not has_training)
        progress("Writing", done, len(jobs))
    if not copy.jobs:
        raise nothing_left(plan.source, [*plan.left_out, *(one.left_out for one in copy.unwritable)])
    if plan.target is None:
        pool.close()  # Its files are moved next, and Windows cannot move one that a worker has open.

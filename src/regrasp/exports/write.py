"""Writing a plan's jobs into a folder, and reading them back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from regrasp.engine.cluster import is_on_ray
from regrasp.engine.pool import Failure, Pool
from regrasp.exports.credit import carry_credit, defined_credit
from regrasp.exports.job import Job
from regrasp.exports.leftovers import leftover_notes
from regrasp.exports.plan import Plan, nothing_left
from regrasp.exports.privacy import Redactor
from regrasp.exports.redactors import redactor_for
from regrasp.exports.result import Unwritable, Written
from regrasp.exports.resuming import FileSpan, Receipt, WorkFolder, checksum, checksums, digest_of
from regrasp.exports.scores import carry_scores
from regrasp.exports.training import is_trained_on
from regrasp.exports.writers.base import CopySpec, Packed, Placed, Writer, differs
from regrasp.formats.lerobot.card import repo_id
from regrasp.formats.lerobot.target import Target
from regrasp.formats.lerobot.writer import write_only_stats
from regrasp.gate.decoded import DecodedVideo, decoded_video
from regrasp.model.dataset import EpisodeRef
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of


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


def write_copy(
    plan: Plan, jobs: Sequence[Job], folder: Path, location: str, work: WorkFolder, pool: Pool, progress: Progress
) -> Copy:
    """Write into an empty folder, read it back, and compare. `location` is where the folder will be published."""
    worker = _EpisodePacker.of(plan)
    redactor, target = worker.redactor, worker.target
    copy = Copy(folder, redactor)
    datasets = [replace(dataset, extra=redactor.document(dataset.extra)) for dataset in plan.datasets]
    spec = CopySpec(datasets, target, work.scratch, pool, progress)
    found = plan.writer.assemble(_packed(plan, jobs, worker, copy, work, pool, progress), spec, folder)
    for done, outcome in enumerate(pool.spread_if_visible(worker.verify, [*zip(copy.jobs, found, strict=False)])):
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


def write_statistics(
    plan: Plan, jobs: Sequence[Job], folder: Path, work: WorkFolder, pool: Pool, progress: Progress
) -> Copy:
    """Only the statistics that a LeRobot copy of `jobs` would have."""
    worker = _EpisodePacker.of(plan)
    assert worker.target
    copy = Copy(folder, worker.redactor)
    episodes = _packed(plan, jobs, worker, copy, work, pool, progress)
    write_only_stats(folder, worker.target, work.scratch, (one.content.load() for one in episodes if one.in_statistics))
    return copy


@dataclass(frozen=True)
class _Task:
    job: Job
    scratch: Path
    decoded: DecodedVideo | None
    earlier: Receipt | None


@dataclass(frozen=True)
class _Outcome:
    """`packed` is `None` if an earlier run's receipt holds. `inputs` and `files` are for a new one."""

    packed: Packed[Any] | None
    written: Written
    fields: Mapping[str, object]
    inputs: str | None
    files: Mapping[FileSpan, int]


@dataclass(frozen=True)
class _EpisodePacker:
    """What is done to each episode, in a worker. `setting` is a digest of the writer and the target."""

    writer: Writer[Any]
    target: Target | None
    redactor: Redactor
    setting: str | None

    @classmethod
    def of(cls, plan: Plan) -> Self:
        redactor, target = redactor_for(plan.source), plan.target
        if target:
            target = replace(target, specs={name: redactor.spec(spec) for name, spec in target.specs.items()})
        return cls(plan.writer, target, redactor, digest_of(plan.writer, target))

    def pack(self, task: _Task) -> _Outcome:
        job = task.job
        episode, redacted = self.redactor.episode(private := job.load())
        episode_id = job.id_of(episode)
        inputs = self.setting and digest_of(self.setting, episode_id, replace(episode, as_read=None))
        if task.earlier and task.earlier.holds_for(inputs):
            packed, new = task.earlier.packed, None
        else:
            marked = task.decoded.marked(episode) if task.decoded else episode
            packed = new = self.writer.pack(marked, episode_id, self.target, task.scratch)
        written = Written.of(job.entry, episode, episode_id, packed, self.target.rate_hz if self.target else None)
        written = replace(written, redacted=redacted, tasks=job.task.sentences if job.task else {})
        return _Outcome(new, written, private.manifest.attributes, inputs, checksums(task.scratch))

    def set_aside(self, outcome: _Outcome, job: Job, work: WorkFolder) -> _Outcome:
        if not job.entry.id:
            work.note_for_purge(episodes=[outcome.written.id])
        if (packed := outcome.packed) is None:
            return outcome
        spool = work.spool
        start = spool.stat().st_size if spool.exists() else 0
        packed = replace(packed, content=self.writer.set_aside(packed.content, spool))
        span = FileSpan(spool, start, spool.stat().st_size)  # It is not synced, so a power cut may tear it.
        return replace(outcome, packed=packed, files={**outcome.files, span: checksum(span)})

    def pack_and_set_aside(self, task: _Task, work: WorkFolder) -> _Outcome:
        return self.set_aside(self.pack(task), task.job, work)

    def verify(self, task: tuple[Job, EpisodeRef]) -> str | None:
        job, copy = task
        return self.writer.verify(self.redactor.episode(job.load())[0], copy.load(), self.target)


def _packed(
    plan: Plan,
    jobs: Sequence[Job],
    worker: _EpisodePacker,
    copy: Copy,
    work: WorkFolder,
    pool: Pool,
    progress: Progress,
) -> Iterator[Placed[Any]]:
    """Pack each job, and note in `copy` what became of it."""
    progress("Writing", 0, len(jobs))
    work.note_for_purge(folder=copy.folder, episodes=(job.entry.id for job in jobs if job.entry.id))
    decoded = decoded_video(plan.source, [job.entry for job in jobs], plan.checked) if plan.target else {}
    earlier = work.earlier()
    tasks = (
        _Task(job, work.scratch / str(number), decoded.get(job.entry.key), earlier.get(number))
        for number, job in enumerate(jobs)
    )
    has_training, resumed = any(is_trained_on(job.entry) for job in jobs), 0
    # A cluster's nodes cannot reach the work folder, so there this process sets each episode aside.
    pack = worker.pack if is_on_ray() else partial(worker.pack_and_set_aside, work=work)
    for number, (job, outcome) in enumerate(zip(jobs, pool.spread(pack, tasks, work.scratch), strict=True)):
        if isinstance(outcome, Failure):
            copy.unwritable.append(Unwritable(job.entry, outcome.message))
        else:
            kept = worker.set_aside(outcome, job, work) if is_on_ray() else outcome
            if packed := kept.packed:
                work.record(Receipt(number, kept.inputs, kept.files, packed))
            else:
                packed, resumed = earlier[number].packed, resumed + 1
            copy.jobs.append(job)
            copy.written.append(outcome.written)
            copy.fields.append(outcome.fields)
            yield Placed(packed.content, job.entry.part, is_trained_on(job.entry) or not has_training)
        progress("Writing", number + 1, len(jobs))
    if resumed:
        copy.notes.append(f"Went on from an interrupted run, which had packed {count_of(resumed, 'episode')}.")
    if not copy.jobs:
        raise nothing_left(plan.source, [*plan.left_out, *(one.left_out for one in copy.unwritable)])
    if plan.target is None:
        pool.close()  # Its files are moved next, and Windows cannot move one that a worker has open.

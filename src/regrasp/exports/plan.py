"""What leaves, and how. Every way out goes through `plan_export`, which holds every guard.

The gate's checks are imported late, as a plain copy and its workers need none.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from regrasp.align.pooling import Pooling
from regrasp.align.recipe import Recipe
from regrasp.catalog.licenses import DISCLAIMER, all_of
from regrasp.catalog.parts import NO_PART
from regrasp.catalog.purposes import PURPOSES
from regrasp.catalog.repairs import Repairs
from regrasp.catalog.selection import EpisodeNames, dropped_and_included
from regrasp.engine.pool import Pool
from regrasp.exports.job import Job, dropped_cameras, job_for
from regrasp.exports.pieces import Piece
from regrasp.exports.record import notes_on
from regrasp.exports.result import LeftOut, Unwritable, Written
from regrasp.exports.schema import common_target
from regrasp.exports.tasks import TaskEdits, plan_corrections
from regrasp.exports.writers.base import Writer
from regrasp.formats.lerobot.target import FileLimits, Target
from regrasp.gate.limits import GivenLimits
from regrasp.gate.result import CheckResult, EpisodeResult
from regrasp.model.dataset import Dataset, episode_label
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.sources.entry import Entry
from regrasp.sources.schema import plan_schema
from regrasp.sources.source import Source, with_rate_of

Guard = Callable[[Target | None, Sequence[Job]], None]
"""Raises `DestinationError` if the destination cannot take these jobs, whose lengths may not be known yet."""
_Mended = Mapping[tuple[str, int], tuple[Repairs, EpisodeResult | None]]
_UNFIT = {
    "failure": "it is a known failure; --purpose rl keeps it",
    "partial": "it succeeded only in part; --purpose rl keeps it",
    "play": "it is play; --purpose dynamics keeps it",
}


@dataclass(frozen=True)
class Selection:
    """Which of a source's episodes leave. By default all do, with every row.

    Attributes:
        keep: The verdicts to keep. The gate runs for them, unless `uses_saved_verdicts`.
        uses_saved_verdicts: Go by the verdicts that are known, and keep an episode that has none.
        purpose: Leaves out the failures and the play that it has no use for.
        part: Only this part of the split.
        drop, include: Numbers or ranges, which overrule all of the above. Nothing brings back a purged episode.
        needed_parts: The parts of a release that must have episodes and, unless `is_partial`, all of them.
        waives: `review` and `license`, for a release that is reproduced though that has changed since.
    """

    keep: frozenset[Verdict] | None = None
    uses_saved_verdicts: bool = False
    purpose: str | None = None
    part: str | None = None
    drop: EpisodeNames = ()
    include: EpisodeNames = ()
    repairs: frozenset[str] = frozenset()
    limits: GivenLimits = None
    needed_parts: Collection[str] = ()
    is_partial: bool = False
    waives: Collection[str] = ()

    @property
    def runs_gate(self) -> bool:
        return bool(self.repairs) or (self.keep is not None and not self.uses_saved_verdicts)


@dataclass(frozen=True)
class Output:
    """The form in which episodes leave. `pieces` gives the clips and the columns of each entry.

    `is_written` is false for the loader, which reads no video until a frame is asked for.
    """

    writer: Writer[Any]
    recipe: Recipe
    files: FileLimits = field(default_factory=FileLimits)
    pieces: Callable[[Entry], Sequence[Piece | None]] = lambda _: [None]
    tasks: TaskEdits = ()
    is_written: bool = True
    guard: Guard = lambda *_: None


@dataclass(frozen=True, eq=False)
class Plan:
    """The jobs that leave, in order, and the episodes that do not.

    Attributes:
        datasets: Those of the source that have episodes.
        target: The schema of a LeRobot copy; `None` where streams keep their own rates.
        checked: The gate's result, if it ran.
        unwritable: Those of `left_out` that were wanted.
    """

    source: Source
    selection: Selection
    writer: Writer[Any]
    datasets: Sequence[Dataset]
    pooling: Pooling
    target: Target | None
    checked: CheckResult | None
    jobs: Sequence[Job]
    left_out: Sequence[LeftOut]
    unwritable: Sequence[Unwritable]

    @property
    def parts(self) -> list[str]:
        return list(dict.fromkeys(job.entry.part for job in self.jobs))

    def part(self, name: str) -> list[Job]:
        return [job for job in self.jobs if job.entry.part == name]

    def notes(self, written: Sequence[Written]) -> list[str]:
        notes = [*self.pooling.notes, *notes_on(self.datasets, self.target, written)]
        if self.checked:
            from regrasp.gate.repair_plans import confirmation_notes

            notes += confirmation_notes(self.checked, self.selection.repairs)
        return notes


def plan_export(source: Source, selection: Selection, output: Output, pool: Pool, progress: Progress) -> Plan:
    """Choose the episodes, and give each its steps. Nothing is written.

    Raises:
        RegraspError: If a licence or a person's rejection forbids it, or if no episode is left.
    """
    timed, recipe = with_rate_of(source.datasets, output.recipe)
    source, version = replace(source, datasets=timed), output.writer.lerobot_version
    datasets = [dataset for dataset in source.datasets if dataset.episodes]
    pooling = plan_schema(datasets, recipe, is_lerobot=version is not None)
    dropped, included = dropped_and_included(datasets, selection.drop, selection.include)

    if selection.uses_saved_verdicts and source.store:
        from regrasp.gate.saved import update_verdicts

        update_verdicts(source.store.location, pool.workers, progress, when="outdated")
    entries = source.entries(pool, progress)
    _refuse_unknown_part(source, entries, selection.part)
    if outside := sorted(included - {entry.key for entry in entries}):
        raise RegraspError(f"--include {episode_label(*outside[0])}: --where leaves that episode out. Widen --where.")
    tasks, datasets = plan_corrections(output.tasks, datasets, entries, pool)
    draft = Target(version, pooling.rate_hz or 0, pooling.specs, limits=output.files) if version else None
    if selection.runs_gate:
        _warn_unless_all_fit(output.guard, draft, [entry for entry in entries if entry.key not in dropped])
    checked, mended = _gated(source, entries, selection, pooling, pool, progress)

    jobs, left_out, by_name = list[Job](), [], {dataset.name: dataset for dataset in datasets}
    for entry, finding in _judged(entries, checked is not None, mended, selection):
        is_included = entry.key in included
        if entry.key in dropped:
            left_out.append(LeftOut(*entry.key, "dropped", "--drop names it"))
        elif (entry.is_purged or not is_included) and (why := _why_not(entry, finding, selection)):
            left_out.append(LeftOut(*entry.key, *why))
        else:
            entry = replace(entry, verdict=Verdict.PASS) if is_included else entry
            dataset, task = by_name[entry.dataset], tasks.get(entry.key)
            jobs += [
                job_for(entry, piece, dataset, pooling, task, is_forced=is_included, has_language=version == "v3.0")
                for piece in output.pieces(entry)
            ]
    _refuse_if_forbidden(source, [job.entry for job in jobs], selection.waives)
    for part in sorted(set(selection.needed_parts) - {job.entry.part for job in jobs}):
        raise RegraspError(f"{source.location}: its clips and weights leave nothing of the part {part}.")

    output.guard(draft, jobs)
    target, unwritable = None, list[Unwritable]()
    if version:
        target, jobs, unwritable = common_target(
            jobs, pooling, version, output.files, pool, progress, indexes_video=output.is_written
        )
    refuse_if_incomplete(unwritable, selection)
    left_out += [one.left_out for one in unwritable]
    if not jobs:
        raise nothing_left(source, left_out)
    jobs, datasets = _by_part(jobs), _with_licenses(datasets, jobs)
    output.guard(target, jobs)
    return Plan(source, selection, output.writer, datasets, pooling, target, checked, jobs, left_out, unwritable)


def nothing_left(source: Source, left_out: Sequence[LeftOut]) -> RegraspError:
    first = left_out[0]
    more = " `regrasp check` shows them all; `convert` keeps more with --keep pass,review or --include."
    is_by_choice = any(one.cause != "unwritable" for one in left_out)  # No verdict makes an episode writable.
    return RegraspError(
        f"{source.location}: no episode is left to write. Episode {first.label} is {first.cause.replace('_', ' ')}: "
        f"{first.reason.rstrip('.')}.{more * is_by_choice}"
    )


def refuse_if_incomplete(unwritable: Iterable[Unwritable], selection: Selection) -> None:
    failed = {one.entry.id: one.reason for one in unwritable if one.entry.part in selection.needed_parts}
    if failed and not selection.is_partial:
        raise RegraspError(
            f"{count_of(len(failed), 'episode')} of the release cannot be written ({some_of(failed, 10)}), so nothing "
            f"was: {next(iter(failed.values())).rstrip('.')}. `regrasp verify` finds damage in the store; "
            "a trim or a rejection needs a new release. Or go on with --partial."
        )


def _warn_unless_all_fit(guard: Guard, draft: Target | None, entries: Sequence[Entry]) -> None:
    """The gate takes long, and only it can tell how many are kept."""
    try:
        guard(draft, [Job(entry, None, ()) for entry in entries])
    except DestinationError as error:
        logging.getLogger(__name__).warning("Unless enough episodes are left out, this will fail. %s", error)


def _gated(
    source: Source, entries: Sequence[Entry], selection: Selection, pooling: Pooling, pool: Pool, progress: Progress
) -> tuple[CheckResult | None, _Mended]:
    """Run the gate and plan the repairs, if the selection asks for either. A camera that stays behind is no fault."""
    if not selection.runs_gate:
        return None, {}
    from regrasp.gate.repair_plans import plan_repairs
    from regrasp.gate.run import run_gate

    dropped = {dataset.name: dropped_cameras(dataset, pooling) for dataset in source.datasets}
    checked = run_gate(source, selection.limits, pool, progress).map(lambda one: one.without(dropped[one.dataset]))
    trims = {entry.key: entry.trim_s for entry in entries if entry.trim_s}  # What is checked again is what leaves.
    mended = plan_repairs(checked.with_trims(trims), selection.repairs, pool, progress)
    return checked, {key: (plan, one.without(dropped[one.dataset])) for key, (plan, one) in mended.items()}


def _judged(
    entries: Sequence[Entry], is_checked: bool, mended: _Mended, selection: Selection
) -> Iterable[tuple[Entry, str | None]]:
    """Each entry with its verdict and repairs, and its worst finding. A person's verdict and trim come first."""
    for entry in entries:
        finding = None
        if is_checked:
            repairs, result = mended.get(entry.key, (Repairs(), None))
            verdict = entry.verdict if entry.is_reviewed or result is None else result.verdict
            finding = result.findings[0].summary if result and result.findings else None
            entry = replace(entry, verdict=verdict, repairs=repairs)
        if is_checked or selection.keep is not None:
            entry = replace(entry, repairs=entry.repairs.with_trim(entry.trim_s), trim_s=None)
        yield entry, finding


def _why_not(entry: Entry, finding: str | None, selection: Selection) -> tuple[str, str] | None:
    """A cause and a reason, or `None` for an episode that is chosen."""
    if entry.is_purged:
        return "purged", "it was purged from the store; delete it from this folder too"
    if selection.keep is not None and entry.verdict is None and not selection.uses_saved_verdicts:
        return "unwritable", "it is archived; `regrasp archive --restore` brings it back"
    if selection.keep is not None and entry.verdict is not None and entry.verdict not in selection.keep:
        if entry.is_reviewed:
            return entry.verdict.value, f"a person's verdict is {entry.verdict}"
        return entry.verdict.value, finding or f"the gate's verdict is {entry.verdict}"
    if selection.purpose and (unfit := PURPOSES[selection.purpose].why_unfit(entry.outcome, entry.regime)):
        return unfit, _UNFIT[unfit]
    if selection.part not in (None, entry.part):
        if entry.part == NO_PART:
            return "held_out", "it could leak between the parts of the split; --split none holds nothing out"
        return "held_out", f"it is in the part {entry.part}, which --part {entry.part} writes"
    return None


def _refuse_unknown_part(source: Source, entries: Sequence[Entry], part: str | None) -> None:
    parts = dict.fromkeys(entry.part for entry in entries)
    if part not in (None, TRAIN, *parts):
        raise RegraspError(f"{source.location}: has no part {part!r}. {suggestion(str(part), parts)}")


def _refuse_if_forbidden(source: Source, entries: Sequence[Entry], waives: Collection[str]) -> None:
    if (withdrawn := {entry.id: 0 for entry in entries if entry.is_withdrawn}) and "review" not in waives:
        raise RegraspError(
            f"{source.location}: a person has rejected {count_of(len(withdrawn), 'episode')} of it since it was made "
            f"({some_of(withdrawn, 10)}). A release never changes: make the next one with `regrasp release create "
            "NAME` and the same options, or reproduce this one on purpose by exporting it with --waive-review REASON."
        )
    refused: dict[str, dict[str | None, int]] = {}
    for entry in (entry for entry in entries if entry.license_refusal and "license" not in waives):
        refused.setdefault(str(entry.license_refusal), {})[entry.id] = 0
    if refused:
        why = "; ".join(
            f"{text} ({count_of(len(ids), 'episode')}: {some_of(ids, 10)})" for text, ids in refused.items()
        )
        remedy = (
            "Make a new release with --skip-unlicensed, or reproduce this one on purpose by exporting it with "
            "--waive-license REASON."
            if source.release
            else "Correct the licence, leave them out, or make a release with --skip-unlicensed or --waive-license."
        )
        raise RegraspError(f"{source.location} may no longer be exported: {why}. {remedy} {DISCLAIMER}")


def _with_licenses(datasets: Sequence[Dataset], jobs: Sequence[Job]) -> list[Dataset]:
    """A store may know a licence that the recordings do not state."""
    stated: dict[str, set[str | None]] = defaultdict(set)
    for job in jobs:
        stated[job.entry.dataset].add(job.entry.license)
    return [
        replace(dataset, license=all_of(set(filter(None, own))) if len(own) > 1 else own.pop())
        if (own := stated[dataset.name]) - {None, dataset.license} and None not in own
        else dataset
        for dataset in datasets
    ]


def _by_part(jobs: Sequence[Job]) -> list[Job]:
    """LeRobot declares each part as one range of episodes."""
    first = {job.entry.part: number for number, job in reversed(list(enumerate(jobs)))}
    runs = 1 + sum(one.entry.part != other.entry.part for one, other in pairwise(jobs))
    if runs == len(first):
        return list(jobs)
    return sorted(jobs, key=lambda job: (job.entry.part != TRAIN, first[job.entry.part]))

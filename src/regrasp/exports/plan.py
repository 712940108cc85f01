"""What leaves, and how. Every way out goes through `plan_export`, which holds every guard."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from regrasp.align.pooling import Pooling
from regrasp.align.recipe import Recipe
from regrasp.catalog.carried import with_fields, with_spans_from
from regrasp.catalog.licenses import DISCLAIMER
from regrasp.catalog.parts import NO_PART
from regrasp.catalog.purposes import PURPOSES
from regrasp.catalog.repairs import Repairs
from regrasp.catalog.selection import EpisodeNames, dropped_and_included
from regrasp.engine.pool import Pool
from regrasp.exports.episode_files import TITLES
from regrasp.exports.job import Job, Step, Written
from regrasp.exports.record import notes_on
from regrasp.exports.result import LeftOut
from regrasp.exports.schema import common_target, plan_schema
from regrasp.formats.lerobot.target import FileLimits, Target
from regrasp.gate.limits import GivenLimits
from regrasp.gate.mending import mend
from regrasp.gate.repair_plans import confirmation_notes, plan_repairs
from regrasp.gate.result import CheckResult
from regrasp.gate.run import run_gate
from regrasp.gate.saved import update_verdicts
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.model.stream import NS_PER_S
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.sources.entry import Entry
from regrasp.sources.reading import at_rate
from regrasp.sources.source import Source, with_rate_of
from regrasp.store.episodes import corrected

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
        drop, include: Numbers or ranges, which overrule all of the above.
        whole_parts: The parts of a release from which no episode may be missing.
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
    whole_parts: Collection[str] = ()
    waives: Collection[str] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    """`target` is the schema of a LeRobot copy, and `None` where streams keep their own rates.

    `unwritable` has the entries among `left_out` that were wanted, each with the reason.
    """

    source: Source
    datasets: Sequence[Dataset]
    kind: str
    pooling: Pooling
    target: Target | None
    jobs: Sequence[Job]
    left_out: Sequence[LeftOut]
    checked: CheckResult | None
    repairs: frozenset[str]
    unwritable: Sequence[tuple[Entry, str]]

    @property
    def title(self) -> str:
        return TITLES.get(self.kind, f"LeRobot {self.kind}")

    def notes(self, written: Sequence[Written]) -> list[str]:
        unconfirmed = confirmation_notes(self.checked, self.repairs) if self.checked else []
        return [*self.pooling.notes, *notes_on(self.datasets, self.target, written), *unconfirmed]

    def part(self, name: str) -> list[Job]:
        return [job for job in self.jobs if job.entry.part == name]


def plan_export(
    source: Source,
    selection: Selection,
    recipe: Recipe,
    kind: str,
    pool: Pool,
    progress: Progress,
    files: FileLimits | None = None,
) -> Plan:
    """Select, repair, clip, resample and add columns, as a job for each episode. Nothing is written.

    Raises:
        RegraspError: If a licence or a person's rejection forbids it, or if no episode is left.
    """
    timed, recipe = with_rate_of(source.datasets, recipe)
    source = replace(source, datasets=timed)
    datasets = {dataset.name: dataset for dataset in source.datasets if dataset.episodes}
    pooling = plan_schema(list(datasets.values()), kind, recipe)
    dropped, included = dropped_and_included(list(datasets.values()), selection.drop, selection.include)
    if selection.uses_saved_verdicts and source.store and not source.release:
        update_verdicts(source.store.location, pool.workers, progress, when="outdated")
    entries = source.entries(pool, progress)
    _refuse_unknown_part(source, entries, selection.part)
    runs_gate = selection.repairs or (selection.keep is not None and not selection.uses_saved_verdicts)
    checked = run_gate(source, selection.limits, pool, progress) if runs_gate else None
    jobs, left_out = [], []
    for entry, finding in _judged(entries, checked, selection, pool, progress):
        is_included = entry.key in included
        if entry.key in dropped:
            left_out.append(LeftOut(*entry.key, "dropped", "--drop names it"))
        elif not is_included and (why := _why_not(entry, finding, selection)):
            left_out.append(LeftOut(*entry.key, *why))
        else:
            jobs.append(_job(entry, datasets[entry.dataset], pooling, is_included))
    _refuse_if_forbidden(source, [job.entry for job in jobs], selection.waives)
    target, unwritable = None, list[tuple[Entry, str]]()
    if pooling.rate_hz is not None:
        target, jobs, unwritable = common_target(jobs, pooling, kind, files or FileLimits(), pool, progress)
    refuse_if_incomplete(unwritable, selection.whole_parts)
    left_out += as_left_out(unwritable)
    if not jobs:
        raise nothing_left(source, left_out)
    return Plan(
        source,
        list(datasets.values()),
        kind,
        pooling,
        target,
        _by_part(jobs),
        left_out,
        checked,
        selection.repairs,
        unwritable,
    )


def as_left_out(unwritable: Iterable[tuple[Entry, str]]) -> list[LeftOut]:
    return [LeftOut(*entry.key, "unwritable", reason) for entry, reason in unwritable]


def nothing_left(source: Source, left_out: Sequence[LeftOut]) -> RegraspError:
    first = left_out[0]
    return RegraspError(
        f"{source.location}: no episode is left to write. Episode {first.label} is {first.cause.replace('_', ' ')}: "
        f"{first.reason.rstrip('.')}. `regrasp check` shows them all; --keep pass,review or --include keeps more."
    )


def refuse_if_incomplete(unwritable: Iterable[tuple[Entry, str]], parts: Collection[str]) -> None:
    if failed := {entry.id: reason for entry, reason in unwritable if entry.part in parts}:
        raise RegraspError(
            f"{count_of(len(failed), 'episode')} of the release cannot be written ({some_of(failed, 10)}), so nothing "
            f"was: {next(iter(failed.values())).rstrip('.')}. See `regrasp verify`, or go on with --partial."
        )


def _judged(
    entries: Sequence[Entry], checked: CheckResult | None, selection: Selection, pool: Pool, progress: Progress
) -> Iterable[tuple[Entry, str | None]]:
    """Each entry with its verdict and repairs, and its worst finding. A person's verdict and trim come first."""
    trims = {entry.key: entry.trim_s for entry in entries if entry.trim_s}  # What is checked again is what leaves.
    plans = plan_repairs(checked.with_trims(trims), selection.repairs, pool, progress) if checked else {}
    for entry in entries:
        finding = None
        if checked:
            repairs, result = plans.get(entry.key, (Repairs(), None))
            verdict = entry.verdict if entry.is_reviewed or result is None else result.verdict
            finding = result.findings[0].summary if result and result.findings else None
            entry = replace(entry, verdict=verdict, repairs=repairs)
        if checked or selection.keep is not None:
            entry = replace(entry, repairs=entry.repairs.with_trim(entry.trim_s), trim_s=None)
        yield entry, finding


def _why_not(entry: Entry, finding: str | None, selection: Selection) -> tuple[str, str] | None:
    """A cause and a reason, or `None` for an episode that is chosen."""
    if selection.keep is not None and entry.verdict is None and not selection.uses_saved_verdicts:
        return "unwritable", "it is archived; `regrasp archive --restore` brings it back"
    if selection.keep is not None and entry.verdict is not None and entry.verdict not in selection.keep:
        by_person = f"a person's verdict is {entry.verdict}"
        return (
            entry.verdict.value,
            by_person if entry.is_reviewed else finding or f"the gate's verdict is {entry.verdict}",
        )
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
            "NAME` and the same options, or reproduce this one on purpose with --waive-review REASON."
        )
    refused: dict[str, dict[str | None, int]] = {}
    for entry in (entry for entry in entries if entry.license_refusal and "license" not in waives):
        refused.setdefault(str(entry.license_refusal), {})[entry.id] = 0
    if refused:
        why = "; ".join(
            f"{text} ({count_of(len(ids), 'episode')}: {some_of(ids, 10)})" for text, ids in refused.items()
        )
        remedy = (
            "Make a new release with --skip-unlicensed, or reproduce this one on purpose with --waive-license REASON."
            if source.release
            else "Correct the licence, leave them out, or make a release with --skip-unlicensed or --waive-license."
        )
        raise RegraspError(f"{source.location} may no longer be exported: {why}. {remedy} {DISCLAIMER}")


def _job(entry: Entry, dataset: Dataset, pooling: Pooling, is_included: bool) -> Job:
    """Repairs and clips are timed on the clock that the episode is read with, so a rate is given after them."""
    if is_included and entry.verdict is Verdict.REJECT:
        entry = replace(entry, verdict=Verdict.PASS)
    shaping = pooling.shapings[entry.dataset]
    if shaping.tags:
        own = {"source_index": entry.ref.source_index, "license": entry.license or dataset.license}
        shaping = replace(shaping, tags={**shaping.tags, **own})
    steps: list[Step] = [partial(corrected, corrections=entry.corrections), partial(with_fields, fields=entry.labels)]
    if entry.repairs:
        steps.append(partial(_cut_by, partial(mend, repairs=entry.repairs)))
    if entry.piece and entry.piece.span:
        steps.append(partial(_cut_by, entry.piece.cut_from))
    if not dataset.rate_is_assumed:
        steps.append(partial(at_rate, rate_hz=dataset.rate_hz))
    return Job(entry, steps, shaping, pooling.rate_hz or 0.0, is_included)


def _cut_by(step: Step, episode: Episode) -> Episode:
    cut = step(episode)
    return with_spans_from(cut, (cut.manifest.start_ns - episode.manifest.start_ns) / NS_PER_S)


def _by_part(jobs: Sequence[Job]) -> list[Job]:
    """LeRobot declares each part as one range of episodes."""
    first = {job.entry.part: number for number, job in reversed(list(enumerate(jobs)))}
    runs = 1 + sum(one.entry.part != other.entry.part for one, other in pairwise(jobs))
    if runs == len(first):
        return list(jobs)
    return sorted(jobs, key=lambda job: (job.entry.part != TRAIN, first[job.entry.part]))

"""A whole audit: what its sections need from the store, and the record that they make together."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from regrasp.audits.budget import Budget, audit_budget
from regrasp.audits.calibration import CalibrationAudit, audit_calibration
from regrasp.audits.common import Diagnosis, months_of
from regrasp.audits.cost import Cost, Pilot, audit_cost, judge_pilot, resets_s
from regrasp.audits.coverage import Coverage, PoseTrack, audit_coverage, choose_sample, track_of
from regrasp.audits.diversity import Diversity, audit_diversity, diagnose_scenes
from regrasp.audits.labellers import Labellers, audit_labellers
from regrasp.audits.needs import AuditFindings, NextBatch, collect_next
from regrasp.audits.operators import Operators, audit_operators
from regrasp.audits.plan import CollectionPlan
from regrasp.audits.results import RunResults, audit_results
from regrasp.audits.robots import find_fleet
from regrasp.audits.workspaces import NamedMotion, Workspace, activities_of, find_workspaces, named_motion
from regrasp.catalog.episode_table import EpisodeTable, Ints, Mask
from regrasp.catalog.lookup import FilePath, command_on
from regrasp.engine.caches import clear_caches
from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.model.finding import Finding
from regrasp.model.progress import Progress
from regrasp.model.wording import shell_command
from regrasp.recovery.interventions import TakeoverGroup, help_needed
from regrasp.splits.inferred import with_inferred
from regrasp.store import annotations, log, views
from regrasp.store.context import read_schema
from regrasp.store.lineage import episode_rows
from regrasp.store.packs import read_episode
from regrasp.store.store import Snapshot

_FIRST = ("few_scenes", "generalisation_gap", "leaky_split", "off_budget")
_ONLY_BY_A_PLAN = (
    "off_budget",
    "budget_drift",
    "long_sessions",
    "calibration_missing",
    "calibration_old",
    "no_hardware_timestamps",
    "context_missing",
)
_STAMPED = """SELECT episode FROM streams WHERE role IN ('state', 'camera', 'depth')
    GROUP BY episode HAVING bool_and(clock = 'hardware')"""


@dataclass(frozen=True)
class AuditOptions:
    """The keywords of `regrasp.audit`."""

    where: str | None = None
    plan: FilePath | None = None
    next_episodes: int | None = None
    next_usd: float | None = None
    usd_per_hour: float | None = None
    sheet: FilePath | None = None
    report: FilePath | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.next_episodes is not None and self.next_usd is not None:
            raise RegraspError("--next and --next-usd both say how much to collect. Give one.")
        amounts = {"--next": self.next_episodes, "--next-usd": self.next_usd, "--usd-per-hour": self.usd_per_hour}
        for option, value in amounts.items():
            if value is not None and not 0 < value < 1e12:
                raise RegraspError(f"{option} is {value:g}. Give a number above 0.")


@dataclass(frozen=True)
class AuditSubject:
    """A store, or the episodes of a plain `source` in one.

    Attributes:
        only: The condition that picks those out, where the store holds others too.
        unreadable: How many of them cannot be read.
        remark: What else is left out.
    """

    snapshot: Snapshot
    source: str | None = None
    is_temporary: bool = False
    only: str | None = None
    unreadable: int = 0
    remark: str = ""


@dataclass(frozen=True)
class Audit:
    """The result of `regrasp audit`. Its fields are the keys of the JSON.

    Unless it `has_plan` or `has_price`, the figures that need one go by the default, and are neither shown nor judged.
    """

    source: str
    commit: int | None
    where: str | None
    episodes: int
    hours: float
    verdicts: dict[str, int]
    diagnoses: list[Diagnosis]
    has_plan: bool
    has_price: bool
    plan: CollectionPlan
    workspaces: list[Workspace]
    budget: Budget
    diversity: Diversity
    coverage: Coverage
    operators: Operators
    labellers: Labellers
    calibration: CalibrationAudit
    cost: Cost
    results: RunResults
    pilot: Pilot
    help_needed: list[TakeoverGroup]
    collect_next: NextBatch


def make_audit(
    subject: AuditSubject, given: CollectionPlan | None, options: AuditOptions, progress: Progress
) -> tuple[Audit, EpisodeTable]:
    """The audit, and the episodes that it is of."""
    snapshot, is_store, workers = subject.snapshot, not subject.is_temporary, options.workers
    where = f"({subject.only}) AND ({options.where or 'true'})" if subject.only else options.where
    plan = given or CollectionPlan()
    plan = replace(plan, usd_per_hour=options.usd_per_hour or plan.usd_per_hour)
    selected = EpisodeTable.read_some(snapshot, where)
    whole = selected if where is None else EpisodeTable.read(snapshot)
    everything, hint = with_inferred(snapshot, whole, workers, progress)
    table = everything.take(among := everything.mask_of(selected.ids))
    fleet, forces = find_fleet(snapshot, table), np.full((2, len(table)), np.nan)
    tracks, motions = _read_sample(snapshot, table, choose_sample(table, activities_of(table, fleet)))
    for row, track in tracks.items():
        forces[:, row] = track.usual_force, track.peak_force
    gate = snapshot.document(annotations.KIND, annotations.GATE)
    saved = gate["document"].get("details", {}).get("findings", []) if gate else []
    gate_findings = [Finding.from_json({key: one[key] for key in one if key != "dataset"}) for one in saved]
    required = [key for key, rule in read_schema(snapshot).keys.items() if rule.required]
    months, stored = _months(snapshot, table)

    budget = audit_budget(table, plan, months if is_store else np.where(np.isnan(table.dated_s), "undated", months))
    diversity = audit_diversity(table, required, fleet.families)
    coverage = audit_coverage(table, tracks, fleet)
    operators = audit_operators(table, everything, plan, forces)
    labellers = audit_labellers(snapshot, table.row_of)
    calibration = audit_calibration(everything, among, plan, gate_findings, _is_stamped(snapshot, everything))
    cost = audit_cost(table, plan, stored if is_store else {}, resets_s(everything, plan)[among])
    results = audit_results(snapshot, everything)
    groups = help_needed(snapshot, table, everything, workers, progress)
    workspaces = find_workspaces(table, fleet, motions)
    findings = AuditFindings(
        table, plan, bool(given), budget.data, results.data, cost.data, groups, workspaces, fleet, fleet.families[0]
    )

    sections = (budget, diversity, coverage, operators, labellers, calibration, cost, results)
    diagnoses = [*diagnose_scenes(table, fleet, given)]
    diagnoses += [one for part in sections for one in part.diagnoses if given or one.code not in _ONLY_BY_A_PLAN]
    diagnoses += [Diagnosis("not_inferred", hint, is_problem=False)] if hint else []
    diagnoses += [Diagnosis("left_out", subject.remark, is_problem=False)] if subject.remark else []
    if unchecked := cost.data.not_checked:
        message = (
            f"The gate has not checked {unchecked:,} of the episodes. Run {command_on(snapshot.location, 'check')}."
        )
        diagnoses.append(Diagnosis("not_checked", message, is_problem=False))
    if subject.unreadable:
        check = shell_command(["regrasp", "check", subject.source or ""])
        message = f"{subject.unreadable:,} of the episodes cannot be read, and are left out. `{check}` says why."
        diagnoses.append(Diagnosis("unreadable", message))
    audit = Audit(
        source=snapshot.location if is_store else str(subject.source),
        commit=snapshot.commit if is_store else None,
        where=where,
        episodes=len(table),
        hours=table.numbers("duration_s").sum() / 3600,
        verdicts=table.tally("verdict"),
        diagnoses=sorted(diagnoses, key=lambda one: (not one.is_problem, (*_FIRST, one.code).index(one.code))),
        has_plan=bool(given),
        has_price=bool(given or options.usd_per_hour or options.next_usd),
        plan=plan,
        workspaces=workspaces,
        budget=budget.data,
        diversity=diversity.data,
        coverage=coverage.data,
        operators=operators.data,
        labellers=labellers.data,
        calibration=calibration.data,
        cost=cost.data,
        results=results.data,
        pilot=judge_pilot(table, plan, cost.data, calibration.data.changes_seen),
        help_needed=groups,
        collect_next=collect_next(findings, options.next_episodes, options.next_usd),
    )
    return audit, table


def _read_sample(
    snapshot: Snapshot, table: EpisodeTable, sample: Ints
) -> tuple[dict[int, PoseTrack], dict[int, NamedMotion]]:
    """Signals stay in the store even when video is archived, and no video is opened here."""
    rows = episode_rows(snapshot, [table.ids[row] for row in sample], ["pack"])
    tracks, motions, no_videos = {}, {}, cast(Any, defaultdict(lambda: None))
    try:
        for episode, row in sorted(rows.items(), key=lambda item: (item[1]["pack"], item[1]["position"])):
            with suppress(DamagedFileError):
                loaded = read_episode(snapshot.backend, snapshot.state.resolve(row["pack"]), episode, no_videos)
                tracks[table.row_of[episode]] = track_of(loaded)
                if motion := named_motion(loaded):
                    motions[table.row_of[episode]] = motion
    finally:
        clear_caches()
    return tracks, motions


def _is_stamped(snapshot: Snapshot, table: EpisodeTable) -> Mask:
    clocks = pc.struct_field(pc.list_flatten(snapshot.unordered("episodes", ["streams"])["streams"]), "clock")
    has_any = "hardware" in clocks.unique().to_pylist()
    return table.mask_of(views.query(snapshot, _STAMPED)["episode"].to_pylist() if has_any else ())


def _months(snapshot: Snapshot, table: EpisodeTable) -> tuple[NDArray[np.str_], Mapping[str, int]]:
    """Each episode's month, of recording or else of ingest; and the raw bytes that came in each month."""
    blobs = snapshot.table("blobs", ["sha256", "size"]).group_by("sha256")
    sizes = (
        blobs.aggregate([("size", "max"), ("commit", "min")]).group_by("commit_min").aggregate([("size_max", "sum")])
    )
    commits, codes = np.unique(table.numbers("ingested_in").astype(int), return_inverse=True)
    wanted = {*commits.tolist(), *sizes["commit_min"].to_pylist()}
    times = {commit: log.read_entry(snapshot.backend, commit)[0].time for commit in wanted}
    stored = Counter[str]()
    for row in sizes.to_pylist():
        stored[f"{times[row['commit_min']]:%Y-%m}"] += row["size_max_sum"]
    ingested_s = np.array([times[commit].timestamp() for commit in commits.tolist()])[codes]
    return months_of(np.where(np.isfinite(table.dated_s), table.dated_s, ingested_s)), stored

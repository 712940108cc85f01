"""`regrasp audit`: what a programme has collected, what it lacks, and what to collect next."""

import math
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc

from regrasp.audits.budget import audit_budget
from regrasp.audits.calibration import audit_calibration
from regrasp.audits.common import Diagnosis, Section, months_of
from regrasp.audits.cost import audit_cost, judge_pilot, resets_s
from regrasp.audits.coverage import Track, audit_coverage, choose_sample, track_of
from regrasp.audits.diversity import audit_diversity
from regrasp.audits.labellers import audit_labellers
from regrasp.audits.needs import MAX_EPISODES, Evidence, collect_next
from regrasp.audits.operators import audit_operators
from regrasp.audits.plan import PRESETS, Plan, read_plan, write_plan
from regrasp.audits.results import audit_results
from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable, Mask
from regrasp.catalog.lookup import FilePath, StorePath, is_store, snapshot_of
from regrasp.catalog.runs import RunJudge
from regrasp.engine.caches import clear_caches
from regrasp.files.single import read_file
from regrasp.files.text import decode_text
from regrasp.gate.saved import check_store, update_verdicts
from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.splits.inferred import with_inferred
from regrasp.splits.leaks import leak_report
from regrasp.store import annotations, log, views
from regrasp.store.annotations import default_author
from regrasp.store.context import read_schema
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.packs import read_episode
from regrasp.store.records import read_record, read_summaries
from regrasp.store.store import Snapshot, Store
from regrasp.workflows.interventions import help_needed

DEFAULT_NEXT = 500
_MAX_PLAN_BYTES = 1 << 20
_MOST_RUNS = 200
_FIRST = ("few_scenes", "generalisation_gap", "leaky_split", "off_budget")
_STAMPED = """SELECT episode FROM streams WHERE role IN ('state', 'camera', 'depth')
    GROUP BY episode HAVING bool_and(clock = 'hardware')"""


def audit(
    source: FilePath | None = None,
    *,
    where: str | None = None,
    plan: FilePath | None = None,
    next_episodes: int | None = None,
    next_usd: float | None = None,
    usd_per_hour: float | None = None,
    sheet: FilePath | None = None,
    report: FilePath | None = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Audit a store, by default the usual one, or a plain source. Neither is changed. The result is plain JSON.

    Args:
        plan: A TOML file or a preset's name; by default the store's plan.
        next_episodes, next_usd: How much to plan under `collect_next`; by default 500 episodes.
        sheet: Context for a plain source's episodes, as `ingest` takes it.
        report: Where to write the HTML page.
    """
    chosen = None if plan is None else load_plan(plan)
    _refuse_bad_amounts(next_episodes, next_usd, usd_per_hour)
    if report is not None:
        from regrasp.reports.check_report import refuse_unwritable

        refuse_unwritable(os.fspath(report), os.fspath(source or ""))
    with _opened(source, sheet, workers, progress) as (snapshot, skipped):
        is_own = skipped is None
        chosen = chosen or read_plan(snapshot)
        chosen = chosen if usd_per_hour is None else Plan(**{**vars(chosen), "usd_per_hour": usd_per_hour})
        everything, hint = with_inferred(snapshot, EpisodeTable.read(snapshot), workers, progress)
        among = np.ones(len(everything), bool) if where is None else everything.mask_of(views.find_ids(snapshot, where))
        facts = everything.take(among)
        if not len(facts):
            cause = f"no episode matches {where!r}" if where else "holds no episodes"
            raise StoreError(f"{snapshot.location}: {cause}. See `regrasp ls`.")
        sections = _sections(snapshot, facts, everything, among, chosen, is_own)
        diagnoses = [one for section in sections.values() for one in section.diagnoses]
        diagnoses += [Diagnosis("not_inferred", hint, is_problem=False)] if hint else []
        if skipped:
            message = f"Left out, because they cannot be read: {skipped:,}. `regrasp check` says why."
            diagnoses.append(Diagnosis("unreadable", message))
        diagnoses.sort(key=lambda one: (not one.is_problem, (*_FIRST, one.code).index(one.code)))
        found: dict[str, Any] = plain_json(
            {
                "source": snapshot.location if is_own else os.fspath(source or ""),
                "commit": snapshot.commit if is_own else None,
                "where": where,
                "episodes": len(facts),
                "hours": facts.numbers("duration_s").sum() / 3600,
                "verdicts": facts.tally("verdict"),
                "diagnoses": [vars(one) for one in diagnoses],
                "plan": vars(chosen),
                **{name: section.data for name, section in sections.items()},
            }
        )
        found["help_needed"] = plain_json(help_needed(snapshot, facts, everything, workers, progress))
        found["collect_next"] = _next(Evidence(facts, chosen, found), next_episodes, next_usd)
        if report is not None:
            from regrasp.reports.audit_report import scene_pictures, write_audit

            write_audit(found, scene_pictures(snapshot, facts), os.fspath(report))
        return found


def load_plan(plan: FilePath) -> Plan:
    location = os.fspath(plan)
    if location in PRESETS:
        return PRESETS[location]
    if not any(mark in location for mark in "./\\") and not os.path.exists(location):  # noqa: PTH110
        raise RegraspError(f"{location}: is no file and no preset. The presets are {' and '.join(PRESETS)}.")
    return Plan.from_toml(location, decode_text(location, read_file(location, _MAX_PLAN_BYTES)))


def stored_plan(store: StorePath = None) -> Plan:
    return read_plan(snapshot_of(store))


def save_plan(plan: Plan, *, store: StorePath = None) -> None:
    Store.open(store).commit("plan", lambda change: write_plan(change, plan, default_author()))


def _refuse_bad_amounts(episodes: int | None, usd: float | None, usd_per_hour: float | None) -> None:
    if episodes is not None and usd is not None:
        raise RegraspError("--next and --next-usd both say how much to collect. Give one.")
    for option, value in {"--next": episodes, "--next-usd": usd, "--usd-per-hour": usd_per_hour}.items():
        if value is not None and not 0 < value < 1e12:
            raise RegraspError(f"{option} is {value:g}. Give a number above 0.")


@contextmanager
def _opened(
    source: FilePath | None, sheet: FilePath | None, workers: int | None, progress: Progress
) -> Iterator[tuple[Snapshot, int | None]]:
    """A plain source is linked into a store that lasts as long as the audit, and is checked there.

    The number is how many of its episodes or datasets could not be read, and `None` for a store.
    """
    if source is None or (not os.path.isfile(source) and is_store(os.fspath(source))):  # noqa: PTH113
        if sheet is not None:
            raise RegraspError("--sheet is for a plain source. Add context to a store with `regrasp label import`.")
        update_verdicts(source, workers, progress)
        yield snapshot_of(source), None
        return
    from regrasp.workflows.ingest import ingest

    with tempfile.TemporaryDirectory(prefix="regrasp-audit-", ignore_cleanup_errors=True) as folder:
        try:
            result = ingest(source, store=folder, sheet=sheet, link=True, workers=workers, progress=_reading(progress))
            if not result.added:
                raise RegraspError(f"{source}: no episode can be read. `regrasp check` says why.")
            check_store(folder, workers=workers, progress=progress)
            yield snapshot_of(folder), len(result.skipped)
        finally:
            clear_caches()


def _reading(progress: Progress) -> Progress:
    return lambda stage, done, total: progress("Reading", done, total)


def _sections(
    snapshot: Snapshot, facts: EpisodeTable, everything: EpisodeTable, among: Mask, plan: Plan, is_own: bool
) -> dict[str, Section]:
    """`facts` are the rows of `everything` that `among` selects."""
    tracks, forces = _read_tracks(snapshot, facts), np.full((2, len(facts)), np.nan)
    for row, track in tracks.items():
        forces[:, row] = track.usual_force, track.peak_force
    gate = snapshot.document(annotations.KIND, annotations.GATE)
    findings = gate["document"].get("details", {}).get("findings", []) if gate else []
    required = [key for key, rule in read_schema(snapshot).keys.items() if rule.required]
    months, stored = _months(snapshot, facts)
    sections = {
        "budget": audit_budget(facts, plan, months if is_own else np.where(np.isnan(facts.dated_s), "undated", months)),
        "diversity": audit_diversity(facts, plan, required),
        "coverage": audit_coverage(facts, tracks),
        "operators": audit_operators(facts, everything, plan, forces),
        "labellers": audit_labellers(snapshot, facts.row_of),
        "calibration": audit_calibration(everything, among, plan, findings, _is_stamped(snapshot, everything)),
        "cost": audit_cost(facts, plan, stored if is_own else {}, resets_s(everything, plan)[among]),
        "results": _results(snapshot, everything),
    }
    return {**sections, "pilot": judge_pilot(facts, plan, sections["cost"].data, sections["calibration"].data)}


def _read_tracks(snapshot: Snapshot, facts: EpisodeTable) -> dict[int, Track]:
    """Signals stay in the store even when video is archived, and no video is opened here."""
    rows = episode_rows(snapshot, [facts.ids[row] for row in choose_sample(facts)], ["pack"])
    tracks, no_videos = {}, cast(Any, defaultdict(lambda: None))
    try:
        for episode, row in sorted(rows.items(), key=lambda item: (item[1]["pack"], item[1]["position"])):
            with suppress(DamagedFileError):
                loaded = read_episode(snapshot.backend, snapshot.state.resolve(row["pack"]), episode, no_videos)
                tracks[facts.row_of[episode]] = track_of(loaded)
    finally:
        clear_caches()
    return tracks


def _is_stamped(snapshot: Snapshot, facts: EpisodeTable) -> Mask:
    clocks = pc.struct_field(pc.list_flatten(snapshot.unordered("episodes", ["streams"])["streams"]), "clock")
    has_any = "hardware" in clocks.unique().to_pylist()
    return facts.mask_of(views.query(snapshot, _STAMPED)["episode"].to_pylist() if has_any else ())


def _months(snapshot: Snapshot, facts: EpisodeTable) -> tuple[Any, Mapping[str, int]]:
    """Each episode's month, of recording or else of ingest; and the raw bytes that came in each month."""
    blobs = snapshot.table("blobs", ["sha256", "size"]).group_by("sha256")
    sizes = (
        blobs.aggregate([("size", "max"), ("commit", "min")]).group_by("commit_min").aggregate([("size_max", "sum")])
    )
    commits, codes = np.unique(facts.numbers("ingested_in").astype(int), return_inverse=True)
    wanted = {*commits.tolist(), *sizes["commit_min"].to_pylist()}
    times = {commit: log.read_entry(snapshot.backend, commit)[0].time for commit in wanted}
    stored = Counter[str]()
    for row in sizes.to_pylist():
        stored[f"{times[row['commit_min']]:%Y-%m}"] += row["size_max_sum"]
    ingested_s = np.array([times[commit].timestamp() for commit in commits.tolist()])[codes]
    return months_of(np.where(np.isfinite(facts.dated_s), facts.dated_s, ingested_s)), stored


def _results(snapshot: Snapshot, facts: EpisodeTable) -> Section:
    splits = [read_record(snapshot, "split", name) for name in snapshot.names("split")]
    twins, judge = find_twins(snapshot) if splits else [], RunJudge(snapshot, facts)
    is_simulated, simulated = facts.is_simulated, {}
    releases = read_summaries(snapshot, "release") if is_simulated.any() else {}
    for record in (*splits, *(read_record(snapshot, "release", name) for name in releases)):
        held_out = (episode for part, ids in record.parts.items() if part != TRAIN for episode in ids)
        if found := int((is_simulated & facts.mask_of(map(Lineage(snapshot).current, held_out))).sum()):
            simulated[f"{record.kind} {record.name}"] = found
    scored = [run for run in judge.runs.values() if run.details.get("trials") or run.details.get("results")]
    reports = [vars(leak_report(record, facts, (), twins)) for record in splits]
    return audit_results(reports, [judge.describe(run) for run in scored[-_MOST_RUNS:]], simulated)


def _next(seen: Evidence, episodes: int | None, usd: float | None) -> dict[str, Any]:
    each = seen.audit["cost"]["usd_per_usable_episode"] or seen.audit["cost"]["usd_per_episode"]
    if usd is not None and not each:
        raise RegraspError("no real episode shows what one costs, so dollars cannot be planned. Use --next EPISODES.")
    episodes = math.floor(usd / each) if usd is not None else episodes or DEFAULT_NEXT
    if episodes > MAX_EPISODES:
        raise RegraspError(f"that is {episodes:,} episodes, and at most {MAX_EPISODES:,} are planned. Ask for fewer.")
    return {"episodes": episodes, "usd": episodes * each if each else None, "rows": collect_next(seen, episodes)}

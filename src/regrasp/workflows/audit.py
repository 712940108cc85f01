"""`regrasp audit`: what a programme has collected, what it lacks, and what to collect next."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from regrasp.audits.audit import Audit, AuditOptions, AuditSubject, make_audit
from regrasp.audits.plan import PRESETS, CollectionPlan, read_plan, saved_plan, write_plan
from regrasp.catalog.lookup import FilePath, StorePath, is_store, snapshot_of
from regrasp.gate.saved import update_verdicts
from regrasp.model.errors import RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.progress import Progress, no_progress
from regrasp.store.annotations import default_author
from regrasp.store.store import Store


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
        plan: A TOML file or a preset's name; by default the store's plan. With none, the audit describes.
        next_episodes, next_usd: How much to plan under `collect_next`; by default what is lacking.
        sheet: Context for a plain source's episodes, as `ingest` takes it.
        report: Where to write the HTML page.
    """
    options = AuditOptions(where, plan, next_episodes, next_usd, usd_per_hour, sheet, report, workers)
    return dict(plain_json(run_audit(source, options, progress)))


def run_audit(source: FilePath | None, options: AuditOptions, progress: Progress) -> Audit:
    """What `audit` returns, as a record."""
    plan = None if options.plan is None else load_plan(options.plan)
    if options.report is not None:
        from regrasp.reports.check_report import refuse_unwritable

        refuse_unwritable(os.fspath(options.report), os.fspath(source or ""))
    with _opened(source, options.sheet, options.workers, progress) as subject:
        found, table = make_audit(subject, plan or saved_plan(subject.snapshot), options, progress)
        if options.report is not None:
            from regrasp.reports.audit_report import write_audit

            write_audit(found, subject.snapshot, table, os.fspath(options.report))
        return found


def load_plan(plan: FilePath) -> CollectionPlan:
    location = os.fspath(plan)
    if location in PRESETS:
        return PRESETS[location]
    if not any(mark in location for mark in "./\\") and not os.path.exists(location):  # noqa: PTH110
        raise RegraspError(f"{location}: is no file and no preset. The presets are {' and '.join(PRESETS)}.")
    return CollectionPlan.from_file(location)


def stored_plan(store: StorePath = None) -> CollectionPlan:
    return read_plan(snapshot_of(store))


def save_plan(plan: CollectionPlan, *, store: StorePath = None) -> None:
    Store.open(store).commit("plan", lambda change: write_plan(change, plan, default_author()))


@contextmanager
def _opened(
    source: FilePath | None, sheet: FilePath | None, workers: int | None, progress: Progress
) -> Iterator[AuditSubject]:
    """A plain source is audited in the store that has its labels, and else in one that lasts as long as the audit."""
    if source is None or (not os.path.isfile(source) and is_store(os.fspath(source))):  # noqa: PTH113
        if sheet is not None:
            raise RegraspError(
                "--sheet is for a dataset, and this is a store. Add context to a store with `regrasp label import`."
            )
        update_verdicts(source, workers, progress)
        yield AuditSubject(snapshot_of(source))
        return
    from regrasp.workflows.linking import linked_to_read

    def reading(_: str, done: int, total: int) -> None:
        progress("Reading", done, total)

    with linked_to_read(location := os.fspath(source), None, workers, reading, sheet=sheet) as linked:
        update_verdicts(linked.store, workers, progress, when="needed")
        snapshot = snapshot_of(linked.store)
        yield AuditSubject(snapshot, location, linked.is_temporary, linked.where, linked.unreadable, linked.remark)

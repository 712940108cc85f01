"""`regrasp interventions`: how much help each policy needed, where, and whether that is falling."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.model.finding import plain_json
from regrasp.model.progress import Progress, no_progress
from regrasp.recovery.interventions import Interventions, group_takeovers, locate_takeovers, unassisted_failures
from regrasp.recovery.next_steps import next_steps
from regrasp.recovery.store_rounds import Rounds, notes_on
from regrasp.recovery.takeovers import HOLD_S, checked_seconds
from regrasp.reports.loop_state import HelpCounts
from regrasp.store.store import Snapshot


def interventions(
    *,
    where: str | None = None,
    order: Sequence[str] = (),
    hold_s: float = HOLD_S,
    report: FilePath | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Count and compare the takeovers in a store, which is not changed. The result is plain JSON.

    Args:
        order: The policies to look at, oldest first.
        hold_s: How long the policy must go on alone for a recovery to have held.
        report: Where to write the HTML page.
    """
    return dict(plain_json(find_interventions(where, order, hold_s, report, store, workers, progress)))


def find_interventions(
    where: str | None,
    order: Sequence[str],
    hold_s: float,
    report: FilePath | None,
    store: StorePath,
    workers: int | None,
    progress: Progress,
) -> Interventions:
    """What `interventions` returns, as a record."""
    checked_seconds("--hold", hold_s)
    if report is not None:
        from regrasp.reports.check_report import refuse_unwritable

        refuse_unwritable(os.fspath(report), "")
    snapshot = snapshot_of(store)
    everything = EpisodeTable.read(snapshot)
    table = everything if where is None else EpisodeTable.read(snapshot, where)
    rounds = Rounds.read(snapshot, table, hold_s, order)
    takeovers = list(locate_takeovers(snapshot, everything, rounds, workers, progress))
    found = Interventions(
        store=snapshot.location,
        where=where,
        hold_s=hold_s,
        ordered_by=rounds.ordered_by,
        policies=rounds.summaries(),
        comparisons=rounds.comparisons(),
        groups=list(group_takeovers(rounds, takeovers)),
        notes=list(notes_on(snapshot, rounds)),
        takeovers=[takeover for takeover, _ in takeovers],
        unassisted_failures=unassisted_failures(everything, rounds),
    )
    found = replace(found, next_steps=[*next_steps(snapshot, everything, found)])
    if report is not None:
        from regrasp.reports.interventions_report import write_interventions

        write_interventions(snapshot, found, os.fspath(report))
    return found


def count_help(snapshot: Snapshot, where: str) -> HelpCounts:
    """Only `policies` and `comparisons`, for which no episode has to be read."""
    rounds = Rounds.read(snapshot, EpisodeTable.read(snapshot, where))
    return {"policies": plain_json(rounds.summaries()), "comparisons": plain_json(rounds.comparisons())}

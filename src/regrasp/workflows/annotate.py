"""`regrasp annotate`: signals and events for each episode, and rewards from them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import EpisodeName, FilePath, StorePath, select, snapshot_of, workers_for
from regrasp.catalog.recorded import Happenings, read_happenings
from regrasp.engine.caches import clear_caches
from regrasp.engine.pool import Pool
from regrasp.model.progress import Progress, no_progress
from regrasp.recovery.events import event_labels, signal_labels
from regrasp.recovery.phasing import PhaseFinder, stored_refs, with_phase_names
from regrasp.recovery.rewards import FrameRewards, RewardRecipe, Terms, frame_rewards
from regrasp.recovery.stories import read_stories
from regrasp.recovery.takeovers import HOLD_S, LEAD_UP_S, checked_seconds
from regrasp.recovery.task_summary import TaskSummary, summarise_task
from regrasp.store import annotations
from regrasp.store.annotations import EVENTS, RECORDED, SIGNALS, Labels, Provenance
from regrasp.store.errors import StoreError
from regrasp.store.store import Change, Store


@dataclass(frozen=True)
class AnnotateResult:
    """Attributes:
    versions: The new version of each set that changed.
    tasks: For each task, its grippers, its phases and the share of its episodes that follow them exactly.
    skipped: Why an episode has no signals or phases. It still has its recorded events.
    """

    episodes: int
    takeovers: int
    versions: Mapping[str, int]
    tasks: Sequence[TaskSummary]
    skipped: Mapping[str, str]

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def annotate(
    *,
    where: str | None = None,
    phase_names: Mapping[int, str] | None = None,
    refit: bool = False,
    lead_up_s: float = LEAD_UP_S,
    hold_s: float = HOLD_S,
    report: FilePath | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> AnnotateResult:
    """Write the next versions of the sets `signals` and `events`. No picture is decoded.

    Args:
        where: Only the tasks that have a matching episode. A task is always annotated whole.
        phase_names: Terms of the vocabulary's `phase`, by number, for the one task that is selected.
        refit: Learn the phases of named tasks anew, which drops their names.
        hold_s: How long the policy must go on alone for a recovery to have held.
        report: Where to write an HTML page that shows each phase's frames.
    """
    settings = checked_seconds("--lead-up", lead_up_s), checked_seconds("--hold", hold_s)
    if report is not None:
        from regrasp.reports.check_report import refuse_unwritable

        refuse_unwritable(os.fspath(report), "")
    opened = Store.open(store)
    snapshot = opened.snapshot()
    table = EpisodeTable.read(snapshot)
    if not (wanted := set(table.ids if where is None else EpisodeTable.read(snapshot, where).ids)):
        raise StoreError(
            f"{opened.location}: {f'no episode matches {where!r}' if where else 'holds no episodes'}. See `regrasp ls`."
        )
    with Pool(workers_for(len(wanted), workers)) as pool:
        finder = PhaseFinder(snapshot, table, pool, progress)
        tasks = finder.tasks(wanted, refit=refit)
        tasks = [with_phase_names(tasks, phase_names, snapshot)] if phase_names else tasks
        measured = finder.measure(tasks, {episode: () for task in tasks for episode in task.ids})
    happenings = read_happenings(snapshot, [episode for task in tasks for episode in task.ids])
    outcomes, durations = table.values("outcome"), table.values("duration_s")
    events: Labels = {}
    for task in tasks:
        for episode in task.ids:
            row, phases = table.row_of[episode], measured[episode].phases if episode in measured else ()
            own = event_labels(
                episode, happenings.get(episode, Happenings()), phases, task, durations[row], outcomes[row], *settings
            )
            events[episode] = annotations.merged([], list(own))
    signals = {episode: own for task in tasks for episode, own in signal_labels(task, measured, table, outcomes)}
    versions: dict[str, int | None] = {}

    def prepare(change: Change) -> None:
        change.base.refuse_if_purged_since(snapshot)
        for task in tasks if phase_names or refit else ():
            if task.script:
                task.save(change)
        recorded = snapshot.state.versions.get(f"{annotations.KIND}/{RECORDED}")
        inputs = [f"commit {snapshot.commit}", *([f"{RECORDED}@{recorded}"] if recorded else [])]
        provenance = Provenance(
            f"regrasp annotate {__version__}", "rule", inputs, "lead-up {:g} s, hold {:g} s".format(*settings)
        )
        for name, labels in ((SIGNALS, signals), (EVENTS, events)):
            versions[name] = annotations.write_version(change, name, labels, provenance)

    opened.commit("annotate", prepare)
    summaries = [summarise_task(task, measured) for task in tasks]
    if report is not None:
        from regrasp.reports.phases_report import write_phases

        shown = [
            (row, {e: measured[e].phases for e in task.ids if e in measured})
            for row, task in zip(summaries, tasks, strict=True)
        ]
        write_phases(snapshot, shown, os.fspath(report))
    takeovers = sum(len(own.takeovers) for own in happenings.values())
    return AnnotateResult(len(events), takeovers, {k: v for k, v in versions.items() if v}, summaries, finder.skipped)


def read_rewards(episode: EpisodeName, recipe: Terms = "sparse", *, store: StorePath = None) -> FrameRewards:
    """A reward and an end for each of an episode's frames, from its annotations as they now are."""
    terms, snapshot = RewardRecipe.parse(recipe), snapshot_of(store)
    [episode_id] = select(snapshot, [episode])
    table = EpisodeTable.read(snapshot, f"id = '{episode_id}'")
    try:
        times_s = np.maximum.accumulate(stored_refs(snapshot, [episode_id])[episode_id].load().lead.times_s)
    finally:
        clear_caches()
    return frame_rewards(read_stories(snapshot, table, terms)[episode_id].on(times_s), times_s, terms)

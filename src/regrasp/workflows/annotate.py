"""`regrasp annotate`: signals, events and labels from examples for each episode, and rewards from them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import EpisodeName, FilePath, StorePath, select, snapshot_of, workers_for
from regrasp.catalog.recorded import Happenings, read_happenings
from regrasp.engine.caches import clear_caches
from regrasp.engine.pool import Pool
from regrasp.ingestion.inputs import cite_file
from regrasp.model.progress import Progress, no_progress
from regrasp.proposals.marks import accepted, named_groups, read_examples, save_marks
from regrasp.proposals.proposing import Proposer, TaskProposals
from regrasp.recovery.events import event_labels, signal_labels
from regrasp.recovery.phasing import MeasuredPhases, PhaseFinder, with_phase_names
from regrasp.recovery.rewards import FrameRewards, RewardRecipe, Terms, frame_rewards
from regrasp.recovery.stored_events import read_events
from regrasp.recovery.takeovers import HOLD_S, LEAD_UP_S, checked_seconds
from regrasp.recovery.task_summary import TaskSummary, shown_phases, summarise_task
from regrasp.store import annotations
from regrasp.store.annotations import EVENTS, PROPOSALS, RECORDED, SIGNALS, Label, Labels, Provenance, default_author
from regrasp.store.episodes import stored_refs
from regrasp.store.store import Change, Snapshot, Store


@dataclass(frozen=True)
class AnnotateResult:
    """Attributes:
    versions: The new version of each set that changed.
    tasks: For each task, its grippers, its phases and the share of its episodes that follow them exactly.
    proposals: Where the labels stand in each task that has examples.
    skipped: Why an episode has no signals or phases. It still has its recorded events.
    """

    episodes: int
    takeovers: int
    versions: Mapping[str, int]
    tasks: Sequence[TaskSummary]
    skipped: Mapping[str, str]
    proposals: Sequence[TaskProposals] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def annotate(
    *,
    where: str | None = None,
    marks: Iterable[Label] = (),
    examples: FilePath | None = None,
    accept: Sequence[EpisodeName] = (),
    pictures: bool | None = None,
    outcomes: bool | None = None,
    phase_names: Mapping[int, str] | None = None,
    group_names: Mapping[str, str] | None = None,
    author: str | None = None,
    refit: bool = False,
    lead_up_s: float = LEAD_UP_S,
    hold_s: float = HOLD_S,
    report: FilePath | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> AnnotateResult:
    """Write the next versions of the sets `signals` and `events`, and of `proposals` where tasks have examples.

    Args:
        where: Only the tasks that have a matching episode. A task is always annotated whole.
        marks, examples: A person's spans with a `phase`, or a sheet of them. They are saved first, under `author`.
        accept: Episodes whose proposed phases are right, and become that person's own.
        pictures: Use the pictures too, which needs the extra `learn`. A task remembers this and `outcomes`.
        outcomes: Propose outcomes and failure modes from those that are known, and group what stays unexplained.
        phase_names: Names for the recurring phases, by number, for the one task that is selected.
        group_names: A failure mode or a takeover's reason for each of these groups.
        refit: Learn the phases of named tasks anew, which drops their names.
        hold_s: How long the policy must go on alone for a recovery to have held.
        report: Where to write an HTML page that shows each phase's frames.
    """
    settings = checked_seconds("--lead-up", lead_up_s), checked_seconds("--hold", hold_s)
    if report is not None:
        from regrasp.reports.check_report import refuse_unwritable

        refuse_unwritable(os.fspath(report), "")
    opened = Store.open(store)
    snapshot, table, selected = _selection(opened, where)
    by_person = [*marks, *accepted(snapshot, selected, [*map(str, accept)])]
    by_person += read_examples(snapshot, examples) if examples is not None else []
    marked: dict[str, int] = {}
    if by_person := [*by_person, *(named_groups(snapshot, table, group_names) if group_names else ())]:
        person = Provenance(author or default_author(), inputs=[] if examples is None else [cite_file(examples)])
        marked = opened.apply("label", lambda change: save_marks(change, selected, by_person, person))
        snapshot, table, selected = _selection(opened, where)
    with Pool(workers_for(len(selected), workers)) as pool:
        finder = PhaseFinder(snapshot, table, pool, progress)
        tasks = finder.tasks(set(selected.ids), refit=refit)
        tasks = [with_phase_names(tasks, phase_names, opened)] if phase_names else tasks
        ids = [episode for task in tasks for episode in task.ids]
        happenings, proposer = read_happenings(snapshot, ids), Proposer(snapshot, table, tasks)
        asked = {key: wish for key, wish in (("pictures", pictures), ("outcomes", outcomes)) if wish is not None}
        proposer.run(asked, happenings, pool, progress)
        measured = finder.measure(tasks, dict.fromkeys(ids, ()))
    ends, durations = table.values("outcome"), table.values("duration_s")
    events: Labels = {}
    for task in tasks:
        for episode in task.ids:
            row, found = table.row_of[episode], measured.get(episode, MeasuredPhases((), {}, ()))
            recorded, named = happenings.get(episode, Happenings()), proposer.phases.get(episode)
            own = event_labels(episode, recorded, found, task, durations[row], ends[row], *settings, named)
            events[episode] = annotations.merged([], list(own))
    signals = {episode: own for task in tasks for episode, own in signal_labels(task, measured, table, ends)}

    def prepare(change: Change) -> dict[str, int | None]:
        for task in tasks if phase_names or refit else ():
            if task.script:
                task.save(change)
        recorded = snapshot.state.versions.get(f"{annotations.KIND}/{RECORDED}")
        inputs = [f"commit {snapshot.commit}", *([f"{RECORDED}@{recorded}"] if recorded else [])]
        provenance = Provenance(
            f"regrasp annotate {__version__}", "rule", inputs, "lead-up {:g} s, hold {:g} s".format(*settings)
        )
        return {
            SIGNALS: annotations.write_version(change, SIGNALS, signals, provenance),
            EVENTS: annotations.write_version(change, EVENTS, events, provenance),
            PROPOSALS: proposer.save(change),
        }

    versions = opened.apply("annotate", prepare, since=snapshot)
    summaries = [summarise_task(task, measured) for task in tasks]
    if report is not None:
        from regrasp.reports.phases_report import write_phases

        shown = [shown_phases(row, task, measured, proposer.phases) for row, task in zip(summaries, tasks, strict=True)]
        write_phases(snapshot, shown, os.fspath(report))
    takeovers = sum(len(own.takeovers) for own in happenings.values())
    written = marked | {name: number for name, number in versions.items() if number}
    skipped = finder.skipped | proposer.skipped
    return AnnotateResult(len(events), takeovers, written, summaries, skipped, proposer.summaries(opened.snapshot()))


def _selection(store: Store, where: str | None) -> tuple[Snapshot, EpisodeTable, EpisodeTable]:
    """The store as it now is, all its episodes, and those that match."""
    snapshot = store.snapshot()
    selected = EpisodeTable.read_some(snapshot, where)
    return snapshot, selected if where is None else EpisodeTable.read(snapshot), selected


def read_rewards(episode: EpisodeName, recipe: Terms = "sparse", *, store: StorePath = None) -> FrameRewards:
    """A reward and an end for each of an episode's frames, from its annotations as they now are."""
    terms, snapshot = RewardRecipe.parse(recipe), snapshot_of(store)
    [episode_id] = select(snapshot, [episode])
    table = EpisodeTable.read(snapshot, f"id = '{episode_id}'")
    try:
        times_s = np.maximum.accumulate(stored_refs(snapshot, [episode_id])[episode_id].load().lead.times_s)
    finally:
        clear_caches()
    return frame_rewards(read_events(snapshot, table, terms)[episode_id].on(times_s), times_s, terms)

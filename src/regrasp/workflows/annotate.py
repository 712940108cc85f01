"""`regrasp annotate`: signals and events for each episode, and rewards from them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import EpisodeName, FilePath, StorePath, select, snapshot_of, workers_for
from regrasp.catalog.recorded import TAKEOVER, Happenings, read_happenings
from regrasp.engine.caches import clear_caches
from regrasp.engine.pool import Pool
from regrasp.formats.control import MODE, PHASE, REASON, SAFETY_STOP
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import some_of
from regrasp.recovery.phases import IDLE, Phase, phase_before
from regrasp.recovery.phasing import Measured, Phaser, Task, phase_table, stored_refs
from regrasp.recovery.rewards import FrameRewards, RewardRecipe, Terms, frame_rewards
from regrasp.recovery.stories import read_stories
from regrasp.recovery.takeovers import HOLD_S, LEAD_UP_S, checked_seconds, follow_takeovers
from regrasp.store import annotations
from regrasp.store.annotations import EVENTS, RECORDED, SIGNALS, Label, Labels, Provenance
from regrasp.store.errors import StoreError
from regrasp.store.store import Change, Snapshot, Store
from regrasp.store.vocabulary import read_vocabulary

_FEWEST_FOR_PERCENTILE = 2
_NEARLY_COMPLETE = 0.75  # A last move may be habit, such as closing the empty hand.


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
    tasks: Sequence[Mapping[str, Any]]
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
    facts = EpisodeTable.read(snapshot)
    if not (wanted := set(facts.ids if where is None else EpisodeTable.read(snapshot, where).ids)):
        raise StoreError(
            f"{opened.location}: {f'no episode matches {where!r}' if where else 'holds no episodes'}. See `regrasp ls`."
        )
    with Pool(workers_for(len(wanted), workers)) as pool:
        phaser = Phaser(snapshot, facts, pool, progress)
        tasks = phaser.tasks(wanted, refit=refit)
        tasks = [_named(tasks, phase_names, snapshot)] if phase_names else tasks
        measured = phaser.measure(tasks, {episode: () for task in tasks for episode in task.ids})
    happenings = read_happenings(snapshot, [episode for task in tasks for episode in task.ids])
    outcomes, durations = facts.values("outcome"), facts.values("duration_s")
    events: Labels = {}
    for task in tasks:
        for episode in task.ids:
            row, phases = facts.row_of[episode], measured[episode].phases if episode in measured else ()
            own = _events(
                episode, happenings.get(episode, Happenings()), phases, task, durations[row], outcomes[row], settings
            )
            events[episode] = annotations.merged([], list(own))
    signals = {episode: own for task in tasks for episode, own in _signals(task, measured, facts, outcomes)}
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
    summaries = [_summary(task, measured) for task in tasks]
    if report is not None:
        from regrasp.reports.phases_report import write_phases

        shown = [
            (row, {e: measured[e].phases for e in task.ids if e in measured})
            for row, task in zip(summaries, tasks, strict=True)
        ]
        write_phases(snapshot, shown, os.fspath(report))
    takeovers = sum(len(own.takeovers) for own in happenings.values())
    return AnnotateResult(len(events), takeovers, {k: v for k, v in versions.items() if v}, summaries, phaser.skipped)


def read_rewards(episode: EpisodeName, recipe: Terms = "sparse", *, store: StorePath = None) -> FrameRewards:
    """A reward and an end for each of an episode's frames, from its annotations as they now are."""
    terms, snapshot = RewardRecipe.parse(recipe), snapshot_of(store)
    [episode_id] = select(snapshot, [episode])
    facts = EpisodeTable.read(snapshot, f"id = '{episode_id}'")
    try:
        times_s = np.maximum.accumulate(stored_refs(snapshot, [episode_id])[episode_id].load().lead.times_s)
    finally:
        clear_caches()
    return frame_rewards(read_stories(snapshot, facts, terms)[episode_id].on(times_s), times_s, terms)


def _named(tasks: Sequence[Task], names: Mapping[int, str], snapshot: Snapshot) -> Task:
    if len(tasks) > 1:
        raise RegraspError(
            f"--name is for one task on one robot, and {len(tasks)} are selected: "
            f"{some_of(repr(task.task) for task in tasks)}. Choose with --where."
        )
    task, vocabulary = tasks[0], read_vocabulary(snapshot)
    count = task.script.count if task.script and not task.is_play else 0
    for number in (number for number in names if not 1 <= number <= count):
        raise RegraspError(f"--name {number}: {task.task!r} has {count} phases. `regrasp annotate` lists them.")
    return replace(
        task, names={**task.names, **{number: vocabulary.accept(PHASE, name) for number, name in names.items()}}
    )


def _signals(
    task: Task, measured: Mapping[str, Measured], facts: EpisodeTable, outcomes: Sequence[str | None]
) -> Iterator[tuple[str, list[Label]]]:
    """An attempt that failed or stopped early is short without being fast, so it has no speed percentile."""
    values = {episode: dict(measured[episode].signals) for episode in task.ids if episode in measured}
    finished = {}
    for episode, own in values.items():
        outcome = outcomes[facts.row_of[episode]]
        own |= {"completion": 1.0} if outcome == "success" else {}
        if outcome in ("failure", "partial") and "completion" in own and task.script:
            moves = len(task.script.tokens)  # Succeeding is one more step, which it did not take.
            own["completion"] = round(own["completion"] * moves / (moves + 1), 5)
        if own.get("active_s") and own.get("completion", 1) >= _NEARLY_COMPLETE and outcome in ("success", None):
            finished[episode] = own["active_s"]
    ordered = np.sort(list(finished.values()))
    for episode, active_s in finished.items() if len(finished) >= _FEWEST_FOR_PERCENTILE else ():
        rank = (np.searchsorted(ordered, active_s) + np.searchsorted(ordered, active_s, "right")) / 2
        values[episode]["speed_percentile"] = round(float(100 - 100 * rank / len(ordered)), 1)
    return ((episode, [Label(episode, own)] if own else []) for episode, own in values.items())


def _events(
    episode: str,
    recorded: Happenings,
    phases: Sequence[Phase],
    task: Task,
    duration_s: float,
    outcome: str | None,
    settings: tuple[float, float],
) -> Iterator[Label]:
    if phases and task.script:
        yield Label(episode, {"phases": task.script.count})
    for phase in phases:
        name = "idle" if phase.number == IDLE else task.names.get(phase.number)
        values = {"phase_number": phase.number, PHASE: name, "retry": phase.is_retry or None}
        yield Label(episode, values, phase.start_s, phase.end_s)
    for kind, spans in (
        (SAFETY_STOP, recorded.safety_stops),
        (MODE, recorded.modes),
        ("recorded_phase", recorded.phases),
    ):
        yield from (Label(episode, {kind: span.name}, span.start_s, span.end_s) for span in spans)
    takeovers = follow_takeovers(recorded.takeovers, duration_s, outcome, *settings)
    for number, one in enumerate(takeovers, 1):
        values = {
            TAKEOVER: number,
            REASON: one.reason,
            "takeover_phase": phase_before(phases, one.start_s),
            "handed_back": one.handed_back,
            "recovery_held": one.held,
        }
        yield Label(episode, values, one.start_s, one.end_s)
        if one.lead_up_s < one.start_s:
            yield Label(episode, {"lead_up": number}, one.lead_up_s, one.start_s)
        until_s = min(one.end_s + settings[1], takeovers[number].start_s if number < len(takeovers) else duration_s)
        if one.handed_back and until_s > one.end_s:
            yield Label(episode, {"hand_back": number}, one.end_s, until_s)


def _summary(task: Task, measured: Mapping[str, Measured]) -> dict[str, Any]:
    grippers, phases = task.script.body.grippers if task.script else (), phase_table(task, measured)
    return {
        "task": task.task,
        "embodiment": task.embodiment,
        "play": task.is_play,
        "episodes": len(task.ids),
        "example": task.ids[0],
        "grippers": [{"name": one.name, "channels": one.keys, "inferred": one.is_inferred} for one in grippers],
        "agreement": task.script.agreement if task.script and phases else None,
        "phases": phases,
    }

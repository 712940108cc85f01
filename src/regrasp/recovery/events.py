"""The labels that `regrasp annotate` writes: each episode's signals, and its phases and takeovers as spans.

Spans in the set `events`:
    takeover, takeover_reason, takeover_phase, handed_back, recovery_held: A takeover. The first is its number.
    lead_up, hand_back: The policy's `--lead-up` before it, and its `--hold` after.
    safety_stop, control_mode, recorded_phase: As they were recorded.
    phase_number, phase, retry: A phase that was found. Number 0 is idle time at either end.
    grasp, release: A gripper closes on something, or lets it go. The value is its arm, such as `left`.

The set `scores` is for models, and `annotate` leaves it alone. It has `rank` for an episode, `stage_completion` for a
span, and `progress` from 0 to 1 for a frame or at a span's end. A model of your own can write it with `add_labels(...,
into="scores", kind="model")`.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.phases import EpisodePhases
from regrasp.catalog.recorded import TAKEOVER, Happenings
from regrasp.formats.control import MODE, PHASE, REASON, SAFETY_STOP
from regrasp.recovery.columns import GRASP, IDLE_PHASE, RECORDED_PHASE, RELEASE
from regrasp.recovery.phases import IDLE, Phase, phase_before
from regrasp.recovery.phasing import MeasuredPhases, Task
from regrasp.recovery.takeovers import follow_takeovers
from regrasp.store.annotations import Label

_FEWEST_FOR_PERCENTILE = 2
_NEARLY_COMPLETE = 0.75  # A last move may be habit, such as closing the empty hand.


def signal_labels(
    task: Task, measured: Mapping[str, MeasuredPhases], table: EpisodeTable, outcomes: Sequence[str | None]
) -> Iterator[tuple[str, list[Label]]]:
    """An attempt that failed or stopped early is short without being fast, so it has no speed percentile."""
    values = {episode: dict(measured[episode].signals) for episode in task.ids if episode in measured}
    finished = {}
    for episode, own in values.items():
        outcome = outcomes[table.row_of[episode]]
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


def event_labels(
    episode: str,
    recorded: Happenings,
    measured: MeasuredPhases,
    task: Task,
    duration_s: float,
    outcome: str | None,
    lead_up_s: float,
    hold_s: float,
    named: EpisodePhases | None,
) -> Iterator[Label]:
    """Phases that are `named` by examples take the place of those that recur, and have a set of their own."""
    phases = measured.phases
    if named:
        phases = [Phase(span.number, span.start_s, span.end_s) for span in named.spans]
    elif phases and task.script:
        yield Label(episode, {"phases": task.script.count})
    for phase in () if named else phases:
        name = IDLE_PHASE if phase.number == IDLE else task.names.get(phase.number)
        values = {"phase_number": phase.number, PHASE: name, "retry": phase.is_retry or None}
        yield Label(episode, values, phase.start_s, phase.end_s)
    for kind, spans in (
        (SAFETY_STOP, recorded.safety_stops),
        (MODE, recorded.modes),
        (RECORDED_PHASE, recorded.phases),
        (GRASP, measured.grasps),
        (RELEASE, measured.releases),
    ):
        yield from (Label(episode, {kind: span.name}, span.start_s, span.end_s) for span in spans)
    takeovers = follow_takeovers(recorded.takeovers, duration_s, outcome, lead_up_s, hold_s)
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
        until_s = min(one.end_s + hold_s, takeovers[number].start_s if number < len(takeovers) else duration_s)
        if one.handed_back and until_s > one.end_s:
            yield Label(episode, {"hand_back": number}, one.end_s, until_s)

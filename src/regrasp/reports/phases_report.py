"""The frames of each task's phases, for the person who names them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.recovery.phases import IDLE, Phase
from regrasp.recovery.task_summary import PhaseSummary, TaskSummary
from regrasp.reports.moments import frames_at
from regrasp.reports.pages import write_page
from regrasp.store.episode_titles import titles_of
from regrasp.store.store import Snapshot

_MOST_TASKS, _MOST_PHASES, _EPISODES_EACH, _MOST_TIMELINES = 20, 15, 5, 40


@dataclass(frozen=True)
class _TaskPage:
    """`middles` has the time of each phase's middle, by episode and then by the phase's number."""

    task: str
    episodes: int
    phases: list[PhaseSummary]
    middles: dict[str, dict[int, float]]
    timelines: dict[str, Sequence[Phase]]
    longest_s: float


def write_phases(
    snapshot: Snapshot, tasks: Sequence[tuple[TaskSummary, Mapping[str, Sequence[Phase]]]], location: str
) -> None:
    """Each task's summary comes with its episodes' phases."""
    shown = []
    for summary, episodes in [task for task in tasks if task[0]["phases"] and any(task[1].values())][:_MOST_TASKS]:
        ids = sorted(episode for episode, phases in episodes.items() if phases)
        middles = {
            episode: {
                phase.number: (phase.start_s + phase.end_s) / 2 for phase in episodes[episode] if phase.number != IDLE
            }
            for episode in ids[:_EPISODES_EACH]
        }
        timelines = {episode: episodes[episode] for episode in ids[:_MOST_TIMELINES]}
        longest_s = max(phases[-1].end_s for phases in timelines.values())
        shown.append(
            _TaskPage(
                summary["task"], summary["episodes"], summary["phases"][:_MOST_PHASES], middles, timelines, longest_s
            )
        )
    moments = (
        (episode, time_s)
        for task in shown
        for episode, own in task.middles.items()
        for number, time_s in own.items()
        if number <= _MOST_PHASES
    )
    write_page(
        location,
        "phases.html",
        snapshot.location,
        tasks=shown,
        titles=titles_of(snapshot, [episode for task in shown for episode in task.timelines]),
        frames=frames_at(snapshot, moments),
        left_out=len(tasks) - len(shown),
    )

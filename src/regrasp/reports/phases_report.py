"""The frames of each task's phases, for the person who names them."""

from collections.abc import Mapping, Sequence

from regrasp.recovery.phases import IDLE, Phase
from regrasp.recovery.task_summary import TaskSummary
from regrasp.reports.moments import frames_at
from regrasp.reports.pages import write_page
from regrasp.store.store import Snapshot

_MOST_TASKS, _MOST_PHASES, _EPISODES_EACH, _MOST_TIMELINES = 20, 15, 5, 40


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
            {
                **summary,
                "phases": summary["phases"][:_MOST_PHASES],
                "middles": middles,
                "timelines": timelines,
                "longest_s": longest_s,
            }
        )
    moments = (
        (episode, time_s)
        for task in shown
        for episode, own in task["middles"].items()
        for number, time_s in own.items()
        if number <= _MOST_PHASES
    )
    write_page(
        location,
        "phases.html",
        snapshot.location,
        tasks=shown,
        frames=frames_at(snapshot, moments),
        left_out=len(tasks) - len(shown),
    )

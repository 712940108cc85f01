"""Interventions as one HTML file that needs nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any

from regrasp.reports.evidence import Frame, Strip
from regrasp.reports.interventions_text import FIGURES, SHARES, Row, change_text, estimate_text, phase_text
from regrasp.reports.moments import frames_at
from regrasp.reports.pages import write_page
from regrasp.store.store import Snapshot

_MOST_TASKS, _MOST_GROUPS, _MOST_PICTURED = 50, 30, 60


def write_interventions(snapshot: Snapshot, found: Row, location: str) -> None:
    names = list(dict.fromkeys(row["task"] for row in found["policies"]))
    each = max(_MOST_PICTURED // max(len(names[:_MOST_TASKS]), 1), 1)
    tasks = [
        {
            "name": name,
            **{
                key: [row for row in found[key] if row["task"] == name] for key in ("policies", "comparisons", "groups")
            },
        }
        for name in names[:_MOST_TASKS]
    ]
    examples = (one for task in tasks for group in task["groups"][:each] for one in group["examples"])
    frames = frames_at(snapshot, ((one["episode"], one["time_s"]) for one in examples))
    for task in tasks:
        task["figures"] = [_figure(key, task["policies"]) for key in FIGURES]
        task["more_groups"] = max(len(task["groups"]) - _MOST_GROUPS, 0)
        highest = max((one["per_episode"] or 0 for group in task["groups"] for one in group["rounds"]), default=0)
        task["groups"] = [_group(group, frames, highest or 1) for group in task["groups"][:_MOST_GROUPS]]
    write_page(
        location, "interventions.html", snapshot.location, found=found, tasks=tasks, more_tasks=len(names) - len(tasks)
    )


def _figure(key: str, rounds: Sequence[Row]) -> dict[str, Any]:
    """Each round's value and interval, in percent of the axis."""
    ends = [(row[key]["interval"] or [row[key]["value"] or 0])[-1] for row in rounds]
    top = 1 if key in SHARES else max(ends) or 1
    marks = []
    for row in rounds:
        value = row[key]["value"]
        places = (
            None
            if value is None
            else [round(100 * x / top, 2) for x in (value, *(row[key]["interval"] or [value] * 2))]
        )
        marks.append({"policy": row["policy"], "text": estimate_text(key, row), "places": places})
    return {"title": FIGURES[key], "marks": marks}


def _group(group: Row, frames: Mapping[tuple[str, float], str], highest: float) -> dict[str, Any]:
    shown = [
        Frame(jpeg, f"{one['episode'][:13]} at {one['time_s']:.1f} s", False)
        for one in group["examples"]
        if (jpeg := frames.get((one["episode"], one["time_s"])))
    ]
    caption = f"Just before takeovers from {group['examples'][0]['policy']}, the most typical first"
    return {
        "phase": phase_text(group),
        "reason": (group["reason"] or "no reason given").replace("_", " "),
        "change": change_text(group),
        "tone": {"shrank": "pass", "gone": "pass", "grew": "reject", "appeared": "reject"}.get(group["change"], "info"),
        "rounds": [{**one, "width": round(100 * (one["per_episode"] or 0) / highest, 2)} for one in group["rounds"]],
        "strip": Strip(caption, shown) if shown else None,
    }

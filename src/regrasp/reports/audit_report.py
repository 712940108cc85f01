"""An audit as one HTML file that needs nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np

from regrasp.audits.audit import Audit
from regrasp.audits.budget import AXIS_WORDS
from regrasp.audits.diversity import covering
from regrasp.audits.workspaces import Workspace
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.model.wording import count_of
from regrasp.reports.audit_sections import advice, budget_rows, headline, sections, workspace_text, workspace_title
from regrasp.reports.evidence import Strip
from regrasp.reports.moments import Moment, frames_at, strip_of
from regrasp.reports.pages import write_page
from regrasp.reports.plots import Plot, Series, line_plot
from regrasp.reports.review_links import review_app
from regrasp.store.store import Snapshot

_MOST_SCENES, _FRAMES_EACH = 16, 5
_MOST_ROWS, _OPEN_ROWS = 500, 12
_MOST_GRIDS = 4
_GAP_ENDS, _ACROSS = "The attempts on either side of each gap", "Attempts from the left of the picture to its right"
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _WorkspaceCard:
    title: str
    text: str
    plot: Plot | None
    strip: Strip | None


def write_audit(audit: Audit, snapshot: Snapshot, table: EpisodeTable, location: str) -> None:
    scenes, grasps = _scene_moments(table), [_grasp_moments(one) for one in audit.workspaces]
    frames = frames_at(snapshot, chain(*scenes.values(), *grasps))
    cards = [
        _WorkspaceCard(
            workspace_title(one),
            workspace_text(one),
            _workspace_plot(one) if names else None,
            strip_of(_GAP_ENDS if one.gaps else _ACROSS, names, frames) if names else None,
        )
        for one, names in zip(audit.workspaces, grasps, strict=True)
    ]
    write_page(
        location,
        "audit.html",
        audit.source,
        audit=audit,
        headline=headline(audit),
        advice=advice(audit),
        sections=list(sections(audit)),
        axes=AXIS_WORDS,
        budget_rows=budget_rows(audit),
        workspaces=cards,
        scenes=[strip_of(title, names, frames) for title, names in scenes.items() if names.keys() & frames.keys()],
        grids=[grid for grid in audit.diversity.cells if grid.empty][:_MOST_GRIDS],
        plots=_plots(audit),
        review=review_app(audit.source),
        most_rows=_MOST_ROWS,
        open_rows=_OPEN_ROWS,
    )


def _scene_moments(table: EpisodeTable) -> dict[str, dict[Moment, str]]:
    """For the commonest scenes, the starts of episodes from all through each."""
    key, counted = table.best_key("scene"), covering(table, "scene", ~table.equals("verdict", "reject"))
    counts, codes = table.groups(key).counts(counted), np.where(counted, table.codes(key), -1)
    mark = ", inferred" if key != "scene" else ""
    return {
        f"{table.groups(key).names[code]}{mark}: {count_of(int(counts[code]), 'episode')}": {
            (table.ids[row], 0.0): table.name_of(row) for row in _spread(np.flatnonzero(codes == code).tolist())
        }
        for code in np.argsort(-counts, kind="stable")[:_MOST_SCENES]
        if counts[code]
    }


def _grasp_moments(one: Workspace) -> dict[Moment, str]:
    shown = [end for gap in one.gaps for end in gap.between] or _spread(sorted(one.attempts, key=lambda x: x.grasp))
    return {(attempt.episode, attempt.grasp_s): attempt.name for attempt in shown}


def _spread(items: Sequence[_Item]) -> list[_Item]:
    return [items[n] for n in np.linspace(0, len(items) - 1, min(_FRAMES_EACH, len(items))).astype(int)]


def _workspace_plot(one: Workspace) -> Plot:
    starts, grasps = np.array([[attempt.start, attempt.grasp] for attempt in one.attempts]).transpose(1, 2, 0)
    series = [Series("start", starts[0], starts[1], "context dots")]
    series += [Series("grasp" if one.has_grasps else "furthest reach", grasps[0], grasps[1], "focus dots")]
    turn = np.linspace(0, 2 * np.pi, 48)
    for gap in one.gaps:
        (x, y), (across, up) = gap.centre, gap.radii
        series.append(Series("gap", x + across * np.cos(turn), y + up * np.sin(turn), "compare"))
    return line_plot(f"{one.axes[0]} across, and {one.axes[1]} up", series, x_unit="", size=(520, 340))


def _plots(audit: Audit) -> dict[str, Plot]:
    plots, months = {}, audit.budget.months
    if len(months) > 2:
        x = np.arange(1, len(months) + 1)
        lines = [
            Series(label, x, np.array([getattr(row, key) for row in months], float), style)
            for label, key, style in (("that month", "drift", "focus"), ("so far", "drift_so_far", "compare"))
        ]
        caption = f"Percent of the episodes that are off the plan, by month from {months[0].month}"
        plots["budget"] = line_plot(caption, lines, levels={"limit": audit.plan.max_drift}, x_unit="")
    if gains := audit.results.gains:
        lines = [
            Series(row.place, np.array(row.episodes) / 1000, np.array(row.success) * 100, style)
            for row in gains
            for style in ["focus" if row.place == "hardware" else "compare"]
        ]
        plots["results"] = line_plot("Success in percent, by thousands of training episodes", lines, x_unit="k")
    if len(storage := audit.cost.storage) > 2:
        line = Series("", np.arange(1, len(storage) + 1), np.array([row.total_bytes / 1e9 for row in storage]))
        plots["cost"] = line_plot(f"Raw data in GB, by month of ingest from {storage[0].month}", [line], x_unit="")
    return plots

"""An audit as one HTML file that needs nothing else."""

from collections.abc import Sequence

import numpy as np

from regrasp.audits.audit import Audit
from regrasp.audits.plan import AXES
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.model.wording import count_of
from regrasp.reports.audit_sections import headline, sections
from regrasp.reports.evidence import Strip, StripFrame
from regrasp.reports.moments import frames_at
from regrasp.reports.pages import write_page
from regrasp.reports.plots import Plot, Series, line_plot
from regrasp.store.store import Snapshot

_MOST_SCENES, _FRAMES_EACH = 16, 5
_MOST_ROWS, _OPEN_ROWS = 500, 12
_MOST_GRIDS = 4


def scene_pictures(snapshot: Snapshot, table: EpisodeTable) -> list[Strip]:
    """For the commonest scenes, the first frames of episodes from all through each."""
    key = table.best_key("scene")
    counts, codes = table.groups(key).counts(), table.codes(key)
    shown = {}
    for code in np.argsort(-counts, kind="stable")[:_MOST_SCENES]:
        rows = np.flatnonzero(codes == code)
        shown[code] = rows[np.unique(np.linspace(0, len(rows) - 1, _FRAMES_EACH).astype(int))].tolist()
    frames = frames_at(snapshot, ((table.ids[row], 0.0) for rows in shown.values() for row in rows))
    mark = ", inferred" if key != "scene" else ""
    return [
        Strip(f"{table.groups(key).names[code]}{mark}: {count_of(int(counts[code]), 'episode')}", found)
        for code, rows in shown.items()
        if (
            found := [
                StripFrame(jpeg, table.ids[row][:13], False)
                for row in rows
                if (jpeg := frames.get((table.ids[row], 0.0)))
            ]
        )
    ]


def write_audit(audit: Audit, scenes: Sequence[Strip], location: str) -> None:
    grids = [grid for grid in audit.diversity.cells if grid.empty]
    write_page(
        location,
        "audit.html",
        audit.source,
        audit=audit,
        headline=headline(audit),
        sections=list(sections(audit)),
        axes=AXES,
        scenes=scenes,
        grids=grids[:_MOST_GRIDS],
        plots=_plots(audit),
        most_rows=_MOST_ROWS,
        open_rows=_OPEN_ROWS,
    )


def _plots(audit: Audit) -> dict[str, Plot]:
    plots, months = {}, audit.budget.months
    if len(months) > 2:
        x = np.arange(1, len(months) + 1)
        lines = [
            Series(label, x, np.array([getattr(row, key) for row in months], float), style)
            for label, key, style in (("that month", "drift", "focus"), ("so far", "drift_so_far", "compare"))
        ]
        caption = f"Drift from the plan in points, by month from {months[0].month}"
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

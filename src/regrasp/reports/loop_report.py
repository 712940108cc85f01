"""A loop as one page: its curves, its rounds, and the first and the newest policy on the same layouts."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from regrasp.recovery.estimates import Statistic
from regrasp.reports.figures import success_text
from regrasp.reports.interventions_text import statistic_text
from regrasp.reports.loop_state import LoopState, Round
from regrasp.reports.pages import write_page
from regrasp.reports.plots import Plot, Series, line_plot

COLUMNS = ("round", "new episodes", "made by", "takeovers an episode", "unaided", "released", "policy", "success alone")
_MOST_TASKS, _MOST_VIDEO_BYTES = 10, 10 << 20


class _Film(NamedTuple):
    mp4: str
    success: bool


class _Films(NamedTuple):
    round: int
    alone: str
    shown: list[_Film]


def round_rows(found: LoopState) -> list[dict[str, str]]:
    """A round's recordings tell of the policy before it. Figures of several tasks or policies are left to the page."""
    rows = []
    for one in found["rounds"]:
        makers = [row for row in found["policies"] if row["policy"] in one.get("policies", ())]
        helped = [
            statistic_text(key, Statistic(**makers[0][key])) if len(makers) == 1 else ""
            for key in ("takeovers_per_episode", "autonomous_success")
        ]
        cells = (
            one["round"],
            one.get("episodes", ""),
            ", ".join(map(str, one.get("policies", ()))),
            *helped,
            one.get("released", ""),
            one.get("run") or ("not trained yet" if one["status"] == "finished" else one["status"]),
            success_text(one["alone"]) if one.get("alone") else "",
        )
        rows.append(dict(zip(COLUMNS, map(str, cells), strict=True)))
    return rows


def shown_columns(rows: Sequence[Mapping[str, str]]) -> list[str]:
    return [name for name in COLUMNS if any(row[name] for row in rows)]


def newest_comparisons(found: LoopState) -> list[dict[str, Any]]:
    return list({row["task"]: row for row in found["comparisons"]}.values())[:_MOST_TASKS]


def write_loop_report(found: LoopState, folder: Path) -> None:
    rows, filmed = round_rows(found), [one for one in found["rounds"] if one.get("filmed_successes")]
    write_page(
        found["report"],
        "loop.html",
        str(folder),
        found=found,
        rows=rows,
        columns=shown_columns(rows),
        comparisons=newest_comparisons(found),
        judged=[one for one in found["rounds"] if one.get("alone")],
        plots=list(_plots(found)),
        films=[_films(one, folder) for one in (filmed[:1] + filmed[1:][-1:])],
    )


def _plots(found: LoopState) -> Iterator[Plot]:
    judged = [one for one in found["rounds"] if one.get("alone")]
    if len(judged) > 1:
        marks = [(one["round"], one["alone"]["rate"], *(one["alone"]["interval"] or ())) for one in judged]
        yield _banded("Success alone on fresh layouts, after each round", marks, {"": 0, "always": 1})
    for task in list(dict.fromkeys(row["task"] for row in found["policies"]))[:_MOST_TASKS]:
        rows = [row for row in found["policies"] if row["task"] == task]
        for key, title in (
            ("takeovers_per_episode", "Takeovers an episode"),
            ("autonomous_success", "Success with no takeover"),
        ):
            marks = [
                (n, row[key]["value"], *row[key]["interval"]) for n, row in enumerate(rows, 1) if row[key]["interval"]
            ]
            if len(marks) > 1:
                yield _banded(
                    f"{title}, from {rows[0]['policy']} to {rows[-1]['policy']}: {task[:100]}", marks, {"": 0}
                )
    if trained := [one for one in found["rounds"] if one.get("curve")]:
        lines = [Series("earlier rounds", *_losses(one), "context") for one in trained[:-1]]
        lines.append(Series("the newest round", *_losses(trained[-1])))
        yield line_plot("Loss of the actions, by training step", lines, x_unit="")


def _losses(one: Round) -> tuple[Any, Any]:
    return np.array([point["step"] for point in one["curve"]]), np.array([point["actions"] for point in one["curve"]])


def _banded(caption: str, marks: Sequence[Sequence[float | None]], levels: Mapping[str, float]) -> Plot:
    numbers, values, *ends = np.array(marks, float).T
    lines = [Series("", numbers, values), *(Series("95% interval", numbers, end, "context") for end in ends)]
    return line_plot(caption, lines, levels=levels, x_unit="", is_counted=True)


def _films(one: Round, folder: Path) -> _Films:
    paths = (
        folder / f"round-{one['round']}" / "videos" / f"{number}.mp4" for number in range(len(one["filmed_successes"]))
    )
    shown = [
        _Film(base64.b64encode(path.read_bytes()).decode(), success)
        for path, success in zip(paths, one["filmed_successes"], strict=True)
        if path.is_file() and path.stat().st_size <= _MOST_VIDEO_BYTES
    ]
    return _Films(one["round"], success_text(one["alone"]), shown)

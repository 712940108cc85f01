"""An audit as titled text and tables, for the terminal and the page alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from regrasp.audits.audit import Audit
from regrasp.audits.budget import Allocation, Budget
from regrasp.audits.calibration import CalibrationAudit
from regrasp.audits.cost import Cost, Pilot
from regrasp.audits.coverage import Coverage
from regrasp.audits.diversity import Diversity
from regrasp.audits.labellers import Labellers
from regrasp.audits.needs import FIRST_COLUMNS, LAST_COLUMNS, NextBatch, SheetRow
from regrasp.audits.operators import Operators
from regrasp.audits.plan import AXES
from regrasp.audits.results import RunResults
from regrasp.model.wording import count_of
from regrasp.reports.figures import duration, figure, percent, size_text, success_text


@dataclass(frozen=True)
class Table:
    """One that `is_detail` is left out of the terminal."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_detail: bool = False


Block = str | Table
Cell = str | int | None


def sections(audit: Audit) -> Iterator[tuple[str, str, list[Block]]]:
    """Each section's key in the JSON, its title and its blocks."""
    for key, title, blocks in (
        ("collect_next", "What to collect next", _collect_next(audit.collect_next)),
        ("budget", "Diversity budget", _budget(audit.budget)),
        ("diversity", "Conditions", _diversity(audit.diversity)),
        ("coverage", "Start poses and state space", _coverage(audit.coverage)),
        ("results", "Splits and runs", _results(audit.results)),
        ("operators", "Operators", _operators(audit.operators)),
        ("labellers", "Labellers", _labellers(audit.labellers)),
        ("calibration", "Calibration and clocks", _calibration(audit.calibration)),
        ("cost", "Cost, storage and simulation", _cost(audit.cost)),
        ("pilot", "As a pilot batch", _pilot(audit.pilot)),
    ):
        yield key, title, [block for block in blocks if not isinstance(block, Table) or block.rows]


def headline(audit: Audit) -> str:
    verdicts = ", ".join(f"{n:,} {name.replace('unknown', 'not checked')}" for name, n in audit.verdicts.items())
    where = f" where {audit.where}" if audit.where else ""
    return f"{count_of(audit.episodes, 'episode')}{where}, {duration(audit.hours)}: {verdicts}"


def sheet_columns(rows: Iterable[SheetRow]) -> list[str]:
    keys = dict.fromkeys(key for row in rows for key in row if key not in (*FIRST_COLUMNS, *LAST_COLUMNS))
    return [*FIRST_COLUMNS, *keys, *LAST_COLUMNS]


def _table(rows: Iterable[Mapping[str, Cell]], *, is_detail: bool = False) -> Table:
    """Columns that are empty in every row are left out."""
    cells = [{name: _cell(value) for name, value in row.items()} for row in rows]
    columns = [name for name in (cells[0] if cells else ()) if any(row[name] for row in cells)]
    return Table(columns, [[row[name] for name in columns] for row in cells], is_detail)


def _cell(value: Cell) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _collect_next(data: NextBatch) -> Iterator[Block]:
    price = f", at about {data.usd:,.0f} USD" if data.usd else ""
    yield f"The next {count_of(data.episodes, 'usable episode')}{price}:"
    yield _table(
        {
            "episodes": row["episodes"],
            "axis": str(row["axis"]).replace("_", " "),
            "task": row["task"],
            "condition": ", ".join(f"{k}: {v}" for k, v in row.items() if k not in (*FIRST_COLUMNS, *LAST_COLUMNS)),
            "why": row["why"],
        }
        for row in data.rows
    )


def _budget(data: Budget) -> Iterator[Block]:
    def row(name: str, shares: Mapping[str, float | None], actual: Allocation | None = None) -> dict[str, Cell]:
        cells = {axis.replace("_", " "): percent(shares[axis]) for axis in AXES}
        episodes, drift = (sum(actual.episodes.values()), actual.drift) if actual else (None, None)
        return {"": name, **cells, "episodes": episodes, "drift, points": figure(drift)}

    months = [row(one.month, one.actual, one) for one in data.months] if len(data.months) > 1 else []
    yield _table([row("plan", data.plan), row("actual", data.actual, data), *months])
    if data.unknown:
        yield f"Not credited, for want of a scene: {count_of(data.unknown, 'episode')}."
    if data.dated_by_ingest and len(data.months) > 1:
        yield f"Dated by their ingest, for want of a start time: {count_of(data.dated_by_ingest, 'episode')}."


def _diversity(data: Diversity) -> Iterator[Block]:
    yield _table(
        {
            "key": row.key + " (inferred)" * row.inferred,
            "values": row.values,
            "effective number": figure(row.effective, 1),
            "commonest": f"{next(iter(row.largest))} ({row.largest_share:.0%})",
        }
        for row in data.keys
        if row.episodes
    )
    yield _table(
        {
            "between": " and ".join(row.keys),
            "empty cells": f"{row.empty:,} of {row.cells:,}",
            "such as": "; ".join(map(" with ".join, row.examples[:2])),
        }
        for row in data.cells
        if row.empty
    )
    if missing := ", ".join(f"{key} ({count:,})" for key, count in data.not_recorded.items()):
        yield f"Episodes that do not record: {missing}."


def _coverage(data: Coverage) -> Iterator[Block]:
    if not data.robots:
        yield "Too few episodes have states that move."
        return
    yield f"From {count_of(data.sample, 'episode')}, on a grid over the three main directions of each robot's state."
    yield _table(
        {
            "robot": row.embodiment or "unknown",
            "cells visited": f"{row.visited} of {row.cells}",
            "added by play": row.added_by_play,
            "cells with a start": row.start_cells,
            "starts' share of a joint's range": percent(row.start_spread),
        }
        for row in data.robots
    )


def _results(data: RunResults) -> Iterator[Block]:
    yield _table(
        {
            "split": f"{row.name}@{row.version}",
            "by": ", ".join(row.by),
            "leaks": bool(row.leaks) or ("not known" if row.not_known else False),
        }
        for row in data.splits
    )
    if not data.scores:
        yield "No run with results is recorded. See `regrasp run record`."
    yield _table(
        {
            "run": row.run,
            "on": row.place,
            "trained on": row.training_episodes,
            "success": success_text(row.all),
            "seen": success_text(row.seen) if row.seen["trials"] else "",
            "unseen": success_text(row.unseen) if row.unseen["trials"] else "",
        }
        for row in reversed(data.scores)
    )
    yield _table(
        {"checkpoint": row.checkpoint[:19], "on": place, "success": success_text(found)}
        for row in data.across_places
        for place, found in row.places.items()
    )
    yield _table(
        {
            "on": row.place,
            "training episodes": " to ".join(f"{count:,}" for count in row.episodes),
            "success": " to ".join(map(percent, row.success)),
            "points per 1,000 episodes": f"{row.points_per_thousand:+.2f}",
            "95% interval": " to ".join(f"{end:+.2f}" for end in row.interval or ()),
        }
        for row in data.gains
    )


def _operators(data: Operators) -> Iterator[Block]:
    if not data.people:
        yield "No operator is recorded."
    elif not data.qualification_task:
        yield "Qualification is not judged: the plan names no qualification_task."
    yield _table(
        {
            "operator": row.operator,
            "episodes": row.episodes,
            "qualification": row.qualification,
            "usable": percent(row.usable_share),
            "success": percent(row.success_share),
            "length": figure(row.relative_length, 2, "x"),
            "force": figure(row.relative_force, 2, "x"),
            "peak force": figure(row.relative_peak_force, 2, "x"),
            "differs in": ", ".join(row.differs_in).replace("_", " "),
        }
        for row in data.people
    )
    if (found := data.sessions).count:
        noun = "inferred session" if found.key != "session" else "session"
        yield f"Over the cap of {found.cap_min:g} min: {found.over_cap:,} of {count_of(found.count, noun)}."
        yield _table(({**vars(row), "minutes": figure(row.minutes)} for row in found.longest), is_detail=True)
    yield _table(
        {
            "from a session's start to its end": row.operator or "everyone",
            "measure": row.measure,
            "change": f"{row.change:+.0%}",
            "sessions": row.sessions,
            "clear": row.clear,
        }
        for row in data.session_drift
    )
    yield _table(
        {
            "turnover": f"{row.left} to {row.came}",
            "rig": row.rig,
            "changes": ", ".join(f"{name.replace('_', ' ')} {change:+.0%}" for name, change in row.changes.items()),
            "clear": ", ".join(row.shifts) or "no",
        }
        for row in data.turnover
    )


def _labellers(data: Labellers) -> Iterator[Block]:
    if not data.pairs:
        yield "No episode has the same label from two authors. Give each a set of their own, with `label add --in`."
    yield _table(
        {**vars(row), "labellers": ", ".join(row.labellers), "agreement": percent(row.agreement)}
        | {"kappa": figure(row.kappa, 2)}
        for row in data.pairs
    )


def _calibration(data: CalibrationAudit) -> Iterator[Block]:
    yield _table(
        {
            "rig": row.rig or "unknown",
            "episodes": row.episodes,
            "last calibration": row.calibration,
            "days old at last use": figure(row.age_days),
            "too old": row.too_old,
            "none logged": row.none_logged,
            "changes logged": row.changes_logged,
            "hardware times": percent(row.hardware_timestamps),
        }
        for row in data.rigs
    )
    yield f"Changes seen by the gate: {len(data.changes_seen):,}. Changes logged: {data.changes_logged:,}."
    yield _table(
        {"seen": row.message, "rig": row.rig, "from": row.since[:13], "logged": row.logged} for row in data.changes_seen
    )


def _cost(data: Cost) -> Iterator[Block]:
    paid = f"{duration(data.recorded_hours)} of recording" + (
        f" and {duration(data.reset_hours)} of resets" if data.reset_hours else ""
    )
    yield f"{paid} cost {data.usd:,.0f} USD at {data.usd_per_hour:g} USD an hour."
    if data.usd_per_usable_hour is not None:
        yield f"{duration(data.usable_hours)} are usable, at {data.usd_per_usable_hour:,.0f} USD for each usable hour."
    if data.resets_unknown:
        yield f"Resets are not counted for {count_of(data.resets_unknown, 'episode')} with no start time."
    simulators = ", ".join(f"{name} {count:,}" for name, count in data.simulators.items())
    yield (
        f"Real: {data.real_episodes:,}. Not stated: {data.unstated_episodes:,}. "
        f"Simulated: {data.simulated_episodes:,} "
        f"({data.simulated_share:.0%}){f', by simulator {simulators}' if simulators else ''}."
    )
    yield _table(
        {"month": row.month, "raw data added": size_text(row.bytes), "in all": size_text(row.total_bytes)}
        for row in data.storage
    )


def _pilot(data: Pilot) -> Iterator[Block]:
    words: dict[str, tuple[str, str, Callable[[float | None], str]]] = {
        "checked_episodes": ("episodes checked", "at least", figure),
        "usable_share": ("usable", "at least", percent),
        "context_share": ("calibration, operator and scene logged", "at least", percent),
        "unlogged_changes": ("changes seen but not logged", "at most", figure),
        "usd_per_usable_hour": ("USD for a usable hour", "at most", figure),
    }
    yield f"Decision: {data.decision}. This judges the recording and its logging, not the diversity."
    yield _table(
        {
            "criterion": title,
            "found": shown(row.value),
            "needed": f"{bound} {shown(row.limit)}",
            "met": "cannot tell" if row.met is None else row.met,
        }
        for row in data.criteria
        for title, bound, shown in [words[row.name]]
    )

"""An audit as titled text and tables, for the terminal and the page alike."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from regrasp.audits.audit import Audit
from regrasp.audits.budget import AXIS_WORDS
from regrasp.audits.cost import Cost, Pilot
from regrasp.audits.coverage import Coverage
from regrasp.audits.labellers import Labellers
from regrasp.audits.needs import FIRST_COLUMNS, LAST_COLUMNS, NEW_PLACE, SheetRow
from regrasp.audits.operators import Operators
from regrasp.audits.plan import AXES
from regrasp.audits.results import RunResults
from regrasp.audits.workspaces import FEWEST_TO_JUDGE, Workspace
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
    """Each section's key in the JSON, its title and its blocks. Those with nothing to tell are left out."""
    is_logged = audit.calibration.none_logged < audit.episodes
    for key, title, blocks in (
        ("workspaces", "Where the attempts start and grasp", _workspaces(audit.workspaces)),
        ("budget", "Against the plan", _budget(audit) if audit.has_plan else ()),
        ("diversity", "Conditions", _diversity(audit)),
        ("coverage", "What play adds", _coverage(audit.coverage)),
        ("results", "Splits and runs", _results(audit.results)),
        ("operators", "Operators", _operators(audit.operators, audit.has_plan)),
        ("labellers", "Labellers", _labellers(audit.labellers)),
        ("calibration", "Calibration and clocks", _calibration(audit) if audit.has_plan or is_logged else ()),
        ("cost", "Cost and storage" if audit.has_price else "Time and storage", _cost(audit.cost, audit.has_price)),
        ("pilot", "As a pilot batch", _pilot(audit.pilot) if audit.has_plan else ()),
    ):
        if kept := [block for block in blocks if not isinstance(block, Table) or block.rows]:
            yield key, title, kept


def advice(audit: Audit) -> tuple[str, list[str]]:
    """What to collect next: a title, and a line for each row of the sheet. A task's new places share one."""
    batch = audit.collect_next
    if not batch.rows:
        return "What to collect next", ["No gap was found. Train on what you have, and record where the policy fails."]
    price = f", for about {batch.usd:,.0f} USD" if batch.usd and audit.has_price else ""
    alike = defaultdict(list)
    for row in batch.rows:
        alike[row["task"], NEW_PLACE if NEW_PLACE in row else row["rank"]].append(row)
    title = f"What to collect next: {count_of(batch.episodes, 'episode')}{price}"
    return title, [_advice_line(rows) for rows in alike.values()]


def _advice_line(rows: Sequence[SheetRow]) -> str:
    first, total = rows[0], sum(int(row["episodes"]) for row in rows)
    task = f" of “{str(first['task']).rstrip('.')}”" if first["task"] else ""
    several = f"Spread them evenly over {len(rows)} new places, each with another table, background and light."
    return f"Record {count_of(total, 'episode')}{task}. {several if rows[1:] else first['instruction']} {first['why']}"


def workspace_title(one: Workspace) -> str:
    return f"“{one.task.rstrip('.')}” on {one.robot}" if one.task else f"Various tasks on {one.robot}"


def workspace_text(one: Workspace) -> str:
    counts = (
        f"{count_of(one.episodes, 'episode')}, of which {one.usable:,} {'is' if one.usable == 1 else 'are'} usable."
    )
    if not one.attempts:
        return f"{counts} There is no picture, which needs the joint positions of attempts that did not fail."
    if len(one.attempts) < FEWEST_TO_JUDGE:
        return f"{counts} That is too few attempts to look for gaps."
    if one.is_narrow:
        return f"{counts} The attempts all {one.verb} in nearly the same place."
    gaps = [f"between episodes {gap.between[0].name} and {gap.between[1].name}" for gap in one.gaps]
    found = f"a gap {', and one '.join(gaps)}" if gaps else "no clear gap"
    return f"{counts} The places where attempts {one.verb} leave {found}."


def budget_rows(audit: Audit) -> dict[str, Mapping[str, float | None]]:
    """The shares by axis, for the chart and the table alike."""
    after = Counter(audit.budget.episodes)
    for row in audit.collect_next.rows:
        after[str(row["axis"])] += int(row["episodes"])
    rows: dict[str, Mapping[str, float | None]] = {"planned": audit.budget.plan, "now": audit.budget.actual}
    if audit.budget.drift is not None:
        rows["after the next batch"] = {axis: after[axis] / after.total() for axis in AXES}
    return rows | {one.month: one.actual for one in audit.budget.months if len(audit.budget.months) > 1}


def headline(audit: Audit) -> str:
    words = {"pass": "passed", "review": "to review", "reject": "rejected", "unknown": "not checked"}
    verdicts = ", ".join(f"{n:,} {words[name]}" for name, n in audit.verdicts.items())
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


def _workspaces(workspaces: Iterable[Workspace]) -> Iterator[Block]:
    return (f"{workspace_title(one)}: {workspace_text(one)}" for one in workspaces)


def _budget(audit: Audit) -> Iterator[Block]:
    data = audit.budget
    yield _table(
        {"": name, **{AXIS_WORDS[axis]: percent(shares[axis]) for axis in AXES}}
        for name, shares in budget_rows(audit).items()
    )
    if data.drift is not None:
        yield f"To meet the plan, {data.drift:.0f}% of the episodes would have to be of another kind."
    if data.unknown:
        yield f"Not counted, as their scene is unknown: {count_of(data.unknown, 'episode')}."
    if data.dated_by_ingest and len(data.months) > 1:
        yield f"Dated by their ingest, as they have no start time: {count_of(data.dated_by_ingest, 'episode')}."


def _diversity(audit: Audit) -> Iterator[Block]:
    data = audit.diversity
    if data.families > 1 and any(row.episodes for row in data.keys):
        yield "The first table counts all robots together. `--where` audits one of them."
    yield _table(
        {
            "condition": row.key + " (from the pictures)" * row.inferred,
            "values": row.values,
            "effective number": figure(row.effective, 1),
            "commonest": f"{next(iter(row.largest))} ({row.largest_share:.0%})",
        }
        for row in data.keys
        if row.episodes
    )
    if any(row.episodes for row in data.keys):
        yield "The effective number is how many equally common values would be as varied."
    yield _table(
        {
            "between": " and ".join(row.keys),
            "pairs never recorded": f"{row.empty:,} of {row.cells:,}",
            "such as": "; ".join(map(" with ".join, row.examples[:2])),
        }
        for row in data.cells
        if row.empty
    )
    if audit.has_plan and data.not_recorded:
        yield f"Episodes that do not record: {', '.join(f'{key} ({n:,})' for key, n in data.not_recorded.items())}."


def _coverage(data: Coverage) -> Iterator[Block]:
    for row in (row for row in data.robots if row.added_by_play is not None):
        yield (
            f"The tasks take {row.embodiment} through {row.visited} of {row.cells} regions of its "
            f"poses, and play through {row.added_by_play} more."
        )


def _results(data: RunResults) -> Iterator[Block]:
    yield _table(
        {
            "split": f"{row.name}, version {row.version}",
            "by": ", ".join(row.by),
            "leaks": bool(row.leaks) or ("not known" if row.not_known else False),
        }
        for row in data.splits
    )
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


def _operators(data: Operators, has_plan: bool) -> Iterator[Block]:
    if has_plan and data.people and not data.qualification_task:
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
    if has_plan and (found := data.sessions).count:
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
    yield _table(
        {**vars(row), "labellers": ", ".join(row.labellers), "agreement": percent(row.agreement)}
        | {"kappa": figure(row.kappa, 2)}
        for row in data.pairs
    )


def _calibration(audit: Audit) -> Iterator[Block]:
    data = audit.calibration
    yield _table(
        {
            "rig": row.rig or "unknown",
            "episodes": row.episodes,
            "last calibration": row.calibration,
            "days old at last use": figure(row.age_days),
            "too old": row.too_old if audit.has_plan else None,
            "none logged": row.none_logged,
            "changes logged": row.changes_logged,
            "hardware times": percent(row.hardware_timestamps),
        }
        for row in data.rigs
    )
    yield f"Changes seen by the gate: {len(data.changes_seen):,}. Changes logged: {data.changes_logged:,}."
    yield _table(
        {"seen": row.message, "rig": row.rig, "from": f"episode {row.source_index}", "logged": row.logged}
        for row in data.changes_seen
    )


def _cost(data: Cost, has_price: bool) -> Iterator[Block]:
    resets = f", with {duration(data.reset_hours)} of resets" if data.reset_hours else ""
    yield f"Of {duration(data.recorded_hours)} of recording{resets}, {duration(data.usable_hours)} are usable."
    if has_price:
        usable = "" if data.usd_per_usable_hour is None else f", or {data.usd_per_usable_hour:,.0f} USD a usable hour"
        yield f"At {data.usd_per_hour:g} USD an hour that cost {data.usd:,.0f} USD{usable}."
    if has_price and data.resets_unknown:
        yield f"Resets are not counted for {count_of(data.resets_unknown, 'episode')} with no start time."
    if data.simulated_episodes:
        named = "".join(f" {n:,} are from {name}." for name, n in data.simulators.items() if name != "unknown")
        yield f"That leaves out the simulated episodes, which are {data.simulated_share:.0%} of all.{named}"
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

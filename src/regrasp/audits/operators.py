"""Operators: who has qualified, how they differ, and what long sessions and turnover do to the data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from regrasp.audits.common import (
    CLEAR_Z,
    MOST_LISTED,
    Diagnosis,
    Section,
    against_peers,
    combined,
    difference,
    finite,
    runs_of,
    share,
)
from regrasp.audits.plan import CollectionPlan
from regrasp.catalog.episode_table import EpisodeTable, Floats, Ints, Mask
from regrasp.model.wording import count_of, some_of

# The least that is reported: shares of a task's usual length and force, and points of usable episodes.
_NOTABLE = {"length": 0.15, "usable": 0.1, "force": 0.25, "peak_force": 0.25}
MEASURE_WORDS = {"length": "length", "usable": "usable episodes", "force": "force", "peak_force": "peak force"}
_TURNOVER_EPISODES = 100
_SHORTEST_SESSION = 6
_FEWEST_SESSIONS = 5
_FEWEST_PEERS = 10

Measures = dict[str, Floats]


@dataclass(frozen=True)
class OperatorSummary:
    """The `relative_` figures are multiples of what is usual for the same task and robot."""

    operator: str
    episodes: int
    hours: float
    usable_share: float | None
    success_share: float | None
    relative_length: float | None
    relative_force: float | None
    relative_peak_force: float | None
    differs_in: list[str]
    qualification: str | None


@dataclass(frozen=True)
class LongSession:
    session: str
    operator: str | None
    minutes: float
    episodes: int


@dataclass(frozen=True)
class SessionLengths:
    key: str
    count: int
    cap_min: float
    over_cap: int
    longest: list[LongSession]


@dataclass(frozen=True)
class SessionDrift:
    """A measure's `change` from the start of a session to its end. With no `operator` it is everyone's."""

    operator: str | None
    measure: str
    change: float
    sessions: int
    clear: bool


@dataclass(frozen=True)
class Turnover:
    """`shifts` names the `changes` that are both clear and notable."""

    rig: str | None
    left: str
    came: str
    changes: dict[str, float]
    shifts: list[str]


@dataclass(frozen=True)
class Operators:
    people: list[OperatorSummary]
    qualification_task: str | None
    unqualified_episodes: int | None
    sessions: SessionLengths
    session_drift: list[SessionDrift]
    turnover: list[Turnover]


def qualify(table: EpisodeTable, plan: CollectionPlan) -> tuple[dict[str, str], Mask]:
    """Each operator's standing, and the episodes that were recorded without having qualified.

    An operator qualifies with the first run of attempts at the plan's task of which enough are usable. What they are
    known to have recorded before that run does not count as qualified.
    """
    operators, size = table.codes("operator"), int(plan.qualification_episodes)
    is_attempt = table.equals("task", plan.qualification_task) | table.equals("task_script", plan.qualification_task)
    is_attempt &= table.knows("verdict")
    standing, is_unqualified = {}, np.zeros(len(table), bool)
    for rows in runs_of(table, operators):
        attempts, name = rows[is_attempt[rows]], table.groups("operator").names[operators[rows[0]]]
        totals = np.append(0, np.cumsum(table.is_usable[attempts]))
        passes = np.flatnonzero(totals[size:] - totals[:-size] >= plan.qualification_share * size - 1e-9)
        standing[name] = "qualified" if len(passes) else "failed" if len(attempts) >= size else "not tested"
        is_unqualified[rows] = table.dated_s[rows] < table.dated_s[attempts[passes[0]]] if len(passes) else True
    return standing, is_unqualified


def audit_operators(
    table: EpisodeTable, everything: EpisodeTable, plan: CollectionPlan, forces: Floats
) -> Section[Operators]:
    """`forces` has each episode's usual and peak force, or NaN. Qualification counts unselected attempts too."""
    is_driven = ~table.equals("regime", "play", "rollout")
    usable = np.where(table.knows("verdict") & is_driven, table.is_usable, np.nan)
    measures = {
        "length": against_peers(table, np.where(is_driven, table.numbers("duration_s"), np.nan)),
        "usable": _as_if_equally_hard(table, usable),
        "force": against_peers(table, np.where(is_driven, forces[0], np.nan)),
        "peak_force": against_peers(table, np.where(is_driven, forces[1], np.nan)),
    }
    standing, is_unqualified = qualify(everything, plan) if plan.qualification_task else ({}, None)
    people = _people(table, measures, usable, standing)
    unqualified = None if is_unqualified is None else int(table.mask_of(everything.ids_at(is_unqualified)).sum())
    key = table.best_key("session")
    # One that is inferred from pictures alone may be many that look alike, and so is not known to be long.
    is_timed = table.knows(key) & (np.isfinite(table.started_s) | (key == "session"))
    sessions = runs_of(table, np.where(is_timed, combined(table, key, "operator"), -1), is_driven)
    long = list(_over_cap(table, key, sessions, plan))
    data = Operators(
        people=sorted(people, key=lambda row: -row.episodes),
        qualification_task=plan.qualification_task or None,
        unqualified_episodes=unqualified,
        sessions=SessionLengths(
            key=key,
            count=len(sessions),
            cap_min=plan.session_cap_min,
            over_cap=len(long),
            longest=sorted(long, key=lambda row: -row.minutes)[:MOST_LISTED],
        ),
        session_drift=_drift(table, sessions, measures),
        turnover=list(_turnover(table, measures)),
    )
    return Section(data, list(_diagnose(data)))


def _as_if_equally_hard(table: EpisodeTable, usable: Floats) -> Floats:
    """Whoever is given the hard task fails more, and that says nothing about them."""
    peers, is_known = combined(table, "task", "embodiment"), np.isfinite(usable)
    sizes, totals = np.bincount(peers, is_known), np.bincount(peers, np.nan_to_num(usable))
    ease = np.where(sizes >= _FEWEST_PEERS, totals / sizes.clip(1) - _mean(usable), 0)
    return np.asarray(usable - ease[peers])


def _people(
    table: EpisodeTable, measures: Measures, usable: Floats, standing: Mapping[str, str]
) -> Iterator[OperatorSummary]:
    codes, lengths, is_success = (
        table.codes("operator"),
        table.numbers("duration_s"),
        table.equals("outcome", "success"),
    )
    has_outcome, everyone = table.knows("outcome"), runs_of(table, codes)
    means = {name: np.array([_mean(values[rows]) for rows in everyone]) for name, values in measures.items()}
    spreads = {name: np.sqrt(_mean((values - _mean(values)) ** 2)) for name, values in measures.items()}
    for number, rows in enumerate(everyone):
        operator, differs = table.groups("operator").names[codes[rows[0]]], []
        for name, values in measures.items():
            # Against the typical colleague, so that one outlier does not make everyone else one.
            others, own = np.delete(means[name], number), values[rows][np.isfinite(values[rows])]
            if len(own) >= 8 and np.isfinite(others).any():
                gap = own.mean() - (np.nanmedian(means[name]) if np.isfinite(others).sum() > 1 else np.nanmax(others))
                if abs(gap) > max(_NOTABLE[name], CLEAR_Z * max(spreads[name], own.std()) / np.sqrt(len(own))):
                    differs.append(name)
        yield OperatorSummary(
            operator=operator,
            episodes=len(rows),
            hours=float(lengths[rows].sum() / 3600),
            usable_share=finite(_mean(usable[rows])),
            success_share=share(is_success[rows].sum(), has_outcome[rows].sum()),
            relative_length=finite(np.exp(means["length"][number])),
            relative_force=finite(np.exp(means["force"][number])),
            relative_peak_force=finite(np.exp(means["peak_force"][number])),
            differs_in=differs,
            qualification=standing.get(operator),
        )


def _over_cap(table: EpisodeTable, key: str, sessions: list[Ints], plan: CollectionPlan) -> Iterator[LongSession]:
    """Without start times, the episodes' own lengths are the least that the session can have lasted.

    With them, it runs from the first start to the last end. An inferred session counts only if it has times.
    """
    starts, lengths, names, operators = table.started_s, table.numbers("duration_s"), table.codes(key), None
    for rows in sessions:
        span_s = (starts[rows] + lengths[rows]).max() - starts[rows].min()
        minutes = float(span_s if np.isfinite(span_s) else lengths[rows].sum()) / 60
        if minutes > plan.session_cap_min:
            operators = operators or table.values("operator")
            name = table.groups(key).names[names[rows[0]]]
            yield LongSession(session=name, operator=operators[rows[0]], minutes=minutes, episodes=len(rows))


def _drift(table: EpisodeTable, sessions: list[Ints], measures: Measures) -> list[SessionDrift]:
    """The last third of each session against its first, for everyone and then for each operator."""
    sessions = [rows for rows in sessions if len(rows) >= _SHORTEST_SESSION]
    if len(sessions) < _FEWEST_SESSIONS:
        return []
    sizes = np.array([len(rows) for rows in sessions])
    rows, owner = np.concatenate(sessions), np.repeat(np.arange(len(sessions)), sizes)
    third = (np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)) * 3 // sizes[owner]
    operators, found = table.codes("operator")[[own[0] for own in sessions]], []
    for name in ("length", "usable"):
        values = measures[name][rows]
        ends = [np.isfinite(values) & (third == part) for part in (0, 2)]
        with np.errstate(invalid="ignore"):
            early, late = (np.bincount(owner, np.where(end, values, 0)) / np.bincount(owner, end) for end in ends)
        for code in (None, *np.unique(operators[operators >= 0]).tolist()):
            gaps = (late - early)[np.isfinite(late - early) & (True if code is None else operators == code)]
            if len(gaps) < _FEWEST_SESSIONS:
                continue
            error = max(gaps.std(ddof=1), np.nanstd(late - early)) / np.sqrt(len(gaps))
            is_clear = bool(abs(gaps.mean()) > max(_NOTABLE[name] * 2 / 3, CLEAR_Z * error))
            if code is None or is_clear:
                operator = None if code is None else table.groups("operator").names[code]
                change = _as_change(name, gaps.mean())
                found.append(
                    SessionDrift(operator=operator, measure=name, change=change, sessions=len(gaps), clear=is_clear)
                )
    return found


def _turnover(table: EpisodeTable, measures: Measures) -> Iterator[Turnover]:
    """A newcomer's first episodes on a rig, against those of an operator who is not seen again after they came."""
    operators, names, rigs = table.codes("operator"), table.groups("operator").names, table.codes("rig")
    position = np.argsort(table.order)
    first, last = np.full(len(names), len(table)), np.zeros(len(names), int)
    np.minimum.at(first, operators[operators >= 0], position[operators >= 0])
    np.maximum.at(last, operators[operators >= 0], position[operators >= 0])
    for rows in runs_of(table, rigs + 1, operators >= 0):
        for at in np.flatnonzero(position[rows] == first[operators[rows]]):
            code, earlier = operators[rows[at]], rows[:at]
            before = earlier[last[operators[earlier]] < first[code]][-_TURNOVER_EPISODES:]
            if not len(before) or before[-1] not in earlier[-_TURNOVER_EPISODES:]:
                continue
            after = rows[operators[rows] == code][:_TURNOVER_EPISODES]
            gaps = {name: gap for name, v in measures.items() if (gap := difference(v[after], v[before]))}
            if gaps:
                yield Turnover(
                    rig=table.groups("rig").names[rigs[rows[0]]] if rigs[rows[0]] >= 0 else None,
                    left=names[operators[before[-1]]],
                    came=names[code],
                    changes={name: _as_change(name, gap) for name, (gap, _) in gaps.items()},
                    shifts=[name for name, (gap, clear) in gaps.items() if clear and abs(gap) > _NOTABLE[name]],
                )


def _mean(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else np.nan


def _as_change(measure: str, gap: float) -> float:
    """Lengths and forces are compared as logarithms."""
    return float(gap if measure == "usable" else np.expm1(gap))


def _diagnose(data: Operators) -> Iterator[Diagnosis]:
    if data.unqualified_episodes:
        names = [row.operator for row in data.people if row.qualification != "qualified"]
        yield Diagnosis(
            "unqualified_operators",
            f"Operators recorded {count_of(data.unqualified_episodes, 'episode')} without having qualified"
            f"{f' (still unqualified: {some_of(names)})' if names else ''}. "
            "`regrasp release create NAME --qualified-only` leaves them out.",
        )
    differing = ((row.operator, ", ".join(MEASURE_WORDS[name] for name in row.differs_in)) for row in data.people)
    if odd := [f"{operator} in {measures}" for operator, measures in differing if measures]:
        message = f"Some operators differ clearly from the rest: {some_of(odd)}. Watch a few of their episodes."
        yield Diagnosis("operators_differ", message, False)
    if (sessions := data.sessions).over_cap:
        yield Diagnosis(
            "long_sessions",
            f"{sessions.over_cap:,} of {count_of(sessions.count, 'session')} ran over the cap of "
            f"{sessions.cap_min:g} min; the longest for {sessions.longest[0].minutes:.0f} min. Take breaks sooner.",
        )
    drifts = [row for row in data.session_drift if row.clear]
    if drifts := [row for row in drifts if row.operator is None] or drifts:
        texts = (f"{MEASURE_WORDS[row.measure]} {row.change:+.0%} for {row.operator or 'everyone'}" for row in drifts)
        message = f"Episodes change from a session's start to its end: {some_of(texts)}. Try shorter sessions."
        yield Diagnosis("session_drift", message)
    if shifted := [row for row in data.turnover if row.shifts]:
        texts = (
            f"{MEASURE_WORDS[name]} {row.changes[name]:+.0%} when {row.came} followed {row.left}"
            for row in shifted
            for name in row.shifts
        )
        message = f"Episodes changed with the operator: {some_of(texts)}. Show the newcomer the earlier episodes."
        yield Diagnosis("turnover_shift", message)

"""`regrasp interventions`: how much help each policy needed, where, and whether that is falling."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from regrasp.catalog.episode_table import EpisodeTable, under_a_policy
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of, workers_for
from regrasp.catalog.recorded import Happenings, read_happenings
from regrasp.catalog.runs import runs_behind
from regrasp.catalog.trials import release_of
from regrasp.engine.pool import Pool
from regrasp.formats.control import CONTROL_SOURCE, INTERVENTION, Stretch
from regrasp.model.episode import TASK_STREAM
from regrasp.model.errors import RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery.phases import phase_before
from regrasp.recovery.phasing import Phaser
from regrasp.recovery.rounds import CONDITIONS, Attempt, Row, compare_rounds, describe_round, order_policies, trend
from regrasp.recovery.takeovers import HOLD_S, checked_seconds, follow_takeovers, is_all_human
from regrasp.store.context import as_text
from regrasp.store.lineage import episode_rows, short_name
from regrasp.store.records import Record
from regrasp.store.store import Snapshot

JUST_BEFORE_S = 0.25
_MOST_EXAMPLES = 5
_UNNAMED = "unnamed in "

Rounds = dict[str, dict[str, list[Attempt]]]
"""By task, then by policy from the oldest."""


def interventions(
    *,
    where: str | None = None,
    order: Sequence[str] = (),
    hold_s: float = HOLD_S,
    report: FilePath | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Count and compare the takeovers in a store, which is not changed. The result is plain JSON.

    Args:
        order: The policies to look at, oldest first.
        hold_s: How long the policy must go on alone for a recovery to have held.
        report: Where to write the HTML page.
    """
    checked_seconds("--hold", hold_s)
    if report is not None:
        from regrasp.reports.check_report import refuse_unwritable

        refuse_unwritable(os.fspath(report), "")
    snapshot = snapshot_of(store)
    everything = EpisodeTable.read(snapshot)
    facts = everything if where is None else EpisodeTable.read(snapshot, where)
    attempts = _attempts(facts, read_happenings(snapshot, facts.ids), hold_s)
    runs = runs_behind(snapshot, {one.policy for one in attempts})
    rounds, ordered_by = _rounds(attempts, runs, order)
    takeovers = _takeovers(snapshot, everything, rounds, workers, progress)
    found: dict[str, Any] = plain_json(
        {
            "store": snapshot.location,
            "where": where,
            "hold_s": hold_s,
            "ordered_by": ordered_by,
            **_figures(rounds, runs),
            "groups": list(_groups(rounds, takeovers)),
            "notes": list(_notes(snapshot, _members(rounds), runs)),
            "takeovers": [{key: value for key, value in row.items() if key != "state"} for row in takeovers],
        }
    )
    if report is not None:
        from regrasp.reports.interventions_report import write_interventions

        write_interventions(snapshot, found, os.fspath(report))
    return found


def count_help(snapshot: Snapshot, where: str) -> Row:
    """Only `policies` and `comparisons`, for which no episode has to be read."""
    facts = EpisodeTable.read(snapshot, where)
    attempts = _attempts(facts, read_happenings(snapshot, facts.ids), HOLD_S)
    runs = runs_behind(snapshot, {one.policy for one in attempts})
    found: Row = plain_json(_figures(_rounds(attempts, runs, ())[0], runs))
    return found


def _figures(rounds: Rounds, runs: Mapping[str, Record]) -> Row:
    return {
        "policies": [
            describe_round(own) | _citation(runs.get(policy))
            for by_policy in rounds.values()
            for policy, own in by_policy.items()
        ],
        "comparisons": [compare_rounds(*pair) for own in rounds.values() for pair in pairwise(own.values())],
    }


def help_needed(
    snapshot: Snapshot, facts: EpisodeTable, everything: EpisodeTable, workers: int | None, progress: Progress
) -> list[Row]:
    """The groups of takeovers of each task's newest policy, the largest first."""
    happenings = read_happenings(snapshot, facts.ids)
    if not any(own.takeovers for own in happenings.values()):
        return []
    attempts = _attempts(facts, happenings, HOLD_S)
    rounds, _ = _rounds(attempts, runs_behind(snapshot, {one.policy for one in attempts}), ())
    newest = {task: dict([[*own.items()][-1]]) for task, own in rounds.items()}
    groups = _groups(newest, _takeovers(snapshot, everything, newest, workers, progress))
    return sorted(groups, key=lambda group: -group["takeovers"])


def _attempts(facts: EpisodeTable, happenings: Mapping[str, Happenings], hold_s: float) -> list[Attempt]:
    helped = facts.mask_of(episode for episode, own in happenings.items() if own.takeovers)
    facts = facts.take(under_a_policy(facts) | helped)
    attempts, rows, named = [], facts.table.to_pylist(), defaultdict(set)
    for row in (row for row in rows if row["policy"]):
        named[row["source_path"], row["dataset"]].add(row["policy"])
    for row, dated_s in zip(rows, facts.dated_s.tolist(), strict=True):
        spans, outcome = happenings.get(row["id"], Happenings()).takeovers, row.get("outcome")
        # Evo-RL names the policy only on its frames, so not in an attempt that a person drove throughout.
        if is_all_human(spans, row["duration_s"]) and len(others := named[row["source_path"], row["dataset"]]) == 1:
            row["policy"] = row["policy"] or min(others)
        row["supervisor"] = row.get("supervisor") or row.get("operator")
        row["scene"] = row.get("scene") or row.get("inferred_scene")
        attempts.append(
            Attempt(
                id=row["id"],
                policy=row["policy"] or _UNNAMED + short_name(row["source_path"], row["dataset"]),
                task=row["task"] or "",
                duration_s=row["duration_s"],
                outcome=outcome,
                takeovers=follow_takeovers(spans, row["duration_s"], outcome, hold_s=hold_s),
                is_correction_only=row.get("correction_only") is True,
                is_supervised=bool(spans) or row["regime"] != "intervention" or row.get("takeovers") is not None,
                conditions={key: as_text(row[key]).casefold() for key in CONDITIONS if row.get(key) is not None},
                dated_s=dated_s if math.isfinite(dated_s) else None,
                ingested_in=row["ingested_in"],
            )
        )
    # Where the policy never had a turn, there are only corrections, whatever outcomes they were given.
    tried = {(one.policy, one.task) for one in attempts if not is_all_human(one.takeovers, one.duration_s)}
    return [one if (one.policy, one.task) in tried else replace(one, is_correction_only=True) for one in attempts]


def _members(rounds: Rounds) -> list[Attempt]:
    return [one for own in rounds.values() for some in own.values() for one in some]


def _citation(run: Record | None) -> Row:
    return {"run": run and run.name, "release": run and release_of(run)}


def _rounds(attempts: Sequence[Attempt], runs: Mapping[str, Record], order: Sequence[str]) -> tuple[Rounds, str]:
    names, ordered_by = order_policies(attempts, {name: run.commit for name, run in runs.items()})
    for name in (name for name in order if name not in names):
        raise RegraspError(
            f"--order {name}: no episode has that policy. {suggestion(name, names) if names else ''}".strip()
        )
    rank = {name: number for number, name in enumerate(dict.fromkeys(order or names))}
    rounds: Rounds = {}
    for one in sorted((one for one in attempts if one.policy in rank), key=lambda one: (one.task, rank[one.policy])):
        rounds.setdefault(one.task, {}).setdefault(one.policy, []).append(one)
    return rounds, "--order" if order else ordered_by


def _takeovers(
    snapshot: Snapshot, everything: EpisodeTable, rounds: Rounds, workers: int | None, progress: Progress
) -> list[Row]:
    """A phase that the recorder was told outranks the one that is found from the motion."""
    helped = [one for one in _members(rounds) if one.takeovers]
    moments = {one.id: [max(t.start_s - JUST_BEFORE_S, 0) for t in one.takeovers] for one in helped}
    with Pool(workers_for(len(moments), workers)) as pool:
        phaser = Phaser(snapshot, everything, pool, progress)
        tasks = phaser.tasks(moments.keys()) if moments else []
        measured = phaser.measure(tasks, moments)
        located = phaser.locate(tasks, measured, [one.id for one in helped if one.is_correction_only])
    task_of = {episode: task for task in tasks for episode in task.ids}
    happenings, indexes, rows = (
        read_happenings(snapshot, [one.id for one in helped]),
        everything.values("source_index"),
        [],
    )
    for one in helped:
        own, task = measured.get(one.id), task_of.get(one.id)
        for position, takeover in enumerate(one.takeovers):
            number = phase_before(own.phases, takeover.start_s) if own else None
            number = located.get(one.id) if one.is_correction_only else number
            told = [span.name for span in happenings[one.id].phases if _leads_to(span, takeover.start_s)]
            found = task.title(number) if task and number else None
            rows.append(
                {
                    "episode": one.id,
                    "start_s": takeover.start_s,
                    "end_s": takeover.end_s,
                    "reason": takeover.reason,
                    "source_index": indexes[everything.row_of[one.id]],
                    "policy": one.policy,
                    "task": one.task,
                    "phase": told[0] if told else found,
                    "phase_number": None if told else number,
                    "handed_back": takeover.handed_back,
                    "held": takeover.held,
                    "correction_only": one.is_correction_only,
                    "state": dict(zip(task.script.body.keys, own.states[position], strict=False))
                    if own and task and task.script
                    else {},
                }
            )
    return rows


def _leads_to(phase: Stretch, start_s: float) -> bool:
    return phase.start_s < start_s <= phase.end_s or phase.start_s == start_s == 0


def _groups(rounds: Rounds, takeovers: Sequence[Row]) -> Iterator[Row]:
    """`takeovers` counts the newest round's; a change is from the round before it."""
    members: dict[str, dict[tuple[Any, ...], list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in takeovers:
        members[row["task"]][row["phase_number"], row["phase"], row["reason"]].append(row)
    for task, by_policy in rounds.items():
        names, groups = list(by_policy), []
        for (number, phase, reason), rows in members[task].items():
            counts = Counter(row["episode"] for row in rows)
            each = {
                name: [counts[one.id] for one in own if not one.is_correction_only] for name, own in by_policy.items()
            }
            last_two = [each[name] for name in names[-2:]]
            is_comparable = len(last_two) == 2 and all(last_two) and any(map(any, last_two))
            change, is_clear = trend(*last_two) if is_comparable else (None, False)
            totals = Counter(row["policy"] for row in rows)
            newest = [row for row in rows if row["policy"] == rows[-1]["policy"]]
            groups.append(
                {
                    "task": task,
                    "phase_number": number,
                    "phase": phase,
                    "reason": reason,
                    "policy": names[-1],
                    "takeovers": totals[names[-1]],
                    "rounds": [
                        {
                            "policy": name,
                            "takeovers": totals[name],
                            "per_episode": np.mean(each[name]) if each[name] else None,
                        }
                        for name in names
                    ],
                    "change": change,
                    "change_is_clear": is_clear,
                    **_states(newest),
                }
            )
        yield from sorted(groups, key=lambda group: [-one["takeovers"] for one in reversed(group["rounds"])])


def _states(rows: Sequence[Row]) -> Row:
    """The usual state just before these takeovers, and examples that run from the most usual to the least."""
    keys = [key for key in rows[0]["state"] if all(key in row["state"] for row in rows)]
    states = np.array([[row["state"][key] for key in keys] for row in rows]).reshape(len(rows), len(keys))
    middle, spread = np.median(states, axis=0), states.std(axis=0)
    ranked = np.argsort(np.linalg.norm((states - middle) / np.where(spread > 0, spread, 1), axis=1), kind="stable")
    picks = ranked[np.unique(np.linspace(0, len(rows) - 1, _MOST_EXAMPLES).round().astype(int))]
    return {
        "state": {key: {"median": middle[n], "std": spread[n]} for n, key in enumerate(keys)},
        "examples": [
            {
                "episode": rows[n]["episode"],
                "policy": rows[n]["policy"],
                "time_s": max(rows[n]["start_s"] - JUST_BEFORE_S, 0),
            }
            for n in picks
        ],
    }


def _notes(snapshot: Snapshot, attempts: Sequence[Attempt], runs: Mapping[str, Record]) -> Iterator[str]:
    whole = [one for one in attempts if not one.is_correction_only]
    if count := len(attempts) - len(whole):
        yield f"Only the correction was saved of {count_of(count, 'episode')}, which gives no rates."
    if count := sum(not one.outcome for one in whole):
        yield (
            f"The outcome of {count_of(count, 'episode')} is unknown, so success rates leave them out. "
            "Label it with `regrasp label add outcome=success -e EPISODE`."
        )
    if count := sum(not one.is_supervised for one in whole):
        yield f"Rates leave out {count_of(count, 'episode')} of the regime intervention with no takeover logged."
    if count := _count_daggers(snapshot, [one.id for one in whole if not one.outcome]):
        yield (
            f"If LeRobot's DAgger recorded {count_of(count, 'episode')} of those, it cut them by time, and they are "
            "no attempts. Then only the figures by the minute and the share of time mean anything."
        )
    policies = list(dict.fromkeys(one.policy for one in attempts))
    if any(name.startswith(_UNNAMED) for name in policies):
        yield "Each source with no policy counts as a round. Name it with `regrasp label add policy=NAME --where SQL`."
    if uncited := [name for name in policies if name not in runs and not name.startswith(_UNNAMED)]:
        yield (
            f"No run is on record for {some_of(uncited)}. Record it under that name with `regrasp run record`, "
            "or give the episodes their run with `regrasp label add policy=RUN --where SQL`."
        )


def _count_daggers(snapshot: Snapshot, ids: Sequence[str]) -> int:
    """Those with DAgger's flag beside LeRobot's column of tasks, and not RW-RL's own."""
    rows = episode_rows(snapshot, ids, ["streams"]).values() if ids else ()
    names = ({stream["name"] for stream in row["streams"]} for row in rows)
    return sum({INTERVENTION, TASK_STREAM} <= own and CONTROL_SOURCE not in own for own in names)

"""A store's episodes under a policy, as rounds: by task, then by policy from the oldest."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from regrasp.catalog.episode_table import EpisodeTable, under_a_policy
from regrasp.catalog.recorded import Happenings, read_happenings
from regrasp.catalog.runs import runs_behind
from regrasp.formats.control import CONTROL_SOURCE, INTERVENTION
from regrasp.model.episode import TASK_STREAM
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery.rounds import (
    CONDITIONS,
    PolicyEpisode,
    RoundComparison,
    RoundSummary,
    compare_rounds,
    describe_round,
    order_policies,
)
from regrasp.recovery.takeovers import HOLD_S, follow_takeovers, is_all_human
from regrasp.store.context import as_text
from regrasp.store.lineage import episode_rows, short_name
from regrasp.store.records import Record
from regrasp.store.store import Snapshot

_UNNAMED = "unnamed in "


@dataclass(frozen=True)
class Rounds:
    """`by_task` has each policy's episodes, the oldest policy first. `runs` are those on record, by policy."""

    by_task: dict[str, dict[str, list[PolicyEpisode]]]
    ordered_by: str
    runs: Mapping[str, Record]

    @classmethod
    def read(cls, snapshot: Snapshot, table: EpisodeTable, hold_s: float = HOLD_S, order: Sequence[str] = ()) -> Self:
        """With `order`, only those policies."""
        attempts = _attempts(table, read_happenings(snapshot, table.ids), hold_s)
        runs = runs_behind(snapshot, {one.policy for one in attempts})
        names, ordered_by = order_policies(attempts, {name: run.commit for name, run in runs.items()})
        for name in (name for name in order if name not in names):
            raise RegraspError(
                f"--order {name}: no episode has that policy. {suggestion(name, names) if names else ''}".strip()
            )
        rank = {name: number for number, name in enumerate(dict.fromkeys(order or names))}
        by_task: dict[str, dict[str, list[PolicyEpisode]]] = {}
        chosen = (one for one in attempts if one.policy in rank)
        for one in sorted(chosen, key=lambda one: (one.task, rank[one.policy])):
            by_task.setdefault(one.task, {}).setdefault(one.policy, []).append(one)
        return cls(by_task, "--order" if order else ordered_by, runs)

    @property
    def episodes(self) -> list[PolicyEpisode]:
        return [one for policies in self.by_task.values() for own in policies.values() for one in own]

    def newest(self) -> Self:
        """Only each task's newest policy."""
        return replace(self, by_task={task: dict([*own.items()][-1:]) for task, own in self.by_task.items()})

    def summaries(self) -> list[RoundSummary]:
        rounds = (item for policies in self.by_task.values() for item in policies.items())
        return [describe_round(episodes, self.runs.get(policy)) for policy, episodes in rounds]

    def comparisons(self) -> list[RoundComparison]:
        return [compare_rounds(*pair) for own in self.by_task.values() for pair in pairwise(own.values())]


def _attempts(table: EpisodeTable, happenings: Mapping[str, Happenings], hold_s: float) -> list[PolicyEpisode]:
    helped = table.mask_of(episode for episode, own in happenings.items() if own.takeovers)
    table = table.take(under_a_policy(table) | helped)
    attempts, rows, named = [], table.table.to_pylist(), defaultdict(set)
    for row in (row for row in rows if row["policy"]):
        named[row["source_path"], row["dataset"]].add(row["policy"])
    for row, dated_s in zip(rows, table.dated_s.tolist(), strict=True):
        spans, outcome = happenings.get(row["id"], Happenings()).takeovers, row.get("outcome")
        # Evo-RL names the policy only on its frames, so not in an attempt that a person drove throughout.
        if is_all_human(spans, row["duration_s"]) and len(others := named[row["source_path"], row["dataset"]]) == 1:
            row["policy"] = row["policy"] or min(others)
        row["supervisor"] = row.get("supervisor") or row.get("operator")
        row["scene"] = row.get("scene") or row.get("inferred_scene")
        attempts.append(
            PolicyEpisode(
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


def notes_on(snapshot: Snapshot, rounds: Rounds) -> Iterator[str]:
    attempts, runs = rounds.episodes, rounds.runs
    whole = [one for one in attempts if not one.is_correction_only]
    if count := len(attempts) - len(whole):
        yield f"Only the correction was saved of {count_of(count, 'episode')}, so the rates leave them out."
    if count := sum(not one.outcome for one in whole):
        yield (
            f"The outcome of {count_of(count, 'episode')} is unknown, so success rates leave them out. "
            "Label it with `regrasp label add outcome=success -e EPISODE`."
        )
    if count := sum(not one.is_supervised for one in whole):
        yield f"Rates leave out {count_of(count, 'episode')} with the regime intervention but no recorded takeover."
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

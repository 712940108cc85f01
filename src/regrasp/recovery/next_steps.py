"""What to do after a round of attempts, in the order in which to do it."""

from collections.abc import Iterator
from itertools import count

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import command_on
from regrasp.model.wording import count_of, some_of
from regrasp.recovery.interventions import Interventions, recovery_instruction
from regrasp.store.store import Snapshot

_MOST_TASKS, _MOST_GROUPS = 3, 2


def next_steps(snapshot: Snapshot, table: EpisodeTable, found: Interventions) -> Iterator[str]:
    """For each task's newest policy, those that needed most help first. `table` has the store's episodes."""
    store, newest = snapshot.location, {row.task: row for row in found.policies}
    if unknown := sum(row.unknown_outcomes for row in found.policies):
        yield f"Say how {count_of(unknown, 'attempt')} with no outcome ended, in {command_on(store, 'review')}."
    for row in sorted(newest.values(), key=lambda row: -row.takeovers)[:_MOST_TASKS]:
        _, comparisons, groups, failures = found.of_task(row.task)
        task = f" at “{row.task}”" if len(newest) > 1 and row.task else ""
        if names := [one.name for one in failures if one.policy == row.policy]:
            yield (
                f"Watch where {row.policy} failed{task} with no takeover, in episode{'s' * bool(names[1:])} "
                f"{some_of(names)}. Take over before that point next time."
            )
        for group in (group for group in groups[:_MOST_GROUPS] if group.takeovers):
            times, how = count_of(group.takeovers, "takeover"), recovery_instruction(group)
            yield f"One kind of mistake by {row.policy} led to {times}{task}. Record recoveries from it. {how}"
        for last in (last for last in comparisons[-1:] if last.more_episodes):
            wanted = " and ".join(
                f"{n:,} more attempts of {name}" for name, n in (last.more_episodes or {}).items() if n
            )
            yield f"To tell which is better{task}, record about {wanted}."
    if found.takeovers:
        name = next(name for n in count(1) if (name := f"round-{n}") not in snapshot.names("release"))
        check = "" if table.knows("verdict").all() else f"{command_on(store, 'check')} and then "
        release = command_on(store, "release", "create", name, "--frame-weights", "default")
        yield f"To train the next policy on the corrections, run {check}{release}."
    elif newest and not (unknown or found.unassisted_failures):
        yield "No attempt needed help. Try the policy in other scenes and with other objects, and record those too."

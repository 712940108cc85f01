"""How much help each policy needed on each task, and whether that fell from one round to the next.

Rejected episodes count, because a bad camera does not undo a takeover. Corrections that were saved alone give no rates.

Figures:
    autonomous_success: Successes with no takeover, of the episodes whose outcome is known.
    takeovers_per_episode, takeovers_per_minute: Over all recorded time.
    human_time_share: The share of that time under a person's control.
    time_to_first_takeover_s: The mean, in the episodes that had one.
    recovery_success: The share of hand-backs that held. No takeover came within `--hold`, and after the last the
        episode did not fail. With no outcome, the last counts only if it lasted that long.
    successes_per_hour: With or without help, in recorded time, and so without resets.

Each policy is compared with the one before by autonomous success. Where most outcomes are unknown, or neither ever
succeeds alone, takeovers a minute decide. A clear change in those is told in any case.

The answer in `better`:
    yes: The change's 95% interval holds only gains.
    no: It rules out a gain of 5 points, or of a tenth of the takeovers.
    too_few: It does neither. `more_episodes` would tell four times in five, if the change is what it seems and at least
        that large.

There is a warning if the rounds differ in `scene`, `supervisor` (else `operator`), `site`, `rig` or `lighting`. Rounds
are ordered by their runs, else by when they were recorded, else by the numbers in their names, else by ingest.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from regrasp.catalog.trials import release_of
from regrasp.formats.roles import natural_key
from regrasp.model.wording import count_of, some_of
from regrasp.recovery.estimates import (
    Answer,
    Estimate,
    Statistic,
    less_of_rate,
    more_of_share,
    rate,
    share,
    success_rate,
)
from regrasp.recovery.takeovers import Takeover
from regrasp.store.records import Record

CONDITIONS = ("scene", "supervisor", "site", "rig", "lighting")
_MOST_APART = 0.25
_FEWEST_FOR_RATES = 5


@dataclass(frozen=True)
class PolicyEpisode:
    """An episode under a policy. `is_supervised` is false if its source does not say who was in control."""

    id: str
    policy: str
    task: str
    duration_s: float
    outcome: str | None
    takeovers: Sequence[Takeover]
    is_correction_only: bool
    is_supervised: bool
    conditions: Mapping[str, str | None]
    dated_s: float | None
    ingested_in: int


@dataclass(frozen=True)
class RoundSummary:
    """One policy on one task. `run` and `release` are what it was trained by and on, if that is on record."""

    policy: str
    task: str
    episodes: int
    correction_only: int
    unknown_outcomes: int
    ended_in_takeover: int
    minutes: float
    takeovers: int
    autonomous_success: Statistic
    takeovers_per_episode: Statistic
    takeovers_per_minute: Statistic
    human_time_share: Statistic
    time_to_first_takeover_s: Statistic
    recovery_success: Statistic
    successes_per_hour: Statistic
    run: str | None
    release: str | None


@dataclass(frozen=True)
class RoundComparison:
    """Whether the policy `new` is `better` than `old`. `more_episodes` is how many more of each would tell."""

    task: str
    old: str
    new: str
    warnings: list[str]
    better: Answer
    metric: str | None
    change: float | None
    interval: tuple[float, float] | None
    more_episodes: dict[str, int] | None
    message: str


def figures_of(episodes: Sequence[PolicyEpisode]) -> dict[str, Estimate]:
    """Corrections that were saved alone are no attempts, so they give none of these."""
    attempts = [one for one in episodes if not one.is_correction_only]
    watched = [one for one in attempts if one.is_supervised]
    judged = [one for one in attempts if one.outcome]
    counts, seconds = [len(one.takeovers) for one in watched], [one.duration_s for one in watched]
    first_s = [one.takeovers[0].start_s for one in watched if one.takeovers]
    held = [[t.held for t in one.takeovers if t.held is not None] for one in watched]
    alone = [one.outcome == "success" and not one.takeovers for one in judged if one.is_supervised]
    return {
        "autonomous_success": share(alone, [1] * len(alone)),
        "takeovers_per_episode": rate(counts, [1] * len(counts)),
        "takeovers_per_minute": rate(counts, [s / 60 for s in seconds]),
        "human_time_share": share([sum(t.end_s - t.start_s for t in one.takeovers) for one in watched], seconds),
        "time_to_first_takeover_s": _at_most(rate(first_s, [1] * len(first_s), is_count=False), seconds),
        "recovery_success": share([sum(own) for own in held], [len(own) for own in held]),
        "successes_per_hour": success_rate(
            [o.outcome == "success" for o in judged], [o.duration_s / 3600 for o in judged]
        ),
    }


def describe_round(episodes: Sequence[PolicyEpisode], run: Record | None) -> RoundSummary:
    attempts = [one for one in episodes if not one.is_correction_only]
    return RoundSummary(
        policy=episodes[0].policy,
        task=episodes[0].task,
        episodes=len(episodes),
        correction_only=len(episodes) - len(attempts),
        unknown_outcomes=sum(not one.outcome for one in attempts),
        ended_in_takeover=sum(bool(one.takeovers) and not one.takeovers[-1].handed_back for one in attempts),
        minutes=sum(one.duration_s for one in episodes) / 60,
        takeovers=sum(len(one.takeovers) for one in episodes),
        **{name: estimate.statistic for name, estimate in figures_of(episodes).items()},
        run=run.name if run else None,
        release=release_of(run) if run else None,
    )


def order_policies(episodes: Sequence[PolicyEpisode], run_commits: Mapping[str, int]) -> tuple[list[str], str]:
    """Oldest first, and what that goes by."""
    own = defaultdict(list)
    for one in episodes:
        own[one.policy].append(one)
    names = sorted(own, key=natural_key)
    dates = {name: median(found) for name in names if (found := [o.dated_s for o in own[name] if o.dated_s])}
    if all(name in run_commits for name in names):
        return sorted(names, key=lambda name: run_commits[name]), "their runs"
    if len(dates) == len(names):
        return sorted(names, key=lambda name: dates[name]), "when they were recorded"
    if len({re.sub(r"[0-9]+", "0", name) for name in names}) == 1:
        return names, "the numbers in their names"
    return sorted(names, key=lambda name: min(one.ingested_in for one in own[name])), "ingest, then name"


def compare_rounds(old: Sequence[PolicyEpisode], new: Sequence[PolicyEpisode]) -> RoundComparison:
    """By autonomous success; where outcomes are mostly unknown, or neither ever succeeds alone, by takeovers."""
    before, after, names = figures_of(old), figures_of(new), (old[0].policy, new[0].policy)
    comparison = partial(RoundComparison, new[0].task, *names, list(_differences(old, new)))
    pairs = {name: (before[name], after[name]) for name in ("autonomous_success", "takeovers_per_minute")}
    successes, rates = pairs.values()
    if not all(one.episodes for one in rates):
        lacking = some_of(name for name, one in zip(names, rates, strict=True) if not one.episodes)
        message = f"Too few episodes to tell: {lacking} has no whole attempt in which takeovers were logged."
        return comparison("too_few", None, None, None, None, message)
    is_judged = all(2 * own.episodes >= whole.episodes for own, whole in zip(successes, rates, strict=True))
    if not is_judged and not any(one.value for one in rates):
        message = "Too few episodes to tell: most have no outcome, and none a takeover. Label their outcomes."
        return comparison("too_few", None, None, None, None, message)
    is_by_success = is_judged and (any(one.value for one in successes) or not any(one.value for one in rates))
    metric = "autonomous_success" if is_by_success else "takeovers_per_minute"
    (was, now), contrast = pairs[metric], (more_of_share if is_by_success else less_of_rate)(*pairs[metric])
    answer, needed = contrast.answer, contrast.needed
    if not is_by_success and min(was.episodes, now.episodes) < _FEWEST_FOR_RATES:
        answer, needed = "too_few", max(needed, _FEWEST_FOR_RATES)
    if is_by_success:
        low, high = (round(100 * end) for end in contrast.interval)
        evidence = f"autonomous success went from {was.value:.0%} to {now.value:.0%} ({low:+} to {high:+} points)"
    else:
        low_x, high_x = contrast.interval
        evidence = (
            f"takeovers a minute went from {was.value:.2f} to {now.value:.2f} ({low_x:.2f} to {high_x:.2f} times)"
        )
    more = None
    if answer == "too_few":
        needed = max(needed, min(was.episodes, now.episodes) + 1)
        more = {name: max(needed - one.episodes, 0) for name, one in zip(names, (was, now), strict=True)}
        wanted = " and ".join(f"{count:,} more of {name}" for name, count in more.items() if count)
        message = f"Too few episodes to tell: {evidence}. About {wanted} would tell."
    else:
        message = f"{'Yes' if answer == 'yes' else 'No, it is worse' if contrast.is_worse else 'No'}: {evidence}."
    if is_by_success and answer != "yes" and min(one.episodes for one in rates) >= _FEWEST_FOR_RATES:
        message += _change_of_rate(*rates)
    return comparison(answer, metric, contrast.change, contrast.interval, more, message)


def trend(old_counts: Sequence[int], new_counts: Sequence[int]) -> tuple[str, bool]:
    """How a group's takeovers to an episode changed, and whether that is beyond chance."""
    was, now = (rate(counts, [1] * len(counts)) for counts in (old_counts, new_counts))
    contrast, ratio = less_of_rate(was, now), (now.value or 0) / (was.value or 1)
    is_clear = contrast.answer == "yes" or contrast.is_worse
    if not was.value or not now.value:
        return "appeared" if now.value else "gone", is_clear
    return "steady" if 0.8 < ratio < 1.25 and not is_clear else "shrank" if ratio < 1 else "grew", is_clear


def _at_most(estimate: Estimate, limits: Sequence[float]) -> Estimate:
    """No takeover comes later than the longest episode's end, however few there are to go by."""
    if estimate.interval is None:
        return estimate
    return replace(estimate, interval=(estimate.interval[0], min(estimate.interval[1], max(limits))))


def _change_of_rate(was: Estimate, now: Estimate) -> str:
    """A policy can need much less help long before it succeeds alone."""
    contrast = less_of_rate(was, now)
    if contrast.answer != "yes" and not contrast.is_worse:
        return ""
    way = "rose" if contrast.is_worse else "fell"
    return f" Takeovers a minute clearly {way}, from {was.value:.2f} to {now.value:.2f}."


def _differences(old: Sequence[PolicyEpisode], new: Sequence[PolicyEpisode]) -> Iterator[str]:
    unrecorded = []
    for key in CONDITIONS:
        sides = [Counter(value for one in own if (value := one.conditions.get(key))) for own in (old, new)]
        if not all(sides):
            unrecorded += [key] if key in CONDITIONS[:2] else []
            continue
        was, now = ({value: count / side.total() for value, count in side.items()} for side in sides)
        apart = sum(abs(was.get(value, 0) - now.get(value, 0)) for value in {*was, *now}) / 2
        if apart > _MOST_APART + 1 / min(side.total() for side in sides) or not was.keys() & now.keys():
            listed = [some_of((f"{value} ({count})" for value, count in side.most_common()), 3) for side in sides]
            yield f"The rounds differ in {key}, which may explain the change: {listed[0]} before, {listed[1]} now."
    if unrecorded:
        yield f"The rounds may differ in {' and '.join(unrecorded)}: it is not recorded for both."
    for own in (old, new):
        unknown = sum(not one.outcome and not one.is_correction_only for one in own)
        if 0 < unknown < len(own):
            yield f"{own[0].policy} has {count_of(unknown, 'episode')} with no outcome, left out of its success rate."

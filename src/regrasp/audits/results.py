"""What splits and recorded runs say: leaks, the gap to unseen conditions, simulators, and the gain from more data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from regrasp.audits.common import Diagnosis, Section
from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.runs import RunJudge, RunReport
from regrasp.catalog.trials import HARDWARE, KeyResults, Success, UnseenCondition, success_of
from regrasp.model.parts import TRAIN
from regrasp.splits.leaks import leak_report
from regrasp.store.details import Trial
from regrasp.store.lineage import Lineage
from regrasp.store.records import Record, read_record, read_summaries
from regrasp.store.store import Snapshot

_MOST_RUNS = 200
_SPLIT_AGAIN = "Make another with `regrasp split create NAME --by session,scene`."


@dataclass(frozen=True)
class SplitLeaks:
    name: str
    version: int
    by: list[str]
    not_known: list[str]
    leaks: list[str]


@dataclass(frozen=True)
class RunScore:
    """A run's success in one place, as `run show` gives it. Here it is only a stated rate, with no trials."""

    run: str
    place: str
    checkpoint: str
    training_episodes: int
    all: Success
    seen: Success
    unseen: Success
    keys: list[KeyResults]
    unseen_conditions: list[UnseenCondition]


@dataclass(frozen=True)
class TrialScore(RunScore):
    """A score that is counted from trials."""

    not_in_training_context: list[str]


@dataclass(frozen=True)
class CheckpointScores:
    checkpoint: str
    places: dict[str, Success]


@dataclass(frozen=True)
class DataGain:
    """From one run to another with more training episodes. `interval` is that of `points_per_thousand`."""

    place: str
    runs: list[str]
    episodes: list[int]
    success: list[float | None]
    points_per_thousand: float
    interval: list[float] | None


@dataclass(frozen=True)
class RunResults:
    """`simulated_tests` counts the simulated episodes that each split or release holds out."""

    splits: list[SplitLeaks]
    simulated_tests: dict[str, int]
    scores: list[RunScore]
    across_places: list[CheckpointScores]
    gains: list[DataGain]


def audit_results(snapshot: Snapshot, table: EpisodeTable) -> Section[RunResults]:
    splits = [read_record(snapshot, "split", name) for name in snapshot.names("split")]
    twins, judge = find_twins(snapshot) if splits else [], RunJudge(snapshot, table)
    reports = (leak_report(record, table, (), twins) for record in splits)
    scored = [run for run in judge.runs.values() if run.details.get("trials") or run.details.get("results")]
    scores = [score for run in scored[-_MOST_RUNS:] for score in _scores(judge.describe(run))]
    data = RunResults(
        splits=[SplitLeaks(one.name, one.version, one.by, one.not_known, one.leaks) for one in reports],
        simulated_tests=_simulated_tests(snapshot, table, splits),
        scores=scores,
        across_places=_across_places(scores),
        gains=list(_gains(scores)),
    )
    return Section(data, list(_diagnose(data)))


def _simulated_tests(snapshot: Snapshot, table: EpisodeTable, splits: Sequence[Record]) -> dict[str, int]:
    is_simulated, simulated = table.is_simulated, {}
    releases = read_summaries(snapshot, "release") if is_simulated.any() else {}
    for record in (*splits, *(read_record(snapshot, "release", name) for name in releases)):
        held_out = (episode for part, ids in record.parts.items() if part != TRAIN for episode in ids)
        if found := int((is_simulated & table.mask_of(map(Lineage(snapshot).current, held_out))).sum()):
            simulated[f"{record.kind} {record.name}"] = found
    return simulated


def _scores(run: RunReport) -> Iterator[RunScore]:
    """`run` is as `run show` gives it. One with no trials may still state a success rate, which has no interval."""
    name, checkpoint, episodes, results = (
        run["name"],
        run["checkpoint"] or "",
        run["training_episodes"],
        run["results"] or {},
    )
    for place, found in run["places"].items():
        yield TrialScore(name, place, checkpoint, episodes, **found)
    if not run["places"] and (rate := results.get("success", results.get("success_rate"))) is not None:
        stated, untried = Success(trials=0, successes=0, rate=rate, interval=None), success_of(())
        yield RunScore(name, run["simulator"] or HARDWARE, checkpoint, episodes, stated, untried, untried, [], [])


def _pooled(results: Sequence[Success]) -> Success:
    trials = [Trial(success=number < one["successes"]) for one in results for number in range(one["trials"])]
    return success_of(trials) if trials else results[-1]


def _across_places(scores: Sequence[RunScore]) -> list[CheckpointScores]:
    found: dict[str, dict[str, list[Success]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        found[score.checkpoint][score.place].append(score.all)
    return [
        CheckpointScores(checkpoint=checkpoint, places={place: _pooled(own) for place, own in places.items()})
        for checkpoint, places in found.items()
        if len(places) > 1
    ]


def _gains(scores: Sequence[RunScore]) -> Iterator[DataGain]:
    """In each place, from each size of training set to the next: its newest score stands for a size."""
    for place in dict.fromkeys(score.place for score in scores):
        newest = {score.training_episodes: score for score in scores if score.place == place}
        for before, after in pairwise(newest[size] for size in sorted(newest)):
            scale = 100_000 / (after.training_episodes - before.training_episodes)
            gain, interval = _gap(after.all, before.all)
            yield DataGain(
                place=place,
                runs=[before.run, after.run],
                episodes=[before.training_episodes, after.training_episodes],
                success=[before.all["rate"], after.all["rate"]],
                points_per_thousand=gain * scale,
                interval=interval and [end * scale for end in interval],
            )


def _gap(one: Success, other: Success) -> tuple[float, list[float] | None]:
    """One rate less the other, with Newcombe's 95% interval."""
    gap = (one["rate"] or 0) - (other["rate"] or 0)
    if not (one["interval"] and other["interval"]):
        return gap, None
    below, above = np.abs(np.array([one["interval"], other["interval"][::-1]]).T - [one["rate"], other["rate"]])
    return gap, [gap - float(np.hypot(*below)), gap + float(np.hypot(*above))]


def _is_lower(one: Success, other: Success) -> bool:
    interval = _gap(one, other)[1]
    return interval is not None and interval[1] < 0


def _generalisation_gaps(scores: Sequence[RunScore]) -> Iterator[str]:
    """The newest first. The score at home and the trials at the customer's are often two runs of one checkpoint."""
    for score in (score for score in reversed(scores) if score.unseen["trials"]):
        own = [one for one in scores if (one.checkpoint, one.place) == (score.checkpoint, score.place)]
        seen, unseen = score.seen if score.seen["trials"] else _pooled([one.seen for one in own]), score.unseen
        plain = [one for one in own if not one.seen["trials"] and not one.unseen["trials"]]
        if _is_lower(unseen, seen):
            yield (
                f"The checkpoint of run {score.run} succeeds in {seen['rate']:.0%} of trials under conditions that "
                f"it was trained on, and in {unseen['rate']:.0%} under others."
            )
        elif plain and not seen["trials"]:
            other = plain[-1].all
            if _is_lower(unseen, other) if other["trials"] else (other["rate"] or 0) > max(unseen["interval"] or [1]):
                yield (
                    f"Run {plain[-1].run} scored {other['rate']:.0%}, but in run {score.run} its checkpoint "
                    f"succeeds in {unseen['rate']:.0%} of trials under conditions that it was not trained on."
                )


def _diagnose(data: RunResults) -> Iterator[Diagnosis]:
    for split in (split for split in data.splits if split.leaks):
        yield Diagnosis("leaky_split", f"The split {split.name} leaks. {' '.join(split.leaks)} {_SPLIT_AGAIN}")
    for name, count in data.simulated_tests.items():
        message = f"The test data of {name} has simulated episodes ({count:,}). Test on real ones alone."
        yield Diagnosis("simulated_test", message)
    for message in islice(_generalisation_gaps(data.scores), 1):
        yield Diagnosis("generalisation_gap", f"{message} Record under more conditions like those.")
    for row in data.across_places[-1:]:
        real = row.places.get(HARDWARE)
        for place, found in row.places.items():
            if real and _is_lower(real, found):
                message = f"{place} flatters the policy: {found['rate']:.0%} there, {real['rate']:.0%} on hardware."
                yield Diagnosis("simulator_gap", f"{message} Choose checkpoints by trials on hardware.")

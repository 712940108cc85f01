"""What splits and recorded runs say: leaks, the gap to unseen conditions, simulators, and the gain from more data."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from regrasp.audits.common import Diagnosis, Section
from regrasp.catalog.trials import HARDWARE, success_of

Row = Mapping[str, Any]


def audit_results(splits: Sequence[Row], runs: Sequence[Row], simulated_tests: Mapping[str, int]) -> Section:
    """`splits` are leak reports, `runs` as `run show` gives them, and `simulated_tests` counts by split or release."""
    scores = [
        {"run": run["name"], "place": place, **{key: run[key] for key in ("checkpoint", "training_episodes")}, **found}
        for run in runs
        for place, found in _scores(run).items()
    ]
    data = {
        "splits": [{key: split[key] for key in ("name", "version", "by", "not_known", "leaks")} for split in splits],
        "simulated_tests": dict(simulated_tests),
        "scores": scores,
        "across_places": _across_places(scores),
        "gains": list(_gains(scores)),
    }
    return Section(data, list(_diagnose(data)))


def _scores(run: Row) -> Mapping[str, Row]:
    """A run with no trials may still state a success rate, which then has no interval."""
    results = run["results"] or {}
    rate = results.get("success", results.get("success_rate"))
    if run["places"] or rate is None:
        return dict(run["places"])
    empty = {"seen": success_of(()), "unseen": success_of(()), "keys": [], "unseen_conditions": []}
    return {run["simulator"] or HARDWARE: {"all": {**success_of(()), "rate": rate}, **empty}}


def _pooled(scores: Sequence[Row], side: str = "all") -> Row:
    counts = [(score[side]["successes"], score[side]["trials"]) for score in scores]
    trials = [{"success": number < successes} for successes, count in counts for number in range(count)]
    return success_of(trials) if trials else dict(scores[-1][side])


def _across_places(scores: Sequence[Row]) -> list[Row]:
    found: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for score in scores:
        found[score["checkpoint"]][score["place"]].append(score)
    return [
        {"checkpoint": checkpoint, "places": {place: _pooled(own) for place, own in places.items()}}
        for checkpoint, places in found.items()
        if len(places) > 1
    ]


def _gains(scores: Sequence[Row]) -> Iterator[Row]:
    """In each place, from each size of training set to the next: its newest score stands for a size."""
    for place in dict.fromkeys(score["place"] for score in scores):
        newest = {score["training_episodes"]: score for score in scores if score["place"] == place}
        for before, after in pairwise(newest[size] for size in sorted(newest)):
            scale = 100_000 / (after["training_episodes"] - before["training_episodes"])
            gain, interval = _gap(after["all"], before["all"])
            yield {
                "place": place,
                "runs": [before["run"], after["run"]],
                "episodes": [before["training_episodes"], after["training_episodes"]],
                "success": [before["all"]["rate"], after["all"]["rate"]],
                "points_per_thousand": gain * scale,
                "interval": interval and [end * scale for end in interval],
            }


def _gap(one: Row, other: Row) -> tuple[float, list[float] | None]:
    """One rate less the other, with Newcombe's 95% interval."""
    gap = one["rate"] - other["rate"]
    if not (one["trials"] and other["trials"]):
        return gap, None
    below, above = np.abs(np.array([one["interval"], other["interval"][::-1]]).T - [one["rate"], other["rate"]])
    return gap, [gap - float(np.hypot(*below)), gap + float(np.hypot(*above))]


def _is_lower(one: Row, other: Row) -> bool:
    interval = _gap(one, other)[1] if one["trials"] and other["trials"] else None
    return interval is not None and interval[1] < 0


def _generalisation_gaps(scores: Sequence[Row]) -> Iterator[str]:
    """The newest first. The score at home and the trials at the customer's are often two runs of one checkpoint."""
    for score in (score for score in reversed(scores) if score["unseen"]["trials"]):
        own = [one for one in scores if (one["checkpoint"], one["place"]) == (score["checkpoint"], score["place"])]
        seen, unseen = _pooled([score] if score["seen"]["trials"] else own, "seen"), score["unseen"]
        plain = [one for one in own if not one["seen"]["trials"] and not one["unseen"]["trials"]]
        if _is_lower(unseen, seen):
            yield (
                f"The checkpoint of run {score['run']} succeeds in {seen['rate']:.0%} of trials under conditions that "
                f"it was trained on, and in {unseen['rate']:.0%} under others."
            )
        elif plain and not seen["trials"]:
            other = plain[-1]["all"]
            if _is_lower(unseen, other) if other["trials"] else other["rate"] > unseen["interval"][1]:
                yield (
                    f"Run {plain[-1]['run']} scored {other['rate']:.0%}, but in run {score['run']} its checkpoint "
                    f"succeeds in {unseen['rate']:.0%} of trials under conditions that it was not trained on."
                )


def _diagnose(data: Mapping[str, Any]) -> Iterator[Diagnosis]:
    for split in (split for split in data["splits"] if split["leaks"]):
        yield Diagnosis("leaky_split", f"Split {split['name']} leaks: {' '.join(split['leaks'])}")
    for name, count in data["simulated_tests"].items():
        message = f"The test data of {name} has simulated episodes ({count:,}): a score there is no score on hardware."
        yield Diagnosis("simulated_test", message)
    for message in islice(_generalisation_gaps(data["scores"]), 1):
        yield Diagnosis("generalisation_gap", message)
    for row in data["across_places"][-1:]:
        real = row["places"].get(HARDWARE)
        for place, found in row["places"].items():
            if real and _is_lower(real, found):
                message = f"{place} flatters the policy: {found['rate']:.0%} there, {real['rate']:.0%} on hardware."
                yield Diagnosis("simulator_gap", message)

"""A run's trials, set against what its policy was trained on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from regrasp.catalog.episode_table import BLANKS, TIME_KEYS, EpisodeTable, Mask
from regrasp.store.context import as_text
from regrasp.store.details import Trial
from regrasp.store.pseudonyms import plain_name
from regrasp.store.records import Record

HARDWARE = "hardware"
_NO_CONDITION = ("success", "outcome", "failure_mode", "simulated", "simulator", "session", "policy", *TIME_KEYS)
_Z = 1.96


class Success(TypedDict):
    """As `record_run` returns it. With no trials there is no interval."""

    trials: int
    successes: int
    rate: float | None
    interval: list[float] | None


class KeyResults(TypedDict):
    key: str
    seen: Success
    unseen: Success


class UnseenCondition(Success):
    """It has at least one trial."""

    key: str
    value: str


class PlaceResults(TypedDict):
    """Success on hardware or in one simulator, under conditions that training did and did not have."""

    all: Success
    seen: Success
    unseen: Success
    keys: list[KeyResults]
    unseen_conditions: list[UnseenCondition]
    not_in_training_context: list[str]


def success_of(trials: Iterable[Trial]) -> Success:
    """The rate, with Wilson's 95% interval."""
    outcomes = [trial["success"] for trial in trials]
    count, successes = len(outcomes), sum(outcomes)
    if not count:
        return {"trials": 0, "successes": 0, "rate": None, "interval": None}
    middle = (successes + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(successes * (count - successes) / count + _Z**2 / 4) / (count + _Z**2)
    interval = [max(middle - half, 0.0), min(middle + half, 1.0)]
    return {"trials": count, "successes": successes, "rate": successes / count, "interval": interval}


def highest_rate(success: Success) -> float:
    """The upper end of the interval. With no trials, no rate is ruled out."""
    return success["interval"][1] if success["interval"] else 1.0


def by_place(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """By simulator, or `hardware`."""
    places = defaultdict(list)
    for trial in trials:
        places[as_text(trial.get("simulator") or ("simulation" if trial.get("simulated") else HARDWARE))].append(trial)
    return dict(places)


def seen_and_unseen(trials: Sequence[Trial], episodes: EpisodeTable, trained: Mask) -> PlaceResults:
    """A trial is unseen if training lacks any of its values. A key that training does not record tells nothing."""
    keys = [key for key in {key: 0 for trial in trials for key in trial} if key not in _NO_CONDITION]
    rows, is_new = list[KeyResults](), dict[int, bool]()
    conditions: list[UnseenCondition] = []
    for key in (key for key in keys if (episodes.knows(key) & trained).any()):
        groups = episodes.groups(key)
        known = {plain_name(name) for name, count in zip(groups.names, groups.counts(trained), strict=True) if count}
        sides: dict[bool, list[Trial]] = {False: [], True: []}
        by_value = defaultdict(list)
        for number, trial in enumerate(trials):
            if plain_name(as_text(trial.get(key, ""))) not in BLANKS:
                values = list(map(as_text, own if isinstance(own := trial.get(key), list) else [own]))
                unseen = [value for value in values if plain_name(value) not in known]
                sides[bool(unseen)].append(trial)
                is_new[number] = is_new.get(number, False) or bool(unseen)
                for value in unseen:
                    by_value[value].append(trial)
        rows.append({"key": key, "seen": success_of(sides[False]), "unseen": success_of(sides[True])})
        conditions += [{"key": key, "value": value, **success_of(own)} for value, own in by_value.items()]
    return {
        "all": success_of(trials),
        "seen": success_of(trials[number] for number, unseen in is_new.items() if not unseen),
        "unseen": success_of(trials[number] for number, unseen in is_new.items() if unseen),
        "keys": rows,
        "unseen_conditions": sorted(conditions, key=highest_rate),
        "not_in_training_context": [key for key in keys if key not in {row["key"] for row in rows}],
    }


def ancestry(run: Record, runs: Mapping[str, Record]) -> list[Record]:
    """The run, and all that it starts from, oldest first."""
    names = {run.name}
    for other in reversed([*runs.values()]):  # A run comes after those that it cites.
        if other.name in names:
            names |= {key.removeprefix("run/") for key in other.cites if key.startswith("run/")}
    return [other for other in runs.values() if other.name in names]


def release_of(run: Record) -> str:
    return next(key.removeprefix("release/") for key in run.cites if key.startswith("release/"))


def trainings_of(run: Record, runs: Mapping[str, Record]) -> list[Record]:
    """The runs that made a run's checkpoint. An evaluation whose training is not recorded stands for it."""
    line = ancestry(run, runs)
    return [one for one in line if one.details.get("kind", "training") == "training"] or line[:1]


def trained_on(run: Record, runs: Mapping[str, Record]) -> list[str]:
    """The releases behind a run's checkpoint."""
    return list(dict.fromkeys(map(release_of, trainings_of(run, runs))))

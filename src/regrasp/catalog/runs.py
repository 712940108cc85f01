"""What a store knows of its runs: their summaries, their checkpoints, and what they were trained on."""

from typing import TypedDict

from regrasp.catalog.episode_table import EpisodeTable, Mask
from regrasp.catalog.trials import PlaceResults, Success, by_place, release_of, seen_and_unseen, success_of, trained_on
from regrasp.model.parts import TRAIN
from regrasp.store.lineage import Lineage
from regrasp.store.records import Record, read_record, read_summaries
from regrasp.store.store import Snapshot

# In this form because `from` is a keyword.
_Parents = TypedDict("_Parents", {"from": list[str]})


class RunSummary(_Parents):
    name: str
    release: str
    kind: str | None
    checkpoint: str | None
    results: dict[str, float] | None
    simulator: str | None
    author: str | None
    message: str | None
    success: Success


class RunReport(RunSummary):
    """What `regrasp run show` gives. `trained_on` names releases."""

    trained_on: list[str]
    training_episodes: int
    places: dict[str, PlaceResults]


def summary_of(run: Record) -> RunSummary:
    return {
        "name": run.name,
        "release": release_of(run),
        "from": [key.removeprefix("run/") for key in run.cites if key.startswith("run/")],
        "kind": run.details.get("kind"),
        "checkpoint": run.details.get("checkpoint"),
        "results": run.details.get("results"),
        "simulator": run.details.get("simulator"),
        "author": run.details.get("author"),
        "message": run.details.get("message"),
        "success": success_of(run.details.get("trials", ())),
    }


def hashes_of(run: Record) -> set[str]:
    return set(filter(None, [run.details.get("checkpoint"), *run.details.get("checkpoint_files", ())]))


def runs_behind(snapshot: Snapshot, policies: set[str]) -> dict[str, Record]:
    """A policy cites a run by its name or by its checkpoint's hash."""
    runs = read_summaries(snapshot, "run")
    known = {digest.removeprefix("sha256:"): run for run in reversed(runs.values()) for digest in hashes_of(run)} | runs
    return {name: run for name in policies if (run := known.get(name.removeprefix("sha256:")))}


class RunJudge:
    """Sets runs' trials against their training data, with the context that the store has today."""

    def __init__(self, snapshot: Snapshot, table: EpisodeTable) -> None:
        self.runs = read_summaries(snapshot, "run")
        self._snapshot, self._table = snapshot, table
        self._trained: dict[str, list[str]] = {}

    def describe(self, run: Record) -> RunReport:
        releases = trained_on(run, self.runs)
        ids = {episode for name in releases for episode in self._training_part(name)}
        trained: Mask = self._table.mask_of(ids)
        places = by_place(run.details.get("trials", ()))
        return {
            **summary_of(run),
            "trained_on": releases,
            "training_episodes": len(ids),
            "places": {place: seen_and_unseen(trials, self._table, trained) for place, trials in places.items()},
        }

    def _training_part(self, release: str) -> list[str]:
        if release not in self._trained:
            ids = read_record(self._snapshot, "release", release).parts.get(TRAIN, [])
            self._trained[release] = list(map(Lineage(self._snapshot).current, ids))
        return self._trained[release]

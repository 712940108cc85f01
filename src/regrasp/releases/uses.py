"""From an episode to the splits, releases and runs that used it."""

from typing import TypedDict, final

from regrasp.catalog.runs import RunSummary, runs_behind, summary_of
from regrasp.catalog.trials import ancestry, release_of, trained_on
from regrasp.model.parts import TRAIN
from regrasp.store import views
from regrasp.store.lineage import Lineage, resolve_names
from regrasp.store.records import Record
from regrasp.store.store import Snapshot


class Citation(TypedDict):
    name: str
    version: int
    part: str


class RunOnEpisode(RunSummary):
    trained_on_it: bool


@final
class EpisodeUses(TypedDict):
    episode: str
    rollout_of: RunSummary | None
    purged: bool
    splits: list[Citation]
    releases: list[dict[str, str]]
    left_out_of: list[dict[str, str]]
    runs: list[RunOnEpisode]


def uses_of(snapshot: Snapshot, runs: dict[str, Record], name: str) -> EpisodeUses:
    """A purged episode is still traced by its whole ID."""
    is_purged = len(snapshot.unordered("tombstones", ["episode"], episode=[name])) > 0
    episode = name if is_purged else resolve_names(snapshot, [name])[name]
    cited: dict[str, dict[str, Citation]] = {"split": {}, "release": {}, "release_left_out": {}}
    for row in snapshot.rows("citations", episode=Lineage(snapshot).family([episode])):
        kind, _, record = row["key"].partition("/")
        cited.get(kind, {})[record] = {"name": record, "version": row["version"], "part": row["part"]}
    trained = {record for record, row in cited["release"].items() if row["part"] == TRAIN}
    policies = views.query(snapshot, "SELECT policy FROM episodes", only=Lineage(snapshot).family([episode]))
    authors = runs_behind(snapshot, set(filter(None, policies["policy"].to_pylist())))
    return {
        "episode": episode,
        "rollout_of": next(map(summary_of, authors.values()), None),
        "purged": is_purged,
        "splits": list(cited["split"].values()),
        "releases": [{"name": record, "part": row["part"]} for record, row in cited["release"].items()],
        "left_out_of": [{"name": record, "reason": row["part"]} for record, row in cited["release_left_out"].items()],
        "runs": [
            {**summary_of(run), "trained_on_it": not trained.isdisjoint(trained_on(run, runs))}
            for run in runs.values()
            if any(release_of(one) in cited["release"] for one in ancestry(run, runs))
        ],
    }

"""From a run or a release back to its episodes, and from an episode to all that used it."""

from typing import Any, TypedDict, final

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.origins import Origins
from regrasp.catalog.runs import RunSummary, runs_behind, summary_of
from regrasp.catalog.trials import ancestry, release_of, trained_on
from regrasp.model.parts import TRAIN
from regrasp.store import views
from regrasp.store.lineage import Lineage, resolve_names
from regrasp.store.records import Record, read_record
from regrasp.store.store import Snapshot


class TracedRelease(TypedDict):
    """`episodes` counts those of each part, and `left_out` those left out for each reason."""

    name: str
    commit: int
    episodes: dict[str, int]
    purged: list[str]
    annotations: dict[str, int]
    purpose: str | None
    use: str | None
    split: str | None
    recipe: object
    approved_by: str | None
    waivers: dict[str, dict[str, str]] | None
    left_out: dict[str, int] | None


@final
class ProvenanceReport(TypedDict):
    """`episodes` has the `id` and `license` of each training episode."""

    checkpoint: str | None
    runs: list[RunSummary]
    releases: list[TracedRelease]
    episodes: list[dict[str, str | None]]
    licensing: dict[str, Any]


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


def provenance_of(
    snapshot: Snapshot, runs: dict[str, Record], subjects: list[Record], names: list[str], use: str | None
) -> ProvenanceReport:
    line = {one.name for run in subjects for one in ancestry(run, runs)}
    line |= {run.name for run in runs.values() if release_of(run) in names}
    names = names or list(dict.fromkeys(name for run in subjects for name in trained_on(run, runs)))
    releases, lineage = [read_record(snapshot, "release", name) for name in names], Lineage(snapshot)
    ids = list(dict.fromkeys(episode for release in releases for episode in release.parts.get(TRAIN, ())))
    table, origins = EpisodeTable.read(snapshot), Origins(snapshot, find_twins(snapshot))
    use = use or min(release.details.get("use", "research") for release in releases)  # Commercial sorts first.
    return {
        "checkpoint": subjects[0].details.get("checkpoint") if subjects else None,
        "runs": [summary_of(run) for run in runs.values() if run.name in line],
        "releases": [
            {
                "name": release.name,
                "commit": release.commit,
                "episodes": {part: len(members) for part, members in release.parts.items()},
                "purged": list(release.purged),
                "annotations": dict(release.annotations),
                "purpose": release.details.get("purpose"),
                "use": release.details.get("use"),
                "split": release.details.get("split"),
                "recipe": release.details.get("recipe"),
                "approved_by": release.details.get("approved_by"),
                "waivers": release.details.get("waivers"),
                "left_out": release.details.get("left_out"),
            }
            for release in releases
        ],
        "episodes": [{"id": episode, "license": origins.license(episode)} for episode in ids],
        "licensing": origins.clear(table.take(table.mask_of(map(lineage.current, ids))), use).to_json(),
    }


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

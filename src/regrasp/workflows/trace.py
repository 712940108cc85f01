"""`regrasp trace`: from a checkpoint back to its episodes, and from an episode to all that used it."""

import os
import re
from pathlib import Path
from typing import Any

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import parse_use
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.origins import Origins
from regrasp.catalog.trials import ancestry, release_of, trained_on
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.wording import some_of
from regrasp.store import views
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage, parse_number, resolve_names
from regrasp.store.records import Record, read_record, read_summaries
from regrasp.store.store import Snapshot
from regrasp.workflows.runs import hash_checkpoint, hashes_of, runs_behind, summary_of

_HASH_START = re.compile(r"(?:sha256:)?([0-9a-f]{12,64})")
_SHOWN = ("purpose", "use", "split", "recipe", "approved_by", "waivers", "left_out")


def trace(subject: FilePath | int, *, use: str | None = None, store: StorePath = None) -> dict[str, Any]:
    """Follow a run, a release, a checkpoint (a path or its hash) or an episode; a name is tried in that order.

    For an episode, the result lists the `splits`, `releases` and `runs` that used it, and the run that it is a
    `rollout_of`. For the others it is a provenance report: the `runs`, their `releases`, the `episodes` trained on,
    and their `licensing` as it is known today, for `use` or else the releases' own.
    """
    name = str(subject) if isinstance(subject, int) else os.fspath(subject)
    snapshot, use = snapshot_of(store), use and parse_use(use)
    runs = read_summaries(snapshot, "run")
    if name in runs:
        return _provenance(snapshot, runs, [runs[name]], [], use)
    if f"release/{name}" in snapshot.state.versions:
        return _provenance(snapshot, runs, [], [name], use)
    is_path = bool(name) and Path(name).expanduser().exists()
    start = _HASH_START.fullmatch(name.lower())
    if is_path or start:
        wanted = (f"sha256:{start[1]}",) if start else tuple(hash_checkpoint(name))
        if found := [run for run in runs.values() if any(digest.startswith(wanted) for digest in hashes_of(run))]:
            return _provenance(snapshot, runs, found, [], use)
        if not parse_number(name):
            raise RegraspError(
                f"{name}: no run has the checkpoint {wanted[0]}. It has changed since, or was never recorded with "
                "`regrasp run record`."
            )
    if not (parse_number(name) or re.match(r"e\d+-", name)):
        known = some_of([*runs, *snapshot.names("release")], 10) or "none"
        raise StoreError(f"{name!r} is no run, release, checkpoint or episode. The runs and releases are: {known}.")
    return _uses(snapshot, runs, name)


def _provenance(
    snapshot: Snapshot, runs: dict[str, Record], subjects: list[Record], names: list[str], use: str | None
) -> dict[str, Any]:
    line = {one.name for run in subjects for one in ancestry(run, runs)}
    line |= {run.name for run in runs.values() if release_of(run) in names}
    names = names or list(dict.fromkeys(name for run in subjects for name in trained_on(run, runs)))
    releases, lineage = [read_record(snapshot, "release", name) for name in names], Lineage(snapshot)
    ids = list(dict.fromkeys(episode for release in releases for episode in release.parts.get(TRAIN, ())))
    facts, origins = EpisodeTable.read(snapshot), Origins(snapshot, find_twins(snapshot))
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
                **{key: release.details.get(key) for key in _SHOWN},
            }
            for release in releases
        ],
        "episodes": [{"id": episode, "license": origins.license(episode)} for episode in ids],
        "licensing": origins.clear(facts.take(facts.mask_of(map(lineage.current, ids))), use).to_json(),
    }


def _uses(snapshot: Snapshot, runs: dict[str, Record], name: str) -> dict[str, Any]:
    """A purged episode is still traced by its whole ID."""
    is_purged = len(snapshot.unordered("tombstones", ["episode"], episode=[name])) > 0
    episode = name if is_purged else resolve_names(snapshot, [name])[name]
    cited: dict[str, dict[str, dict[str, Any]]] = {"split": {}, "release": {}, "release_left_out": {}}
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

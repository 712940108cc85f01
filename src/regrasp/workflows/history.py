"""`regrasp log` and `diff`: what happened, and what changed between two commits or two releases."""

import json
from collections import defaultdict
from typing import TypedDict

from regrasp.catalog.lookup import StorePath, snapshot_of
from regrasp.releases.differences import ReleaseDifference, compare_releases
from regrasp.store.differences import Difference, compare_commits

_SHOWN = ("author", "author_kind", "message", "owner", "reason", "rule")


class CommitSummary(TypedDict):
    """Each of `versions` has a `kind`, `name` and `version`, and any author, message or reason."""

    commit: int
    time: str
    action: str
    counts: dict[str, int]
    sources: list[str]
    versions: list[dict[str, str | int]]


def read_log(limit: int | None = None, *, store: StorePath = None) -> list[CommitSummary]:
    """The newest commits first. Authors, messages and sources are not in the log itself; they are joined to it."""
    snapshot = snapshot_of(store)
    first = 1 if limit is None else max(snapshot.commit - limit + 1, 1)
    versions, sources = defaultdict(list), defaultdict(set)
    for row in snapshot.rows("documents", since=first):
        details = {key: value for key, value in json.loads(row["document"]).items() if key in _SHOWN and value}
        versions[row["commit"]].append({key: row[key] for key in ("kind", "name", "version")} | details)
    for row in snapshot.table("arrivals", ["source"], first).group_by(["commit", "source"]).aggregate([]).to_pylist():
        sources[row["commit"]].add(row["source"])
    return [
        {
            "commit": entry.number,
            "time": entry.time.isoformat(),
            "action": entry.action,
            "counts": entry.counts,
            "sources": sorted(sources[entry.number]),
            "versions": versions[entry.number],
        }
        for entry in reversed(list(snapshot.entries(first)))
    ]


def diff_commits(old: int | None = None, new: int | None = None, *, store: StorePath = None) -> Difference:
    """`new` is by default the present, and `old` the commit before it."""
    after = snapshot_of(store, new)
    return compare_commits(after.at(max(after.commit - 1, 0) if old is None else old), after)


def is_release(name: str, *, store: StorePath = None) -> bool:
    return f"release/{name}" in snapshot_of(store).state.versions


def diff_releases(old: str, new: str, *, store: StorePath = None) -> ReleaseDifference:
    return compare_releases(snapshot_of(store), old, new)

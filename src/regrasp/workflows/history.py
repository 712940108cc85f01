"""`regrasp log` and `diff`: what happened, and what changed between two commits or two releases."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import TypedDict

from regrasp.catalog.lookup import StorePath, snapshot_of
from regrasp.releases.differences import ReleaseDifference, compare_releases
from regrasp.store import annotations
from regrasp.store.annotations import LabelChange
from regrasp.store.episodes import current_ids
from regrasp.store.lineage import Lineage
from regrasp.store.store import Snapshot

_SHOWN = ("author", "author_kind", "message", "owner", "reason", "rule")


@dataclass(frozen=True)
class Difference:
    """Attributes:
    removed: Episodes that only the first commit has, which happens when it is the later one.
    superseded: The new ID for each old one.
    derived_again: Episodes that a rebuild changed without changing their ID.
    documents: The versions at both commits of the vocabulary, the schema, sets and records that differ.
    """

    old: int
    new: int
    added: list[str]
    removed: list[str]
    superseded: dict[str, str]
    derived_again: list[str]
    purged: list[str]
    labels: dict[str, list[LabelChange]]
    documents: dict[str, tuple[int, int]]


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
    before = after.at(max(after.commit - 1, 0) if old is None else old)
    earlier, later = sorted((before, after), key=lambda snapshot: snapshot.commit)
    was, now, lineage = set(current_ids(before)), set(current_ids(after)), Lineage(later)
    superseded = {episode: lineage.current(episode) for episode in sorted(was ^ now) if episode in lineage.superseded}
    superseded = {old_id: new_id for old_id, new_id in superseded.items() if {old_id, new_id} <= was | now}
    related = {*superseded, *superseded.values()}
    touched = set(later.table("episodes", ["id"], earlier.commit + 1)["id"].to_pylist())
    versions = _versions(before), _versions(after)
    documents = {
        key: (versions[0].get(key, 0), versions[1].get(key, 0)) for key in sorted({*versions[0], *versions[1]})
    }
    documents = {key: pair for key, pair in documents.items() if pair[0] != pair[1]}
    labels = {}
    for key, pair in documents.items():
        if (name := key.removeprefix(f"{annotations.KIND}/")) != key:
            labels[name] = list(annotations.compare(*(annotations.read_set(later, name, version) for version in pair)))
    return Difference(
        old=before.commit,
        new=after.commit,
        added=sorted(now - was - related),
        removed=sorted(was - now - related),
        superseded=superseded,
        derived_again=sorted(touched & was & now),
        purged=sorted(later.table("tombstones", ["episode"], earlier.commit + 1)["episode"].to_pylist()),
        labels=labels,
        documents=documents,
    )


def is_release(name: str, *, store: StorePath = None) -> bool:
    return f"release/{name}" in snapshot_of(store).state.versions


def diff_releases(old: str, new: str, *, store: StorePath = None) -> ReleaseDifference:
    return compare_releases(snapshot_of(store), old, new)


def _versions(snapshot: Snapshot) -> dict[str, int]:
    return {row["key"]: row["version"] for row in snapshot.rows("documents", ["key", "version"])}

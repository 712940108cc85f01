"""Splits, releases and runs: named, versioned records that cite episodes and annotation versions.

A split follows its episodes to their successors. A release is read at the commit that made it, so nothing later
changes it, except a purge. A run cites a release.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from regrasp.model.wording import some_of, suggestion
from regrasp.store import annotations
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.store import Change, Snapshot

Kind = Literal["split", "release", "run"]


@dataclass(frozen=True)
class Record:
    """Attributes:
    parts: Episode IDs by part, without the purged ones.
    annotations: The version of each set that it pins.
    cites: The records that it builds on, as `kind/name` and version.
    """

    kind: Kind
    name: str
    version: int
    commit: int
    parts: Mapping[str, list[str]]
    purged: Sequence[str] = ()
    annotations: Mapping[str, int] = field(default_factory=dict)
    cites: Mapping[str, int] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)


def write_record(
    change: Change,
    kind: Kind,
    name: str,
    parts: Mapping[str, Sequence[str]] | None = None,
    *,
    cites: Mapping[str, int] | None = None,
    details: Mapping[str, Any] | None = None,
) -> int:
    """Add a record's next version. A release has only one, which pins every annotation set as it now is."""
    base, parts = change.base, parts or {}
    if kind == "release" and change.next_version(kind, name) > 1:
        raise StoreError(f"a release is already named {name!r}, and releases never change. Choose another name.")
    ids = {episode for episodes in parts.values() for episode in episodes}
    if unknown := ids - episode_rows(base, ids, ()).keys():
        raise StoreError(f"{kind} {name} cites {some_of(sorted(unknown))}, which the store does not hold.")
    for key, version in (cites or {}).items():
        if not 1 <= version <= base.state.versions.get(key, 0):
            raise StoreError(f"{kind} {name} cites {key} version {version}, which the store does not hold.")
    prefix = f"{annotations.KIND}/"
    pinned = {key.removeprefix(prefix): number for key, number in base.state.versions.items() if key.startswith(prefix)}
    document = {"annotations": pinned if kind == "release" else {}, "cites": cites or {}, "details": details or {}}
    version = change.add_document(kind, name, {**document, "parts": list(parts)})
    change.rows["citations"] += [
        {"episode": episode, "key": f"{kind}/{name}", "version": version, "part": part}
        for part, episodes in parts.items()
        for episode in episodes
    ]
    return version


def read_record(snapshot: Snapshot, kind: Kind, name: str, version: int | None = None) -> Record:
    row = snapshot.document(kind, name, version)
    if row is None:
        names = snapshot.names(kind)
        wanted = name if version is None else f"{name}@{version}"
        raise StoreError(f"no {kind} is named {wanted!r}. {suggestion(name, names) if names else 'There is none yet.'}")
    document, lineage = row["document"], Lineage(snapshot)
    cited = [found for found in snapshot.rows("citations", key=[row["key"]]) if found["version"] == row["version"]]
    tombstones = snapshot.head.table("tombstones", ["episode"], episode=[found["episode"] for found in cited])
    purged = set(tombstones["episode"].to_pylist())
    parts: dict[str, list[str]] = {part: [] for part in document["parts"]}
    for found in cited:
        if found["episode"] not in purged:
            parts[found["part"]].append(lineage.current(found["episode"]) if kind == "split" else found["episode"])
    pins = document["annotations"], document["cites"], document["details"]
    return Record(kind, name, row["version"], row["commit"], parts, sorted(purged), *pins)


def released_episodes(snapshot: Snapshot) -> set[str]:
    keys = [f"release/{name}" for name in snapshot.names("release")]
    return set(snapshot.table("citations", ["episode"], key=keys)["episode"].to_pylist())


def records_citing(snapshot: Snapshot, episodes: Collection[str]) -> dict[str, list[str]]:
    """The splits, releases and runs that use any of these episodes, directly or through one another."""
    hit = {(row["key"], row["version"]) for row in snapshot.rows("citations", ["key", "version"], episode=episodes)}
    for name in snapshot.names("run") if hit else ():
        for row in snapshot.versions("run", name):
            if hit & set(row["document"]["cites"].items()):
                hit.add((row["key"], row["version"]))
    names = defaultdict(set)
    for key, _ in hit:
        kind, _, name = key.partition("/")
        names[kind].add(name)
    return {kind: sorted(names[kind]) for kind in ("split", "release", "run")}

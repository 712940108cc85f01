"""Splits, releases and runs: named, versioned records that cite episodes and annotation versions.

A split follows its episodes to their successors. A release is read at the commit that made it, so nothing later
changes it, except a purge. A run cites a release, and the runs that it starts from.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from regrasp.model.wording import some_of, suggestion
from regrasp.store import annotations, tables
from regrasp.store.details import Details, EpisodeRecipe
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage
from regrasp.store.store import Change, Snapshot, to_json

Kind = Literal["split", "release", "run"]


@dataclass(frozen=True)
class Record:
    """One version of a split, a release or a run.

    Attributes:
        parts: Episode IDs by part, without the purged ones.
        annotations: The version of each set that it pins.
        cites: The records that it builds on, as `kind/name` and version.
        recipes: What a release does to single episodes on the way out, for those that have any.
    """

    kind: Kind
    name: str
    version: int
    commit: int
    parts: Mapping[str, list[str]]
    purged: Sequence[str] = ()
    annotations: Mapping[str, int] = field(default_factory=dict)
    cites: Mapping[str, int] = field(default_factory=dict)
    details: Details = field(default_factory=Details)
    recipes: Mapping[str, EpisodeRecipe] = field(default_factory=dict)

    @property
    def episodes(self) -> list[str]:
        return [episode for ids in self.parts.values() for episode in ids]


def write_record(
    change: Change,
    kind: Kind,
    name: str,
    parts: Mapping[str, Sequence[str]] | None = None,
    *,
    cites: Mapping[str, int] | None = None,
    details: Details | None = None,
    recipes: Mapping[str, EpisodeRecipe] | None = None,
    left_out: Mapping[str, Sequence[str]] | None = None,
) -> int:
    """Add a record's next version. A release has only one, which pins every annotation set as it now is.

    `left_out` has, by reason, the episodes that were considered and not taken.
    """
    base, parts = change.base, parts or {}
    refuse_if_taken(base, kind, name)
    ids = {episode for episodes in parts.values() for episode in episodes}
    if unknown := ids.difference(base.unordered("episodes", ["id"])["id"].to_pylist() if ids else ()):
        raise StoreError(f"{kind} {name} cites {some_of(sorted(unknown))}, which the store does not hold.")
    for key, version in (cites or {}).items():
        if not 1 <= version <= base.state.versions.get(key, 0):
            raise StoreError(f"{kind} {name} cites {key} version {version}, which the store does not hold.")
    prefix = f"{annotations.KIND}/"
    pinned = {key.removeprefix(prefix): number for key, number in base.state.versions.items() if key.startswith(prefix)}
    document = {"annotations": pinned if kind == "release" else {}, "cites": cites or {}, "details": details or {}}
    version = change.add_document(kind, name, {**document, "parts": list(parts)})
    own = {episode: to_json(recipe) for episode, recipe in (recipes or {}).items() if recipe}
    change.rows["citations"] += [
        {"episode": episode, "key": f"{kind}/{name}", "version": version, "part": part, "recipe": own.get(episode)}
        for part, episodes in parts.items()
        for episode in episodes
    ]
    change.rows["citations"] += [
        {"episode": episode, "key": f"{kind}_left_out/{name}", "version": version, "part": reason}
        for reason, episodes in (left_out or {}).items()
        for episode in episodes
    ]
    return version


def refuse_if_taken(snapshot: Snapshot, kind: Kind, name: str) -> None:
    """Only a split has versions."""
    if kind != "split" and f"{kind}/{name}" in snapshot.state.versions:
        raise StoreError(f"a {kind} is already named {name!r}, and {kind}s never change. Choose another name.")


def read_record(snapshot: Snapshot, kind: Kind, name: str, version: int | None = None) -> Record:
    row = snapshot.document(kind, name, version)
    if row is None:
        names = snapshot.names(kind)
        wanted = name if version is None else f"{name}@{version}"
        raise StoreError(f"no {kind} is named {wanted!r}. {suggestion(name, names) if names else 'There is none yet.'}")
    document, lineage = row["document"], Lineage(snapshot)
    cited = snapshot.table("citations", key=[row["key"]])
    cited = cited.filter(tables.among(cited["version"], [row["version"]]))
    ids, places, texts = (cited[column].to_pylist() for column in ("episode", "part", "recipe"))
    purged = set(snapshot.head.unordered("tombstones", ["episode"])["episode"].to_pylist()).intersection(ids)
    parts: dict[str, list[str]] = {part: [] for part in document["parts"]}
    for episode, part in zip(ids, places, strict=True):
        if episode not in purged:
            parts[part].append(lineage.current(episode) if kind == "split" else episode)
    recipes = {episode: json.loads(text) for episode, text in zip(ids, texts, strict=True) if text}
    pins = document["annotations"], document["cites"], document["details"]
    return Record(kind, name, row["version"], row["commit"], parts, sorted(purged), *pins, recipes)


def read_left_out(snapshot: Snapshot, record: Record) -> dict[str, str]:
    """The reason for each episode that a record left out."""
    rows = snapshot.unordered(
        "citations", ["episode", "version", "part"], key=[f"{record.kind}_left_out/{record.name}"]
    )
    rows = rows.filter(tables.among(rows["version"], [record.version]))
    return dict(zip(rows["episode"].to_pylist(), rows["part"].to_pylist(), strict=True))


def read_summaries(snapshot: Snapshot, kind: Kind) -> dict[str, Record]:
    """The newest version of each record of a kind, oldest first, without its episodes."""
    found = {}
    for row in snapshot.rows("documents", kind=[kind]):
        document = json.loads(row["document"])
        pins = document["annotations"], document["cites"], document["details"]
        parts: dict[str, list[str]] = {part: [] for part in document["parts"]}
        found[row["name"]] = Record(kind, row["name"], row["version"], row["commit"], parts, (), *pins)
    return found


def released_episodes(snapshot: Snapshot) -> set[str]:
    keys = [f"release/{name}" for name in snapshot.names("release")]
    return set(snapshot.table("citations", ["episode"], key=keys)["episode"].to_pylist())


def records_citing(snapshot: Snapshot, episodes: Collection[str]) -> dict[str, list[str]]:
    """The splits, releases and runs that use any of these episodes, directly or through one another."""
    hit = {(row["key"], row["version"]) for row in snapshot.rows("citations", ["key", "version"], episode=episodes)}
    for run in read_summaries(snapshot, "run").values() if hit else ():  # A run comes after those that it cites.
        if hit & set(run.cites.items()):
            hit.add((f"run/{run.name}", run.version))
    names = defaultdict(set)
    for key, _ in hit:
        kind, _, name = key.partition("/")
        names[kind].add(name)
    return {kind: sorted(names[kind]) for kind in ("split", "release", "run")}

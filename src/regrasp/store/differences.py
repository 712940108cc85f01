"""What differs between two commits of a store."""

from dataclasses import dataclass

from regrasp.store import annotations
from regrasp.store.annotations import LabelChange
from regrasp.store.episodes import current_ids
from regrasp.store.lineage import Lineage
from regrasp.store.store import Snapshot


@dataclass(frozen=True)
class Difference:
    """The episodes, labels and documents that differ between the commits `old` and `new`.

    Attributes:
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


def compare_commits(before: Snapshot, after: Snapshot) -> Difference:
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


def _versions(snapshot: Snapshot) -> dict[str, int]:
    return {row["key"]: row["version"] for row in snapshot.rows("documents", ["key", "version"])}

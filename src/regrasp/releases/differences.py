"""What differs between two releases, and why."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypedDict, TypeVar

from regrasp.store import annotations
from regrasp.store.episodes import current_ids
from regrasp.store.lineage import Lineage
from regrasp.store.records import Record, read_left_out, read_record
from regrasp.store.store import Snapshot

_Value = TypeVar("_Value")
_SETTINGS = ("purpose", "use", "where", "split", "weights", "recovery", "qualified_only", "waivers", "approved_by")


class ReleaseDifference(TypedDict):
    """`moved`, `settings` and each annotation set's `versions` have pairs of the old and the new value."""

    old: str
    new: str
    unchanged: int
    added: dict[str, list[str]]
    removed: dict[str, list[str]]
    moved: dict[str, list[str]]
    superseded: dict[str, str]
    treated_differently: list[str]
    purged: list[str]
    settings: dict[str, list[Any]]
    annotations: dict[str, dict[str, list[Any]]]


def compare_releases(snapshot: Snapshot, old: str, new: str) -> ReleaseDifference:
    """`added` and `removed` list episodes by the reason why the other release lacks them."""
    records = [read_record(snapshot, "release", name) for name in (old, new)]
    lineage = Lineage(snapshot)
    before, after = (
        {lineage.current(episode): (episode, part) for part, ids in record.parts.items() for episode in ids}
        for record in records
    )
    shared = [(before[key], after[key]) for key in after if key in before]
    settings = [{key: r.details.get(key) for key in _SETTINGS} | r.details.get("recipe", {}) for r in records]
    versions = _differences(*(record.annotations for record in records))
    labels: dict[str, dict[str, list[Any]]] = {}
    both = before.keys() & after.keys()
    for name, pair in versions.items():
        sides = (annotations.read_set(snapshot, name, version or 0) for version in pair)
        changes = [change for change in annotations.compare(*sides) if change.episode in both]
        labels[name] = {"versions": list(pair), "changes": [vars(change) for change in changes]}
    return {
        "old": old,
        "new": new,
        "unchanged": sum(was == now for was, now in shared),
        "added": _why_absent(snapshot, records[0], [after[key][0] for key in after if key not in before]),
        "removed": _why_absent(snapshot, records[1], [before[key][0] for key in before if key not in after]),
        "moved": {now[0]: [was[1], now[1]] for was, now in shared if was[1] != now[1]},
        "superseded": {was[0]: now[0] for was, now in shared if was[0] != now[0]},
        "treated_differently": [
            now[0] for was, now in shared if records[0].recipes.get(was[0]) != records[1].recipes.get(now[0])
        ],
        "purged": sorted({episode for record in records for episode in record.purged}),
        "settings": {key: list(pair) for key, pair in _differences(*settings).items()},
        "annotations": labels,
    }


def _differences(
    old: Mapping[str, _Value], new: Mapping[str, _Value]
) -> dict[str, tuple[_Value | None, _Value | None]]:
    return {key: (old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)}


def _why_absent(snapshot: Snapshot, record: Record, ids: list[str]) -> dict[str, list[str]]:
    lineage, found = Lineage(snapshot), defaultdict(list)
    reasons = {lineage.current(episode): why for episode, why in read_left_out(snapshot, record).items()}
    held = set(map(lineage.current, current_ids(snapshot.at(record.commit))))
    for episode in ids:
        key = lineage.current(episode)
        found[reasons.get(key) or ("not_selected" if key in held else "not_ingested")].append(episode)
    return dict(found)

"""What happened to one episode, commit by commit."""

import json
from collections.abc import Collection

from regrasp.review.index import ACTION, ANSWERED, Index
from regrasp.store import annotations, opinions
from regrasp.store.annotations import Labels
from regrasp.store.lineage import short_name
from regrasp.store.opinions import own_set
from regrasp.store.tables import Row

_MOST_ENTRIES = 200
_MOST_CHANGES = {"person": 12, "rule": 3, "model": 3}
_CITED = {"release": "Released in", "split": "Put in the split", "release_left_out": "Left out of the release"}


def history_of(index: Index, reviewer: str, rows: list[Row], family: Collection[str]) -> list[Row]:
    """The newest first. `rows` are its rows in the table of annotations, in order."""
    entries: dict[int, Row] = {}

    def entry(commit: int) -> Row:
        return entries.setdefault(commit, {"commit": commit, "notes": [], "versions": [], "changes": {}})

    for row in index.snapshot.rows("arrivals", ["source", "name"], episode=family):
        entry(row["commit"])["notes"].append(f"Ingested from {short_name(row['source'], row['name'])}")
    for row in index.snapshot.rows("citations", ["key", "part"], episode=family):
        kind, _, name = row["key"].partition("/")
        if kind in _CITED:
            entry(row["commit"])["notes"].append(f"{_CITED[kind]} {name} ({row['part'].replace('_', ' ')})")
    last: dict[str, Labels] = {}
    # Where a decision changed both, the shared set's old value is the one worth showing.
    for row in sorted(rows, key=lambda row: (row["commit"], not row["set_name"].startswith(opinions.PREFIX))):
        name, version = row["set_name"], index.versions[row["set_name"], row["version"]]
        labels, own = {"": annotations.labels_in("", row)}, entry(row["commit"])
        own |= {"author": version.author, "kind": version.author_kind, "message": version.message}
        is_own = own_set(version.author) == own_set(reviewer)
        own |= {"inputs": version.inputs, "can_undo": is_own and index.entry(row["commit"]).action == ACTION}
        own["episodes"] = index.entry(row["commit"]).counts.get("labelled", 1)
        own["versions"].append(f"{name}@{row['version']}")
        for change in annotations.compare(last.get(name, {}), labels):
            if change.key not in ("not_checked", ANSWERED):
                place = json.dumps([change.key, change.start_s, change.end_s, change.frame])
                own["changes"][place] = {key: value for key, value in vars(change).items() if key != "episode"}
        last[name] = labels
    return [
        {**own, "notes": list(dict.fromkeys(own["notes"])), "time": index.time_of(commit), "changes": changes[:most]}
        | {"more_changes": max(len(changes) - most, 0)}
        for commit, own in sorted(entries.items(), reverse=True)[:_MOST_ENTRIES]
        for changes, most in [(list(own["changes"].values()), _MOST_CHANGES[own.get("kind", "rule")])]
    ]

"""What happened to one episode, commit by commit."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from regrasp.review.index import ACTION, ANSWERED, UNDO, Index
from regrasp.store import annotations, opinions
from regrasp.store.annotations import LabelChange, Labels
from regrasp.store.lineage import short_name
from regrasp.store.opinions import own_set
from regrasp.store.rows import AnnotationRow

_MOST_ENTRIES = 200
_MOST_CHANGES = {"person": 12, "rule": 3, "model": 3}
_CITED = {"release": "Released in", "split": "Put in the split", "release_left_out": "Left out of the release"}


@dataclass
class HistoryEntry:
    """One that changed labels has an `author`, the `versions` that it made, and how many `episodes` it was about.

    `undoes` is the commit that it took back.
    """

    commit: int
    time: str = ""
    notes: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    changes: list[LabelChange] = field(default_factory=list)
    more_changes: int = 0
    author: str | None = None
    kind: str = "rule"
    message: str = ""
    inputs: Sequence[str] = ()
    episodes: int = 1
    can_undo: bool = False
    undoes: int | None = None


def history_of(index: Index, reviewer: str, rows: list[AnnotationRow], family: Collection[str]) -> list[HistoryEntry]:
    """The newest first. `rows` are its rows in the table of annotations, in order."""
    notes: dict[int, list[str]] = defaultdict(list)
    for arrival in index.snapshot.rows("arrivals", ["source", "name"], episode=family):
        notes[arrival["commit"]].append(f"Ingested from {short_name(arrival['source'], arrival['name'])}")
    for citation in index.snapshot.rows("citations", ["key", "part"], episode=family):
        kind, _, name = citation["key"].partition("/")
        if kind in _CITED:
            notes[citation["commit"]].append(f"{_CITED[kind]} {name} ({citation['part'].replace('_', ' ')})")
    commits = sorted({*notes, *(row["commit"] for row in rows)}, reverse=True)[:_MOST_ENTRIES]
    entries = {one: HistoryEntry(one, index.time_of(one), [*dict.fromkeys(notes[one])]) for one in commits}
    changes: dict[int, dict[object, LabelChange]] = defaultdict(dict)
    last: dict[str, Labels] = {}
    # Where a decision changed both, the shared set's old value is the one worth showing.
    for row in sorted(rows, key=lambda row: (row["commit"], not row["set_name"].startswith(opinions.PREFIX))):
        name, labels = row["set_name"], {"": annotations.labels_in("", row)}
        for change in annotations.compare(last.get(name, {}), labels):
            if change.key not in ("not_checked", ANSWERED):
                changes[row["commit"]][change.key, change.start_s, change.end_s, change.frame] = change
        last[name] = labels
        if entry := entries.get(row["commit"]):
            version, logged = index.versions[name, row["version"]], index.entry(entry.commit)
            entry.author, entry.kind, entry.inputs = version.author, version.author_kind, version.inputs
            entry.message, entry.episodes = version.message, logged.counts.get("labelled", 1)
            entry.can_undo = own_set(version.author) == own_set(reviewer) and logged.action == ACTION
            entry.versions.append(f"{name}@{row['version']}")
    for entry in entries.values():
        found, most = [*changes[entry.commit].values()], _MOST_CHANGES[entry.kind]
        entry.changes, entry.more_changes = found[:most], len(found[most:])
        if entry.message.startswith(UNDO) and (number := entry.message.removeprefix(UNDO)).isdecimal():
            entry.undoes = int(number)
    return [*entries.values()]

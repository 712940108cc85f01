"""Annotation sets. A version stores the labels of the episodes that it changed, and nothing else."""

import getpass
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from regrasp.model.wording import suggestion
from regrasp.store.errors import LabelError
from regrasp.store.lineage import Lineage
from regrasp.store.rows import AnnotationRow, DocumentVersion, LabelEntry
from regrasp.store.store import Change, Snapshot, to_json
from regrasp.store.vocabulary import pin_vocabulary

KIND = "annotations"
GATE = "gate"
"""What `check` found. It describes one derivation, so it does not follow to a successor."""
REVIEW = "review"
"""People's verdicts, which outrank the gate's."""
CORRECTIONS = "corrections"
"""Task, regime, licence, units and context, laid over the manifest."""
DEFAULT_SET = "labels"
RECORDED = "recorded"
"""Takeovers, outcomes and other events as their source stated them."""
SIGNALS, EVENTS = "signals", "events"
"""What `annotate` measured, and the moments that it found."""
PROPOSALS = "proposals"
"""What `annotate` carried from people's examples."""
SCORES, ADVANTAGES = "scores", "advantages"
"""What a reward model and a value model gave each frame."""
TRIM = "trim"
"""The key, in `REVIEW`, of the span that a person chose to keep."""

Place = tuple[float | None, float | None, int | None]
"""A label's start and end in seconds, and its frame."""
WHOLE: Place = (None, None, None)
AuthorKind = Literal["person", "rule", "model"]
AUTHOR_KINDS = get_args(AuthorKind)


@dataclass(frozen=True)
class Label:
    """Values for a whole episode, for the span from `start_s` up to `end_s`, or for one `frame`.

    Attributes:
        episode: An ID. When writing, also a number or `dataset:number`.
        version: The version of the set that wrote it.
    """

    episode: str
    values: Mapping[str, Any]
    start_s: float | None = None
    end_s: float | None = None
    frame: int | None = None
    version: int | None = field(default=None, compare=False)

    @property
    def place(self) -> Place:
        return self.start_s, self.end_s, self.frame

    @property
    def is_whole(self) -> bool:
        return self.place == WHOLE


@dataclass(frozen=True)
class Provenance:
    """Who made a version, and from what. `inputs` are free text, such as `outcomes@3` or a checkpoint's hash."""

    author: str
    kind: AuthorKind = "person"
    inputs: Sequence[str] = ()
    message: str = ""


@dataclass(frozen=True)
class LabelChange:
    """`None` on one side means that the value was added or removed."""

    episode: str
    start_s: float | None
    end_s: float | None
    frame: int | None
    key: str
    before: Any
    after: Any


Labels = dict[str, list[Label]]
"""By episode ID."""


def default_author() -> str:
    try:
        return os.environ.get("REGRASP_AUTHOR") or getpass.getuser()
    except (OSError, KeyError, ImportError):
        return "unknown"


def find_version(snapshot: Snapshot, name: str, version: int | None = None) -> DocumentVersion:
    row = snapshot.document(KIND, name, version)
    if row is not None:
        return row
    if newest := snapshot.document(KIND, name):
        raise LabelError(f"{name} has no version {version}; they run from 1 to {newest['version']}.")
    names = snapshot.names(KIND)
    raise LabelError(
        f"no set of labels is named {name!r}. {suggestion(name, names) if names else 'There is none yet.'}"
    )


def read_rows(snapshot: Snapshot, **match: Collection[str]) -> list[AnnotationRow]:
    """Oldest first. `column=values` keeps those with one of the values."""
    return list(snapshot.table("annotations", None, 1, **match).to_pylist())


def read_set(
    snapshot: Snapshot, name: str, version: int | None = None, episodes: Collection[str] | None = None
) -> Labels:
    """The labels in one version, under the IDs that their episodes have in `snapshot`."""
    if f"{KIND}/{name}" not in snapshot.state.versions:
        return {}
    lineage = Lineage(snapshot)
    if episodes is None:
        rows = read_rows(snapshot, set_name=[name])
    else:
        rows = read_rows(snapshot, episode=episodes if name == GATE else lineage.family(episodes))
    newest = {
        row["episode"] if name == GATE else lineage.current(row["episode"]): row
        for row in rows
        if row["set_name"] == name and (version is None or row["version"] <= version)
    }
    return {episode: labels for episode, row in newest.items() if (labels := labels_in(episode, row))}


def whole_values(snapshot: Snapshot, name: str, episodes: Collection[str]) -> dict[str, Mapping[str, Any]]:
    """What a set says about each of these episodes as a whole."""
    found = read_set(snapshot, name, episodes=episodes)
    return {episode: labels[0].values for episode, labels in found.items() if labels[0].is_whole}


def read_trims(snapshot: Snapshot, episodes: Collection[str]) -> dict[str, Label]:
    """Of several, the newest counts."""
    found = read_set(snapshot, REVIEW, episodes=episodes)
    spans = (label for labels in found.values() for label in labels if label.end_s and label.values.get(TRIM))
    return {label.episode: label for label in sorted(spans, key=lambda label: label.version or 0)}


def merged(old: Sequence[Label], new: Sequence[Label], *, keep_blanks: bool = False) -> list[Label]:
    """Lay `new` over `old`, place by place. A value of `None` removes its key."""
    by_place = {label.place: label for label in old}
    for label in new:
        before = by_place.get(label.place)
        values = {**(before.values if before else {}), **label.values}
        values = {key: value for key, value in values.items() if keep_blanks or value is not None}
        if before is None or to_json(values) != to_json(before.values):
            by_place[label.place] = replace(label, values=values, version=None)
    kept = (label for label in by_place.values() if label.values)
    return sorted(kept, key=lambda label: [-1 if part is None else part for part in (label.frame, *label.place[:2])])


def write_version(
    change: Change, name: str, labels: Labels, provenance: Provenance, details: Mapping[str, Any] | None = None
) -> int | None:
    """Give each episode in `labels` exactly those labels. Returns the new version, or `None` if nothing differs."""
    before = read_set(change.base, name, episodes=labels)
    changed = {episode: new for episode, new in labels.items() if _content(new) != _content(before.get(episode, []))}
    previous = change.base.document(KIND, name) if details else None
    if not changed and (not details or (previous and previous["document"].get("details") == details)):
        return None
    document = {
        "author": provenance.author,
        "author_kind": provenance.kind,
        "inputs": list(provenance.inputs),
        "message": provenance.message,
        "vocabulary_version": pin_vocabulary(change).version,
        "episodes": len(changed),
    }
    version = change.add_document(KIND, name, {**document, "details": details} if details else document)
    change.rows["annotations"] += [_to_row(name, version, episode, new) for episode, new in changed.items()]
    change.counts["labelled"] = len({row["episode"] for row in change.rows["annotations"]})
    return version


def compare(before: Labels, after: Labels) -> Iterator[LabelChange]:
    for episode in sorted(before.keys() | after.keys()):
        old, new = _by_key(before.get(episode, [])), _by_key(after.get(episode, []))
        for place, key in {**old, **new}:
            if to_json(old.get((place, key))) != to_json(new.get((place, key))):
                yield LabelChange(episode, *place, key, old.get((place, key)), new.get((place, key)))


def _by_key(labels: Sequence[Label]) -> dict[tuple[Place, str], Any]:
    """A finding counts as one value, under its check and stream, because several can share a place."""
    values = {}
    for label in labels:
        if {"check", "severity", "message", "evidence"} <= label.values.keys():
            key = f"{label.values['check']} {label.values['stream'] or ''}".strip()
            values[label.place, key] = label.values["message"]
        else:
            values |= {(label.place, key): value for key, value in label.values.items()}
    return values


def _content(labels: Sequence[Label]) -> list[object]:
    return [(label.place, to_json(label.values)) for label in labels]  # As JSON, where true is not 1.


def _to_row(name: str, version: int, episode: str, labels: Sequence[Label]) -> AnnotationRow:
    entries: list[LabelEntry] = [
        {
            "start_s": label.start_s,
            "end_s": label.end_s,
            "frame": label.frame,
            "labels": to_json(label.values),
            "version": label.version or version,
        }
        for label in labels
    ]
    whole = entries.pop(0) if labels and labels[0].is_whole else None
    return {"episode": episode, "set_name": name, "version": version, "whole": whole, "parts": entries}


def labels_in(episode: str, row: AnnotationRow) -> list[Label]:
    return [
        Label(episode, json.loads(entry["labels"]), entry["start_s"], entry["end_s"], entry["frame"], entry["version"])
        for entry in filter(None, [row["whole"], *row.get("parts", ())])
    ]

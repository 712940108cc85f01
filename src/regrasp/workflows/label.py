"""`regrasp label`: write, read, compare and restore annotation sets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from regrasp.catalog.episode_sheet import EpisodeSheet
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import EpisodeName, FilePath, StorePath, select, snapshot_of, split_version
from regrasp.formats.sheets.sheet import typed_text
from regrasp.ingestion.inputs import cite_file
from regrasp.ingestion.label_sheets import SheetImport, apply_sheet
from regrasp.store import annotations, labelling
from regrasp.store.adoption import ADOPTED, as_adopted, selects_by_proposals
from regrasp.store.annotations import KIND, WHOLE, AuthorKind, Label, LabelChange, Place, Provenance
from regrasp.store.context import key_name, read_schema
from regrasp.store.errors import LabelError
from regrasp.store.outcomes import with_outcome
from regrasp.store.store import Change, Snapshot, Store
from regrasp.store.vocabulary import join_words, read_vocabulary

Versions = dict[str, int]
"""The new version of each set that changed; empty if the labels were already so."""


def add_labels(
    labels: Iterable[Label],
    *,
    store: StorePath = None,
    into: str | None = None,
    author: str | None = None,
    kind: AuthorKind = "person",
    inputs: Sequence[str] = (),
    message: str = "",
    replace_all: bool = False,
) -> Versions:
    """Add labels in one commit, or none of them. Returns the new version of each set that changed.

    Args:
        into: The set. By default a verdict goes to `review`, context to `corrections`, and the rest to `labels`.
        author: A person's, a rule's or a model's name; by default `REGRASP_AUTHOR`, else the login name.
        inputs: What the labels were made from, such as `outcomes@3` or a checkpoint's hash.
        replace_all: Drop the labels that these episodes had in the set, instead of adding to them.
    """
    named = [replace(label, episode=str(label.episode)) for label in labels]
    provenance = provenance_of(author, kind, inputs, message)
    return Store.open(store).apply(
        "label", lambda change: labelling.add_labels(change, named, provenance, into, wipe=replace_all)
    )


def read_labels(
    name: str = annotations.DEFAULT_SET,
    version: int | None = None,
    *,
    store: StorePath = None,
    episodes: Sequence[EpisodeName] = (),
) -> list[Label]:
    """One version of a set, by default the newest. Terms are as they were written, not mapped forward."""
    snapshot = snapshot_of(store)
    annotations.find_version(snapshot, name, version)
    found = annotations.read_set(snapshot, name, version, select(snapshot, episodes) if episodes else None)
    return [label for labels in found.values() for label in labels]


def provenance_of(author: str | None, kind: AuthorKind, inputs: Sequence[str], message: str) -> Provenance:
    if kind != "person" and not author:
        raise LabelError(f"labels by a {kind} need its name. Give it as the author.")
    return Provenance(author or annotations.default_author(), kind, inputs, message)


def label_selection(
    typed: Mapping[str, str],
    episodes: Sequence[EpisodeName],
    where: str | None,
    place: Place,
    provenance: Provenance,
    *,
    store: StorePath = None,
    into: str | None = None,
) -> Versions:
    """Give the same values, as typed on a command line, to several episodes."""

    def prepare(change: Change) -> Versions:
        schema = read_schema(change.base)
        values = {key: text if schema.is_text(key_name(key)) else typed_text(text) for key, text in typed.items()}
        values, ids = {key_name(key): value for key, value in values.items()}, _selected(change.base, episodes, where)
        values = join_words(change, values) if provenance.kind == "person" else values
        if place == WHOLE:
            values = with_outcome(values, read_vocabulary(change.base))
            if selects_by_proposals(where):
                values = as_adopted(values)
                ids = _unanswered(change.base, ids, values)
        return labelling.add_labels(change, [Label(episode, values, *place) for episode in ids], provenance, into)

    return Store.open(store).apply("label", prepare)


def import_labels(
    path: FilePath,
    provenance: Provenance,
    *,
    store: StorePath = None,
    into: str | None = None,
    replace_all: bool = False,
    overwrite: bool = False,
    dataset: str | None = None,
) -> SheetImport:
    """A sheet with an `episode` column, optionally `start_s` and `end_s` or `frame`, and a column for each key.

    Of a sheet that Regrasp wrote, only the edited cells count. With `overwrite`, so do those that undo a newer change.
    Its numbers are those of `dataset`, if one is given.
    """
    sheet = EpisodeSheet.read(path, dataset)
    cited = replace(provenance, inputs=[*provenance.inputs, cite_file(path)])
    return Store.open(store).apply(
        "label", lambda change: apply_sheet(change, sheet, cited, into, replace_all=replace_all, overwrite=overwrite)
    )


def remove_labels(
    name: str,
    keys: Sequence[str],
    episodes: Sequence[EpisodeName],
    where: str | None,
    place: Place | None,
    provenance: Provenance,
    *,
    store: StorePath = None,
) -> Versions:
    """Make a version without some labels: those with `keys`, or all; at `place`, or anywhere."""
    labelling.check_writable(name, provenance)
    going = {key_name(key) for key in keys}

    def without(label: Label) -> Label:
        if place is not None and not _is_at(label, place):
            return label
        return replace(label, values={key: value for key, value in label.values.items() if going and key not in going})

    def prepare(change: Change) -> Versions:
        annotations.find_version(change.base, name)
        old = annotations.read_set(change.base, name, episodes=_selected(change.base, episodes, where))
        new = {episode: [label for label in map(without, labels) if label.values] for episode, labels in old.items()}
        return _versions(name, annotations.write_version(change, name, new, provenance))

    return Store.open(store).apply("label", prepare)


def restore_labels(reference: str, provenance: Provenance, *, store: StorePath = None) -> Versions:
    """Make a new version that equals an old one. The labels keep their authors, and no version is lost."""
    name, version = split_version(reference)
    labelling.check_writable(name, provenance)
    if version is None:
        raise LabelError(f"{reference}: names no version. Write {name}@1; `regrasp label history {name}` lists them.")

    def prepare(change: Change) -> Versions:
        annotations.find_version(change.base, name, version)
        labels = {episode: list[Label]() for episode in annotations.read_set(change.base, name)}
        labels |= annotations.read_set(change.base, name, version)
        restored = replace(provenance, inputs=[reference], message=provenance.message or f"restore version {version}")
        return _versions(name, annotations.write_version(change, name, labels, restored))

    return Store.open(store).apply("label", prepare)


def label_history(name: str | None = None, *, store: StorePath = None) -> list[dict[str, Any]]:
    """Every version of one set, or the newest version of each."""
    snapshot = snapshot_of(store)
    if name is None:
        rows = [annotations.find_version(snapshot, each) for each in snapshot.names(KIND)]
    else:
        annotations.find_version(snapshot, name)
        rows = snapshot.versions(KIND, name)
    return [{"set": row["name"], "version": row["version"], "commit": row["commit"], **row["document"]} for row in rows]


def compare_labels(old: str, new: str | None = None, *, store: StorePath = None) -> list[LabelChange]:
    """From one version of a set to another, by default the newest. The two may be of different sets."""
    snapshot = snapshot_of(store)
    sides = [split_version(old), split_version(new or split_version(old)[0])]
    for name, version in sides:
        annotations.find_version(snapshot, name, version)
    return list(annotations.compare(*(annotations.read_set(snapshot, name, version) for name, version in sides)))


def _versions(name: str, version: int | None) -> Versions:
    return {name: version} if version else {}


def _selected(snapshot: Snapshot, episodes: Sequence[EpisodeName], where: str | None) -> list[str]:
    if not episodes and where is None:
        raise LabelError("no episode was named. Give -e EPISODE, or --where SQL.")
    if not (ids := select(snapshot, episodes, where)):
        raise LabelError(f"no episode matches {where!r}, so nothing was labelled. See `regrasp ls`.")
    return ids


def _unanswered(snapshot: Snapshot, ids: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """An answered episode keeps its proposal for comparison, and adopting that must not undo the answer."""
    table, answered = EpisodeTable.read(snapshot), set[str]()
    for key, mark in ADOPTED.items():
        rows = zip(table.ids, table.values(key), table.values(mark), strict=True) if mark in values else ()
        answered |= {episode for episode, value, adopted in rows if value and value != adopted}
    if ADOPTED["failure_mode"] in values:
        answered |= set(table.ids_at(table.equals("outcome", "success")))
    return [episode for episode in ids if episode not in answered]


def _is_at(label: Label, place: Place) -> bool:
    """A span is known by its start, because its end may have been cut to the episode's."""
    return (label.start_s, label.frame) == (place[0], place[2])

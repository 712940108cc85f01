"""`regrasp label`: write, read, compare and restore annotation sets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regrasp.catalog.episode_sheet import EpisodeSheet, SheetRow
from regrasp.catalog.lookup import EpisodeName, FilePath, StorePath, select, snapshot_of, split_version
from regrasp.catalog.sheet_edits import Doubt, Edits, find_edits
from regrasp.formats.sheets.sheet import typed_text
from regrasp.ingestion.inputs import add_once, cite_file
from regrasp.model.wording import some_of
from regrasp.store import annotations, labelling
from regrasp.store.annotations import CORRECTIONS, KIND, AuthorKind, Label, LabelChange, Provenance
from regrasp.store.context import as_text, key_name, read_schema
from regrasp.store.errors import LabelError, StoreError, located
from regrasp.store.lineage import Lineage, resolve_names, source_numbers
from regrasp.store.listings import WHOLE, Place
from regrasp.store.outcomes import with_outcome
from regrasp.store.store import Change, Snapshot, Store
from regrasp.store.vocabulary import read_vocabulary

Versions = dict[str, int]
"""The new version of each set that changed; empty if the labels were already so."""


@dataclass(frozen=True)
class Imported:
    """`skipped` says which cells were not applied though they may have been edited, and how to apply them."""

    versions: Versions
    skipped: Sequence[str]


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
    return _commit(store, lambda change: labelling.add_labels(change, named, provenance, into, wipe=replace_all))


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
        if place == WHOLE:
            values = with_outcome({key_name(key): value for key, value in values.items()}, read_vocabulary(change.base))
        labels = [Label(episode, values, *place) for episode in _selected(change.base, episodes, where)]
        return labelling.add_labels(change, labels, provenance, into)

    return _commit(store, prepare)


def import_labels(
    path: FilePath,
    provenance: Provenance,
    *,
    store: StorePath = None,
    into: str | None = None,
    replace_all: bool = False,
    overwrite: bool = False,
) -> Imported:
    """A sheet with an `episode` column, optionally `start_s` and `end_s` or `frame`, and a column for each key.

    Of a sheet that Regrasp wrote, only the edited cells count. With `overwrite`, so do those that undo a newer change.
    """
    sheet, inputs = EpisodeSheet.read(path), [*provenance.inputs, cite_file(path)]
    skipped: list[str] = []

    def prepare(change: Change) -> Versions:
        base = change.base
        sheet.refuse_if_one_off(lambda dataset: source_numbers(base, dataset))
        try:
            found, lineage = resolve_names(base, sheet.episodes), Lineage(base)
        except StoreError as error:
            raise LabelError(f"{path}: {error} Nothing was labelled.") from error
        ids = [lineage.current(found[name]) for name in sheet.episodes]
        edits = find_edits(base, sheet, ids, provenance, into)
        if overwrite:
            for doubt in edits.outdated:
                edits.cells[doubt.key][doubt.row] = sheet.cells[doubt.key][doubt.row]
        elif edits.collisions:
            raise LabelError(
                f"{path}: would undo what the store has learned since the sheet was written: "
                f"{some_of(_named(sheet, edits.collisions), 10)}. Nothing was labelled. Empty those cells to keep the "
                "store's values, or pass --overwrite to keep the sheet's."
            )
        skipped.clear()
        if edits.outdated and not overwrite:
            skipped.append(
                "Taken for unedited, because they show an earlier value of the store's: "
                f"{some_of(_named(sheet, edits.outdated), 10)}. To apply them, pass --overwrite."
            )
        if edits.emptied and not replace_all:
            cells = some_of((f"{one.key} in line {sheet.sheet.lines[one.row]}" for one in edits.emptied), 10)
            skipped.append(f"Emptying a cell removes nothing: {cells}. Use `regrasp label add KEY= -e EPISODE`.")
        rows = replace(sheet, cells=edits.cells).rows(read_schema(base), read_vocabulary(base))
        labels, origins = [], []
        seen: dict[tuple[str, Place], dict[str, Any]] = {}
        for row, episode in zip(rows, ids, strict=True):
            with located(row.where):
                if (label := _label_of(row)).values:
                    add_once(seen.setdefault((episode, label.place), {}), label.values, f"episode {row.episode}")
                    labels.append(label)
                    origins.append(row.where)
        if replace_all:
            labels += _removed(sheet, edits)
            origins += [str(path)] * (len(labels) - len(origins))
        cited = replace(provenance, inputs=[*inputs, *(listing.stamp(base) for listing in edits.listings)])
        home, wipe = into or _set_listed(base, edits, replace_all), replace_all and not edits.listings
        return labelling.add_labels(change, labels, cited, home, wipe=wipe, origins=origins)

    return Imported(_commit(store, prepare), skipped)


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

    return _commit(store, prepare)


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

    return _commit(store, prepare)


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


def _commit(store: StorePath, prepare: Callable[[Change], Versions]) -> Versions:
    attempts: list[Versions] = []
    Store.open(store).commit("label", lambda change: attempts.append(prepare(change)))
    return attempts[-1]


def _versions(name: str, version: int | None) -> Versions:
    return {name: version} if version else {}


def _selected(snapshot: Snapshot, episodes: Sequence[EpisodeName], where: str | None) -> list[str]:
    if not episodes and where is None:
        raise LabelError("no episode was named. Give -e EPISODE, or --where SQL.")
    if not (ids := select(snapshot, episodes, where)):
        raise LabelError(f"no episode matches {where!r}, so nothing was labelled. See `regrasp ls`.")
    return ids


def _is_at(label: Label, place: Place) -> bool:
    """A span is known by its start, because its end may have been cut to the episode's."""
    return (label.start_s, label.frame) == (place[0], place[2])


def _label_of(row: SheetRow) -> Label:
    values = dict(row.values)
    start_s, end_s, frame = (values.pop(key, None) for key in labelling.PLACE_KEYS)
    if not all(isinstance(part, int | float | None) for part in (start_s, end_s, frame)):
        raise LabelError("start_s, end_s and frame must be numbers in every row. Give times in seconds, such as 1.5.")
    return Label(row.episode, values, start_s, end_s, frame)


def _named(sheet: EpisodeSheet, doubts: Sequence[Doubt]) -> list[str]:
    return [
        f"line {sheet.sheet.lines[one.row]} gives episode {sheet.episodes[one.row]} {one.key} "
        f"{as_text(sheet.cells[one.key][one.row])}, which is now {'empty' if one.now is None else as_text(one.now)}"
        for one in sorted(doubts, key=lambda one: one.row)
    ]


def _removed(sheet: EpisodeSheet, edits: Edits) -> list[Label]:
    """What `--replace` takes away from a sheet of ours: what was deleted from it, and nothing newer."""
    if sheet.is_listing or any(listing.set_name in (None, CORRECTIONS) for listing in edits.listings):
        raise LabelError(
            f"{sheet.sheet.location}: --replace would drop labels that this kind of listing does not show. "
            "Leave it out, and use `regrasp label remove`."
        )
    return edits.missing


def _set_listed(snapshot: Snapshot, edits: Edits, replace_all: bool) -> str | None:
    """Edits go back to the set that they came from, unless a rule or a model writes it and would undo them."""
    names = {listing.set_name for listing in edits.listings}
    if len(names) != 1 or (name := names.pop()) in (None, annotations.DEFAULT_SET, annotations.REVIEW, CORRECTIONS):
        return None
    is_peoples = annotations.find_version(snapshot, str(name))["document"]["author_kind"] == "person"
    return name if is_peoples or replace_all else None

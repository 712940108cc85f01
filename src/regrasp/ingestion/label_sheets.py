"""Applying a sheet of labels to a store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from regrasp.catalog.episode_sheet import EpisodeSheet, SheetRow
from regrasp.catalog.sheet_edits import DoubtfulCell, Edits, find_edits
from regrasp.ingestion.inputs import add_once
from regrasp.model.wording import some_of
from regrasp.store import annotations, labelling
from regrasp.store.annotations import CORRECTIONS, Label, Place, Provenance
from regrasp.store.context import as_text, likely_slips, read_schema
from regrasp.store.errors import LabelError, StoreError, located
from regrasp.store.lineage import Lineage, resolve_names, source_numbers
from regrasp.store.store import Change, Snapshot
from regrasp.store.vocabulary import read_vocabulary


@dataclass(frozen=True)
class SheetImport:
    """`skipped` says which cells were not applied though they may have been edited, and how to apply them."""

    versions: dict[str, int]
    skipped: Sequence[str]
    hints: Sequence[str] = ()


def apply_sheet(
    change: Change, sheet: EpisodeSheet, provenance: Provenance, into: str | None, *, replace_all: bool, overwrite: bool
) -> SheetImport:
    base, path = change.base, sheet.sheet.location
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
    skipped = []
    if edits.outdated and not overwrite:
        skipped.append(
            "These cells were not applied, as they show an old value and may not be edits: "
            f"{some_of(_named(sheet, edits.outdated), 10)}. To apply them, pass --overwrite."
        )
    if edits.emptied and not replace_all:
        cells = some_of((f"{one.key} in line {sheet.sheet.lines[one.row]}" for one in edits.emptied), 10)
        skipped.append(f"Emptying a cell removes nothing: {cells}. Use `regrasp label add KEY= -e EPISODE`.")
    rows = replace(sheet, cells=edits.cells).rows(read_schema(base), read_vocabulary(base))
    labels, origins = [], []
    given: dict[tuple[str, Place], dict[str, Any]] = {}
    for row, episode in zip(rows, ids, strict=True):
        with located(row.where):
            if (label := _label_of(row)).values:
                add_once(given.setdefault((episode, label.place), {}), label.values, f"episode {row.episode}")
                labels.append(label)
                origins.append(row.where)
    if replace_all:
        labels += _removed(sheet, edits)
        origins += [path] * (len(labels) - len(origins))
    cited = replace(provenance, inputs=[*provenance.inputs, *(listing.stamp(base) for listing in edits.listings)])
    home, wipe = into or _set_listed(base, edits, replace_all), replace_all and not edits.listings
    versions = labelling.add_labels(change, labels, cited, home, wipe=wipe, origins=origins)
    return SheetImport(versions, skipped, likely_slips(dict.fromkeys(key for label in labels for key in label.values)))


def _label_of(row: SheetRow) -> Label:
    values = dict(row.values)
    start_s, end_s, frame = (values.pop(key, None) for key in labelling.PLACE_KEYS)
    if not all(isinstance(part, int | float | None) for part in (start_s, end_s, frame)):
        raise LabelError("start_s, end_s and frame must be numbers in every row. Give times in seconds, such as 1.5.")
    return Label(row.episode, values, start_s, end_s, frame)


def _named(sheet: EpisodeSheet, doubts: Sequence[DoubtfulCell]) -> list[str]:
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

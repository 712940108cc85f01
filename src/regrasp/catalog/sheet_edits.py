"""Of a sheet that Regrasp wrote, only what a person has edited since may come back as that person's word.

The column `regrasp_commit`, or a workbook's properties, say when it was listed. A sheet also counts as a listing if it
names its episodes in a column `id`. One with full IDs under `episode` needs `--overwrite` to bring back a value that
has been replaced. Edits to `label show SET` go back to that set, or to `labels` if a rule or a model wrote it, and
`--in` with another name copies every row there.

Cells:
    Not edited: It changes nothing, whatever has happened in the store since.
    Edited, where someone has since changed that value: It is named, and nothing is saved without `--overwrite`.
    Emptied: It removes nothing, and is named. `--replace` removes the spans that were deleted from those episodes'
        rows, and keeps newer labels.
    Showing an earlier value, in a listing with no commit: It is left out and named, unless `--overwrite` is given.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePath
from typing import Any

from regrasp.catalog.episode_sheet import EpisodeSheet
from regrasp.formats.sheets.cells import shows
from regrasp.formats.sheets.reader import heading_of
from regrasp.formats.sheets.sheet import COMMIT_HEADING
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, GATE, REVIEW, WHOLE, Label, Place, Provenance
from regrasp.store.labelling import PLACE_KEYS
from regrasp.store.listings import Address, Listing, imported_values, past_values
from regrasp.store.store import Snapshot

_key_of = cache(heading_of)


@dataclass(frozen=True)
class DoubtfulCell:
    """A cell whose value the store has changed since the sheet was listed, or may have."""

    row: int
    key: str
    now: Any


@dataclass
class Edits:
    """What a person changed in a sheet since it was listed.

    Attributes:
        cells: The sheet's columns, with a blank for each cell that was not edited.
        collisions: Cells that would undo a newer change.
        outdated: Blanked cells that show an earlier value, and may or may not have been typed.
        emptied: Cells that were emptied, which removes nothing.
        missing: Listed labels of the sheet's episodes that it no longer has, with `None` for each value.
    """

    cells: dict[str, list[Any]]
    listings: list[Listing] = field(default_factory=list)
    collisions: list[DoubtfulCell] = field(default_factory=list)
    outdated: list[DoubtfulCell] = field(default_factory=list)
    emptied: list[DoubtfulCell] = field(default_factory=list)
    missing: list[Label] = field(default_factory=list)


def find_edits(
    snapshot: Snapshot, sheet: EpisodeSheet, ids: Sequence[str], provenance: Provenance, into: str | None = None
) -> Edits:
    """`ids` has each row's present ID. A sheet of one set that goes `into` another is a copy, so all of it counts."""
    finder = _EditFinder(snapshot, sheet, ids)
    for listing, rows in rows_by_listing(snapshot, sheet).items():
        if listing and (listing.set_name is None or into in (None, listing.set_name)):
            finder.against_listing(listing, rows, provenance)
        elif listing is None and sheet.is_listing:
            finder.against_view(rows)
        elif listing is None and all(sheet.episodes[row] == ids[row] for row in rows):  # People write numbers.
            finder.against_sets(rows, [into] if into else [DEFAULT_SET, REVIEW, CORRECTIONS])
    return finder.edits


def rows_by_listing(snapshot: Snapshot, sheet: EpisodeSheet) -> dict[Listing | None, list[int]]:
    """Rows may have been pasted together from several listings. One that was typed in belongs to the first."""
    stamps = sheet.sheet.columns.get(COMMIT_HEADING) or [None] * len(sheet.episodes)
    usual = next(filter(None, stamps), sheet.sheet.commit)
    parse, found = cache(lambda stamp: Listing.parse(snapshot, stamp)), defaultdict(list)
    for row, stamp in enumerate(stamps):
        found[parse(str(stamp or usual))].append(row)
    return found


def without_gate_verdicts(sheet: EpisodeSheet) -> EpisodeSheet:
    """For a listing that the store at hand cannot compare with its own past."""
    if "verdict" not in sheet.cells or "gate_verdict" not in sheet.sheet.columns:
        return sheet
    pairs = zip(sheet.cells["verdict"], sheet.sheet.columns["gate_verdict"], strict=True)
    return replace(sheet, cells={**sheet.cells, "verdict": [None if own == gate else own for own, gate in pairs]})


def as_context(sheet: EpisodeSheet) -> EpisodeSheet:
    """Without what a listing shows though nobody said it: the gate's verdicts, the source, and `unknown`."""
    if not sheet.is_listing:
        return sheet
    cells = {key: own for key, own in without_gate_verdicts(sheet).cells.items() if key != "source"}
    regimes = {"regime": [None if cell == "unknown" else cell for cell in cells["regime"]]} if "regime" in cells else {}
    return replace(sheet, cells=cells | regimes)


class _ListedCells:
    """The values that listings show, under the keys that a sheet's headings give. A later one outranks an earlier."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self.labels: dict[tuple[str, Place], Label] = {}
        for label in labels:
            where = label.episode, label.place
            earlier = self.labels[where].values if where in self.labels else {}
            values = {_key_of(key): value for key, value in label.values.items() if value is not None}
            self.labels[where] = Label(label.episode, {**earlier, **values}, *label.place)

    def at(self, address: Address) -> Any:
        return label.values.get(address[2]) if (label := self.labels.get(address[:2])) else None


class _EditFinder:
    def __init__(self, snapshot: Snapshot, sheet: EpisodeSheet, ids: Sequence[str]) -> None:
        self._snapshot, self._sheet, self._ids = snapshot, sheet, ids
        self.edits = Edits({key: list(cells) for key, cells in sheet.cells.items()})
        self._keys = [key for key in sheet.cells if key not in PLACE_KEYS]
        blank = [None] * len(ids)
        parts = [sheet.sheet.typed(key) if key in sheet.cells else blank for key in PLACE_KEYS]
        self._places: list[Place] = [tuple(map(_hashable, place)) for place in zip(*parts, strict=True)]

    def against_listing(self, listing: Listing, rows: list[int], provenance: Provenance) -> None:
        self.edits.listings.append(listing)
        listed = self._values(listing, rows)
        self._restore_places(rows, listed)
        imported = imported_values(self._snapshot, listing, provenance, PurePath(self._sheet.sheet.location).name)
        edited, kept = [], set()
        for row, key, cell, address in self._cells(rows):
            if listing.set_name:
                kept.add(address)
            if shows(cell, listed.at(address)):
                self.edits.cells[key][row] = None
                if address in imported and not shows(cell, imported[address]):
                    self.edits.outdated.append(DoubtfulCell(row, key, imported[address]))
            elif shows(cell, imported.get(address)):
                self.edits.cells[key][row] = None
            else:
                edited.append((row, key, cell, address))
        present = Listing(self._snapshot.commit, listing.set_name)
        if edited:  # A person outranks the gate, so its later verdict collides with nothing.
            then, now = (self._values(one, [row for row, *_ in edited], with_gate=False) for one in (listing, present))
            for row, key, cell, address in edited:
                if (value := now.at(address)) != imported.get(address, then.at(address)) and not shows(cell, value):
                    self.edits.collisions.append(DoubtfulCell(row, key, value))
        blanks = ((row, key) for key in self._keys for row in rows if self._sheet.cells[key][row] is None)
        addresses = ((row, (self._ids[row], self._places[row], key)) for row, key in blanks)
        if emptied := [(row, address) for row, address in addresses if listed.at(address) not in (None, "", [])]:
            now = self._values(present, [row for row, _ in emptied])
            unchanged = ((row, address) for row, address in emptied if now.at(address) == listed.at(address))
            self.edits.emptied += [DoubtfulCell(row, address[2], now.at(address)) for row, address in unchanged]
        if listing.set_name:
            now = self._values(present, rows)
            for (episode, place), label in listed.labels.items():
                gone = [key for key in label.values if (episode, place, key) not in kept]
                if gone := [key for key in gone if now.at((episode, place, key)) == label.values[key]]:
                    self.edits.missing.append(Label(episode, dict.fromkeys(gone), *place))

    def against_view(self, rows: list[int]) -> None:
        """With no commit to go by, a cell was edited only if it shows what the store never said."""
        now = self._values(Listing(self._snapshot.commit), rows)
        past = past_values(self._snapshot, {self._ids[row] for row in rows}, None)
        edited, listed_after = [], 0
        others = without_gate_verdicts(self._sheet).cells
        for row, key, cell, address in self._cells(rows):
            first = next((commit for commit, _, value in past.get(address, ()) if shows(cell, value)), None)
            is_current = shows(cell, now.at(address))
            if first is None and not is_current and others[key][row] is not None:
                edited.append((row, key, address))
                continue
            self.edits.cells[key][row] = None
            if is_current:
                listed_after = max(listed_after, first or 0)
            elif first is not None:
                self.edits.outdated.append(DoubtfulCell(row, key, now.at(address)))
        for row, key, address in edited if "ingested_in" in self._sheet.sheet.columns else ():
            if any(commit > listed_after and name not in ("", GATE) for commit, name, _ in past.get(address, ())):
                self.edits.collisions.append(DoubtfulCell(row, key, now.at(address)))

    def against_sets(self, rows: list[int], sets: Sequence[str]) -> None:
        """It may be an export that records no commit, so it may not bring back a value that has been replaced."""
        ids, listings = {self._ids[row] for row in rows}, (Listing(self._snapshot.commit, name) for name in sets)
        now = _ListedCells(label for listing in listings for label in listing.labels(self._snapshot, ids))
        past = past_values(self._snapshot, ids, sets)
        for row, key, cell, address in self._cells(rows):
            if not shows(cell, now.at(address)) and any(shows(cell, old) for *_, old in past.get(address, ())):
                self.edits.collisions.append(DoubtfulCell(row, key, now.at(address)))

    def _values(self, listing: Listing, rows: list[int], *, with_gate: bool = True) -> _ListedCells:
        return _ListedCells(listing.labels(self._snapshot, {self._ids[row] for row in rows}, with_gate=with_gate))

    def _cells(self, rows: list[int]) -> Iterator[tuple[int, str, Any, Address]]:
        for key in self._keys:
            cells = self._sheet.cells[key]
            for row in rows:
                if cells[row] is not None:
                    yield row, key, cells[row], (self._ids[row], self._places[row], key)

    def _restore_places(self, rows: list[int], listed: _ListedCells) -> None:
        """A spreadsheet rounds a span's times, which would make it another span."""
        exact = {(episode, _rounded(place)): place for episode, place in listed.labels if place != WHOLE}
        for row in rows if exact else ():
            self._places[row] = exact.get((self._ids[row], _rounded(self._places[row])), self._places[row])
            for key, part in zip(PLACE_KEYS, self._places[row], strict=True):
                if key in self.edits.cells:
                    self.edits.cells[key][row] = part


def _rounded(place: Place) -> tuple[Any, ...]:
    return tuple(round(part, 5) if isinstance(part, float) else part for part in place)


def _hashable(cell: Any) -> Any:
    return str(cell) if isinstance(cell, list | dict) else cell

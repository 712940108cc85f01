"""A sheet with a row for some episodes, a span or a frame: which episodes a row means, and what it says."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regrasp.formats.sheets.reader import MAX_ROWS, read_sheet
from regrasp.formats.sheets.sheet import COMMIT_HEADING, Sheet, SheetError
from regrasp.model.episode_names import episode_names
from regrasp.model.errors import RegraspError
from regrasp.model.wording import episodes_named
from regrasp.store.context import COMPUTED, STANDARD_KEYS, ContextSchema, as_text, key_name
from regrasp.store.errors import LabelError, located
from regrasp.store.labelling import PLACE_KEYS
from regrasp.store.lineage import parse_number
from regrasp.store.outcomes import with_outcome
from regrasp.store.vocabulary import Vocabulary

_INDEX_HEADINGS = ("episode_index", "source_index", "episode_idx")
"""They mean the source's own numbers, whereas a person who writes `episode` may count from 1."""
_EPISODE_HEADINGS = ("episode", "episode_id", *_INDEX_HEADINGS, "episode_number", "episode_no", "id")
_ITEM = r"(?:[^,;]+:)?\d+(?: ?[-\u2013] ?\d+)?"
_SEVERAL = re.compile(rf"{_ITEM}(?: *[,;] *{_ITEM})*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[-./] ?[A-Za-z]{3}|[A-Za-z]{3}[- ]\d\d|\d+/\d+/\d+")


@dataclass(frozen=True)
class SheetRow:
    """`where` names its file and line. `values` has no blank cells."""

    where: str
    episode: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class EpisodeSheet:
    """A sheet whose rows each name an episode.

    Attributes:
        sheet: The whole table, as it was read.
        heading: That of the column which names the episodes.
        episodes: Each row's episode, as commands name one.
        cells: The columns of context, labels and places, by key.
    """

    sheet: Sheet
    heading: str
    episodes: Sequence[str]
    cells: Mapping[str, Sequence[Any]]

    @classmethod
    def read(cls, path: str | os.PathLike[str], dataset: str | None = None) -> "EpisodeSheet":
        """A bare number means an episode of `dataset`, unless its row names another."""
        sheet = read_sheet(path, _EPISODE_HEADINGS)
        heading = _episode_heading(sheet)
        sheet = _with_ranges_spread(sheet, heading)
        datasets = [
            dataset if own is None else own for own in sheet.columns.get("dataset") or [None] * len(sheet.lines)
        ]
        episodes = [
            f"{as_text(own)}:{name}" if own is not None and name.isdecimal() else name
            for name, own in zip(map(_episode_name, names_in(sheet, heading)), datasets, strict=True)
        ]
        is_ours = cls(sheet, heading, episodes, {}).is_listing or COMMIT_HEADING in sheet.columns or sheet.commit
        own = (*_EPISODE_HEADINGS, "dataset", COMMIT_HEADING, *(COMPUTED if is_ours else ()))
        headings = [heading for heading in sheet.columns if heading not in own]
        with located(sheet.location):
            if len(cells := {key_name(heading): sheet.columns[heading] for heading in headings}) < len(headings):
                raise LabelError("two columns name the same key, as license and licence do. Remove one.")
        return cls(sheet, heading, episodes, cells)

    @property
    def is_listing(self) -> bool:
        """Whether its columns show that it began as rows of the `episodes` view."""
        return self.heading == "id" or bool(self.sheet.columns.keys() & {"ingested_in", "gate_verdict"})

    def rows(self, schema: ContextSchema, vocabulary: Vocabulary) -> list[SheetRow]:
        table = replace(self.sheet, columns=self.cells)
        columns = {
            key: cells if schema.is_text(key) or key in vocabulary.terms else table.typed(key)
            for key, cells in self.cells.items()
        }
        columns |= {key: _in_one_case(cells) for key, cells in columns.items() if key in STANDARD_KEYS}
        rows = []
        for row, episode in enumerate(self.episodes):
            values = {key: cells[row] for key, cells in columns.items() if cells[row] is not None}
            with located(where := self.sheet.where(row)):
                is_whole = values.keys().isdisjoint(PLACE_KEYS)
                rows.append(SheetRow(where, episode, with_outcome(values, vocabulary) if is_whole else values))
        return rows

    def refuse_if_one_off(self, numbers_of: Callable[[str | None], Collection[int]]) -> None:
        """`numbers_of` gives the source's numbers in the dataset of that name, or in all."""
        written: dict[str | None, set[int]] = defaultdict(set)
        for episode, cell in dict(zip(self.episodes, self.sheet.columns[self.heading], strict=True)).items():
            if (parsed := parse_number(episode)) and _episode_name(as_text(cell)).isdecimal():
                written[parsed[0]].add(parsed[1])
        for dataset, numbers in written.items():
            held, first, last = set(numbers_of(dataset)), min(numbers), max(numbers)
            found = f"{self.sheet.location}: has {episodes_named(numbers)}, and {dataset or 'the source'} has "
            found += episodes_named(held) if held else ""
            for shift, remedy in ((-1, "subtract 1 from"), (1, "add 1 to")):
                if not numbers <= held and {number + shift for number in numbers} <= held:
                    raise SheetError(
                        f"{found}, so its numbers may be one off, as when one side counts from 0 and the other from 1. "
                        f"If so, {remedy} each. If not, remove the row that matches no episode."
                    )
            is_run = first == 1 and last == len(numbers) and (last >= 5 or last == len(held) - 1 == 4)
            if is_run and 0 in held and numbers <= held and self.heading not in _INDEX_HEADINGS:
                raise SheetError(
                    f"{found}. Its numbers may be one off: 1 could mean the first episode, or episode 1. If it counts "
                    f"from 1, subtract 1 from each. If they are the source's numbers, name that column episode_index."
                )


def names_in(sheet: Sheet, heading: str) -> list[str]:
    for row, cell in enumerate(sheet.columns[heading]):
        if cell is None:
            raise SheetError(f"{sheet.where(row)}: has values but no {heading}. Fill it in, or delete the row.")
    if not sheet.lines:
        raise SheetError(f"{sheet.location}: has a header but no rows. Check that it is the right file.")
    return [as_text(cell) for cell in sheet.columns[heading]]


def _with_ranges_spread(sheet: Sheet, heading: str) -> Sheet:
    """A row for each episode of a cell such as `3,7-9`. They keep the line of the row that was written."""
    rows: list[int] = []
    names: list[str] = []
    for row, cell in enumerate(names_in(sheet, heading)):
        try:
            own = [cell] if cell.isdecimal() else _names_in_cell(cell)
        except RegraspError as error:
            raise SheetError(f"{sheet.where(row)}: {error}") from error
        rows += [row] * len(own)
        names += own
        if len(rows) > MAX_ROWS:
            raise SheetError(f"{sheet.where(row)}: the ranges make over {MAX_ROWS:,} rows. Split the sheet.")
    columns = {name: [cells[row] for row in rows] for name, cells in sheet.columns.items()}
    return replace(sheet, columns=columns | {heading: names}, lines=[sheet.lines[row] for row in rows])


def _names_in_cell(cell: str) -> list[str]:
    if _DATE.fullmatch(cell) and not parse_number(cell):
        raise SheetError(
            f"the episode is {cell}, which is a date. A spreadsheet turns a range such as 3-5 into one, so format "
            "that column as text and type it again."
        )
    if _THOUSANDS.fullmatch(cell):
        raise SheetError(
            f"{cell} could be one episode or several. Write {cell.replace(',', '')}, or {cell.replace(',', ', ')}."
        )
    is_several = _episode_name(cell) == cell and _SEVERAL.fullmatch(cell) and not cell.startswith("e1-")
    return episode_names([cell.replace(";", ",")]) if is_several else [cell]


def _episode_name(text: str) -> str:
    return text.lower() if re.match(r"E\d+-", text) else re.sub(r"^(\d+)[.,]0+$", r"\1", text)


def _episode_heading(sheet: Sheet) -> str:
    """IDs cannot be misread, so they come first. Columns of numbers must agree."""
    present = [heading for heading in _EPISODE_HEADINGS if heading in sheet.columns]
    names = {heading: [_episode_name(as_text(cell)) for cell in sheet.columns[heading]] for heading in present}
    for heading in sorted(present, key=lambda heading: heading != "id"):
        if any(name.startswith("e1-") for name in names[heading]):
            return heading
    if present == ["id"]:  # Numbers there are as likely to count the rows.
        raise SheetError(
            f"{sheet.location}: its column id holds no episode IDs. If those are episode numbers, name it episode."
        )
    first, *others = (heading for heading in present if heading != "id")
    for other in others:
        for row, pair in enumerate(zip(names[first], names[other], strict=True)):
            if len({parsed[1] for parsed in map(parse_number, pair) if parsed}) > 1:
                raise SheetError(
                    f"{sheet.where(row)}: {first} is {pair[0]} and {other} is {pair[1]}, and either could be the "
                    "episode. Keep the column with the source's own numbers, which usually start at 0, and remove or "
                    "rename the other."
                )
    return next((heading for heading in others if heading in _INDEX_HEADINGS and names[heading] == names[first]), first)


def _in_one_case(cells: Sequence[Any]) -> list[Any]:
    """`Low` among `low` is a slip, and would split one group in two. The commoner spelling wins, else lower case."""
    counts = Counter(cell for cell in cells if isinstance(cell, str))
    usual = {text.casefold(): text for text in sorted(counts, key=lambda text: (counts[text], text))}
    return [usual[cell.casefold()] if isinstance(cell, str) else cell for cell in cells]

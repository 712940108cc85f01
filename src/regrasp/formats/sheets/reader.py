"""Reading a sheet however it was saved: any delimiter and encoding, titles above the header, empty rows.

It takes commas, semicolons, tabs or bars; UTF-8, UTF-16 or Windows-1252; decimal commas; and headings in any letter
case. Dates stay text as they are written, and those of xlsx become `2026-01-05`. A number such as `1,250` is refused
unless the sheet shows its decimal mark. The limits are 256 MB, 2,000,000 rows, 500 columns, and 10,000 characters to a
value.
"""

import csv
import datetime
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from regrasp.files.single import read_file
from regrasp.files.text import decode_text
from regrasp.formats.documents import refuse_deep
from regrasp.formats.sheets.cells import tidy
from regrasp.formats.sheets.sheet import COMMIT_HEADING, FORMULA_STARTS, Sheet, SheetError
from regrasp.model.errors import SourceError
from regrasp.model.wording import some_of

MAX_BYTES = 256 << 20
MAX_ROWS = 2_000_000
MAX_COLUMNS = 500
_HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"
_FORMULA_ERRORS = ("#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!")
_SAVE_AGAIN = "Save it as xlsx, or as CSV in UTF-8."

Line = tuple[int, list[Any]]


def read_sheet(path: str | os.PathLike[str], key_headings: Collection[str]) -> Sheet:
    """The header is the first row that has one of `key_headings`. Headings come back as `lower_case_words`."""
    location, content = str(path), read_file(path, MAX_BYTES)
    if content.startswith(b"PK\x03\x04"):
        return _read_xlsx(location, content, key_headings)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise SheetError(f"{location}: is an old Excel file, or one with a password. {_SAVE_AGAIN}")
    try:
        text = decode_text(location, content)
    except SourceError as error:
        raise SheetError(f"{location}: is not text in an encoding that can be told. {_SAVE_AGAIN}") from error
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _assemble(location, _json_lines(location, text), key_headings, None)
    scores = {mark: _score(text[:200_000], mark, key_headings) for mark in _DELIMITERS}
    delimiter = max(scores, key=scores.__getitem__)
    return _assemble(location, _csv_lines(location, text, delimiter), key_headings, delimiter)


def heading_of(cell: Any) -> str:
    text = "" if cell is None else str(cell).strip()
    if text.lower().startswith("unit:"):  # It goes on with a stream's exact name.
        return text
    return re.sub(r"\W+", "_", text.lower()).strip("_")


def _score(text: str, delimiter: str, key_headings: Collection[str]) -> int:
    """The width of the header under this delimiter, or 0 if there is none."""
    try:
        rows = list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), _HEADER_WITHIN))
    except csv.Error:
        return 0
    return max((len(row) for row in rows if any(heading_of(cell) in key_headings for cell in row)), default=0)


def _csv_lines(location: str, text: str, delimiter: str) -> Iterator[Line]:
    text = re.sub(rf'" +(?=[{re.escape(delimiter)}\r\n]|$)', '"', text) if re.search(r'" +[,;\t|\r\n]', text) else text
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [_unguarded(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise SheetError(
            f"{location}, line {line}: a quotation mark is not closed, or a cell is too long ({error}). {_SAVE_AGAIN}"
        ) from error


def _unguarded(cell: str) -> str:
    """Undo the two ways of telling a spreadsheet that a cell is text: `'=1` and `="007"`."""
    if cell.startswith("'") and cell.lstrip("'").startswith(FORMULA_STARTS):
        return cell[1:]
    return cell[2:-1] if re.fullmatch(r'="[^"]*"', cell) else cell


def _json_lines(location: str, text: str) -> Iterator[Line]:
    decoder, records, position, line = json.JSONDecoder(), [], 0, 1
    for_gap = re.compile(r"[\s,\[\]]*")
    while (start := for_gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            record, position = decoder.raw_decode(text, start)
            refuse_deep(record)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large or too deep")
            raise SheetError(
                f"{location}, line {line}: is not JSON ({cause}). Write one object on each line."
            ) from error
        if not isinstance(record, dict):
            raise SheetError(f"{location}, line {line}: is not a JSON object. Write one object on each line.")
        records.append((line, {heading_of(key): value for key, value in record.items()}))
        line += text.count("\n", start, position)
    headings = list(dict.fromkeys(heading for _, record in records for heading in record))[: MAX_COLUMNS + 1]
    yield 0, headings
    yield from ((line, [record.get(heading) for heading in headings]) for line, record in records)


def _read_xlsx(location: str, content: bytes, key_headings: Collection[str]) -> Sheet:
    import openpyxl

    try:
        if sum(item.file_size for item in zipfile.ZipFile(io.BytesIO(content)).infolist()) > 2 * MAX_BYTES:
            raise SheetError(f"{location}: unpacks to more than the limit of {2 * MAX_BYTES >> 20} MB. Split it.")
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which hold no values.
            tabs, book = {}, openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            properties = book.custom_doc_props  # type: ignore[attr-defined]
            commit = next((str(one.value) for one in properties if one.name == COMMIT_HEADING), None)
            for tab in book.worksheets:
                tab.reset_dimensions()  # Some programs declare a wrong size.
                tab._get_row = partial(_filled_row, tab._get_row)  # type: ignore[attr-defined]
                lines = ((n, [_xlsx_value(cell) for cell in row]) for n, row in enumerate(tab.iter_rows(), 1))
                if tab.sheet_state == "visible":
                    tabs[tab.title] = [line for line in islice(lines, MAX_ROWS + 1) if line[1]]
    except SheetError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise SheetError(f"{location}: is not a readable xlsx workbook. {_SAVE_AGAIN}") from error
    is_header = _header_test(key_headings)
    usable = [title for title, lines in tabs.items() if any(is_header(cells) for _, cells in lines[:_HEADER_WITHIN])]
    if len(usable) > 1:
        raise SheetError(
            f"{location}: the tabs {some_of(usable)} all look like the table. Keep one, or hide the others."
        )
    sheet = _assemble(location, tabs[usable[0]] if usable else next(iter(tabs.values()), []), key_headings, None)
    return replace(sheet, commit=commit)


def _filled_row(get_row: Callable[..., Any], cells: list[Any], *options: Any) -> Any:
    """openpyxl pads a row up to its last formatted cell, and its only option against that would hide far values."""
    filled = [cell for cell in cells if cell["value"] is not None]
    return get_row([{**cell, "column": min(cell["column"], MAX_COLUMNS + 1)} for cell in filled], *options)


def _xlsx_value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):  # Shown with leading zeros.
        return str(value).zfill(len(cell.number_format))
    return value


def _header_test(key_headings: Collection[str]) -> Callable[[list[Any]], bool]:
    return lambda cells: any(heading_of(cell) in key_headings for cell in cells)


def _assemble(location: str, lines: Iterable[Line], key_headings: Collection[str], delimiter: str | None) -> Sheet:
    rows = []
    for number, cells in lines:
        cells = [tidy(cell) if isinstance(cell, str) else cell for cell in cells]
        if any(cell is not None for cell in cells):
            rows.append((number, cells))
        if len(rows) > MAX_ROWS or (len(cells) > MAX_COLUMNS and any(cell is not None for cell in cells[MAX_COLUMNS:])):
            raise SheetError(f"{location}: exceeds the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS} columns. Split it.")
    is_header = _header_test(key_headings)
    candidates = [index for index, (_, cells) in enumerate(rows[:_HEADER_WITHIN]) if is_header(cells)]
    if not candidates:
        instead = f"its first row has {some_of(filter(None, rows[0][1]), 6)}" if rows else "it is empty"
        raise SheetError(f"{location}: has no column named {next(iter(key_headings))}; {instead}. Add that heading.")
    # A title can be the bare word "Episode" too, but it stands alone in its row.
    start = next((index for index in candidates if sum(cell is not None for cell in rows[index][1]) > 1), candidates[0])
    header = rows[start][1]
    headings = [heading_of(cell) for cell in header]
    if repeated := sorted({heading for heading in headings if heading and headings.count(heading) > 1}):
        raise SheetError(
            f"{location}, line {rows[start][0]}: two columns are named {repeated[0]}. Rename or remove one."
        )
    body = [(number, cells) for number, cells in rows[start + 1 :] if cells != header and not _is_comment(cells)]
    # The unnamed first column in which pandas and R number the rows holds nothing of the user's.
    is_numbered = not headings[0] and all(str(cells[0]).isdecimal() for _, cells in body)
    for number, cells in body:
        for index, cell in enumerate(cells[is_numbered:], is_numbered):
            if cell in _FORMULA_ERRORS:
                raise SheetError(f"{location}, line {number}: column {index + 1} holds {cell}. Mend that formula.")
            if cell is not None and not (index < len(headings) and headings[index]):
                raise SheetError(
                    f"{location}, line {number}: {cell!r} stands in column {index + 1}, which has no heading. "
                    "Name that column, or put quotes around a value that contains the delimiter."
                )
    columns = {
        heading: [cells[index] if index < len(cells) else None for _, cells in body]
        for index, heading in enumerate(headings)
        if heading
    }
    return Sheet(location, columns, [number for number, _ in body], delimiter)


def _is_comment(cells: list[Any]) -> bool:
    return isinstance(cells[0], str) and re.match(r"#\s|```", cells[0]) is not None

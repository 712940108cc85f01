"""Writing tables for spreadsheets, in which text never becomes a formula."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from regrasp.files.single import write_file
from regrasp.formats.sheets.cells import NOT_IN_XML, flat
from regrasp.formats.sheets.sheet import COMMIT_HEADING, FORMULA_STARTS, SheetError

_MOST_XLSX_ROWS = 1_048_575


def write_sheet(
    path: str | Path,
    columns: Sequence[str],
    rows: Sequence[Mapping[str, Any]],
    *,
    overwrite: bool = False,
    commit: str | None = None,
) -> None:
    """The ending chooses the format. Only xlsx can also stop a spreadsheet from reading `007` as 7.

    The `commit` that the rows were listed at goes in every row, so that it outlasts sorting and deleting.
    """
    columns, suffix = [*columns, *[COMMIT_HEADING] * bool(commit)], Path(path).suffix.lower()
    lines = ([commit if commit and name == COMMIT_HEADING else row.get(name) for name in columns] for row in rows)
    if suffix == ".xlsx":
        if len(rows) > _MOST_XLSX_ROWS:
            raise SheetError(f"{path}: a workbook holds at most {_MOST_XLSX_ROWS:,} rows. Write .csv instead.")
        content = _xlsx([columns, *lines], commit)
    elif suffix in (".csv", ".tsv"):
        content = _delimited([columns, *lines], "," if suffix == ".csv" else "\t")
    elif suffix == ".jsonl":
        content = "".join(json.dumps(dict(zip(columns, line, strict=True))) + "\n" for line in lines).encode()
    else:
        raise SheetError(f"{path}: its ending names no format. Use .xlsx, .csv, .tsv or .jsonl.")
    write_file(path, content, overwrite=overwrite)


def _delimited(lines: Sequence[Sequence[object]], delimiter: str) -> bytes:
    def guarded(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip("'").startswith(FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([guarded(flat(value)) for value in line] for line in lines)
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel assumes a local code page.


def _xlsx(lines: Sequence[Sequence[object]], commit: str | None) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.packaging.custom import StringProperty

    book = Workbook(write_only=True)
    tab = book.create_sheet("regrasp")
    if commit:
        book.custom_doc_props.append(StringProperty(COMMIT_HEADING, commit))  # type: ignore[attr-defined]

    def cell_of(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(tab, NOT_IN_XML.sub("\ufffd", value))
        cell.data_type, cell.number_format = "s", "@"
        return cell

    for line in lines:
        tab.append([cell_of(flat(value)) for value in line])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()

"""A CSV file with a row for each step, as a column of values for each heading."""

import csv
import io
import re
from collections import Counter
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.files.damage import damaged, is_lfs_pointer, read_head, read_whole
from regrasp.files.text import decode_text
from regrasp.formats.arrays import MAX_ARRAY_BYTES
from regrasp.formats.columns import is_text, to_array
from regrasp.formats.roles import is_signal
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File

_NUMERIC = re.compile(r"\s*[\[(]*\s*([-+]?\.?[0-9][-+0-9.,eE\s]*|nan)[\])]*\s*")


def is_recording(file: File) -> bool:
    """Whether it has numbers under a heading such as `action` or `joint_1`, which a sheet of labels has not."""
    if not file.size or is_lfs_pointer(file):
        return True  # So that it is reported.
    try:
        head = read_head(file, 1 << 16).replace(b"\0", b"").decode(errors="replace")
        lines = csv.reader(io.StringIO(head, newline=""), delimiter=_delimiter(head))
        cells = zip(next(lines, []), next(lines, None) or repeat("0"), strict=False)  # It may have died before a row.
    except (DamagedFileError, csv.Error):
        return False
    return any(is_signal(heading) and _NUMERIC.fullmatch(cell) for heading, cell in cells)


def _delimiter(text: str) -> str:
    return max(",;\t", key=re.split("[\r\n]", text[: 1 << 16].lstrip())[0].count)


def read_csv(file: File) -> dict[str, NDArray[Any]]:
    from pyarrow import csv as arrow_csv

    try:
        text = decode_text(file.location, read_whole(file, MAX_ARRAY_BYTES))
        delimiter = _delimiter(text)
        has_decimal_comma = delimiter != "," and re.search("[0-9],[0-9]", text[: 1 << 16]) and "[" not in text
        table = arrow_csv.read_csv(
            io.BytesIO(text.encode()),
            arrow_csv.ReadOptions(use_threads=False),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(decimal_point="," if has_decimal_comma else "."),
        )
    except pa.ArrowException as error:
        raise damaged(file, f"it is cut off or damaged ({str(error)[:120]})", "Mend or remove that row.") from error
    except SourceError as error:
        raise damaged(file, "it is not text in an encoding that can be told", "Save it in UTF-8.") from error
    headings = [heading.strip() for heading in table.column_names]
    if repeated := [heading for heading, count in Counter(headings).items() if heading and count > 1]:
        raise damaged(file, f"two columns are named {repeated[0]}", "Rename or remove one.")
    if not len(table):
        raise damaged(file, "it has no rows")
    # pandas numbers the rows in a column with no heading.
    return {
        heading or f"column{number}": _values(file, heading, column)
        for number, (heading, column) in enumerate(zip(headings, table.columns, strict=True))
        if heading or (number and column.null_count < len(column))
    }


def _values(file: File, heading: str, column: pa.ChunkedArray) -> NDArray[Any]:
    if not is_text(column.type):
        return to_array(column)
    cells = column.cast(pa.string()).fill_null("").to_pylist()
    if not is_signal(heading) or not any(map(_NUMERIC.fullmatch, cells[:100])):
        return np.array(cells, object)
    rows: list[list[float]] = []
    for number, cell in enumerate(cells, 1):  # Lists, as pandas writes them.
        try:
            rows.append([float(item) for item in re.findall(r"[^\s,()\[\]]+", cell)])
        except ValueError:
            rows.append([])
        if not rows[-1] or len(rows[-1]) != len(rows[0]):
            raise damaged(
                file, f"{heading} holds {cell[:40]!r} in row {number:,}, unlike its other numbers", "Mend it."
            )
    return np.array(rows)

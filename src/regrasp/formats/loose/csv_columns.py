"""A CSV file with a row for each step, as a column of values for each heading.

Commas, semicolons, tabs or spaces separate the cells, and a cell may hold a list. The header may be a comment, as
`np.savetxt` writes it. Other comments, a title, a row of units and empty rows are passed over. A file with no header is
one array, which its name has to describe. It is refused if its first column rises as steadily as a clock does, unless
that is Unix time.
"""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.files.damage import damaged, is_lfs_pointer, read_whole, reading
from regrasp.files.text import decode_text
from regrasp.formats.arrays import MAX_ARRAY_BYTES
from regrasp.formats.columns import is_text, to_array
from regrasp.formats.loose import rostopic
from regrasp.formats.loose.headings import is_measured
from regrasp.formats.roles import is_signal
from regrasp.formats.sheets.cells import tidy
from regrasp.formats.timeline import is_times, is_unix_time
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File

_NUMERIC = re.compile(r"\s*[\[(]*\s*([-+]?\.?[0-9][-+0-9.,eE\s]*|nan)[\])]*\s*")
_GROUPED = re.compile(r"[-+]?[0-9]{1,3}(?:([,. '\u202f])[0-9]{3})+(?!\1)[.,][0-9]+|[-+]?[0-9]{1,3}(,[0-9]{3})+")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_COMMENT = re.compile(r"\s*(#+(?![#,;\t])|%\s|//)\s*")
_HEAD_BYTES, _HEADER_WITHIN = 1 << 16, 50
_FEWEST_TICKS = 10


def is_recording(file: File, suffix: str) -> bool:
    """Whether it has numbers under a heading such as `action` or `joint_1`, which a sheet of labels has not."""
    if not file.size or is_lfs_pointer(file):
        return True  # So that it is reported.
    try:
        return _find_header(first_lines(file, suffix)) is not None
    except DamagedFileError:
        return suffix.endswith(".gz")


def first_lines(file: File, suffix: str) -> list[str]:
    return _lines(_read(file, suffix, _HEAD_BYTES).replace(b"\0", b"").decode(errors="replace"))


def cells_of(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().split(_delimiter(line))]


def is_numbers(line: str) -> bool:
    return all(_NUMERIC.fullmatch(cell) for cell in cells_of(line) if cell)


def _read(file: File, suffix: str, count: int) -> bytes:
    with reading(file) as stream:
        try:
            return (gzip.GzipFile(fileobj=stream) if suffix.endswith(".gz") else stream).read(count)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise damaged(file, f"it is cut off or damaged ({error})") from error


def _lines(text: str) -> list[str]:
    """Without comments and the rows that hold nothing or fence a pasted table, and with commas for spaces."""
    lines = [line for line in re.split("\r\n?|\n", text) if line.strip(" \t,;") and not line.startswith("```")]
    comments = [_COMMENT.sub("", line, count=1) for line in takewhile(_COMMENT.match, lines)]
    if not (rest := lines[len(comments) :]):
        return comments
    if _is_spaced(rest[:_HEADER_WITHIN]):
        rest = [line if _COMMENT.match(line) else re.sub(r"[,;\s]+", ",", line.strip()) for line in rest]
    if '"' not in text:  # In quotes, a line that starts so is part of a cell.
        rest = [line for line in rest if not line.startswith("# ")]
    return [*_headers_among(comments, rest[0]), *rest]


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces alone separate the cells. Under a single heading, they separate the values of a list."""
    at = next((n for n, line in enumerate(lines) if re.match(r"\s*[-+]?\.?[0-9]", line)), None)
    if at is None or re.search("[,;\t]", lines[at]) or (width := len(lines[at].split())) < 2:
        return False
    return not at or any(len(re.split(r"[,;\s]+", line.strip())) == width for line in lines[:at])


def _headers_among(comments: list[str], first: str) -> list[str]:
    """Those that have a word for each cell of the `first` line, unless that is a header itself."""
    delimiter = _delimiter(first)
    with suppress(csv.Error):
        if comments and any(map(_NUMERIC.fullmatch, cells := next(csv.reader([first], delimiter=delimiter)))):
            splits = (own if len(own := cells_of(comment)) > 1 else comment.split() for comment in comments)
            return [delimiter.join(split) for split in splits if len(split) == len(cells)]
    return []


def _delimiter(line: str) -> str:
    return max(",;\t", key=line.count)


def _find_header(lines: list[str]) -> tuple[int, int] | None:
    """The numbers of the header's line and of the first row's. A title may come before, and units between."""
    for at, line in enumerate(lines[:_HEADER_WITHIN]):
        with suppress(csv.Error):
            headings, *rows = csv.reader(lines[at : at + 3], delimiter=_delimiter(line))
            signals = [n for n, heading in enumerate(headings) if is_signal(rostopic.plain_heading(heading))]
            if at and (not rows or any(map(_NUMERIC.fullmatch, headings)) or len(rows[-1]) != len(headings)):
                continue
            for skipped, row in enumerate(rows or [["0"] * len(headings)]):  # It may have died before a row.
                if any(n < len(row) and _NUMERIC.fullmatch(row[n]) for n in signals) and len(row) <= len(headings) + 1:
                    return at, at + 1 + skipped
                if any(map(_NUMERIC.fullmatch, row)) or any(map(is_signal, row)):
                    break
    return None


def read_csv(file: File, suffix: str = ".csv") -> dict[str, NDArray[Any]]:
    from pyarrow import csv as arrow_csv

    if file.size > MAX_ARRAY_BYTES or len(content := _read(file, suffix, MAX_ARRAY_BYTES + 1)) > MAX_ARRAY_BYTES:
        raise damaged(file, f"larger than the limit of {MAX_ARRAY_BYTES >> 20} MB", "Save a file for each episode.")
    try:
        lines = _lines(decode_text(file.location, content)) or [""]
        if not (found := _find_header(lines)) and lines[0] and is_numbers(lines[0]):
            return {"values": _without_header(file, lines)}
        header, first = found or (0, 1)
        text, delimiter = "\n".join([lines[header], *lines[first:], ""]), _delimiter(lines[header])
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
    if is_rostopic := headings[0] == rostopic.LOG_TIME:
        headings = list(map(rostopic.plain_heading, headings))
    if repeated := [heading for heading, count in Counter(headings).items() if heading and count > 1]:
        raise damaged(file, f"two columns are named {repeated[0]}", "Rename or remove one.")
    if not len(table):
        raise damaged(file, "it has no rows")
    # pandas numbers the rows in a column with no heading.
    columns = {
        heading or f"column{number}": _values(file, heading, column)
        for number, (heading, column) in enumerate(zip(headings, table.columns, strict=True))
        if heading or (number and column.null_count < len(column))
    }
    return rostopic.with_joint_names(file, columns) if is_rostopic else columns


def _without_header(file: File, lines: list[str]) -> NDArray[np.float64]:
    """As NumPy saves an array, or as pandas does, which numbers the columns and may number the rows."""
    delimiter, cells = _delimiter(lines[0]), cells_of(lines[0])
    numbers = cells[not cells[0] :]
    is_numbered = len(cells) > 1 and numbers == list(map(str, range(len(numbers))))
    rows = [line.rstrip(delimiter).replace(",", "," if delimiter == "," else ".") for line in lines[is_numbered:]]
    if not rows:
        raise damaged(file, "it has no rows")
    try:
        values = np.loadtxt(rows, delimiter=delimiter if len(cells) > 1 else None, ndmin=2)
    except ValueError as error:
        raise damaged(file, f"it is cut off or damaged ({str(error)[:120]})", "Mend or remove that row.") from error
    values = values[:, is_numbered and not cells[0] :]
    if _starts_with_clock(values):
        cause = "it has no header, and its first column rises steadily, so it may be a time or a channel"
        raise damaged(file, cause, "Add a first line that names the columns, such as timestamp,q0,q1,q2.")
    return values


def _starts_with_clock(values: NDArray[np.float64]) -> bool:
    """Where other columns rise as steadily, the robot does."""
    if len(values) < _FEWEST_TICKS or values.shape[1] < 2 or is_unix_time(values[:, 0]):
        return False
    steps = np.diff(np.nan_to_num(values, posinf=0, neginf=0), axis=0)
    usual = np.median(steps, axis=0)
    is_steady = (steps > 0).all(axis=0) & (np.mean(np.abs(steps - usual) <= usual / 4, axis=0) > 0.9)
    return bool(is_steady[0] and not is_steady[1:].any())


def read_times(file: File) -> tuple[str, NDArray[Any]] | None:
    """The heading and the values of a file that lists times, with or without a header and the frames' numbers."""
    with suppress(DamagedFileError, ValueError):
        content = read_whole(file, MAX_ARRAY_BYTES)
        if not re.match(rb"\s*[0-9]", content):
            return next(((name, values) for name, values in read_csv(file).items() if is_times(values, name)), None)
        columns = np.loadtxt(content.decode().replace(",", " ").splitlines(), ndmin=2).T
        return ("timestamp", columns[-1]) if len(columns) <= 2 else None
    return None


def _values(file: File, heading: str, column: pa.ChunkedArray) -> NDArray[Any]:
    if not is_text(column.type):
        return to_array(column)
    cells = [tidy(cell or "") or "" for cell in column.to_pylist()]
    if {cell.lower() for cell in cells} <= {"true", "false"}:
        return np.array([cell.lower() == "true" for cell in cells])
    is_grouped = [bool(_GROUPED.fullmatch(cell)) for cell in cells[:100]]
    is_numeric = 2 * (sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[:100]) + sum(is_grouped)) > len(is_grouped)
    if not (is_numeric and is_measured(heading)) and not (
        is_signal(heading) and any(map(_NUMERIC.fullmatch, cells[:100]))
    ):
        return np.array(cells, object)
    rows: list[list[float]] = []
    for number, cell in enumerate(cells, 1):  # Lists, as pandas writes them.
        try:
            rows.append([float(item) for item in re.findall(r"[^\s,()\[\]]+", cell)])
        except ValueError:
            rows.append([])
        if is_numeric and _GROUPED.fullmatch(cell):
            cause = f"{heading} holds {cell} in row {number:,}, which may be one number or several"
            raise damaged(file, cause, "Save numbers with no thousands separator, and lists in [brackets].")
        if not rows[-1] or len(rows[-1]) != len(rows[0]):
            raise damaged(
                file, f"{heading} holds {cell[:40]!r} in row {number:,}, unlike its other numbers", "Mend it."
            )
    return np.array(rows)

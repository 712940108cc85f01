"""A CSV file with a row for each step, as arrays: the columns `q_0` to `q_5` are one array, `q`."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.naming import is_whole
from regrasp.engine.caches import on_job_end
from regrasp.files.damage import damaged, is_lfs_pointer, read_head, read_whole
from regrasp.files.text import decode_text
from regrasp.formats.arrays import MAX_ARRAY_BYTES
from regrasp.formats.roles import guess_role, is_command
from regrasp.formats.selections import Index
from regrasp.model.channels import is_force, is_velocity, vocabulary, words
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File
from regrasp.model.stream import Role

_NUMERIC = re.compile(r"\s*[\[(]*\s*([-+]?\.?[0-9][-+0-9.,eE\s]*|nan)[\])]*\s*")
_SIGNALS = (Role.STATE, Role.ACTION)
_QUANTITY = vocabulary(
    "pos position angle state vel velocity speed effort torque current load rad deg "
    "cmd command commanded action target goal setpoint desired leader follower actual measured"
)
_JOINT = vocabulary("joint j motor base waist shoulder elbow forearm wrist gripper finger hip knee ankle")
_OF_A_JOINT = _JOINT | vocabulary("left right arm upper lower pan lift flex roll pitch yaw rotate")


@dataclass(frozen=True, slots=True)
class CsvArray:
    """`headings` are those of the columns that it joins."""

    file: File
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    headings: tuple[str, ...]

    def __getitem__(self, index: Index) -> Any:
        return np.array(_parse(self.file)[self.name][1][index])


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
    return any(guess_role(heading) in _SIGNALS and _NUMERIC.fullmatch(cell) for heading, cell in cells)


def read_csv(file: File) -> dict[str, CsvArray]:
    return {
        n: CsvArray(file, n, values.shape, values.dtype, headings) for n, (headings, values) in _parse(file).items()
    }


def _delimiter(text: str) -> str:
    return max(",;\t", key=re.split("[\r\n]", text[: 1 << 16].lstrip())[0].count)


@lru_cache(maxsize=2)
def _parse(file: File) -> dict[str, tuple[tuple[str, ...], NDArray[Any]]]:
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
    columns = {
        heading or f"column{number}": _values(file, heading, column)
        for number, (heading, column) in enumerate(zip(headings, table.columns, strict=True))
        if heading or (number and column.null_count < len(column))
    }
    numeric = [heading for heading, values in columns.items() if values.ndim == 1 and values.dtype.kind in "biuf"]
    stems, groups = {heading: _stem(heading) for heading in numeric} | _joint_stems(numeric), defaultdict(list)
    for heading in columns:
        stem = stems.get(heading, heading)
        groups[heading if stem in columns else stem].append(heading)
    return {
        stem if len(own) > 1 else own[0]: (
            tuple(own),
            np.column_stack([columns[heading] for heading in own]) if len(own) > 1 else columns[own[0]],
        )
        for stem, own in groups.items()
    }


def _values(file: File, heading: str, column: pa.ChunkedArray) -> NDArray[Any]:
    if pa.types.is_timestamp(column.type) and not column.null_count:
        return np.asarray(column.cast(pa.timestamp("ns", column.type.tz), safe=False).cast(pa.int64()))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        return np.asarray(column.cast(pa.float64(), safe=False) if column.null_count else column)
    if pa.types.is_null(column.type):
        return np.full(len(column), np.nan)
    cells = column.cast(pa.string()).fill_null("").to_pylist()
    if guess_role(heading) not in _SIGNALS or not any(map(_NUMERIC.fullmatch, cells[:100])):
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


def _joint_stems(headings: Iterable[str]) -> dict[str, str]:
    """`elbow_pos` and `wrist1_pos` are of `joint_pos`. An unknown name is a joint if it has a column such as `_cmd`."""
    split = {}
    for heading in headings:
        tokens = re.findall(r"[^\W_]+", heading.lower())
        if tokens and not _whole_stem(heading) and guess_role(heading) is not Role.LABEL:
            quantity, rest = [t for t in tokens if t in _QUANTITY], [t for t in tokens if t not in _QUANTITY]
            split[heading] = "_".join(rest), quantity, bool(rest) and tokens[: len(rest)] == rest
    commanded = {part for heading, (part, _, is_first) in split.items() if is_first and is_command(heading)}
    groups: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    for heading, (part, quantity, is_first) in split.items():
        named = set(words(part))
        is_known = bool(quantity and named & _JOINT) and named <= _OF_A_JOINT
        if is_known or (is_first and part in commanded and guess_role(f"joint_{part}") is Role.STATE):
            kind = "eef" if named & {"ee", "eef", "tcp"} else "joint"
            groups["_".join([kind, *quantity])][heading] = words(part)
    # Joints that differ only in their numbers keep the stem that they have.
    return {heading: stem for stem, own in groups.items() if len(set(own.values())) > 1 for heading in own}


def _whole_stem(heading: str) -> str | None:
    stems = (heading[: match.start()] for match in reversed([*re.finditer(r"[_./ ]", heading)]))
    return next((stem for stem in stems if is_whole(stem) and words(stem)[-1:] not in ((), ("robot",))), None)


def _stem(heading: str) -> str:
    """`q_0` is of `q`, `joint1_pos` of `joint_pos`, and `action.shoulder_pan` of `action`."""
    parts = re.split(r"[_./ ]", heading)
    tail = set(words(parts[-1]))
    numbered = re.fullmatch(r"(.*[A-Za-z])[_. \[]?[0-9]+\]?([^0-9]*)", heading)
    if numbered and (not numbered[2] or words(numbered[1])[-1] in ("joint", "j", "q", "motor")):
        return numbered[1] + numbered[2]
    if is_velocity(tail) or is_force(tail) or guess_role(heading) not in _SIGNALS or len(parts) < 2:
        return heading
    return _whole_stem(heading) or (heading if tail & _QUANTITY else heading[: -len(parts[-1]) - 1])


on_job_end(_parse.cache_clear)

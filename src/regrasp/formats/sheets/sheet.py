"""A sheet that has been read, and how its text becomes numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regrasp.model.errors import RegraspError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
COMMIT_HEADING = "regrasp_commit"

BOOLEANS = {
    "true": True,
    "false": False,
    "yes": True,
    "no": False,
    "wahr": True,
    "falsch": False,
    "vrai": True,
    "faux": False,
}
_NOTHING = {"n/a", "#n/a", "na", "nan", "null", "none", "-"}
_ASCII_FORMS = {0x2212: "-", **{ord(char) + 0xFEE0: char for char in "0123456789.,+-"}}  # Minus, and full width.
_WHOLE = r"[+-]?(?:0|[1-9]\d{0,14})"
_EXPONENT = r"(?:[eE][+-]?\d{1,2})?"


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[+-]?[1-9]\d{{0,2}}(?:[{thousands} '\u2019\u00a0\u202f]\d{{3}}){{1,4}}"
    return re.compile(
        rf"(?:{_WHOLE}|{grouped}|[+-]?(?=[{decimal}]))(?:[{decimal}]\d+{_EXPONENT})?|{_WHOLE}[eE][+-]\d\d?"
    )


_WITH_MARK = {".": _number(".", ","), ",": _number(",", ".")}


class SheetError(RegraspError):
    """A sheet cannot be read, or could be read in two ways."""


@dataclass(frozen=True)
class Sheet:
    """A table read from a spreadsheet or a text file.

    Attributes:
        columns: The cells below each heading; a blank one is `None`.
        lines: Each row's number as the user's editor shows it.
        delimiter: What separated the cells of a text file.
        commit: The commit that a workbook of ours records among its properties, in case its column is deleted.
    """

    location: str
    columns: Mapping[str, Sequence[Any]]
    lines: Sequence[int]
    delimiter: str | None = None
    commit: str | None = None

    def where(self, row: int) -> str:
        return f"{self.location}, line {self.lines[row]}"

    def typed(self, heading: str) -> list[Any]:
        """A column as numbers or booleans if all its cells are such, else as it is. `007` is not a number."""
        cells = list(self.columns[heading])
        texts = {cell for cell in cells if isinstance(cell, str) and cell.lower() not in _NOTHING}
        if not texts and not any(isinstance(cell, int | float) for cell in cells):
            return cells
        if all(text.lower() in BOOLEANS for text in texts):
            return [BOOLEANS.get(cell.lower()) if isinstance(cell, str) else cell for cell in cells]
        if strays := [
            row for row, cell in enumerate(cells) if isinstance(cell, str) and cell in texts and not _marks_of(cell)
        ]:
            fractions = sum(isinstance(c, float) or (isinstance(c, str) and len(_marks_of(c)) == 1) for c in cells)
            if fractions > len(strays):  # One such cell would turn every measurement into text.
                raise SheetError(
                    f"{self.where(strays[0])}: {heading} is {cells[strays[0]]!r}, and its other rows hold numbers. "
                    'Write a bare number or leave it empty, or give that key type = "text" in the context schema.'
                )
            return cells
        mark = self._decimal_mark(heading, texts)
        return [(_parse(cell, mark) if cell in texts else None) if isinstance(cell, str) else cell for cell in cells]

    def _decimal_mark(self, heading: str, texts: set[str]) -> str:
        possible = set.intersection(*map(_marks_of, texts))
        doubtful = sorted(text for text in texts if len(possible) != 1 and re.search("[.,]", text))
        if len(possible) == 1 or not doubtful:
            return min(possible)
        if possible:  # Such as 1,250: the sheet's other numbers decide, else the habit that goes with its delimiter.
            others = (_marks_of(cell) for column in self.columns.values() for cell in column if isinstance(cell, str))
            shown = {min(marks) for marks in others if len(marks) == 1}
            written = {mark for mark in ".," if any(mark in text for text in doubtful)}
            if written == {"."} and self.delimiter != ";":
                return "."
            if len(shown) == 1:
                return shown.pop()
            if written == {","} and self.delimiter == ";":
                return ","
        row = self.columns[heading].index(doubtful[0])
        raise SheetError(
            f"{self.where(row)}: {heading} is {doubtful[0]}, and the column does not show whether a point or a comma "
            "marks its decimals. Use one mark throughout with no thousands separator, or save the sheet as xlsx."
        )


def typed_text(text: str) -> Any:
    """One value typed on a command line: a number with a decimal point, true or false, else text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return _parse(text, ".") if re.fullmatch(rf"{_WHOLE}(\.\d+{_EXPONENT})?", text) else text


def numbers_in(text: str) -> list[int | float]:
    """What it means with a decimal point, and with a decimal comma."""
    return [_parse(text, mark) for mark in _marks_of(text)]


def _marks_of(text: str) -> set[str]:
    """The decimal marks under which `text` is a number."""
    text = _in_ascii(text)
    return {mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(text) and re.search(r"\d", text)}


def _in_ascii(text: str) -> str:
    return text.translate(_ASCII_FORMS)


def _parse(text: str, mark: str) -> int | float:
    number = float(re.sub(rf"[^\d{mark}eE+-]", "", _in_ascii(text)).replace(mark, "."))
    return int(number) if number.is_integer() and abs(number) < 2**53 else number

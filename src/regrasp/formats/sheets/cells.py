"""A value as a cell, and whether a cell still shows it after a spreadsheet has saved it."""

import json
import math
import re
import unicodedata
from typing import Any

from regrasp.formats.sheets.sheet import BOOLEANS, numbers_in

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def flat(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "; ".join(value)
    return json.dumps(value) if isinstance(value, list | dict) else value


def tidy(cell: str) -> str | None:
    """Text copied from a page brings spaces that only look like the usual one."""
    return cell.replace("\u00a0", " ").replace("\u200b", "").strip() or None


def shows(cell: Any, value: Any) -> bool:
    """Spreadsheets round numbers, read `007` as 7, and write dates and TRUE in their own language."""
    if cell is None or value is None or (type(cell) is type(value) and cell == value):
        return bool(cell == value)
    shown, written = _text(cell), _text(value := flat(value))
    if shown == written:
        return True
    if written.lower() in ("true", "false"):
        return BOOLEANS.get(shown.lower()) == BOOLEANS[written.lower()]
    if date := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", written):
        year, month, day = map(int, date.groups())
        parts = [int(part) for part in re.split("[-./]", shown) if re.fullmatch(r"\d{1,4}", part)]
        orders = ([*pair, y] for pair in ([month, day], [day, month]) for y in (year, year % 100))
        return parts in ([year, month, day], *orders)
    if not re.fullmatch(r"[+-]?\d*\.?\d+([eE][+-]?\d{1,3})?", written):
        return False
    if isinstance(value, str) and re.search(r"[.,]\d*0$", shown):  # No spreadsheet turns 1.1 into 1.10.
        return False
    tolerance = 1e-5 if "e" in shown.lower() else 1e-6 if isinstance(value, float) else 1e-14
    numbers = [cell] if type(cell) in (int, float) else numbers_in(shown)
    return any(math.isclose(number, float(written), rel_tol=tolerance) for number in numbers)


def _text(value: Any) -> str:
    text = NOT_IN_XML.sub("\ufffd", unicodedata.normalize("NFC", str(flat(value))))
    return " ".join((tidy(text) or "").split())

"""JSON, JSON Lines and dataset cards, read as people's editors leave them."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from regrasp.files.damage import damaged, read_whole, reading
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File

MAX_DOCUMENT_BYTES = 256 << 20
MAX_NESTING = 200
_MAX_CARD_BYTES = 1 << 20
RESTORE = "Restore it from the recording machine or the Hub."


def parse_json(content: bytes) -> Any:
    """Raises `ValueError`, also for nesting that the parser follows but later steps could not."""
    try:
        document = json.loads(content)
    except RecursionError as error:
        raise ValueError(f"nested deeper than the limit of {MAX_NESTING} levels") from error
    if content.count(b"[") + content.count(b"{") > MAX_NESTING:
        refuse_deep(document)
    return document


def refuse_deep(document: object) -> None:
    level = [document] if isinstance(document, list | dict) else []
    for _ in range(MAX_NESTING):
        items = chain.from_iterable(node.values() if isinstance(node, dict) else node for node in level)
        if not (level := [item for item in items if type(item) in (list, dict)]):
            return
    raise ValueError(f"nested deeper than the limit of {MAX_NESTING} levels")


def read_object(file: File) -> dict[str, Any]:
    try:
        document = parse_json(read_whole(file, MAX_DOCUMENT_BYTES))
    except ValueError as error:
        raise damaged(file, f"not valid JSON ({error})", f"Mend it there, or {RESTORE.lower()}") from error
    if not isinstance(document, dict) or not document:
        raise damaged(file, "holds no JSON object with keys", RESTORE)
    return document


def read_lines(file: File) -> Iterator[dict[str, Any]]:
    """Yield every good line; then raise `DamagedFileError` if there were bad ones, or none."""
    bad: list[int] = []
    good = 0
    with reading(file) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_DOCUMENT_BYTES), b""), 1):
            if not line.strip():
                continue
            try:
                row = parse_json(line)
            except ValueError:
                row = None
            if isinstance(row, dict):
                good += 1
                yield row
            else:
                bad.append(number)
    if bad or not good:
        raise damaged(file, f"line {bad[0]} is not a JSON object in UTF-8" if bad else "has no lines", RESTORE)


def read_license(card: File) -> str | None:
    """The `license` of a dataset card's front matter, as written."""
    import yaml

    try:
        text = read_whole(card, _MAX_CARD_BYTES).decode("utf-8-sig", errors="replace")
        front = re.match(r"\s*---\s*\n(.*?)\n---", text, re.DOTALL)
        value = yaml.safe_load(front[1]).get("license") if front else None
    except (DamagedFileError, yaml.YAMLError, AttributeError, ValueError, RecursionError):
        return None
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return " AND ".join(value) or None
    return value if isinstance(value, str) else None


def as_int(value: object) -> int | None:
    number = as_float(value)
    return int(number) if number is not None and number.is_integer() else None


def as_float(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if abs(number) < 1e18 else None


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_text(value: object) -> str:
    """Text that can be written as UTF-8: JSON can spell half a surrogate pair, which cannot."""
    return "" if value is None else str(value).encode(errors="replace").decode()

"""The files that people hand to a store: sheets of episodes and of objects, and context schemas."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from regrasp.files.single import read_file
from regrasp.formats.sheets.reader import MAX_BYTES, decode_text, read_sheet
from regrasp.formats.sheets.sheet import Sheet, SheetError
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.store.context import COMPUTED, STANDARD_KEYS, ContextSchema, KeyRule, as_text, key_name, plain_value
from regrasp.store.errors import LabelError, located
from regrasp.store.objects import sha256_of
from regrasp.store.vocabulary import Vocabulary
from regrasp.workflows.store.common import FilePath

_EPISODE_HEADINGS = ("episode", "episode_id", "episode_index", "episode_number", "source_index", "id")
_OBJECT_HEADINGS = ("object", "instance", "object_id")
_MAX_SCHEMA_BYTES = 1 << 20


@dataclass(frozen=True)
class SheetRow:
    """`where` names its file and line. `values` has no blank cells."""

    where: str
    episode: str
    values: Mapping[str, Any]


def cite_file(path: FilePath) -> str:
    """Names a sheet among a version's inputs, by content and not by place."""
    return f"{Path(path).name} sha256:{sha256_of(read_file(path, MAX_BYTES))}"


def read_episode_rows(path: FilePath, schema: ContextSchema, vocabulary: Vocabulary) -> tuple[list[SheetRow], bool]:
    """The rows, and whether the sheet began as the output of `regrasp ls`, whose own columns are passed over."""
    sheet = read_sheet(path, _EPISODE_HEADINGS)
    has_ids = any(str(cell).startswith("e1-") for cell in sheet.columns.get("id", ()))
    key = "id" if has_ids else next(heading for heading in _EPISODE_HEADINGS if heading in sheet.columns)
    if key == "id" and not has_ids:  # Numbers there are as likely to count the rows.
        raise SheetError(f"{path}: its column id holds no episode IDs. If those are episode numbers, name it episode.")
    names = _names(sheet, key)
    is_listing = "ingested_in" in sheet.columns
    own = (*_EPISODE_HEADINGS, "dataset", *(COMPUTED if is_listing else ()))
    headings = [heading for heading in sheet.columns if heading not in own]
    with located(sheet.location):
        if len(keys := {key_name(heading): heading for heading in headings}) < len(headings):
            raise LabelError("two columns name the same key, as license and licence do. Remove one.")
    columns = {
        key: sheet.columns[heading] if schema.is_text(key) or key in vocabulary.terms else sheet.typed(heading)
        for key, heading in keys.items()
    }
    columns |= {key: _in_one_case(cells) for key, cells in columns.items() if key in STANDARD_KEYS}
    rows = []
    for row, name in enumerate(names):
        name = re.sub(r"^(\d+)[.,]0+$", r"\1", name)
        dataset = sheet.columns["dataset"][row] if "dataset" in sheet.columns else None
        name = f"{as_text(dataset)}:{name}" if dataset is not None and name.isdecimal() else name
        values = {key: cells[row] for key, cells in columns.items() if cells[row] is not None}
        rows.append(SheetRow(sheet.where(row), name.lower() if re.match(r"E\d+-", name) else name, values))
    return rows, is_listing


def read_objects(path: FilePath) -> dict[str, dict[str, Any]]:
    """A sheet with an `object` column, and one column for each attribute."""
    sheet = read_sheet(path, _OBJECT_HEADINGS)
    key = next(heading for heading in _OBJECT_HEADINGS if heading in sheet.columns)
    if "episode" in sheet.columns:
        raise SheetError(f"{path}: has a column named episode, and this sheet describes objects. Use --sheet for it.")
    columns = {heading: sheet.typed(heading) for heading in sheet.columns if heading != key}
    instances: dict[str, dict[str, Any]] = {}
    for row, name in enumerate(_names(sheet, key)):
        with located(sheet.where(row)):
            values = {heading: plain_value(heading, cells[row]) for heading, cells in columns.items()}
            add_once(instances.setdefault(name, {}), {k: v for k, v in values.items() if v is not None}, name)
    return instances


def add_once(known: dict[str, Any], values: Mapping[str, Any], subject: str) -> None:
    """Rows may repeat one another, but not disagree."""
    for key, value in values.items():
        if known.setdefault(key, value) != value:
            raise LabelError(f"{subject} has {key} {value!r} here and {known[key]!r} in an earlier row. Keep one.")


def read_schema_file(path: FilePath) -> ContextSchema:
    """TOML or JSON."""
    text = re.sub(r"\r\n?", "\n", decode_text(str(path), read_file(path, _MAX_SCHEMA_BYTES)))
    is_json = text.lstrip().startswith("{")
    try:
        document = _lower_keys(json.loads(text) if is_json else tomllib.loads(text))
        schema = ContextSchema.model_validate(document)
    except ValidationError as error:
        raise RegraspError(f"{path}: {_schema_problem(error)} `regrasp vocab schema` prints a valid one.") from error
    except (ValueError, RecursionError) as error:
        kind = "JSON" if is_json else "TOML"
        raise RegraspError(
            f"{path}: is not valid {kind}: {error}. `regrasp vocab schema` prints a valid one."
        ) from error
    with located(str(path)):
        return ContextSchema(owner=schema.owner, keys={key_name(key): rule for key, rule in schema.keys.items()})


def _names(sheet: Sheet, heading: str) -> list[str]:
    for row, cell in enumerate(sheet.columns[heading]):
        if cell is None:
            raise SheetError(f"{sheet.where(row)}: has values but no {heading}. Fill it in, or delete the row.")
    if not sheet.lines:
        raise SheetError(f"{sheet.location}: has a header but no rows. Check that it is the right file.")
    return [as_text(cell) for cell in sheet.columns[heading]]


def _in_one_case(cells: Sequence[Any]) -> list[Any]:
    """`Low` among `low` is a slip, and would split one group in two. The commoner spelling wins, else lower case."""
    counts = Counter(cell for cell in cells if isinstance(cell, str))
    usual = {text.casefold(): text for text in sorted(counts, key=lambda text: (counts[text], text))}
    return [usual[cell.casefold()] if isinstance(cell, str) else cell for cell in cells]


def _lower_keys(value: Any) -> Any:
    return {key.lower(): _lower_keys(item) for key, item in value.items()} if isinstance(value, dict) else value


def _schema_problem(error: ValidationError) -> str:
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        valid = KeyRule.model_fields if len(problem["loc"]) > 1 else ("owner", "keys")
        return f"{place} is not known. {suggestion(str(problem['loc'][-1]), valid)}"
    return f"{place} is missing." if problem["type"] == "missing" else f"{place}: {problem['msg']}."

"""The files that people hand to a store: sheets of episodes and of objects, and context schemas."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from regrasp.catalog.episode_sheet import names_in
from regrasp.catalog.lookup import FilePath
from regrasp.files.single import read_file
from regrasp.files.text import parse_toml, read_text
from regrasp.formats.sheets.reader import MAX_BYTES, read_sheet
from regrasp.formats.sheets.sheet import SheetError
from regrasp.model.errors import RegraspError
from regrasp.model.validation import adapter
from regrasp.model.wording import suggestion
from regrasp.store.context import ContextSchema, KeyRule, key_name, plain_value
from regrasp.store.errors import LabelError, located
from regrasp.store.objects import sha256_of

_OBJECT_HEADINGS = ("object", "instance", "object_id")
_MAX_SCHEMA_BYTES = 1 << 20
_UNKNOWN_KEY = "unexpected_keyword_argument"


def cite_file(path: FilePath) -> str:
    """Names a sheet among a version's inputs, by content and not by place."""
    return f"{Path(path).name} sha256:{sha256_of(read_file(path, MAX_BYTES))}"


def read_objects(path: FilePath) -> dict[str, dict[str, Any]]:
    """A sheet with an `object` column, and one column for each attribute."""
    sheet = read_sheet(path, _OBJECT_HEADINGS)
    key = next(heading for heading in _OBJECT_HEADINGS if heading in sheet.columns)
    if "episode" in sheet.columns:
        raise SheetError(f"{path}: has a column named episode, and this sheet describes objects. Use --sheet for it.")
    columns = {heading: sheet.typed(heading) for heading in sheet.columns if heading != key}
    instances: dict[str, dict[str, Any]] = {}
    for row, name in enumerate(names_in(sheet, key)):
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
    text = read_text(path, _MAX_SCHEMA_BYTES)
    is_json = text.lstrip().startswith("{")
    try:
        document = _lower_keys(json.loads(text) if is_json else parse_toml(text))
        schema = adapter(ContextSchema).validate_python(document)
    except ValidationError as error:
        raise RegraspError(f"{path}: {_schema_problem(error)} `regrasp vocab schema` prints a valid one.") from error
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON: {error}" if is_json else error
        raise RegraspError(f"{path}: is {cause}. `regrasp vocab schema` prints a valid one.") from error
    with located(str(path)):
        return ContextSchema(owner=schema.owner, keys={key_name(key): rule for key, rule in schema.keys.items()})


def _lower_keys(value: Any) -> Any:
    return {key.lower(): _lower_keys(item) for key, item in value.items()} if isinstance(value, dict) else value


def _schema_problem(error: ValidationError) -> str:
    problem = min(error.errors(), key=lambda problem: problem["type"] != _UNKNOWN_KEY)
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == _UNKNOWN_KEY:
        valid = asdict(KeyRule()) if len(problem["loc"]) > 1 else ("owner", "keys")
        return f"{place} is not known. {suggestion(str(problem['loc'][-1]), valid)}"
    return f"{place} is missing." if problem["type"] == "missing" else f"{place}: {problem['msg']}."

"""Context keys and values, and the versioned schema that says which a team requires."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Literal

from regrasp.model.episode import Regime
from regrasp.model.validation import adapter
from regrasp.model.wording import suggestion
from regrasp.store.errors import LabelError
from regrasp.store.store import Change, Snapshot, to_json
from regrasp.store.vocabulary import spelling

STANDARD_KEYS = (
    "source",
    "rig",
    "firmware",
    "calibration",
    "task_script",
    "operator",
    "session",
    "site",
    "scene",
    "lighting",
    "objects",
    "policy",
)
FIELDS = ("task", "regime", "embodiment", "simulated", "license")
"""Given like context, but kept in the manifest or the arrival."""
COMPUTED = (
    "id",
    "source_path",
    "dataset",
    "source_index",
    "revision",
    "start_ns",
    "duration_s",
    "frames",
    "rate_hz",
    "ingested_in",
    "gate_verdict",
    "storage",
    "source_part",
)
"""Columns of the `episodes` view that no key may shadow."""
UNIT_PREFIX = "unit:"
MAX_TEXT = 10_000

KEY_SPELLINGS = {"licence": "license", "object": "objects"}
_TRUE = {"true", "yes", "y", "1", "sim", "simulated"}
_FALSE = {"false", "no", "n", "0", "real"}
_SCHEMA = "context_schema", "context"


@dataclass(frozen=True, kw_only=True)
class KeyRule:
    __pydantic_config__: ClassVar = {"extra": "forbid", "coerce_numbers_to_str": True}

    required: bool = False
    values: list[str] | None = None
    type: Literal["text", "number", "boolean"] | None = None
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class ContextSchema:
    """Keys that it does not name are allowed. Version 0 is the one that applies until a team sets its own."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    owner: str = field(metadata={"min_length": 1})
    keys: dict[str, KeyRule]
    version: int = 0

    def is_text(self, key: str) -> bool:
        """Whether `1.10` and `007` must stay as they are written."""
        rule = self.keys.get(key, KeyRule())
        return key in (*STANDARD_KEYS, *FIELDS) or rule.type == "text" or rule.values is not None

    def missing(self, context: Mapping[str, Any]) -> list[str]:
        """An unlogged calibration is always reported: nothing can recover it later."""
        required = dict.fromkeys(["calibration", *(key for key, rule in self.keys.items() if rule.required)])
        return [
            key
            for key in required
            if context.get(key) in (None, "", []) or (key, context[key]) == ("regime", "unknown")
        ]

    def accept(self, key: str, value: Any) -> Any:
        """The value as it is stored, if the schema allows it."""
        value, rule = typed_value(key, value), self.keys.get(key)
        if rule is None or value is None:
            return value
        if rule.type == "boolean":
            return _boolean(key, value)
        if rule.type == "number" and (isinstance(value, bool) or not isinstance(value, int | float)):
            raise LabelError(f"{key} is {value!r}, and the context schema asks for a number. Write one such as 0.75.")
        if rule.values is None:
            return as_text(value) if rule.type == "text" and not isinstance(value, list) else value
        allowed = {choice.casefold(): choice for choice in rule.values}
        items = [as_text(item) for item in (value if isinstance(value, list) else [value])]
        for item in items:
            if item.casefold() not in allowed:
                raise LabelError(
                    f"{key} {item!r} is not allowed by context schema {self.version}, which {self.owner} owns. "
                    + suggestion(item, rule.values)
                )
        accepted = [allowed[item.casefold()] for item in items]
        return accepted if isinstance(value, list) else accepted[0]


def likely_slips(keys: Iterable[str]) -> list[str]:
    """Any key is allowed, so one that is nearly a standard key would otherwise be saved without a word."""
    known = {*STANDARD_KEYS, *FIELDS, *COMPUTED, "verdict", "outcome", "failure_mode", "takeover_reason", "phase"}
    nearest = ((key, difflib.get_close_matches(key, known, 1, 0.85)) for key in keys if key not in known)
    return [f"{key} was saved as a key of its own. Did you mean {found[0]}?" for key, found in nearest if found]


def key_name(text: str) -> str:
    """`Table Height` is `table_height`. Keys become column names, so they are plain words."""
    if text.lower().startswith(UNIT_PREFIX):
        return UNIT_PREFIX + text[len(UNIT_PREFIX) :].strip()
    key = re.sub(r"\W+", "_", text.lower()).strip("_")
    key = KEY_SPELLINGS.get(key, key)
    if not 0 < len(key) <= 64:
        raise LabelError(f"{text!r} cannot be a key. Use up to 64 letters, digits and underscores.")
    if key in COMPUTED:
        raise LabelError(
            f"{key} is a column that Regrasp fills in itself. Give that key another name, such as my_{key}."
        )
    return key


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def plain_value(key: str, value: Any) -> Any:
    """Refuse what JSON or a column could not hold. Blank text means no value."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [plain_value(key, item) for item in value]
    if isinstance(value, str):
        if len(value) > MAX_TEXT:
            raise LabelError(f"{key} is longer than the limit of {MAX_TEXT:,} characters. Shorten it.")
        if re.search("[\0\ud800-\udfff]", value):
            raise LabelError(f"{key} holds bytes that are not text. Type or save it as UTF-8.")
        return value.strip() or None
    if value is None or (isinstance(value, int | float) and abs(value) < math.inf):
        return value
    raise LabelError(f"{key} is {value!r}. Give text, a finite number, true or false, or a list of those.")


def read_schema(snapshot: Snapshot, version: int | None = None) -> ContextSchema:
    row = snapshot.document(*_SCHEMA, version)
    if row is not None:
        saved: ContextSchema = adapter(ContextSchema).validate_python(row["document"])
        return replace(saved, version=row["version"])
    if version:
        raise LabelError(f"the context schema has no version {version}; the newest is {read_schema(snapshot).version}.")
    return ContextSchema(owner="nobody yet", keys={"calibration": KeyRule(required=True)})


def write_schema(change: Change, schema: ContextSchema) -> None:
    if (saved := read_schema(change.base)) != replace(schema, version=saved.version):
        change.add_document(*_SCHEMA, {"owner": schema.owner, "keys": asdict(schema)["keys"]})


def write_instances(change: Change, instances: Mapping[str, Mapping[str, Any]]) -> None:
    """Lay attributes over those that the objects already have."""
    known = {row["object"]: json.loads(row["attributes"]) for row in change.base.rows("instances", object=instances)}
    for name, attributes in instances.items():
        if (merged := {**known.get(name, {}), **attributes}) != known.get(name):
            change.rows["instances"].append({"object": name, "attributes": to_json(merged)})
    change.counts["objects"] = len(change.rows["instances"])


def typed_value(key: str, value: Any) -> Any:
    value = plain_value(key, value)
    if value is None:
        return None
    if key == "objects":
        names = value if isinstance(value, list) else re.split(r"[,;|\n]", as_text(value))
        return list(dict.fromkeys(text for name in names if name is not None and (text := as_text(name))))
    if key == "simulated":
        return _boolean(key, value)
    if key == "license":
        return _spdx(as_text(value))
    if key == "regime":
        if (regime := spelling(as_text(value))) not in list(Regime):
            raise LabelError(f"there is no regime {value!r}. {suggestion(regime, map(str, Regime))}")
        return regime
    return as_text(value) if key in (*STANDARD_KEYS, *FIELDS) or key.startswith(UNIT_PREFIX) else value


def _boolean(key: str, value: Any) -> bool:
    word = as_text(value).lower()
    if word not in _TRUE | _FALSE:
        raise LabelError(f"{key} is {value!r}. Write true or false.")
    return word in _TRUE


@cache
def _spdx(expression: str) -> str:
    from license_expression import ExpressionError, get_spdx_licensing

    licensing = get_spdx_licensing()
    try:
        parsed = licensing.parse(expression)
        unknown = [key for key in licensing.unknown_license_keys(parsed) if not re.fullmatch(r"LicenseRef-\S+", key)]
    except (ExpressionError, IndexError, AssertionError):
        unknown = [expression]
    if unknown:
        raise LabelError(
            f"license {unknown[0]!r} is not an SPDX expression. Write one such as MIT, Apache-2.0 or CC-BY-4.0, "
            "or LicenseRef-NAME for terms of your own."
        )
    return str(parsed)

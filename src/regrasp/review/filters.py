"""Filters such as `outcome=failure` and `duration_s>20`, as SQL in which a user's text is only ever a literal."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.model.wording import suggestion
from regrasp.review.tables import literal
from regrasp.store.opinions import JUDGED
from regrasp.store.views import QueryError, quoted

SPAN = "span."
NUMBERS = ("BIGINT", "DOUBLE")
DISPUTES = " UNION ALL ".join(
    f"SELECT episode, '{key}' AS value FROM opinions GROUP BY episode HAVING count(DISTINCT {key}) > 1"
    for key in JUDGED
)
LINKED = {
    "finding": ("findings", "SELECT episode, check_name AS value FROM findings WHERE severity <> 'info'"),
    "gate_note": ("findings", "SELECT episode, check_name AS value FROM findings WHERE severity = 'info'"),
    "reviewed_by": ("opinions", "SELECT episode, reviewer AS value FROM opinions"),
    "disputed": ("opinions", DISPUTES),
}
"""Keys that are no column of `episodes`: the table that each needs, and its values by episode."""

_FILTER = re.compile(r"([\w.]+)(!=|>=|<=|[=<>~])(.*)", re.DOTALL)


@dataclass(frozen=True)
class Filter:
    """An empty value is the unknown one. `~` looks for a part of the text, in any letter case."""

    key: str
    relation: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Filter":
        if not (match := _FILTER.fullmatch(text)):
            raise QueryError(f"{text!r} is no filter. Write one such as outcome=failure, duration_s>20 or task~cup.")
        return cls(*match.groups())


def linked(key: str, columns: Mapping[str, str]) -> tuple[str, str] | None:
    """Where a team's sheet has a column of the same name, such as `reviewed_by`, its values count too."""
    if key.startswith(SPAN):
        return "spans", f"SELECT episode, value FROM spans WHERE key = {literal(key.removeprefix(SPAN))}"
    if key in LINKED and key in columns:
        table, values = LINKED[key]
        own = f"unnest({key})" if columns[key].endswith("[]") else key
        return table, f"{values} UNION ALL SELECT id, {own}::VARCHAR FROM episodes WHERE {key} IS NOT NULL"
    return LINKED.get(key)


def tables_for(keys: Sequence[str]) -> list[str]:
    return [found[0] for key in keys if (found := linked(key, {}))]


def condition_of(filters: Sequence[Filter], columns: Mapping[str, str]) -> str:
    """All must hold, but of several `=` on one key, any will do."""
    groups: dict[object, list[str]] = defaultdict(list)
    for one in filters:
        groups[one.key if one.relation == "=" else one].append(_condition(one, columns))
    return " AND ".join(f"({' OR '.join(group)})" for group in groups.values()) or "true"


def search_condition(text: str) -> str:
    """Each word is part of the task or of the source's name, the start of an ID, or the episode's number."""
    words = (literal(word) for word in text.lower().split())
    place = "lower(concat_ws(' ', regexp_extract(source_path, '[^/\\\\]*$'), dataset))"
    # Without the limit, the pattern would be matched against every episode and not once for each source.
    sources = "(SELECT DISTINCT source_path, dataset FROM episodes LIMIT 10000000)"
    return " AND ".join(
        f"source_index = {word}"
        if re.fullmatch(r"'[0-9]{1,15}'", word)
        else f"""(contains(lower(task), {word}) OR starts_with(id, {word}) OR source_path || dataset IN
            (SELECT source_path || dataset FROM {sources} WHERE contains({place}, {word})))"""
        for word in words
    )


def type_of(key: str, columns: Mapping[str, str]) -> str:
    if key not in columns:
        raise QueryError(f"no episode has a key named {key!r}. {suggestion(key, [*columns, *LINKED])}")
    return columns[key]


def _condition(one: Filter, columns: Mapping[str, str]) -> str:
    if one.relation == "!=":
        return f"NOT coalesce({_condition(Filter(one.key, '=', one.value), columns)}, false)"
    is_blank = one.relation == "=" and not one.value
    if found := linked(one.key, columns):
        test = "true" if is_blank else _test("value", "VARCHAR", one)
        return f"id {'NOT ' * is_blank}IN (SELECT episode FROM ({found[1]}) WHERE {test})"
    kind, column = type_of(one.key, columns), quoted(one.key)
    if is_blank:
        return f"coalesce({column}::VARCHAR, '') IN ('', '[]')"
    if (kind, one.relation) == ("VARCHAR[]", "="):
        return f"list_contains({column}, {literal(one.value)})"
    if kind.endswith("[]"):
        return f"len([item FOR item IN {column} IF {_test('item', kind[:-2], one)}]) > 0"
    return _test(column, kind, one)


def _test(column: str, kind: str, one: Filter) -> str:
    if one.relation == "~":
        return f"contains(lower({column}::VARCHAR), lower({literal(one.value)}))"
    number = _number(one.value)
    if kind in NUMBERS and number is None:
        raise QueryError(f"{one.key} holds numbers, and {one.value!r} is none. Write one such as 1.5.")
    if number is not None and (kind in NUMBERS or one.relation != "="):
        return f"try_cast({column} AS DOUBLE) {one.relation} '{number!r}'::DOUBLE"
    return f"{column}::VARCHAR {one.relation} {literal(one.value)}"


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None

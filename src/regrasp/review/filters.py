"""Filters such as `outcome=failure` and `duration_s>20`, as SQL in which a user's text is only ever a literal."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.model.wording import suggestion
from regrasp.review.tables import literal
from regrasp.store.views import QueryError, quoted

SPAN = "span."
NUMBERS = ("BIGINT", "DOUBLE")
DISPUTES = "SELECT episode, unnest(disputed) AS value FROM opinions"
LINKED = {
    "finding": ("findings", "SELECT episode, check_name AS value FROM findings WHERE severity <> 'info'"),
    "gate_note": ("findings", "SELECT episode, check_name AS value FROM findings WHERE severity = 'info'"),
    "reviewed_by": ("opinions", "SELECT episode, reviewer AS value FROM opinions"),
    "disputed": ("opinions", DISPUTES),
}
"""Keys that are no column of `episodes`: the table that each needs, and its values by episode."""

_FILTER = re.compile(r"([\w.]+)\s*(!=|>=|<=|[=<>~])\s*(.*)", re.DOTALL)
_VERSION_KEY, _VERSION = re.compile("firmware|version"), re.compile(r"v\d.*|\d+(\.\d+){2,}.*", re.IGNORECASE)


@dataclass(frozen=True)
class Filter:
    """An empty value is the unknown one. `~` looks for a part of the text. Letter case does not count."""

    key: str
    relation: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Filter":
        if not (match := _FILTER.fullmatch(text.strip())):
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
    """Each word is part of the task or of the source's name, the start of an ID, or the episode's number or title."""
    return " AND ".join(f"({_has_word(word)})" for word in text.lower().split())


def _has_word(word: str) -> str:
    if re.fullmatch(r"[0-9]{1,15}", word):  # Only as a whole word, or 3 would find every 13.
        test = rf"regexp_matches({{}}, '\b{word}\b')"
        return f"source_index = {word} OR {test.format('task')} OR {_in_source(word, test.format('name'))}"
    found = f"contains(lower(task), {literal(word)}) OR starts_with(id, {literal(word)})"
    if title := re.fullmatch(r"(.+):([0-9]{1,15})", word):
        source = _in_source(title[1], f"ends_with(name, {literal(title[1])})")
        return f"{found} OR (source_index = {title[2]} AND {source})"
    return f"{found} OR {_in_source(word, f'contains(name, {literal(word)})')}"


def _in_source(word: str, test: str) -> str:
    """Whether `test` holds for a `name` of the episode's source. Folders above it count if `word` has a slash."""
    path = "replace(source_path, '\\', '/')" if "/" in word else "regexp_extract(source_path, '[^/\\\\]*$')"
    names = f"[concat_ws('/', {path}, nullif(dataset, '')), nullif(source, source_path)]"
    # Without the limit, the test would be made for every episode and not once for each source.
    sources = "(SELECT DISTINCT source, source_path, dataset FROM episodes LIMIT 10000000)"
    key = "source || source_path || dataset"
    named = f"SELECT {key} AS origin, lower(unnest({names})) AS name FROM {sources}"
    return f"{key} IN (SELECT origin FROM ({named}) WHERE {test})"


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
    if one.key in ("source", "source_path") and one.relation == "=":  # Pages show only the end of a path.
        path, ending = f"lower('/' || replace({column}, '\\', '/'))", f"lower({literal('/' + one.value)})"
        return f"({column} = {literal(one.value)} OR ends_with({path}, {ending}))"
    if kind.endswith("[]"):
        return f"len([item FOR item IN {column} IF {_test('item', kind[:-2], one)}]) > 0"
    return _test(column, kind, one)


def _test(column: str, kind: str, one: Filter) -> str:
    if one.relation == "~":
        return f"contains(lower({column}::VARCHAR), lower({literal(one.value)}))"
    number = _number(one.value)
    if kind in NUMBERS and number is None:
        raise QueryError(f"{one.key} holds numbers, and {one.value!r} is none. Write one such as 1.5.")
    if one.relation == "=" and kind not in NUMBERS:
        return f"lower(trim({column}::VARCHAR)) = lower({literal(one.value)})"
    if kind not in NUMBERS and (_VERSION_KEY.search(one.key) or _VERSION.fullmatch(one.value)):
        return f"{_sortable_version(f'{column}::VARCHAR')} {one.relation} {_sortable_version(literal(one.value))}"
    if number is not None:
        return f"try_cast({column} AS DOUBLE) {one.relation} '{number!r}'::DOUBLE"
    return f"{column}::VARCHAR {one.relation} {literal(one.value)}"


def _sortable_version(text: str) -> str:
    """With each number padded to 20 digits, 1.10 comes after 1.9."""
    padded = rf"regexp_replace(ltrim(lower({text}), 'v'), '(\d+)', '{'0' * 20}\1', 'g')"
    return rf"regexp_replace({padded}, '0*(\d{{20}})', '\1', 'g')"


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None

"""Lists of episodes, and the values by which they can be narrowed."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from regrasp.model.finding import plain_json
from regrasp.review.desk import ReviewSession
from regrasp.review.filters import (
    DISPUTES,
    LINKED,
    NUMBERS,
    SPAN,
    Filter,
    condition_of,
    linked,
    search_condition,
    tables_for,
    type_of,
)
from regrasp.review.index import Index, title_of
from regrasp.review.similar import most_similar
from regrasp.review.tables import among, literal, quoted
from regrasp.store.context import COMPUTED
from regrasp.store.tables import Row
from regrasp.store.vocabulary import read_vocabulary

MOST_SQL_ROWS = 1000
_USUAL_ORDER = "source_path, dataset, source_index, id"
_MOST_SKIPPED = 2000
_MOST_CHOSEN = 10_000_000


@dataclass(frozen=True)
class Selection:
    """Attributes:
    where: An SQL condition on the `episodes` view.
    like: Keep the episodes that are most like this one, in that order.
    sort: A key, with a minus before it for the highest first.
    """

    filters: Sequence[str] = ()
    search: str = ""
    where: str = ""
    like: str = ""
    sort: str = ""


@dataclass(frozen=True)
class Selected:
    """A selection as SQL over the index's table `episodes`."""

    index: Index
    condition: str
    order: str

    def count(self) -> int:
        return int(self.index.ask(f"SELECT count(*) AS n FROM episodes WHERE {self.condition}")[0]["n"])

    def rows(self, limit: int, offset: int = 0, columns: str = "*") -> list[Row]:
        cut = f"ORDER BY {self.order} LIMIT {limit} OFFSET {offset}"
        condition = self.condition
        if offset > _MOST_SKIPPED:  # Or every column of the rows before it would be sorted too.
            condition, cut = f"id IN (SELECT id FROM episodes WHERE {condition} {cut})", f"ORDER BY {self.order}"
        return self.index.ask(f"SELECT {columns} FROM episodes WHERE {condition} {cut}")


@contextmanager
def selected(desk: ReviewSession, selection: Selection) -> Iterator[Selected]:
    filters, chosen = [*map(Filter.parse, selection.filters)], None
    if selection.where.strip():  # Only the IDs that it gives come back into this process.
        chosen = desk.sql.select(f"SELECT id FROM episodes WHERE (\n{selection.where}\n)", _MOST_CHOSEN)[1].column(0)
    with desk.reading() as index:
        columns = index.columns()
        index.need(*tables_for([one.key for one in filters]))
        conditions = [condition_of(filters, columns), search_condition(selection.search) or "true"]
        if chosen is not None:
            index.tables.put("chosen", pa.table({"id": chosen.cast(pa.string())}))
            conditions.append("id IN (FROM chosen)")
        order = _USUAL_ORDER
        if selection.like:
            nearest = most_similar(index, index.episode(selection.like), " AND ".join(conditions))
            conditions = [among("id", nearest)]
            order = f"list_position([{', '.join(map(literal, nearest))}], id)"
        if key := selection.sort.removeprefix("-"):
            type_of(key, columns)
            order = f"{quoted(key)} {'DESC' if selection.sort.startswith('-') else 'ASC'} NULLS LAST, {order}"
        yield Selected(index, " AND ".join(conditions), order)


def list_page(desk: ReviewSession, selection: Selection, limit: int, offset: int) -> dict[str, Any]:
    with selected(desk, selection) as found:
        return {"total": found.count(), "episodes": _summaries(found.index, found.rows(limit, offset))}


def _summaries(index: Index, rows: Sequence[Row]) -> list[Row]:
    """Each episode's known facts, the checks that it failed, and the keys on which its reviewers differ."""
    found: dict[str, Row] = {
        row["id"]: {"id": row["id"], "title": title_of(row), "facts": known_facts(row), "findings": [], "disputed": []}
        for row in rows
    }
    ids = list(found)
    checks = f"""SELECT episode, check_name AS "check", min(severity) AS severity FROM findings
        WHERE severity <> 'info' AND {among("episode", ids)} GROUP BY ALL ORDER BY severity, "check" """
    for row in index.ask(checks, "findings"):
        found[row.pop("episode")]["findings"].append(row)
    for row in index.ask(DISPUTES, "opinions"):
        if row["episode"] in found:
            found[row["episode"]]["disputed"].append(row["value"])
    return list(found.values())


def known_facts(row: Row) -> dict[str, Any]:
    facts: dict[str, Any] = plain_json({key: value for key, value in row.items() if value not in (None, "", [])})
    return facts


def neighbours(desk: ReviewSession, selection: Selection, name: str) -> dict[str, Any]:
    """Where an episode stands in a list. One that has left the list still has the place that it would take."""
    with selected(desk, selection) as found:
        episode = literal(found.index.episode(name)["id"])
        [row] = found.index.ask(
            f"""SELECT row_number() OVER listed AS position, count(*) OVER () AS total,
                lag(id) OVER listed AS previous, lead(id) OVER listed AS next
            FROM episodes WHERE ({found.condition}) OR id = {episode}
            WINDOW listed AS (ORDER BY {found.order}) QUALIFY id = {episode}"""
        )
        return row


def list_keys(desk: ReviewSession) -> list[Row]:
    """What can be filtered by, each with about how many `values` it has. Regrasp fills in the `computed` ones."""
    with desk.reading() as index:
        columns = index.columns()
        counts = ", ".join(f"approx_count_distinct({quoted(key)}) AS {quoted(key)}" for key in columns)
        [distinct] = index.ask(f"SELECT {counts} FROM episodes")
        spans = [SPAN + key for key in ("takeover", *read_vocabulary(index.snapshot).terms) if key != "outcome"]
    return [
        {"key": key, "is_number": columns.get(key) in NUMBERS, "computed": key in COMPUTED, "values": distinct.get(key)}
        for key in dict.fromkeys((*columns, *LINKED, *spans))
    ]


def count_values(desk: ReviewSession, selection: Selection, keys: Sequence[str], most: int) -> dict[str, list[Row]]:
    """Each key's commonest values. A key's own `=` filters are set aside, so that its other values still show."""
    filters = [*map(Filter.parse, selection.filters)]
    counted = {}
    with selected(desk, selection if selection.like else replace(selection, filters=())) as found:
        index, columns = found.index, found.index.columns()
        index.need(*tables_for([*keys, *(one.key for one in filters)]))
        for key in keys:
            others = condition_of([one for one in filters if (one.key, one.relation) != (key, "=")], columns)
            rows = f"FROM episodes WHERE {found.condition} AND {others}"
            if link := linked(key, columns):
                values = f"SELECT DISTINCT episode, value FROM ({link[1]}) WHERE episode IN (SELECT id {rows})"
            elif type_of(key, columns).endswith("[]"):
                values = f"SELECT unnest({quoted(key)}) AS value {rows}"
            else:
                values = f"SELECT {quoted(key)} AS value {rows}"
            counted[key] = index.ask(
                f"""SELECT coalesce(value::VARCHAR, '') AS value, count(*) AS episodes FROM ({values})
                GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {most}"""
            )
    return counted


def run_sql(desk: ReviewSession, sql: str) -> dict[str, Any]:
    names, table = desk.sql.select(sql, MOST_SQL_ROWS + 1)
    rows = zip(*(map(_exact, column.to_pylist()) for column in table[:MOST_SQL_ROWS].columns), strict=True)
    return {"columns": names, "rows": plain_json(list(rows)), "is_cut": len(table) > MOST_SQL_ROWS}


def _exact(value: Any) -> Any:
    """A browser would round a time in nanoseconds, and JSON has no NaN, so these go as text."""
    is_inexact = isinstance(value, int) and abs(value) > 2**53
    return str(value) if is_inexact or (isinstance(value, float) and not math.isfinite(value)) else value

"""Lists of episodes, and the values by which they can be narrowed."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from regrasp.model.finding import plain_json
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
from regrasp.review.index import Index, ListedEpisode
from regrasp.review.payloads import EpisodeQuery
from regrasp.review.session import ReviewSession
from regrasp.review.similar import most_similar
from regrasp.review.tables import among, literal
from regrasp.store.context import COMPUTED
from regrasp.store.views import quoted
from regrasp.store.vocabulary import read_vocabulary

MOST_SQL_ROWS = 1000
_USUAL_ORDER = "source_path, dataset, source_index, id"
_MOST_SKIPPED = 2000
_MOST_CHOSEN = 10_000_000


@dataclass(frozen=True)
class EpisodeSummary(ListedEpisode):
    """`findings` has the checks that it failed, and `disputed` the keys where reviewers differ."""

    findings: list[dict[str, str]] = field(default_factory=list)
    disputed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class EpisodePage:
    """`fingerprint` stands for all `total` episodes, in any order, as they were at `commit`."""

    total: int
    fingerprint: str
    commit: int
    episodes: list[EpisodeSummary]


@dataclass(frozen=True)
class ListPosition:
    position: int
    total: int
    previous: str | None
    next: str | None


@dataclass(frozen=True)
class FilterKey:
    """`values` is about how many it has. Regrasp fills in the `computed` ones."""

    key: str
    is_number: bool
    computed: bool
    values: int | None


@dataclass(frozen=True)
class ValueCount:
    value: str
    episodes: int


@dataclass(frozen=True)
class SqlResult:
    columns: list[str]
    rows: list[list[Any]]
    is_cut: bool


@dataclass(frozen=True)
class CompiledQuery:
    """A query as SQL over the index's table `episodes`."""

    index: Index
    condition: str
    order: str

    def count_and_fingerprint(self) -> tuple[int, str]:
        [row] = self.index.ask(f"SELECT count(*) AS n, bit_xor(hash(id)) AS hash FROM episodes WHERE {self.condition}")
        return row["n"], f"{row['hash'] or 0:x}"

    def ids(self, limit: int = _MOST_CHOSEN) -> list[str]:
        rows = self.index.ask(f"SELECT id FROM episodes WHERE {self.condition} ORDER BY {self.order} LIMIT {limit}")
        return [row["id"] for row in rows]

    def page(self, limit: int, offset: int) -> list[ListedEpisode]:
        cut = f"ORDER BY {self.order} LIMIT {limit} OFFSET {offset}"
        condition = self.condition
        if offset > _MOST_SKIPPED:  # Or every column of the rows before it would be sorted too.
            condition, cut = f"id IN (SELECT id FROM episodes WHERE {condition} {cut})", f"ORDER BY {self.order}"
        return self.index.episodes(f"WHERE {condition} {cut}")


@contextmanager
def selected(session: ReviewSession, selection: EpisodeQuery) -> Iterator[CompiledQuery]:
    filters, chosen = [*map(Filter.parse, selection.filters)], None
    if selection.where.strip():  # Only the IDs that it gives come back into this process.
        chosen = session.sql.select(f"SELECT id FROM episodes WHERE (\n{selection.where}\n)", _MOST_CHOSEN)[1].column(0)
    with session.reading() as index:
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
        yield CompiledQuery(index, " AND ".join(conditions), order)


def list_page(session: ReviewSession, selection: EpisodeQuery, limit: int, offset: int) -> EpisodePage:
    with selected(session, selection) as found:
        episodes = _summaries(found.index, found.page(limit, offset))
        return EpisodePage(*found.count_and_fingerprint(), found.index.commit, episodes)


def _summaries(index: Index, episodes: Sequence[ListedEpisode]) -> list[EpisodeSummary]:
    found = {one.id: EpisodeSummary(one.id, one.title, one.facts) for one in episodes}
    ids = list(found)
    checks = f"""SELECT episode, check_name AS "check", min(severity) AS severity FROM findings
        WHERE severity <> 'info' AND {among("episode", ids)} GROUP BY ALL ORDER BY severity, "check" """
    for row in index.ask(checks, "findings"):
        found[row.pop("episode")].findings.append(row)
    for row in index.ask(DISPUTES, "opinions"):
        if row["episode"] in found:
            found[row["episode"]].disputed.append(row["value"])
    return list(found.values())


def neighbours(session: ReviewSession, selection: EpisodeQuery, name: str) -> ListPosition:
    """Where an episode stands in a list. One that has left the list still has the place that it would take."""
    with selected(session, selection) as found:
        episode = literal(found.index.episode(name).id)
        [row] = found.index.ask(
            f"""SELECT row_number() OVER listed AS position, count(*) OVER () AS total,
                lag(id) OVER listed AS previous, lead(id) OVER listed AS next
            FROM episodes WHERE ({found.condition}) OR id = {episode}
            WINDOW listed AS (ORDER BY {found.order}) QUALIFY id = {episode}"""
        )
        return ListPosition(**row)


def list_keys(session: ReviewSession) -> list[FilterKey]:
    with session.reading() as index:
        columns = index.columns()
        counts = ", ".join(f"approx_count_distinct({quoted(key)}) AS {quoted(key)}" for key in columns)
        [distinct] = index.ask(f"SELECT {counts} FROM episodes")
        spans = [SPAN + key for key in ("takeover", *read_vocabulary(index.snapshot).terms) if key != "outcome"]
    return [
        FilterKey(key, columns.get(key) in NUMBERS, key in COMPUTED, distinct.get(key))
        for key in dict.fromkeys((*columns, *LINKED, *spans))
    ]


def count_values(
    session: ReviewSession, selection: EpisodeQuery, keys: Sequence[str], most: int
) -> dict[str, list[ValueCount]]:
    """Each key's commonest values. A key's own `=` filters are set aside, so that its other values still show."""
    filters = [*map(Filter.parse, selection.filters)]
    counted = {}
    with selected(session, selection if selection.like else selection.model_copy(update={"filters": []})) as found:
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
            commonest = index.ask(
                f"""SELECT coalesce(value::VARCHAR, '') AS value, count(*) AS episodes FROM ({values})
                GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {most}"""
            )
            counted[key] = [ValueCount(**row) for row in commonest]
    return counted


def run_sql(session: ReviewSession, sql: str) -> SqlResult:
    names, table = session.sql.select(sql, MOST_SQL_ROWS + 1)
    rows = zip(*(map(_exact, column.to_pylist()) for column in table[:MOST_SQL_ROWS].columns), strict=True)
    return SqlResult(names, plain_json(list(rows)), is_cut=len(table) > MOST_SQL_ROWS)


def _exact(value: Any) -> Any:
    """A browser would round a time in nanoseconds, and JSON has no NaN, so these go as text."""
    is_inexact = isinstance(value, int) and abs(value) > 2**53
    return str(value) if is_inexact or (isinstance(value, float) and not math.isfinite(value)) else value

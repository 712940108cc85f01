"""SQL over a snapshot, in an in-memory DuckDB. Only the views that a query names are built."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.store import opinions, saved_view
from regrasp.store.annotations import CORRECTIONS, GATE, KIND, REVIEW
from regrasp.store.changes import has_files_elsewhere
from regrasp.store.context import COMPUTED, FIELDS, STANDARD_KEYS, UNIT_PREFIX
from regrasp.store.lineage import Lineage
from regrasp.store.parts import source_parts
from regrasp.store.store import Snapshot
from regrasp.store.tables import SCHEMAS
from regrasp.store.vocabulary import read_vocabulary

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

VIEWS = ("episodes", "streams", "objects", "findings", "annotations", "arrivals", "versions", "citations")
_LISTS_VIEWS = re.compile(r"\b(show|information_schema|duckdb_\w+)\b", re.IGNORECASE)
_SETTINGS: dict[str, str | float | list[str]] = {
    "enable_external_access": False,  # A query reads the store, and cannot touch files or the network.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}

_ColumnType: TypeAlias = "str | Sequence[_ColumnType]"
"""As `from_json` takes it: a name in SQL, in a list of one for each level of lists."""


class QueryError(RegraspError):
    """The SQL is wrong."""


def query(
    snapshot: Snapshot, sql: str, parameters: Sequence[Any] = (), only: Collection[str] | None = None
) -> pa.Table:
    """Run one SELECT. With `only`, the views hold just those episodes, and are quick to build in any store."""
    import duckdb  # Workers that only write episodes never query.

    with duckdb.connect(config=_SETTINGS) as connection:
        try:
            statements = connection.extract_statements(sql)
        except duckdb.Error as error:
            raise _explain(error) from error
        if len(statements) != 1 or statements[0].type not in (
            duckdb.StatementType.SELECT,
            duckdb.StatementType.EXPLAIN,
        ):
            raise QueryError("only a single SELECT can be run. Change labels with `regrasp label`.")
        views = _Views(connection, snapshot, only)
        for name in named_in(sql):
            views.need(name)
        try:
            return pa.table(connection.sql(sql, params=list(parameters) or None))
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise _explain(error, connection, named_in(sql)) from error


def named_in(sql: str) -> list[str]:
    """The views that a query may need."""
    return [name for name in VIEWS if re.search(rf"\b{name}\b", sql, re.IGNORECASE) or _LISTS_VIEWS.search(sql)]


def find_episodes(snapshot: Snapshot, where: str | None, columns: str = "*") -> pa.Table:
    """Rows of the `episodes` view, by source and number."""
    condition = f"WHERE (\n{where}\n)" if where and where.strip() else ""
    return query(
        snapshot, f"SELECT {columns} FROM episodes {condition} ORDER BY source_path, dataset, source_index, id"
    )


def find_ids(snapshot: Snapshot, where: str | None) -> list[str]:
    ids: list[str] = find_episodes(snapshot, where, "id")["id"].to_pylist()
    return ids


def _explain(error: Exception, connection: "DuckDBPyConnection | None" = None, views: Sequence[str] = ()) -> QueryError:
    if table := re.search(r"Table with name (\S+) does not exist", str(error)):
        return QueryError(f"there is no view named {table[1]}. {suggestion(table[1], VIEWS)}")
    if connection and (column := re.search(r'Referenced column "(.+?)" not found', str(error))):
        known = dict.fromkeys(name for view in views for name in connection.view(view).columns)
        return QueryError(
            f"there is no column named {column[1]}. {suggestion(column[1].lower(), known)} "
            f"If it is text, put it in single quotes: {literal(column[1])}. "
            f'`regrasp sql "DESCRIBE {next(iter(views), VIEWS[0])}"` lists the columns.'
        )
    cause = " ".join(re.split(r"\n\s*LINE \d+:", str(error))[0].split()).rstrip(".")
    return QueryError(
        f"{cause}. Text goes in 'single quotes'. The views are {', '.join(VIEWS)}; "
        '`regrasp sql "DESCRIBE episodes"` lists the columns of one.'
    )


class _Views:
    """Builds views on demand. Those whose names begin with an underscore only serve the others."""

    def __init__(self, connection: "DuckDBPyConnection", snapshot: Snapshot, only: Collection[str] | None) -> None:
        self._connection, self._snapshot, self._only = connection, snapshot, only
        self._built: set[str] = set()
        self._loaded = 0
        self._builders: dict[str, Callable[[], str]] = {
            "episodes": self._episodes,
            "streams": self._streams,
            "objects": self._objects,
            "findings": self._findings,
            "annotations": self._annotations,
            "arrivals": self._arrivals,
            "versions": self._versions,
            "citations": self._citations,
            "_successors": self._successors,
            "_forward": self._forward,
            "_whole": partial(self._newest_labels, "whole"),
            "_parts": partial(self._newest_labels, "parts"),
        }

    def need(self, name: str) -> str:
        if name not in self._built:
            self._built.add(name)
            self._connection.execute(f"CREATE TEMP VIEW {name} AS {self._builders[name]()}")
        return name

    def _load(self, rows: pa.Table) -> str:
        self._loaded += 1
        self._connection.register(f"_rows{self._loaded}", rows)
        return f"_rows{self._loaded}"

    def _load_pairs(self, pairs: Mapping[str, str], key: str, value: str) -> str:
        schema = pa.schema(dict.fromkeys((key, value), pa.string()))
        return self._load(pa.table([list(pairs), list(pairs.values())], schema=schema))

    def _table(self, table: str, *columns: str, **match: Collection[str]) -> str:
        """Its column `age` is higher for later rows."""
        if self._only is not None and (key := SCHEMAS[table].names[0]) in ("id", "episode"):
            match = {key: self._only}
        snapshot = self._snapshot.head if table == "blobs" else self._snapshot
        rows = self._load(snapshot.unordered(table, columns or None, 1, **match))
        return f'(SELECT *, "commit" * 4294967296 + "position" AS age FROM {rows})'

    def _save(self, name: str, sql: str) -> None:
        self._connection.execute(f"CREATE TEMP TABLE {name} AS {sql}")

    def _successors(self) -> str:
        return f"FROM {self._load_pairs(Lineage(self._snapshot).superseded, 'old_id', 'new_id')}"

    def _mapped_terms(self) -> list[dict[str, str]]:
        vocabulary = read_vocabulary(self._snapshot)
        return [
            {"key": key, "term": name, "today": vocabulary.forward(key, name)}
            for key, terms in vocabulary.terms.items()
            for name, term in terms.items()
            if term.maps_to
        ]

    def _forward(self) -> str:
        schema = pa.schema(dict.fromkeys(("key", "term", "today"), pa.string()))
        return f"FROM {self._load(pa.Table.from_pylist(self._mapped_terms(), schema))}"

    def _current(self, *columns: str) -> str:
        rows = self._table("episodes", "id", *columns)
        return f"({_newest(rows, 'id')} AND id NOT IN (SELECT old_id FROM {self.need('_successors')}))"

    def _newest_labels(self, column: str) -> str:
        rows = f"""(SELECT coalesce(new_id, episode) AS episode, set_name, age, {column}
            FROM {self._table("annotations", "episode", "set_name", column)}
            LEFT JOIN {self.need("_successors")} ON episode = old_id
            WHERE set_name <> '{GATE}' OR old_id IS NULL)"""
        return _newest(rows, "episode, set_name")

    def _versions(self) -> str:
        """A row for each version of a set of labels."""
        return f"""SELECT name AS set_name, version, "commit", document ->> 'author' AS author,
            document ->> 'author_kind' AS author_kind, CAST(document -> 'inputs' AS VARCHAR[]) AS inputs,
            CAST(document ->> 'vocabulary_version' AS BIGINT) AS vocabulary_version, document ->> 'message' AS message
            FROM {self._table("documents", "name", "version", "document", kind=[KIND])}"""

    def _episodes(self) -> str:
        """A row for each episode. Each context key and each label of a whole episode adds a column.

        `source_index` is its number in its source. `verdict` is a person's if there is one, and else `gate_verdict`.
        `storage` is `stored`, `linked` or `archived`. `source_part` is the part in which its own source holds it out.
        `ingested_in` is a commit.
        """
        if self._only is None and saved_view.should_save(self._snapshot):
            return f"FROM {self._load(saved_view.episodes_view(self._snapshot, self._episode_rows))}"
        return self._episodes_from_tables()

    def _episode_rows(self, only: Collection[str] | None) -> pa.Table:
        with self._connection.cursor() as connection:  # It has temporary views of its own.
            return pa.table(connection.sql(_Views(connection, self._snapshot, only)._episodes_from_tables()))

    def _episodes_from_tables(self) -> str:
        labelled = f"""SELECT episode, set_name, whole.labels, whole.version FROM {self.need("_whole")}
            WHERE whole IS NOT NULL AND NOT starts_with(set_name, '{opinions.PREFIX}')"""
        self._save("_labelled", labelled)
        current = self._current(
            "task", "regime", "embodiment", "simulated", "start_ns", "duration_s", "frames", "rate_hz", "context"
        )
        known = dict.fromkeys((*STANDARD_KEYS, *read_vocabulary(self._snapshot).terms), "VARCHAR")
        types: dict[str, _ColumnType] = {**known, "objects": ["VARCHAR"]}
        found = self._json_types(
            f"SELECT context FROM {current} UNION SELECT labels FROM _labelled WHERE set_name <> '{GATE}'"
        )
        hidden = (*types, *FIELDS, *COMPUTED, "verdict")
        types |= {key: kind for key, kind in found.items() if key not in hidden and not key.startswith(UNIT_PREFIX)}
        merged = {key: f"f.{quoted(key)}" for key in types}
        merged["source"] = "coalesce(f.source, source_path)"
        for key in {mapping["key"] for mapping in self._mapped_terms()}:
            today = f"SELECT today FROM {self.need('_forward')} WHERE key = {literal(key)} AND term = {merged[key]}"
            merged[key] = f"coalesce(({today}), {merged[key]})"
        fields = {
            key: f"if(list_contains(json_keys(fixes), '{key}'), fixes ->> '{key}', {key}::TEXT)" for key in FIELDS
        }
        fields |= {"regime": f"coalesce({fields['regime']}, 'unknown')", "simulated": f"{fields['simulated']}::BOOLEAN"}
        held = self._load_pairs(source_parts(self._snapshot, self._only), "episode", "source_part")
        # Of values with one key, a correction counts first, then a person's label, the manifest, and other labels.
        self._save(
            "_episodes",
            f"""SELECT id, source AS source_path, dataset, source_index, {_named(fields)}, start_ns, duration_s, frames,
                    rate_hz, revision, ingested_in, coalesce(elsewhere.storage, 'stored') AS storage, source_part,
                    coalesce(review ->> 'verdict', gate ->> 'verdict') AS verdict, gate ->> 'verdict' AS gate_verdict,
                    json_merge_patch(coalesce(automatic.labels, '{{}}'), context, {_layer("people.labels")},
                        coalesce(fixes, '{{}}')) AS merged
                FROM {current}
                JOIN {self._first_arrivals()} arrived ON arrived.episode = id
                LEFT JOIN {self._merged_labels(by_people=False)} automatic ON automatic.episode = id
                LEFT JOIN {self._merged_labels(by_people=True)} people ON people.episode = id
                LEFT JOIN {self._elsewhere()} elsewhere ON elsewhere.episode = id
                LEFT JOIN {held} held ON held.episode = id
                {_join_set(GATE, "gate")} {_join_set(REVIEW, "review")} {_join_set(CORRECTIONS, "fixes")}""",
        )
        return f"""SELECT * EXCLUDE (merged, f), {_named(merged)}
            FROM (SELECT *, from_json(merged, {literal(json.dumps(types))}) AS f FROM _episodes)"""

    def _first_arrivals(self) -> str:
        rows = self._table("arrivals", "episode", "source", "name", "source_index", "revision", "license")
        return f"""(SELECT episode, source, name AS dataset, source_index, revision, "commit" AS ingested_in,
            stated.license
            FROM (FROM {rows} WHERE age IN (SELECT min(age) FROM {rows} GROUP BY episode))
            LEFT JOIN (SELECT episode, arg_min(license, age) AS license FROM {rows} WHERE license IS NOT NULL
                GROUP BY episode) stated USING (episode))"""

    def _merged_labels(self, *, by_people: bool) -> str:
        """People's labels for each whole episode, or else those of rules and models. The newer set wins."""
        rows = f"""(FROM _labelled JOIN {self.need("versions")} USING (set_name, version)
            WHERE set_name NOT IN ('{GATE}', '{CORRECTIONS}') AND (author_kind = 'person') = {by_people})"""
        [(sets,)] = self._connection.sql(f"SELECT count(DISTINCT set_name) FROM {rows}").fetchall()
        if sets <= 1:
            return f"(SELECT episode, labels FROM {rows})"
        layers = ", ".join(_layer(f"ranked[{rank + 1}]") for rank in range(sets))
        return f"""(SELECT episode, json_merge_patch('{{}}', {layers}) AS labels FROM (
            SELECT episode, list(labels ORDER BY "commit", set_name) AS ranked FROM {rows} GROUP BY episode))"""

    def _elsewhere(self) -> str:
        """The episodes with raw data that is archived or linked."""
        if not has_files_elsewhere(self._snapshot):
            return "(SELECT '' AS episode, '' AS storage WHERE false)"
        return f"""(SELECT episode, CASE WHEN count(archive) > 0 THEN 'archived' ELSE 'linked' END AS storage
            FROM (SELECT episode, unnest(files) AS file FROM {self._table("arrivals", "episode", "files")})
            JOIN ({_newest(self._table("blobs", "sha256", "archive", "link"), "sha256")}) ON sha256 = file.sha256
            WHERE archive IS NOT NULL OR link IS NOT NULL GROUP BY episode)"""

    def _json_types(self, documents: str) -> dict[str, _ColumnType]:
        """A column type for each key that the documents have. Values of mixed types are read as text."""
        sql = f"SELECT json_group_structure(CAST(document AS JSON)) FROM ({documents}) AS found(document)"
        structure = json.loads(self._connection.sql(sql).fetchall()[0][0] or "{}")
        return (
            {key: _column_type(kind) for key, kind in sorted(structure.items())} if isinstance(structure, dict) else {}
        )

    def _streams(self) -> str:
        """A row for each signal or camera of an episode."""
        pointer = f"('/{UNIT_PREFIX}' || replace(replace(s.name, '~', '~0'), '/', '~1'))"
        return f"""SELECT id AS episode, s.name, s.role, s.dtype, s.shape, s.samples, s.clock,
            coalesce(fixed.whole.labels ->> {pointer}, s.unit) AS unit
            FROM (SELECT id, unnest(streams) AS s FROM {self._current("streams")})
            LEFT JOIN (FROM {self.need("_whole")} WHERE set_name = '{CORRECTIONS}') fixed ON fixed.episode = id"""

    def _objects(self) -> str:
        """A row for each object in an episode. Each attribute of objects adds a column."""
        self._save("_instances", _newest(self._table("instances"), "lower(object)"))
        types = self._json_types("SELECT attributes FROM _instances")
        attributes = f", unnest(from_json(attributes, {literal(json.dumps(types))}))" if types else ""
        return f"""SELECT episode, used.object{attributes}
            FROM (SELECT id AS episode, unnest(objects) AS object FROM {self.need("episodes")}) used
            LEFT JOIN _instances ON lower(used.object) = lower(_instances.object)"""

    def _findings(self) -> str:
        """A row for each finding of the last check."""
        text = ", ".join(f"part.labels ->> '{key}' AS {key}" for key in ("severity", "message", "stream", "remedy"))
        return f"""SELECT episode, part.labels ->> 'check' AS check_name, {text}, part.start_s, part.end_s,
            part.labels -> 'evidence' AS evidence
            FROM (SELECT episode, unnest(parts) AS part FROM {self.need("_parts")} WHERE set_name = '{GATE}')"""

    def _annotations(self) -> str:
        """A row for each labelled value. `recorded` is the word as written, and `value` the term that it maps to."""
        return f"""WITH entries AS (
                SELECT episode, set_name, whole AS entry FROM {self.need("_whole")} WHERE whole IS NOT NULL
                UNION ALL SELECT episode, set_name, unnest(parts) FROM {self.need("_parts")}
                WHERE set_name <> '{GATE}'),
            pairs AS (
                SELECT episode, set_name, entry.version, entry.start_s, entry.end_s, entry.frame,
                    unnest(json_keys(entry.labels)) AS key, unnest(entry.labels ->> '$.*') AS recorded FROM entries)
            SELECT episode, set_name, version, start_s, end_s, frame, pairs.key, coalesce(today, recorded) AS value,
                try_cast(recorded AS DOUBLE) AS number, recorded, author, author_kind
            FROM pairs JOIN {self.need("versions")} USING (set_name, version)
            LEFT JOIN {self.need("_forward")} forward ON forward.key = pairs.key AND term = recorded"""

    def _arrivals(self) -> str:
        """A row for each time that an episode was ingested from somewhere."""
        rows = self._table("arrivals", "episode", "source", "name", "source_index", "revision", "license")
        return f"""SELECT episode, source AS source_path, name AS dataset, source_index, revision, license,
            min("commit") AS ingested_in
            FROM {rows} WHERE episode NOT IN (SELECT old_id FROM {self.need("_successors")}) GROUP BY ALL"""

    def _citations(self) -> str:
        """A row for each episode that a split or a release holds or left out."""
        return f"""SELECT split_part(key, '/', 1) AS kind, split_part(key, '/', 2) AS name, version, part,
            CASE WHEN key LIKE 'split/%' THEN coalesce(new_id, episode) ELSE episode END AS episode
            FROM {self._table("citations", "episode", "key", "version", "part")}
            LEFT JOIN {self.need("_successors")} ON episode = old_id"""


def _newest(rows: str, key: str) -> str:
    return f"FROM {rows} WHERE age IN (SELECT max(age) FROM {rows} GROUP BY {key})"


def _layer(labels: str) -> str:
    """Patches that lay labels over others. A success hides the failure mode that lies under it."""
    eraser = f"""if(({labels} ->> 'outcome') = 'success', '{{"failure_mode": null}}', '{{}}')"""
    return f"{eraser}, coalesce({labels}, '{{}}')"


def _join_set(name: str, alias: str) -> str:
    rows = f"SELECT episode, labels AS {alias} FROM _labelled WHERE set_name = '{name}'"
    return f"LEFT JOIN ({rows}) _{alias} ON _{alias}.episode = id"


def _named(expressions: Mapping[str, str]) -> str:
    return ", ".join(f"{expression} AS {quoted(name)}" for name, expression in expressions.items())


def _column_type(structure: object) -> _ColumnType:
    if isinstance(structure, list):
        return [_column_type(structure[0])]
    kind = str(structure)
    return (
        "BIGINT" if kind in ("UBIGINT", "BIGINT", "HUGEINT") else kind if kind in ("BOOLEAN", "DOUBLE") else "VARCHAR"
    )


def quoted(name: str) -> str:
    """A column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text in SQL."""
    return "'" + text.replace("'", "''") + "'"

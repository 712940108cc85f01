"""Tables in an in-memory DuckDB, which are replaced whole or a few episodes at a time."""

from collections.abc import Sequence
from typing import Any

import duckdb
import pyarrow as pa

from regrasp.store.views import quoted

_SEALED = dict.fromkeys(
    ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements"), False
)


class SealedDatabase:
    """No query can reach a file, the network or an extension, or change a setting."""

    def __init__(self, **settings: Any) -> None:
        self.connection = duckdb.connect(config={**_SEALED, **settings})
        for setting in ("temp_directory = ''", "enable_external_access = false", "lock_configuration = true"):
            self.connection.execute(f"SET {setting}")

    def ask(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        return pa.table(self.connection.sql(sql, params=list(parameters) or None))

    def types(self, name: str) -> dict[str, str]:
        rows = self.connection.table(name)
        return dict(zip(rows.columns, map(str, rows.types), strict=True))

    def put(self, name: str, rows: pa.Table) -> None:
        self.connection.register("_new", rows)
        self.connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM _new")
        self.connection.unregister("_new")

    def patch(self, name: str, ids: Sequence[str], rows: pa.Table) -> bool:
        """Replace these episodes' rows. Returns `False`, having changed nothing, if a column's type must change."""
        self.put("_patch", rows)
        old, new = self.types(name), self.types("_patch")
        for column in old.keys() & new.keys():
            fits = old[column] in (new[column], "VARCHAR") or (old[column], new[column]) == ("DOUBLE", "BIGINT")
            if not fits and rows[column].null_count < len(rows):
                return False
        for column in (column for column in new if column not in old):
            self.connection.execute(f"ALTER TABLE {name} ADD COLUMN {quoted(column)} {new[column]}")
        self.connection.execute(f"DELETE FROM {name} WHERE {among(key_of(name), ids)}")
        self.connection.execute(f"INSERT INTO {name} BY NAME FROM _patch")
        return True


def key_of(table: str) -> str:
    return "id" if table == "episodes" else "episode"


def among(column: str, values: Sequence[str]) -> str:
    return f"{column} IN ({', '.join(map(literal, values))})" if values else "false"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"

"""The process that runs a page's SQL. It is given copies of the views, and knows of no store."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa

from regrasp.review.tables import SealedDatabase

MOST_CELL_CHARACTERS = 2000
OUT_OF_MEMORY = 86
_WATCH_EVERY_S = 0.01
_KEPT_TYPES = {"BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UBIGINT", "FLOAT", "DOUBLE"}


@dataclass(frozen=True)
class SqlMessage:
    """A request or its reply. An empty one asks whether the process has started.

    A request either replaces a `table`, or its rows for some `ids`, or runs `sql` within limits.
    """

    table: str | None = None
    ids: list[str] | None = None
    sql: str | None = None
    most_rows: int = 0
    most_s: float = 0
    most_mb: float = 0
    fits: bool = False
    columns: Sequence[str] = ()
    error: str = ""
    rows: pa.Table | None = None


def send(stream: IO[bytes], message: SqlMessage) -> None:
    sink, rows = pa.BufferOutputStream(), message.rows
    if rows is not None:
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
    content = sink.getvalue()
    stream.write(json.dumps({**vars(message), "rows": content.size}).encode() + b"\n")
    stream.write(content)
    stream.flush()


def receive(stream: IO[bytes]) -> SqlMessage:
    """Raises `EOFError` once the other side has ended."""
    if not (line := stream.readline()).endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    if len(content := stream.read(size := header.pop("rows"))) < size:
        raise EOFError
    return SqlMessage(**header, rows=pa.ipc.open_stream(content).read_all() if content else None)


def _select(tables: SealedDatabase, sql: str, most_rows: int) -> SqlMessage:
    statements = tables.connection.extract_statements(sql)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        return SqlMessage(error="only a single SELECT can be run")
    found = tables.connection.sql(sql)
    cells = [f"{_cell(number, str(kind))} AS c{number}" for number, kind in enumerate(found.types, 1)]
    return SqlMessage(columns=found.columns, rows=pa.table(found.limit(most_rows).project(", ".join(cells))))


def _cell(number: int, kind: str) -> str:
    if kind.startswith(("HUGEINT", "DECIMAL")) and not kind.endswith("]"):
        return f"#{number}::DOUBLE"
    return f"#{number}" if kind in _KEPT_TYPES else f"left(#{number}::VARCHAR, {MOST_CELL_CHARACTERS})"


def _resident_mb() -> float:
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return 0.0


def _watch(most_mb: float, deadline: float, done: threading.Event) -> None:
    """DuckDB's own limit leaves out lists and text. The deadline is for a server that died before it could kill."""
    while not done.wait(_WATCH_EVERY_S):
        if _resident_mb() > most_mb:
            os._exit(OUT_OF_MEMORY)
        if time.monotonic() > deadline:
            os._exit(1)


def _answer(tables: SealedDatabase, request: SqlMessage) -> SqlMessage:
    if request.table and request.ids is not None:
        return SqlMessage(fits=tables.patch(request.table, request.ids, request.rows))
    if request.table:
        tables.put(request.table, request.rows)
    if request.sql is None:
        return SqlMessage()
    done = threading.Event()
    limits = _resident_mb() + request.most_mb, time.monotonic() + 2 * request.most_s, done
    threading.Thread(target=_watch, args=limits, daemon=True).start()
    try:
        return _select(tables, request.sql, request.most_rows)
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        return SqlMessage(error=str(error)[:MOST_CELL_CHARACTERS])
    finally:
        done.set()


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # DuckDB can be made to print.
    tables = SealedDatabase(threads=2, memory_limit="4GB")
    try:
        while True:
            send(replies, _answer(tables, receive(sys.stdin.buffer)))
    except (EOFError, BrokenPipeError):
        return


if __name__ == "__main__":
    main()

"""A page's SQL, run in a process of its own so that it can be stopped whatever it does."""

import re
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import pyarrow as pa

from regrasp.review import sql_worker
from regrasp.review.index import Index
from regrasp.review.sql_worker import OUT_OF_MEMORY, SqlMessage, receive, send
from regrasp.review.tables import among, key_of
from regrasp.store import views
from regrasp.store.views import QueryError

MOST_SECONDS, MOST_MEMORY_MB = 5.0, 1024
_INDEXED = ("episodes", "findings")
_HINTS = {
    "Referenced column": "Text goes in 'single quotes'.",
    "Table with name": f"The views are {', '.join(views.VIEWS)}.",
    "Permission Error": "A page's SQL can only read the catalog.",
}


class SqlRunner:
    def __init__(self, reading: Callable[[], AbstractContextManager[Index]]) -> None:
        self._reading, self._lock = reading, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._sent_at: dict[str, int] = {}

    def select(self, sql: str, most_rows: int) -> tuple[list[str], pa.Table]:
        """The columns' names, and the first rows. What is no number or boolean comes as text."""
        with self._lock:
            with self._reading() as index:
                is_stale = any(commit < index.snapshot.state.last_purge for commit in self._sent_at.values())
            if self._process is None or self._process.poll() is not None or is_stale:
                self.close()
                command = [sys.executable, "-P", "-m", sql_worker.__name__]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            process, timer = self._process, threading.Timer(MOST_SECONDS, self._process.kill)
            try:
                self._exchange(SqlMessage())  # Starting is no part of the query's time.
                for name in views.named_in(sql):
                    self._update(name)
                timer.start()
                request = SqlMessage(sql=sql, most_rows=most_rows, most_s=MOST_SECONDS, most_mb=MOST_MEMORY_MB)
                reply = self._exchange(request)
            except (EOFError, OSError) as error:
                self.close()
                limit = f"{MOST_MEMORY_MB:,} MB" if process.returncode == OUT_OF_MEMORY else f"{MOST_SECONDS:g} s"
                raise QueryError(
                    f"the query was stopped at its limit of {limit}. Narrow it, or run it with `regrasp sql`."
                ) from error
            finally:
                timer.cancel()
        if reply.rows is None:
            cause = " ".join(re.split(r"\n\s*LINE \d+:", reply.error)[0].split()).rstrip(".")
            hint = next((hint for sign, hint in _HINTS.items() if sign in cause), "")
            raise QueryError(f"{cause}{'' if cause.endswith(('?', '!')) else '.'} {hint}".strip())
        return [*reply.columns], reply.rows

    def close(self) -> None:
        process, self._process, self._sent_at = self._process, None, {}
        if process is not None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)  # One that is ending says why by its status.
            process.kill()
            with suppress(OSError, ValueError):
                process.communicate()

    def _update(self, name: str) -> None:
        with self._reading() as index:
            if self._sent_at.get(name) == index.commit:
                return
            if name in _INDEXED:
                index.need(name)
                ids = index.changed_since(self._sent_at.get(name), name)
                some = index.tables.ask(f"FROM {name} WHERE {among(key_of(name), ids or [])}")
                if ids is None or not self._exchange(SqlMessage(name, ids, rows=some)).fits:
                    self._exchange(SqlMessage(name, rows=index.tables.ask(f"FROM {name}")))
            else:
                self._exchange(SqlMessage(name, rows=views.query(index.snapshot, f"FROM {name}")))
            self._sent_at[name] = index.commit

    def _exchange(self, request: SqlMessage) -> SqlMessage:
        process = self._process
        if process is None or process.stdin is None or process.stdout is None:
            raise EOFError
        send(process.stdin, request)
        return receive(process.stdout)

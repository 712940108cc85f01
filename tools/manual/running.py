"""Running `regrasp` in this process, in an empty folder, as a new user would."""

import contextlib
import io
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from unittest.mock import patch

from regrasp.cli.app import main
from regrasp.engine.caches import clear_caches
from regrasp.engine.pool import Pool

_MAY_FLAG = ("check", "convert", "loop")


@contextlib.contextmanager
def new_user() -> Iterator[None]:
    """Starting workers would take longer than the work, so there are none."""
    start = Pool.__init__
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        own = {name: value for name, value in os.environ.items() if not name.startswith("REGRASP_")}
        own |= {
            "XDG_STATE_HOME": home,
            "XDG_CONFIG_HOME": home,
            "REGRASP_AUTHOR": "you",
            "COLUMNS": "100",
            "LINES": "24",
        }
        with (
            patch.dict(os.environ, own, clear=True),
            patch.object(Pool, "__init__", lambda pool, *_, **__: start(pool, 1)),
            patch("regrasp.engine.processes.start_workers_early"),
        ):
            try:
                yield
            finally:
                clear_caches()


def regrasp(arguments: Sequence[str]) -> str:
    """Its standard output. Some commands may end with 1, since the samples have faults."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["regrasp", *arguments]),
        patch.object(sys, "stdin", io.StringIO()),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            if (stop.code or 0) > (arguments[0] in _MAY_FLAG):
                raise RuntimeError(f"regrasp {' '.join(arguments)}\n{out.getvalue()}{err.getvalue()}") from None
    return out.getvalue()

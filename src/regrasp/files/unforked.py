"""Calls that a forked process hands to a fresh one. The S3 client's threads do not survive a fork."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from regrasp.model.errors import StorageError

Result = TypeVar("Result")

_is_forked = False
_helper: "subprocess.Popen[bytes] | None" = None
_lock = threading.Lock()


def is_forked() -> bool:
    return _is_forked


def call_unforked(function: Callable[..., Result], *arguments: Any) -> Result:
    global _helper
    with _lock:
        if _helper is None or _helper.poll() is not None:  # It ends when this process does, and its pipe closes.
            start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _serve; _serve()"
            _helper = subprocess.Popen([sys.executable, "-c", start], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert _helper.stdin and _helper.stdout
        try:
            pickle.dump((function, arguments), _helper.stdin)
            _helper.stdin.flush()
            error, result = pickle.load(_helper.stdout)
        except (EOFError, OSError) as lost:
            raise StorageError('the process that reads S3 died. Use multiprocessing_context="spawn".') from lost
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        answer: tuple[Exception | None, Any]
        try:
            answer = None, function(*arguments)
        except Exception as error:
            answer = error, None
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _note_fork() -> None:
    global _is_forked, _helper, _lock
    _is_forked, _helper, _lock = True, None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

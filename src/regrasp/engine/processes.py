"""Worker processes on this machine."""

import atexit
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any

from regrasp.engine.attempts import Lost, attempt_in_worker
from regrasp.engine.imports import lasting_imports

MAX_DEFAULT_WORKERS = 4
_EXIT_PATIENCE_S = 2.0
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_early: list["_Worker"] = []


class ProcessBackend:
    """A `WorkerBackend` whose workers start on first use."""

    def __init__(self, capacity: int, timeout_s: float) -> None:
        self.capacity, self._timeout_s = capacity, timeout_s
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, int] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def start(self, number: int, function: Callable[[Any], Any], item: Any, *, is_last: bool) -> None:
        worker = self._idle.pop() if self._idle else _early.pop() if _early else _Worker()
        self._busy[worker] = number
        worker.give(function, item, threads=self.capacity if is_last else 1)

    def collect(self) -> Iterator[tuple[int, Any]]:
        ready = wait([worker.pipe for worker in self._busy], timeout=min(self._timeout_s, 1.0))
        for worker in list(self._busy):
            if worker.pipe in ready:
                try:
                    result = worker.pipe.recv()
                    self._idle.append(worker)
                except (EOFError, OSError):
                    result = Lost.CRASHED
                    worker.stop()
            elif time.monotonic() - worker.since > self._timeout_s:
                result = Lost.HUNG
                worker.stop()
            else:
                continue
            yield self._busy.pop(worker), result

    def close(self) -> None:
        for worker in self._idle:  # They then end by themselves, and libraries such as Blosc can release their locks.
            worker.pipe.close()
        for worker in (*self._busy, *self._idle):
            worker.stop(patience_s=_EXIT_PATIENCE_S * (worker in self._idle))
        self._idle, self._busy = [], {}


def start_workers_early(workers: int | None, modules: Sequence[str]) -> None:
    """Start the next pool's workers with `modules` imported, before this process imports its own.

    On Linux, a process that has loaded no library yet has no threads, so it imports them once and forks.
    """
    size = 0 if workers == 1 else min(workers or default_size(), MAX_DEFAULT_WORKERS)
    if is_forked := bool(size) and sys.platform == "linux" and "numpy" not in sys.modules:
        _import(modules)
    while len(_early) < size:
        _early.append(_Worker(modules, is_forked=is_forked))


@atexit.register
def _stop_unused_workers() -> None:
    """`multiprocessing` would send SIGTERM and wait, but a process that has only just forked can miss that."""
    while _early:
        _early.pop().stop()


def default_size() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_WORKERS)


class _Worker:
    def __init__(self, modules: Sequence[str] = (), *, is_forked: bool = False) -> None:
        context: Any = multiprocessing.get_context("fork" if is_forked else "spawn")
        self.pipe, theirs = context.Pipe()
        self.since = time.monotonic()
        inherited = [self.pipe, *(worker.pipe for worker in _early)] if is_forked else []
        self._process = context.Process(target=_serve, args=(theirs, modules, inherited), daemon=True)
        with _start_up_settings():
            self._process.start()
        theirs.close()

    def give(self, function: Callable[[Any], Any], item: Any, threads: int) -> None:
        self.since = time.monotonic()
        try:
            self.pipe.send((function, item, threads))
        except ConnectionError:  # It died; collecting its answer reports that.
            return

    def stop(self, patience_s: float = 0) -> None:
        self._process.join(patience_s)
        self._process.kill()
        self._process.join()
        self.pipe.close()


@contextmanager
def _start_up_settings() -> Iterator[None]:
    """Keep a worker to one maths thread, and from running the user's script again, which may lack a main guard."""
    main, added = sys.modules["__main__"], _ONE_THREAD.keys() - os.environ.keys()
    sys.modules["__main__"] = ModuleType("__main__")
    os.environ.update({name: _ONE_THREAD[name] for name in added})
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in added:
            del os.environ[name]


def _import(modules: Sequence[str]) -> None:
    with lasting_imports():
        for module in modules:
            import_module(module)


def _serve(pipe: Any, modules: Sequence[str], inherited: Sequence[Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for end in inherited:  # Or no worker would see the parent's end close.
        end.close()
    _import(modules)
    while True:
        try:
            with lasting_imports():  # Unpickling a function imports its module.
                task = pipe.recv()
            pipe.send(attempt_in_worker(*task))
            del task
        except (EOFError, ConnectionError):
            return

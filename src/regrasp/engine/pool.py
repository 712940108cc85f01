"""Spawned worker processes. An item that crashes or hangs its worker fails alone."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import chain, pairwise
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any, Self, TypeVar

from regrasp.engine.caches import clear_caches
from regrasp.engine.imports import lasting_imports
from regrasp.model.errors import RegraspError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_DEFAULT_WORKERS = 4
ITEM_TIMEOUT_S = 3600.0
_EXIT_PATIENCE_S = 2.0
_AHEAD_PER_WORKER = 4  # Bounds the results that wait for a slow earlier one.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_early: list["_Worker"] = []
_NO_MORE: Any = object()
_threads = 1


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of an item that raised `RegraspError`, crashed or hung."""

    message: str


class Pool:
    """Workers start on first use and last until exit. With one worker, items run in this process."""

    def __init__(self, workers: int | None = None, *, timeout_s: float = ITEM_TIMEOUT_S) -> None:
        if workers is not None and workers < 1:
            raise RegraspError(f"workers is {workers}; it must be 1 or more.")
        self.size = workers or _default_size()
        self._timeout_s = timeout_s
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, int] = {}
        self._limits = ExitStack()

    def __enter__(self) -> Self:
        # Our matrices are small. On busy cores, BLAS's threads wait for each other and make them ten times slower.
        if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            from threadpoolctl import threadpool_limits

            self._limits.enter_context(threadpool_limits(1, "blas"))
        return self

    def __exit__(self, *_: object) -> None:
        with self._limits:
            self.close()

    def close(self) -> None:
        """Stop the workers and close the files that they and this process kept open. The pool stays usable."""
        for worker in self._idle:  # They then end by themselves, and libraries such as Blosc can release their locks.
            worker.pipe.close()
        for worker in (*self._busy, *self._idle):
            worker.stop(patience_s=_EXIT_PATIENCE_S * (worker in self._idle))
        self._idle, self._busy = [], {}
        clear_caches()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | Failure]:
        """Yield a result for each item, in order. `function` and the items must be picklable."""
        if self.size == 1:
            yield from (_attempt(function, item) for item in items)
            return
        if self._busy:  # An earlier map was abandoned; its answers must not be taken for ours.
            self.close()
        waiting = enumerate(pairwise(chain(items, [_NO_MORE])))
        finished: dict[int, Result | Failure] = {}
        next_out = 0
        while True:
            while len(self._busy) < self.size and len(finished) < self.size * _AHEAD_PER_WORKER:
                if (entry := next(waiting, None)) is None:
                    break
                worker = self._idle.pop() if self._idle else _early.pop() if _early else _Worker()
                self._busy[worker], (item, following) = entry
                worker.give(function, item, threads=self.size if following is _NO_MORE else 1)
            if next_out in finished:
                yield finished.pop(next_out)
                next_out += 1
            elif self._busy:
                finished.update(self._collect())
            else:
                return

    def _collect(self) -> Iterator[tuple[int, Any]]:
        ready = wait([worker.pipe for worker in self._busy], timeout=min(self._timeout_s, 1.0))
        for worker in list(self._busy):
            if worker.pipe in ready:
                try:
                    is_bug, result = worker.pipe.recv()
                except (EOFError, OSError):
                    result = Failure("reading it crashed a worker: a file is badly damaged, or memory ran out.")
                    worker.stop()
                else:
                    if is_bug:
                        raise result
                    self._idle.append(worker)
            elif time.monotonic() - worker.since > self._timeout_s:
                result = Failure(f"it was still not done after {self._timeout_s:g} s: a file is probably damaged.")
                worker.stop()
            else:
                continue
            yield self._busy.pop(worker), result


def start_workers_early(workers: int | None, modules: Sequence[str]) -> None:
    """Let the next pool's workers import `modules` while this process is still importing its own."""
    size = min(workers or _default_size(), MAX_DEFAULT_WORKERS)
    _early.extend(_Worker(modules) for _ in range(size - len(_early) if size > 1 else 0))


def threads_to_spare() -> int:
    """How many threads the running item may use: several for a job's last, since the other workers fall idle."""
    return _threads


def _default_size() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_WORKERS)


class _Worker:
    def __init__(self, modules: Sequence[str] = ()) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.since = time.monotonic()
        self._process = context.Process(target=_serve, args=(theirs, modules), daemon=True)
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


def _attempt(function: Callable[[Item], Result], item: Item) -> Result | Failure:
    try:
        return function(item)
    except RegraspError as error:
        return Failure(str(error))


def _serve(pipe: Any, modules: Sequence[str]) -> None:
    global _threads
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    with lasting_imports():
        for module in modules:
            import_module(module)
    while True:
        try:
            function, item, _threads = pipe.recv()
        except (EOFError, ConnectionError):
            return
        try:
            answer: tuple[bool, Any] = False, _attempt(function, item)
        except OSError as error:  # A full disk is no fault of this item.
            answer = True, OSError(error.errno, error.strerror or str(error), error.filename)
        except Exception:
            answer = True, RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
        try:
            pipe.send(answer)
        except ConnectionError:
            return

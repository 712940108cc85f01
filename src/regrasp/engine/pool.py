"""Running a function over many items, in processes or on Ray. An item that crashes or hangs its worker fails alone.

An episode whose worker dies is tried three times. One that keeps crashing, or takes over an hour
(`REGRASP_EPISODE_TIMEOUT_S`), is reported, and the job goes on. With `--workers 1`, and by default in a store's jobs of
under 64 episodes, there is no worker to lose, and a crash ends the command. A failed request to S3 ends it too.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Self

from regrasp.engine.attempts import Failure, Fatal, Item, Lost, Result, WorkerBackend, attempt
from regrasp.engine.caches import clear_caches
from regrasp.engine.cluster import RayBackend, is_on_ray
from regrasp.engine.processes import ProcessBackend, default_size
from regrasp.engine.spool import SpoolFolder
from regrasp.files.scratch import ScratchFolder
from regrasp.model.errors import RegraspError

__all__ = ["Failure", "Pool"]

TIMEOUT_VARIABLE = "REGRASP_EPISODE_TIMEOUT_S"
_DEFAULT_TIMEOUT_S = 3600.0
_TRIES = 3  # A worker that was killed from outside says nothing about its item.
_AHEAD_PER_WORKER = 4  # Bounds the results that wait for a slow earlier one.
_NO_MORE: Any = object()


class Pool:
    """Workers start on first use and last until exit. With `workers=1`, items run in this process."""

    def __init__(self, workers: int | None = None, *, is_small_job: bool = False) -> None:
        """By default a small job gets one worker, which still keeps a crash out of this process."""
        if workers is not None and workers < 1:
            raise RegraspError(f"workers is {workers}; it must be 1 or more.")
        self.workers, self._timeout_s = workers, _timeout_s()
        self._processes = ProcessBackend(workers or (1 if is_small_job else default_size()), self._timeout_s)
        self._at_exit = ExitStack()

    def __enter__(self) -> Self:
        # Our matrices are small. On busy cores, BLAS's threads wait for each other and make them ten times slower.
        if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            from threadpoolctl import threadpool_limits

            self._at_exit.enter_context(threadpool_limits(1, "blas"))
        return self

    def __exit__(self, *_: object) -> None:
        with self._at_exit:
            self.close()

    @property
    def size(self) -> int:
        """How many items `map` runs at once."""
        return self._processes.capacity

    @cached_property
    def spool(self) -> SpoolFolder | None:
        """Where items may leave values for later ones, until exit. A cluster's nodes share no such place."""
        with suppress(OSError):
            if not is_on_ray():
                return SpoolFolder.within(self._at_exit.enter_context(closing(ScratchFolder("spool"))).path)
        return None

    def close(self) -> None:
        """Stop the workers and close the files that they and this process kept open. The pool stays usable."""
        self._processes.close()
        clear_caches()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | Failure]:
        """Yield a result for each item, in order, from this machine. `function` and the items must be picklable."""
        if self.workers == 1:
            yield from (attempt(function, item) for item in items)
            return
        if self._processes.is_busy:  # An earlier map was abandoned; its answers must not be taken for ours.
            self.close()
        yield from self._run(self._processes, function, items)

    def spread(
        self, function: Callable[[Item], Result], items: Iterable[Item], scratch: Path | None = None
    ) -> Iterator[Result | Failure]:
        """`map`, but on the cluster inside `on_ray`. The only files that an item may leave here are in `scratch`."""
        if not is_on_ray():
            yield from self.map(function, items)
            return
        with closing(RayBackend(self._timeout_s, scratch)) as tasks:
            yield from self._run(tasks, function, items)

    def _run(
        self, backend: WorkerBackend, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result | Failure]:
        waiting = enumerate(pairwise(chain(items, [_NO_MORE])))
        running: dict[int, Item] = {}
        finished: dict[int, Result | Failure] = {}
        crashes, next_out = Counter[int](), 0
        while True:
            while len(running) < backend.capacity and len(finished) < backend.capacity * _AHEAD_PER_WORKER:
                if (entry := next(waiting, None)) is None:
                    break
                number, (running[number], following) = entry
                backend.start(number, function, running[number], is_last=following is _NO_MORE)
            if next_out in finished:
                yield finished.pop(next_out)
                next_out += 1
            elif not running:
                return
            else:
                for number, result in list(backend.collect()):
                    if isinstance(result, Fatal):
                        raise result.error
                    if result is Lost.CRASHED and crashes[number] + 1 < _TRIES:
                        crashes[number] += 1
                        backend.start(number, function, running[number], is_last=False)
                    else:
                        finished[number] = self._explained(result) if isinstance(result, Lost) else result
                        del running[number]

    def _explained(self, loss: Lost) -> Failure:
        if loss is Lost.CRASHED:
            return Failure("reading it crashed a worker: a file is badly damaged, or memory ran out.")
        return Failure(
            f"it was still not done after {self._timeout_s:g} s: a file is probably damaged. "
            f"If it is only very long, raise {TIMEOUT_VARIABLE}."
        )


def _timeout_s() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT_S
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e6:
        raise RegraspError(f"{TIMEOUT_VARIABLE} is {text!r}. Give a number of seconds, above 0 and up to a million.")
    return seconds

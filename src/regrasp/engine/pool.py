"""Running a function over many items, in processes or on Ray. An item that crashes or hangs its worker fails alone.

An episode whose worker dies is tried three times. One that keeps crashing, or takes over an hour
(`REGRASP_EPISODE_TIMEOUT_S`), is reported, and the job goes on. With `--workers 1`, and by default in a store's jobs of
under 64 episodes, there is no worker to lose, and a crash ends the command. A failed request to S3 ends it too.
"""

import math
import multiprocessing
import operator
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Generic, Self

from regrasp.engine.attempts import Failure, Fatal, Item, Lost, Result, WorkerBackend, attempt, attempt_some
from regrasp.engine.caches import clear_caches
from regrasp.engine.cluster import RayBackend, UnseenFileError, is_on_ray
from regrasp.engine.processes import ProcessBackend, default_size
from regrasp.engine.spool import SpoolFolder
from regrasp.files.scratch import ScratchFolder
from regrasp.model.errors import RegraspError

__all__ = ["Failure", "Pool"]

TIMEOUT_VARIABLE = "REGRASP_EPISODE_TIMEOUT_S"
_DEFAULT_TIMEOUT_S = 3600.0
_TRIES = 3  # A worker that was killed from outside says nothing about its item.
_AHEAD_PER_WORKER = 4  # Bounds the results that wait for a slow earlier one.
_LARGEST_SHARE = 32


class Pool:
    """Workers start on first use and last until exit. With `workers=1`, items run in this process."""

    def __init__(self, workers: int | None = None, *, is_small_job: bool = False) -> None:
        """By default a small job gets one worker, which still keeps a crash out of this process."""
        if workers is not None and workers < 1:
            raise RegraspError(f"workers is {workers}; it must be 1 or more.")
        if multiprocessing.current_process().daemon:  # Such as a worker of the user's own, which may start no other.
            workers = 1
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

    def clear_worker_caches(self) -> None:
        """Free what the workers kept from item to item, for a job that goes on to other work."""
        list(self.map(operator.call, [clear_caches] * self.size))  # A map's first items go to one worker each.

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], meanwhile: Callable[[], None] | None = None
    ) -> Iterator[Result | Failure]:
        """Yield a result for each item, in order, from this machine. `function` and the items must be picklable.

        `meanwhile` is called here before the first result, once the workers have their first items.
        """
        if self.workers == 1:
            if meanwhile:
                meanwhile()
            yield from (attempt(function, item) for item in items)
            return
        if self._processes.is_busy:  # An earlier map was abandoned; its answers must not be taken for ours.
            self.close()
        yield from self._run(self._processes, function, items, meanwhile)

    def spread(
        self, function: Callable[[Item], Result], items: Iterable[Item], scratch: Path | None = None
    ) -> Iterator[Result | Failure]:
        """`map`, but on the cluster inside `on_ray`. The only files that an item may leave here are in `scratch`."""
        if not is_on_ray():
            yield from self.map(function, items)
            return
        with closing(RayBackend(self._timeout_s, scratch)) as tasks:
            yield from self._run(tasks, function, items)

    def spread_if_visible(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result | Failure]:
        """`spread`, for items whose files only this machine may have. If a node lacks one, the rest are run here."""
        done = 0
        with suppress(UnseenFileError):
            for result in self.spread(function, items):
                yield result
                done += 1
        if done < len(items):
            yield from self.map(function, items[done:])

    def _run(
        self,
        backend: WorkerBackend,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        meanwhile: Callable[[], None] | None = None,
    ) -> Iterator[Result | Failure]:
        """Quick items travel in shares, since sending one costs as much as a short episode takes to read."""
        work, waiting = partial(attempt_some, function), _Queue(items)
        running: dict[int, list[tuple[int, Item]]] = {}
        finished: dict[int, Result | Failure] = {}
        crashes, next_out, size = Counter[int](), 0, 1
        while True:
            while len(running) < backend.capacity:
                has_room = len(finished) < backend.capacity * _AHEAD_PER_WORKER * size
                if not (share := waiting.take(size, are_new_wanted=has_room)):
                    break
                running[share[0][0]] = share
                backend.start(share[0][0], work, [item for _, item in share], is_last=waiting.is_empty)
            if meanwhile:
                meanwhile()
                meanwhile = None
            if next_out in finished:
                yield finished.pop(next_out)
                next_out += 1
                continue
            if not running:
                return
            for first, answer in list(backend.collect()):
                share = running.pop(first)
                if isinstance(answer, Fatal):
                    raise answer.error
                if not isinstance(answer, Lost):
                    results, has_time_left = answer
                    finished.update(zip((number for number, _ in share), results, strict=False))
                    waiting.put_back(share[len(results) :])
                    size = min(len(results) + has_time_left * (len(results) // 2 + 1), _LARGEST_SHARE)
                elif len(share) > 1:
                    waiting.put_back(share, to_go_alone=True)
                elif answer is Lost.CRASHED and crashes[first] + 1 < _TRIES:
                    crashes[first] += 1
                    waiting.put_back(share, to_go_alone=True)
                else:
                    finished[first] = self._explained(answer)

    def _explained(self, loss: Lost) -> Failure:
        if loss is Lost.CRASHED:
            return Failure("reading it crashed a worker: a file is badly damaged, or memory ran out.")
        return Failure(
            f"it was still not done after {self._timeout_s:g} s: a file is probably damaged. "
            f"If it is only very long, raise {TIMEOUT_VARIABLE}."
        )


class _Queue(Generic[Item]):
    """Numbered items, read one ahead. Those that were put back go first."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._new = enumerate(items)
        self._next = next(self._new, None)
        self._back: dict[int, Item] = {}
        self._suspects: set[int] = set()

    @property
    def is_empty(self) -> bool:
        return not self._back and self._next is None

    def take(self, most: int, *, are_new_wanted: bool) -> list[tuple[int, Item]]:
        numbers = sorted(self._back)[:most]
        if not self._suspects.isdisjoint(numbers):
            return [(numbers[0], self._back.pop(numbers[0]))]
        share = [(number, self._back.pop(number)) for number in numbers]
        while are_new_wanted and self._next and len(share) < most:
            share.append(self._next)
            self._next = next(self._new, None)
        return share

    def put_back(self, share: Sequence[tuple[int, Item]], *, to_go_alone: bool = False) -> None:
        self._back.update(share)
        self._suspects.update(number for number, _ in share if to_go_alone)


def _timeout_s() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT_S
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 1e6:
        raise RegraspError(f"{TIMEOUT_VARIABLE} is {text!r}. Give a number of seconds, above 0 and up to a million.")
    return seconds

"""Batches that threads make ahead of the training loop."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Protocol

from regrasp.model.errors import RegraspError

Batch = dict[str, Any]
_AHEAD_PER_WORKER = 2


class Order(Protocol):
    """A sampler, or a list of indices."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[int]: ...


class Batches:
    """Each pass is an epoch. Decoding and reading release the interpreter's lock."""

    def __init__(
        self, make: Callable[[Sequence[int]], Batch], sampler: Order, batch_size: int, workers: int, drop_last: bool
    ) -> None:
        if batch_size < 1 or workers < 1:
            raise RegraspError("batch_size and workers must be 1 or more.")
        self.sampler, self._make, self._size, self._workers = sampler, make, batch_size, workers
        self._fewest = batch_size if drop_last else 1

    def __len__(self) -> int:
        return (len(self.sampler) + self._size - self._fewest) // self._size

    def __iter__(self) -> Iterator[Batch]:
        order, ahead = iter(self.sampler), deque[Future[Batch]]()
        threads = ThreadPoolExecutor(self._workers, "regrasp-loader")
        try:
            while len(indices := list(islice(order, self._size))) >= self._fewest:
                ahead.append(threads.submit(self._make, indices))
                if len(ahead) > _AHEAD_PER_WORKER * self._workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)

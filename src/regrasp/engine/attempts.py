"""Running one item, wherever the worker is."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeVar

from regrasp.model.errors import RegraspError, StorageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHARE_S = 0.06
_threads = 1


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of an item that raised `RegraspError`, crashed or hung."""

    message: str


@dataclass(frozen=True)
class Fatal:
    """What is no fault of the item, and so ends the job."""

    error: Exception


class Lost(Enum):
    CRASHED = "crashed"
    HUNG = "hung"


class WorkerBackend(Protocol):
    """Workers that take up to `capacity` numbered items at a time."""

    capacity: int

    def start(self, number: int, function: Callable[[Any], Any], item: Any, *, is_last: bool) -> None: ...

    def collect(self) -> Iterator[tuple[int, Any]]:
        """Wait a moment, and yield what is ready: results, `Failure`, `Fatal` or `Lost`."""


def attempt(function: Callable[[Item], Result], item: Item) -> Result | Failure:
    try:
        return function(item)
    except StorageError:
        raise
    except RegraspError as error:
        return Failure(str(error))


def attempt_some(function: Callable[[Item], Result], items: Sequence[Item]) -> tuple[list[Result | Failure], bool]:
    """The results of the first few, and whether there was time for more. Slow items thus never wait for each other."""
    results, start = [], time.monotonic()
    for item in items:
        results.append(attempt(function, item))
        if time.monotonic() - start > 2 * _SHARE_S:
            break
    return results, time.monotonic() - start < _SHARE_S


def attempt_in_worker(function: Callable[[Item], Result], item: Item, threads: int = 1) -> Result | Failure | Fatal:
    """Run one item and raise nothing: an error that ends the job comes back as `Fatal`."""
    global _threads
    _threads = threads
    try:
        return attempt(function, item)
    except StorageError as error:
        return Fatal(error)
    except OSError as error:  # Such as a full disk.
        return Fatal(OSError(error.errno, error.strerror or str(error), error.filename))
    except Exception:
        return Fatal(RuntimeError(f"a worker failed:\n{traceback.format_exc()}"))


def threads_to_spare() -> int:
    """How many threads the running item may use: several for a job's last, since the other workers fall idle."""
    return _threads

"""Workers on a Ray cluster."""

import faulthandler
import logging
import os
import re
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regrasp._version import __version__
from regrasp.engine.attempts import Fatal, Lost, attempt_in_worker
from regrasp.engine.caches import clear_caches
from regrasp.engine.parcels import Parcel, wrap
from regrasp.model.errors import MissingExtraError, RegraspError

_ADDRESS = re.compile(r"(?:ray://)?\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5})")
_SHARED_VARIABLE = re.compile(
    r"(REGRASP_(SOURCE|ARCHIVE)_)?AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|SKIP_SIGNATURE|(DEFAULT_)?REGION"
    r"|ENDPOINT(_URL(_S3)?)?)|REGRASP_S3_INSTANCE_ROLE"
)
_KEYS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
_CONNECT_PATIENCE_S = 10
_QUEUED_PER_CORE = 2  # No core waits for its next item, and an autoscaler sees demand.
_FEWEST_CORES = 4  # A cluster may start with none.
_SAME_INSTALL = f"Install Regrasp {__version__}, with the same extras, on every node."
_address: ContextVar[str | None] = ContextVar("ray", default=None)
_last_job = ""


class UnseenFileError(RegraspError):
    """A node lacks a file that the driver has."""


@contextmanager
def on_ray(address: str | None) -> Iterator[None]:
    """Inside this, ingest, check, embedding, convert and export do each episode's work on a Ray cluster.

    Args:
        address: `HOST:PORT` of the head, `ray://HOST:PORT`, or `auto` on one of its nodes. `None` changes nothing.
            A connection that the program has already made is used, and left open.
    """
    if address is None:
        yield
        return
    try:
        import ray
    except ImportError as error:
        raise MissingExtraError("--ray", "ray") from error
    if is_own := not ray.is_initialized():
        _refuse_if_unreachable(address)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise RegraspError(f"--ray {address}: {_last_line(error)}. `ray status` shows the cluster.") from error
    token = _address.set(address)
    try:
        yield
    finally:
        _address.reset(token)
        if is_own:
            ray.shutdown()


def _shared_variables() -> dict[str, str]:
    withheld = _KEYS if os.environ.get("REGRASP_S3_INSTANCE_ROLE") else ()
    shared = (name for name in os.environ if _SHARED_VARIABLE.fullmatch(name) and not name.endswith(withheld))
    return {name: os.environ[name] for name in shared}


def is_on_ray() -> bool:
    return _address.get() is not None


@dataclass(frozen=True)
class _Request:
    """`variables` go with each item, because Ray shows a job's own environment to anyone who asks."""

    job: str
    folder: str
    variables: Mapping[str, str]
    timeout_s: float
    parcel: Parcel


class RayBackend:
    """A `WorkerBackend` of Ray tasks. Files that an item writes in `scratch` are brought here with its result."""

    def __init__(self, timeout_s: float, scratch: Path | None) -> None:
        import ray

        self._ray: Any = ray
        self._remote: Any = ray.remote(num_cpus=1, max_retries=0)(_serve)
        self._job, self._timeout_s, self._scratch = uuid.uuid4().hex, timeout_s, scratch
        self._variables = _shared_variables()
        self._running: dict[Any, tuple[int, float]] = {}
        self._count_cores()

    def start(self, number: int, function: Callable[[Any], Any], item: Any, *, is_last: bool) -> None:
        parcel = wrap((function, item), self._scratch)
        request = _Request(self._job, str(Path.cwd()), self._variables, self._timeout_s, parcel)
        self._running[self._remote.remote(__version__, request)] = number, time.monotonic()

    def collect(self) -> Iterator[tuple[int, Any]]:
        errors = self._ray.exceptions
        if time.monotonic() - self._counted > 10:
            self._count_cores()
        for task in self._ray.wait(list(self._running), timeout=1)[0]:
            number, since = self._running.pop(task)
            try:
                yield number, self._ray.get(task).open(self._scratch)
            except (errors.RayTaskError, errors.RaySystemError) as error:
                cause = _last_line(error)
                yield number, Fatal(RegraspError(f"--ray: a node failed ({cause}). {_SAME_INSTALL}"))
            except errors.RayError:
                yield number, Lost.HUNG if time.monotonic() - since > self._timeout_s else Lost.CRASHED

    def close(self) -> None:
        while self._running and self._ray.is_initialized():
            self._ray.cancel(self._running.popitem()[0], force=True)

    def _count_cores(self) -> None:
        cores = int(self._ray.cluster_resources().get("CPU", 0))
        self.capacity, self._counted = _QUEUED_PER_CORE * max(cores, _FEWEST_CORES), time.monotonic()


def _serve(version: str, request: _Request) -> Parcel:
    if problem := _adopt_settings(version, request):
        return wrap(Fatal(problem), None)
    with tempfile.TemporaryDirectory(prefix="regrasp-", ignore_cleanup_errors=True) as folder:
        # This watchdog is a thread of C, so it ends even a decoder that holds the interpreter.
        faulthandler.dump_traceback_later(request.timeout_s, exit=True, file=2)
        try:
            result = attempt_in_worker(*request.parcel.open(Path(folder)))
        finally:
            faulthandler.cancel_dump_traceback_later()
        return wrap(result, Path(folder), with_files=True)


def _adopt_settings(version: str, request: _Request) -> RegraspError | None:
    """Take on the driver's settings. Says what this node lacks, if anything."""
    global _last_job
    node = f"--ray: the node {socket.gethostname()}"
    if version != __version__:
        return RegraspError(f"{node} has Regrasp {__version__}. Install {version} on every node.")
    if request.job != _last_job:
        _last_job = request.job
        clear_caches()
        os.environ.update(request.variables)
        with suppress(OSError):
            os.chdir(request.folder)
    # Left to the readers, a file that only the driver has would be reported as a damaged recording.
    for place in sorted(place for place in request.parcel.needs if not Path(place).exists()):
        return UnseenFileError(
            f"{node} cannot see {place}. Put the sources and the store on S3, or mount them at one path on every node."
        )
    return None


def _refuse_if_unreachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    if (match := _ADDRESS.fullmatch(address)) is None or int(match["port"]) > 65535:
        raise RegraspError(f"--ray {address}: is no address. Give HOST:PORT of the head, ray://HOST:PORT or auto.")
    try:
        socket.create_connection((match["host"], int(match["port"])), _CONNECT_PATIENCE_S).close()
    except (OSError, UnicodeError) as error:
        raise RegraspError(
            f"--ray {address}: nothing answers there ({_last_line(error)}). Start a cluster with `ray start --head`."
        ) from error


def _last_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1][:300].rstrip(". ")

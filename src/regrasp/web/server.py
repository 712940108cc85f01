"""Listening, and the addresses at which people find the app."""

import errno
import socket
from collections.abc import Sequence
from urllib.parse import urlencode

import uvicorn
from fastapi import FastAPI

from regrasp.model.errors import RegraspError
from regrasp.reports.review_links import USUAL_PORT

_PORTS_TRIED = 20


def listen(host: str, port: int | None) -> socket.socket:
    """Without a port, it takes the first free one from the usual."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for number in [*range(USUAL_PORT, USUAL_PORT + _PORTS_TRIED), 0] if port is None else [port]:
        try:
            listener = socket.create_server((host, number), family=family)
        except (OSError, TypeError) as error:
            if port is None and getattr(error, "errno", None) == errno.EADDRINUSE:
                continue
            cause = (getattr(error, "strerror", None) or str(error)).partition(" (")[0]
            raise RegraspError(
                f"{host} port {number}: cannot listen there: {cause}. Choose another --port or --host."
            ) from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or small replies wait 40 ms.
        return listener
    raise RegraspError(f"{host}: has no free port. Close something that listens there.")


def address_of(listener: socket.socket, filters: Sequence[str] = (), token: str | None = None) -> str:
    host, port, *_ = listener.getsockname()
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    query = urlencode({"f": filters, "token": [token] if token else []}, doseq=True)
    return f"http://{host}:{port}/" + (f"?{query}" if query else "")


def server_for(app: FastAPI) -> uvicorn.Server:
    """No access log, which would hold tokens."""
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=10
    )
    return uvicorn.Server(config)

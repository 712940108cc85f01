"""Who may reach the app, under which names, and as whom."""

import hmac
import ipaddress
import os
import secrets
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from regrasp.model.errors import RegraspError
from regrasp.store.annotations import default_author
from regrasp.store.opinions import own_set

SECRET_VARIABLE = "REGRASP_REVIEW_SECRET"
MOST_NAME_CHARACTERS = 60
_SHORTEST_SECRET = 16


@dataclass(frozen=True)
class Access:
    """Attributes:
    tokens: Each reviewer's. With none, no token is asked for, and a page says who is reviewing.
    names: The host names that it answers to, beside this machine's own for itself.
    is_open: It listens beyond this machine, and so answers to any numeric address.
    """

    tokens: Mapping[str, str] = field(default_factory=dict)
    names: frozenset[str] = frozenset()
    is_open: bool = False

    @classmethod
    def plan(cls, host: str, reviewers: Sequence[str] = (), names: Sequence[str] = ()) -> "Access":
        """Tokens are needed as soon as anyone else could reach it, directly or through a proxy."""
        is_open, people = not is_loopback(host), [checked_name(name) for name in reviewers]
        if len(set(map(own_set, people))) < len(people):
            raise RegraspError("two reviewers have the same name. Give each a name of their own.")
        if not people and (is_open or names):
            people = [checked_name(default_author())]
        secret = os.environ.get(SECRET_VARIABLE) or secrets.token_hex(32)
        if len(secret) < _SHORTEST_SECRET:
            raise RegraspError(f"{SECRET_VARIABLE} is too easy to guess. Use at least {_SHORTEST_SECRET} characters.")
        tokens = {name: hmac.new(secret.encode(), own_set(name).encode(), "sha256").hexdigest()[:32] for name in people}
        own = [host, socket.gethostname(), f"{socket.gethostname()}.local"] if is_open else []
        return cls(tokens, frozenset(name.lower() for name in (*names, *own)), is_open)

    def answers_to(self, host: str) -> bool:
        """A name that someone else controls could be pointed at this machine; a number cannot."""
        return is_loopback(host) or host in self.names or (self.is_open and _address(host) is not None)

    def holder_of(self, token: str) -> str | None:
        given = token.encode(errors="replace")
        return next((name for name, own in self.tokens.items() if hmac.compare_digest(own.encode(), given)), None)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" or (address is not None and address.is_loopback)


def checked_name(name: str) -> str:
    name = " ".join(name.split())
    if not (0 < len(name) <= MOST_NAME_CHARACTERS and name.isprintable()):
        raise RegraspError(f"a reviewer's name has 1 to {MOST_NAME_CHARACTERS} printable characters. Choose another.")
    return name


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None

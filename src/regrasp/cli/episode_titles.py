"""Results name episodes by ID. What is printed names them by number, as the command's store knows them."""

import re
from collections.abc import Collection
from contextvars import ContextVar

from regrasp.model.errors import RegraspError

STORE_IN_USE: ContextVar[str | None] = ContextVar("store", default=None)
_ID = re.compile(r"(?<![\w/])e\d+-[0-9a-f]{32}\b")
_SHORT_ID = 13


def short(episode_id: str) -> str:
    """Any command takes the start of an ID."""
    return episode_id[:_SHORT_ID]


def titles(ids: Collection[str]) -> dict[str, str]:
    """Every command takes these too. One that has no number any more, as after a purge, has the start of its ID."""
    found = _numbered(ids)
    return {episode: found.get(episode) or short(episode) for episode in ids}


def by_number(message: str) -> str:
    found = _numbered(_ID.findall(message))
    return _ID.sub(lambda match: found.get(match[0], match[0]), message)


def _numbered(ids: Collection[str]) -> dict[str, str]:
    if not ids:
        return {}
    from regrasp.catalog.lookup import snapshot_of
    from regrasp.store.episode_titles import titles_of

    try:
        return titles_of(snapshot_of(STORE_IN_USE.get()), ids)
    except (RegraspError, OSError):  # The message may be about that very store.
        return {}

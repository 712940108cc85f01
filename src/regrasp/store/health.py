"""Whether objects are still what was stored, and mending tables from their spare copies."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.store.backends.base import Backend
from regrasp.store.catalog import copy_key
from regrasp.store.objects import PACKS, RAW, TABLES, hash_file, hash_in
from regrasp.store.store import Snapshot

SUSPECTS = "damaged.json"
"""The objects that `verify` found damaged. Ingest hashes these, and trusts the size of the others."""
_THREADS = 8


def sizes_of(backend: Backend, keys: Collection[str]) -> dict[str, int | None]:
    """Asks for each key, so that the cost follows their number and not the store's size."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return dict(zip(keys, pool.map(backend.size, keys), strict=True))


def listed_sizes(backend: Backend, keys: Collection[str]) -> dict[str, int | None]:
    """Quicker where the keys are most of the store."""
    areas = {RAW, PACKS, TABLES} & {key.partition("/")[0] for key in keys}
    listed = {item.key: item.size for area in areas for item in backend.list(area)}
    return {key: listed.get(key) for key in keys}


def is_intact(backend: Backend, key: str) -> bool:
    size = backend.size(key)
    try:
        return size is not None and hash_file(backend.file(key, size)) == hash_in(key)
    except DamagedFileError:
        return False


def read_suspects(backend: Backend) -> set[str]:
    try:
        return {str(key) for key in json.loads(backend.get(SUSPECTS) or b"[]")}
    except (ValueError, TypeError):
        return set()


def write_suspects(backend: Backend, keys: Collection[str]) -> None:
    with suppress(OSError, RegraspError):  # Whoever may not write here cannot heal the store either.
        if keys:
            backend.put(SUSPECTS, json.dumps(sorted(keys), indent=1).encode())
        elif backend.size(SUSPECTS) is not None:
            backend.delete(SUSPECTS)


def mend_tables(snapshot: Snapshot, keys: Collection[str]) -> list[str]:
    """Copy back those of `keys` that are damaged tables with a sound spare copy."""
    mended = []
    for key in keys:
        is_damaged = key.startswith(f"{TABLES}/") and snapshot.catalog.intact(key, key) is None
        if is_damaged and (spare := snapshot.catalog.intact(key, copy_key(key))) is not None:
            snapshot.backend.put(key, spare)
            mended.append(key)
    return mended

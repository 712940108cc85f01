"""Finding a store, and episodes in it by name or by condition."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from regrasp.model.wording import shell_command
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage, resolve_names
from regrasp.store.store import MARKER, Snapshot, Store, backend_at

StorePath = str | os.PathLike[str] | None
"""A folder or `s3://` prefix; by default `REGRASP_STORE`, else `./regrasp-store`."""
FilePath = str | os.PathLike[str]
EpisodeName = str | int
"""An ID or its first characters, a number in the source, or `dataset:number`."""

_POOL_FROM_EPISODES = 64
_STAND_INS: dict[str, str] = {}


def snapshot_of(store: StorePath, at: int | None = None) -> Snapshot:
    return Store.open(store).snapshot(at)


def select(snapshot: Snapshot, episodes: Sequence[EpisodeName] = (), where: str | None = None) -> list[str]:
    """The present IDs of the named episodes that match `where`; with neither, of all."""
    lineage = Lineage(snapshot)
    named = list(dict.fromkeys(map(lineage.current, resolve_names(snapshot, map(str, episodes)).values())))
    if where is not None and not where.strip():
        raise StoreError("--where is empty. Give a condition, or `true` for every episode.")
    if named and where is None:
        return named
    from regrasp.store.views import find_ids

    wanted = set(named)
    return [episode for episode in find_ids(snapshot, where) if not wanted or episode in wanted]


def split_version(reference: str) -> tuple[str, int | None]:
    """`outcomes@3` is version 3 of `outcomes`."""
    name, marked, version = reference.partition("@")
    if marked and not (version.isdecimal() and len(version) < 10):
        raise StoreError(f"{reference}: the part after @ is a version number, as in {name}@1.")
    return name, int(version) if marked else None


def workers_for(episodes: int, workers: int | None) -> int | None:
    """Starting workers takes longer than reading a few episodes."""
    return 1 if workers is None and episodes < _POOL_FROM_EPISODES else workers


def is_store(location: str) -> bool:
    return not location.startswith("hf://") and backend_at(location).size(MARKER) is not None


@contextmanager
def standing_in(store: str, dataset: str) -> Iterator[None]:
    """While a temporary store answers for a dataset, suggested commands name the dataset."""
    _STAND_INS[store] = dataset
    try:
        yield
    finally:
        del _STAND_INS[store]


def dataset_behind(store: str) -> str | None:
    return _STAND_INS.get(store)


def naming_store(store: str) -> list[str]:
    """What a suggested command needs in order to use this store."""
    if dataset := dataset_behind(store):
        return [dataset]
    return [] if store == backend_at(None).location else ["--store", store]


def command_on(store: str, *words: str) -> str:
    """A command between backticks."""
    return f"`{shell_command(['regrasp', *words, *naming_store(store)])}`"

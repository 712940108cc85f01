"""One store, open for as long as people review it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self, TypedDict

from regrasp.catalog.lookup import StorePath
from regrasp.engine.caches import clear_caches
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.review.index import Index
from regrasp.review.jobs import BackgroundJob, JobRunner
from regrasp.review.scratch import Scratch
from regrasp.review.sql import SqlRunner
from regrasp.store.episodes import StoredEpisode, stored_datasets
from regrasp.store.store import Store

SAMPLE_SHARE = 0.02
_MOST_REFS = 2000


class VerbKeywords(TypedDict):
    """What the app gives to every public verb that it calls."""

    store: str
    workers: int | None
    progress: Progress


def checked_share(share: float) -> float:
    if not 0 <= share <= 1:
        raise RegraspError(f"--sample is {share:g}. Give a share from 0 to 1, such as {SAMPLE_SHARE}.")
    return share


class ReviewSession:
    """Any number of threads may use it. Whatever other processes commit shows in the next answer.

    Attributes:
        sample_share: Of the episodes that the gate passed, how many are spot-checked.
        workers: How many processes a job may use.
        last_active_s: When each reviewer, by their set's name, last asked for their queue.
        exports: The last export of each release, by the release's name.
    """

    def __init__(self, store: StorePath = None, sample_share: float = SAMPLE_SHARE, workers: int | None = None) -> None:
        self.store, self.sample_share = Store.open(store), checked_share(sample_share)
        self.workers = workers
        self._lock, self._index = threading.RLock(), Index(self.store.snapshot())
        self._refs: dict[str, tuple[int, StoredEpisode]] = {}
        self._last_purge = self._index.snapshot.state.last_purge
        self.sql, self.jobs, self.scratch = SqlRunner(self.reading), JobRunner(), Scratch()
        self.last_active_s: dict[str, float] = {}
        self.exports: dict[str, BackgroundJob] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sql.close()
        self.scratch.close()
        clear_caches()

    @contextmanager
    def reading(self) -> Iterator[Index]:
        """The index as of now. Only while it is held may `store` be used."""
        with self._lock:
            self._index.advance(self.store.snapshot())
            if self._last_purge != self._index.snapshot.state.last_purge:
                self._last_purge = self._index.snapshot.state.last_purge
                self.scratch.clear()
            yield self._index

    def verb_keywords(self, progress: Progress) -> VerbKeywords:
        return {"store": self.store.location, "workers": self.workers, "progress": progress}

    def ref(self, name: str) -> StoredEpisode:
        with self.reading() as index:
            episode = index.episode(name).id
            commit, ref = self._refs.get(episode, (None, None))
            changed = index.changed_since(commit)
            if ref is None or changed is None or episode in changed:
                ref = stored_datasets(index.snapshot, [episode])[0].episodes[0]
            if len(self._refs) >= _MOST_REFS:
                self._refs.clear()
            self._refs[episode] = index.commit, ref
            return ref

"""`regrasp rebuild`: derive episodes again from the raw files, with today's readers."""

from collections.abc import Sequence

from regrasp.catalog.lookup import EpisodeName, StorePath, select
from regrasp.ingestion.rebuilding import rebuild
from regrasp.ingestion.rereading import RebuildResult
from regrasp.model.progress import Progress, no_progress
from regrasp.store.store import Store


def rebuild_episodes(
    *,
    store: StorePath = None,
    where: str | None = None,
    episodes: Sequence[EpisodeName] = (),
    dry_run: bool = False,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> RebuildResult:
    """Derive episodes again, by default all. Labels and splits follow a new ID; releases keep the old episode."""
    opened = Store.open(store)
    snapshot = opened.snapshot()
    return rebuild(opened, snapshot, select(snapshot, episodes, where), {}, dry_run, workers, progress)

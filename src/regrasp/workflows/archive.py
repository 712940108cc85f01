"""`regrasp archive`: move raw data to a cold location by a retention rule, and bring it back."""

from collections.abc import Sequence
from datetime import timedelta

from regrasp.catalog.lookup import EpisodeName, StorePath, select
from regrasp.ingestion.archiving import RetentionRule, archive, restore
from regrasp.model.progress import Progress, no_progress
from regrasp.store.retention import ArchiveResult
from regrasp.store.store import Store


def archive_episodes(
    to: str,
    *,
    store: StorePath = None,
    older_than: timedelta | None = None,
    where: str | None = None,
    episodes: Sequence[EpisodeName] = (),
    include_released: bool = False,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> ArchiveResult:
    """Move the raw files of the episodes that meet every given condition. Signals and labels stay.

    Args:
        to: A folder or an `s3://` prefix.
        older_than: How long ago an episode must have been ingested.
    """
    rule = RetentionRule(older_than, where, episodes, include_released)
    return archive(Store.open(store), to, rule, dry_run, progress)


def restore_episodes(
    *,
    store: StorePath = None,
    where: str | None = None,
    episodes: Sequence[EpisodeName] = (),
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> ArchiveResult:
    """Copy archived raw files back, by default all of them. The cold copies stay."""
    opened = Store.open(store)
    snapshot = opened.snapshot()
    return restore(opened, snapshot, select(snapshot, episodes, where), dry_run, progress)

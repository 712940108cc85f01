"""The default store's episodes as datasets."""

from regrasp.catalog.lookup import select, snapshot_of
from regrasp.store.episodes import stored_datasets
from regrasp.store.records import read_record


def store_datasets():
    snapshot = snapshot_of(None)
    return stored_datasets(snapshot, select(snapshot))


def release_datasets(name):
    """Each part of a release, as it was when the release was made."""
    snapshot = snapshot_of(None)
    record = read_record(snapshot, "release", name)
    return {part: stored_datasets(snapshot.at(record.commit), ids) for part, ids in record.parts.items()}

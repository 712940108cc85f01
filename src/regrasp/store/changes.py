"""Which episodes the commits since an earlier one bear on, so that a copy of the views can be patched."""

import pyarrow as pa

from regrasp.store.store import Snapshot

MOST_PATCHED = 2000
"""Beyond this many episodes, building a view anew is quicker."""
_BY_EPISODE = {"episodes": "id", "arrivals": "episode", "annotations": "episode"}
_NOT_IN_ROWS = {"documents", "citations", "measurements", "datasets", "instances", "condemned"}


def changed_episodes(snapshot: Snapshot, commit: int) -> set[str] | None:
    """The episodes whose rows or labels may differ from those at `commit`; `None` if any may, or too many do."""
    state = snapshot.state
    grown = {table for table, runs in state.runs.items() if runs[-1].last > commit}
    if "documents" in grown and snapshot.unordered("documents", ["key"], commit + 1, key=["vocabulary/terms"]):
        return None
    if "blobs" in grown and not has_files_elsewhere(snapshot):
        grown.remove("blobs")
    grown -= _NOT_IN_ROWS
    if state.last_purge > commit or grown - _BY_EPISODE.keys():
        return None
    columns = [snapshot.unordered(table, [_BY_EPISODE[table]], commit + 1)[_BY_EPISODE[table]] for table in grown]
    distinct = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string()).unique()
    return None if len(distinct) > MOST_PATCHED else set(distinct.to_pylist())


def has_files_elsewhere(snapshot: Snapshot) -> bool:
    """Whether any raw file is or was archived or linked."""
    places = snapshot.head.unordered("blobs", ["archive", "link"])
    return not places["archive"].null_count == places["link"].null_count == len(places)

"""Keeping the user's record of linked folders up to date, so that no command replaces one."""

import os
from contextlib import suppress
from pathlib import PurePath

from regrasp.files.links import note_linked
from regrasp.model.errors import RegraspError
from regrasp.store.store import Snapshot, Store


def note_links(store: Store) -> None:
    with suppress(RegraspError, OSError):  # The command itself reports a store that cannot be read.
        note_linked(store.location, _linked_folders(store.snapshot()))


def source_paths(snapshot: Snapshot) -> list[str]:
    """Every place from which the store has episodes, linked or copied."""
    sources: list[str] = snapshot.unordered("arrivals", ["source"])["source"].unique().to_pylist()
    return sources


def _linked_folders(snapshot: Snapshot) -> set[str]:
    """Each dataset's own folder: its source may be a folder of many, beside which copies are welcome."""
    if (links := snapshot.unordered("blobs", ["link"])["link"]).null_count == len(links):
        return set()
    blobs = snapshot.table("blobs", ["sha256", "link"])
    newest = dict(zip(blobs["sha256"].to_pylist(), blobs["link"].to_pylist(), strict=True))
    datasets = {str(PurePath(row["source"], row["name"])) for row in snapshot.rows("datasets", ["source", "name"])}
    linked = set(filter(None, newest.values()))
    folders = linked & datasets  # A source can be one file.
    for parent in {os.path.dirname(link) for link in linked - datasets}:  # noqa: PTH120 (Path would spoil a URL)
        steps = next((n for n, up in enumerate(PurePath(parent, "_").parents) if str(up) in datasets), 0)
        folders.add(parent.rsplit("/" if "://" in parent else os.sep, steps)[0])
    return folders

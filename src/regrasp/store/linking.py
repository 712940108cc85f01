"""The folders that hold a store's linked files."""

import os
from pathlib import PurePath

import pyarrow as pa


def folders_of_links(blobs: pa.Table, descriptions: pa.Table) -> set[str]:
    """Each dataset's own folder: its source may be a folder of many, beside which copies are welcome."""
    newest = dict(zip(blobs["sha256"].to_pylist(), blobs["link"].to_pylist(), strict=True))
    datasets = {str(PurePath(row["source"], row["name"])) for row in descriptions.to_pylist()}
    linked = set(filter(None, newest.values()))
    folders = linked & datasets  # A source can be one file.
    for parent in {os.path.dirname(link) for link in linked - datasets}:  # noqa: PTH120 (Path would spoil a URL)
        steps = next((n for n, up in enumerate(PurePath(parent, "_").parents) if str(up) in datasets), 0)
        folders.add(parent.rsplit("/" if "://" in parent else os.sep, steps)[0])
    return folders

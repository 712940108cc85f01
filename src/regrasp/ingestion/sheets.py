"""`--output`: rows as a sheet, which never takes the place of a source's file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from regrasp.catalog.lookup import StorePath, snapshot_of
from regrasp.files.single import refuse_if_original_file
from regrasp.formats.sheets.reader import read_sheet
from regrasp.formats.sheets.sheet import COMMIT_HEADING
from regrasp.formats.sheets.writer import write_sheet
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.store.arrivals import source_paths
from regrasp.store.listings import Listing


def save_sheet(
    location: str,
    columns: Sequence[str],
    rows: Sequence[Mapping[str, object]],
    *,
    overwrite: bool,
    store: StorePath,
    listing: Listing | None,
) -> None:
    """With the `listing` that the rows come from, the sheet can be edited and imported."""
    if overwrite:
        sources = []
        with suppress(RegraspError):  # A folder can be audited with no store.
            sources = source_paths(snapshot_of(store))
        try:
            refuse_if_original_file(location, sources)
        except DestinationError:
            if not _is_listing(location):
                raise
    commit = listing.stamp(snapshot_of(store)) if listing else None
    write_sheet(location, columns, rows, overwrite=overwrite, commit=commit)


def _is_listing(location: str) -> bool:
    with suppress(RegraspError):
        return bool(read_sheet(location, [COMMIT_HEADING]))
    return False

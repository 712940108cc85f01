"""The places that no output may change: sources, what stores link to, and the stores themselves."""

from collections.abc import Iterable, Iterator

from regrasp.files.links import linked_folders, still_exists
from regrasp.files.places import has_file, links_in, overlapping, with_parents
from regrasp.model.errors import DestinationError
from regrasp.model.files import STORE_MARKER


def refuse_if_original(location: str, sources: Iterable[str], *, replaces: bool) -> None:
    """Raise if `location` is, holds or lies inside such a place. If it `replaces` files, every link is followed."""
    if reason := next(_reasons(location, set(sources), replaces), None):
        raise DestinationError(f"{location}: {reason}. Choose another destination.")


def _reasons(location: str, sources: set[str], replaces: bool) -> Iterator[str]:
    def touched(folders: Iterable[str]) -> Iterator[str]:
        yield from overlapping(location, folders)
        yield from overlapping(location, (link for folder in folders for link in links_in(folder, is_deep=replaces)))

    for source in touched(sorted(sources)):
        yield f"is the source {source}, lies inside it or contains it, and sources are never changed"
    for store, folders in linked_folders():
        if (folder := next(touched(folders), None)) and still_exists(store):
            yield f"the store {store} links to the files of {folder}, so they are originals, which are never changed"
    for place in () if location.startswith("hf://") else with_parents(location):
        if has_file(place, STORE_MARKER):
            yield f"is or lies inside the store {place}, which holds only its own files"

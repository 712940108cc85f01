"""Finding the stores that hold a folder's reviews and labels. One is known by its first commit, wherever it lies."""

from collections.abc import Iterator

from regrasp.catalog.lookup import StorePath
from regrasp.files.links import Review, forget_review, note_reviewed, reviews_of
from regrasp.model.errors import RegraspError
from regrasp.model.wording import shell_command
from regrasp.store.log import entry_key
from regrasp.store.objects import sha256_of
from regrasp.store.store import backend_at


def note_reviewing_store(store: str, folder: str) -> None:
    if identity := _identity(store):
        note_reviewed(Review(store, identity, folder))


def reviewing_stores(folder: str, named: StorePath = None) -> list[str]:
    """Those that have labelled this folder, one that holds it, or a part of it. One that has moved must be `named`."""
    return sorted({place for _, place in _located(folder, named) if place})


def refuse_if_review_is_lost(folder: str, named: StorePath = None) -> None:
    """Going on would let in the episodes that a person rejected."""
    for review, place in _located(folder, named):
        if place is None:
            raise RegraspError(
                f"{folder}: its reviews and labels were kept in the store {review.store}, which is no longer there. "
                "If it has moved, name it with --store. If you deleted it, start afresh with "
                f"`{shell_command(['regrasp', 'review', review.folder])}`."
            )


def forget_lost_reviews(folder: str, named: StorePath = None) -> list[str]:
    """Return where their stores were. A review of more than this folder stays, as the rest still needs it."""
    lost = [review for review, place in _located(folder, named) if place is None and review.is_within(folder)]
    for review in lost:
        forget_review(review)
    return sorted({review.store for review in lost})


def _located(folder: str, named: StorePath) -> Iterator[tuple[Review, str | None]]:
    for review in reviews_of(folder):
        if _identity(review.store) == review.identity:
            yield review, review.store
        elif _identity(moved := backend_at(named).location) == review.identity:
            note_reviewing_store(moved, review.folder)
            yield review, moved
        else:
            yield review, None


def _identity(store: str) -> str | None:
    try:
        first = backend_at(store).get(entry_key(1))
    except OSError:  # Such as a file in its place.
        return None
    return sha256_of(first) if first else None

"""Finding the stores that hold a folder's reviews and labels, and noticing that one is lost."""

import os
from functools import cache

from regrasp.catalog.lookup import StorePath, is_store
from regrasp.files.links import usual_store
from regrasp.files.places import with_parents
from regrasp.files.reviews import Review, forget_review, note_reviews, reviews_in, reviews_of
from regrasp.model.errors import RegraspError
from regrasp.model.wording import shell_command
from regrasp.store import log
from regrasp.store.store import backend_at


def reviewing_stores(folder: str, named: StorePath = None) -> list[str]:
    """Those that have labelled this folder, one that holds it, or a part of it. One that has moved must be `named`."""
    return sorted({review.store for review in _located(folder, named)[0]})


def deciding_stores(folder: str) -> list[str]:
    """Those of them in which people have decided something."""
    return sorted({review.store for review in _located(folder, None)[0] if review.commit})


def store_to_write(folder: str, named: str | None) -> str | None:
    """A folder keeps the store that has its decisions, whatever the working folder, unless the user names another."""
    deciding = [] if named or os.environ.get("REGRASP_STORE") else deciding_stores(folder)
    return named if not deciding or backend_at(usual_store()).location in deciding else deciding[0]


def lost_reviews(folder: str, named: StorePath = None) -> list[Review]:
    return _located(folder, named)[1]


def refuse_if_review_is_lost(folder: str, named: StorePath = None) -> None:
    """Going on would let in the episodes that a person rejected."""
    for review in lost_reviews(folder, named):
        moved = "If it has moved, name it with --store."
        if named is not None:
            moved = f"{os.fspath(named)} does not hold them either."
        raise RegraspError(
            f"{_loss(folder, review)} {moved} To go on without them, run "
            f"`{shell_command(['regrasp', 'review', _widest(folder, review)])}`."
        )


def notes_on_lost_reviews(folder: str) -> list[str]:
    """For a command that only reports."""
    return [
        f"{_loss(folder, review)} So these verdicts are the gate's alone. If it has moved, run "
        f"`{shell_command(['regrasp', 'review', folder, '--store', 'NEW_PLACE'])}`."
        for review in lost_reviews(folder)[:1]
    ]


def _loss(folder: str, review: Review) -> str:
    return (
        f"{folder}: its reviews and labels were kept in the store {review.store}, which is no longer there, or has "
        "been replaced by another."
    )


def forget_lost_reviews(folder: str) -> None:
    """A review of more than this folder stays, as the rest still needs it."""
    for review in lost_reviews(folder):
        if _widest(folder, review) == folder:
            forget_review(review)


def _widest(folder: str, review: Review) -> str:
    """The reviewed folder if it holds this one, and else this one."""
    own, *above = with_parents(folder)
    return review.folder if review.folder in above and review.folder != own else folder


def _located(folder: str, named: StorePath) -> tuple[list[Review], list[Review]]:
    """Those that are at hand, and those that are lost. The record follows a store that turns up elsewhere."""

    @cache
    def holds(store: str, commit: int, digest: str) -> bool:
        return log.holds(backend_at(store), commit, digest) if commit else is_store(store)

    reviews = sorted(reviews_of(folder), key=lambda review: -review.commit)
    at_hand = [review for review in reviews if holds(review.store, review.commit, review.digest)]
    places, found, lost = [*(review.store for review in at_hand), backend_at(named).location], [], []
    for review in reviews:
        # The newest store that has its commit speaks for it, so a backup has no say.
        holders = (place for place in places if holds(place, review.commit, review.digest))
        if not review.commit:
            found += [review] * (review in at_hand)
        elif holder := next(holders, None):
            found.append(review._replace(store=holder))
            if review not in at_hand:
                _follow(review, holder)
        else:
            lost.append(review)
    return found, lost


def _follow(review: Review, store: str) -> None:
    if not any(one.folder == review.folder and one.commit for one in reviews_in(store)):
        note_reviews(store, [review.folder], review.commit, review.digest)
    forget_review(review)

"""This user's record of which stores hold what people said of which folders. A folder cannot tell: it is only read."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from regrasp.files.cache import keep, state_folder
from regrasp.files.links import short_hash
from regrasp.files.places import overlapping, with_parents


class Review(NamedTuple):
    """A store that answers for a folder.

    Attributes:
        commit, digest: Its newest commit with a person's decision, or 0. Another store or an older copy lacks that.
        inode: The folder's device, number and time of change, which outlast a new name. Numbers alone are used again.
    """

    store: str
    folder: str
    commit: int = 0
    digest: str = ""
    inode: list[int] | None = None


def note_reviews(store: str, folders: Iterable[str], commit: int = 0, digest: str = "") -> None:
    """With no commit, a folder that is already noted stays as it is."""
    old = {review.folder: review for review in reviews_in(store)}
    places = (with_parents(folder)[0] for folder in folders)
    new = {place: Review(store, place, commit, digest, _inode(place) or _inode_in(old, place)) for place in places}
    if new:
        _save(store, (old | new if commit else new | old).values())


def forget_review(review: Review) -> None:
    _save(review.store, (other for other in reviews_in(review.store) if other.folder != review.folder))


def reviews_in(store: str) -> list[Review]:
    return _read(_file_of(store))


def reviews_of(folder: str) -> list[Review]:
    """Those of this folder, of one that holds it, and of its parts; and those from before it was renamed."""
    reviews = [review for path in sorted(_records().glob("*.json")) for review in _read(path)]
    touched = set(overlapping(folder, {review.folder for review in reviews}))
    inodes = [*map(_inode, with_parents(folder))] if reviews else []
    return [review for review in reviews if review.folder in touched or (review.inode and review.inode in inodes)]


def _inode(folder: str) -> list[int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(folder)  # noqa: PTH116 (Path would spoil a URL)
        return [status.st_dev, status.st_ino, status.st_mtime_ns] if status.st_ino else None
    return None


def _inode_in(reviews: dict[str, Review], folder: str) -> list[int] | None:
    return reviews[folder].inode if folder in reviews else None


def _records() -> Path:
    return state_folder() / "reviews"


def _file_of(store: str) -> Path:
    return _records() / f"{short_hash(store)}.json"


def _read(path: Path) -> list[Review]:
    with suppress(OSError, ValueError, TypeError):
        return [Review(*fields) for fields in json.loads(path.read_bytes())]
    return []


def _save(store: str, reviews: Iterable[Review]) -> None:
    keep(_file_of(store), json.dumps(list(reviews)).encode())

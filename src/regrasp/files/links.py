"""This user's record of which stores link to which folders, which a folder cannot tell: sources are only read."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from regrasp.files.cache import keep, state_folder
from regrasp.files.places import has_file, overlapping, with_parents
from regrasp.model.files import STORE_MARKER

_LINKED, _REVIEWED, _SERVED = "linked", "reviewed", "served.txt"


def note_linked(store: str, folders: Iterable[str]) -> None:
    """These are all the folders whose files `store` needs."""
    _write(store, _LINKED, sorted(folders))


def note_reviewed(store: str, folder: str) -> None:
    """This store takes the place of any that has been lost."""
    forget_lost_reviews(folder)
    place = with_parents(folder)[0]
    _write(store, f"{_REVIEWED}-{_short_hash(place)}", [place])


def note_served(location: str, address: str) -> None:
    """The review app shows this store or dataset at `address`, so reports about it can link there."""
    keep(_folder_of(with_parents(location)[0]) / _SERVED, address.encode())


def served_at(location: str) -> str | None:
    with suppress(OSError, ValueError):
        return (_folder_of(with_parents(location)[0]) / _SERVED).read_text("utf-8")
    return None


def is_noted(store: str) -> bool:
    return os.path.exists(_folder_of(store) / f"{_LINKED}.json")  # noqa: PTH110 (this one never raises)


def forget_store(store: str) -> None:
    shutil.rmtree(_folder_of(store), ignore_errors=True)


def linked_folders() -> Iterator[tuple[str, list[str]]]:
    """Each store that has been noted, with its folders. Ask `still_exists` of one that matters."""
    return ((store, folders) for store, folders, _ in _read(_LINKED))


def stores_that_reviewed(folder: str) -> list[str]:
    """The stores in which `regrasp review` opened this folder, one that holds it, or a part of it."""
    return sorted(filter(still_exists, set(_reviews_of(folder).values())))


def lost_reviews(folder: str) -> list[str]:
    """Those of them that have since been moved or deleted."""
    return sorted({store for store in _reviews_of(folder).values() if not still_exists(store)})


def forget_lost_reviews(folder: str) -> None:
    for record, store in _reviews_of(folder).items():
        if not still_exists(store):
            record.unlink(missing_ok=True)


def _reviews_of(folder: str) -> dict[Path, str]:
    return {record: store for store, folders, record in _read(f"{_REVIEWED}-*") if any(overlapping(folder, folders))}


def usual_store() -> str:
    return os.path.expanduser(os.environ.get("REGRASP_STORE") or "regrasp-store")  # noqa: PTH111 (it may be a URL)


def stores_near(location: str) -> set[str]:
    """The usual store, and those in the working folder, beside `location` and beside its parent."""
    folders = [] if "://" in location else [".", *with_parents(location)[1:3]]
    found = {str(marker.parent) for folder in folders for marker in Path(folder).glob(f"*/{STORE_MARKER}")}
    return {usual_store(), *found}


def still_exists(store: str) -> bool:
    return has_file(store, STORE_MARKER) is not False


def _records() -> Path:
    return state_folder() / "links"


def _folder_of(store: str) -> Path:
    return _records() / _short_hash(store)


def _short_hash(location: str) -> str:
    return hashlib.sha256(os.fsencode(location)).hexdigest()[:32]


def _write(store: str, name: str, folders: list[str]) -> None:
    keep(_folder_of(store) / f"{name}.json", json.dumps({"store": store, "folders": folders}).encode())


def _read(pattern: str) -> Iterator[tuple[str, list[str], Path]]:
    for path in sorted(_records().glob(f"*/{pattern}.json")):
        with suppress(OSError, ValueError, KeyError):
            record = json.loads(path.read_bytes())
            yield record["store"], record["folders"], path

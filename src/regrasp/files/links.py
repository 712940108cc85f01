"""This user's record of which stores link to which folders, which a folder cannot tell: sources are only read."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from regrasp.files.cache import keep, state_folder
from regrasp.files.places import has_file, with_parents
from regrasp.model.files import STORE_MARKER

_LINKED, _SERVED = "linked.json", "served.txt"


def note_linked(store: str, folders: Iterable[str]) -> None:
    """These are all the folders whose files `store` needs."""
    keep(_folder_of(store) / _LINKED, json.dumps({"store": store, "folders": sorted(folders)}).encode())


def linked_by(store: str) -> list[str]:
    with suppress(OSError, ValueError, KeyError):
        return list(json.loads((_folder_of(store) / _LINKED).read_bytes())["folders"])
    return []


def note_served(location: str, address: str) -> None:
    """The review app shows this store or dataset at `address`, so reports about it can link there."""
    keep(_folder_of(with_parents(location)[0]) / _SERVED, address.encode())


def served_at(location: str) -> str | None:
    with suppress(OSError, ValueError):
        return (_folder_of(with_parents(location)[0]) / _SERVED).read_text("utf-8")
    return None


def is_noted(store: str) -> bool:
    return os.path.exists(_folder_of(store) / _LINKED)  # noqa: PTH110 (this one never raises)


def forget_store(store: str) -> None:
    shutil.rmtree(_folder_of(store), ignore_errors=True)


def linked_folders() -> Iterator[tuple[str, list[str]]]:
    """Each store that has been noted, with its folders. Ask `still_exists` of one that matters."""
    for path in sorted(_records().glob(f"*/{_LINKED}")):
        with suppress(OSError, ValueError, KeyError):
            record = json.loads(path.read_bytes())
            yield record["store"], record["folders"]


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
    return _records() / short_hash(store)


def short_hash(location: str) -> str:
    return hashlib.sha256(os.fsencode(location)).hexdigest()[:32]

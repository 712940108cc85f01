"""Telling the files that Regrasp wrote in a copy from those that someone has added or changed since."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import cast

from regrasp.files.local import LocalFile
from regrasp.model.errors import DestinationError
from regrasp.model.files import File
from regrasp.model.wording import some_of

INVENTORY = "meta/.regrasp-files.json"
# A copy or an export in MCAP or Rerun lacks the first.
DATASET_MARKERS = ("meta/info.json", "meta/provenance.json", "meta/release.json")

_LITTER = re.compile(r"(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini|\._[^/]+)")
_FIRST_RELEASE_FILES = re.compile(
    r"README\.md|norm_stats\.json|sarm_progress\.parquet"
    r"|meta/((info|stats|modality|provenance|release)\.json|(sub)?tasks\.parquet|(tasks|episodes(_stats)?)\.jsonl)"
    r"|((data|meta/episodes|videos(/[^/]+)?)/chunk-\d+/([^/]+/)?)?(file-\d+|episode_(?P<episode>\d+))"
    r"\.(parquet|mp4|mcap|rrd)"
)
_CARD_DELAY_S = 1.0  # An export's card is written just after its record.


@dataclass(frozen=True)
class HeldFile:
    """A file at a destination. Its content is fetched only if need be."""

    modified_s: float
    sha256: Callable[[], str]
    read: Callable[[], bytes]

    @classmethod
    def of(cls, file: File, modified_s: float) -> "HeldFile":
        def read() -> bytes:
            with file.open() as stream:
                return stream.read()

        return cls(modified_s, cache(lambda: _sha256(file)), read)


def write_inventory(folder: Path) -> None:
    """It has no time and no path, so the same data gives the same bytes."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    files = {name: LocalFile.at(path) for name, path in sorted(paths.items()) if name != INVENTORY}
    with ThreadPoolExecutor() as threads:
        hashes = dict(zip(files, threads.map(_sha256, files.values()), strict=True))
    (folder / INVENTORY).parent.mkdir(exist_ok=True)
    (folder / INVENTORY).write_bytes(json.dumps({"sha256": hashes}, indent=1).encode() + b"\n")


def refuse_to_replace(location: str, held: Mapping[str, HeldFile], overwrite: bool) -> None:
    """Raise unless `held` is empty, or is an untouched copy of ours and `overwrite` is set."""
    if not (held := {name: file for name, file in held.items() if not _LITTER.fullmatch(name)}):
        return
    is_ours = _by_inventory(held) or _by_first_release(held)
    if is_ours is None:
        what = "is a dataset that Regrasp did not write" if DATASET_MARKERS[0] in held else "is not a dataset of ours"
        raise DestinationError(
            f"{location}: already exists and {what}, so even --overwrite leaves it alone. Choose another destination."
        )
    if not overwrite:
        raise DestinationError(f"{location}: already exists. Choose another destination, or pass --overwrite.")
    with ThreadPoolExecutor() as threads:
        others = [name for name, ours in zip(held, threads.map(is_ours, held), strict=True) if not ours]
    if others:
        raise DestinationError(
            f"{location}: holds files that were added or changed after Regrasp wrote it, so even --overwrite leaves it "
            f"alone: {some_of(sorted(others), 8)}. Move those out of it, or choose another destination."
        )


def _by_inventory(held: Mapping[str, HeldFile]) -> Callable[[str], bool] | None:
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        hashes = dict(json.loads(held[INVENTORY].read())["sha256"])
        return lambda name: name == INVENTORY or (name in hashes and hashes[name] == held[name].sha256())
    return None


def _by_first_release(held: Mapping[str, HeldFile]) -> Callable[[str], bool] | None:
    """Its copies have no inventory. It wrote its record last, so a file of its own is no newer than that."""
    with suppress(StopIteration, KeyError, ValueError, TypeError, AttributeError, RecursionError):
        marker = next(name for name in DATASET_MARKERS[1:] if name in held)
        record = json.loads(held[marker].read())
        episodes, info = len(record["episodes"]), DATASET_MARKERS[0]
        has_grown = info in held and json.loads(held[info].read())["total_episodes"] != episodes

        def is_ours(name: str) -> bool:
            match = _FIRST_RELEASE_FILES.fullmatch(name)
            if not match or int(match["episode"] or -1) >= episodes or (name == info and has_grown):
                return False
            delay_s = _CARD_DELAY_S if (name, marker) == ("README.md", DATASET_MARKERS[2]) else 0
            return held[name].modified_s <= held[marker].modified_s + delay_s

        return is_ours if record["written_by"].startswith("regrasp ") else None
    return None


def _sha256(file: File) -> str:
    with file.open() as stream:
        return hashlib.file_digest(cast(BufferedReader, stream), "sha256").hexdigest()

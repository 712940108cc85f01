"""Which recordings in a watched folder are finished.

An MCAP file is when it has its ending, and never while the recorder has it open. A bag without its ending is after
`ABANDONED_S` without a change, any other file after `SETTLE_S`, and a dataset's folder when all its files are.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from regrasp.files.listed import ListedFolder
from regrasp.files.local import LocalFile, LocalFolder
from regrasp.files.locations import open_folder
from regrasp.files.locks import is_held
from regrasp.formats.bag_files import BAG_METADATA, MCAP_MAGIC
from regrasp.model.errors import RegraspError, SourceError
from regrasp.model.files import STORE_MARKER, File, Folder

SETTLE_S, ABANDONED_S = 3.0, 60.0
_DATASET_MARK = re.compile(rf"(.*/)?(meta/info\.json|\.zgroup|zarr\.json|dataset_info\.json|{re.escape(BAG_METADATA)})")
_IN_TRANSIT = re.compile(r"\.(tmp|temp|part|partial|crdownload)$", re.IGNORECASE)


@dataclass
class WatchedFolder:
    source: str
    has_existed: bool = False
    retry_at: float | None = None
    _since: dict[File, float] = field(default_factory=dict)
    _whole: set[File] = field(default_factory=set)
    _taken: set[File] = field(default_factory=set)

    def finished_if_changed(self) -> Folder | None:
        """The folder without what is still being written, if it holds anything new."""
        top = open_folder(self.source)
        top = LocalFolder(top.path.resolve()) if isinstance(top, LocalFolder) else top
        if top.has(STORE_MARKER):
            raise SourceError(f"{top.location}: is a store. Give the recordings as SOURCE, and the store as --store.")
        self.has_existed, files = True, top.files()
        stores = tuple(path.removesuffix(STORE_MARKER) for path in files if path.endswith(f"/{STORE_MARKER}"))
        files = {
            path: file for path, file in files.items() if not path.startswith(stores) and not _IN_TRANSIT.search(path)
        }
        now = time.monotonic()
        self._since = {file: self._since.get(file, now) for file in files.values()}
        ready: dict[str, File] = {}
        for unit in _units(files):
            is_bare = not any(path.endswith(BAG_METADATA) for path in unit)
            if all(self._is_finished(path, file, now, is_bare) for path, file in unit.items()):
                ready |= unit
        is_due = self.retry_at is not None and now >= self.retry_at
        if self._taken.issuperset(ready.values()) and not is_due:
            return None
        self.retry_at = None
        self._taken |= {*ready.values()}
        return ListedFolder(top.location, ready, top.revision)

    def _is_finished(self, path: str, file: File, now: float, is_bare: bool) -> bool:
        """A bag's recorder buffers for long, so one without its ending must lie still for longer."""
        if file in self._whole or (file in self._taken and not is_bare):
            return True
        is_mcap = path.lower().endswith(".mcap")
        if is_mcap and _has_footer(file):
            self._whole.add(file)
            return True
        if isinstance(file, LocalFile) and is_held(file.location):
            return False
        is_open = is_mcap or path.endswith(".active") or (is_bare and ".db3" in path)
        return now - self._since[file] >= (ABANDONED_S if is_open else SETTLE_S)


def _units(files: Mapping[str, File]) -> list[dict[str, File]]:
    """The files that are finished together: a dataset's, a sqlite bag's, or one alone."""
    roots = {match[1] or "" for path in files if (match := _DATASET_MARK.fullmatch(path))}
    roots |= {path[: path.rfind("/") + 1] for path in files if path.endswith(".db3") and "/" in path}
    units: dict[str, dict[str, File]] = defaultdict(dict)
    for path, file in files.items():
        parents = ("", *(path[: match.end()] for match in re.finditer("/", path)))
        root = next((parent for parent in parents if parent in roots), path)
        # LeRobot keeps the frames of the episode that is being recorded under images/.
        is_scratch = path.startswith(f"{root}images/") and f"{root}meta/info.json" in files
        units[path if is_scratch else root][path] = file
    return list(units.values())


def _has_footer(file: File) -> bool:
    with suppress(OSError, RegraspError), file.open() as stream:
        if file.size > 2 * len(MCAP_MAGIC):
            stream.seek(file.size - len(MCAP_MAGIC), os.SEEK_SET)
            return stream.read(len(MCAP_MAGIC)) == MCAP_MAGIC
    return False

"""`regrasp ingest --watch`: take recordings as they are finished, and gate each at once."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from regrasp.catalog.lookup import StorePath
from regrasp.files.listed import ListedFolder
from regrasp.files.local import LocalFile, LocalFolder
from regrasp.files.locations import open_folder
from regrasp.files.locks import is_held
from regrasp.formats.recordings import BAG_METADATA, MCAP_MAGIC
from regrasp.gate.result import EpisodeResult
from regrasp.gate.saved import check_store
from regrasp.model.errors import RegraspError, SourceError
from regrasp.model.files import STORE_MARKER, File, Folder
from regrasp.model.finding import Finding, Severity
from regrasp.workflows.ingest import ingest

SETTLE_S, ABANDONED_S = 3.0, 60.0
_POLL_S, _REMOTE_POLL_S, _RETRY_S = 0.5, 10.0, 30.0
_DATASET_MARK = re.compile(rf"(.*/)?(meta/info\.json|\.zgroup|zarr\.json|dataset_info\.json|{re.escape(BAG_METADATA)})")
_IN_TRANSIT = re.compile(r"\.(tmp|temp|part|partial|crdownload)$", re.IGNORECASE)


@dataclass(frozen=True)
class Arrival:
    """What one look at the folders brought.

    Attributes:
        findings: About the datasets of these episodes, such as a camera that has moved; each is told once.
        problems: What could not be read; each is told once.
    """

    episodes: Sequence[EpisodeResult] = ()
    findings: Sequence[Finding] = ()
    problems: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "episodes": [episode.to_json() for episode in self.episodes],
            "findings": [finding.to_json() for finding in self.findings],
            "problems": list(self.problems),
        }


def watch(
    sources: Sequence[str], *, store: StorePath = None, should_stop: Callable[[], bool] = lambda: False, **options: Any
) -> Iterator[Arrival]:
    """Go on until `should_stop`. `options` are those of `ingest`."""
    if options.get("sheet") or options.get("rescan"):
        raise RegraspError("--sheet and --rescan are for episodes that exist already. Use them without --watch.")
    watched, told = [_Watched(source) for source in sources], set[str]()
    if any(source.startswith("hf://") for source in sources):
        raise RegraspError("--watch takes folders and s3:// prefixes. Ingest a Hub dataset without it.")

    def is_news(text: str) -> bool:
        is_told = text in told
        told.add(text)
        return not is_told

    while not should_stop():
        added, problems = set[str](), []
        for one in watched:
            try:
                if (folder := one.finished_if_changed()) is not None:
                    result = ingest(folder, store=store, **options)
                    added |= {*result.added}
                    problems += [f"{skipped.episode}: {skipped.reason}" for skipped in result.skipped]
            except SourceError as error:
                if not one.has_existed:
                    raise
                if "no dataset is here" not in str(error):
                    problems.append(str(error))
                    one.retry_at = one.retry_at or time.monotonic() + _RETRY_S  # A drive or a network may come back.
        episodes, findings = [], []
        if added:
            checked = check_store(store, workers=options.get("workers"))
            for part in (part for part in checked.datasets if any(e.id in added for e in part.episodes)):
                episodes += [episode for episode in part.episodes if episode.id in added]
                warnings = (finding for finding in part.findings if finding.severity is not Severity.INFO)
                findings += [
                    f
                    for f in warnings
                    if is_news(f"{part.dataset.location} {f.check} {f.stream} {f.evidence.get('since_id')}")
                ]
        if (problems := list(filter(is_news, problems))) or episodes:
            yield Arrival(episodes, findings, problems)
        else:
            time.sleep(_REMOTE_POLL_S if any("://" in source for source in sources) else _POLL_S)


@dataclass
class _Watched:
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

"""`regrasp ingest --watch`: take recordings as they are finished, and gate each at once."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from regrasp.catalog.lookup import StorePath
from regrasp.gate.result import EpisodeResult
from regrasp.gate.saved import check_store
from regrasp.ingestion.watching import WatchedFolder
from regrasp.model.errors import RegraspError, SourceError
from regrasp.model.finding import Finding, Severity
from regrasp.workflows.ingest import ingest

_POLL_S, _REMOTE_POLL_S, _RETRY_S = 0.5, 10.0, 30.0


@dataclass(frozen=True)
class WatchUpdate:
    """What one look at the folders brought.

    Attributes:
        findings: About the datasets of these episodes, such as a camera that has moved; each is reported once.
        problems: What could not be read; each is reported once.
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


class Watcher:
    """Remembers what it has taken and reported. `options` are those of `ingest`."""

    def __init__(self, sources: Sequence[str], *, store: StorePath = None, **options: Any) -> None:
        if options.get("sheet") or options.get("rescan"):
            raise RegraspError("--sheet and --rescan are for episodes that exist already. Use them without --watch.")
        if any(source.startswith("hf://") for source in sources):
            raise RegraspError("--watch takes folders and s3:// prefixes. Ingest a Hub dataset without it.")
        self._watched, self._reported = [WatchedFolder(source) for source in sources], set[str]()
        self._store, self._options = store, options

    def look(self) -> WatchUpdate:
        """Ingest and gate what has been finished since the last look."""
        added, problems = set[str](), []
        for one in self._watched:
            try:
                if (folder := one.finished_if_changed()) is not None:
                    result = ingest(folder, store=self._store, **self._options)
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
            checked = check_store(self._store, workers=self._options.get("workers"))
            for part in (part for part in checked.datasets if any(e.id in added for e in part.episodes)):
                episodes += [episode for episode in part.episodes if episode.id in added]
                warnings = (finding for finding in part.findings if finding.severity is not Severity.INFO)
                findings += [
                    f
                    for f in warnings
                    if self._is_news(f"{part.dataset.location} {f.check} {f.stream} {f.evidence.get('since_id')}")
                ]
        return WatchUpdate(episodes, findings, list(filter(self._is_news, problems)))

    def _is_news(self, text: str) -> bool:
        is_reported = text in self._reported
        self._reported.add(text)
        return not is_reported


def watch(
    sources: Sequence[str], *, store: StorePath = None, should_stop: Callable[[], bool] = lambda: False, **options: Any
) -> Iterator[WatchUpdate]:
    """Go on until `should_stop`. `options` are those of `ingest`."""
    watcher = Watcher(sources, store=store, **options)
    while not should_stop():
        if (update := watcher.look()).problems or update.episodes:
            yield update
        else:
            time.sleep(_REMOTE_POLL_S if any("://" in source for source in sources) else _POLL_S)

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


def watch(
    sources: Sequence[str], *, store: StorePath = None, should_stop: Callable[[], bool] = lambda: False, **options: Any
) -> Iterator[WatchUpdate]:
    """Go on until `should_stop`. `options` are those of `ingest`."""
    if options.get("sheet") or options.get("rescan"):
        raise RegraspError("--sheet and --rescan are for episodes that exist already. Use them without --watch.")
    watched, reported = [WatchedFolder(source) for source in sources], set[str]()
    if any(source.startswith("hf://") for source in sources):
        raise RegraspError("--watch takes folders and s3:// prefixes. Ingest a Hub dataset without it.")

    def is_news(text: str) -> bool:
        is_reported = text in reported
        reported.add(text)
        return not is_reported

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
            yield WatchUpdate(episodes, findings, problems)
        else:
            time.sleep(_REMOTE_POLL_S if any("://" in source for source in sources) else _POLL_S)

"""The gate's result as one HTML file that needs nothing else."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regrasp.engine.caches import clear_caches
from regrasp.gate.result import CheckResult, DatasetResult, EpisodeResult
from regrasp.model.episode import Episode
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.finding import Finding
from regrasp.model.progress import Progress, no_progress
from regrasp.reports.evidence import Evidence, gather_evidence
from regrasp.reports.pages import refuse_unless_report, write_page

MAX_ILLUSTRATED = 200
MAX_LISTED = 5000
_MOST_FINDINGS_ILLUSTRATED = 6
_TRAITS_WITH_PLOTS = ("uneven_clock", "erratic_channel", "common_spikes", "rare_channel", "camera_lag", "action_lag")

Load = Callable[[str], tuple[str, Episode] | None]


@dataclass(frozen=True)
class _Shown:
    finding: Finding
    evidence: Evidence


def refuse_unwritable(location: str, source: str) -> None:
    """Before the work, so that none is wasted."""
    refuse_unless_report(location)
    if "://" in location:
        if not (location.startswith("s3://") and location.lower().endswith((".html", ".htm"))):
            raise DestinationError(f"{location}: a report goes to a file on this machine, or to s3://BUCKET/KEY.html.")
        return
    path = Path(location).expanduser()
    if path.is_dir():
        raise DestinationError(f"{path}: is a folder. Give the report a file name, such as report.html.")
    root = Path(source).expanduser().resolve()
    if source and any(path.resolve().is_relative_to(root / part) for part in ("data", "meta", "videos")):
        raise DestinationError(
            f"{path}: lies among the source's own files, which are never changed. Choose another place."
        )
    existing = next(folder for folder in path.resolve().parents if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise DestinationError(f"{path}: {existing} is not a folder that you may write to. Choose another place.")


def write_report(result: CheckResult, path: str | os.PathLike[str], *, progress: Progress = no_progress) -> None:
    """Write verdicts, worst first, with the plots or frames that show each finding."""
    refuse_unwritable(os.fspath(path), result.source)
    known = {key: (f"Episode {ref.source_index} of the training set", ref) for key, ref in result.compared.items()}
    known |= {key: (f"Episode {e.label}", e.ref) for e in result.episodes for key in (e.id or "", e.label)}

    def load(key: str) -> tuple[str, Episode] | None:
        with suppress(RegraspError, KeyError):
            return known[key][0], known[key][1].load()
        return None

    flagged = result.flagged()
    cards = []
    try:
        general = [
            (part, [_show_general(finding, part, load) for finding in part.findings]) for part in result.datasets
        ]
        for done, episode in enumerate(flagged[:MAX_ILLUSTRATED]):
            progress("Drawing evidence", done, min(len(flagged), MAX_ILLUSTRATED))
            cards.append((episode, _show(episode.findings, load(episode.label), load)))
    finally:
        clear_caches()
    write_page(
        os.fspath(path),
        "check.html",
        result.source,
        {"anchor": _anchor},
        result=result,
        general=general,
        cards=cards,
        illustrated={episode.label for episode, _ in cards},
        flagged=flagged,
        listed=[*flagged, *(e for e in result.episodes if e.verdict == "pass")][:MAX_LISTED],
        most_listed=MAX_LISTED,
    )


def _show(findings: Sequence[Finding], found: tuple[str, Episode] | None, load: Load) -> list[_Shown]:
    return [
        _Shown(
            finding,
            gather_evidence(finding, found[1], load) if found and number < _MOST_FINDINGS_ILLUSTRATED else Evidence(),
        )
        for number, finding in enumerate(findings)
    ]


def _show_general(finding: Finding, part: DatasetResult, load: Load) -> _Shown:
    """A trait is shown in one episode that has it."""
    readable = [episode for episode in part.episodes if episode.id]
    if "example" in finding.evidence:
        readable = [episode for episode in readable if episode.source_index == finding.evidence["example"]]
    elif finding.check not in _TRAITS_WITH_PLOTS:
        readable = []
    return _show([finding], load(readable[0].label) if readable else None, load)[0]


def _anchor(episode: EpisodeResult) -> str:
    return "episode-" + "".join(c if c.isascii() and c.isalnum() else f"_{ord(c):x}" for c in episode.label)

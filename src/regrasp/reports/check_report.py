"""The gate's result as one HTML file that needs nothing else."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regrasp.engine.caches import clear_caches
from regrasp.gate.result import CheckResult, DatasetResult, EpisodeResult
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.finding import Finding, Severity, Verdict
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import plain_number
from regrasp.reports.check_text import causes_of, headline_of, next_step
from regrasp.reports.evidence import Exhibits, Peer, can_stand_beside, gather_evidence, is_comparison, named_peer
from regrasp.reports.figures import stream_title
from regrasp.reports.pages import refuse_unless_report, write_page

MAX_ILLUSTRATED = 200
MAX_LISTED = 5000
_MOST_FINDINGS_ILLUSTRATED, _MOST_CAUSES = 6, 8
_TRAITS_WITH_PLOTS = ("uneven_clock", "erratic_channel", "common_spikes", "rare_channel", "camera_lag", "action_lag")


@dataclass(frozen=True)
class _Shown:
    finding: Finding
    evidence: Exhibits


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


def write_report(
    result: CheckResult, path: str | os.PathLike[str], *, options: Sequence[str] = (), progress: Progress = no_progress
) -> None:
    """Write verdicts, worst first, with the plots or frames that show each finding.

    `options` are the words of the command line that say how the source was read, for the next command to repeat.
    """
    refuse_unwritable(os.fspath(path), result.source)
    flagged = result.flagged()
    cards = []
    try:
        general = [(part, [_show_general(one, part, result) for one in part.findings]) for part in result.datasets]
        for done, episode in enumerate(flagged[:MAX_ILLUSTRATED]):
            progress("Drawing evidence", done, min(len(flagged), MAX_ILLUSTRATED))
            cards.append((episode, _show(episode.findings, episode, result)))
    finally:
        clear_caches()
    write_page(
        os.fspath(path),
        "check.html",
        result.source,
        {"number": plain_number, "anchor": _anchor, "stream": stream_title},
        result=result,
        headline=headline_of(result),
        causes=[one for one in causes_of(result) if one.grade != Severity.INFO or result.against][:_MOST_CAUSES],
        step=next_step(result, options),
        general=general,
        cards=cards,
        illustrated={episode.label for episode, _ in cards},
        flagged=flagged,
        listed=[*flagged, *(e for e in result.episodes if e.verdict == "pass")][:MAX_LISTED],
        most_listed=MAX_LISTED,
    )


def _show(findings: Sequence[Finding], episode: EpisodeResult | None, result: CheckResult) -> list[_Shown]:
    shown = [_Shown(finding, Exhibits()) for finding in findings]
    with suppress(RegraspError):
        if episode and episode.id:
            loaded = episode.ref.load()
            for number, finding in enumerate(findings[:_MOST_FINDINGS_ILLUSTRATED]):
                shown[number] = _Shown(finding, gather_evidence(finding, loaded, _peer(finding, episode, result)))
    return shown


def _peer(finding: Finding, episode: EpisodeResult, result: CheckResult) -> Peer | None:
    """The episode that it names if that is fit to be shown, or else one of its task that passed without it."""
    key = named_peer(finding)
    with suppress(RegraspError):
        if key and key in result.compared:
            return Peer(f"{result.compared[key].source_index} of the training set", result.compared[key].load())
        everyone = (one for part in result.datasets for one in part.episodes)
        found = next((one for one in everyone if one.id == key and one is not episode), None) if key else None
        if is_comparison(finding) and not (found and can_stand_beside(finding, found.verdict)):
            others = (one for part in result.datasets for one in part.episodes if one is not episode)
            found = next((one for one in others if _is_usual(one, episode, finding)), found)
        if found:
            return Peer(found.label, found.ref.load())
    return None


def _is_usual(other: EpisodeResult, episode: EpisodeResult, finding: Finding) -> bool:
    if "against" in finding.evidence:  # What is usual then is the training set, and no other rollout.
        return False
    is_alike = (other.dataset, other.task, other.verdict) == (episode.dataset, episode.task, Verdict.PASS)
    return is_alike and all(one.check != finding.check for one in other.findings)


def _show_general(finding: Finding, part: DatasetResult, result: CheckResult) -> _Shown:
    """A trait is shown in one episode that has it."""
    readable = [episode for episode in part.episodes if episode.id]
    if "example" in finding.evidence:
        readable = [episode for episode in readable if episode.source_index == finding.evidence["example"]]
    elif finding.check not in _TRAITS_WITH_PLOTS:
        readable = []
    return _show([finding], readable[0] if readable else None, result)[0]


def _anchor(episode: EpisodeResult) -> str:
    return "episode-" + "".join(c if c.isascii() and c.isalnum() else f"_{ord(c):x}" for c in episode.label)

"""An episode's findings, and the evidence for each: its plots and frames, beside a usual episode's."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity
from regrasp.reports.evidence import Peer, can_stand_beside, gather_evidence, is_comparison, named_peer
from regrasp.reports.pages import render_page
from regrasp.reports.telling_moment import telling_moment
from regrasp.review.index import Index, ListedEpisode, UnknownEpisodeError
from regrasp.review.session import ReviewSession
from regrasp.review.tables import literal
from regrasp.store import annotations
from regrasp.store.annotations import GATE, Label


@dataclass(frozen=True)
class ComparedEpisode:
    """`is_named` by the finding, such as the original of a copy. Otherwise it is a usual one that passed."""

    id: str
    title: str
    is_named: bool


def findings_in(gate: Iterable[Label]) -> list[Finding]:
    """The worst first."""
    found = (
        Finding.from_json({**label.values, "start_s": label.start_s, "end_s": label.end_s})
        for label in gate
        if "check" in label.values
    )
    return sorted(found, key=lambda finding: -Severity(finding.severity).rank)


def compared_episode(session: ReviewSession, name: str, number: int) -> ComparedEpisode | None:
    """`None` if the finding is no comparison, or no other episode is fit to be compared with."""
    with session.reading() as index:
        own, finding = _finding(index, name, number)
        named = None
        with suppress(UnknownEpisodeError):  # It may have been purged.
            if (key := named_peer(finding)) and (other := index.episode(key)).id != own.id:
                named = ComparedEpisode(other.id, other.title, is_named=True)
                if can_stand_beside(finding, other.facts.get("verdict")):
                    return named
        if not is_comparison(finding):
            return None
        alike = (f"coalesce({key}, '') = {literal(own.facts.get(key, ''))}" for key in ("task", "embodiment"))
        usual = index.episodes(
            f"""WHERE {" AND ".join(alike)} AND verdict = 'pass' AND id <> {literal(own.id)}
                AND id NOT IN (SELECT episode FROM findings WHERE check_name = {literal(finding.check)})
            ORDER BY source_path <> {literal(own.facts["source_path"])}, outcome IN ('failure', 'partial') IS TRUE,
                abs(duration_s - median(duration_s) OVER ()), id LIMIT 1""",
            "findings",
        )
        return ComparedEpisode(usual[0].id, usual[0].title, is_named=False) if usual else named


def evidence_page(session: ReviewSession, name: str, number: int) -> str:
    """What the report of `check` shows for this finding."""
    with session.reading() as index:
        own, finding = _finding(index, name, number)
    evidence, failure = None, None
    try:
        evidence = gather_evidence(finding, session.ref(own.id).load(), _peer(session, name, number))
    except RegraspError as error:
        failure = str(error)
    return render_page("evidence.html", own.facts["source_path"], finding=finding, evidence=evidence, failure=failure)


def moment_of(session: ReviewSession, name: str, number: int) -> float:
    """Where to open the episode for this finding, in seconds."""
    with session.reading() as index:
        own, finding = _finding(index, name, number)
    with suppress(RegraspError):  # The page says why an episode cannot be read.
        peer = _peer(session, name, number)
        return telling_moment(finding, session.ref(own.id).load(), peer.episode if peer else None)
    return finding.start_s or 0.0


def _peer(session: ReviewSession, name: str, number: int) -> Peer | None:
    with suppress(RegraspError):
        if other := compared_episode(session, name, number):
            return Peer(other.title, session.ref(other.id).load())
    return None


def _finding(index: Index, name: str, number: int) -> tuple[ListedEpisode, Finding]:
    own = index.episode(name)
    findings = findings_in(annotations.read_set(index.snapshot, GATE, episodes=[own.id]).get(own.id, []))
    if not 0 <= number < len(findings):
        raise UnknownEpisodeError(f"{own.title} has {len(findings)} findings now. Load its page again.")
    return own, findings[number]

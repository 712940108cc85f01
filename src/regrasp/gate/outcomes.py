"""Sending to review the attempts of a policy whose outcome nobody has stated."""

from dataclasses import replace

from regrasp.catalog.episode_table import EpisodeTable, under_a_policy
from regrasp.gate.result import EpisodeResult, worst_first
from regrasp.model.finding import Finding, Severity, verdict_of
from regrasp.store.store import Snapshot

_UNKNOWN = Finding(
    "unknown_outcome",
    Severity.WARNING,
    "a policy made this attempt, and nothing says whether it succeeded",
    remedy="Label it with `regrasp label add outcome=success -e EPISODE`, or failure, and check again.",
)


def find_unknown_outcomes(snapshot: Snapshot) -> set[str]:
    table = EpisodeTable.read(snapshot, "outcome IS NULL AND regime NOT IN ('teleop', 'play')")
    return set(table.ids_at(under_a_policy(table) & ~table.equals("correction_only", "true")))


def with_unknown_outcome(episode: EpisodeResult) -> EpisodeResult:
    findings = worst_first([*episode.findings, _UNKNOWN])
    return replace(episode, findings=findings, verdict=verdict_of(findings))

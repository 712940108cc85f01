"""Sending to review the attempts of a policy whose outcome nobody has stated."""

from collections.abc import Set
from dataclasses import replace
from typing import cast

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.gate.result import CheckResult, EpisodeResult
from regrasp.model.finding import Finding, Severity, verdict_of
from regrasp.recovery.rounds import under_a_policy
from regrasp.store.episodes import StoredEpisode
from regrasp.store.store import Snapshot

_UNKNOWN = Finding(
    "unknown_outcome",
    Severity.WARNING,
    "a policy made this attempt, and nothing says whether it succeeded",
    remedy="Label it with `regrasp label add outcome=success -e EPISODE`, or failure, and check again.",
)


def find_unknown_outcomes(snapshot: Snapshot) -> set[str]:
    facts = EpisodeTable.read(snapshot, "outcome IS NULL AND regime NOT IN ('teleop', 'play')")
    return set(facts.ids_at(under_a_policy(facts) & ~facts.equals("correction_only", "true")))


def with_unknown_outcomes(result: CheckResult, unknown: Set[str]) -> CheckResult:
    def judged(episode: EpisodeResult) -> EpisodeResult:
        if cast(StoredEpisode, episode.ref).id not in unknown:
            return episode
        findings = sorted([*episode.findings, _UNKNOWN], key=lambda finding: -finding.severity.rank)
        return replace(episode, findings=findings, verdict=verdict_of(findings))

    parts = [replace(part, episodes=[*map(judged, part.episodes)]) for part in result.datasets]
    return replace(result, datasets=parts)

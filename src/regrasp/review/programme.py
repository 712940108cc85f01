"""The programme as a whole: the gate's results, how reviewing goes, and releases with their lineage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.catalog.purposes import PURPOSES, REASONS
from regrasp.catalog.runs import RunSummary, summary_of
from regrasp.model.finding import plain_json
from regrasp.recovery.estimates import share
from regrasp.review.filters import DISPUTES
from regrasp.review.index import SPOT_CHECK, Index
from regrasp.review.jobs import BackgroundJob
from regrasp.review.session import ReviewSession
from regrasp.store import annotations
from regrasp.store.details import ListedRelease
from regrasp.store.opinions import JUDGED
from regrasp.store.records import Record, read_record, read_summaries
from regrasp.store.vocabulary import read_vocabulary
from regrasp.workflows.trace import trace

Tally = list[dict[str, str | int | None]]
"""The rows of a query that counts episodes."""


@dataclass(frozen=True)
class SessionSummary:
    """`vocabulary` has the meaning of each term in use, by key. `namesakes` tells apart sources that end alike."""

    store: str
    commit: int
    episodes: int
    unchecked: int
    vocabulary: dict[str, dict[str, str]]
    namesakes: dict[str, str]
    reviewer: str
    has_token: bool


def describe_session(session: ReviewSession, reviewer: str, *, has_token: bool) -> SessionSummary:
    with session.reading() as index:
        vocabulary = read_vocabulary(index.snapshot)
        [counts] = index.ask("SELECT count(*) AS episodes, count(*) - count(gate_verdict) AS unchecked FROM episodes")
        terms = {
            key: {term: vocabulary.terms[key][term].meaning for term in vocabulary.in_use(key)}
            for key in vocabulary.terms
        }
        return SessionSummary(
            index.snapshot.location,
            index.commit,
            **counts,
            vocabulary=terms,
            namesakes=index.namesakes(),
            reviewer=reviewer,
            has_token=has_token,
        )


@dataclass(frozen=True)
class MissRate:
    """The share of the spot-checked episodes that a person rejected, with its 95% interval."""

    value: float | None
    interval: tuple[float, float] | None
    episodes: int
    rejected: int


@dataclass(frozen=True)
class DatasetFinding:
    dataset: str
    check: str
    severity: str
    message: str
    remedy: str | None


@dataclass(frozen=True)
class GateOverview:
    checked: str | None
    verdicts: Tally
    checks: Tally
    findings: list[DatasetFinding]
    missed: MissRate
    reviewers: Tally


def gate_results(session: ReviewSession) -> GateOverview:
    with session.reading() as index:
        gate = index.snapshot.document(annotations.KIND, annotations.GATE)
        sampled = index.ask(
            f"""SELECT (verdict = 'reject')::INT AS missed FROM episodes WHERE verdict IN ('pass', 'reject')
            AND id IN (SELECT episode FROM opinions WHERE {SPOT_CHECK} IS NOT NULL AND verdict IS NOT NULL)""",
            "opinions",
        )
        misses = [row["missed"] for row in sampled]
        missed = share(misses, [1] * len(misses))
        return GateOverview(
            checked=index.time_of(gate["commit"]) if gate else None,
            verdicts=index.ask("SELECT gate_verdict, verdict, count(*) AS episodes FROM episodes GROUP BY ALL"),
            checks=_checks(index),
            findings=[
                DatasetFinding(one["dataset"], one["check"], one["severity"], one["message"], one.get("remedy"))
                for one in (gate["document"].get("details", {}).get("findings", []) if gate else [])
            ],
            missed=MissRate(missed.value, missed.interval, missed.episodes, rejected=sum(misses)),
            reviewers=index.ask(
                f"""SELECT min(reviewer) AS reviewer, count(coalesce({", ".join(JUDGED)})) AS episodes,
                        count(*) FILTER (verdict = 'pass') AS accepted,
                        count(*) FILTER (verdict = 'reject') AS rejected,
                        count(*) FILTER (episode IN (SELECT episode FROM ({DISPUTES}))) AS disputed
                    FROM opinions GROUP BY set_name ORDER BY episodes DESC"""
            ),
        )


def _checks(index: Index) -> Tally:
    return index.ask(
        """SELECT check_name AS "check", min(severity) AS severity, count(*) AS episodes,
            count(*) FILTER (verdict = 'pass') AS accepted, count(*) FILTER (verdict = 'reject') AS rejected
        FROM (SELECT episode, check_name, min(severity) AS severity FROM findings WHERE severity <> 'info' GROUP BY ALL)
        JOIN (SELECT id, verdict FROM episodes) ON id = episode GROUP BY ALL ORDER BY episodes DESC, "check" """,
        "findings",
    )


class ShownRelease(ListedRelease):
    """`annotations` has the version of each set that it pins."""

    time: str
    annotations: Mapping[str, int]


class ShownRun(RunSummary):
    rollouts: int


@dataclass(frozen=True)
class ReleaseOverview:
    """The newest release first, and every run with the number of rollouts that cite it."""

    releases: list[ShownRelease]
    runs: list[ShownRun]
    splits: Sequence[str]
    purposes: Mapping[str, str]
    reasons: Mapping[str, str]
    exports: Mapping[str, BackgroundJob]


def list_releases(session: ReviewSession) -> ReleaseOverview:
    with session.reading() as index:
        releases, runs = (read_summaries(index.snapshot, kind).values() for kind in ("release", "run"))
        rollouts = {
            row["policy"]: row["n"] for row in index.ask("SELECT policy, count(*) AS n FROM episodes GROUP BY 1")
        }
        return ReleaseOverview(
            releases=[_shown(release, index) for release in reversed(releases)],
            runs=[{**summary_of(run), "rollouts": rollouts.get(run.name, 0)} for run in runs],
            splits=index.snapshot.names("split"),
            purposes={name: purpose.meaning for name, purpose in PURPOSES.items()},
            reasons=REASONS,
            exports=dict(session.exports),
        )


def _shown(release: Record, index: Index) -> ShownRelease:
    return {
        "name": release.name,
        "commit": release.commit,
        "time": index.time_of(release.commit),
        "annotations": release.annotations,
        **release.details,
    }


def release_lineage(session: ReviewSession, name: str) -> object:
    """What `regrasp trace` gives, without the list of episodes."""
    with session.reading() as index:
        read_record(index.snapshot, "release", name)  # Or a name could be taken for a checkpoint's path.
    traced = plain_json(trace(name, store=session.store.location))
    return {**traced, "episodes": len(traced["episodes"])}

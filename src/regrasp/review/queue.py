"""Each reviewer's queue: the most doubtful episodes first, with a sample of passed ones among them."""

import math
import time
from dataclasses import dataclass

from regrasp.review.browse import selected
from regrasp.review.filters import DISPUTES
from regrasp.review.index import ANSWERED, Index
from regrasp.review.payloads import EpisodeQuery
from regrasp.review.session import ReviewSession
from regrasp.review.tables import literal
from regrasp.store.opinions import JUDGED, own_set

ASSIGNED_TO = "assigned_to"
REASONS = ("assigned", "disputed", "model", "gate", "unchecked", "spot_check")
SPOT_CHECK_EVERY = 5
_FEWEST_SAMPLED = 3
_PRESENT_FOR_S = 300


@dataclass(frozen=True)
class QueuedEpisode:
    id: str
    reason: str


@dataclass(frozen=True)
class ReviewQueue:
    """`decided` counts this reviewer's episodes, and `others` the people who are reviewing too."""

    total: int
    reasons: dict[str, int]
    decided: int
    others: int
    episodes: list[QueuedEpisode]


def read_queue(session: ReviewSession, reviewer: str, selection: EpisodeQuery, limit: int) -> ReviewQueue:
    """Those who review at the same time are each dealt a share first, so that they meet only at the end."""
    own = own_set(reviewer)
    with selected(session, selection) as found:
        index = found.index
        now = time.monotonic()
        session.last_active_s |= {own: now} if limit else {}  # Asking only for the count is not reviewing.
        present = sorted({own, *(name for name, at_s in session.last_active_s.items() if now - at_s < _PRESENT_FOR_S)})
        is_dealt = f"(reason = 'assigned' OR hash(id) % {len(present)} = {present.index(own)})"
        index.need("episodes", "findings", "opinions")
        waiting = _waiting(index, reviewer, found.condition, session.sample_share)
        index.tables.connection.execute(f"CREATE OR REPLACE TABLE waiting AS {waiting}")
        flagged, sampled = (
            index.ask(f"SELECT id, reason FROM waiting WHERE {kind} ORDER BY NOT {is_dealt}, {order} LIMIT {limit}")
            for kind, order in (
                ("reason <> 'spot_check'", "doubt DESC, source_path, dataset, source_index"),
                ("reason = 'spot_check'", "id"),  # By chance alone, so that a part of the sample is fair too.
            )
        )
        counts = {row["reason"]: row["n"] for row in index.ask("SELECT reason, count(*) AS n FROM waiting GROUP BY 1")}
        [done] = index.ask(
            f"SELECT count(coalesce(verdict, outcome)) AS n FROM opinions WHERE set_name = {literal(own)}"
        )
    episodes: list[QueuedEpisode] = []
    while (flagged or sampled) and len(episodes) < limit:
        is_due = (done["n"] + len(episodes) + 1) % SPOT_CHECK_EVERY == 0
        episodes.append(QueuedEpisode(**(sampled if sampled and (is_due or not flagged) else flagged).pop(0)))
    reasons = {reason: counts.get(reason, 0) for reason in REASONS}
    return ReviewQueue(sum(counts.values()), reasons, done["n"], len(present) - 1, episodes)


def _waiting(index: Index, reviewer: str, condition: str, share: float) -> str:
    """Each waiting episode with its `reason` and its `doubt`, which orders the queue.

    One that is assigned is in no one else's queue. A dispute waits for each reviewer who has not spoken on it, a
    model's request for anyone's verdict or outcome, and a warning for a verdict or the outcome that was all it lacked.
    Doubt adds the worst warning's harm, 1 if that would ruin training or a model asked, and how near a model's
    `success_probability` is to a half.
    """
    columns, own = index.columns(), literal(own_set(reviewer))
    assigned, asked, chance = (
        f"{key}::VARCHAR" if key in columns else "NULL::VARCHAR"
        for key in (ASSIGNED_TO, "review_reason", "success_probability")
    )
    [passed] = index.ask("SELECT count(*) AS n FROM episodes WHERE gate_verdict = 'pass'")
    size = max(math.ceil(share * passed["n"]), _FEWEST_SAMPLED) if share else 0
    # An ID is a hash, so the lowest are a fair sample, and one that hardly changes as the store grows.
    sample = f"SELECT id FROM episodes WHERE gate_verdict = 'pass' ORDER BY id LIMIT {size}"
    [last] = index.ask(f"SELECT max(id) AS id FROM ({sample})")
    return f"""WITH warned AS (
            SELECT episode, max(coalesce((evidence ->> 'harm')::DOUBLE, 0)
                    + ((evidence ->> 'ruins_training') IS NOT NULL)::INT) + count(DISTINCT check_name) / 1000 AS harm,
                bool_and(check_name = 'unknown_outcome') AS lacks_only_outcome
            FROM findings WHERE severity = 'warning' GROUP BY episode),
        reviewed AS (
            SELECT episode, count(verdict) > 0 AS has_verdict, list({ANSWERED}) AS answers,
                bool_or(set_name = {own} AND verdict IS NOT NULL) AS has_own_verdict
            FROM opinions GROUP BY episode),
        undecided AS (
            SELECT episode FROM ({DISPUTES}) LEFT JOIN (FROM opinions WHERE set_name = {own}) USING (episode)
            WHERE verdict IS DISTINCT FROM 'review'
                AND CASE value {" ".join(f"WHEN '{key}' THEN {key}" for key in JUDGED)} END IS NULL),
        candidates AS (
            SELECT id, source_path, dataset, source_index, duration_s, verdict, gate_verdict, outcome,
                {assigned} AS assigned, {asked} AS asked, try_cast({chance} AS DOUBLE) AS chance,
                id <= {literal(last["id"] or "")} AS is_sampled, id IN (FROM undecided) AS is_disputed
            FROM episodes WHERE {condition})
        FROM (SELECT id, source_path, dataset, source_index,
            CASE WHEN is_disputed AND lower(assigned) IS DISTINCT FROM lower({literal(reviewer)}) THEN 'disputed'
                WHEN has_own_verdict AND NOT is_disputed THEN NULL
                WHEN lower(assigned) = lower({literal(reviewer)}) THEN 'assigned'
                WHEN assigned IS NOT NULL OR verdict = 'reject' THEN NULL
                WHEN asked IS NOT NULL AND NOT coalesce(list_contains(answers, asked), false) THEN 'model'
                WHEN verdict = 'review' AND (has_verdict OR lacks_only_outcome IS NOT true OR outcome IS NULL)
                    THEN 'gate'
                WHEN verdict IS NULL THEN 'unchecked'
                WHEN gate_verdict = 'pass' AND has_verdict IS NOT true AND is_sampled THEN 'spot_check'
            END AS reason,
            CASE reason WHEN 'assigned' THEN 100 WHEN 'disputed' THEN 50 WHEN 'model' THEN 1 WHEN 'unchecked' THEN -1
                ELSE 0 END
                + coalesce(1 + harm, 0)
                + coalesce(1 - abs(2 * chance - 1), 0) AS doubt
            FROM (FROM candidates
                WHERE verdict IS DISTINCT FROM 'pass' OR is_sampled OR is_disputed OR coalesce(assigned, asked) > '')
            LEFT JOIN warned ON warned.episode = id LEFT JOIN reviewed ON reviewed.episode = id)
        WHERE reason IS NOT NULL"""

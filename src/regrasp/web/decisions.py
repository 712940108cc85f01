"""Routes for the queue and for what people decide. Each answers only once its commit is durable."""

from typing import Annotated

from fastapi import APIRouter, Query

from regrasp.review import decisions
from regrasp.review.payloads import Decision, RankingRequest, UndoRequest
from regrasp.review.queue import ReviewQueue, read_queue
from regrasp.review.undo import undo
from regrasp.web.dependencies import ListQuery, Reviewer, Session

router = APIRouter(tags=["decisions"])


@router.get("/queue")
def show_queue(
    session: Session, reviewer: Reviewer, selection: ListQuery, limit: Annotated[int, Query(ge=0, le=5000)] = 20
) -> ReviewQueue:
    """What awaits this reviewer, the most doubtful first."""
    return read_queue(session, reviewer, selection, limit)


@router.post("/decisions")
def decide(session: Session, reviewer: Reviewer, body: Decision) -> decisions.SavedDecision:
    return decisions.decide(session, reviewer, body)


@router.post("/rankings")
def rank(session: Session, reviewer: Reviewer, body: RankingRequest) -> decisions.SavedDecision:
    return decisions.rank(session, reviewer, body)


@router.post("/undo")
def undo_decision(session: Session, reviewer: Reviewer, body: UndoRequest) -> decisions.SavedDecision:
    """Take back one of this reviewer's own commits. What others have said since stays."""
    return undo(session, reviewer, body.commit, body.episode)

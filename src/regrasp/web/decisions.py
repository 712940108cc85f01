"""Routes for the queue and for what people decide. Each answers only once its commit is durable."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from regrasp.review import decisions
from regrasp.review.queue import read_queue
from regrasp.review.undo import undo
from regrasp.web.given import Body, Chosen, Reviewer, TheSelection, TheSession

router = APIRouter(tags=["decisions"])

Values = Annotated[dict[str, str | bool | int | float | None], Field(max_length=50)]


class Span(Body):
    """Seconds from the episode's start; the end is exclusive. `trim: true` keeps only this span."""

    start_s: float
    end_s: float
    values: Values


class Decision(Body):
    """Labels for some episodes, or for all that a selection gives. `null` takes a label back."""

    episodes: Annotated[list[str], Field(max_length=decisions.MOST_EPISODES)] | Chosen
    values: Values = Field(default={})
    spans: list[Span] = Field(default=[], max_length=100)
    inputs: list[str] = Field(default=[], max_length=20)
    message: str = ""
    spot_check: bool = False
    count: int | None = Field(default=None, description="Refuse it unless it covers this many episodes.")


class Ranking(Body):
    first: str
    second: str
    better: Literal["first", "second", "tie"]


class Undo(Body):
    commit: int


class Saved(Body):
    """`commit` is null if all was already so. `disagreements` has other reviewers' differing values."""

    commit: int | None
    versions: dict[str, int]
    episodes: int
    disagreements: list[dict[str, str]]


@router.get("/queue")
def show_queue(
    desk: TheSession, reviewer: Reviewer, selection: TheSelection, limit: Annotated[int, Query(ge=0, le=5000)] = 20
) -> dict[str, Any]:
    """What awaits this reviewer, the most doubtful first."""
    return read_queue(desk, reviewer, selection, limit)


@router.post("/decisions")
def decide(desk: TheSession, reviewer: Reviewer, body: Decision) -> Saved:
    spans = [decisions.Span(span.start_s, span.end_s, span.values) for span in body.spans]
    decision = decisions.Decision(body.values, spans, body.inputs, body.message, body.spot_check, body.count)
    episodes = body.episodes.selection() if isinstance(body.episodes, Chosen) else body.episodes
    return Saved(**decisions.decide(desk, reviewer, episodes, decision))


@router.post("/rankings")
def rank(desk: TheSession, reviewer: Reviewer, body: Ranking) -> Saved:
    return Saved(**decisions.rank(desk, reviewer, body.first, body.second, body.better))


@router.post("/undo")
def undo_decision(desk: TheSession, reviewer: Reviewer, body: Undo) -> Saved:
    """Take back one of this reviewer's own commits. What others have said since stays."""
    return Saved(**undo(desk, reviewer, body.commit))

"""Routes for labelling and searching by example."""

from fastapi import APIRouter

from regrasp.review import examples
from regrasp.review.jobs import BackgroundJob
from regrasp.web.dependencies import Reviewer, Session

router = APIRouter(tags=["examples"])


@router.get("/examples")
def show_examples(session: Session) -> list[examples.ExamplesOfTask]:
    """For each task, how accurate its proposals are, and which episodes to open."""
    return examples.describe_tasks(session)


@router.post("/episodes/{episode}/proposals")
def propose(session: Session, reviewer: Reviewer, episode: str, body: examples.ProposalForm) -> BackgroundJob:
    """Start `regrasp annotate` on this episode's task, which carries its examples to the rest."""
    return examples.start_proposing(session, reviewer, episode, body)


@router.post("/search")
def search(session: Session, reviewer: Reviewer, body: examples.SearchForm) -> BackgroundJob:
    """Start `regrasp search`."""
    return examples.start_search(session, reviewer, body)

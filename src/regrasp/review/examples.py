"""The pages that label and search by example. The work is that of `regrasp annotate` and `regrasp search`."""

from dataclasses import dataclass

from pydantic import Field

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.model.finding import plain_json
from regrasp.model.progress import Progress
from regrasp.proposals.evidence import Evidence
from regrasp.proposals.proposing import TaskProposals, summarise
from regrasp.recovery.phasing import tasks_of
from regrasp.review.jobs import BackgroundJob
from regrasp.review.payloads import Payload
from regrasp.review.session import ReviewSession
from regrasp.review.tables import literal
from regrasp.workflows.annotate import annotate

_MOST_TASKS, _MOST_ASKED, _MOST_MOMENTS = 50, 6, 24


class ProposalForm(Payload):
    """`accept` has episodes whose proposed phases are right, and `groups` a name for each of some groups."""

    pictures: bool | None = None
    outcomes: bool | None = None
    accept: list[str] = Field(default=[], max_length=100)
    groups: dict[str, str] = Field(default={}, max_length=100)


class SearchForm(Payload):
    """Marks are `EPISODE@SECONDS`. With `tasks`, the pictures are checked against the task sentences instead."""

    sentence: str = Field(default="", max_length=500)
    yes: list[str] = Field(default=[])
    no: list[str] = Field(default=[])
    save: str | None = None
    tasks: bool = False


@dataclass(frozen=True)
class AskedEpisode:
    """`proposed` is the outcome, if that is what is asked."""

    id: str
    name: str
    why: str
    time_s: float
    proposed: str | None


@dataclass(frozen=True)
class ExamplesOfTask:
    proposals: TaskProposals
    advice: dict[str, str]
    asked: dict[str, list[AskedEpisode]]


def describe_tasks(session: ReviewSession) -> list[ExamplesOfTask]:
    """Those with examples first, and then the largest."""
    with session.reading() as index:
        snapshot = index.snapshot
        table = EpisodeTable.read(snapshot)
        evidence, tasks = Evidence(snapshot, table, table.ids), [x for x in tasks_of(snapshot, table) if not x.is_play]
        tasks.sort(key=lambda task: (evidence.marks.keys().isdisjoint(task.ids), -len(task.ids)))
        return [_described(summarise(snapshot, evidence, task), evidence) for task in tasks[:_MOST_TASKS]]


def _described(task: TaskProposals, evidence: Evidence) -> ExamplesOfTask:
    advice, asked = {}, {}
    for subject, found in (("phase", task.phases), ("outcome", task.outcomes)):
        if found is not None:
            advice[subject], moment = found.advice, "phase_doubt_s" if subject == "phase" else "failure_s"
            asked[subject] = [
                AskedEpisode(
                    one,
                    evidence.name(one),
                    whole[f"{subject}_check"],
                    whole.get(moment, 0),
                    whole.get("proposed_outcome"),
                )
                for one in [*found.doubtful, *found.sample][:_MOST_ASKED]
                for whole in [evidence.whole(one)]
            ]
    return ExamplesOfTask(task, advice, asked)


def start_proposing(session: ReviewSession, reviewer: str, episode: str, form: ProposalForm) -> BackgroundJob:
    with session.reading() as index:
        where = f"id = {literal(index.episode(episode).id)}"

    def work(progress: Progress) -> dict[str, list[str]]:
        found = annotate(
            where=where,
            accept=form.accept,
            pictures=form.pictures,
            outcomes=form.outcomes,
            group_names=form.groups,
            author=reviewer,
            **session.verb_keywords(progress),
        )
        notes = [note for task in found.proposals for note in task.notes]
        return {"notes": notes if found.proposals else ["No episode of this task is marked yet. Mark one's phases."]}

    return session.jobs.start(f"annotate {where}", work, join=False)


def start_search(session: ReviewSession, reviewer: str, form: SearchForm) -> BackgroundJob:
    def work(progress: Progress) -> object:
        from regrasp.workflows.search import check_tasks, search

        if form.tasks:
            return plain_json(check_tasks(**session.verb_keywords(progress)))
        found = search(
            form.sentence,
            yes=form.yes,
            no=form.no,
            top=_MOST_MOMENTS,
            save=form.save,
            author=reviewer,
            **session.verb_keywords(progress),
        )
        return plain_json(found)

    return session.jobs.start("search", work, join=False)

"""The commands that a page can start. Each is the function that the command line calls."""

from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Literal

from regrasp.gate.saved import check_store
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.reports.check_report import write_report
from regrasp.review.jobs import BackgroundJob
from regrasp.review.payloads import EpisodeQuery, ReleaseForm
from regrasp.review.releasing import release_condition
from regrasp.review.session import ReviewSession
from regrasp.review.tables import literal
from regrasp.store.records import read_record
from regrasp.workflows.annotate import annotate
from regrasp.workflows.audit import audit
from regrasp.workflows.export import export
from regrasp.workflows.interventions import interventions
from regrasp.workflows.release import create_release

Report = Literal["gate", "audit", "takeovers"]
_OTHER_RELEASE = "Change the choices above, or filter the list of episodes and press Release there."


def start_gate(session: ReviewSession) -> BackgroundJob:
    def work(progress: Progress) -> dict[str, int]:
        counts = check_store(session.store.location, workers=session.workers, progress=progress).counts
        return {verdict.value: count for verdict, count in counts.items()}

    return session.jobs.start("check", work)


def start_report(session: ReviewSession, kind: Report) -> BackgroundJob:
    """Its result has the `commit` that it shows. It is drawn again only once the store has changed."""
    with session.reading() as index:
        commit = index.commit

    def work(progress: Progress) -> dict[str, int]:
        found = {"commit": commit}
        report_file(session, kind, commit, lambda path: found.update(_draw(session, kind, path, progress)))
        return found

    is_kept = session.scratch.has((kind, commit), ".html")
    return session.jobs.start(f"{kind} report at commit {commit}", work, repeat=not is_kept)


def report_file(
    session: ReviewSession, kind: Report, commit: int, make: Callable[[Path], object] | None = None
) -> Path:
    def refuse(path: Path) -> None:
        raise RegraspError(f"the {kind} report of commit {commit} is not drawn. Open its page again.")

    return session.scratch.file((kind, commit), ".html", make or refuse)


def _draw(session: ReviewSession, kind: Report, path: Path, progress: Progress) -> dict[str, int]:
    location = session.store.location
    if kind == "takeovers":
        return {"policies": len(interventions(report=path, **session.verb_keywords(progress))["policies"])}
    if kind == "audit":
        audit(location, report=path, workers=session.workers, progress=progress)
    else:
        write_report(check_store(location, workers=session.workers, progress=progress), path, progress=progress)
    return {}


def start_naming(session: ReviewSession, episode: str, names: Mapping[int, str]) -> BackgroundJob:
    """Find the phases of an episode's task, and give some their names in all its episodes."""
    with session.reading() as index:
        where = f"id = {literal(index.episode(episode).id)}"

    def work(progress: Progress) -> dict[str, int]:
        found = annotate(where=where, phase_names=names, **session.verb_keywords(progress))
        return {"episodes": found.episodes}

    return session.jobs.start(f"annotate {where} {dict(names)}", work)


def start_release(session: ReviewSession, reviewer: str, form: ReleaseForm) -> BackgroundJob:
    """One that could not be exported is refused, because the app has no other use for it and its name would be gone."""
    where = release_condition(session, form)

    def work(progress: Progress) -> object:
        options = form.model_dump(exclude={*EpisodeQuery.model_fields})
        made = create_release(
            where=where, approved_by=reviewer, one_dataset=True, **session.verb_keywords(progress), **options
        )
        return {"name": made.name, **made.details}

    return session.jobs.start(f"release {form.name}", work, join=False, remedy=_OTHER_RELEASE)


def start_export(session: ReviewSession, name: str, to: str, folder: Path) -> BackgroundJob:
    """Into a new folder under `folder`, which the person who started the app chose."""
    with session.reading() as index:
        stem = f"{read_record(index.snapshot, 'release', name).name}-{to}"
    destination = next(path for n in count(1) if not (path := folder / (f"{stem}-{n}" if n > 1 else stem)).exists())
    session.exports[name] = job = session.jobs.start(
        f"export {name} as {to}",
        lambda progress: export(name, destination, to=to, **session.verb_keywords(progress)).to_json(),
    )
    return job

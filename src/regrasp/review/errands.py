"""The commands that a page can start. Each is the function that the command line calls."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from regrasp.gate.saved import check_store
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.reports.check_report import write_report
from regrasp.review.desk import ReviewSession
from regrasp.review.filters import Filter, condition_of, tables_for
from regrasp.review.jobs import Job
from regrasp.review.tables import literal
from regrasp.store.records import read_record
from regrasp.workflows.annotate import annotate
from regrasp.workflows.audit import audit
from regrasp.workflows.export import export
from regrasp.workflows.interventions import interventions
from regrasp.workflows.release import create_release

Report = Literal["gate", "audit", "takeovers"]


def start_gate(desk: ReviewSession) -> Job:
    def work(progress: Progress) -> dict[str, Any]:
        counts = check_store(desk.store.location, workers=desk.workers, progress=progress).counts
        return {verdict.value: count for verdict, count in counts.items()}

    return desk.jobs.start("check", work)


def start_report(desk: ReviewSession, kind: Report) -> Job:
    """Its result has the `commit` that it shows. It is drawn again only once the store has changed."""
    with desk.reading() as index:
        commit = index.commit

    def work(progress: Progress) -> dict[str, Any]:
        found: dict[str, Any] = {"commit": commit}
        report_file(desk, kind, commit, lambda path: found.update(_draw(desk, kind, path, progress)))
        return found

    is_kept = desk.scratch.has((kind, commit), ".html")
    return desk.jobs.start(f"{kind} report at commit {commit}", work, repeat=not is_kept)


def report_file(desk: ReviewSession, kind: Report, commit: int, make: Callable[[Path], object] | None = None) -> Path:
    def refuse(path: Path) -> None:
        raise RegraspError(f"the {kind} report of commit {commit} is not drawn. Open its page again.")

    return desk.scratch.file((kind, commit), ".html", make or refuse)


def _draw(desk: ReviewSession, kind: Report, path: Path, progress: Progress) -> dict[str, Any]:
    location = desk.store.location
    if kind == "takeovers":
        return {"policies": len(interventions(report=path, **_usual(desk, progress))["policies"])}
    if kind == "audit":
        audit(location, report=path, workers=desk.workers, progress=progress)
    else:
        write_report(check_store(location, workers=desk.workers, progress=progress), path, progress=progress)
    return {}


def start_naming(desk: ReviewSession, episode: str, names: Mapping[int, str]) -> Job:
    """Find the phases of an episode's task, and give some their names in all its episodes."""
    with desk.reading() as index:
        where = f"id = {literal(index.episode(episode)['id'])}"

    def work(progress: Progress) -> dict[str, Any]:
        found = annotate(where=where, phase_names=names, **_usual(desk, progress))
        return {"episodes": found.episodes}

    return desk.jobs.start(f"annotate {where} {dict(names)}", work)


def start_release(desk: ReviewSession, reviewer: str, name: str, filters: Sequence[str], **options: Any) -> Job:
    parsed = [*map(Filter.parse, filters)]
    if set(tables_for([one.key for one in parsed])) - {"findings"}:
        raise RegraspError(
            "a release is chosen by context, labels of whole episodes and findings. Drop the other filters."
        )
    with desk.reading() as index:
        where = condition_of(parsed, index.columns()) if parsed else None

    def work(progress: Progress) -> dict[str, Any]:
        made = create_release(name, where=where, approved_by=reviewer, **_usual(desk, progress), **options)
        return {"name": made.name, **made.details}

    return desk.jobs.start(f"release {name}", work)


def start_export(desk: ReviewSession, name: str, to: str, folder: Path) -> Job:
    """Into a new folder under `folder`, which the person who started the app chose."""
    with desk.reading() as index:
        destination = folder / f"{read_record(index.snapshot, 'release', name).name}-{to}"

    def work(progress: Progress) -> dict[str, Any]:
        return export(name, destination, to=to, **_usual(desk, progress)).to_json()

    return desk.jobs.start(f"export {name} as {to}", work)


def _usual(desk: ReviewSession, progress: Progress) -> dict[str, Any]:
    return {"store": desk.store.location, "workers": desk.workers, "progress": progress}

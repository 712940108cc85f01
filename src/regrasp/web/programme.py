"""Routes for the programme as a whole, and for work that takes a while."""

from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse
from pydantic import Field

from regrasp.review import errands, programme
from regrasp.review.jobs import Job
from regrasp.web.given import Body, Exports, Reviewer, TheSession

router = APIRouter(tags=["programme"])

_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'"


class Release(Body):
    name: str
    f: list[str] = Field(default=[], max_length=100)
    purpose: str = "imitation"
    use: str = "research"
    split: str | None = None
    trim: bool = False
    message: str = ""


class Export(Body):
    to: Literal["lerobot-v3", "lerobot-v2.1", "mcap", "rrd"] = "lerobot-v3"


class PhaseNames(Body):
    names: dict[int, str] = Field(default={}, max_length=100)


@router.get("/session")
def show_session(desk: TheSession, reviewer: Reviewer, request: Request) -> dict[str, Any]:
    """The store, its vocabulary, and who is reviewing."""
    return {**programme.describe_store(desk), "reviewer": reviewer, "has_token": request.state.holder is not None}


@router.get("/gate")
def show_gate(desk: TheSession) -> dict[str, Any]:
    """Verdicts and checks by number, what spot checks found, and each reviewer's work."""
    return programme.gate_results(desk)


@router.post("/gate")
def run_gate(desk: TheSession) -> Job:
    """Start `regrasp check`, with the limits of the last."""
    return errands.start_gate(desk)


@router.post("/reports/{kind}")
def draw_report(desk: TheSession, kind: errands.Report) -> Job:
    """Start drawing the page that the command's `--report` writes. The gate's runs the gate first."""
    return errands.start_report(desk, kind)


@router.get("/reports/{kind}/{commit}.html", response_class=FileResponse)
def get_report(desk: TheSession, kind: errands.Report, commit: int) -> FileResponse:
    path = errands.report_file(desk, kind, commit)
    return FileResponse(path, media_type="text/html", headers={"content-security-policy": _REPORT_POLICY})


@router.post("/episodes/{episode}/phases")
def find_phases(desk: TheSession, episode: str, body: PhaseNames) -> Job:
    """Start `regrasp annotate` on this episode's task, with names for some of its phases."""
    return errands.start_naming(desk, episode, body.names)


@router.get("/releases")
def list_releases(desk: TheSession) -> dict[str, Any]:
    return programme.list_releases(desk)


@router.post("/releases")
def create_release(desk: TheSession, reviewer: Reviewer, body: Release) -> Job:
    """Start `regrasp release create`, approved by this reviewer."""
    return errands.start_release(desk, reviewer, body.name, body.f, **body.model_dump(exclude={"name", "f"}))


@router.get("/releases/{name}")
def trace_release(desk: TheSession, name: str) -> dict[str, Any]:
    """Its runs, sources and licences, as `regrasp trace` gives them."""
    return programme.release_lineage(desk, name)


@router.post("/releases/{name}/exports")
def export_release(desk: TheSession, exports: Exports, name: str, body: Export) -> Job:
    """Start `regrasp export`, into the folder that `--exports` names."""
    return errands.start_export(desk, name, body.to, exports)


@router.get("/jobs/{number}")
def show_job(desk: TheSession, number: int) -> Job:
    if not 0 <= number < len(desk.jobs.all):
        raise HTTPException(404, f"there is no job {number}. The app may have been started again.")
    return desk.jobs.all[number]

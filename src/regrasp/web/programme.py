"""Routes for the programme as a whole, and for work that takes a while."""

from typing import Literal

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from pydantic import Field

from regrasp.model.finding import plain_json
from regrasp.review import commands, programme
from regrasp.review.jobs import BackgroundJob
from regrasp.review.payloads import Payload, ReleaseForm
from regrasp.web.dependencies import FRAMED, Exports, Reviewer, Session

router = APIRouter(tags=["programme"])


class ExportForm(Payload):
    to: Literal["lerobot-v3", "lerobot-v2.1", "mcap", "rrd"] = "lerobot-v3"


class PhaseNames(Payload):
    names: dict[int, str] = Field(default={}, max_length=100)


@router.get("/session")
def show_session(session: Session, reviewer: Reviewer, request: Request) -> programme.SessionSummary:
    """The store, its vocabulary, and who is reviewing."""
    return programme.describe_session(session, reviewer, has_token=request.state.holder is not None)


@router.get("/gate")
def show_gate(session: Session) -> programme.GateOverview:
    """Verdicts and checks by number, what spot checks found, and each reviewer's work."""
    return programme.gate_results(session)


@router.post("/gate")
def run_gate(session: Session) -> BackgroundJob:
    """Start `regrasp check`, with the limits of the last."""
    return commands.start_gate(session)


@router.post("/reports/{kind}")
def draw_report(session: Session, kind: commands.Report) -> BackgroundJob:
    """Start drawing the page that the command's `--report` writes. The gate's runs the gate first."""
    return commands.start_report(session, kind)


@router.get("/reports/{kind}/{commit}.html", response_class=FileResponse)
def get_report(session: Session, kind: commands.Report, commit: int) -> FileResponse:
    path = commands.report_file(session, kind, commit)
    return FileResponse(path, media_type="text/html", headers=FRAMED)


@router.post("/episodes/{episode}/phases")
def find_phases(session: Session, episode: str, body: PhaseNames) -> BackgroundJob:
    """Start `regrasp annotate` on this episode's task, with names for some of its phases."""
    return commands.start_naming(session, episode, body.names)


@router.get("/releases")
def list_releases(session: Session) -> JSONResponse:
    """The releases, the runs, and the choices for a new release."""
    return JSONResponse(plain_json(programme.list_releases(session)))


@router.post("/releases")
def create_release(session: Session, reviewer: Reviewer, body: ReleaseForm) -> BackgroundJob:
    """Start `regrasp release create`, approved by this reviewer."""
    return commands.start_release(session, reviewer, body)


@router.get("/releases/{name}")
def trace_release(session: Session, name: str) -> JSONResponse:
    """Its runs, sources and licences, as `regrasp trace` gives them."""
    return JSONResponse(programme.release_lineage(session, name))


@router.post("/releases/{name}/exports")
def export_release(session: Session, exports: Exports, name: str, body: ExportForm) -> BackgroundJob:
    """Start `regrasp export`, into the folder that `--exports` names."""
    return commands.start_export(session, name, body.to, exports)


@router.get("/jobs/{number}")
def show_job(session: Session, number: int) -> BackgroundJob:
    if not 0 <= number < len(session.jobs.all):
        raise HTTPException(404, f"there is no job {number}. The app may have been started again.")
    return session.jobs.all[number]

"""Routes for finding and watching episodes."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from pydantic import Field

from regrasp.model.finding import plain_json
from regrasp.review import browse, findings, media
from regrasp.review.episode import EpisodeDetails, describe_episode
from regrasp.review.payloads import MOST_SQL_CHARACTERS, Payload
from regrasp.review.streams import EpisodeStreams, describe_streams
from regrasp.web.dependencies import FRAMED, ListQuery, Reviewer, Session

router = APIRouter(tags=["episodes"])

_KEPT = {"cache-control": "private, max-age=600"}


class SqlRequest(Payload):
    sql: str = Field(max_length=MOST_SQL_CHARACTERS)


@router.get("/episodes")
def list_episodes(
    session: Session,
    selection: ListQuery,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> browse.EpisodePage:
    """The `total` that match, and one page of `episodes`."""
    return browse.list_page(session, selection, limit, offset)


@router.get("/keys")
def list_keys(session: Session) -> list[browse.FilterKey]:
    """What can be filtered by."""
    return browse.list_keys(session)


@router.get("/values")
def count_values(
    session: Session,
    selection: ListQuery,
    key: Annotated[list[str], Query(max_length=30)],
    limit: Annotated[int, Query(ge=1, le=1000)] = 8,
) -> dict[str, list[browse.ValueCount]]:
    """Each key's commonest values in the selection."""
    return browse.count_values(session, selection, key, limit)


@router.post("/sql")
def run_sql(session: Session, body: SqlRequest) -> browse.SqlResult:
    """One SELECT over the catalog's views, bounded in time, memory and rows."""
    return browse.run_sql(session, body.sql)


@router.get("/episodes/{episode}", response_model=EpisodeDetails)
def show_episode(session: Session, reviewer: Reviewer, episode: str) -> JSONResponse:
    """Its context, findings, spans, suggestions, each reviewer's opinion, and its history."""
    return JSONResponse(plain_json(describe_episode(session, reviewer, episode)))


@router.get("/episodes/{episode}/findings/{number}/compared")
def show_compared(session: Session, episode: str, number: int) -> findings.ComparedEpisode | None:
    """The episode beside which one of its findings is shown, if that is a comparison."""
    return findings.compared_episode(session, episode, number)


@router.get("/episodes/{episode}/findings/{number}/moment")
def show_moment(session: Session, episode: str, number: int) -> float:
    """The time, in seconds, at which one of its findings is easiest to see."""
    return findings.moment_of(session, episode, number)


@router.get("/episodes/{episode}/findings/{number}.html")
def show_evidence(session: Session, episode: str, number: int) -> HTMLResponse:
    """The plots and frames of one of its findings."""
    return HTMLResponse(findings.evidence_page(session, episode, number).encode(errors="replace"), headers=FRAMED)


@router.get("/episodes/{episode}/place")
def show_place(session: Session, selection: ListQuery, episode: str) -> browse.ListPosition:
    """Its position in a list, and its neighbours there."""
    return browse.neighbours(session, selection, episode)


@router.get("/episodes/{episode}/streams")
def show_streams(session: Session, episode: str) -> EpisodeStreams:
    """The times of its frames and cameras, and its signals thinned for drawing."""
    return describe_streams(session, episode)


@router.get("/episodes/{episode}/cameras/{number}.mp4", response_class=FileResponse)
def get_video(
    session: Session,
    episode: str,
    number: int,
    codec: Annotated[list[Literal["h264", "av1", "hevc"]], Query(description="What the browser plays.")] = ["h264"],  # noqa: B006
    convert: Annotated[bool, Query(description="Encode it again even if it could be copied.")] = False,
) -> FileResponse:
    """This episode's frames and no others. It takes range requests."""
    path = media.video_file(session, episode, number, set(codec), convert)
    return FileResponse(path, media_type="video/mp4", headers=_KEPT)


@router.get("/episodes/{episode}/thumbnail.jpg", response_class=FileResponse)
def get_thumbnail(session: Session, episode: str, t: Annotated[float | None, Query(ge=0)] = None) -> Response:
    """The frame of its first camera at `t` seconds or in the middle, or no content if it has none."""
    path = media.thumbnail_file(session, episode, t)
    return FileResponse(path, media_type="image/jpeg", headers=_KEPT) if path else Response(status_code=204)

"""The FastAPI application: routes under `/api`, and one page for every other address.

A failure is `{"error": MESSAGE}`. A script sends its token as `Authorization: Bearer TOKEN`, or with no token a name as
`X-Reviewer`. A write that gives the `commit` on which it was made as `seen` is refused with 409 if it is stale.
"""

import json
import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from regrasp._version import __version__
from regrasp.model.errors import RegraspError
from regrasp.review.index import UnknownEpisodeError
from regrasp.review.session import ReviewSession
from regrasp.review.staleness import StaleError
from regrasp.store.errors import OutcomeUnknownError
from regrasp.web import decisions, episodes, examples, programme
from regrasp.web.access import Access
from regrasp.web.guard import Guard

STATIC = Path(__file__).with_name("static")
_PAGES = ("queue", "episodes", "compare", "gate", "audit", "takeovers", "releases", "sql", "examples", "search")
_STATUSES = {UnknownEpisodeError: 404, StaleError: 409, OutcomeUnknownError: 503, RegraspError: 400, OSError: 503}


def create_app(
    session: ReviewSession, access: Access | None = None, exports: Path = Path("regrasp-exports")
) -> FastAPI:
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say otherwise, and modules insist.
    app = FastAPI(
        title="Regrasp review",
        version=__version__,
        description='A failure is `{"error": MESSAGE}`. Where a token is needed, send `Authorization: Bearer TOKEN`.',
        docs_url=None,  # Those pages load scripts from elsewhere.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.session, app.state.exports = session, exports
    app.add_middleware(Guard, access=access or Access())
    for router in (episodes.router, decisions.router, programme.router, examples.router):
        app.include_router(router, prefix="/api")
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (*_STATUSES, HTTPException, RequestValidationError, UnicodeError):
        app.add_exception_handler(kind, _explain)

    @app.get("/{address:path}", include_in_schema=False)
    def page(address: str) -> FileResponse:
        if address.partition("/")[0] == "api":
            raise HTTPException(404, "there is no such route. /openapi.json lists them.")
        is_page = address.partition("/")[0] in ("", *_PAGES)
        return FileResponse(STATIC / "index.html", 200 if is_page else 404)

    return app


async def _explain(request: Request, error: Exception) -> Response:
    status, message = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400), str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in list(error.errors())[:3])
        status, message = 422, "; ".join(faults)
    elif isinstance(error, UnicodeError):
        message = "the request holds bytes that are not text. Send it as UTF-8."
    return Response(json.dumps({"error": message}), status, media_type="application/json")

"""What routes are given: the open store, the reviewer, and a selection of episodes."""

from pathlib import Path
from typing import Annotated, cast
from urllib.parse import unquote

from fastapi import Depends, Header, HTTPException, Query, Request

from regrasp.review.payloads import MOST_SQL_CHARACTERS, EpisodeQuery
from regrasp.review.session import ReviewSession
from regrasp.store.annotations import default_author
from regrasp.store.opinions import own_set
from regrasp.web.access import checked_name

FRAMED = {
    "content-security-policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'"
}
"""The headers of a report that one of the app's pages shows."""


async def _selection(
    f: Annotated[list[str], Query(max_length=100, description="Filters such as outcome=failure, or task~cup.")] = [],  # noqa: B006
    q: Annotated[str, Query(max_length=500, description="Words of a task or a source, a number, or an ID.")] = "",
    where: Annotated[str, Query(max_length=MOST_SQL_CHARACTERS, description="An SQL condition.")] = "",
    like: Annotated[str, Query(description="An episode. Those most like it are listed, the nearest first.")] = "",
    sort: Annotated[str, Query(description="A key; with a minus before it, the highest first.")] = "",
) -> EpisodeQuery:
    return EpisodeQuery(f=f, q=q, where=where, like=like, sort=sort)


async def _session(request: Request) -> ReviewSession:
    return cast(ReviewSession, request.app.state.session)


async def _exports(request: Request) -> Path:
    return cast(Path, request.app.state.exports)


async def _reviewer(
    request: Request,
    x_reviewer: Annotated[str, Header(description="Who decides, percent-encoded. A token's holder outranks it.")] = "",
    x_shown_as: Annotated[str, Header(description="The name that the page shows. Any other's token is refused.")] = "",
) -> str:
    name, shown = checked_name(request.state.holder or unquote(x_reviewer) or default_author()), unquote(x_shown_as)
    if shown and own_set(shown) != own_set(name):  # All of a browser's tabs share the cookie of the last link.
        raise HTTPException(
            403, f"this tab is {shown}'s, but {name}'s link was opened in this browser since. Open {shown}'s again."
        )
    return name


Session = Annotated[ReviewSession, Depends(_session)]
Exports = Annotated[Path, Depends(_exports)]
Reviewer = Annotated[str, Depends(_reviewer)]
ListQuery = Annotated[EpisodeQuery, Depends(_selection)]

"""What routes are given: the open store, the reviewer, and a selection of episodes."""

from pathlib import Path
from typing import Annotated, cast
from urllib.parse import unquote

from fastapi import Depends, Header, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from regrasp.review.browse import Selection
from regrasp.review.desk import ReviewSession
from regrasp.store.annotations import default_author
from regrasp.web.access import checked_name

MOST_SQL_CHARACTERS = 20_000


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Chosen(Body):
    """The parameters of a list's address."""

    f: list[str] = Field(default=[], max_length=100)
    q: str = Field(default="", max_length=500)
    where: str = Field(default="", max_length=MOST_SQL_CHARACTERS)
    like: str = ""
    sort: str = ""

    def selection(self) -> Selection:
        return Selection(self.f, self.q, self.where, self.like, self.sort)


async def _selection(
    f: Annotated[list[str], Query(max_length=100, description="Filters such as outcome=failure, or task~cup.")] = [],  # noqa: B006
    q: Annotated[str, Query(max_length=500, description="Words of a task or a source, a number, or an ID.")] = "",
    where: Annotated[str, Query(max_length=MOST_SQL_CHARACTERS, description="An SQL condition.")] = "",
    like: Annotated[str, Query(description="An episode. Those most like it are listed, the nearest first.")] = "",
    sort: Annotated[str, Query(description="A key; with a minus before it, the highest first.")] = "",
) -> Selection:
    return Selection(f, q, where, like, sort)


async def _desk(request: Request) -> ReviewSession:
    return cast(ReviewSession, request.app.state.desk)


async def _exports(request: Request) -> Path:
    return cast(Path, request.app.state.exports)


async def _reviewer(
    request: Request,
    x_reviewer: Annotated[str, Header(description="Who decides, percent-encoded. A token's holder outranks it.")] = "",
) -> str:
    return checked_name(request.state.holder or unquote(x_reviewer) or default_author())


TheSession = Annotated[ReviewSession, Depends(_desk)]
Exports = Annotated[Path, Depends(_exports)]
Reviewer = Annotated[str, Depends(_reviewer)]
TheSelection = Annotated[Selection, Depends(_selection)]

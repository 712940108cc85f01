"""What a page can ask for. Each is checked as it arrives, so these are Pydantic's and not dataclasses."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_EPISODES = 20_000
MOST_SQL_CHARACTERS = 20_000

LabelValues = Annotated[dict[str, str | bool | int | float | None], Field(max_length=50)]


class Payload(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class EpisodeQuery(Payload):
    """A list of episodes, by the parameters of its address.

    Attributes:
        where: An SQL condition on the `episodes` view.
        like: Keep the episodes that are most like this one, in that order.
        sort: A key, with a minus before it for the highest first.
    """

    filters: list[str] = Field(default=[], alias="f", max_length=100)
    search: str = Field(default="", alias="q", max_length=500)
    where: str = Field(default="", max_length=MOST_SQL_CHARACTERS)
    like: str = ""
    sort: str = ""


class SpanLabel(Payload):
    """Seconds from the episode's start; the end is exclusive. `trim: true` keeps only this span."""

    start_s: float
    end_s: float
    values: LabelValues


class Write(Payload):
    """It is refused if it would replace a value that has changed since its author saw it.

    Attributes:
        seen: The `commit` of the episode or the list that was on the screen. Without it, nothing is checked.
        own_commits: Later commits that the author knew of, because they made them first.
    """

    seen: int | None = Field(default=None, ge=0)
    own_commits: list[int] = Field(default=[], max_length=1000)


class Decision(Write):
    """Labels for some episodes, or for all that a query gives. `null` takes a label back.

    Attributes:
        inputs: What it rests on, such as the version of a model's set whose suggestion it accepts.
        spot_check: The queue gave it as one, so it counts towards what the gate misses.
        count, fingerprint: Those of the list that the reviewer was shown. If it has changed since, nothing is saved.
        without: The IDs in that list which are to be left alone.
    """

    episodes: Annotated[list[str], Field(max_length=MOST_EPISODES)] | EpisodeQuery
    values: LabelValues = Field(default={})
    spans: list[SpanLabel] = Field(default=[], max_length=100)
    inputs: list[str] = Field(default=[], max_length=20)
    message: str = ""
    spot_check: bool = False
    count: int | None = None
    fingerprint: str | None = None
    without: list[str] = Field(default=[], max_length=MOST_EPISODES)


class UndoRequest(Payload):
    """With an `episode`, the commit's other episodes stay as they are."""

    commit: int
    episode: str | None = None


class RankingRequest(Write):
    first: str
    second: str
    better: Literal["first", "second", "tie"]


class ReleaseForm(EpisodeQuery):
    """A list of episodes, and the keywords of `create_release`."""

    name: str
    purpose: str = "imitation"
    use: str = "research"
    split: str | None = None
    trim: bool = False
    message: str = ""

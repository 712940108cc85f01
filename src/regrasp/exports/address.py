"""A release as `lerobot-train` is given it: `regrasp://RELEASE?store=PATH&advantages=tags`."""

from dataclasses import asdict, dataclass, field
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlencode

from pydantic import TypeAdapter, ValidationError

from regrasp.exports.training_form import TrainerOptions
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion

SCHEME = "regrasp://"


@dataclass(frozen=True)
class ReleaseAddress:
    """It stands for the training part. With no `store` it is the usual one."""

    release: str
    store: str | None = None
    options: TrainerOptions = field(default_factory=TrainerOptions)

    @classmethod
    def parse(cls, url: str) -> Self:
        release, _, query = url.removeprefix(SCHEME).partition("?")
        given, known = dict(parse_qsl(query, keep_blank_values=True)), ["store", *asdict(TrainerOptions())]
        for key in given.keys() - {*known}:
            raise RegraspError(f"{url}: {key} is no option of a release's address. {suggestion(key, known)}")
        store = given.pop("store", None)
        try:
            return cls(unquote(release).rstrip("/"), store, TypeAdapter(TrainerOptions).validate_python(given))
        except ValidationError as error:
            problem = error.errors()[0]
            raise RegraspError(f"{url}: {problem['loc'][0]} is wrong. {problem['msg']}.") from error

    def __str__(self) -> str:
        options = {"store": self.store, **asdict(self.options)}
        given = {key: value for key, value in options.items() if value is not None and value is not False}
        return f"{SCHEME}{quote(self.release)}{'?' * bool(given)}{urlencode(given, safe='/:', quote_via=quote)}"

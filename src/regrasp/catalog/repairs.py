"""The repairs of an episode, and the option that asks for them. They are plain data, so a release can freeze them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from regrasp.model.errors import RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.stream import PictureEdit
from regrasp.model.wording import suggestion
from regrasp.store.details import RepairsJson

# Each repair, and the checks whose findings it mends.
REPAIRS = {
    "trim": ("idle_start", "idle_end", "stale_first_frame", "stale_pictures"),
    "lag": ("camera_lag",),
    "colour": ("swapped_colours",),
    "orientation": ("flipped_video",),
    "spikes": ("spike", "non_finite"),
}
_SPELLINGS = {"color": "colour", "colors": "colour", "colours": "colour", "spike": "spikes"}


@dataclass(frozen=True)
class Repairs:
    """What to do to one episode. Times and sample numbers are the source's.

    Attributes:
        start_s, end_s: The part that is kept; `None` cuts nothing at that end.
        lag_ms: By camera, how late its pictures are.
        edits: By camera, what is done to each picture.
        samples: By stream, the sample and channel of each value that is interpolated.
        trimmed_by: `person` for a trim that is kept to the frame.
    """

    start_s: float | None = None
    end_s: float | None = None
    lag_ms: Mapping[str, float] = field(default_factory=dict)
    edits: Mapping[str, Sequence[PictureEdit]] = field(default_factory=dict)
    samples: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    trimmed_by: str | None = None

    @property
    def kinds(self) -> list[str]:
        edits = {edit for own in self.edits.values() for edit in own}
        done = {
            "trim": self.start_s is not None or self.end_s is not None,
            "lag": self.lag_ms,
            "colour": PictureEdit.SWAP_RED_BLUE in edits,
            "orientation": edits - {PictureEdit.SWAP_RED_BLUE},
            "spikes": self.samples,
        }
        return [kind for kind, is_done in done.items() if is_done]

    def __bool__(self) -> bool:
        return bool(self.kinds)

    def with_trim(self, kept_s: tuple[float | None, float | None] | None) -> "Repairs":
        """A person's trim replaces the automatic one."""
        return replace(self, start_s=kept_s[0], end_s=kept_s[1], trimmed_by="person") if kept_s else self

    def to_json(self) -> RepairsJson:
        document: RepairsJson = plain_json({name: own for name, own in vars(self).items() if own not in (None, {})})
        return document

    @classmethod
    def from_json(cls, document: RepairsJson) -> "Repairs":
        edits = {camera: [PictureEdit(edit) for edit in own] for camera, own in document.get("edits", {}).items()}
        span, lag_ms = (document.get("start_s"), document.get("end_s")), document.get("lag_ms", {})
        return cls(*span, lag_ms, edits, document.get("samples", {}), document.get("trimmed_by"))


def parse_repairs(names: str | Iterable[str], *, trim: bool = False) -> frozenset[str]:
    """The kinds that are asked for, and a `KIND=EPISODES` for each number or range whose repair a person confirms."""
    parts = [part.strip() for name in ([names] if isinstance(names, str) else names) for part in name.split(",")]
    asked, confirming = {"trim"} if trim else set(), None
    for part in filter(None, parts):
        name, has_episodes, episodes = (text.strip() for text in part.partition("="))
        kind = _SPELLINGS.get(name.lower(), name.lower())
        if kind not in (*REPAIRS, "all"):
            if confirming is None or not part[-1].isdigit():
                raise RegraspError(f"--repair {name}: there is no such repair. {suggestion(kind, [*REPAIRS, 'all'])}")
            asked.add(f"{confirming}={part}")
        elif not has_episodes:
            asked, confirming = asked | ({*REPAIRS} if kind == "all" else {kind}), None
        elif kind in ("all", "trim") or not episodes[-1:].isdigit():
            raise RegraspError(f"--repair {part}: confirm one kind of repair for some episodes, as in colour=3,7-9.")
        else:
            asked, confirming = asked | {f"{kind}={episodes}"}, kind
    return frozenset(asked)

"""How episodes are shaped on their way out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict, cast, get_args

from regrasp.model.convention import Mode, RotationForm
from regrasp.model.encoding import WRITABLE_CODECS
from regrasp.model.errors import RegraspError
from regrasp.model.validation import adapter
from regrasp.model.wording import suggestion

MIN_RATE_HZ, MAX_RATE_HZ = 0.01, 10_000
_CHOICES = {
    "actions": get_args(Mode),
    "rotation": get_args(RotationForm),
    "gripper": ("open-high", "closed-high"),
    "units": ("si",),
    "frame": ("shared",),
    "codec": WRITABLE_CODECS,
}


class RecipeJson(TypedDict, total=False):
    """Those fields of a `Recipe` that are set. A release keeps the `repair` that was asked for beside them."""

    fps: float
    features: list[str]
    actions: str
    rotation: str
    gripper: str
    units: str
    frame: str
    size: list[int]
    rename: dict[str, str]
    pad: bool
    max_gap_s: float
    drop_features: list[str]
    codec: str
    crf: int
    repair: list[str]


@dataclass(frozen=True)
class Recipe:
    """Plain data, so that a release can freeze it. The defaults change nothing that need not change.

    Attributes:
        features: Patterns for the names of the streams to keep, as they are written; empty keeps all.
        drop_features: Patterns for the streams to leave out, in which a camera may have its short name.
        gripper: Scales grippers to 0..1, with 1 for open or for closed.
        size: The width and height of every camera.
        rename: New names for streams, by their old ones.
        pad: Lets unlike robots share a dataset, with zeros and masks.
        max_gap_s: The longest gap in a state or a camera that resampling may bridge.
        codec, crf: How to encode colour cameras. With a codec, those that are kept as images become video too.
    """

    fps: float | None = None
    features: tuple[str, ...] = ()
    actions: str | None = None
    rotation: str | None = None
    gripper: str | None = None
    units: str | None = None
    frame: str | None = None
    size: tuple[int, int] | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    pad: bool = False
    max_gap_s: float | None = None
    drop_features: tuple[str, ...] = ()
    codec: str | None = None
    crf: int | None = None

    def __post_init__(self) -> None:
        refuse_absurd_rate("--fps", self.fps)
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise RegraspError(f"--{name} {value}: that is not known. {suggestion(str(value), choices)}")
        if self.size and not all(16 <= side <= 8192 for side in self.size):
            raise RegraspError("--size: each side must be from 16 to 8192 pixels.")
        if self.max_gap_s is not None and not 0 < self.max_gap_s < 1e9:
            raise RegraspError(f"--max-gap is {self.max_gap_s:g}; give seconds, more than 0.")
        if self.crf is not None and self.crf not in range(1, 52):
            raise RegraspError(f"--crf is {self.crf}; give a whole number from 1, the best, to 51, the smallest.")

    @classmethod
    def parse(
        cls,
        *,
        features: str | Iterable[str] | None = None,
        drop_features: str | Iterable[str] | None = None,
        size: str | tuple[int, int] | None = None,
        rename: Mapping[str, str] | Iterable[str] | None = None,
        max_gap: float | None = None,
        **others: Any,
    ) -> "Recipe":
        """From values as they are typed: `features="action,observation.*"`, `size="320x240"`, `rename=["a=b"]`."""
        if isinstance(size, str):
            if not (match := re.fullmatch(r"(\d{1,5})[xX](\d{1,5})", size)):
                raise RegraspError(f"--size {size}: write the width and the height, such as 320x240.")
            size = int(match[1]), int(match[2])
        if not isinstance(rename, Mapping):
            pairs = [text.partition("=") for text in ([rename] if isinstance(rename, str) else rename or ())]
            if wrong := [old for old, _, new in pairs if not old or not new]:
                raise RegraspError(f"--rename {wrong[0]}: write OLD=NEW.")
            rename = {old: new for old, _, new in pairs}
        others |= {"features": _names(features), "drop_features": _names(drop_features)}
        return cls(size=size, rename=dict(rename), max_gap_s=max_gap, **others)

    def to_json(self) -> RecipeJson:
        """Only what differs from the defaults."""
        return cast(RecipeJson, {name: list(v) if isinstance(v, tuple) else v for name, v in asdict(self).items() if v})

    @classmethod
    def from_json(cls, document: RecipeJson) -> "Recipe":
        recipe: Recipe = adapter(Recipe).validate_python(document)
        return recipe


def _names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given or ()
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def refuse_absurd_rate(option: str, rate_hz: float | None) -> None:
    if rate_hz is not None and not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise RegraspError(f"{option} is {rate_hz:g}; it must be from {MIN_RATE_HZ:g} to {MAX_RATE_HZ:,}.")

"""What a conversion or an export did."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, TypedDict

from regrasp.align.cutting import without_final_observation
from regrasp.exports.writers.base import Packed
from regrasp.gate.result import CheckResult
from regrasp.model.dataset import episode_label
from regrasp.model.episode import Episode
from regrasp.model.stream import VideoClip
from regrasp.sources.entry import Entry
from regrasp.store.details import RepairsJson
from regrasp.video.container import read_header

_FINAL = "the observation after an episode's last step, which has no action and so makes no row"


@dataclass(frozen=True)
class Written:
    """Where an episode of the copy came from, and what was done to it. `Resampling` explains the counts of rows.

    Attributes:
        reencoded, copied: The cameras whose video was encoded again, or copied packet by packet.
        codecs: For each camera whose codec changed, the old one or `pictures`, and the new one.
        tasks: The corrected task sentences, by their old ones.
        unread: What the recording had and the copy lacks.
        redacted: The fields and streams in which something private was hidden.
    """

    dataset: str
    source_index: int
    id: str
    frames: int
    repeated_rows: int = 0
    dropped_rows: int = 0
    cut_rows: int = 0
    longest_hold_s: float = 0.0
    reencoded: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()
    repairs: RepairsJson = field(default_factory=RepairsJson)
    is_interpolated: bool = False
    bridged_s: Mapping[str, float] = field(default_factory=dict)
    trimmed_s: float = 0.0
    unread: tuple[str, ...] = ()
    redacted: tuple[str, ...] = ()
    rules: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    codecs: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    tasks: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, entry: Entry, episode: Episode, episode_id: str, packed: Packed[Any], rate_hz: float | None) -> Self:
        """`episode` has taken its steps. `rate_hz` is the copy's, if it has one."""
        as_read, grid = episode.as_read or episode, episode.resampling
        written = cls(
            *entry.key,
            episode_id,
            len(episode.lead),
            reencoded=packed.reencoded,
            copied=packed.copied,
            codecs=packed.codecs,
            repairs=entry.repairs.to_json(),
            unread=_unread_parts(as_read),
        )
        if grid is None or rate_hz is None:
            return written
        return replace(
            written,
            frames=len(grid),
            repeated_rows=grid.repeated_rows,
            dropped_rows=grid.dropped_rows,
            cut_rows=grid.cut_rows,
            longest_hold_s=grid.longest_hold / rate_hz,
            is_interpolated=grid.is_interpolated,
            bridged_s=grid.bridged_s,
            trimmed_s=grid.trimmed_s,
            rules=grid.rules,
            unread=(*written.unread, *[_FINAL] * (without_final_observation(as_read) is not as_read)),
        )

    @property
    def label(self) -> str:
        return episode_label(self.dataset, self.source_index)


def _unread_parts(episode: Episode) -> tuple[str, ...]:
    """What the reader could not take from the recording, without the path to it."""
    lost = ("undecodable_topic", "unread_fields", "external_link", "damaged_file", "assumed_colour_range")
    found = (finding for finding in episode.findings if finding.check in lost)
    clips = {camera.spec.name: camera.frames for camera in episode.cameras}
    sounds = (name for name, clip in clips.items() if isinstance(clip, VideoClip) and read_header(clip.file).has_audio)
    return *(str(f.evidence.get("loss", f.message)).removeprefix("left out: ") for f in found), *(
        f"the sound of {name}" for name in sounds
    )


@dataclass(frozen=True)
class LeftOut:
    """`cause` is a verdict that was not kept, `dropped`, `unwritable`, `held_out`, `purged`, an outcome or `play`."""

    dataset: str
    source_index: int
    cause: str
    reason: str

    @property
    def label(self) -> str:
        return episode_label(self.dataset, self.source_index)


@dataclass(frozen=True)
class Unwritable:
    """An episode that was wanted, and why it cannot be written."""

    entry: Entry
    reason: str

    @property
    def left_out(self) -> LeftOut:
        return LeftOut(*self.entry.key, "unwritable", self.reason)


@dataclass(frozen=True, eq=False)
class ConvertResult:
    """Episode `n` of the copy is `written[n]`. `check` is the gate's result, if verdicts chose the episodes."""

    destination: str
    format: str
    rate_hz: float | None
    written: Sequence[Written]
    left_out: Sequence[LeftOut]
    notes: Sequence[str]
    train_command: str | None
    is_source_damaged: bool
    check: CheckResult | None

    @property
    def is_clean(self) -> bool:
        """Whether nothing was rejected, nothing had to be skipped, and the source was whole."""
        return not self.is_source_damaged and all(left.cause not in ("reject", "unwritable") for left in self.left_out)

    def to_json(self) -> dict[str, Any]:
        return {
            "destination": self.destination,
            "format": self.format,
            "rate_hz": self.rate_hz,
            "episodes": [{"episode_index": number, **asdict(written)} for number, written in enumerate(self.written)],
            "left_out": [asdict(left) for left in self.left_out],
            "notes": list(self.notes),
            "train_command": self.train_command,
        }


class ExportedPart(TypedDict):
    """`episodes` are IDs, in the order in which they were written."""

    destination: str
    episodes: list[str]
    frames: int


@dataclass(frozen=True)
class ExportResult:
    """`missing` has the reason for each episode of the release that is not in the export."""

    release: str
    parts: Mapping[str, ExportedPart]
    missing: Mapping[str, str]
    notes: Sequence[str]
    train_command: str | None

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

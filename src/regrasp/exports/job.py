"""What workers do with one episode: survey it, then pack it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regrasp.align.cutting import without_final_observation
from regrasp.align.resample import Resampling
from regrasp.align.shaping import Shaping
from regrasp.exports.privacy import Redactor
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.packing import PackedEpisode, pack_episode
from regrasp.formats.lerobot.target import Target
from regrasp.model.dataset import episode_label
from regrasp.model.episode import Episode
from regrasp.model.errors import UnwritableEpisodeError
from regrasp.model.finding import Severity
from regrasp.model.stream import StreamSpec, VideoClip
from regrasp.sources.entry import Entry
from regrasp.video.container import read_header
from regrasp.video.depth import with_depth_units
from regrasp.video.identity import episode_id

_MOST_CUT_SHARE = 0.1
_FINAL = "the observation after an episode's last step, which has no action and so makes no row"


Step = Callable[[Episode], Episode]


@dataclass(frozen=True)
class Job:
    """An entry on its way out. `is_forced` writes it even if most of it must be cut to match a short video."""

    entry: Entry
    steps: Sequence[Step]
    shaping: Shaping
    rate_hz: float
    is_forced: bool

    @property
    def label(self) -> str:
        return self.entry.label

    def recorded(self) -> Episode:
        episode = self.entry.ref.load()
        for finding in episode.findings:
            if finding.severity is Severity.ERROR:
                raise UnwritableEpisodeError(finding.message)
        return episode

    def at_own_rates(self, recorded: Episode) -> Episode:
        return self.shaping.at_own_rates(self._stepped(recorded))

    def load(self, recorded: Episode | None = None) -> tuple[Episode, Resampling]:
        mended = self._stepped(recorded or self.recorded())
        episode, plan = self.shaping.at_rate(mended, self.rate_hz, is_forced=self.is_forced)
        rows = len(mended.lead)
        if plan.cut_rows > max(_MOST_CUT_SHARE * rows, 2) and not self.is_forced:
            raise UnwritableEpisodeError(
                f"its video covers only {rows - plan.cut_rows:,} of its {rows:,} rows; "
                "trim it to that part, or write that part with `convert --include`"
            )
        has_video = any(
            c.spec.dtype == "video" or (self.shaping.renames_others and c.spec.shape[-1] == 3) for c in episode.cameras
        )
        if has_video and len(plan) / self.rate_hz >= layout.MAX_VIDEO_S:
            raise UnwritableEpisodeError(
                f"it lasts {len(plan) / self.rate_hz:,.0f} s, and LeRobot cannot find frames past "
                f"{layout.MAX_VIDEO_S:,} s; cut it into shorter episodes with --cut"
            )
        episode, piece = with_depth_units(episode, self.shaping.depth_units), self.entry.piece
        return piece.finish(self.entry.ref, episode, plan) if piece else (episode, plan)

    def id_of(self, recorded: Episode) -> str:
        """A store knows it; there, a rig has already been applied."""
        return self.entry.id or episode_id(recorded)

    def _stepped(self, episode: Episode) -> Episode:
        for step in self.steps:
            episode = step(episode)
        return episode


@dataclass(frozen=True)
class Survey:
    """What must be known of every episode before the first is written."""

    is_retimed: bool
    specs: Mapping[str, StreamSpec]


@dataclass(frozen=True)
class Written:
    """Where an episode of the copy came from, and what was done to it."""

    dataset: str
    source_index: int
    id: str
    frames: int
    repeated_rows: int
    dropped_rows: int
    cut_rows: int
    longest_hold_s: float
    reencoded: tuple[str, ...]
    copied: tuple[str, ...]
    repairs: Mapping[str, Any]
    is_interpolated: bool = False
    bridged_s: Mapping[str, float] = field(default_factory=dict)
    trimmed_s: float = 0.0
    unread: tuple[str, ...] = ()
    redacted: tuple[str, ...] = ()
    rules: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return episode_label(self.dataset, self.source_index)


def unread_parts(episode: Episode) -> tuple[str, ...]:
    """What the reader could not take from the recording, without the path to it."""
    lost = ("undecodable_topic", "unread_fields", "external_link", "damaged_file")
    found = (finding for finding in episode.findings if finding.check in lost)
    clips = {camera.spec.name: camera.frames for camera in episode.cameras}
    sounds = (name for name, clip in clips.items() if isinstance(clip, VideoClip) and read_header(clip.file).has_audio)
    return *(str(f.evidence.get("loss", f.message)) for f in found), *(f"the sound of {name}" for name in sounds)


def survey(job: Job) -> Survey:
    episode, plan = job.load()
    return Survey(plan.is_retimed, {name: stream.spec for name, stream in episode.streams.items()})


def pack(task: tuple[Job, Path], target: Target, redactor: Redactor) -> tuple[PackedEpisode, Written]:
    job, scratch = task
    recorded = job.recorded()
    episode, plan = job.load(recorded)
    episode, redacted = redactor.episode(episode)
    packed = pack_episode(episode, plan, target, scratch)
    return packed, Written(
        dataset=job.entry.dataset,
        source_index=job.entry.ref.source_index,
        id=job.id_of(recorded),
        frames=len(plan),
        repeated_rows=plan.repeated_rows,
        dropped_rows=plan.dropped_rows,
        cut_rows=plan.cut_rows,
        longest_hold_s=plan.longest_hold / job.rate_hz,
        reencoded=tuple(name for name, cut in packed.videos.items() if cut.reencoded),
        copied=tuple(name for name, cut in packed.videos.items() if not cut.reencoded),
        repairs=job.entry.repairs.to_json(),
        is_interpolated=plan.is_interpolated,
        bridged_s=plan.bridged_s,
        trimmed_s=plan.trimmed_s,
        rules=plan.rules,
        unread=(*unread_parts(recorded), *[_FINAL] * (without_final_observation(recorded) is not recorded)),
        redacted=redacted,
    )

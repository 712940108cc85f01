"""What a writer does: `pack` and `verify` in the workers, and `assemble` in the driver."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from regrasp.engine.pool import Pool
from regrasp.engine.spool import Spooled, append
from regrasp.formats.lerobot.target import Target
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import VerificationError
from regrasp.model.progress import Progress
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.container import read_header
from regrasp.video.remux import codec_of

Content = TypeVar("Content")


@dataclass(frozen=True)
class CopySpec:
    """What is known of a copy before its first episode.

    Attributes:
        datasets: Its sources, with nothing private in their declarations.
        target: Its one rate and schema; `None` where each stream keeps its own.
        scratch: An empty folder for the writer's own use.
        pool: The workers, for what is costly in assembling.
    """

    datasets: Sequence[Dataset]
    target: Target | None
    scratch: Path
    pool: Pool
    progress: Progress


@dataclass(frozen=True)
class Packed(Generic[Content]):
    """One episode, ready to be added to a copy, with the cameras whose video was copied or encoded again."""

    content: Content
    copied: tuple[str, ...] = ()
    reencoded: tuple[str, ...] = ()
    codecs: Mapping[str, tuple[str, str]] = field(default_factory=dict)


def codec_changes(pairs: Iterable[tuple[Camera, VideoClip]]) -> dict[str, tuple[str, str]]:
    """The old and the new codec of each camera that was encoded into a video of another."""
    found = {camera.spec.name: (codec_of(camera) or "pictures", read_header(new.file).codec) for camera, new in pairs}
    return {name: (old, new) for name, (old, new) in found.items() if old != new}


@dataclass(frozen=True)
class Placed(Generic[Content]):
    """A packed episode, with its part of the split and whether it counts in the statistics."""

    content: Spooled[Content]
    part: str
    in_statistics: bool


class Writer(ABC, Generic[Content]):
    """A format. It is pickled for the workers.

    Attributes:
        title: The format's name in messages.
        lerobot_version: Set by the LeRobot writer, whose episodes are resampled to one rate and schema.
    """

    title: str
    lerobot_version: str | None = None

    @property
    def tag(self) -> str:
        """The revision that a copy gets on the Hub."""
        return self.lerobot_version or self.title.lower()

    @abstractmethod
    def pack(self, episode: Episode, episode_id: str, target: Target | None, scratch: Path) -> Packed[Content]:
        """Do one episode's costly work. Raises `RegraspError` to leave it out.

        Files go in `scratch`, a folder to make if it is needed. They last until the copy is published.
        """

    def set_aside(self, content: Content, spool: Path) -> Spooled[Content]:
        """Append it to `spool`, where it waits for `assemble`. What this returns is all that reaches the driver."""
        return append(spool, content)

    @abstractmethod
    def assemble(self, episodes: Iterable[Placed[Content]], spec: CopySpec, folder: Path) -> Sequence[EpisodeRef]:
        """Add the episodes to `folder` in order.

        Returns the copy's episodes as a reader finds them, or none if `pack` has read each back already.
        """

    def verify(self, episode: Episode, copy: Episode, target: Target | None) -> str | None:
        """How `copy`, which `assemble` returned, differs from `episode`; `None` if it does not."""
        raise NotImplementedError


def differs(how: str) -> VerificationError:
    return VerificationError(
        f"The copy did not match the source when it was read back, so it was discarded: {how.rstrip('.')}. "
        "If the source was not changing and the disk is sound, this is a bug in Regrasp; please report it."
    )

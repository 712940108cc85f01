"""An opened source: what it holds, with no episode loaded yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding
from regrasp.model.moments import Stats
from regrasp.model.stream import StreamSpec


class EpisodeRef(Protocol):
    """The way to one episode. Small and picklable, so that a worker can load it."""

    @property
    def source_index(self) -> int:
        """The source's own episode number, else its position from 0."""

    def files(self) -> Sequence[File]:
        """The source's files that hold this episode; they may hold others too."""

    def load(self) -> Episode:
        """Read the signals; pictures stay encoded. Raises `RegraspError` if this episode cannot be read."""


@dataclass(frozen=True, eq=False, slots=True)
class LostEpisode:
    """An episode that the source lists but that cannot be read. Loading it raises `reason`."""

    source_index: int
    reason: str

    def files(self) -> Sequence[File]:
        return ()

    def load(self) -> Episode:
        raise DamagedFileError(self.reason)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Episodes that share a schema.

    Attributes:
        name: Its path inside a folder of several datasets; empty when it is the source itself.
        streams: What its episodes hold, going by the data and not by the declarations.
        optional_streams: Those of `streams` that an episode may lack without being damaged.
        absent_streams: Declared, but held by no episode.
        findings: What opening it showed about the dataset as a whole.
        metadata_files: The files that describe it, by relative path. With them, and an episode's own
            files, the reader can derive that episode again.
        declared_stats: The source's normalisation statistics: stream, then statistic.
        extra: The format's other declarations, as JSON, carried for its writer.
        camera_rate_hz: The slowest camera's rate, where cameras do not follow the rows.
        parts: By `source_index`, the part that the source itself gives each episode that it holds out, such as
            `test`. Any other episode is for training.
        other_files: For a copy to name: paths in the source that no episode or metadata file accounts for.
    """

    location: str
    format: str
    rate_hz: float
    streams: Mapping[str, StreamSpec]
    episodes: Sequence[EpisodeRef]
    name: str = ""
    revision: str | None = None
    embodiment: str | None = None
    license: str | None = None
    optional_streams: frozenset[str] = frozenset()
    absent_streams: frozenset[str] = frozenset()
    findings: Sequence[Finding] = ()
    metadata_files: Mapping[str, File] = field(default_factory=dict)
    declared_stats: Mapping[str, Stats] | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    rate_is_assumed: bool = False
    camera_rate_hz: float | None = None
    parts: Mapping[int, str] = field(default_factory=dict)
    other_files: Sequence[str] = ()


def episode_label(dataset_name: str, source_index: int) -> str:
    """How users name an episode: `12`, or `task_a:12` in a folder of several datasets."""
    return f"{dataset_name}:{source_index}" if dataset_name else str(source_index)

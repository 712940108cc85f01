"""Rerun's `.rrd`, for viewing."""

from pathlib import Path
from types import MappingProxyType

from regrasp.exports.writers.episode_files import EpisodeFileWriter, refuse_without
from regrasp.model.episode import Episode


class RerunWriter(EpisodeFileWriter):
    title, suffix = "Rerun", "rrd"
    encoding = MappingProxyType({"crf": "18", "g": "15"})

    def __init__(self) -> None:
        refuse_without(self.title, "rerun", "rerun")

    def write(self, episode: Episode, episode_id: str, path: Path) -> None:
        from regrasp.formats.rerun import write_rrd

        write_rrd(episode, path, episode_id)

    def read_back(self, episode: Episode, path: Path) -> str | None:
        from regrasp.formats.rerun import count_samples, entities_of

        expected = {entity: len(stream) for entity, stream in entities_of(episode).items()}
        return None if expected == count_samples(path) else "samples are missing"

"""Packed episodes that wait in a scratch file. The driver holds only what it needs to deal them out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from regrasp.engine.spool import Spooled, append_to
from regrasp.formats.lerobot.packing import PackedEpisode
from regrasp.video.container import VideoHeader
from regrasp.video.remux import Cut


@dataclass(frozen=True)
class WaitingCut:
    cut: Spooled[Cut]
    header: VideoHeader
    frames: int
    size: int
    delay: int

    def can_follow(self, first: "WaitingCut") -> bool:
        """Whether the decoder that is set up for a file's first cut serves this one too."""
        one, other = ((h.decoder, h.width, h.height, h.pixel_format) for h in (self.header, first.header))
        return one == other and self.delay <= first.delay


@dataclass(frozen=True, slots=True)
class WaitingEpisode(Spooled[PackedEpisode]):
    """It loads without its videos, which wait one by one, since each goes to another file."""

    videos: Mapping[str, WaitingCut]
    schema: pa.Schema
    tasks: Sequence[str]
    batch_sizes: Sequence[tuple[int, int]]
    attributes: Mapping[str, Any]


def set_aside(episode: PackedEpisode, spool: Path) -> WaitingEpisode:
    with spool.open("ab") as stream:
        videos = {
            camera: WaitingCut(append_to(stream, cut), cut.header, cut.clip.count, cut.size, cut.delay)
            for camera, cut in episode.videos.items()
        }
        packed, table = append_to(stream, replace(episode, videos={})), episode.table
    return WaitingEpisode(
        packed.path, packed.offset, videos, table.schema, table.tasks, table.batch_sizes, episode.attributes
    )

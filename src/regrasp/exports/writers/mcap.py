"""MCAP with ROS 2 messages, which Regrasp reads as the same episode.

Named joints become a `JointState`, and poses, wrenches and twists a `PoseStamped`, `WrenchStamped` or `TwistStamped`.
Anything else becomes a `std_msgs` number or `MultiArray`, whose label lists the channels. Pictures are `sensor_msgs`
images or `foxglove_msgs/CompressedVideo`. Video with B-frames, or cut between key frames, is encoded again without
loss, which is several times larger and gives the episode another ID.
"""

from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np

from regrasp.exports.writers.episode_files import EpisodeFileWriter, refuse_without
from regrasp.files.local import LocalFile
from regrasp.model.episode import Episode
from regrasp.model.finding import plain_json
from regrasp.model.stream import Camera, Records, Signal, Stream, VideoClip
from regrasp.video.decode import pictures


class McapWriter(EpisodeFileWriter):
    title, suffix = "MCAP", "mcap"
    encoding = MappingProxyType({"crf": "0", "g": "15"})  # A quality of 0 loses nothing.

    def __init__(self) -> None:
        refuse_without(self.title, "ros", "mcap", "rosbags")

    def write(self, episode: Episode, episode_id: str, path: Path) -> None:
        from regrasp.formats.bags.native import write_mcap

        write_mcap(episode, path)

    def read_back(self, episode: Episode, path: Path) -> str | None:
        from regrasp.formats.bags.native import NativeEpisode

        copy = NativeEpisode(LocalFile.at(path)).load()
        if copy.findings or plain_json(vars(copy.manifest)) != plain_json(vars(replace(episode.manifest, cut=None))):
            return "the manifest differs"
        different = (name for name, stream in episode.streams.items() if not _is_same(stream, copy.streams.get(name)))
        return next((f"{name} differs" for name in different), None)


def _is_same(source: Stream, copy: Stream | None) -> bool:
    if copy is None or not np.array_equal(source.times_ns, copy.times_ns):
        return False
    if isinstance(source, Signal) and isinstance(copy, Signal):
        return np.array_equal(source.values, copy.values, equal_nan=True)
    if isinstance(source, Records) and isinstance(copy, Records):
        return repr(source.values.to_pylist()) == repr(copy.values.to_pylist())
    if not (isinstance(source, Camera) and isinstance(copy, Camera)):
        return False
    if isinstance(source.frames, VideoClip) and source.frames.edits:  # Colours take a round trip through RGB.
        pairs = zip(pictures(source), pictures(copy), strict=True)
        return all(np.abs(one.rgb().astype(int) - other.rgb()).mean() < 4 for one, other in pairs)
    pairs = zip(pictures(source), pictures(copy), strict=True)
    return all(np.array_equal(one.pixels(), other.pixels(), equal_nan=True) for one, other in pairs)

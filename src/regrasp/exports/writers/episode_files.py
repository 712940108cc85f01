"""Copies that are a file for each episode, with every stream at its own rate."""

import json
import shutil
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from regrasp.exports.writers.base import CopySpec, Packed, Placed, Writer, codec_changes, differs
from regrasp.files.local import LocalFile
from regrasp.formats.lerobot.target import Target
from regrasp.model.dataset import EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import MissingExtraError
from regrasp.model.parts import PART_FILE, TRAIN
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.container import read_header
from regrasp.video.decode import pictures, video_pictures
from regrasp.video.elementary import is_streamable
from regrasp.video.encode import encode_video
from regrasp.video.stills import LazyFrames, plain_image


@dataclass(frozen=True)
class WrittenFile:
    """`difference` says how the file differs from its episode when it is read back."""

    path: Path
    difference: str | None


class EpisodeFileWriter(Writer[WrittenFile]):
    """Give it a `title` and a `suffix`, and write `write` and `read_back`.

    Attributes:
        encoding: FFmpeg's options, for a format that plays packets as they come. Video with B-frames, or that starts
            between key frames, is then encoded again before `write` gets it.
    """

    suffix: str
    encoding: Mapping[str, str] | None = None

    @property
    def tag(self) -> str:
        return self.suffix

    @abstractmethod
    def write(self, episode: Episode, episode_id: str, path: Path) -> None: ...

    @abstractmethod
    def read_back(self, episode: Episode, path: Path) -> str | None:
        """How the file differs from `episode`; `None` if it does not."""

    def pack(self, episode: Episode, episode_id: str, target: Target | None, scratch: Path) -> Packed[WrittenFile]:
        scratch.mkdir(parents=True, exist_ok=True)
        episode = replace(episode, streams={name: stream for name, stream in episode.streams.items() if len(stream)})
        cameras = {c.spec.name: self._playable(c, scratch / f"{n}.mp4") for n, c in enumerate(episode.cameras)}
        path = scratch / f"episode.{self.suffix}"
        self.write(replace(episode, streams={**episode.streams, **cameras}), episode_id, path)
        videos = [camera.spec.name for camera in episode.cameras if isinstance(camera.frames, VideoClip)]
        copied = tuple(name for name in videos if cameras[name] is episode.streams[name])
        reencoded = tuple(name for name in videos if name not in copied)
        clips = ((camera, cameras[camera.spec.name].frames) for camera in episode.cameras)
        codecs = codec_changes((camera, clip) for camera, clip in clips if isinstance(clip, VideoClip))
        for video in scratch.glob("*.mp4"):
            video.unlink()
        return Packed(WrittenFile(path, self.read_back(episode, path)), copied, reencoded, codecs)

    def assemble(self, episodes: Iterable[Placed[WrittenFile]], spec: CopySpec, folder: Path) -> Sequence[EpisodeRef]:
        """Several parts get a folder each, which readers take for a split."""
        packed = list(episodes)
        has_parts = len({episode.part for episode in packed}) > 1
        for number, episode in enumerate(packed):
            if (file := episode.content.load()).difference:
                raise differs(f"in its episode {number}, {file.difference}")
            (home := folder / episode.part if has_parts else folder).mkdir(exist_ok=True)
            shutil.move(file.path, home / f"episode_{number:06d}.{self.suffix}")
        for part in {episode.part for episode in packed} - {TRAIN}:
            (path := (folder / part if has_parts else folder) / PART_FILE).parent.mkdir(exist_ok=True)
            path.write_text(json.dumps({"part": part}))
        return ()

    def _playable(self, camera: Camera, path: Path) -> Camera:
        clip = camera.frames
        if self.encoding is None or not isinstance(clip, VideoClip):
            return camera
        header = read_header(clip.file)
        if header.shape[-1] == 1:
            stills = LazyFrames(lambda n: plain_image(next(pictures(camera, [n])).pixels()), range(len(camera)))
            return replace(camera, frames=stills)
        if is_streamable(clip):
            return camera
        frames = (picture.frame for picture in video_pictures(clip, range(clip.count)))
        encode_video(path, frames, header.rate_hz or 30, pixel_format=header.pixel_format, options=dict(self.encoding))
        return replace(camera, frames=VideoClip(LocalFile.at(path), 0, clip.count))


def refuse_without(title: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise MissingExtraError(f"Writing {title}", extra)

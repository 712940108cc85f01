"""LeRobot v3.0 and v2.1."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.exports.writers.base import CopySpec, Packed, Placed, Writer, codec_changes, differs
from regrasp.files.local import LocalFolder
from regrasp.formats.columns import from_numbers
from regrasp.formats.lerobot.card import write_card
from regrasp.formats.lerobot.carried import carry_lookups, seeded_tasks
from regrasp.formats.lerobot.packing import (
    PackedEpisode,
    pack_episode,
    written_column,
    written_images,
    written_pictures,
    written_tasks,
)
from regrasp.formats.lerobot.reader import LeRobotReader
from regrasp.formats.lerobot.target import SOURCE_TIME, Target
from regrasp.formats.lerobot.waiting import WaitingEpisode, set_aside
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.model.dataset import EpisodeRef
from regrasp.model.encoding import Encoding
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Severity
from regrasp.model.stream import Camera, Clock, Records, Signal, Stream, StreamSpec, VideoClip
from regrasp.video.container import read_header
from regrasp.video.decode import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, pictures
from regrasp.video.remux import copied_frames

_MOST_MEAN_ERROR = 4.0  # Levels of 255, over a frame's thumbnail.
_FEWEST_TO_PAIR = 30


class LeRobotWriter(Writer[PackedEpisode]):
    def __init__(self, version: str) -> None:
        self.title, self.lerobot_version = f"LeRobot {version}", version

    def pack(self, episode: Episode, episode_id: str, target: Target | None, scratch: Path) -> Packed[PackedEpisode]:
        assert target
        packed = pack_episode(episode, target, scratch)
        copied = tuple(name for name, cut in packed.videos.items() if not cut.reencoded)
        encoded = {name: cut.clip for name, cut in packed.videos.items() if cut.reencoded}
        names = {name: spec.name for name, spec in target.specs.items() if spec.name in encoded}
        pairs = ((camera, encoded[names[camera.spec.name]]) for camera in episode.cameras if camera.spec.name in names)
        return Packed(packed, copied, tuple(encoded), codec_changes(pairs))

    def set_aside(self, content: PackedEpisode, spool: Path) -> WaitingEpisode:
        return set_aside(content, spool)

    def assemble(self, episodes: Iterable[Placed[PackedEpisode]], spec: CopySpec, folder: Path) -> Sequence[EpisodeRef]:
        assert spec.target
        target, first, count = spec.target, spec.datasets[0], 0
        writer = DatasetWriter(folder, target, spec.scratch, seeded_tasks(first))
        for episode in episodes:
            assert isinstance(episode.content, WaitingEpisode)
            writer.add(episode.content, episode.part, in_statistics=episode.in_statistics)
            count += 1
        writer.finish(first.extra, spec.pool, spec.progress)
        carry_lookups(first, folder)
        try:
            copy = LeRobotReader().open(LocalFolder(folder))
        except RegraspError as error:
            raise differs(str(error)) from error
        problems = [finding.message for finding in copy.findings if finding.severity is not Severity.INFO]
        if problems or len(copy.episodes) != count or copy.rate_hz != target.rate_hz:
            raise differs(problems[0] if problems else "it has other episodes or another rate")
        frames, licenses = copy.extra["info"]["total_frames"], [dataset.license for dataset in spec.datasets]
        write_card(folder, target, episodes=count, frames=frames, tasks=writer.tasks, licenses=licenses)
        return copy.episodes

    def verify(self, episode: Episode, copy: Episode, target: Target | None) -> str | None:
        assert target
        grid = episode.grid
        if copy.findings:
            return copy.findings[0].message
        if len(copy.lead) != len(grid) or copy.lead.clock is not Clock.SYNTHETIC or copy.manifest.start_ns:
            return "the frames or their timestamps differ"
        tasks = copy.streams[TASK_STREAM]
        if not isinstance(tasks, Records) or tasks.values.to_pylist() != written_tasks(episode).to_pylist():
            return "the instruction differs"
        if target.adds_source_time:
            times = copy.streams.get(SOURCE_TIME.name)
            if not isinstance(times, Signal) or not np.array_equal(times.values[:, 0], grid.source_times_s):
                return "the original times differ"
        for name, spec in target.specs.items():
            source, most_error = episode.streams.get(name), _most_error(target.encoding_of(spec))
            if not _same(source, grid.samples_of(name), copy.streams.get(spec.name), spec, most_error):
                return f"{name} differs"
        return None


def _most_error(encoding: Encoding) -> float:
    """A coarser quality than our own was asked for, and is no fault of the copy."""
    return float(_MOST_MEAN_ERROR * 2 ** (max((encoding.crf or 0) - 20, 0) / 12))


def _same(
    source: Stream | None, samples: NDArray[np.intp], copy: Stream | None, spec: StreamSpec, most_error: float
) -> bool:
    if copy is None or len(copy) != len(samples):
        return False
    if isinstance(source, Camera) or isinstance(copy, Camera):
        return isinstance(copy, Camera) and _same_pictures(
            source if isinstance(source, Camera) else None, samples, copy, spec, most_error
        )
    if isinstance(copy, Signal) and spec.is_numeric:
        if isinstance(source, Signal):
            return np.array_equal(source.values[samples], copy.values, equal_nan=True)
        return bool(np.isnan(copy.values).all())
    values = from_numbers(copy.values) if isinstance(copy, Signal) else copy.values
    return repr(values.to_pylist()) == repr(written_column(source, samples, spec).to_pylist())


def _same_pictures(
    source: Camera | None, samples: NDArray[np.intp], copy: Camera, spec: StreamSpec, most_error: float
) -> bool:
    if not isinstance(copy.frames, VideoClip):
        pairs_of_files = zip(written_images(source, samples, spec), copy.frames, strict=True)
        return all(one == other or _same_pixels(replace(copy, frames=[one, other])) for one, other in pairs_of_files)
    if source is None or not isinstance(source.frames, VideoClip) or source.spec.shape != spec.shape:
        sides = written_pictures(source, samples, spec), (picture.rgb() for picture in pictures(copy))
        return _look_alike(
            *(np.stack([_thumbnail(pixels) for pixels in side]) for side in sides), most_error=most_error
        )
    is_copied = copied_frames(source.frames, samples, copy.frames)
    if len(copied := np.flatnonzero(is_copied)):
        probes = np.unique(copied[[0, len(copied) // 2, -1]])
        found = list(pictures(copy, probes.tolist()))
        # Equal packets give equal pictures if the decoder is set up alike, which a container may state differently.
        if read_header(source.frames.file).decoder != read_header(copy.frames.file).decoder:
            pairs = zip(pictures(source, samples[probes].tolist()), found, strict=True)
            if not all(np.array_equal(one.pixels(), other.pixels()) for one, other in pairs):
                return False
    if not len(encoded := np.flatnonzero(~is_copied)):
        return True
    expected = np.stack([picture.thumbnail() for picture in pictures(source, samples[encoded].tolist())])
    actual = np.stack([picture.thumbnail() for picture in pictures(copy, encoded.tolist())])
    if len(copied) and len(encoded) < _FEWEST_TO_PAIR:  # The copied frames around them hold them in step.
        return bool(_mean_errors(expected, actual).max() <= most_error)
    return _look_alike(expected, actual, most_error=most_error)


def _same_pixels(camera: Camera) -> bool:
    one, other = pictures(camera, [0, 1])
    return np.array_equal(one.pixels(), other.pixels(), equal_nan=True)


def _thumbnail(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    size = max(min(pixels.shape[1] // 4, THUMBNAIL_WIDTH), 1), max(min(pixels.shape[0] // 4, THUMBNAIL_HEIGHT), 1)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX).convert("L"))


def _look_alike(expected: NDArray[np.uint8], actual: NDArray[np.uint8], *, most_error: float) -> bool:
    errors = _mean_errors(expected, actual)
    if errors.max() > most_error:
        return False
    # In a slow scene, neighbouring frames are within that error too; so the right pairing must also fit best.
    shifted = (_mean_errors(expected[1:], actual[:-1]), _mean_errors(expected[:-1], actual[1:]))
    return len(actual) < 2 or all(errors.mean() <= 1.1 * other.mean() + 0.05 for other in shifted)


def _mean_errors(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> NDArray[np.float64]:
    return np.asarray((np.maximum(one, other) - np.minimum(one, other)).mean(axis=(1, 2)))

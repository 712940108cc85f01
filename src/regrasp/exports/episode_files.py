"""Copies that are a file for each episode, with every stream at its own rate: MCAP and Rerun."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from regrasp.exports.job import Job, Written, unread_parts
from regrasp.exports.privacy import Redactor
from regrasp.files.local import LocalFile
from regrasp.model.episode import Episode
from regrasp.model.errors import MissingExtraError
from regrasp.model.finding import plain_json
from regrasp.model.stream import Camera, Records, Signal, Stream, VideoClip
from regrasp.video.container import read_header
from regrasp.video.decode import pictures, video_pictures
from regrasp.video.elementary import is_streamable
from regrasp.video.encode import encode_video
from regrasp.video.stills import LazyFrames, plain_image

TITLES = {"mcap": "MCAP", "rrd": "Rerun"}
_NEEDS = {"mcap": (("mcap", "rosbags"), "ros"), "rrd": (("rerun",), "rerun")}
_FOR_VIEWING = {"mcap": {"crf": "0", "g": "15"}, "rrd": {"crf": "18", "g": "15"}}  # A quality of 0 loses nothing.


def refuse_if_missing(kind: str) -> None:
    try:
        for module in _NEEDS[kind][0]:
            import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"Writing {TITLES[kind]}", _NEEDS[kind][1]) from error


def write_episode_file(task: tuple[Job, Path], kind: str, redactor: Redactor) -> Written | str:
    """Write it and read it back. Text says how the file differs from the episode."""
    job, path = task
    recorded = job.recorded()
    source, episode_id = job.at_own_rates(recorded), job.id_of(recorded)
    source = replace(source, streams={name: stream for name, stream in source.streams.items() if len(stream)})
    source, redacted = redactor.episode(source)
    with TemporaryDirectory(dir=path.parent) as scratch:
        cameras = {c.spec.name: _streamable(c, Path(scratch, f"{n}.mp4"), kind) for n, c in enumerate(source.cameras)}
        episode = replace(source, streams={**source.streams, **cameras})
        difference = _as_mcap(episode, source, path) if kind == "mcap" else _as_rrd(episode, path, episode_id)
    videos = [camera.spec.name for camera in source.cameras if isinstance(camera.frames, VideoClip)]
    return difference or Written(
        dataset=job.entry.dataset,
        source_index=job.entry.ref.source_index,
        id=episode_id,
        frames=len(source.lead),
        repeated_rows=0,
        dropped_rows=0,
        cut_rows=0,
        longest_hold_s=0.0,
        reencoded=tuple(name for name in videos if cameras[name] is not source.streams[name]),
        copied=tuple(name for name in videos if cameras[name] is source.streams[name]),
        repairs=job.entry.repairs.to_json(),
        unread=unread_parts(recorded),
        redacted=redacted,
    )


def _streamable(camera: Camera, path: Path, kind: str) -> Camera:
    """Viewers play packets as they come, which rules out B-frames and a start between key frames."""
    clip = camera.frames
    if not isinstance(clip, VideoClip):
        return camera
    header = read_header(clip.file)
    if header.shape[-1] == 1:
        return replace(
            camera, frames=LazyFrames(lambda n: plain_image(next(pictures(camera, [n])).pixels()), range(len(camera)))
        )
    if is_streamable(clip):
        return camera
    frames = (picture.frame for picture in video_pictures(clip, range(clip.count)))
    encode_video(path, frames, header.rate_hz or 30, pixel_format=header.pixel_format, options=_FOR_VIEWING[kind])
    return replace(camera, frames=VideoClip(LocalFile.at(path), 0, clip.count))


def _as_mcap(episode: Episode, source: Episode, path: Path) -> str | None:
    from regrasp.formats.bags.native import NativeEpisode, write_mcap

    write_mcap(episode, path)
    copy = NativeEpisode(LocalFile.at(path)).load()
    if copy.findings or plain_json(vars(copy.manifest)) != plain_json(vars(replace(source.manifest, cut=None))):
        return "the manifest differs"
    return next(
        (f"{name} differs" for name, s in source.streams.items() if not _is_same(s, copy.streams.get(name))), None
    )


def _as_rrd(episode: Episode, path: Path, name: str) -> str | None:
    from regrasp.formats.rerun import count_samples, write_rrd

    return None if write_rrd(episode, path, name) == count_samples(path) else "samples are missing"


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

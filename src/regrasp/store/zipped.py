"""Pictures that lived inside a bag or an array, kept as a zip of image files because they are too large for a pack."""

import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged
from regrasp.files.derived import DerivedFile
from regrasp.files.local import LocalFile
from regrasp.model.episode import Episode
from regrasp.model.files import File
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.stills import LazyFrames, image_format

MOST_PACKED_BYTES = 8 << 20


@dataclass(frozen=True)
class _ZipFrames:
    file: File

    def __call__(self, number: int) -> bytes:
        try:
            archive = _open(self.file)
            return archive.read(archive.filelist[number])
        except (zipfile.BadZipFile, zlib.error, IndexError, OSError, EOFError) as error:
            raise damaged(self.file, "these pictures are damaged", "Run `regrasp verify --full`.") from error


def zipped_frames(file: File, count: int) -> LazyFrames:
    return LazyFrames(_ZipFrames(file), range(count))


def file_of(camera: Camera) -> File | None:
    """The file that the store keeps for a camera, unless its pictures are in the pack."""
    frames = camera.frames
    if isinstance(frames, VideoClip):
        return frames.file
    return frames.read.file if isinstance(frames, LazyFrames) and isinstance(frames.read, _ZipFrames) else None


def with_own_files(episode: Episode, episode_id: str, folder: Path) -> tuple[Episode, list[File]]:
    """An episode that needs no reader to get at its pictures, and the files that were made for that in `folder`."""
    from regrasp.store.redaction import own_video  # Late, so that a query does not load FFmpeg.
    from regrasp.video.container import read_index

    streams, made = dict(episode.streams), list[File]()
    if episode.cameras:
        folder.mkdir(exist_ok=True)
    for number, camera in enumerate(episode.cameras):
        frames, path = camera.frames, folder / uuid.uuid4().hex
        if isinstance(frames, VideoClip) and isinstance(frames.file, DerivedFile):
            if frames.count == read_index(frames.file).frames:
                with frames.file.open() as source, path.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
                frames = replace(frames, file=LocalFile.at(path))
            else:  # A part of a long recording.
                frames = replace(own_video(replace(frames, edits=frozenset()), folder)[0], edits=frames.edits)
            made.append(frames.file)
        elif isinstance(frames, LazyFrames) and len(frames) * len(frames[len(frames) // 2]) > MOST_PACKED_BYTES:
            _write(frames, path, f"{episode_id} {number}")
            made.append(LocalFile.at(path))
            frames = zipped_frames(made[-1], len(frames))
        elif isinstance(frames, LazyFrames):
            frames = list(frames)
        streams[camera.spec.name] = replace(camera, frames=frames)
    return replace(episode, streams=streams, stamps={}, as_recorded=None), made


def _write(frames: Iterable[bytes], path: Path, title: str) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = title.encode(errors="replace")[:1000]  # No two episodes share one, so a purge is simple.
        for number, content in enumerate(frames):
            kind = image_format(content) or "bin"
            entry = zipfile.ZipInfo(f"{number:06d}.{kind}")
            entry.create_system = 3
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED if kind in ("tiff", "bin") else zipfile.ZIP_STORED, 1)


@job_cache(8)
def _open(file: File) -> zipfile.ZipFile:
    return zipfile.ZipFile(file.open())

"""Episodes that wait in a job's scratch folder between its passes, so that their source is read once."""

from collections.abc import Mapping
from contextlib import suppress

from regrasp.engine.spool import Spooled, SpoolFolder
from regrasp.model.episode import Episode
from regrasp.model.files import File
from regrasp.model.stream import VideoClip
from regrasp.video.container import VideoIndex, portable_index, remember_index

Kept = Spooled[tuple[Episode, Mapping[File, VideoIndex]]]


def keep(episode: Episode, spool: SpoolFolder | None) -> Kept | None:
    """Video stays where it is, but the indices that have been read of it are kept too."""
    clips = (camera.frames for camera in episode.cameras if isinstance(camera.frames, VideoClip))
    indices = {clip.file: index for clip in clips if (index := portable_index(clip))}
    return spool.keep((episode, indices)) if spool else None


def kept_episode(kept: Kept | None) -> Episode | None:
    """`None` if there was no room to keep it, or if the job that did has ended."""
    if kept:
        with suppress(OSError):
            episode, indices = kept.load()
            for file, index in indices.items():
                remember_index(file, index)
            return episode
    return None

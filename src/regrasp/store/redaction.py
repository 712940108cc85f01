"""Giving an episode's video a file of its own."""

import uuid
from pathlib import Path

from regrasp.files.local import LocalFile
from regrasp.model.stream import VideoClip
from regrasp.video.container import read_header
from regrasp.video.remux import cut_frames, join_cuts

_FALLBACK_RATE_HZ = 30


def own_video(clip: VideoClip, folder: Path) -> tuple[VideoClip, bool]:
    """The clip in a file of its own, and whether it had to be encoded anew because it began between key frames."""
    rate_hz = read_header(clip.file).rate_hz or _FALLBACK_RATE_HZ
    folder.mkdir(exist_ok=True)
    target = folder / f"{uuid.uuid4().hex}.mp4"
    cut = cut_frames(clip, range(clip.count), rate_hz, target, keep_turn=True)
    if not cut.reencoded:
        join_cuts(target, rate_hz, [cut])
    return VideoClip(LocalFile.at(target), 0, clip.count), cut.reencoded

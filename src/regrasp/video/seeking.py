"""Decoding single frames from anywhere in many videos."""

import hashlib
import pickle
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from regrasp.files.cache import keep
from regrasp.model.files import File
from regrasp.model.stream import VideoClip
from regrasp.video.container import VideoIndex, read_index
from regrasp.video.decode import VideoPicture, decode_directly, new_decoder, video_pictures
from regrasp.video.edits import edit_frame

_INDICES_IN_MEMORY, _DECODERS, _OPEN_FILES = 4096, 16, 32


class FrameFinder:
    """For one thread. A file is indexed on first use, and the index is left in `scratch` for the others.

    Files stay open until `close`, after which it can be used again.
    """

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._index = lru_cache(_INDICES_IN_MEMORY)(self._load_index)
        self._decoder = lru_cache(_DECODERS)(new_decoder)
        self._open: dict[File, BinaryIO] = {}

    def pictures(self, clip: VideoClip, frames: Sequence[int]) -> list[VideoPicture]:
        """`frames` may repeat but not go back. Raises `UndecodableFrameError`."""
        index, found = self._index(clip.file), []
        if len(index.positions):
            with suppress(av.FFmpegError, OSError):
                decoder, packets = self._decoder(index.header.decoder), index.packets_of(clip)[np.asarray(frames)]
                decoded = decode_directly(decoder, self._source(clip.file), index, packets)
                found = [VideoPicture(edit_frame(frame, clip.edits)) for frame in decoded]
        # The ordinary way reads every format, and names any damage.
        return found if len(found) == len(frames) else list(video_pictures(clip, frames))

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _source(self, file: File) -> BinaryIO:
        if file not in self._open:
            if len(self._open) == _OPEN_FILES:
                self.close()
            self._open[file] = file.open()
        return self._open[file]

    def _load_index(self, file: File) -> VideoIndex:
        path = self._scratch / hashlib.sha256(f"{file.location}\0{file.size}".encode(errors="replace")).hexdigest()
        try:
            index: VideoIndex = pickle.loads(path.read_bytes())
        except OSError:
            keep(path, pickle.dumps(index := read_index(file)))
        return index

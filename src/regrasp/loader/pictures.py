"""A camera's pictures as arrays with the channels first: decoded when asked for, or prepared once.

Prepared pictures are kept raw, at up to 512 by 512 pixels. They lie by episode in `REGRASP_CACHE` (by default
`~/.cache/regrasp`), so an interrupted run goes on, and the next release prepares only its new episodes. The folder is
safe to delete, even during training. `purge` deletes an episode's frames on the machine that runs it, and on no other.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from regrasp.files.blocks import BlockCache
from regrasp.files.cache import episode_cache
from regrasp.formats.lerobot.packing import depth_of
from regrasp.loader.table import Array, FrameTable
from regrasp.model.errors import RegraspError
from regrasp.model.stream import Camera, Clock, Role, StreamSpec, VideoClip
from regrasp.video.decode import Picture, VideoPicture, pictures
from regrasp.video.seeking import FrameFinder
from regrasp.video.stills import fitted

_PREPARED_VERSION = 2


class PictureReader:
    """For one thread."""

    def __init__(self, table: FrameTable) -> None:
        self._table, self._finder = table, FrameFinder(table.scratch / "indices")
        self._blocks = BlockCache(table.scratch / "blocks", table.cache_bytes)

    def read(self, spec: StreamSpec, episodes: Array, rows: Array) -> Array:
        """The pictures in `rows` of the table, which has a line of rows for each of `episodes`."""
        found = np.empty((*rows.shape, spec.shape[2], *spec.shape[:2]), _dtype(spec))
        with closing(self._finder):
            for episode, own, out in zip(episodes.tolist(), rows, found, strict=True):
                self._fill(spec, episode, own, out)
        return found

    def _fill(self, spec: StreamSpec, episode: int, rows: Array, out: Array) -> None:
        footage = self._table.footage[episode][spec.name]
        if footage.frames is None:
            out[:] = 0
            return
        if footage.prepared:
            with suppress(OSError):  # The cache is safe to delete at any time.
                _read_prepared(footage.prepared, rows - self._table.starts[episode], out)
                return
        samples = self._table[spec.name][rows].tolist()
        wanted = sorted(set(samples))
        decoded: Iterable[Picture]
        if isinstance(clip := footage.frames, VideoClip):
            decoded = self._finder.pictures(replace(clip, file=self._blocks.over(clip.file)), wanted)
        else:
            decoded = pictures(Camera(spec, np.array(wanted), Clock.SYNTHETIC, clip), wanted)
        by_sample = dict(zip(wanted, decoded, strict=True))
        for picture, own in zip(map(by_sample.__getitem__, samples), out, strict=True):
            if isinstance(picture, VideoPicture) and (picture.frame.height, picture.frame.width, 3) == spec.shape:
                picture.write_planes(own)
            else:
                own[:] = _as_array(picture, spec)


def prepare(episode: str, camera: Camera, samples: Array, spec: StreamSpec) -> str:
    """The path of a file with the picture of each row, which is written unless it is there already."""
    frames = camera.frames
    if isinstance(frames, VideoClip):
        content = repr((frames.file.location, frames.file.size, frames.start, sorted(frames.edits))).encode()
    else:
        content = b"".join(frames[number] for number in (0, len(frames) // 2, -1))
    recipe = repr((_PREPARED_VERSION, spec.name, spec.shape, spec.role.value)).encode()
    path = episode_cache(episode) / f"frames-{hashlib.sha256(recipe + samples.tobytes() + content).hexdigest()[:24]}"
    size = len(samples) * picture_bytes(spec)
    if not path.exists() or path.stat().st_size != size:
        path.parent.mkdir(parents=True, exist_ok=True)
        if (free := shutil.disk_usage(path.parent).free) < size:
            raise OSError(28, f"Only {free / 1e9:.1f} GB are free for prepared frames", str(path.parent))
        _write(path, (_as_array(picture, spec) for picture in pictures(camera, samples.tolist())))
    return str(path)


def refuse_unprepared(specs: Sequence[StreamSpec]) -> None:
    """Raw frames at a camera's own size would fill a disk without anyone having asked for that."""
    if large := [spec for spec in specs if spec.shape[0] * spec.shape[1] > 512 * 512]:
        raise RegraspError(
            f"{large[0].name}: prepared frames are at most 512 x 512 pixels, and it has {large[0].shape[1]} x "
            f'{large[0].shape[0]}. Give the size at which you train, such as size="224x224".'
        )


def picture_bytes(spec: StreamSpec) -> int:
    return spec.width * np.dtype(_dtype(spec)).itemsize


def is_depth(spec: StreamSpec) -> bool:
    return spec.role is Role.DEPTH and spec.shape[2] == 1


def _dtype(spec: StreamSpec) -> type[np.generic]:
    return np.float32 if is_depth(spec) else np.uint8


def _as_array(picture: Picture, spec: StreamSpec) -> Array:
    pixels = fitted(picture.rgb() if spec.shape[2] == 3 else picture.pixels()[:, :, :1], *spec.shape[:2])
    if is_depth(spec):  # LeRobot gives millimetres, whatever was stored.
        info = spec.extra.get("info", {})
        if spec.dtype == "video":
            pixels = np.rint(depth_of(pixels, {**info, "depth_unit": "mm"}))
        elif info.get("depth_unit") == "m":
            pixels = pixels * 1000.0
    return np.require(pixels, _dtype(spec), "W").transpose(2, 0, 1)


def _write(path: Path, arrays: Iterable[Array]) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        with Path(folder, "frames").open("wb") as stream:
            for array in arrays:
                stream.write(np.ascontiguousarray(array).data)
        Path(folder, "frames").replace(path)


def _read_prepared(path: str, rows: Array, out: Array) -> None:
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path costs as much as the read)
        for picture, row in zip(out, rows.tolist(), strict=True):
            stream.seek(row * picture.nbytes)
            if stream.readinto(picture) != picture.nbytes:
                raise OSError("cut off")

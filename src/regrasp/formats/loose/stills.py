"""Cameras that are kept as a picture file for each frame, or as an npy file for each.

Pictures keep the places that their numbers give them, so that a lost one shifts no other.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.files.damage import read_whole
from regrasp.formats.arrays import is_pictures, picture_file
from regrasp.formats.loose.npy import read_npy
from regrasp.formats.roles import is_camera_name
from regrasp.formats.timeline import unix_units
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.video.container import MAX_PIXELS
from regrasp.video.levels import ColourLevels
from regrasp.video.stills import LazyFrames

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")
_NUMBER = re.compile(r"([0-9]{10}\.[0-9]{1,9}|[0-9]{1,19})")
_MOST_CAMERAS = 16
_MOST_SAMPLED = 3


def npy_frames(files: Mapping[str, File]) -> dict[str, File]:
    """The npy files that are numbered alike and each hold one picture, going by a few of them."""
    series = defaultdict[tuple[str, ...], dict[str, File]](dict)
    for path, file in files.items():
        folder, _, name = path.rpartition("/")
        if is_npy(name) and _NUMBER.search(name):
            series[folder, *_NUMBER.split(name)[::2]][path] = file
    found: dict[str, File] = {}
    for own in (own for own in series.values() if len(own) > 1):
        sampled = list(own)[:: -(-len(own) // _MOST_SAMPLED)]
        found |= own if any(_holds_picture(path, own[path]) for path in sampled) else {}
    return found


def is_npy(path: str) -> bool:
    return path.lower().endswith(".npy")


def _holds_picture(path: str, file: File) -> bool:
    """A table of steps can have the shape of a grey picture, and stacked episodes or points that of one in floats."""
    with suppress(DamagedFileError):
        array = read_npy(file)
        is_plain = len(array.shape) == 3 and array.dtype == np.uint8 and array.shape[2] == 3
        return (is_plain or is_camera_name(path)) and is_pictures(path, (1, *array.shape), array.dtype)
    return False


def listed_stills(column: object, pictures: Mapping[str, File]) -> dict[int, str]:
    """For a column of pictures' paths, which may be those of another machine: the picture of each row that has one."""
    if (
        not isinstance(column, np.ndarray)
        or column.ndim != 1
        or not str(next(iter(column), "")).lower().endswith((*PICTURE_SUFFIXES, ".npy"))
    ):
        return {}
    by_end = defaultdict(list)
    for path in pictures:
        for start in range(len(parts := path.split("/"))):
            by_end[tuple(parts[start:])].append(path)
    found: dict[int, str] = {}
    for row, parts in enumerate(re.split(r"[/\\]", str(text)) for text in column):
        # A bare name would also fit another camera's frame, where this one's is missing.
        ends = (tuple(parts[start:]) for start in range(max(len(parts) - 1, 1)))
        fitting = next((by_end[end] for end in ends if end in by_end), [parts[-1]] if parts[-1] in pictures else [])
        found |= {row: fitting[0]} if len(fitting) == 1 else {}
    return found


def numbered_stills(pictures: Mapping[str, File], steps: int) -> Iterator[tuple[str, LazyFrames, NDArray[Any] | None]]:
    """Each camera's path without the frames' numbers, its frames, and their times if those numbers are Unix time."""
    series = defaultdict(list)
    for path, file in pictures.items():
        folder, _, name = path.rpartition("/")
        pieces = _NUMBER.split(name.rpartition(".")[0])
        series[folder, tuple(pieces[::2]), is_npy(name)].append((pieces[1::2], file))
    for (folder, texts, are_arrays), frames in series.items():
        counts = [len(set(own)) for own in zip(*(numbers for numbers, _ in frames), strict=True)]
        counter = max(range(len(counts)), key=lambda at: (counts[at], len(frames[0][0][at]), at))
        cameras = defaultdict(list)
        for numbers, file in frames:  # Any other number that takes few values is the camera's.
            kept = (
                n if at != counter and counts[at] <= min(_MOST_CAMERAS, len(frames) // 2 or 1) else ""
                for at, n in enumerate(numbers)
            )
            name = "".join(text + number for text, number in zip(texts, [*kept, ""], strict=True))
            cameras[f"{folder}/{name}"].append((float(n) if "." in (n := numbers[counter]) else int(n), file))
        for name, own in cameras.items():
            own.sort(key=lambda frame: frame[0])
            stamps, files = np.array([number for number, _ in own]), dict(enumerate(file for _, file in own))
            is_dated = bool(unix_units(own[0][0])) and stamps.dtype.kind in "if"
            first, last = own[0][0], own[-1][0]
            ends_with_rows = last - steps in (-1, 0)
            if not is_dated and (ends_with_rows or last - first < 2 * len(own)) and 1 in np.diff(stamps):
                # Numbers start at 0 or 1, so a later start means that the first frames are lost.
                first = last + 1 - steps if ends_with_rows and first > 1 else first
                files = {int(number - first): file for number, file in own}
            yield name, as_frames(name, files, max(files) + 1, are_arrays=are_arrays), stamps if is_dated else None


def as_frames(name: str, files: Mapping[int, File], count: int, *, are_arrays: bool) -> LazyFrames:
    read = map(_pixels, list(files.values())[:: -(-len(files) // _MOST_SAMPLED)] if are_arrays else ())
    sampled = [pixels for pixels in read if pixels is not None]
    levels = ColourLevels.of(name, np.array([pixels for pixels in sampled if pixels.shape == sampled[0].shape]))
    load = partial(_read_array, levels=levels) if are_arrays else partial(read_whole, most_bytes=4 * MAX_PIXELS)
    return LazyFrames(partial(_read, load, [files.get(n) for n in range(count)]), range(count), levels.findings)


def _read(read: Callable[[File], bytes], files: Sequence[File | None], number: int) -> bytes:
    """Empty where there is no file, so that the gate names that frame."""
    return read(file) if (file := files[number]) else b""


def _read_array(file: File, levels: ColourLevels) -> bytes:
    return b"" if (pixels := _pixels(file)) is None else picture_file(pixels, levels)


def _pixels(file: File) -> NDArray[Any] | None:
    with suppress(DamagedFileError):
        array = read_npy(file)
        if is_pictures("depth", (1, *array.shape), array.dtype) and file.size <= 4 * MAX_PIXELS:
            return array.block(0, array.shape)
    return None

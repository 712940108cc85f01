"""Cameras that are kept as a picture file for each frame."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.files.damage import read_whole
from regrasp.formats.timeline import unix_units
from regrasp.model.files import File
from regrasp.video.container import MAX_PIXELS
from regrasp.video.stills import LazyFrames

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")
_NUMBER = re.compile(r"([0-9]{10}\.[0-9]{1,9}|[0-9]{1,19})")
_MOST_CAMERAS = 16


def listed_stills(column: object, pictures: Mapping[str, File]) -> dict[int, str]:
    """For a column of pictures' paths, which may be those of another machine: the picture of each row that has one."""
    if (
        not isinstance(column, np.ndarray)
        or column.ndim != 1
        or not str(next(iter(column), "")).lower().endswith(PICTURE_SUFFIXES)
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


def numbered_stills(pictures: Mapping[str, File]) -> Iterator[tuple[str, LazyFrames, NDArray[Any] | None]]:
    """Each camera's path without the frames' numbers, its frames, and their times if those numbers are Unix time."""
    series = defaultdict(list)
    for path, file in pictures.items():
        folder, _, name = path.rpartition("/")
        pieces = _NUMBER.split(name.rpartition(".")[0])
        series[folder, tuple(pieces[::2])].append((pieces[1::2], file))
    for (folder, texts), frames in series.items():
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
            if not is_dated and own[-1][0] - own[0][0] < 2 * len(own) and 1 in np.diff(stamps):
                files = {int(number - own[0][0]): file for number, file in own}  # A lost frame must shift no other.
            yield name, as_frames(files, max(files) + 1), stamps if is_dated else None


def as_frames(files: Mapping[int, File], count: int) -> LazyFrames:
    return LazyFrames(partial(_read, [files.get(number) for number in range(count)]), range(count))


def _read(files: Sequence[File | None], number: int) -> bytes:
    """Empty where there is no file, so that the gate names that frame."""
    return read_whole(file, 4 * MAX_PIXELS) if (file := files[number]) else b""

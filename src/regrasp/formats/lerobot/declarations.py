"""The entries of `meta/` as records. Any field may be missing or of the wrong type, and parsing never fails."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from regrasp.formats.documents import as_int, as_object, as_text

MODALITY_STREAMS = {"state": "observation.state", "action": "action"}
_DESCRIBED = ("dtype", "shape", "names", "fps", "units", "frame", "convention")


@dataclass(frozen=True, slots=True)
class DeclaredInfo:
    """`info.json`. The rate, the path templates and the splits are as written, since findings quote them."""

    codebase_version: str
    robot_type: str | None
    chunks_size: int | None
    total_episodes: int | None
    total_frames: int | None
    fps: object
    data_path: object
    video_path: object
    splits: object
    document: object

    @classmethod
    def parse(cls, document: object) -> Self:
        info = as_object(document)
        return cls(
            codebase_version=as_text(info.get("codebase_version")),
            robot_type=as_text(info.get("robot_type")) or None,
            **{key: as_int(info.get(key)) for key in ("chunks_size", "total_episodes", "total_frames")},
            **{key: info.get(key) for key in ("fps", "data_path", "video_path", "splits")},
            document=document,
        )


@dataclass(frozen=True, slots=True)
class DeclaredFeature:
    """One entry of `features` in `info.json`.

    Attributes:
        shape: With a picture's channels last, as specs have them.
        channels: Its `names`, flattened.
        document: The entry as it is written.
    """

    dtype: str
    shape: tuple[int, ...]
    channels: tuple[str, ...]
    document: Mapping[str, Any]

    @classmethod
    def parse(cls, entry: object) -> Self:
        document = as_object(entry)
        dtype, sizes, names = as_text(document.get("dtype")), document.get("shape"), document.get("names")
        shape = tuple(as_int(size) or 0 for size in sizes) if isinstance(sizes, list) and sizes else (1,)
        if dtype in ("video", "image") and len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4:
            shape = (*shape[1:], shape[0])
        # `names` is a list, a list in a list, groups, or a map to positions.
        if isinstance(names, dict) and all(isinstance(position, int) for position in names.values()):
            names = sorted(names, key=names.__getitem__)
        return cls(dtype, shape, tuple(_leaves(names)), document)

    @property
    def camera_info(self) -> dict[str, Any]:
        return {**as_object(self.document.get("video_info")), **as_object(self.document.get("info"))}

    @property
    def extra(self) -> dict[str, Any]:
        """The keys for which a `StreamSpec` has no field."""
        return {key: value for key, value in self.document.items() if key not in _DESCRIBED}


@dataclass(frozen=True, slots=True)
class DeclaredEpisode:
    """One row of the list of episodes. `row` has all its columns, among them those that are named after cameras."""

    length: int | None
    from_index: int | None
    to_index: int | None
    tasks: list[str]
    row: Mapping[str, Any]

    @classmethod
    def parse(cls, entry: object) -> Self:
        row = as_object(entry)
        length, start, stop = (as_int(row.get(key)) for key in ("length", "dataset_from_index", "dataset_to_index"))
        tasks = row.get("tasks")
        return cls(
            length, start, stop, [as_text(task) for task in (tasks if isinstance(tasks, list) else [tasks])], row
        )


@dataclass(frozen=True, slots=True)
class DeclaredPart:
    """One entry of GR00T's `modality.json`: channels `start` to `end` of `stream`, or a camera. `limits` is JSON."""

    section: str
    name: str
    stream: str
    start: int | None
    end: int | None
    limits: object

    @classmethod
    def all_in(cls, modality: object) -> Iterator[Self]:
        for section in (*MODALITY_STREAMS, "video"):
            for name, entry in as_object(as_object(modality).get(section)).items():
                own, default = as_object(entry), MODALITY_STREAMS.get(section, f"observation.images.{name}")
                span = as_int(own.get("start")), as_int(own.get("end"))
                yield cls(section, name, str(own.get("original_key") or default), *span, own.get("range"))


def _leaves(value: object) -> Iterable[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield as_text(value)


UNDECLARED, UNLISTED = DeclaredFeature.parse({}), DeclaredEpisode.parse({})

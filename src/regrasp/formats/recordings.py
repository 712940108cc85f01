"""Recordings that are files: telling their format from their first bytes, and grouping alike ones into datasets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from regrasp.files.damage import damaged
from regrasp.files.listed import ListedFolder
from regrasp.formats.collecting import build_dataset
from regrasp.formats.roles import natural_key, numbers_for
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError, MissingExtraError, SourceError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity

MCAP_MAGIC = b"\x89MCAP0\r\n"
BAG_MAGIC = b"#ROSBAG V2.0\n"
SQLITE_MAGIC = b"SQLite format 3\0"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
BAG_METADATA = "metadata.yaml"
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_SUFFIXES = {"hdf5": r"\.(hdf5|h5)$", "bag": r"\.(mcap|db3|bag)(\.zstd?|\.active)?$", "zarr": r"\.zarr\.zip$"}
_PASSED_OVER = re.compile(
    r"\.(mp4|mkv|avi|png|jpe?g|json|jsonl|ya?ml|md|txt|csv|parquet|py|pt|npy|npz|pkl)$|-(wal|shm)$"
)
_OPENERS = {
    "hdf5": ("hdf5.reader", "open_hdf5", "HDF5", "hdf5"),
    "bag": ("bags.reader", "open_bag", "MCAP and ROS bags", "ros"),
    "zarr": ("zarr.reader", "open_zip", "Zarr", "zarr"),
}
_PART = re.compile(r"(?P<stem>.+)_[0-9]{1,5}\.(mcap|db3)(\.zstd?)?")


@dataclass(frozen=True)
class Contents:
    """What a first look into a recording shows.

    Attributes:
        outline: The names of its arrays or topics, by which alike recordings are found.
        is_one_recording: It is one episode of a dataset, and no dataset by itself.
    """

    format: str
    episodes: Sequence[EpisodeRef]
    outline: frozenset[str] = frozenset()
    is_one_recording: bool = False
    findings: Sequence[Finding] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Recording:
    """One file, or the parts of a split bag. `files` has their paths inside the folder that lists the recording."""

    name: str
    kind: str
    files: Mapping[str, File]


@dataclass(frozen=True, slots=True)
class Numbered:
    source_index: int
    name: str
    ref: EpisodeRef | None
    own_files: Sequence[File]
    problem: str = ""

    def files(self) -> Sequence[File]:
        return self.own_files

    def load(self) -> Episode:
        if self.ref is None:
            raise DamagedFileError(self.problem)
        episode = self.ref.load()
        attributes = {"recording": self.name, **episode.manifest.attributes}
        return replace(episode, manifest=replace(episode.manifest, attributes=attributes))


def load_format(module: str, name: str, title: str, extra: str) -> Any:
    try:
        return getattr(import_module(f"regrasp.formats.{module}"), name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"Reading {title}", extra) from error


def find_recordings(files: Mapping[str, File]) -> list[Recording]:
    """Among the files of one folder. The numbered parts of a bag are one recording."""
    kinds = {name: kind for name, file in files.items() if (kind := _kind_of(name, file, len(files) == 1))}
    groups: dict[str, list[str]] = defaultdict(list)
    for name in sorted(kinds, key=natural_key):
        part = _PART.fullmatch(name)
        is_part = part and kinds[name] == "bag" and _is_split(part["stem"], name, files)
        groups[part["stem"] if part and is_part else name].append(name)
    recordings = []
    for title, names in groups.items():
        # A bag that was unpacked in place has each part twice.
        own = [name for name in names if not (name.endswith(".zstd") and name.removesuffix(".zstd") in names)]
        own += [f"{name}-wal" for name in own if f"{name}-wal" in files]
        own += [BAG_METADATA] if len(groups) == 1 and kinds[names[0]] == "bag" and BAG_METADATA in files else []
        recordings.append(Recording(title, kinds[names[0]], {name: files[name] for name in own}))
    return recordings


def open_recordings(
    folder: Folder, recordings: Sequence[Recording]
) -> Iterator[tuple[str, Folder, Callable[[], Dataset]]]:
    """Each dataset's name inside `folder`, the folder of its files, and the way to open it."""
    groups: list[list[tuple[Recording, Contents | str]]] = []
    broken = []
    for recording in recordings:
        try:
            contents = load_format(*_OPENERS[recording.kind])(recording.files)
        except (DamagedFileError, SourceError, MissingExtraError) as error:
            broken.append((recording, str(error)))
            continue
        alike = next((group for group in groups if _are_alike(group[0], recording, contents)), None)
        groups.append([(recording, contents)]) if alike is None else alike.append((recording, contents))
    for recording, problem in broken:  # A recording that died is an episode of the dataset beside it.
        homes = [group for group in groups if group[0][0].kind == recording.kind and _is_single(group[0][1])]
        max(homes, key=len).append((recording, problem)) if homes else groups.append([(recording, problem)])
    for group in groups:
        order = sorted((recording.name for recording, _ in group), key=natural_key)
        numbers = dict(zip(order, numbers_for(order), strict=True))
        is_dataset_below = not _is_single(group[0][1]) and any("/" in path for path in group[0][0].files)
        name = group[0][0].name if len(groups) > 1 or is_dataset_below else ""
        files = {path: file for recording, _ in group for path, file in recording.files.items()}
        is_lone = len(group) == 1 and bool(name)
        place = ListedFolder(f"{folder.location}/{name}" if is_lone else folder.location, files, folder.revision)
        yield name, place, _Opener(place, group, numbers)


@dataclass(frozen=True)
class _Opener:
    folder: Folder
    group: Sequence[tuple[Recording, Contents | str]]
    numbers: Mapping[str, int]

    def __call__(self) -> Dataset:
        first = self.group[0][1]
        if isinstance(first, str):
            raise SourceError(first)
        episodes = first.episodes
        if first.is_one_recording:
            episodes = sorted((self._numbered(*member) for member in self.group), key=lambda ref: ref.source_index)
        findings = [f for _, contents in self.group if not isinstance(contents, str) for f in contents.findings]
        findings = list({finding.message: finding for finding in findings}.values())
        return build_dataset(self.folder, first.format, episodes, findings=findings, **first.details)

    def _numbered(self, recording: Recording, contents: Contents | str) -> Numbered:
        number, files = self.numbers[recording.name], list(recording.files.values())
        if isinstance(contents, str):
            return Numbered(number, recording.name, None, files, contents)
        return Numbered(number, recording.name, contents.episodes[0], files)


def cut_off(file: File, detail: str) -> Finding:
    message = f"{file.location}: {detail}; everything else was read"
    return Finding(
        "damaged_file",
        Severity.WARNING,
        message,
        evidence={"loss": f"part of a recording, since {detail}"},
        remedy="Check that the episode is complete.",
    )


def read_head(file: File, count: int = 16) -> bytes:
    try:
        with file.open() as stream:
            return stream.read(count)
    except OSError as error:
        raise damaged(file, error.strerror or str(error), "Check that you may read it.") from error


def _is_single(contents: Contents | str) -> bool:
    return isinstance(contents, str) or contents.is_one_recording


def _are_alike(member: tuple[Recording, Contents | str], recording: Recording, contents: Contents) -> bool:
    other = member[1]
    if isinstance(other, str) or member[0].kind != recording.kind or not (_is_single(other) and _is_single(contents)):
        return False
    return 2 * len(other.outline & contents.outline) >= max(len(other.outline), len(contents.outline))


def _is_split(stem: str, name: str, files: Mapping[str, File]) -> bool:
    """`episode_0.mcap` and `episode_1.mcap` are two episodes, unless rosbag2 left its marks on them."""
    if BAG_METADATA in files:
        return True
    is_numbered_episode = re.search(r"(?<![a-z])(episode|ep|demo|trial|take|rollout|traj)$", stem, re.I)
    return not is_numbered_episode and (".db3" in name or bool(re.search(r"rosbag2|([_-][0-9]{2}){3}$", stem)))


def _kind_of(name: str, file: File, is_alone: bool) -> str | None:
    by_name = next((kind for kind, pattern in _SUFFIXES.items() if re.search(pattern, name, re.I)), None)
    if by_name is None and not is_alone and _PASSED_OVER.search(name.lower()):
        return None
    try:
        head = read_head(file, 2056)
    except DamagedFileError:
        return by_name
    if any(head.startswith(_HDF5_MAGIC, offset) for offset in (0, 512, 1024, 2048)):
        return "hdf5"
    if head.startswith((MCAP_MAGIC, BAG_MAGIC)):
        return "bag"
    if head.startswith(SQLITE_MAGIC) and b"CREATE TABLE messages" in read_head(file, 1 << 16):
        return "bag"
    is_zarr = head.startswith(b"PK\3\4") and any(
        mark in head for mark in (b".zgroup", b".zarray", b"zarr.json", b".zarr/")
    )
    return "zarr" if is_zarr else by_name  # A damaged file is known by its name, so that it is reported.

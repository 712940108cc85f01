"""Recordings that are files: telling their format from their first bytes, and grouping alike ones into datasets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from regrasp.files.damage import read_head
from regrasp.files.listed import ListedFolder
from regrasp.formats.collecting import build_dataset
from regrasp.formats.roles import natural_key, numbers_for
from regrasp.model.dataset import Dataset, EpisodeRef, LostEpisode
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError, MissingExtraError, RegraspError, SourceError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity
from regrasp.model.parts import parts_of_folders

MCAP_MAGIC = b"\x89MCAP0\r\n"
BAG_MAGIC = b"#ROSBAG V2.0\n"
SQLITE_MAGIC = b"SQLite format 3\0"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
BAG_SIGNATURE = b"|".join([MCAP_MAGIC, re.escape(BAG_MAGIC), SQLITE_MAGIC + b".*CREATE TABLE messages"])
BAG_METADATA = "metadata.yaml"
_PASSED_OVER = re.compile(
    r"\.(mp4|mkv|avi|png|jpe?g|json|jsonl|ya?ml|md|txt|csv|parquet|py|pt|npy|npz|pkl)$|-(wal|shm)$"
)
_PART = re.compile(r"(?P<stem>.+)_[0-9]{1,5}\.(mcap|db3)(\.zstd?)?")


@dataclass(frozen=True)
class FileFormat:
    """A format in which a recording is a file.

    Attributes:
        module: Under `regrasp.formats`, with a `read_contents(recording, layout)`. It is imported when it is needed.
        suffix, signature: Patterns for the end of a file's name, and for its first bytes, which count for more.
    """

    kind: str
    module: str
    suffix: str | None = None
    signature: bytes | None = None


@dataclass(frozen=True)
class Contents:
    """A recording's format and episodes, found without loading them.

    Attributes:
        outline: The names of its arrays or topics, by which alike recordings are found.
        is_one_recording: It is one episode of a dataset, and no dataset by itself.
        parts, metadata_files: As in `Dataset`.
    """

    format: str
    episodes: Sequence[EpisodeRef]
    outline: frozenset[str] = frozenset()
    is_one_recording: bool = False
    findings: Sequence[Finding] = ()
    parts: Mapping[int, str] = field(default_factory=dict)
    metadata_files: Mapping[str, File] = field(default_factory=dict)

    def as_dataset(self, folder: Folder) -> Dataset:
        return build_dataset(
            folder,
            self.format,
            self.episodes,
            findings=self.findings,
            parts=self.parts,
            metadata_files=self.metadata_files,
        )


@dataclass(frozen=True)
class Recording:
    """One file, or several that belong together, by their paths inside the folder that lists the recording.

    Attributes:
        shared: Files that describe the recordings beside it too.
        root: The start of all its paths, if it has a folder of its own.
        tables: Of loose files, those that hold arrays, by their paths after `root`, and how those arrays' names start.
        contents: What the search had to read of it already, or why that failed.
    """

    name: str
    kind: str
    files: Mapping[str, File]
    shared: Mapping[str, File] = field(default_factory=dict)
    root: str = ""
    tables: Mapping[str, str] = field(default_factory=dict)
    contents: Contents | RegraspError | None = None

    def inside(self, folder: str) -> "Recording":
        """As the folder above lists it."""
        files = {f"{folder}/{path}": file for path, file in self.files.items()}
        return replace(self, files=files, root=f"{folder}/{self.root}")


@dataclass(frozen=True, slots=True)
class NumberedRecording:
    """A recording that is one episode, with the number that its name gives it among its peers."""

    source_index: int
    name: str
    ref: EpisodeRef
    own_files: Sequence[File]

    def files(self) -> Sequence[File]:
        return self.own_files

    def load(self) -> Episode:
        episode = self.ref.load()
        attributes = {"recording": self.name, **episode.manifest.attributes}
        return replace(episode, manifest=replace(episode.manifest, attributes=attributes))


def find_recordings(files: Mapping[str, File], formats: Sequence[FileFormat]) -> list[Recording]:
    """Among the files of one folder. The numbered parts of a bag are one recording."""
    kinds = {name: kind for name, file in files.items() if (kind := _kind_of(name, file, formats, len(files) == 1))}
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
    folder: Folder, recordings: Sequence[Recording], read_contents: Callable[[Recording], Contents]
) -> Iterator[tuple[str, Folder, Callable[[], Dataset]]]:
    """Each dataset's name inside `folder`, the folder of its files, and the way to open it."""
    groups: list[list[tuple[Recording, Contents | RegraspError]]] = []
    broken = []
    for recording in recordings:
        try:
            contents = read_contents(recording)
        except (DamagedFileError, SourceError, MissingExtraError) as error:
            broken.append((recording, error.with_traceback(None)))
            continue
        alike = next((group for group in groups if _are_alike(group[0], recording, contents)), None)
        groups.append([(recording, contents)]) if alike is None else alike.append((recording, contents))
    readable = list(groups)
    for recording, problem in broken:  # A recording that died is an episode of the dataset beside it.
        homes = [group for group in readable if group[0][0].kind == recording.kind and _is_single(group[0][1])]
        max(homes, key=len).append((recording, problem)) if homes else groups.append([(recording, problem)])
    for group in groups:
        is_dataset_below = not _is_single(group[0][1]) and any("/" in path for path in group[0][0].files)
        name = group[0][0].name if len(groups) > 1 or is_dataset_below else ""
        files = {path: file for recording, _ in group for path, file in {**recording.files, **recording.shared}.items()}
        is_lone = len(group) == 1 and bool(name)
        place = ListedFolder(f"{folder.location}/{name}" if is_lone else folder.location, files, folder.revision)
        yield name, place, partial(_open_group, place, group)


def _open_group(folder: Folder, group: Sequence[tuple[Recording, Contents | RegraspError]]) -> Dataset:
    """A recording that cannot be read has its error in place of its contents."""
    first = group[0][1]
    if not isinstance(first, Contents):
        raise first if isinstance(first, SourceError) else SourceError(*first.lines)
    if first.is_one_recording:
        order = sorted((recording.name for recording, _ in group), key=natural_key)
        numbers, episodes = dict(zip(order, numbers_for([name.rpartition("/")[2] for name in order]), strict=True)), []
        for recording, contents in group:
            number = numbers[recording.name]
            ref = contents.episodes[0] if isinstance(contents, Contents) else LostEpisode(number, str(contents))
            episodes.append(NumberedRecording(number, recording.name, ref, list(recording.files.values())))
        held_out = parts_of_folders({name.rpartition("/")[0] for name in order})
        parts = {number: part for name, number in numbers.items() if (part := held_out.get(name.rpartition("/")[0]))}
        first = replace(first, episodes=sorted(episodes, key=lambda ref: ref.source_index), parts=parts)
    findings = {f.message: f for _, contents in group if isinstance(contents, Contents) for f in contents.findings}
    return replace(first, findings=list(findings.values())).as_dataset(folder)


def cut_off(file: File, detail: str) -> Finding:
    message = f"{file.location}: {detail}; everything else was read"
    return Finding(
        "damaged_file",
        Severity.WARNING,
        message,
        evidence={"loss": f"part of a recording, since {detail}"},
        remedy="Check that the episode is complete.",
    )


def _is_single(contents: Contents | RegraspError) -> bool:
    return not isinstance(contents, Contents) or contents.is_one_recording


def _are_alike(member: tuple[Recording, Contents | RegraspError], recording: Recording, contents: Contents) -> bool:
    other = member[1]
    if not isinstance(other, Contents) or member[0].kind != recording.kind:
        return False
    if not (_is_single(other) and _is_single(contents)):
        return False
    return 2 * len(other.outline & contents.outline) >= max(len(other.outline), len(contents.outline))


def _is_split(stem: str, name: str, files: Mapping[str, File]) -> bool:
    """`episode_0.mcap` and `episode_1.mcap` are two episodes, unless rosbag2 left its marks on them."""
    if BAG_METADATA in files:
        return True
    is_numbered_episode = re.search(r"(?<![a-z])(episode|ep|demo|trial|take|rollout|traj)$", stem, re.I)
    return not is_numbered_episode and (".db3" in name or bool(re.search(r"rosbag2|([_-][0-9]{2}){3}$", stem)))


def _kind_of(name: str, file: File, formats: Sequence[FileFormat], is_alone: bool) -> str | None:
    by_name = next((one.kind for one in formats if one.suffix and re.search(f"{one.suffix}$", name, re.I)), None)
    if by_name is None and not is_alone and _PASSED_OVER.search(name.lower()):
        return None
    try:
        head = read_head(file, 2056)
    except DamagedFileError:
        return by_name
    if head.startswith(SQLITE_MAGIC):  # A database is told by its tables.
        head = read_head(file, 1 << 16)
    by_content = (one.kind for one in formats if one.signature and re.match(one.signature, head, re.DOTALL))
    return next(by_content, by_name)  # A damaged file is known by its name, so that it is reported.

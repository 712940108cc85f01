"""Recordings that are files: telling their format from their first bytes, and grouping alike ones into datasets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from regrasp.files.damage import read_head
from regrasp.files.listed import ListedFolder
from regrasp.formats.bag_files import BAG_METADATA, SQLITE_MAGIC, recording_titles
from regrasp.formats.collecting import build_dataset
from regrasp.formats.roles import natural_key, numbers_for
from regrasp.model.dataset import Dataset, EpisodeRef, LostEpisode
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError, RegraspError, SourceError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity

_PASSED_OVER = re.compile(
    r"\.(mp4|mkv|avi|png|jpe?g|json|jsonl|ya?ml|md|txt|csv|parquet|py|pt|npy|npz|pkl)$|-(wal|shm)$"
)
_ID = re.compile("[0-9a-f-]*[0-9][0-9a-f-]*")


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
        contents: Once it has been read, what it holds, or why that failed.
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
    titles = recording_titles([name for name in kinds if kinds[name] == "bag"], files)
    for name in sorted(kinds, key=natural_key):
        groups[titles.get(name, name)].append(name)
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
    """For recordings that have their `contents`: each dataset's name, the folder of its files, and its opener."""
    groups: list[list[Recording]] = []
    for recording in (one for one in recordings if isinstance(one.contents, Contents)):
        alike = next((group for group in groups if _are_alike(group[0], recording)), None)
        groups.append([recording]) if alike is None else alike.append(recording)
    of_episodes = list(filter(_is_of_episodes, groups))
    for recording in (one for one in recordings if not isinstance(one.contents, Contents)):
        # A recording that died is an episode of the dataset beside it.
        homes = [group for group in of_episodes if group[0].kind == recording.kind]
        max(homes, key=len).append(recording) if homes else groups.append([recording])
    for group in groups:
        is_dataset_below = not _is_of_episodes(group) and any("/" in path for path in group[0].files)
        name = group[0].name if len(groups) > 1 or is_dataset_below else ""
        files = {path: file for recording in group for path, file in {**recording.files, **recording.shared}.items()}
        is_lone = len(group) == 1 and bool(name)
        place = ListedFolder(f"{folder.location}/{name}" if is_lone else folder.location, files, folder.revision)
        yield name, place, partial(_open_group, place, group)


def _open_group(folder: Folder, group: Sequence[Recording]) -> Dataset:
    first = group[0].contents
    if isinstance(first, RegraspError):
        raise first if isinstance(first, SourceError) else SourceError(*first.lines)
    assert first is not None
    if _is_of_episodes(group):
        ordered = sorted(group, key=lambda recording: natural_key(recording.name))
        episodes, parts = [], {}
        for number, one in zip(numbers_for([one.name.rpartition("/")[2] for one in ordered]), ordered, strict=True):
            read = one.contents if isinstance(one.contents, Contents) else None
            ref = read.episodes[0] if read else LostEpisode(number, str(one.contents))
            episodes.append(NumberedRecording(number, one.name, ref, list(one.files.values())))
            if part := read and read.parts.get(ref.source_index):
                parts[number] = part
        first = replace(first, episodes=sorted(episodes, key=lambda ref: ref.source_index), parts=parts)
    findings = {f.message: f for one in group if isinstance(one.contents, Contents) for f in one.contents.findings}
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


def _is_of_episodes(group: Sequence[Recording]) -> bool:
    """Whether each of these recordings is an episode, as opposed to the one being a dataset."""
    first = group[0].contents
    return len(group) > 1 or not isinstance(first, Contents) or first.is_one_recording


def _are_alike(one: Recording, other: Recording) -> bool:
    """Files that could hold many episodes, but hold one each, are alike only if their names differ in an ID alone."""
    first, second = one.contents, other.contents
    if not isinstance(first, Contents) or not isinstance(second, Contents) or one.kind != other.kind:
        return False
    is_series = len(first.episodes) == len(second.episodes) == 1 and _ID.sub("0", one.name) == _ID.sub("0", other.name)
    is_similar = 2 * len(first.outline & second.outline) >= max(len(first.outline), len(second.outline))
    return is_similar and (is_series or (first.is_one_recording and second.is_one_recording))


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

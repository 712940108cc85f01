"""Which files of a folder, and of the folders in it, make up each recording.

A video, a folder of pictures or a JSON file belongs to the recording that gives its path, or whose name its own or its
folder's starts with, or to the only one in its folder. Videos may have a tree of their own, as `videos/train/3/0.mp4`
has beside `annotation/train/3.json`.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from regrasp.files.damage import read_whole
from regrasp.formats.boundaries import is_named_as_episode
from regrasp.formats.documents import MAX_DOCUMENT_BYTES
from regrasp.formats.loose.fields import NUMBERED, is_document
from regrasp.formats.loose.shards import following_shards
from regrasp.formats.loose.stills import PICTURE_SUFFIXES, npy_frames
from regrasp.formats.loose.tables import TABLE_FORMATS, has_steps, suffix_of, without_suffix
from regrasp.formats.recordings import Recording
from regrasp.formats.roles import guess_role, is_camera_name, is_signal
from regrasp.formats.videos import VIDEO_SUFFIXES
from regrasp.model.channels import vocabulary, words
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import STORE_MARKER, File, Folder
from regrasp.model.stream import Role

KIND = "loose"
MEDIA_WORDS = vocabulary("video videos image images img camera cameras frame frames")
_VIDEO_PATH = re.compile(rf'"([^"]{{1,500}}(?:{"|".join(map(re.escape, VIDEO_SUFFIXES))}))"'.encode(), re.I)
_OF_A_DATASET = re.compile(r"\.(h5|hdf5|mcap|db3|bag|parquet|npz|zip|zarray)$|\.tfrecord|zarr\.json$", re.I)
_TIMES_FILE = re.compile(r"((?<![a-z])(time)?stamps?|frame_times)(?![a-z])[^/]*\.(csv|txt)$", re.I)
_MOST_SAMPLED = 5
_FEWEST_FRAMES = 10

Files = Mapping[str, File]


def is_episode_folder(name: str) -> bool:
    return name.isdecimal() or is_named_as_episode(name)


def find_recordings(folder: Folder, files: Files) -> list[Recording]:
    """`files` are those directly in `folder`."""
    if STORE_MARKER in files:
        return []
    children, is_episode = folder.children(), is_episode_folder(re.split(r"[/\\]", folder.location)[-1])
    media = _below(children, filter(is_media, children))
    if _singles({path: file for path, file in media.items() if not is_document(path)}, False):
        media = {}  # They are datasets, whatever they are called.
    signals = _below(children, (name for name in children if name.replace("_", "").isalpha() and is_signal(name)))
    parts = _parts({**files, **signals}, is_episode)
    shards = following_shards([] if parts else _singles(files, is_episode))
    singles = list(shards)
    near = {**files, **({} if singles else signals), **media}
    frames = npy_frames(near)
    arrays = [path for path in (files if singles else near) if suffix_of(path) == ".npy" and path not in frames]
    if not (singles or parts or arrays):
        return _in_two_trees(children, media) if media else []
    stems, is_alone = set(map(_stem, singles)), len(singles) < 2
    near |= _below(children, (n for n in children if n in stems or (is_alone and _holds_frames(children[n]))))
    sides = {path: file for path, file in near.items() if path in media or _is_side(path)} | npy_frames(near)
    if not singles:
        tables = {path: without_suffix(path) for path in (*parts, *arrays)}
        return [Recording("arrays", KIND, {path: near[path] for path in tables} | sides, tables=tables)]
    owners = _shared_out(singles, near)
    if is_alone and not (owners[singles[0]] and _has_number(singles[0])):
        owners[singles[0]] = sides | {path: near[path] for path in arrays}
    return [_single(path, near, own, shards[path]) for path, own in owners.items()]


def with_sides(folder: Folder, files: Files, recordings: Sequence[Recording]) -> list[Recording]:
    """Each HDF5 file among a folder's `recordings`, with the videos, pictures and documents that are its own."""
    if not (mains := [recording.name for recording in recordings if recording.kind == "hdf5"]):
        return list(recordings)
    near, stems, is_alone = dict(files), set(map(_stem, mains)), len(recordings) == 1
    for name, child in (children := folder.children()).items():
        if name in stems or is_media(name) or (is_alone and (name == "recordings" or _holds_frames(child))):
            below = _below(children, [name])
            near |= {} if any(map(_OF_A_DATASET.search, below)) else below
    sides = {path: file for path, file in near.items() if _is_side(path)} | npy_frames(near)
    owners = _shared_out(mains, sides)
    if is_alone and not (owners[mains[0]] and _has_number(mains[0])):
        is_about_it = re.compile("(meta|info|instruction)[^/]*$", re.I).match  # A sheet or a report may lie here too.
        owners[mains[0]] |= {p: f for p, f in sides.items() if not is_document(p) or is_about_it(p)}
    for main, own in owners.items():
        if len(plots := list(filter(is_frame, own))) < _FEWEST_FRAMES:
            owners[main] = {path: file for path, file in own.items() if path not in plots}
    return [
        replace(one, files={**one.files, **owners[one.name]}, tables={one.name: ""}) if owners.get(one.name) else one
        for one in recordings
    ]


def _in_two_trees(children: Mapping[str, Folder], media: Files) -> list[Recording]:
    """As in `data/episode_3.parquet` and `videos/episode_3.mp4`."""
    files = {**media, **_below(children, (name for name in children if not is_media(name)))}
    owners = _shared_out(_singles({path: file for path, file in files.items() if _has_number(path)}, False), files)
    trees = {path.partition("/")[0] for path, own in owners.items() if not media.keys().isdisjoint(own)}
    return [_single(path, files, own) for path, own in owners.items() if path.partition("/")[0] in trees]


def _single(path: str, files: Files, sides: Files, shards: Sequence[str] = ()) -> Recording:
    frames = npy_frames(sides)
    arrays = (p for p in sides if suffix_of(p) == ".npy" and p not in frames)
    names = {p: _stem(p).removeprefix(_stem(path)).lstrip("_-.") or _stem(p) for p in arrays}
    tables = dict.fromkeys([path, *shards], "")
    return Recording(path, KIND, {table: files[table] for table in tables} | dict(sides), tables=tables | names)


def shared_files(folder: Folder, recordings: Sequence[Recording]) -> dict[str, File]:
    """The folder's documents that are no recording's own describe them all."""
    own = {path for recording in recordings for path in recording.files}
    return {
        name: file
        for name, file in folder.loose_files().items()
        if is_document(name) and name not in own and not (is_named_as_episode(name) or NUMBERED.match(name))
    }


def _below(children: Mapping[str, Folder], names: Iterable[str]) -> dict[str, File]:
    kept = (name for name in names if not children[name].has(STORE_MARKER))
    return {f"{name}/{path}": file for name in kept for path, file in children[name].files().items()}


def _stem(path: str) -> str:
    return without_suffix(path.rpartition("/")[2])


def _has_number(path: str) -> bool:
    return bool(re.search("[0-9]", _stem(path)))


def is_media(folder: str) -> bool:
    return is_camera_name(folder) or not MEDIA_WORDS.isdisjoint(words(folder))


def is_frame(path: str) -> bool:
    return suffix_of(path) in PICTURE_SUFFIXES and _has_number(path)


def is_times_file(path: str) -> bool:
    return bool(_TIMES_FILE.search(path))


def _is_side(path: str) -> bool:
    return is_document(path) or is_frame(path) or is_times_file(path) or suffix_of(path) in VIDEO_SUFFIXES


def _holds_frames(folder: Folder) -> bool:
    """Whether a folder, such as `wrist`, is one camera's."""
    files = folder.loose_files()
    frames = npy_frames(files)
    is_camera = frames or sum(map(is_frame, files)) > 1 or any(suffix_of(name) in VIDEO_SUFFIXES for name in files)
    has_arrays = any(suffix_of(name) == ".npy" and name not in frames for name in files)
    return bool(is_camera) and not _singles(files, False) and not has_arrays


def _singles(files: Files, is_episode: bool) -> list[str]:
    """The files that are each a recording. JSON beside any other only describes it."""
    alike = defaultdict(list)
    for path in files:
        if suffix_of(path) in TABLE_FORMATS:  # Each CSV file is cheap to ask; of others, the first few speak for all.
            alike[path if TABLE_FORMATS[suffix_of(path)] == "CSV" else re.sub("[0-9]+", "0", path)].append(path)
    found = [path for path in files if suffix_of(path) == ".npz"]
    for wants_json in (False, True):
        if wants_json and (found or sum(suffix_of(path) == ".npy" for path in files) > len(npy_frames(files))):
            break
        for paths in (paths for paths in alike.values() if is_document(paths[0]) == wants_json):
            if any(has_steps(path, files[path], is_in_episode=is_episode) for path in paths[:_MOST_SAMPLED]):
                found += paths
    return found


def _parts(files: Files, is_episode: bool) -> list[str]:
    """The tables of one recording, if their names or their folders' say which signals each holds."""
    tables = [path for path in files if suffix_of(path) in (*TABLE_FORMATS, ".npz")]
    titles = {path: path.partition("/")[0] if "/" in path else _stem(path) for path in tables}
    kinds: dict[str, set[str]] = defaultdict(set)
    for title in set(titles.values()):
        kinds[guess_role(title)].add(re.sub("[0-9]" if is_episode else "left|right|[0-9]", "", title))
    states, actions = len(kinds[Role.STATE]), len(kinds[Role.ACTION])
    # Outside an episode's own folder, `pick_action.csv` beside `place_action.csv` is two recordings.
    if not (states + actions > 1 if is_episode else states and actions == 1):
        return []
    signals = [path for path in tables if is_signal(titles[path]) and not _is_settings(path, files)]
    others = {path: files[path] for path in tables if not is_signal(titles[path]) and not is_document(path)}
    return signals + _singles(others, False) if len({titles[path] for path in signals}) > 1 else []


def _is_settings(path: str, files: Files) -> bool:
    """As `robot.json` and `action_stats.json` are."""
    return is_document(path) and not has_steps(f"episode_0{suffix_of(path)}", files[path], is_in_episode=True)


def _shared_out(singles: Sequence[str], files: Files) -> dict[str, dict[str, File]]:
    """A side file goes with the recording that names it, or with whose name its own or one of its folders' starts."""
    owners: dict[str, dict[str, File]] = {path: {} for path in singles}
    by_stem = defaultdict(list)
    named = {video: path for path in singles for video in _named_videos(path, files)}
    frames = npy_frames(files)
    for path in singles:
        by_stem[_stem(path)].append(path)
    for path, file in files.items():
        if path in owners or not (_is_side(path) or suffix_of(path) == ".npy"):
            continue
        *folders, name = path.split("/")
        pieces = folders if (is_frame(path) or path in frames) and name[0].isdigit() and folders else [*folders, name]
        starts = (piece[: end.start()] for piece in pieces for end in reversed([*re.finditer("[._-]|$", piece)]))
        rivals = next((by_stem[start] for start in starts if start in by_stem), [])
        fitting = (one for one in rivals if len(rivals) == 1 or set(one.split("/")[1:-1]) <= set(folders))
        if owner := named.get(path) or next(fitting, None):
            owners[owner][path] = file
    return owners


def _named_videos(path: str, files: Files) -> Iterator[str]:
    """By their paths from the dataset's folder, or from the JSON's own."""
    with suppress(DamagedFileError):
        for text in _VIDEO_PATH.findall(read_whole(files[path], MAX_DOCUMENT_BYTES)) if is_document(path) else ():
            video = text.decode(errors="replace").replace("\\/", "/")
            yield from (posixpath.normpath(posixpath.join(start, video)) for start in ("", posixpath.dirname(path)))

"""Which files of a folder, and of the folders in it, make up each recording."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from regrasp.files.damage import read_whole
from regrasp.formats.boundaries import is_named_as_episode
from regrasp.formats.documents import MAX_DOCUMENT_BYTES
from regrasp.formats.loose.fields import NUMBERED, is_document
from regrasp.formats.loose.stills import PICTURE_SUFFIXES
from regrasp.formats.loose.tables import TABLE_FORMATS, has_steps, suffix_of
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
_MOST_SAMPLED = 5

Files = Mapping[str, File]


def is_episode_folder(name: str) -> bool:
    return name.isdecimal() or is_named_as_episode(name)


def find_recordings(folder: Folder, files: Files) -> list[Recording]:
    """`files` are those directly in `folder`."""
    if STORE_MARKER in files:
        return []
    children, is_episode = folder.children(), is_episode_folder(re.split(r"[/\\]", folder.location)[-1])
    media = _below(children, filter(_is_media, children))
    media = {} if _singles({p: f for p, f in media.items() if not is_document(p)}, False) else media
    signals = _below(children, (name for name in children if name.replace("_", "").isalpha() and is_signal(name)))
    near = {**files, **signals, **media}
    parts = _parts({**files, **signals}, is_episode)
    singles = [] if parts else _singles(files, is_episode)
    arrays = [path for path in (files if singles else near) if suffix_of(path) == ".npy"]
    if singles or parts or arrays:
        stems = {_stem(path) for path in singles}
        others = [n for n in children if n in stems or (len(singles) < 2 and _holds_frames(children[n].loose_files()))]
        near = {**(near if parts or not singles else {**files, **media}), **_below(children, others)}
    elif media:  # The signals and the videos may each have a tree of their own.
        near = {**media, **_below(children, (name for name in children if not _is_media(name)))}
        singles = _singles({path: file for path, file in near.items() if _has_number(path)}, False)
        used = {path.partition("/")[0] for path, own in _shared_out(singles, near).items() if own.keys() & media.keys()}
        singles = [path for path in singles if path.partition("/")[0] in used]
    sides = {path: file for path, file in near.items() if path in media or _is_side(path)}
    if parts or (arrays and not singles):
        tables = {path: path.rpartition(".")[0] for path in (*parts, *arrays)}
        return [Recording("arrays", KIND, {path: near[path] for path in tables} | sides, tables=tables)]
    recordings = []
    for path, own in _shared_out(singles, near).items():
        if len(singles) == 1 and "/" not in path and not (own and _has_number(path)):
            own = sides | {array: near[array] for array in arrays}
        names = {p: _stem(p).removeprefix(_stem(path)).lstrip("_-.") or _stem(p) for p in own if suffix_of(p) == ".npy"}
        recordings.append(Recording(path, KIND, {path: near[path], **own}, tables={path: "", **names}))
    return recordings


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
    return path.rpartition("/")[2].rpartition(".")[0]


def _has_number(path: str) -> bool:
    return bool(re.search("[0-9]", _stem(path)))


def _is_media(folder: str) -> bool:
    return is_camera_name(folder) or not MEDIA_WORDS.isdisjoint(words(folder))


def is_frame(path: str) -> bool:
    return suffix_of(path) in PICTURE_SUFFIXES and _has_number(path)


def _is_side(path: str) -> bool:
    return is_document(path) or is_frame(path) or suffix_of(path) in VIDEO_SUFFIXES


def _holds_frames(files: Files) -> bool:
    """Whether a folder, such as `wrist`, is one camera's."""
    is_camera = sum(map(is_frame, files)) > 1 or any(suffix_of(name) in VIDEO_SUFFIXES for name in files)
    return is_camera and not _singles(files, False) and not any(suffix_of(name) == ".npy" for name in files)


def _singles(files: Files, is_episode: bool) -> list[str]:
    """The files that are each a recording. JSON beside any other only describes it."""
    alike = defaultdict(list)
    for path in files:
        if suffix_of(path) in TABLE_FORMATS:  # Each CSV file is cheap to ask; of others, the first few speak for all.
            alike[path if TABLE_FORMATS[suffix_of(path)] == "CSV" else re.sub("[0-9]+", "0", path)].append(path)
    found = [path for path in files if suffix_of(path) == ".npz"]
    for wants_json in (False, True):
        if wants_json and (found or any(suffix_of(path) == ".npy" for path in files)):
            break
        for paths in (paths for paths in alike.values() if is_document(paths[0]) == wants_json):
            if any(has_steps(path, files[path], is_in_episode=is_episode) for path in paths[:_MOST_SAMPLED]):
                found += paths
    return found


def _parts(files: Files, is_episode: bool) -> list[str]:
    """The tables of one recording, if their names or their folders' divide it into states and actions."""
    tables = [path for path in files if suffix_of(path) in (*TABLE_FORMATS, ".npz")]
    roles = {path: guess_role(path.partition("/")[0] if "/" in path else _stem(path)) for path in tables}
    # `pick_action.csv` beside `place_action.csv` is two recordings.
    actions = {re.sub("left|right|[0-9]", "", path.partition("/")[0]) for path in tables if roles[path] is Role.ACTION}
    if Role.STATE not in roles.values() or not actions or (len(actions) > 1 and not is_episode):
        return []
    signals = [path for path in tables if roles[path] in (Role.STATE, Role.ACTION) and not _is_settings(path, files)]
    has_both = len({roles[path] for path in signals}) == 2
    return (
        signals + _singles({p: files[p] for p in tables if p not in signals and not is_document(p)}, False)
        if has_both
        else []
    )


def _is_settings(path: str, files: Files) -> bool:
    """As `robot.json` and `action_stats.json` are."""
    return is_document(path) and not has_steps(f"episode_0{suffix_of(path)}", files[path], is_in_episode=True)


def _shared_out(singles: Sequence[str], files: Files) -> dict[str, dict[str, File]]:
    """A side file goes with the recording that names it, or with whose name its own or one of its folders' starts."""
    owners: dict[str, dict[str, File]] = {path: {} for path in singles}
    by_stem = defaultdict(list)
    named = {video: path for path in singles for video in _named_videos(path, files)}
    for path in singles:
        by_stem[_stem(path)].append(path)
    for path, file in files.items():
        if path in owners or not (_is_side(path) or suffix_of(path) == ".npy"):
            continue
        *folders, name = path.split("/")
        pieces = folders if is_frame(path) and name[0].isdigit() and folders else [*folders, name]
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

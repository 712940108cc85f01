"""An HDF5 file written anew without some episodes. Deleting a group in place would leave its bytes in the file."""

from collections.abc import Set
from pathlib import Path
from typing import cast

import h5py

from regrasp.files.local import LocalFile
from regrasp.formats.hdf5.reader import Hdf5Episode, read_contents
from regrasp.formats.hdf5.tree import explained, list_arrays, members, open_file
from regrasp.formats.recordings import Recording
from regrasp.model.files import File


def write_without(file: File, going: Set[int], target: Path) -> bool:
    """Each leaves a group of empty arrays, since an episode's number may be its position among the groups."""
    groups = _groups(file)
    emptied = {groups[number] for number in going if number in groups}
    if len(emptied) < len(going) or "/" in groups.values():
        return False
    with explained(file):
        root = open_file(file)
        with h5py.File(target, "w") as copy:
            _copy(root, copy, emptied)
        written = LocalFile.at(target)
        # An episode that stays may have linked to an array of one that went.
        return _groups(written) == groups and all(
            _shapes(root[group]) == _shapes(open_file(written)[group]) for group in set(groups.values()) - emptied
        )


def has_other_arrays(file: File) -> bool:
    """Whether any lies outside the episodes' groups, masks apart."""
    known = {"/mask", *_groups(file).values()}

    def holds_one(group: h5py.Group, depth: int) -> bool:
        inside = (item for item in members(group).values() if item.name not in known)
        return any(not isinstance(item, h5py.Group) or depth > 2 or holds_one(item, depth + 1) for item in inside)

    with explained(file):
        return holds_one(open_file(file), 0)


def _groups(file: File) -> dict[int, str]:
    """An episode that shares its arrays with others has no group of its own, and is given the root."""
    episodes = cast(list[Hdf5Episode], read_contents(Recording("", "hdf5", {"": file}), None).episodes)
    return {ref.source_index: "/" if ref.part else ref.group for ref in episodes}


def _shapes(group: h5py.Group) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in list_arrays(group).arrays.items()}


def _copy(source: h5py.Group, target: h5py.Group, emptied: Set[str]) -> None:
    for key in source.attrs:
        target.attrs.create(key, source.attrs[key], dtype=source.attrs.get_id(key).dtype)
    for name in source:
        link = source.get(name, getlink=True)
        if not isinstance(link, h5py.HardLink):
            target[name] = link
        elif source[name].name in emptied:
            group = target.create_group(name)
            for path, array in list_arrays(source[name]).arrays.items():
                group.create_dataset(path, (0, *array.shape[1:]), array.dtype)
        elif any(group.startswith(f"{source[name].name}/") for group in emptied):
            _copy(source[name], target.create_group(name), emptied)
        else:
            source.copy(name, target)

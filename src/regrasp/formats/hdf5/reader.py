"""Finding the episodes of an HDF5 file: a group for each, or the whole file as one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import h5py

from regrasp.formats.arrays import unread_fields
from regrasp.formats.hdf5.layouts import parse_layout
from regrasp.formats.hdf5.tree import MOST_TEXT, attributes_of, explained, list_arrays, members, open_file, read_arrays
from regrasp.formats.recordings import Contents
from regrasp.formats.roles import episode_groups, numbers_for
from regrasp.model.episode import Episode
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.parts import part_of_masks
from regrasp.model.wording import some_of

_HOMES = ("data", "dataset", "demos", "demonstrations", "episodes", "rollouts", "trajectories")
_MOST_MASKED = 1_000_000


@dataclass(frozen=True, slots=True)
class Hdf5Episode:
    """`masks` are robomimic's filter keys that list it."""

    source_index: int
    file: File
    group: str
    masks: tuple[str, ...] = ()

    def files(self) -> Sequence[File]:
        return [self.file]

    def load(self) -> Episode:
        with explained(self.file):
            root = open_file(self.file)
            group = root[self.group]
            tree = list_arrays(group)
            repeats = [name for name in tree.arrays if name.startswith("next_obs/")]
            arrays = read_arrays(self.file, {name: a for name, a in tree.arrays.items() if name not in repeats})
            attributes = tree.attributes | attributes_of(root) | attributes_of(group.parent) | attributes_of(group)
            if tree.outside and not arrays:
                raise ValueError(f"{some_of(tree.outside)} point at other files, which are never opened")
            attributes |= {"masks": self.masks} if self.masks else {}
            episode = parse_layout(attributes, arrays).episode(arrays)
            long = sorted({*root.attrs, *group.parent.attrs, *group.attrs} - {"total", *episode.manifest.attributes})
        findings = [*episode.findings, *unread_fields(repeats, "they repeat obs one step later")]
        findings += unread_fields(long, f"they are attributes that are unreadable or over {MOST_TEXT:,} characters")
        if tree.outside:
            message = f"{some_of(tree.outside)}: stored in other files, which are never opened"
            findings.append(Finding("external_link", Severity.WARNING, message, remedy="Copy the data into this file."))
        return replace(episode, findings=tuple(findings))


def read_contents(files: Mapping[str, File]) -> Contents:
    [file] = files.values()
    with explained(file):
        root = open_file(file)
        parent, groups = _episode_groups(root)
        first = parent[groups[0]] if groups else root
        names = set(list_arrays(first).arrays)
        attributes = attributes_of(root) | attributes_of(parent)
        layout = parse_layout(attributes, names)
        kind, doubts = f"{layout.name} HDF5".strip(), layout.picture_doubts(names)
        if not groups:
            return Contents(kind, [Hdf5Episode(0, file, "/")], frozenset(names), is_one_recording=True, findings=doubts)
        masks = _masks(root)
        episodes = [
            Hdf5Episode(number, file, parent[name].name, tuple(mask for mask in masks if name in masks[mask]))
            for name, number in zip(groups, numbers_for(groups), strict=True)
        ]
        findings = [*doubts, *_disagreements(parent, groups, attributes.get("total"))]
        parts = {episode.source_index: part for episode in episodes if (part := part_of_masks(episode.masks))}
        return Contents(kind, episodes, frozenset(names), findings=findings, parts=parts)


def _episode_groups(root: h5py.Group) -> tuple[h5py.Group, list[str]]:
    homes = [item for name, item in members(root).items() if isinstance(item, h5py.Group) and name in _HOMES]
    return next(((parent, names) for parent in (root, *homes) if (names := _episodes_in(parent))), (root, []))


def _episodes_in(parent: h5py.Group) -> list[str]:
    own = members(parent)
    if any(isinstance(own.get(name), h5py.Dataset) for name in ("action", "actions")):
        return []  # It is an episode itself, and numbered groups in it are cameras.
    groups = [name for name, item in own.items() if isinstance(item, h5py.Group)]
    return episode_groups(groups, lambda name: list_arrays(own[name]).arrays)


def _masks(root: h5py.Group) -> dict[str, set[str]]:
    group = members(root).get("mask")
    arrays = list_arrays(group).arrays if isinstance(group, h5py.Group) else {}
    return {
        name: {item.decode(errors="replace") for item in array[()] if isinstance(item, bytes)}
        for name, array in arrays.items()
        if array.ndim == 1 and len(array) <= _MOST_MASKED and array.dtype.kind in "SO" and array.dtype.itemsize <= 256
    }


def _disagreements(parent: h5py.Group, groups: list[str], total: object) -> list[Finding]:
    findings = []
    if links := [name for name in parent if isinstance(parent.get(name, getlink=True), h5py.ExternalLink)]:
        message = f"{some_of(links)}: stored in other files, which are never opened"
        findings.append(Finding("external_link", Severity.WARNING, message, remedy="Name those files as the source."))
    counts = [attributes_of(parent[name]).get("num_samples") for name in groups]
    held = sum(count for count in counts if isinstance(count, int))
    if isinstance(total, int) and None not in counts and total != held:
        message = f"the attribute total gives {total:,} samples, but the episodes hold {held:,}"
        findings.append(Finding("wrong_totals", Severity.INFO, message, evidence={"declared": total, "held": held}))
    return findings

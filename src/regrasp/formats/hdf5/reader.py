"""Finding the episodes of an HDF5 file: a group for each, or the whole file as one."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import h5py

from regrasp.formats.array_file import is_chosen
from regrasp.formats.arrays import FROM_THE_FUTURE, next_observations, unread_fields
from regrasp.formats.boundaries import divide, refuse_steps
from regrasp.formats.hdf5.layouts import parse_layout
from regrasp.formats.hdf5.tree import (
    MAX_ARRAYS_IN_FILE,
    MOST_TEXT,
    Hdf5Array,
    Tree,
    attributes_of,
    explained,
    list_arrays,
    members,
    open_file,
    stored_arrays,
)
from regrasp.formats.loose.fields import is_document
from regrasp.formats.loose.sides import EpisodeDraft, EpisodeSides, share_sides
from regrasp.formats.loose.tables import suffix_of
from regrasp.formats.recordings import Contents, Recording
from regrasp.formats.roles import episode_groups, is_depth, numbers_for
from regrasp.formats.selections import EpisodeArrays
from regrasp.formats.videos import VIDEO_SUFFIXES
from regrasp.model.episode import Episode
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.parts import part_of_masks
from regrasp.model.wording import some_of
from regrasp.video.stills import LazyFrames

_HOMES = ("data", "dataset", "demos", "demonstrations", "episodes", "rollouts", "trajectories")
_MOST_MASKED = 1_000_000


@dataclass(frozen=True, slots=True)
class Hdf5Episode:
    """`masks` are robomimic's filter keys that list it. `part` is set if it is not just the whole of its group."""

    source_index: int
    file: File
    group: str
    masks: tuple[str, ...] = ()
    part: EpisodeArrays | None = None
    sides: EpisodeSides | None = None

    def files(self) -> Sequence[File]:
        return [self.file, *(self.sides.own.values() if self.sides else ())]

    def load(self) -> Episode:
        with explained(self.file):
            root = open_file(self.file)
            group = root[self.group]
            tree = list_arrays(group) if self.part is None else _tree_of(group, self.part)
            part = self.part or EpisodeArrays.whole(stored_arrays(self.file, tree.arrays))
            repeats = next_observations(part.selections)
            arrays = replace(part, selections={n: s for n, s in part.selections.items() if n not in repeats}).read()
            if tree.outside and not arrays:
                raise ValueError(f"{some_of(tree.outside)} point at other files, which are never opened")
        draft = EpisodeDraft(arrays, dict(part.left_out))
        if self.sides:
            _without_previews(self.sides, draft).add_to(draft)
        with explained(self.file):
            attributes = draft.attributes | tree.attributes
            attributes |= attributes_of(root) | attributes_of(group.parent) | attributes_of(group)
            attributes |= {"masks": self.masks} if self.masks else {}
            episode = parse_layout(attributes, arrays).episode(draft.arrays, draft.videos, draft.left_out)
            long = sorted({*root.attrs, *group.parent.attrs, *group.attrs} - {"total", *episode.manifest.attributes})
        findings = [*episode.findings, *draft.findings, *unread_fields(repeats, FROM_THE_FUTURE)]
        findings += unread_fields(long, f"they are attributes that are unreadable or over {MOST_TEXT:,} characters")
        findings += _external(tree.outside)
        return replace(episode, findings=tuple(findings))


def _without_previews(sides: EpisodeSides, draft: EpisodeDraft) -> EpisodeSides:
    """Beside a file that has colour pictures of its own, videos are made from those, as ACT's viewer makes them."""
    if not any(isinstance(array, LazyFrames) and not is_depth(name) for name, array in draft.arrays.items()):
        return sides
    previews = [path for path in sides.own if suffix_of(path) in VIDEO_SUFFIXES]
    draft.left_out |= dict.fromkeys(previews, "is taken for a preview of the file's own pictures")
    return replace(sides, own={path: file for path, file in sides.own.items() if path not in previews})


def read_contents(recording: Recording, layout: str | None) -> Contents:
    contents = _contents(recording, layout)
    if len(recording.files) == 1:
        return contents
    episodes = cast(Sequence[Hdf5Episode], contents.episodes)
    sides = share_sides(recording, [ref.source_index for ref in episodes])
    documents = {path: file for path, file in sides[0].general.items() if is_document(path)}
    others = [path for path in sides[0].general if path not in documents]
    return replace(
        contents,
        findings=[*contents.findings, *unread_fields(others, "they are not known to be of any one episode")],
        episodes=[
            replace(ref, sides=replace(own, general=documents)) for ref, own in zip(episodes, sides, strict=True)
        ],
        metadata_files={recording.root + path: file for path, file in documents.items()},
    )


def _contents(recording: Recording, layout: str | None) -> Contents:
    file = next(iter(recording.files.values()))
    with explained(file):
        root = open_file(file)
        parent, groups = _episode_groups(root)
        tree = list_arrays(parent[groups[0]] if groups else root, MAX_ARRAYS_IN_FILE)
        names = frozenset(tree.arrays)
        attributes = attributes_of(root) | attributes_of(parent)
        known = parse_layout(attributes, names)
        kind, doubts = f"{known.name} HDF5".strip(), known.picture_doubts(names)

        def divided(name: str, group: h5py.Group, tree: Tree) -> list[Hdf5Episode]:
            arrays = stored_arrays(file, tree.arrays)
            parts = divide(file.location, arrays, layout, name=name, attributes=ChainMap(group.attrs, tree.attributes))
            return [Hdf5Episode(part.number, file, group.name, part=part) for part in parts or ()]

        if groups and not is_chosen(layout):
            refuse_steps(file.location, groups[0], stored_arrays(file, tree.arrays), len(groups))
        is_standard = groups and known.name and not is_chosen(layout)
        episodes = (
            []
            if is_standard
            else divided(*((groups[0], parent[groups[0]]) if groups else (recording.name, root)), tree)
        )
        doubts += _external(tree.outside) if episodes else []
        if not groups:
            episodes = sorted(episodes, key=lambda ref: ref.source_index) or [Hdf5Episode(0, file, "/")]
            return Contents(kind, episodes, names, is_one_recording=len(episodes) == 1, findings=doubts)
        masks, is_divided, episodes = _masks(root), bool(episodes), []
        for name, number in zip(groups, numbers_for(groups), strict=True):
            group, own_masks = parent[name], tuple(mask for mask in masks if name in masks[mask])
            own = divided(name, group, list_arrays(group, MAX_ARRAYS_IN_FILE)) if is_divided else []
            episodes += [replace(e, source_index=number, masks=own_masks) for e in own] or [
                Hdf5Episode(number, file, group.name, own_masks)
            ]
        if len(episodes) > len(groups):
            episodes = [replace(episode, source_index=number) for number, episode in enumerate(episodes)]
        findings = [*doubts, *_disagreements(parent, groups, attributes.get("total"))]
        parts = {episode.source_index: part for episode in episodes if (part := part_of_masks(episode.masks))}
        return Contents(kind, episodes, names, findings=findings, parts=parts)


def _tree_of(group: h5py.Group, part: EpisodeArrays) -> Tree:
    """The attributes of its arrays, of their groups and of `metadata`, without listing other episodes."""
    arrays = {name: group.file[cast(Hdf5Array, one.array).path] for name, one in part.selections.items()}
    attributes = {
        f"{name}/{key}": value for name, array in arrays.items() for key, value in attributes_of(array).items()
    }
    for array in arrays.values():
        attributes |= attributes_of(array.parent)
    for name in ("meta", "metadata", "info", "config"):
        if isinstance(group.get(name, getlink=True), h5py.HardLink):
            attributes |= {f"{name}/{key}": value for key, value in attributes_of(group[name]).items()}
    return Tree(attributes=attributes)


def _external(links: Sequence[str]) -> list[Finding]:
    message = f"{some_of(links)}: stored in other files, which are never opened"
    remedy = "Copy the data into this file, or name those files as the source."
    return [Finding("external_link", Severity.WARNING, message, remedy=remedy)] if links else []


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
    findings = _external([name for name in parent if isinstance(parent.get(name, getlink=True), h5py.ExternalLink)])
    linked = [name for name in parent if isinstance(parent.get(name, getlink=True), h5py.SoftLink)]
    findings += unread_fields(linked, "they are soft links among the episodes, which are not followed")
    counts = [attributes_of(parent[name]).get("num_samples") for name in groups]
    held = sum(count for count in counts if isinstance(count, int))
    if isinstance(total, int) and None not in counts and total != held:
        message = f"the attribute total gives {total:,} samples, but the episodes hold {held:,}"
        findings.append(Finding("wrong_totals", Severity.INFO, message, evidence={"declared": total, "held": held}))
    return findings

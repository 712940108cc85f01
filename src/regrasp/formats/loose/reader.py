"""A recording's arrays, pictures and side files as episodes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from regrasp.files.damage import damaged
from regrasp.formats.arrays import build_episode
from regrasp.formats.boundaries import divide
from regrasp.formats.documents import as_text
from regrasp.formats.loose.dreamer import pair_actions
from regrasp.formats.loose.fields import is_document, read_side_file
from regrasp.formats.loose.grouping import is_episode_folder
from regrasp.formats.loose.npy import NpyArray, read_npy, read_npz
from regrasp.formats.loose.shards import ShardedArray, absent_neighbours
from regrasp.formats.loose.sides import EpisodeDraft, EpisodeSides, share_sides
from regrasp.formats.loose.tables import TABLE_FORMATS, TableArray, read_table, suffix_of
from regrasp.formats.recordings import Contents, Recording
from regrasp.formats.roles import is_signal
from regrasp.formats.selections import EpisodeArrays, StoredArray
from regrasp.formats.stated import StatedFields
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import some_of

_PICKLED = "holds Python objects, which are never unpickled"
_MOST_SAMPLED = 5


@dataclass(frozen=True, eq=False, slots=True)
class LooseEpisode:
    """`pickled` are the arrays that are never read. `findings` say that it lies next to an absent shard."""

    recording: Recording
    arrays: EpisodeArrays
    pickled: Sequence[str]
    sides: EpisodeSides
    findings: Sequence[Finding] = ()

    @property
    def source_index(self) -> int:
        return self.arrays.number

    def files(self) -> Sequence[File]:
        return list(self.recording.files.values())

    def load(self) -> Episode:
        draft = EpisodeDraft(self.arrays.read(), {**self.arrays.left_out, **dict.fromkeys(self.pickled, _PICKLED)})
        self.sides.add_to(draft)
        pair_actions(draft, self.recording.name)
        attributes = draft.attributes
        for name, selection in self.arrays.selections.items():
            if isinstance(selection.array, TableArray | ShardedArray) and len(selection.array.headings) > 1:
                attributes[f"{name}/names"] = list(selection.array.headings)
        episode = build_episode(
            draft.arrays,
            rate_hz=StatedFields(attributes).rate_hz(draft.arrays),
            videos=draft.videos,
            embodiment=as_text(attributes.get("robot") or attributes.get("robot_type")) or None,
            attributes=attributes,
            left_out=draft.left_out,
        )
        return replace(episode, findings=(*episode.findings, *draft.findings, *self.findings))


def have_signals(recordings: Sequence[Recording]) -> bool:
    """Whether they are recordings indeed, and no calibration beside videos."""
    for recording in recordings[:_MOST_SAMPLED]:
        with suppress(DamagedFileError):
            if any(map(is_signal, _arrays(recording))):
                return True
    return False


def read_contents(recording: Recording, layout: str | None) -> Contents:
    first, listed = next(iter(recording.files.values())), _arrays(recording)
    pickled = [name for name, array in listed.items() if array.dtype.hasobject and isinstance(array, NpyArray)]
    arrays = {name: array for name, array in listed.items() if name not in pickled}
    if pickled and not any(np.prod(array.shape) > 1 for array in arrays.values()):
        cause = f"{some_of(pickled)} holds Python objects, and unpickling them could run code"
        raise damaged(first, cause, "Save each array by itself, as in np.savez(path, actions=actions, states=states).")
    divided = divide(first.location, arrays, layout, name=recording.name, attributes=dict(_stated(recording)))
    divided = divided or [EpisodeArrays.whole(arrays)]
    sides = share_sides(recording, [one.number for one in divided])
    episodes = [LooseEpisode(recording, one, pickled, own) for one, own in zip(divided, sides, strict=True)]
    for at, end, shard in zip((0, -1), ("start", "end"), absent_neighbours(recording.tables), strict=True):
        if shard:
            message = f"the shard {shard} is absent, and may hold this episode's {end}"
            cut = Finding("cut_recording", Severity.WARNING, message, remedy="Download all the shards.")
            episodes[at] = replace(episodes[at], findings=(*episodes[at].findings, cut))
    return Contents(
        TABLE_FORMATS.get(suffix_of(next(iter(recording.tables))), "NumPy"),
        sorted(episodes, key=lambda episode: episode.source_index),
        frozenset(listed),
        is_one_recording=len(episodes) == 1,
        metadata_files=recording.shared,
    )


def _stated(recording: Recording) -> Iterator[tuple[str, object]]:
    """What its own documents say, unless it is named as one episode."""
    for path, file in () if is_episode_folder(PurePosixPath(recording.name).stem) else recording.files.items():
        if is_document(path) and path.removeprefix(recording.root) not in recording.tables:
            with suppress(DamagedFileError):  # Its episodes report it.
                yield from read_side_file(file, PurePosixPath(path).name).fields.items()


def _arrays_in(file: File, suffix: str) -> Mapping[str, StoredArray]:
    if suffix == ".npy":
        return {"": read_npy(file)}
    return read_npz(file) if suffix == ".npz" else read_table(file, suffix)


def _arrays(recording: Recording) -> dict[str, StoredArray]:
    arrays, shards, problems = dict[str, StoredArray](), defaultdict[str, list[TableArray]](list), []
    for path, name in recording.tables.items():
        file, suffix = recording.files[recording.root + path], suffix_of(path)
        try:
            own = _arrays_in(file, suffix)
        except DamagedFileError as error:
            problems += error.lines
            continue
        for key, array in own.items():  # The file's name says all that a column called `value` is.
            is_bare = not key or (name and key in ("value", "values", "data", "arr_0", name.rpartition("/")[2]))
            arrays.setdefault(name if is_bare else f"{name}/{key}" if name else key, array)
            if not name and isinstance(array, TableArray):
                shards[key].append(array)
    if problems:
        raise DamagedFileError(*problems)
    return arrays | {key: ShardedArray(own) for key, own in shards.items() if len(own) > 1}

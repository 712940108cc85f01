"""Which episodes of a store must not be trained on, by its split and by their sources' own."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable, Groups, Mask
from regrasp.model.episode import Manifest
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TEST, TRAIN
from regrasp.model.wording import count_of, some_of
from regrasp.store import views
from regrasp.store.context import as_text
from regrasp.store.lineage import Lineage
from regrasp.store.parts import source_parts
from regrasp.store.pseudonyms import plain_name
from regrasp.store.records import Record, read_left_out, read_record, read_summaries
from regrasp.store.store import Snapshot

NO_SPLIT = "none"
NO_PART = "left_out"
"""The part of an episode that is neither trained nor tested on, because it could leak between the parts."""


@dataclass(frozen=True)
class HeldOutEpisodes:
    """The episodes of a store that must not be trained on.

    Attributes:
        parts: By current ID. It has no episode of `train`.
        split: The store's split that applies, if any.
        copies: Those of `parts` that are held out only as copies of others.
    """

    parts: dict[str, str] = field(default_factory=dict)
    split: Record | None = None
    copies: frozenset[str] = frozenset()

    @property
    def reference(self) -> str | None:
        return f"{self.split.name}@{self.split.version}" if self.split else None

    @property
    def holder(self) -> str:
        return f"the split {self.reference} or a dataset's own split" if self.split else "a dataset's own split"

    def note(self, among: Iterable[str]) -> str | None:
        """What a command says about those of its episodes that it does not train on."""
        counts = Counter(self.parts[episode] for episode in among if episode in self.parts)
        if not counts:
            return None
        parts = ", ".join(f"{n:,} {'in no part' if part == NO_PART else part}" for part, n in sorted(counts.items()))
        return (
            f"Held out by {self.holder}, and not trained on: {count_of(counts.total(), 'episode')} ({parts}). "
            f"--split {NO_SPLIT} holds nothing out."
        )


@dataclass(frozen=True)
class HeldOutGroups:
    """What a split's groups say of episodes that came, or were corrected, after it.

    Attributes:
        names: By key and part, the plain names of the groups that the part has episodes of.
        inferred: The keys by which an episode may be in any group, until `regrasp infer` has seen it.
    """

    names: Mapping[str, Mapping[str, set[str]]]
    inferred: Sequence[str]

    @classmethod
    def read(cls, snapshot: Snapshot, split: str | None) -> "HeldOutGroups | None":
        record = find_held_out(snapshot, split).split
        return cls.of(record, EpisodeTable.read(snapshot)) if record and record.details.get("by") else None

    @classmethod
    def of(cls, split: Record, table: EpisodeTable) -> "HeldOutGroups":
        members = {part: table.mask_of(ids) for part, ids in split.parts.items()}
        names = {
            key: {part: set(map(plain_name, compress(own.names, own.counts(mask)))) for part, mask in members.items()}
            for key, own in ((key, table.groups(key)) for key in split.details["by"])
        }
        may_lack = split.details.get("missing") == "train"
        return cls(names, [key for key in names if key.startswith("inferred_") and not may_lack])

    def parts_of(self, groups: Mapping[str, Groups], is_uninferred: Mask) -> list[str]:
        """Each episode's part, from its groups by key. One that shares groups with two parts is in neither."""
        touches: dict[str, Mask] = defaultdict(lambda: np.zeros(len(is_uninferred), bool))
        for key, own in groups.items():
            plain = list(map(plain_name, own.names))
            for part, names in self.names[key].items():
                touches[part][own.rows[np.array([name in names for name in plain], bool)[own.codes]]] = True
        parts = np.full(len(is_uninferred), TRAIN, object)
        for part, mask in touches.items():
            parts[mask] = part
        parts[is_uninferred | (np.sum(list(touches.values()), axis=0) > 1)] = NO_PART
        return list(parts)

    def part_of(self, manifest: Manifest) -> str:
        """For a recording that the store has yet to see."""
        values: dict[str, list[str]] = {key: [] for key in self.names}
        for key, value in {"task": manifest.task, **manifest.attributes, **manifest.context}.items():
            values.get(key.lower(), []).extend(map(as_text, value if isinstance(value, list) else [value]))
        groups = {key: Groups(own, np.zeros(len(own), np.int64), np.arange(len(own))) for key, own in values.items()}
        return self.parts_of(groups, np.array([bool(self.inferred)]))[0]


def held_out(snapshot: Snapshot, split: str | None = None) -> dict[str, str]:
    """By current ID, the part of every episode that must not be trained on. The part may be `NO_PART`.

    `split` is `NAME`, `NAME@VERSION`, `none`, or `None` for the store's only one.
    """
    return find_held_out(snapshot, split).parts


def find_held_out(snapshot: Snapshot, split: str | None = None) -> HeldOutEpisodes:
    """`held_out`, with the split that it went by."""
    if holds_nothing_out(split):
        return HeldOutEpisodes()
    names = [split] if split is not None else list(read_summaries(snapshot, "split"))
    found = _by_each(snapshot, names)
    if any(one.parts.keys() != found[-1].parts.keys() for one in found):
        raise RegraspError(
            f"{snapshot.location}: has the splits {some_of(names, 10)}, which hold out different episodes. "
            f"Choose one with --split NAME, or hold nothing out with --split {NO_SPLIT}."
        )
    return found[-1]


def held_out_by_any(snapshot: Snapshot) -> set[str]:
    """For what is fitted once for the whole store, whichever split is trained on later."""
    return {episode for one in _by_each(snapshot, read_summaries(snapshot, "split")) for episode in one.parts}


def holds_nothing_out(split: str | None) -> bool:
    return split is not None and split.strip().lower() == NO_SPLIT


def _by_each(snapshot: Snapshot, names: Iterable[str]) -> list[HeldOutEpisodes]:
    records, by_source = [_read_split(snapshot, name) for name in names], source_parts(snapshot)
    twins = find_twins(snapshot) if records or by_source else []
    return [_by(snapshot, record, by_source, twins) for record in records] or [_by(snapshot, None, by_source, twins)]


def _read_split(snapshot: Snapshot, reference: str) -> Record:
    name, at, version = reference.partition("@")
    if at and not (version.isascii() and version.isdecimal() and len(version) < 19):
        raise RegraspError(f"--split {reference}: write NAME, NAME@VERSION with a number, or {NO_SPLIT}.")
    return read_record(snapshot, "split", name, int(version) if at else None)


def _by(
    snapshot: Snapshot, split: Record | None, by_source: Mapping[str, str], twins: list[list[str]]
) -> HeldOutEpisodes:
    parts, trained = dict(by_source), set[str]()
    if split:
        trained, current = set(split.parts.get(TRAIN, ())), Lineage(snapshot).current
        if split.details.get("ignore_source_parts"):
            parts = {}
        elif split.details.get("method") == "imported":  # The user's own list says where each of its episodes goes.
            parts = {episode: part for episode, part in parts.items() if episode not in trained}
        parts = dict.fromkeys(map(current, read_left_out(snapshot, split)), NO_PART) | parts
        members = {episode: part for part, ids in split.parts.items() if part != TRAIN for episode in ids}
        parts = _in_held_out_groups(snapshot, split) | parts | members
    own = set(parts)
    for copies in twins:
        if held := {parts[episode] for episode in copies if episode in parts}:
            part = min(held, key=lambda part: (part == NO_PART, part != TEST, part))
            # That a copy is in no part is no reason to lose one that the split found safe to train on.
            parts |= {one: part for one in copies if one not in parts and (part != NO_PART or one not in trained)}
    return HeldOutEpisodes(parts, split, frozenset(parts.keys() - own))


def _in_held_out_groups(snapshot: Snapshot, split: Record) -> dict[str, str]:
    if not split.details.get("by") or snapshot.commit == split.commit:
        return {}
    table = EpisodeTable(views.query(snapshot, "FROM episodes"))
    held, is_uninferred = HeldOutGroups.of(split, table), np.zeros(len(table), bool)
    for key in held.inferred:
        is_uninferred |= ~table.knows(key) & ~table.mask_of(split.episodes)
    parts = held.parts_of({key: table.groups(key) for key in held.names}, is_uninferred)
    return {episode: part for episode, part in zip(table.ids, parts, strict=True) if part != TRAIN}

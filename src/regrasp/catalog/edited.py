"""Recognising episodes whose files were edited in place, which gives them new IDs and often new numbers."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.stream import Role
from regrasp.store.annotations import REVIEW, Label, Provenance, merged, read_set, write_version
from regrasp.store.lineage import episode_rows
from regrasp.store.narrowing import all_arrivals_from
from regrasp.store.packs import read_signals
from regrasp.store.store import Change, Snapshot, Store

_Key = TypeVar("_Key")


def find_earlier_selves(
    snapshot: Snapshot, folders: Iterable[str], present: Set[str], newcomers: Mapping[_Key, Callable[[], Episode]]
) -> dict[_Key, str]:
    """For each newcomer, the episode that has gone from `folders` and had most of its moving channels, value for value.

    `present` has the current IDs of all the episodes that those folders hold now.
    """
    gone = {one for folder in folders for one in all_arrivals_from(snapshot, folder)} - present if newcomers else set()
    owners, found = defaultdict(list), dict[_Key, str]()
    for episode, load in _loaders(snapshot, gone).items():
        for channel in _channels(load):
            owners[channel].append(episode)
    for key, load in newcomers.items() if owners else ():
        channels = _channels(load)
        votes = Counter(episode for channel in channels for episode in owners.get(channel, ()) if episode in gone)
        for episode, count in votes.most_common(1):
            if 2 * count > len(channels):
                found[key] = episode
                gone.remove(episode)
    return found


def succeed_earlier_selves(store: Store, folders: Iterable[str], added: Set[str], known: Set[str]) -> dict[str, str]:
    """Make each added episode the successor of its earlier self, so that labels and parts follow. Returns the pairs.

    A person's `pass` does not follow, since the edit may have spoilt what they saw. It stays in the set's history.
    """
    snapshot = store.snapshot()
    found = find_earlier_selves(snapshot, folders, added | known, _loaders(snapshot, added))

    def succeed(change: Change) -> None:
        left = {
            old: merged(labels, [Label(old, {"verdict": None})])
            for old, labels in read_set(change.base, REVIEW, episodes=found.values()).items()
            if any(label.values.get("verdict") == Verdict.PASS for label in labels)
        }
        write_version(change, REVIEW, left, Provenance("regrasp ingest", "rule", message="its files were edited"))
        change.rows["successions"] = [{"old": old, "new": new} for new, old in found.items()]

    if found:
        store.commit("ingest", succeed)
    return found


def _loaders(snapshot: Snapshot, ids: Set[str]) -> dict[str, Callable[[], Episode]]:
    packs = {one: snapshot.state.resolve(row["pack"]) for one, row in episode_rows(snapshot, ids, ["pack"]).items()}
    return {one: partial(read_signals, snapshot.backend, pack, one) for one, pack in packs.items()}


def _channels(load: Callable[[], Episode]) -> set[bytes]:
    """A hash of each one that moves. An episode that cannot be read has none."""
    with suppress(RegraspError):
        columns = (column for signal in load().signals(Role.STATE, Role.ACTION) for column in signal.matrix.T)
        return {hashlib.sha256(column.astype(np.float32).tobytes()).digest() for column in columns if np.ptp(column)}
    return set()

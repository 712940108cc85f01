"""Episodes that are copies of one another, wholly or nearly."""

import numpy as np

from regrasp.curate.facts import Facts, Groups, Ints
from regrasp.store import views
from regrasp.store.lineage import Lineage
from regrasp.store.store import Snapshot

_FOUND = """SELECT episode, evidence ->> 'original_id' AS original FROM findings
    WHERE check_name IN ('duplicate', 'duplicate_video', 'near_duplicate') AND original IS NOT NULL"""


def find_twins(snapshot: Snapshot) -> list[list[str]]:
    """Sets of episodes with the same signals, or that the gate found to be copies, and copies of those."""
    lineage = Lineage(snapshot)
    pairs = [(row["episode"], row["original"]) for row in views.query(snapshot, _FOUND).to_pylist()]
    recordings = snapshot.unordered("episodes", ["id", "recording"]).drop_null()
    if len(recordings["recording"].unique()) < len(recordings):
        for ids in recordings.group_by("recording").aggregate([("id", "list")])["id_list"].to_pylist():
            pairs += [(ids[0], other) for other in ids[1:]]
    ids, links = np.unique([lineage.current(episode) for pair in pairs for episode in pair], return_inverse=True)
    sets: dict[int, list[str]] = {}
    for episode, root in zip(ids.tolist(), components(len(ids), links[::2], links[1::2]).tolist(), strict=True):
        sets.setdefault(root, []).append(episode)
    return [members for members in sets.values() if len(members) > 1]


def twin_groups(facts: Facts, twins: list[list[str]]) -> Groups:
    found = [(facts.row_of[one], code) for code, ids in enumerate(twins) for one in ids if one in facts.row_of]
    rows, codes = np.array(found, np.int64).reshape(-1, 2).T
    return Groups([ids[0] for ids in twins], rows, codes)


def components(count: int, one: Ints, other: Ints) -> Ints:
    """For each of `count` nodes, the lowest node that the links from `one` to `other` connect it with."""
    roots = np.arange(count)
    while (apart := roots[one] != roots[other]).any():
        ends = roots[one[apart]], roots[other[apart]]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots

"""Finding what the parts of a split share, and what else makes its test score doubtful."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.catalog.copies import twin_groups
from regrasp.catalog.episode_table import EpisodeTable, Groups, Mask
from regrasp.model.parts import TEST, TRAIN
from regrasp.model.wording import count_of, some_of
from regrasp.store.records import Record

LEAK_KEYS = ("session", "scene", "operator", "objects", "rig", "site", "task")
_MOST_EXAMPLES = 10
RANDOM_WARNING = (
    "A random split puts the same sessions and scenes on both sides, so its test score says little about a new place. "
    "Hold out whole groups with --by."
)


@dataclass(frozen=True)
class Overlap:
    """Of a part's `groups` by one key, those `shared` with an earlier part, and the episodes `leaking` through them."""

    groups: int
    shared: int
    leaking: int
    unknown: int
    examples: list[str]


@dataclass(frozen=True)
class PartLeaks:
    episodes: int
    simulated: int
    keys: dict[str, Overlap]


@dataclass(frozen=True)
class LeakReport:
    """`by` are the keys that must not leak, and `not_known` those of them that no episode has."""

    name: str
    version: int
    by: list[str]
    not_known: list[str]
    parts: dict[str, PartLeaks]
    leaks: list[str]
    warnings: list[str]


def leak_report(record: Record, table: EpisodeTable, keys: Sequence[str], twins: list[list[str]]) -> LeakReport:
    keys = keys or record.details.get("by") or [table.best_key(key) for key in ("session", "scene")]
    parts = {TRAIN: np.zeros(len(table), bool)} | {part: table.mask_of(ids) for part, ids in record.parts.items()}
    leaks = find_leaks(table, parts, leak_keys(table, keys), twins)
    members = np.any(list(parts.values()), axis=0)
    doubts = [
        f"No {key} is recorded for {count_of(lacking, 'episode')}, so a leak through it cannot be ruled out."
        for key in keys
        if (lacking := int((members & ~table.knows(key)).sum()))
    ]
    return LeakReport(
        name=record.name,
        version=record.version,
        by=list(keys),
        not_known=[key for key in keys if not (members & table.knows(key)).any()],
        parts=leaks,
        leaks=list(leak_messages(leaks, keys)),
        warnings=[*split_warnings(table, parts, record.details.get("method") == "random"), *doubts],
    )


def find_leaks(
    table: EpisodeTable, parts: Mapping[str, Mask], keys: Sequence[str], twins: list[list[str]]
) -> dict[str, PartLeaks]:
    """For each part but `train`, and each key: how many of its episodes share a value with an earlier part."""
    groups = {key: table.groups(key) for key in keys} | {"near_duplicate": twin_groups(table, twins)}
    earlier, found = parts[TRAIN], {}
    for part in sorted(parts.keys() - {TRAIN}, key=lambda part: (part == TEST, part)):
        found[part] = PartLeaks(
            episodes=int(parts[part].sum()),
            simulated=int((parts[part] & table.is_simulated).sum()),
            keys={key: _overlap(one, earlier, parts[part], key != "near_duplicate") for key, one in groups.items()},
        )
        earlier = earlier | parts[part]
    return found


def leak_keys(table: EpisodeTable, asked: Sequence[str] = ()) -> list[str]:
    """Those asked for, and the usual ones that are recorded or inferred."""
    usual = (table.best_key(key) for key in LEAK_KEYS)
    return list(dict.fromkeys([*asked, *(key for key in usual if table.knows(key).any())]))


def leak_messages(leaks: Mapping[str, PartLeaks], keys: Sequence[str]) -> Iterator[str]:
    """One for each of `keys`, and for near duplicates, that leaks."""
    for part, found in leaks.items():
        for key, overlap in found.keys.items():
            if overlap.leaking and (key in keys or key == "near_duplicate"):
                what = "have a copy" if key == "near_duplicate" else f"share their {key} with episodes"
                yield f"{overlap.leaking:,} of {found.episodes:,} {part} episodes {what} in another part."


def split_warnings(table: EpisodeTable, parts: Mapping[str, Mask], is_random: bool) -> Iterator[str]:
    if is_random:
        yield RANDOM_WARNING
    if unchecked := int((np.any(list(parts.values()), axis=0) & ~table.knows("gate_verdict")).sum()):
        yield (
            f"{count_of(unchecked, 'episode')} have not been checked, so it is not known whether one has the video "
            "of another. `regrasp check` finds those, and a release trains on no copy of a held-out episode."
        )
    yield from simulated_warnings(table, parts)
    yield from robot_warnings(table, parts)


def simulated_warnings(table: EpisodeTable, parts: Mapping[str, Mask]) -> Iterator[str]:
    for part, members in parts.items():
        if part != TRAIN and (simulated := int((members & table.is_simulated).sum())):
            yield f"{part} holds {count_of(simulated, 'simulated episode')}: a score there is no score on hardware."


def robot_warnings(table: EpisodeTable, parts: Mapping[str, Mask]) -> Iterator[str]:
    for part, absent in absent_values(table, parts, "embodiment"):
        effect = "a policy learns nothing of it" if part == TRAIN else "a score there says nothing about it"
        yield (
            f"The {part} part has no episode of the robot {absent}, so {effect}. "
            "A new split made with --balance embodiment shares out each robot's episodes, as far as their groups allow."
        )


def absent_values(table: EpisodeTable, parts: Mapping[str, Mask], key: str) -> Iterator[tuple[str, str]]:
    """Each part that lacks some of the values that the others have, with those values."""
    values = table.groups(key)
    is_used = values.counts(np.any(list(parts.values()), axis=0)) > 0
    for part, members in parts.items():
        if members.any() and (absent := np.flatnonzero((values.counts(members) == 0) & is_used).tolist()):
            yield part, some_of(values.names[code] for code in absent)


def _overlap(groups: Groups, earlier: Mask, held: Mask, is_key: bool) -> Overlap:
    counts = groups.counts(held)
    is_shared = (groups.counts(earlier) > 0) & (counts > 0)
    is_held, is_known = held[groups.rows], np.zeros(len(held), bool)
    is_known[groups.rows] = True
    largest = np.argsort(-counts * is_shared, kind="stable")[: min(_MOST_EXAMPLES, int(is_shared.sum()))]
    return Overlap(
        groups=int((counts > 0).sum()),
        shared=int(is_shared.sum()),
        leaking=len(np.unique(groups.rows[is_held & is_shared[groups.codes]])),
        unknown=int(((held | earlier) & ~is_known).sum()) if is_key else 0,
        examples=[groups.names[code] for code in largest],
    )

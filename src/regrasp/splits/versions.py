"""A split's next version, in which no episode changes sides."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable, Mask
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TEST, TRAIN, VAL
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of
from regrasp.splits.assignment import SplitRule, make_split
from regrasp.splits.leaks import absent_values, split_warnings
from regrasp.store.annotations import default_author
from regrasp.store.details import Details
from regrasp.store.errors import StoreError
from regrasp.store.parts import source_parts
from regrasp.store.records import read_record, write_record
from regrasp.store.store import Change
from regrasp.store.views import find_ids


@dataclass(frozen=True)
class Split:
    """Attributes:
    parts: Episode IDs by part.
    left_out: Episode IDs by the reason why they are in no part.
    details: How it was made: its `method`, and for our own the keys it is `by`, its fractions and its seed.
    """

    name: str
    version: int
    parts: Mapping[str, list[str]]
    left_out: Mapping[str, list[str]]
    details: Details
    warnings: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {**self.details, **{key: value for key, value in vars(self).items() if key != "details"}}


def next_version(
    change: Change, name: str, everything: EpisodeTable, rule: SplitRule, where: str | None, progress: Progress
) -> Split:
    base = change.base
    history = [read_record(base, "split", name, row["version"]) for row in base.versions("split", name)]
    sides = {episode: part for record in history for part, ids in record.parts.items() for episode in ids}
    if where is not None and not where.strip():
        raise StoreError("--where is empty. Give a condition, or `true` for every episode.")
    table = everything.take(everything.mask_of([*find_ids(base, where), *sides])) if where else everything
    if not len(table):
        raise StoreError(f"{base.location}: no episode matches. See `regrasp ls`.")
    if history and history[-1].details["val"] and not rule.val:
        raise StoreError(f"split {name} has a part {VAL}, which its versions keep. Leave out --val 0.")
    own = {} if rule.ignore_source_parts else source_parts(base)
    own = {one: VAL if own[one].startswith(("val", "dev")) else TEST for one in table.ids if one in own}
    sides |= {episode: part for episode, part in own.items() if sides.get(episode, TRAIN) == TRAIN}
    earlier = {part: table.mask_of(ids) for part, ids in by_value(sides).items()}
    kept = f"Kept out of train, as their own source holds them out: {count_of(len(own), 'episode')}."
    kept += " --ignore-source-parts splits them like any others."
    try:
        masks, out = make_split(table, rule, find_twins(base, progress, workers=None), earlier)
    except RegraspError as error:
        raise RegraspError(f"{error} {kept}" if own else str(error)) from error
    parts, left_out = ({key: table.ids_at(mask) for key, mask in found.items()} for found in (masks, out))
    details: Details = {"method": "groups" if rule.by else "random", **cast(Details, asdict(rule))}
    details |= {"by": list(rule.by), "where": where, "episodes": {part: len(ids) for part, ids in parts.items()}}
    warnings = [*split_warnings(table, masks, not rule.by), *_misses(table, masks, rule), *[kept] * bool(own)]
    if last := history[-1] if history else None:
        is_same = all(set(ids) == set(last.parts.get(part, ())) for part, ids in parts.items())
        if is_same and details.items() <= {**asdict(SplitRule()), **last.details}.items():
            return Split(name, last.version, parts, left_out, last.details, warnings)
    details["author"] = default_author()
    version = write_record(change, "split", name, parts, details=details, left_out=left_out)
    return Split(name, version, parts, left_out, details, warnings)


def _misses(table: EpisodeTable, parts: Mapping[str, Mask], rule: SplitRule) -> Iterator[str]:
    kept = sum(int(members.sum()) for members in parts.values())
    for part, wanted in ((TEST, rule.test), (VAL, rule.val)):
        if wanted and abs((share := parts[part].sum() / kept) - wanted) > wanted / 4:
            yield f"The {part} part has {share:.0%} of the episodes, not {wanted:.0%}, because groups are kept whole."
    for key in rule.by:
        if key.startswith("inferred_"):
            yield f"{key} is inferred, not recorded. `regrasp audit --report FILE` shows the scenes."
        if np.count_nonzero(table.groups(key).counts(parts[TEST])) == 1:
            yield f"The test part holds a single {key}, so its score says little about how the policy does with others."
        if rule.missing == "train" and (lacking := int((parts[TRAIN] & ~table.knows(key)).sum())):
            yield f"Training has {count_of(lacking, 'episode')} with no {key}, which could be one that the test has."
    if rule.balance not in (None, "embodiment"):  # Robots have a warning of their own.
        for part, absent in absent_values(table, parts, str(rule.balance)):
            yield f"The {part} part has no episode whose {rule.balance} is {absent}."


def by_value(values: Mapping[str, str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for episode, value in values.items():
        grouped[value].append(episode)
    return dict(grouped)

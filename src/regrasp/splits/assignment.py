"""Making a split that holds out whole groups, and finding the leaks in any split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from regrasp.catalog.copies import twin_groups
from regrasp.catalog.episode_table import EpisodeTable, Groups, Ints, Mask
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TEST, TRAIN, VAL
from regrasp.model.wording import count_of
from regrasp.splits.partition import FREE, HELD, OUT, STAYS, hold_out
from regrasp.store.details import Details

LEFT_OUT = {
    "bridging": "each has something in common with both training and held-out episodes, so it would leak",
    "missing_key": "they have no value for a key of --by",
    "now_leaking": "they were for training, but a correction has put them in a held-out group",
}
_MOST_STRATA = 32


@dataclass(frozen=True)
class SplitRule:
    """With no keys in `by` the split is random. `missing` is `out` or `train`, for episodes that lack a key."""

    by: Sequence[str] = ()
    test: float = 0.2
    val: float = 0.0
    balance: str | None = None
    missing: str = "out"
    seed: int = 0
    ignore_source_parts: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.test < 1 and 0 <= self.val < 1 - self.test):
            given = f"--test is {self.test:g}" + (f" and --val {self.val:g}" if self.val else "")
            raise RegraspError(f"{given}. Give a fraction between 0 and 1, such as 0.2, and leave some for training.")
        if self.missing not in ("out", "train"):
            raise RegraspError(f"--missing is {self.missing!r}. Write out or train.")
        if self.seed < 0:
            raise RegraspError(f"--seed is {self.seed}. Give 0 or more.")

    @classmethod
    def of(cls, details: Details) -> "SplitRule":
        """The rule that a saved split was made by."""
        return cls().changed(**{one.name: details.get(one.name) for one in fields(cls)})

    def changed(self, **given: Any) -> "SplitRule":
        """What is `None` stays as it is."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})


def make_split(
    table: EpisodeTable, rule: SplitRule, twins: list[list[str]], earlier: Mapping[str, Mask]
) -> tuple[dict[str, Mask], dict[str, Mask]]:
    """The parts, and who is left out for which reason. No episode leaves the side that it has in `earlier`."""
    nobody = np.zeros(len(table), bool)
    is_pinned = np.any([nobody, *earlier.values()], axis=0)
    is_unknown = np.any([nobody, *(~table.knows(key) for key in rule.by)], axis=0)
    lacks = is_unknown & ~is_pinned
    if is_unknown.all() and lacks.any():
        raise RegraspError(_nothing_to_split_by(table, rule.by))
    memberships = [*map(table.groups, rule.by), twin_groups(table, twins)]
    memberships.append(Groups(table.ids, np.arange(len(table)), np.arange(len(table))))
    offsets = np.cumsum([0, *(len(groups.names) for groups in memberships)])
    rows = np.concatenate([groups.rows for groups in memberships])
    nodes = np.concatenate([groups.codes + offset for groups, offset in zip(memberships, offsets, strict=False)])
    strata, parts = _strata(table, rule.balance), {}
    remaining = ~lacks
    for part, wanted in ((TEST, rule.test), (VAL, rule.val / (1 - rule.test))):
        # A source's validation episodes stay such, though none were asked for.
        fraction = wanted or float((earlier.get(part, nobody) & remaining).sum() / (remaining.sum() + 1))
        if fraction and remaining.any():
            pinned = np.where(earlier.get(part, nobody), HELD, np.where(is_pinned, STAYS, FREE))[remaining]
            local, is_in, sides = np.cumsum(remaining) - 1, remaining[rows], np.full(len(table), OUT)
            own = np.unique(strata[remaining], return_inverse=True)[1]
            sides[remaining] = hold_out(local[rows[is_in]], nodes[is_in], own, pinned, fraction, rule.seed)
            parts[part], remaining = sides == HELD, sides == STAYS
    if rule.missing == "train":  # Still not those whose other keys, or whose copies, are held out.
        is_held, touches = np.any(list(parts.values()), axis=0), nobody.copy()
        touches[rows[np.isin(nodes, nodes[is_held[rows]])]] = True
        remaining, lacks = remaining | (lacks & ~touches), nobody
    parts = {TRAIN: remaining, **dict(reversed(parts.items()))}
    for part in (part for part, members in parts.items() if not members.any()):
        raise RegraspError(_cannot_split(table, rule, part))
    is_out = ~np.any(list(parts.values()), axis=0)
    left_out = {"bridging": is_out & ~lacks & ~is_pinned, "missing_key": lacks, "now_leaking": is_out & is_pinned}
    return parts, {reason: members for reason, members in left_out.items() if members.any()}


def _strata(table: EpisodeTable, key: str | None) -> Ints:
    """The commonest values each have a stratum, and the rest share one."""
    if key is None:
        return np.zeros(len(table), np.int64)
    codes = table.codes(key) + 1
    return np.minimum(np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes], _MOST_STRATA - 1)


def _nothing_to_split_by(table: EpisodeTable, keys: Sequence[str]) -> str:
    key = next((key for key in keys if not table.knows(key).any()), " and ".join(keys))
    remedy = f"Record it with `regrasp label add {key}=... --where ...`"
    if key in ("scene", "session"):
        remedy = f"Split --by inferred_{key}, which is told from pictures and times, or record it with `regrasp label`"
    elif key.startswith("inferred_"):
        remedy = "It cannot be told from these episodes' pictures and times; record it with `regrasp label`"
    return f"no episode has a value for {key}, so there is nothing to split by. {remedy}."


def _cannot_split(table: EpisodeTable, rule: SplitRule, part: str) -> str:
    counts = ", ".join(f"{key} has {count_of(len(table.groups(key).names), 'value')}" for key in rule.by)
    return (
        f"no episode can go into {part} without a leak ({counts or count_of(len(table), 'episode')}). "
        "Split by fewer or finer keys, or collect under more conditions. If all were recorded alike, make the release "
        "with no split, or use --random, whose test score will be too good."
    )

"""A table that is saved in numbered parts, as Hugging Face saves one, wherever its episodes end."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regrasp.files.damage import damaged
from regrasp.formats.loose.tables import TABLE_FORMATS, TableArray, suffix_of
from regrasp.formats.selections import Index

_SHARD = re.compile(r"(?P<stem>.*)-(?P<number>[0-9]{5})(?P<rest>-of-[0-9]{5})(-[0-9a-f]{16})?\.[a-z.]+")


def following_shards(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each table's first path, with those of the parts that follow it."""
    tables: dict[str, list[str]] = {}
    awaited: dict[tuple[str, int], list[str]] = {}
    for path in sorted(paths):
        if not (shard := _shard(path)):
            tables[path] = []
            continue
        table, number = shard["stem"] + shard["rest"], int(shard["number"])
        if (following := awaited.pop((table, number), None)) is None:
            following = tables[path] = []
        else:
            following.append(path)
        awaited[table, number + 1] = following
    return tables


def absent_neighbours(paths: Iterable[str]) -> tuple[str | None, str | None]:
    """Of consecutive parts, those that should come just before and just after, as in `00002-of-00005`."""
    if not (shards := list(filter(None, map(_shard, paths)))):
        return None, None
    first, last, rest = int(shards[0]["number"]), int(shards[-1]["number"]), shards[0]["rest"]
    count = int(rest.removeprefix("-of-"))
    lowest = 1 if last == count else 0  # Some writers count from 1.
    before, after = f"{first - 1:05d}{rest}", f"{last + 1:05d}{rest}"
    return before if first > lowest else None, after if last + 1 < count else None


def _shard(path: str) -> re.Match[str] | None:
    return _SHARD.fullmatch(path) if suffix_of(path) in TABLE_FORMATS else None


@dataclass(frozen=True, slots=True)
class ShardedArray:
    shards: Sequence[TableArray]

    def __post_init__(self) -> None:
        first = self.shards[0]
        for shard in self.shards:
            if not shard.shape or (shard.shape[1:], shard.headings) != (first.shape[1:], first.headings):
                raise damaged(shard.file, f"its {shard.name} is unlike that of the first part", "Save them alike.")

    @property
    def headings(self) -> tuple[str, ...]:
        return self.shards[0].headings

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(shard.shape[0] for shard in self.shards), *self.shards[0].shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{shard.dtype for shard in self.shards})

    def __getitem__(self, index: Index) -> Any:
        place = index[0] if index else slice(None)
        start, stop = place.indices(self.shape[0])[:2] if isinstance(place, slice) else (place, place + 1)
        blocks = [np.empty((0, *self.shape[1:]), self.dtype)]
        for shard in self.shards:
            if start < shard.shape[0] and stop > 0:
                blocks.append(shard[slice(max(start, 0), stop),])
            start, stop = start - shard.shape[0], stop - shard.shape[0]
        return np.concatenate(blocks)[slice(None) if isinstance(place, slice) else 0, *index[1:]]

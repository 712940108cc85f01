"""What a store knows about each episode, as columns that stay quick at 100,000 rows."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regrasp.formats.control import HUMAN
from regrasp.model.stream import NS_PER_S
from regrasp.model.wording import suggestion
from regrasp.store import views
from regrasp.store.context import KEY_SPELLINGS, as_text
from regrasp.store.errors import StoreError
from regrasp.store.lineage import episode_title, tell_apart
from regrasp.store.pseudonyms import plain_name
from regrasp.store.store import Snapshot

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

TIME_KEYS = ("started_at", "recorded_at", "date")
BLANKS = ("", "unknown", "n/a", "#n/a", "nan", "null", "?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T_]+(\d\d?)(:.*?))?(?: ?(?:UTC|GMT))?")
_PLAUSIBLE_S = (9.5e8, 4.1e9)  # The years 2000 to 2100; other clocks count from a boot or from the episode's start.


@dataclass(frozen=True, eq=False)
class Groups:
    """Episode `rows[i]` has the value `names[codes[i]]`. An episode may have several values, or none."""

    names: list[str]
    rows: Ints
    codes: Ints

    def counts(self, among: Mask | None = None) -> Ints:
        return np.bincount(self.codes if among is None else self.codes[among[self.rows]], minlength=len(self.names))


class EpisodeTable:
    """Rows of the `episodes` view. Values that differ only in letter case or spacing are one value."""

    def __init__(self, table: pa.Table, whole: "EpisodeTable | None" = None) -> None:
        self.table, self._whole = table, whole
        self._groups: dict[str, Groups] = {}

    @classmethod
    def read(cls, snapshot: Snapshot, where: str | None = None) -> "EpisodeTable":
        if where is not None and not where.strip():
            raise StoreError("--where is empty. Give a condition, or leave the option out.")
        return cls(views.find_episodes(snapshot, where))

    @classmethod
    def read_some(cls, snapshot: Snapshot, where: str | None) -> "EpisodeTable":
        """Raises `StoreError` if there is none."""
        if not len(table := cls.read(snapshot, where)):
            cause = f"no episode matches {where!r}" if where else "holds no episodes"
            raise StoreError(f"{snapshot.location}: {cause}. See `regrasp ls`.")
        return table

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def ids(self) -> list[str]:
        return self.values("id")

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {episode: row for row, episode in enumerate(self.ids)}

    def ids_at(self, chosen: Mask) -> list[str]:
        return [self.ids[row] for row in np.flatnonzero(chosen).tolist()]

    def name_of(self, row: int) -> str:
        """What people call an episode: its number, after its source's name where there are several."""
        path, dataset, number = (self.table[key][row].as_py() for key in ("source_path", "dataset", "source_index"))
        return str(number) if self._namesakes is None else episode_title(path, dataset, number, self._namesakes)

    @cached_property
    def _namesakes(self) -> dict[str, str] | None:
        if self._whole is not None:
            return self._whole._namesakes
        paths = self.table["source_path"].unique().to_pylist()
        return tell_apart(paths) if len(paths) > 1 or len(self.table["dataset"].unique()) > 1 else None

    def mask_of(self, ids: Iterable[str]) -> Mask:
        mask = np.zeros(len(self), bool)
        mask[[self.row_of[episode] for episode in ids if episode in self.row_of]] = True
        return mask

    def take(self, chosen: Mask) -> "EpisodeTable":
        return self if chosen.all() else EpisodeTable(self.table.filter(pa.array(chosen)), self)

    def with_columns(self, columns: Mapping[str, Iterable[Any]]) -> "EpisodeTable":
        table = self.table.drop_columns([key for key in columns if self.has(key)])
        for key, values in columns.items():
            table = table.append_column(key, pa.array(values, pa.string()))
        return EpisodeTable(table)

    def has(self, key: str) -> bool:
        return key in self.table.schema.names

    def key(self, typed: str) -> str:
        """The column that the user means."""
        key = "_".join(typed.lower().split())
        key = KEY_SPELLINGS.get(key, key)
        if not self.has(key):
            raise StoreError(f"no episode has a key named {typed!r}. {suggestion(key, self.table.schema.names)}")
        return key

    def values(self, key: str) -> list[Any]:
        return self.table[key].to_pylist() if self.has(key) else [None] * len(self)

    def numbers(self, key: str) -> Floats:
        return np.asarray(self.table[key].cast(pa.float64(), safe=False).to_numpy(), np.float64)

    def groups(self, key: str) -> Groups:
        if key not in self._groups:
            self._groups[key] = _grouped(self.table[key] if self.has(key) else pa.chunked_array([], pa.string()))
        return self._groups[key]

    def codes(self, key: str) -> Ints:
        """Each episode's value as a position in `groups(key).names`; -1 for none, and the first of several."""
        groups, codes = self.groups(key), np.full(len(self), -1)
        codes[groups.rows[::-1]] = groups.codes[::-1]
        return codes

    def knows(self, key: str) -> Mask:
        return self.codes(key) >= 0

    def equals(self, key: str, *values: str) -> Mask:
        groups, wanted, mask = self.groups(key), set(map(plain_name, values)), np.zeros(len(self), bool)
        codes = [code for code, name in enumerate(groups.names) if plain_name(name) in wanted]
        mask[groups.rows[np.isin(groups.codes, codes)]] = True
        return mask

    def tally(self, key: str, among: Mask | None = None) -> dict[str, int]:
        """Episodes by value, the commonest first, and last those with none as `unknown`."""
        groups = self.groups(key)
        counts = groups.counts(among)
        found = {groups.names[code]: int(counts[code]) for code in np.argsort(-counts, kind="stable") if counts[code]}
        unknown = int(np.count_nonzero(~self.knows(key) & (True if among is None else among)))
        return found | ({"unknown": unknown} if unknown else {})

    def best_key(self, key: str) -> str:
        """`key` if it is recorded, else its inferred stand-in where that says more."""
        inferred = f"inferred_{key}"
        return inferred if self.knows(key).sum() < self.knows(inferred).sum() / 2 else key

    @cached_property
    def _times(self) -> tuple[Floats, Mask]:
        seconds = self.numbers("start_ns") / NS_PER_S if self.has("start_ns") else np.full(len(self), np.nan)
        seconds = np.where((seconds > _PLAUSIBLE_S[0]) & (seconds < _PLAUSIBLE_S[1]), seconds, np.nan)
        is_exact = np.isfinite(seconds)
        for key in filter(self.has, reversed(TIME_KEYS)):
            encoded = self.table[key].cast(pa.string()).combine_chunks().dictionary_encode()
            texts, codes = [*encoded.dictionary.to_pylist(), ""], encoded.indices.fill_null(-1).to_numpy()
            given = np.array([parse_time(text) for text in texts])[codes]
            has_hour = np.array([len(text) > 10 or (len(text) > 8 and text.isdecimal()) for text in texts])[codes]
            is_better = np.isfinite(given) & (has_hour | ~is_exact)
            seconds, is_exact = np.where(is_better, given, seconds), np.where(is_better, has_hour, is_exact)
        return seconds, is_exact

    @property
    def dated_s(self) -> Floats:
        """When each episode was recorded, at least to the day, as Unix time; NaN if unknown."""
        return self._times[0]

    @property
    def started_s(self) -> Floats:
        """The same, only where the time of day is known."""
        return np.where(self._times[1], self._times[0], np.nan)

    @cached_property
    def order(self) -> Ints:
        """The rows as they were recorded, as far as is known: by time, else by ingest and number."""
        return np.asarray(np.lexsort((self.numbers("ingested_in"), np.nan_to_num(self.dated_s, nan=np.inf))))

    @cached_property
    def is_simulated(self) -> Mask:
        return self.equals("simulated", "true") | self.knows("simulator")

    @cached_property
    def is_usable(self) -> Mask:
        """The production rubric: it passed the gate or a person, and is no failed attempt."""
        return self.equals("verdict", "pass") & ~self.equals("outcome", "failure", "partial")


def parse_time(text: str) -> float:
    """ISO 8601, in UTC unless it says otherwise, or Unix time in s, ms, µs or ns. NaN for anything else."""
    if text.partition("e+")[0].replace(".", "", 1).isdecimal():
        with suppress(ValueError, StopIteration):
            return next(
                s for s in (float(text) / n for n in (1, 1e3, 1e6, 1e9)) if _PLAUSIBLE_S[0] < s < _PLAUSIBLE_S[1]
            )
    with suppress(ValueError, OverflowError):
        moment = _moment(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return np.nan


def _moment(text: str) -> datetime:
    """Spreadsheets write slashes and drop zeros. With the year first that is still unambiguous."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if (match := _YEAR_FIRST.fullmatch(text)) is None:
            raise
    year, month, day, hour, rest = match.groups("")
    return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}")


def effective_number(counts: NDArray[Any]) -> float:
    """How many equally common values would be as diverse: the exponential of the entropy."""
    shares = counts[counts > 0] / max(counts.sum(), 1)
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0


def _grouped(column: pa.ChunkedArray) -> Groups:
    values, rows = column.combine_chunks(), np.arange(len(column))
    while pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        values, rows = values.flatten(), rows[pc.list_parent_indices(values).to_numpy()]
    encoded = values.dictionary_encode()
    names: dict[str, tuple[int, str]] = {}
    merged = [
        -1 if (plain := plain_name(text)) in BLANKS else names.setdefault(plain, (len(names), text))[0]
        for text in map(as_text, encoded.dictionary.to_pylist())
    ]
    codes = np.array([*merged, -1])[encoded.indices.fill_null(-1).to_numpy()]
    return Groups([text for _, text in names.values()], rows[codes >= 0], codes[codes >= 0])


def under_a_policy(episodes: EpisodeTable) -> Mask:
    """With no regime, an episode is a policy's if it names one, or if its source logs takeovers."""
    is_named = episodes.knows("policy") & ~episodes.equals("policy", HUMAN, "teleop", "none")
    is_implied = ~episodes.knows("regime") & (is_named | episodes.knows("takeovers"))
    return episodes.equals("regime", "rollout", "intervention") | is_implied

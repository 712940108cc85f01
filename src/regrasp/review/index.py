"""The catalog, kept in memory and brought forward commit by commit, so that a list need not build its views."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import pyarrow as pa

from regrasp.model.finding import plain_json
from regrasp.review.tables import SealedDatabase, among, literal
from regrasp.store import annotations, log, views
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, REVIEW
from regrasp.store.changes import MOST_PATCHED, changed_episodes
from regrasp.store.context import as_text
from regrasp.store.errors import StoreError
from regrasp.store.lineage import Lineage, episode_title, resolve_names, tell_apart
from regrasp.store.opinions import JUDGED, PREFIX, find_disputed, reviewer_sets
from regrasp.store.store import Snapshot
from regrasp.store.tables import Row

ACTION = "review"
"""What the log calls a decision."""
ANSWERED, SPOT_CHECK = "answered", "spot_check"
"""In a reviewer's own set: the model's request that was answered, and that the episode came as a spot check."""

_SOURCES = {
    "episodes": "FROM episodes",
    "findings": "FROM findings",
    "spans": "SELECT DISTINCT episode, key, value FROM annotations WHERE start_s IS NOT NULL",
}
_VOTE_KEYS = (*JUDGED, ANSWERED, SPOT_CHECK)
_OPINIONS = pa.schema(
    dict.fromkeys(("episode", "set_name", "reviewer", *_VOTE_KEYS), pa.string()) | {"disputed": pa.list_(pa.string())}
)
UNDO = "undo commit "
"""How the message of a version that takes a decision back begins."""


class UnknownEpisodeError(StoreError):
    """No episode has that name."""


@dataclass(frozen=True)
class VersionOrigin:
    """When and by whom a version of an annotation set was written."""

    commit: int
    author: str
    author_kind: str
    message: str
    inputs: list[str]


@dataclass(frozen=True)
class ListedEpisode:
    """`facts` has the values of its row that are known, under Regrasp's keys and the team's own."""

    id: str
    title: str
    facts: Row


@dataclass(frozen=True)
class _OpinionRow:
    episode: str
    set_name: str
    reviewer: str
    verdict: str | None = None
    outcome: str | None = None
    failure_mode: str | None = None
    answered: str | None = None
    spot_check: str | None = None
    disputed: Sequence[str] | None = None


class Index:
    """Tables are built when first needed. One thread uses it at a time.

    Attributes:
        versions: The origin of each version of each set, by its name and number.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.tables = snapshot.at(0), SealedDatabase()
        self.versions: dict[tuple[str, int], VersionOrigin] = {}
        self._built_at: dict[str, int] = {}
        self._changes: list[tuple[int, set[str], set[str]]] = []
        self._reset_at = 0
        self._entries: dict[int, log.LogEntry] = {}
        self._namesakes: dict[str, str] | None = None
        self.advance(snapshot)

    @property
    def commit(self) -> int:
        return self.snapshot.commit

    def advance(self, snapshot: Snapshot) -> None:
        first = self.commit + 1
        if snapshot.commit < first:
            return
        if changed := self._changed_from(snapshot, first) if self._built_at else None:
            self._changes.append((snapshot.commit, *changed))
        else:
            self._changes, self._reset_at, self.versions, first = [], snapshot.commit, {}, 1
        for row in snapshot.rows("documents", since=first, kind=[annotations.KIND]):
            origin = itemgetter("author", "author_kind", "message", "inputs")(json.loads(row["document"]))
            self.versions[row["name"], row["version"]] = VersionOrigin(row["commit"], *origin)
        if first == 1 or len(snapshot.unordered("arrivals", ["episode"], first)):
            self._namesakes = None
        self.snapshot = snapshot

    def changed_since(self, commit: int | None, table: str = "episodes") -> list[str] | None:
        """The episodes whose rows may differ from those at `commit`; `None` if any may."""
        if commit is None or commit < self._reset_at:
            return None
        ids = {
            episode
            for number, episodes, sets in self._changes
            if number > commit and (table != "findings" or annotations.GATE in sets)
            for episode in episodes
        }
        return sorted(ids) if len(ids) <= MOST_PATCHED else None

    def need(self, *names: str) -> None:
        for name in (name for name in names if self._built_at.get(name) != self.commit):
            ids = self.changed_since(self._built_at.get(name), name)
            if ids is None or (ids and not self.tables.patch(name, ids, self._read(name, ids))):
                self.tables.put(name, self._read(name, None))
            self._built_at[name] = self.commit

    def apply_judgement(self, commit: int, ids: Sequence[str], judged: Mapping[str, str]) -> None:
        """Take in a commit that gave whole episodes only these values, without building the view for them.

        A person's newest label outranks all others. Rewriting `labels` also renews its other keys, which could
        change their rank if it held a model's, or if another set held a person's.
        """
        kinds = {(name, version.author_kind == "person") for (name, _), version in self.versions.items()}
        people = {name for name, is_person in kinds if is_person and not name.startswith(PREFIX)}
        is_plain = people <= {REVIEW, DEFAULT_SET, CORRECTIONS} and (DEFAULT_SET, False) not in kinds
        if is_plain and self._built_at.get("episodes") == commit - 1:
            if values := ", ".join(f"{key} = {literal(value)}" for key, value in judged.items()):
                self.tables.connection.execute(f"UPDATE episodes SET {values} WHERE {among('id', ids)}")
            self._built_at["episodes"] = commit

    def ask(self, sql: str, *needs: str) -> list[Row]:
        self.need("episodes", *needs)
        rows: list[Row] = self.tables.ask(sql).to_pylist()
        return rows

    def columns(self) -> dict[str, str]:
        self.need("episodes")
        return self.tables.types("episodes")

    def episodes(self, clauses: str, *needs: str) -> list[ListedEpisode]:
        """`clauses` are the SQL that follows `FROM episodes`."""
        return [
            ListedEpisode(
                row["id"],
                episode_title(row["source_path"], row["dataset"], row["source_index"], self.namesakes()),
                {key: plain_json(value) for key, value in row.items() if value not in (None, "", [])},
            )
            for row in self.ask(f"FROM episodes {clauses}", *needs)
        ]

    def episode(self, name: str) -> ListedEpisode:
        """By any name that the command line takes. An old ID leads to its successor."""
        if not (rows := self.episodes(f"WHERE id = {literal(name)}")):
            try:
                found = Lineage(self.snapshot).current(resolve_names(self.snapshot, [name])[name])
            except StoreError as error:
                raise UnknownEpisodeError(str(error)) from error
            rows = self.episodes(f"WHERE id = {literal(found)}")
        return rows[0]

    def namesakes(self) -> dict[str, str]:
        if self._namesakes is None:
            rows = self.ask("SELECT DISTINCT source_path FROM episodes")
            self._namesakes = tell_apart(row["source_path"] for row in rows)
        return self._namesakes

    def entry(self, commit: int) -> log.LogEntry:
        if commit not in self._entries:
            self._entries[commit] = log.read_entry(self.snapshot.backend, commit)[0]
        return self._entries[commit]

    def time_of(self, commit: int) -> str:
        return self.entry(commit).time.isoformat()

    def _changed_from(self, snapshot: Snapshot, first: int) -> tuple[set[str], set[str]] | None:
        """The episodes and the sets that the commits touched; `None` if they may bear on any episode."""
        ids = changed_episodes(snapshot, first - 1)
        sets = set(snapshot.unordered("documents", ["name"], first)["name"].to_pylist())
        return None if ids is None else (ids, sets)

    def _read(self, name: str, ids: Collection[str] | None) -> pa.Table:
        if name == "opinions":
            return pa.Table.from_pylist([*map(vars, self._opinions(ids))], _OPINIONS)
        only = None if ids is None else Lineage(self.snapshot).family(ids)
        return views.query(self.snapshot, _SOURCES[name], only=only)

    def _opinions(self, ids: Collection[str] | None) -> list[_OpinionRow]:
        """The first row of each episode has the keys that are `disputed` there."""
        found: dict[str, list[_OpinionRow]] = defaultdict(list)
        for name in reviewer_sets(self.snapshot):
            for episode, (label, *_) in annotations.read_set(self.snapshot, name, episodes=ids).items():
                if label.is_whole:
                    author = self.versions[name, label.version or 0].author
                    values = {key: as_text(label.values[key]) for key in _VOTE_KEYS if key in label.values}
                    found[episode].append(_OpinionRow(episode, name, author, **values))
        for episode, keys in find_disputed(self.snapshot, [one for one in found if len(found[one]) > 1]).items():
            found[episode][0] = replace(found[episode][0], disputed=keys)
        return [row for rows in found.values() for row in rows]

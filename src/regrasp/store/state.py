"""What replaying the log gives. A checkpoint is this, saved, so that opening replays only the newest entries."""

from dataclasses import dataclass, field

from regrasp.store.log import FORMAT, LogEntry

STARTS_GENERATION = ("gc", "archive", "purge")


@dataclass(frozen=True, kw_only=True)
class Run:
    """A table's rows from commits `first` to `last`: one commit's own `object`, or a merged file in the catalog.

    Attributes:
        digest: Of log entry `last`, which ties a merged file to this history.
    """

    first: int
    last: int
    rows: int
    digest: str
    object: str | None = None


@dataclass(frozen=True)
class State:
    """A store after one commit.

    Attributes:
        generation: The last commit that condemned objects.
        last_purge: The last commit that rewrote tables.
        versions: The newest version of each document, by `kind/name`.
    """

    min_reader: int = FORMAT
    commit: int = 0
    digest: str | None = None
    generation: int = 0
    last_purge: int = 0
    versions: dict[str, int] = field(default_factory=dict)
    replaced: dict[str, str] = field(default_factory=dict)
    runs: dict[str, list[Run]] = field(default_factory=dict)

    def resolve(self, key: str) -> str:
        """The object that now stands for `key`."""
        return self.replaced.get(key, key)

    def after(self, entries: list[tuple[LogEntry, str]]) -> "State":
        """Replay entries, each with its hash."""
        versions, replaced = dict(self.versions), dict(self.replaced)
        runs = {table: list(found) for table, found in self.runs.items()}
        commit, digest, generation, last_purge = self.commit, self.digest, self.generation, self.last_purge
        for entry, digest in entries:
            commit = entry.number
            if entry.action in STARTS_GENERATION:
                generation = commit
            if entry.action == "purge":
                last_purge = commit
            versions |= entry.versions
            if entry.replaces:
                replaced |= {old: entry.replaces.get(new, new) for old, new in replaced.items()} | entry.replaces
            for table, segment in entry.tables.items():
                run = Run(first=commit, last=commit, rows=segment.rows, digest=digest, object=segment.object)
                runs.setdefault(table, []).append(run)
        return State(self.min_reader, commit, digest, generation, last_purge, versions, replaced, runs)

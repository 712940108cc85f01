"""What an ingest did."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from regrasp.ingestion.items import Item
from regrasp.model.finding import Finding, Severity


@dataclass(frozen=True)
class Skipped:
    episode: str
    reason: str


@dataclass
class IngestResult:
    """Lists of episodes hold IDs, except where the store gave none; those hold `dataset:number`.

    Attributes:
        known: Episodes that the store already had.
        duplicates: The ID of each episode that repeats another one of this ingest.
        look_alikes: For each new episode that has the signals of another but other pictures, that one's ID.
        superseded: The old ID for each new one that has gained a video, is now read differently, or was edited
            where it is linked.
        incomplete: What reading showed to be wrong with episodes that were added all the same.
        damaged: For each dataset that gave new episodes, what is wrong with its files as a whole.
        blocked: Episodes that were purged, and so stay out.
        not_kept: Files of the sources that belong to no episode and are no metadata, as `dataset/path`.
        missing: For each required key, the episodes that lack it.
        filled: For each key, the known episodes that lacked it until now.
        differs: For each key, the episodes for which the store already had another value, which it kept.
        not_allowed: For each key, the episodes whose value the context schema does not allow.
        hints: Keys that look mistyped, and other stores in which the sources were reviewed.
    """

    store: str
    commits: list[int] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    duplicates: dict[str, str] = field(default_factory=dict)
    look_alikes: dict[str, str] = field(default_factory=dict)
    superseded: dict[str, str] = field(default_factory=dict)
    incomplete: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, list[str]] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)
    read_again: list[str] = field(default_factory=list)
    not_kept: list[str] = field(default_factory=list)
    healed_files: int = 0
    healed_episodes: list[str] = field(default_factory=list)
    bytes_stored: int = 0
    missing: dict[str, list[str]] = field(default_factory=dict)
    filled: dict[str, list[str]] = field(default_factory=dict)
    differs: dict[str, list[str]] = field(default_factory=dict)
    not_allowed: dict[str, list[str]] = field(default_factory=dict)
    schema_owner: str | None = None
    hints: list[str] = field(default_factory=list)
    _added_as: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def is_clean(self) -> bool:
        unheeded = self.differs.keys() & {"verdict", "outcome", "license"}  # These decide what is trained on.
        return not (self.skipped or self.blocked or self.incomplete or self.damaged or unheeded)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if not key.startswith("_")}

    def note(self, item: Item) -> None:
        if item.problem:
            self.skipped.append(Skipped(item.label, item.problem))
            return
        if item.is_new:
            self.added.append(item.id)
            self._added_as[item.id] = item.label
        elif item.id not in self._added_as:
            self.known.append(item.id)
        elif self._added_as[item.id] != item.label:  # Else an earlier pass added it.
            self.duplicates[item.label] = item.id
            return
        if item.is_new and item.old:
            self.superseded[item.id] = item.old["id"]
        elif item.resembles:
            self.look_alikes[item.label] = item.resembles
        if item.is_new and item.found and (faults := _errors(item.found.episode.findings)):
            self.incomplete[item.label] = faults[0]
        if item.is_new and (faults := _errors(item.incoming.dataset.findings)):
            self.damaged[item.incoming.title] = faults
        if item.is_packed and not item.is_new:
            self.healed_episodes.append(item.id)
        for kind, key in (*(("missing", key) for key in item.missing), *item.notes):
            getattr(self, kind).setdefault(key, []).append(item.id)


def _errors(findings: Iterable[Finding]) -> list[str]:
    return [finding.message for finding in findings if finding.severity is Severity.ERROR]

"""An episode on its way into a store, and the settings of its ingest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from regrasp.ingestion.incoming import Incoming
from regrasp.model.dataset import EpisodeRef
from regrasp.model.files import File
from regrasp.store.annotations import Provenance
from regrasp.store.arrivals import (
    Arrival,
)
from regrasp.store.context import ContextSchema
from regrasp.store.deriving import Identified
from regrasp.store.pseudonyms import Pseudonyms
from regrasp.store.rows import EpisodeRow
from regrasp.store.vocabulary import Vocabulary


@dataclass(frozen=True)
class IngestSettings:
    link: bool
    rescan: bool
    context: Mapping[str, Any]
    schema: ContextSchema
    vocabulary: Vocabulary
    pseudonyms: Pseudonyms
    provenance: Provenance


@dataclass(eq=False)
class Item:
    """An episode on its way in.

    Attributes:
        earlier: Its arrivals from this same place.
        unchanged: The one of those whose files nobody has touched since. Then it is `found` only to be healed.
        old: The stored episode that it is, or that it supersedes.
        resembles: Another episode with the same signals, if it is new.
    """

    incoming: Incoming
    ref: EpisodeRef
    id: str
    earlier: Sequence[Arrival]
    unchanged: Arrival | None
    found: Identified | None
    made: Sequence[File] = ()
    old: EpisodeRow | None = None
    resembles: str | None = None
    is_new: bool = False
    is_packed: bool = False
    files: list[tuple[str | None, File]] = field(default_factory=list)
    problem: str | None = None
    missing: Sequence[str] = ()
    notes: list[tuple[str, str]] = field(default_factory=list)

    @property
    def is_regrouped(self) -> bool:
        """Whether it arrived as a dataset of its own, which is now part of another."""
        return bool(self.earlier) and self.earlier[-1].name != self.incoming.dataset.name

    @property
    def label(self) -> str:
        return f"{self.incoming.title}:{self.ref.source_index}"

    @property
    def known_as(self) -> str:
        """A successor's labels are written under the ID that the store knows, and follow it from there."""
        return self.old["id"] if self.old else self.id

    @property
    def stated_license(self) -> str | None:
        """A pooled dataset names each episode's own licence, which outranks the card's."""
        own = self.found.episode.manifest.attributes.get("license") if self.found else None
        if isinstance(own, str) and own.strip():
            return None if own == "NOASSERTION" else own.strip()
        return self.incoming.dataset.license

    def context(self, settings: IngestSettings) -> Mapping[str, Any]:
        """What the user says about it. A sheet's row outranks what is said of all."""
        return settings.pseudonyms.among({**settings.context, **self.incoming.context.get(self.ref.source_index, {})})

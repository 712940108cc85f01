"""An entry: an episode of a source, with all that is known of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from regrasp.catalog.repairs import Repairs
from regrasp.model.dataset import EpisodeRef, episode_label
from regrasp.model.episode import Episode
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.pickling import QuicklyPickled
from regrasp.sources.kept import Kept, kept_episode


@dataclass(frozen=True, eq=False, slots=True)
class Entry(QuicklyPickled):
    """One episode of a source.

    Attributes:
        id: Known where a store knows the episode; otherwise it is computed when the episode is read.
        verdict: A person's if `is_reviewed`, else the last that the gate saved.
        trim_s: The span that a person chose to keep.
        repairs: Those that are made on the way out. A release brings its own.
        corrections: A store's, for an episode that is read from a folder.
        labels: The per-episode fields that a copy gets. `None` removes one that the recording has.
        license_refusal: Why today's terms forbid its use.
        is_purged: A store has purged it, and this is the original that the purge could not reach.
        is_withdrawn: A person has rejected it since its release was frozen.
        is_held_out_since: Its release trains on it, but a split or its source holds it out.
        kept: The episode as it was read earlier in this job.
    """

    dataset: str
    ref: EpisodeRef
    id: str | None = None
    verdict: Verdict | None = None
    is_reviewed: bool = False
    trim_s: tuple[float | None, float | None] | None = None
    repairs: Repairs = field(default_factory=Repairs)
    outcome: str | None = None
    regime: str | None = None
    license: str | None = None
    corrections: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Any] = field(default_factory=dict)
    part: str = TRAIN
    weight: float = 1.0
    license_refusal: str | None = None
    is_purged: bool = False
    is_withdrawn: bool = False
    is_held_out_since: bool = False
    kept: Kept | None = None

    def load(self) -> Episode:
        return kept_episode(self.kept) or self.ref.load()

    @property
    def key(self) -> tuple[str, int]:
        return self.dataset, self.ref.source_index

    @property
    def label(self) -> str:
        return episode_label(*self.key)

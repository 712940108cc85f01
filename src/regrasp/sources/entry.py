"""A source and its entries: episodes, with all that is known of them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from regrasp.align.recipe import Recipe
from regrasp.catalog.repairs import Repairs
from regrasp.engine.pool import Pool
from regrasp.gate.limits import Limits
from regrasp.gate.result import CheckResult
from regrasp.model.dataset import Dataset, EpisodeRef, episode_label
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.releases.pieces import Piece
from regrasp.sources.reading import with_rate

GivenLimits = Limits | str | os.PathLike[str] | None


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    """One episode of a source.

    Attributes:
        id: Known where a store knows the episode; otherwise it is computed when the episode is read.
        verdict: A person's if `is_reviewed`, else the last that the gate saved.
        trim_s: The span that a person chose to keep.
        repairs: Those that are made on the way out. A release brings its own.
        corrections: A store's, for an episode that is read from a folder.
        labels: The per-episode fields that a copy gets. `None` removes one that the recording has.
        piece: The clip and the columns that a release makes of it.
        license_refusal: Why today's terms forbid its use.
        is_withdrawn: A person has rejected it since its release was frozen.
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
    piece: Piece | None = None
    license_refusal: str | None = None
    is_withdrawn: bool = False

    @property
    def key(self) -> tuple[str, int]:
        return self.dataset, self.ref.source_index

    @property
    def label(self) -> str:
        return episode_label(*self.key)


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """A folder, a store or a release. `datasets` have the schema, and opening reads no episode.

    `release` names a frozen selection, which leaves whole or not at all.
    """

    location: str
    datasets: Sequence[Dataset]
    release: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def entries(self, pool: Pool, progress: Progress) -> list[Entry]:
        """In the order of `datasets`."""

    @abstractmethod
    def check(self, limits: GivenLimits, pool: Pool, progress: Progress) -> CheckResult:
        """The gate's findings, under the names and numbers of `datasets`. `limits` are laid over saved ones."""

    @abstractmethod
    def originals(self) -> list[str]:
        """The places that its bytes are read from, which no destination may touch."""

    def update_verdicts(self, pool: Pool, progress: Progress) -> None:  # noqa: B027 (only a store saves any)
        """Bring saved verdicts up to date, if there are any."""


def with_rate_of(datasets: Sequence[Dataset], recipe: Recipe) -> tuple[Sequence[Dataset], Recipe]:
    """With no rate to convert from, the one that is asked for is the recordings' own."""
    if recipe.fps and all(dataset.rate_is_assumed for dataset in datasets if dataset.episodes):
        return [with_rate(dataset, recipe.fps) for dataset in datasets], replace(recipe, fps=None)
    return datasets, recipe

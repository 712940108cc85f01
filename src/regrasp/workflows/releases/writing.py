"""Writing a release's parts with the machinery of `convert`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from regrasp.align.recipe import Recipe
from regrasp.curate.mending import mend
from regrasp.curate.repairs import Repairs
from regrasp.engine.pool import Pool
from regrasp.formats.lerobot.target import FileLimits
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.files import File
from regrasp.model.progress import Progress
from regrasp.store.episodes import StoredEpisode, stored_datasets
from regrasp.store.store import Snapshot
from regrasp.workflows.copying.job import Job, Written
from regrasp.workflows.copying.steps import Copier, format_of, plan_schema
from regrasp.workflows.reading import PreparedEpisode, with_rate
from regrasp.workflows.recovery.exporting import Piece


@dataclass(frozen=True, eq=False, slots=True)
class ReleasedEpisode:
    """An `EpisodeRef` whose episode carries `tags` among its per-episode fields."""

    stored: StoredEpisode
    part: str
    tags: Mapping[str, Any]
    repairs: Repairs
    piece: Piece | None = None
    is_rate_assumed: bool = False

    @property
    def id(self) -> str:
        return self.stored.id

    @property
    def source_index(self) -> int:
        return self.stored.source_index

    def files(self) -> Sequence[File]:
        return self.stored.files()

    def load(self) -> Episode:
        episode = self.stored.load()
        attributes = {**episode.manifest.attributes, **self.tags}
        episode = replace(episode, manifest=replace(episode.manifest, attributes=attributes))
        if self.piece and self.piece.span:
            return self.piece.cut_from(episode, self.repairs)
        # Repairs are timed by the assumed rate, so they must be made before another is given.
        return mend(episode, self.repairs) if self.is_rate_assumed else episode

    def job(self, dataset: str, ref: EpisodeRef) -> Job:
        """`ref` is this episode, perhaps wrapped. A clip, or one with no rate, is repaired as it is loaded."""
        repairs = Repairs() if self.is_rate_assumed or (self.piece and self.piece.span) else self.repairs
        finish = partial(self.piece.finish, self.stored) if self.piece else None
        return Job(dataset, ref, is_forced=True, repairs=repairs, finish=finish)


def recipe_of(details: Mapping[str, Any]) -> Recipe:
    """A release keeps the repairs that were asked for beside the rest of its recipe."""
    return Recipe.from_json({key: value for key, value in details.get("recipe", {}).items() if key != "repair"})


def why_unwritable(snapshot: Snapshot, ids: Collection[str], recipe: Recipe) -> str | None:
    """Why it cannot be one LeRobot dataset. A recipe that no format can follow is an error."""
    datasets, recipe = _with_rates(stored_datasets(snapshot, ids), recipe)
    try:
        plan_schema(datasets, "v3.0", recipe)
    except RegraspError as error:
        try:
            plan_schema(datasets, "mcap", recipe)
        except RegraspError:
            raise error from None
        return str(error)
    return None


def version_tag(to: str) -> str:
    return format_of(to)


class PartWriter:
    """Plans all parts together, whichever are written, so that they get one schema. Every ref is a `ReleasedEpisode`.

    `given_rate_hz` is the rate of recordings that state none.
    """

    def __init__(
        self, name: str, datasets: Sequence[Dataset], to: str, recipe: Recipe, pool: Pool, progress: Progress
    ) -> None:
        kind = format_of(to)
        self.given_rate_hz = recipe.fps if all(dataset.rate_is_assumed for dataset in datasets) else None
        datasets, recipe = _with_rates(datasets, recipe)
        self._copier = Copier(name, datasets, kind, plan_schema(datasets, kind, recipe), pool, progress)
        jobs = [_released(ref).job(dataset.name, ref) for dataset in datasets for ref in dataset.episodes]
        self._jobs = self._copier.plan(jobs, FileLimits())
        self.left_out, self.rate_hz = self._copier.left_out, self._copier.pooling.rate_hz
        self.target = self._copier.target

    def jobs(self, part: str) -> list[tuple[Job, ReleasedEpisode]]:
        return [(job, episode) for job in self._jobs if (episode := _released(job.ref)).part == part]

    def write(self, part: str, folder: Path) -> list[Written]:
        """Write one part into an empty folder, read it back, and compare."""
        return self._copier.write([job for job, _ in self.jobs(part)], folder)

    def notes(self, written: Sequence[Written]) -> list[str]:
        return self._copier.notes(written)


def _released(ref: EpisodeRef) -> ReleasedEpisode:
    return cast(ReleasedEpisode, ref.ref if isinstance(ref, PreparedEpisode) else ref)


def _with_rates(datasets: Sequence[Dataset], recipe: Recipe) -> tuple[Sequence[Dataset], Recipe]:
    """With no rate to convert from, the one that is asked for is the recordings' own."""
    if not all(dataset.rate_is_assumed for dataset in datasets):
        return datasets, recipe
    if not recipe.fps:
        raise RegraspError(
            f"{datasets[0].location}: records neither times nor a rate, and a release needs one. "
            "Give the rate at which it was recorded with `release create --fps N`."
        )
    return [with_rate(dataset, recipe.fps) for dataset in datasets], replace(recipe, fps=None)

"""Writing a release's parts with the machinery of `convert`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from regrasp.align.recipe import Recipe
from regrasp.curate.repairs import Repairs
from regrasp.engine.pool import Pool
from regrasp.formats.lerobot.carried import refuse_clashing_lookups
from regrasp.formats.lerobot.target import FileLimits, refuse_unlike
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.files import File
from regrasp.model.progress import Progress
from regrasp.store.episodes import StoredEpisode, stored_datasets
from regrasp.store.store import Snapshot
from regrasp.workflows.convert import _plan, _version, _write
from regrasp.workflows.copying.job import Job, Written
from regrasp.workflows.copying.record import notes_on
from regrasp.workflows.copying.result import LeftOut
from regrasp.workflows.copying.verify import verify_copy


@dataclass(frozen=True, eq=False, slots=True)
class ReleasedEpisode:
    """An `EpisodeRef` whose episode carries `tags` among its per-episode fields."""

    stored: StoredEpisode
    part: str
    tags: Mapping[str, Any]
    repairs: Repairs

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
        return replace(episode, manifest=replace(episode.manifest, attributes=attributes))


def recipe_of(details: Mapping[str, Any]) -> Recipe:
    """A release keeps the repairs that were asked for beside the rest of its recipe."""
    return Recipe.from_json({key: value for key, value in details.get("recipe", {}).items() if key != "repair"})


def why_unwritable(snapshot: Snapshot, ids: Collection[str], recipe: Recipe) -> str | None:
    try:
        _refuse_unlike(stored_datasets(snapshot, ids), recipe)
    except RegraspError as error:
        return str(error)
    return None


def version_tag(to: str) -> str:
    return _version(to)


class PartWriter:
    """Plans all parts together, so that they get one schema. Every ref is a `ReleasedEpisode`."""

    def __init__(
        self, name: str, datasets: Sequence[Dataset], to: str, recipe: Recipe, pool: Pool, progress: Progress
    ) -> None:
        self._name, self._datasets, self._pool, self._progress = name, datasets, pool, progress
        self.left_out: list[LeftOut] = []
        _refuse_unlike(datasets, recipe)
        rate_hz = recipe.fps or datasets[0].rate_hz
        jobs = [
            Job(dataset.name, ref, rate_hz, is_forced=True, repairs=cast(ReleasedEpisode, ref).repairs)
            for dataset in datasets
            for ref in dataset.episodes
        ]
        self._jobs, self._target = _plan(
            name, datasets, jobs, self.left_out, _version(to), FileLimits(), pool, progress
        )
        self.rate_hz = self._target.rate_hz

    def write(self, part: str, folder: Path) -> list[Written]:
        """Write one part into an empty folder, read it back, and compare."""
        jobs = [job for job in self._jobs if cast(ReleasedEpisode, job.ref).part == part]
        done = _write(self._name, folder, self._datasets, jobs, self._target, self.left_out, self._pool, self._progress)
        verify_copy(folder, [job for job, _ in done], self._target, self._pool, self._progress)
        return [written for _, written in done]

    def notes(self, written: Sequence[Written]) -> list[str]:
        return list(notes_on(self._datasets, self._target, written))


def _refuse_unlike(datasets: Sequence[Dataset], recipe: Recipe) -> None:
    refuse_unlike(datasets, recipe.fps)
    refuse_clashing_lookups(datasets)

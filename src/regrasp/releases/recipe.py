"""A release's recipe, and whether its episodes can become one dataset."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from regrasp.align.recipe import Recipe
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.sources.schema import plan_schema
from regrasp.sources.source import with_rate_of
from regrasp.store.details import Details
from regrasp.store.episodes import stored_datasets
from regrasp.store.lineage import short_name
from regrasp.store.records import Record
from regrasp.store.store import Snapshot
from regrasp.store.views import find_episodes, literal

NOT_ONE_DATASET = "It cannot be exported as one LeRobot dataset"


def recipe_of(details: Details) -> Recipe:
    return Recipe.from_json(details.get("recipe", {}))


def why_unwritable(snapshot: Snapshot, ids: Collection[str], recipe: Recipe) -> str | None:
    """Why it cannot be one LeRobot dataset. A recipe that no format can follow is an error."""
    stored = stored_datasets(snapshot, ids)
    refuse_if_rateless(stored, recipe)
    datasets, recipe = with_rate_of(stored, recipe)
    try:
        plan_schema(datasets, recipe, is_lerobot=True)
    except RegraspError as error:
        try:
            plan_schema(datasets, recipe, is_lerobot=False)
        except RegraspError:
            raise error from None
        return str(error)
    return None


def is_one_dataset(details: Details) -> bool:
    return not any(note.startswith(NOT_ONE_DATASET) for note in details.get("notes", ()))


@contextmanager
def with_remedy_if_unlike(release: Record) -> Iterator[None]:
    """The options that pool unlike episodes are a release's, and an export has none of them."""
    try:
        yield
    except RegraspError as error:
        if is_one_dataset(release.details) or "cannot become one dataset" not in str(error):
            raise
        raise RegraspError(
            f"release {release.name} holds unlike episodes. {error}",
            "Give those options to `regrasp release create`, for a new release. Or make a release for each robot with "
            "--where \"embodiment = 'NAME'\", or export this one with --to mcap.",
        ) from error


def conditions_apart(snapshot: Snapshot, ids: Iterable[str]) -> list[tuple[str, str]]:
    """A name and an SQL condition for each robot among the episodes, or else for each rate or each dataset."""
    wanted = set(ids)
    columns = "id, embodiment, round(rate_hz) AS rate, source_path, dataset"
    rows = [row for row in find_episodes(snapshot, None, columns).to_pylist() if row["id"] in wanted]
    if len(robots := dict.fromkeys(row["embodiment"] for row in rows)) > 1:
        return [(one or "other", f"embodiment = {literal(one)}" if one else "embodiment IS NULL") for one in robots]
    if len(rates := dict.fromkeys(row["rate"] for row in rows)) > 1:
        return [(f"{rate:g}hz", f"round(rate_hz) = {rate:g}") for rate in rates]
    return [
        (short_name(source, name), f"source_path = {literal(source)} AND dataset = {literal(name)}")
        for source, name in dict.fromkeys((row["source_path"], row["dataset"]) for row in rows)
    ]


def refuse_if_rateless(datasets: Sequence[Dataset], recipe: Recipe) -> None:
    if not recipe.fps and all(dataset.rate_is_assumed for dataset in datasets):
        raise RegraspError(
            f"{datasets[0].location}: records neither times nor a rate, and a release needs one. "
            "Give the rate at which it was recorded with `release create --fps N`."
        )

"""A release's recipe, and whether its episodes can become one dataset."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from regrasp.align.recipe import Recipe
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.sources.schema import plan_schema
from regrasp.sources.source import with_rate_of
from regrasp.store.episodes import stored_datasets
from regrasp.store.store import Snapshot


def recipe_of(details: Mapping[str, Any]) -> Recipe:
    """A release keeps the repairs that were asked for beside the rest of its recipe."""
    return Recipe.from_json({key: value for key, value in details.get("recipe", {}).items() if key != "repair"})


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


def refuse_if_rateless(datasets: Sequence[Dataset], recipe: Recipe) -> None:
    if not recipe.fps and all(dataset.rate_is_assumed for dataset in datasets):
        raise RegraspError(
            f"{datasets[0].location}: records neither times nor a rate, and a release needs one. "
            "Give the rate at which it was recorded with `release create --fps N`."
        )

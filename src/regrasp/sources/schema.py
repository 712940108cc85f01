"""The one schema that a source's datasets can share."""

from collections.abc import Sequence

from regrasp.align.pooling import Pooling, plan_own_rates, plan_pooling
from regrasp.align.recipe import Recipe
from regrasp.formats.lerobot.carried import refuse_clashing_lookups
from regrasp.model.dataset import Dataset


def plan_schema(datasets: Sequence[Dataset], recipe: Recipe, *, is_lerobot: bool) -> Pooling:
    """Reads no episode. Raises `RegraspError` if the datasets cannot become one copy."""
    if not is_lerobot:
        return plan_own_rates(datasets, recipe)
    pooling = plan_pooling(datasets, recipe)
    refuse_clashing_lookups(datasets)
    return pooling

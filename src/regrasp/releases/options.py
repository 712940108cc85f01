"""What a release was asked to be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from regrasp.align.recipe import Recipe
from regrasp.catalog.parts import holds_nothing_out
from regrasp.model.errors import RegraspError
from regrasp.recovery.treatment import Treatment
from regrasp.store.details import Details, WaiverJson


@dataclass(frozen=True)
class ReleaseOptions:
    """The keywords of `create_release`, parsed. `waivers` has the reason for each guard that is waived."""

    name: str
    where: str | None
    split: str | None
    include_newer: bool
    purpose: str
    use: str
    recipe: Recipe
    repairs: frozenset[str]
    weights: Mapping[str, float]
    treatment: Treatment
    qualified_only: bool
    unlabelled_rollouts: bool
    skip_unlicensed: bool
    one_dataset: bool
    waivers: Mapping[str, str]
    author: str
    approved_by: str
    message: str

    def __post_init__(self) -> None:
        for source, weight in self.weights.items():
            if not 0 < weight < math.inf:
                raise RegraspError(
                    f"the weight of {source} is {weight:g}. Give more than 0, or leave it out with --where."
                )
        if self.skip_unlicensed and "license" in self.waivers:
            raise RegraspError("--skip-unlicensed leaves out what --waive-license would keep. Give one of them.")

    @property
    def takes_newer(self) -> bool:
        """Whether episodes that the split does not list may be trained on."""
        return self.include_newer or self.split is None

    def to_json(self, waived: Mapping[str, int]) -> Details:
        """As they are stored in the release's `details`. `waived` counts the episodes that each guard would stop."""
        waivers = {what: WaiverJson(reason=why, episodes=waived[what]) for what, why in self.waivers.items()}
        recipe = self.recipe.to_json()
        details: Details = {
            "purpose": self.purpose,
            "use": self.use,
            "where": self.where,
            "recipe": {**recipe, "repair": sorted(self.repairs)} if self.repairs else recipe,
            "weights": {source: float(weight) for source, weight in self.weights.items()},
            "qualified_only": self.qualified_only,
            "unlabelled_rollouts": self.unlabelled_rollouts,
            "waivers": waivers,
            "author": self.author,
            "approved_by": self.approved_by,
            "message": self.message,
        }
        return details | {"holds_nothing_out": True} if holds_nothing_out(self.split) else details

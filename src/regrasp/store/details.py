"""The JSON that splits, releases and runs keep about themselves. A record has the fields of its own kind."""

from typing import TypedDict

from regrasp.align.recipe import RecipeJson


class RepairsJson(TypedDict, total=False):
    """Those fields of `Repairs` that are set."""

    start_s: float
    end_s: float
    lag_ms: dict[str, float]
    edits: dict[str, list[str]]
    samples: dict[str, list[list[int]]]
    trimmed_by: str


class EpisodeRecipe(TypedDict, total=False):
    """What a release does to one episode. `verdict` is the gate's once it is repaired, and `waived` names a guard."""

    repairs: RepairsJson
    verdict: str
    weight: float
    waived: str


class TreatmentJson(TypedDict, total=False):
    """Those fields of `Treatment` that are set."""

    clips: str
    lead_up_s: float
    frame_weights: dict[str, float]
    reward: dict[str, float]


class WaiverJson(TypedDict):
    reason: str
    episodes: int


class Trial(TypedDict):
    """One attempt in an evaluation. Its other keys are its context."""

    success: bool


class _SplitDetails(TypedDict, total=False):
    """`method` is `groups`, `random` or `imported`, from the file that `input` cites. The rest is a `SplitRule`."""

    method: str
    input: str
    by: list[str]
    test: float
    val: float
    balance: str | None
    missing: str
    seed: int
    ignore_source_parts: bool


class _ReleaseDetails(TypedDict, total=False):
    purpose: str
    use: str
    split: str | None
    holds_nothing_out: bool
    recipe: RecipeJson
    weights: dict[str, float]
    recovery: TreatmentJson
    qualified_only: bool
    unlabelled_rollouts: bool
    waivers: dict[str, WaiverJson]
    approved_by: str
    left_out: dict[str, int]
    share_alike: list[str]
    notes: list[str]


class _RunDetails(TypedDict, total=False):
    """`kind` is `training` or `evaluation`. A checkpoint is known by its SHA-256, and by that of its weights.

    `is_verified` says that more than someone's word shows it to have been trained on the release that it cites.
    """

    kind: str
    checkpoint: str
    checkpoint_files: list[str]
    results: dict[str, float]
    trials: list[Trial]
    simulator: str | None
    is_verified: bool


class Details(_SplitDetails, _ReleaseDetails, _RunDetails, total=False):
    """`episodes` counts those of each part."""

    author: str
    message: str
    where: str | None
    episodes: dict[str, int]


class ListedRelease(Details):
    name: str
    commit: int


class ListedSplit(Details):
    name: str
    version: int

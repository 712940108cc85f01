"""A loop's state as plain JSON: what `loop.json` keeps of each round, and what `regrasp loop show` returns."""

from typing import Any, Required, TypedDict

from regrasp.catalog.trials import Success


class Round(TypedDict, total=False):
    """Each step of a round adds its keys.

    Attributes:
        status: `waiting` for outcomes, `unfinished` or `finished`.
        skipped: Why each recording that could not be read was skipped.
        episodes: How many joined in this round; `released` counts the release's training part.
        policies: Those that made the round's rollouts.
        curve: The losses at some training steps.
        alone: The trained policy's success with no supervisor.
    """

    round: Required[int]
    status: Required[str]
    skipped: Required[dict[str, str]]
    missing_outcomes: int
    sheet: str | None
    learned_from: str
    notes: list[str]
    release: str
    released: int
    left_out: dict[str, int]
    episodes: int
    verdicts: dict[str, int]
    policies: list[str | None]
    dataset: str
    train_command: str | None
    trainer_failed: bool
    run: str
    checkpoint: str | None
    curve: list[dict[str, float]]
    alone: Success
    filmed_successes: list[bool]


class HelpCounts(TypedDict):
    """As `regrasp interventions` gives them."""

    policies: list[dict[str, Any]]
    comparisons: list[dict[str, Any]]


class SavedLoop(TypedDict):
    name: str
    store: str
    options: dict[str, Any]
    rounds: list[Round]


class LoopState(SavedLoop, HelpCounts):
    """`where` selects the loop's episodes, and `report` is the path of its page."""

    where: str
    report: str

"""The JSON of models' cards, and of what the verbs that learn return."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict


class EncoderCard(TypedDict):
    """A frame encoder has its `spec`, and a reward model's text encoder its `width`."""

    source: str
    sha256: str
    spec: NotRequired[dict[str, Any]]
    width: NotRequired[int]


class CitedRelease(TypedDict):
    name: str
    commit: int


class Citations(TypedDict, total=False):
    """What a model's card gains when it is saved."""

    run: str
    preset: str
    release: CitedRelease


class ModelCard(Citations):
    format: int
    written_by: str


class PolicyCard(ModelCard):
    """`policy.json`. `curve` has the losses at some steps, and `reward` is the recipe of its release."""

    method: str
    settings: dict[str, object]
    layout: dict[str, Any]
    frame_encoder: EncoderCard | None
    text_encoder: EncoderCard | None
    tasks: list[str]
    fps: float
    episodes: int
    not_imitated: NotRequired[int]
    reward: dict[str, float] | None
    curve: list[dict[str, float]]


class FinishedPolicy(PolicyCard):
    """`curves` is the path of the page with its curves."""

    destination: str
    curves: str


class TrainedPolicy(FinishedPolicy):
    notes: list[str]


class RewardCard(ModelCard):
    """`reward.json`. `learned_from` counts each kind of example, and `validation` has each member's losses."""

    frame_encoder: EncoderCard
    text_encoder: EncoderCard
    cameras: list[str]
    sizes: dict[str, int]
    training: dict[str, Any]
    calibration: NotRequired[dict[str, float]]  # In format 1.
    held_out_success_auroc: float | None
    learned_from: dict[str, int]
    tasks: list[dict[str, Any]]
    validation: list[dict[str, Any]]
    episodes: list[str]


class ReadingResult(TypedDict):
    """Of a verb that reads episodes. `skipped` has the reason for each one that it could not use."""

    skipped: dict[str, str]
    notes: list[str]


class TrainedReward(RewardCard, ReadingResult):
    destination: str


class RewardJudgement(TypedDict):
    """`controls_hold` is `None` if the controls could not be run.

    Attributes:
        rules: The figures of each rule that learns nothing.
        worse_than: Those of them that tell success from failure better than the model does.
    """

    figures: dict[str, Any]
    controls: dict[str, Any]
    controls_hold: bool | None
    rules: Mapping[str, Mapping[str, Any]]
    worse_than: list[str]
    tasks: Sequence[Mapping[str, object]]
    confusion: dict[str, list[Any]]


class LeRobotScoreFigures(TypedDict):
    """How a signal of progress from `lerobot-score` does, on the `episodes` that have it."""

    name: str
    episodes: int
    figures: Mapping[str, Any]


class RewardEvaluation(RewardJudgement, ReadingResult):
    """`episodes` counts those of each grade."""

    model: str | None
    episodes: dict[str, int]
    lerobot_scores: list[LeRobotScoreFigures]


class RewardLabelling(ReadingResult):
    """`version` is that of the set `scores`, or `None` if nothing changed."""

    version: int | None
    predicted: dict[str, int]
    episodes: list[dict[str, Any]]

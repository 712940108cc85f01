"""The JSON of models' cards, and of what the verbs that learn return."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict


class FrameSpecJson(TypedDict):
    """The fields of a `FrameSpec`."""

    pixels: int
    runtime: str
    patch_depth: float | None
    is_detailed: NotRequired[bool]


class EncoderCard(TypedDict):
    """A frame encoder has its `spec`, and a reward model's text encoder its `width`."""

    source: str
    sha256: str
    spec: NotRequired[FrameSpecJson]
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


class LayoutJson(TypedDict):
    """The fields of a policy's `Layout`, whose `instruction` is stored as `said`."""

    streams: Mapping[str, int]
    actions: Mapping[str, int]
    cameras: Sequence[str]
    scene: int
    patches: int
    text: int
    said: int


class PolicyDataCard(TypedDict):
    """What a policy sees, and how much it learned from. `not_imitated` counts failures and play."""

    layout: LayoutJson
    frame_encoder: EncoderCard | None
    text_encoder: EncoderCard | None
    tasks: list[str]
    fps: float
    episodes: int
    frames: int
    not_imitated: NotRequired[int]


class PolicyRun(Citations):
    method: str
    settings: dict[str, float | Sequence[int]]
    seed: int


class PolicyCard(ModelCard, PolicyRun, PolicyDataCard):
    """`policy.json`. `curve` has the losses at some steps, and `reward` is the recipe of its release."""

    reward: dict[str, float] | None
    curve: list[dict[str, float]]


class FinishedPolicy(PolicyCard):
    """`curves` is the path of the page with its curves."""

    destination: str
    curves: str


class TrainedPolicy(FinishedPolicy):
    notes: list[str]


class Validation(TypedDict):
    """A network's loss on its held-out `episodes` at each checkpoint, by the step as text, and the `step` it kept."""

    step: int
    losses: dict[str, float]
    episodes: list[str]


class RewardCard(ModelCard):
    """`reward.json`. `learned_from` counts each kind of example."""

    frame_encoder: EncoderCard
    text_encoder: EncoderCard
    cameras: list[str]
    sizes: dict[str, int]
    training: dict[str, float]
    calibration: NotRequired[dict[str, float]]  # In format 1.
    held_out_success_auroc: float | None
    learned_from: dict[str, int]
    tasks: list[dict[str, Any]]
    validation: list[Validation]
    episodes: list[str]


class ReadingResult(TypedDict):
    """Of a verb that reads episodes. `skipped` has the reason for each one that it could not use."""

    skipped: dict[str, str]
    notes: list[str]


class TrainedReward(RewardCard, ReadingResult):
    destination: str


class CurveFigures(TypedDict):
    """`reward_evaluation` explains each. `final_progress` is by grade."""

    pearson_r: float | None
    spearman_rho: float | None
    rollout_order: float | None
    reward_gap: float | None
    reward_gap_rescaled: float | None
    progress_auroc: float | None
    final_progress: dict[str, float | None]


class TaskFigures(CurveFigures):
    """`rules` has the `success_auroc` of each rule that learns nothing."""

    task: str
    episodes: int
    success_auroc: float | None
    rules: dict[str, float | None]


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
    tasks: list[TaskFigures]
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


class ScoreSummary(TypedDict):
    """The labels of a whole episode. `rank` counts from 1 within its task."""

    final_progress: float
    success_probability: float
    predicted_outcome: str
    instruction_fit: float
    uncertainty: float
    stalls: int
    setbacks: int
    rank: int
    review_reason: NotRequired[str]
    review_message: NotRequired[str]


class EpisodeScore(ScoreSummary):
    id: str


class TaskThreshold(TypedDict):
    """A frame is positive from the advantage `threshold` on. `prompt` is what to give the trained policy."""

    task: str
    episodes: int
    longest_frames: int
    threshold: float
    positive_share: float
    prompt: str


class TakeoverForesight(TypedDict):
    takeovers: int
    auroc: float | None
    alarm_fall: float
    warned: float
    warned_by_chance: float | None
    median_lead_s: float | None
    lead_up_s: float


class AdvantageLabelling(ReadingResult):
    """`version` is that of the set `advantages`, or `None` if nothing changed. The options are beside these keys."""

    version: int | None
    episodes: int
    held_out: int
    tasks: list[TaskThreshold]
    value_error: float
    constant_error: float
    takeover_warnings: TakeoverForesight | None


class RewardLabelling(ReadingResult):
    """`version` is that of the set `scores`, or `None` if nothing changed."""

    version: int | None
    predicted: dict[str, int]
    episodes: list[EpisodeScore]

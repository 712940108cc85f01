"""What a policy is paid while it practises, and whether a reward model is fit to pay it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.learn.episodes import EpisodeReader, choose_cameras, reaches_its_goal
from regrasp.learn.policies.iql import Iql
from regrasp.learn.policies.registry import find_learner
from regrasp.learn.policies.settings import ONLINE, PolicySettings, Setting, changed
from regrasp.learn.policies.training import Curve
from regrasp.learn.results import PolicyCard
from regrasp.learn.reward_data import were_trained_on
from regrasp.learn.reward_evaluation import better_rules, score_video
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.reward_watch import MOST_JUDGED, Ranking
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of, some_of
from regrasp.recovery.rewards import RewardRecipe, Terms
from regrasp.store.store import Snapshot

_RETRAIN = "Train a new model on this task's attempts, the failures too."


@dataclass(frozen=True)
class OnlineReward:
    """How attempts are paid. `model` scores under `instruction`, and with `by_detector` it judges success too."""

    recipe: RewardRecipe
    model: RewardModel | None
    instruction: str
    by_detector: bool

    def withholds(self, curve: Curve) -> bool:
        """Whether the model has lost its say. With the detector, no true outcome may decide what is paid."""
        if self.by_detector or not self.recipe.needs_progress:
            return False
        return any("withheld" in point for point in curve) or bool((ranking := _ranking(curve)) and ranking.is_wrong)

    def refuse_if_nothing_is_left(self, curve: Curve) -> None:
        if self.withholds(curve) and not _pays(without_model(self.recipe)):
            raise RegraspError(
                f"practice stopped, because the reward model ranks failures above successes: {_ranking(curve)}. "
                f"--reward pays for nothing else. Begin again in a new folder, with --reward success=10. {_RETRAIN}"
            )

    def notes_on(self, curve: Curve) -> list[str]:
        """What the true outcomes showed of the model."""
        if not (scored := [point for point in curve if "gain" in point]):
            return []
        if stop := next((count for count, point in enumerate(curve, 1) if "withheld" in point), None):
            return [
                f"The reward model ranks failures above successes: {_ranking(curve[:stop])}. It paid nothing after "
                f"attempt {stop}, and what it had paid was taken back. {_RETRAIN}"
            ]
        if (ranking := _ranking(scored)) is None:
            notes = ["The reward model went unchecked, because that needs both a true success and a true failure."]
        elif ranking.is_wrong:
            notes = [f"The reward model ranks failures above successes, and it still paid: {ranking}. {_RETRAIN}"]
        else:
            notes = [f"The reward model was checked as it paid: {ranking}. Chance would give 50%."]
        said = [point["detected"] for point in scored if "detected" in point and point.get("success") == 0]
        return notes + [f"Its detector paid for {sum(said):g} of {count_of(len(said), 'failure')}."] * any(said)


def without_model(recipe: RewardRecipe) -> RewardRecipe:
    return replace(recipe, progress=0, level=0)


def _pays(recipe: RewardRecipe) -> bool:
    return bool(recipe.success or recipe.step or recipe.failure or recipe.needs_progress)


def _ranking(curve: Curve) -> Ranking | None:
    return Ranking.of((point["gain"], bool(point["success"])) for point in curve if {"gain", "success"} <= point.keys())


def online_settings(
    source: Path, card: PolicyCard, given: Mapping[str, Setting], reward: Terms | None, *, has_model: bool
) -> tuple[PolicySettings, RewardRecipe]:
    """The settings and the reward for fine-tuning the policy in `source`, which has this card."""
    if not issubclass(find_learner(card["method"]), Iql):
        raise RegraspError(f"{source}: has no critics, which fine-tuning needs. Train one with --method iql.")
    if fixed := [key for key in given if key not in ONLINE]:
        raise RegraspError(f"--set {some_of(fixed)}: fine-tuning can change only {some_of(ONLINE, 10)}.")
    recipe = RewardRecipe.parse(reward if reward is not None else card["reward"] or "sparse")
    if not has_model and reward is None:
        recipe = without_model(recipe)
    if recipe.needs_progress and not has_model:
        raise RegraspError("--reward pays for progress, which needs --reward-model.")
    if has_model and not recipe.needs_progress and reward is None:
        raise RegraspError(
            f"{source}: was not trained with a reward for progress. Give one, as in --reward progress=5,success=10."
        )
    if not _pays(recipe):
        raise RegraspError(
            "the policy would get no reward. Give --reward with success, failure, step, progress or level."
        )
    return changed(PolicySettings(), {**card["settings"], **given}), recipe


def refuse_unless_it_can_pay(
    payment: OnlineReward, snapshot: Snapshot, workers: int | None, progress: Progress
) -> None:
    """The model is judged as `reward eval` would judge it, on the task's newest episodes that it was not trained on."""
    if (model := payment.model) is None:
        return
    if payment.by_detector:
        model.refuse_unless_it_judges(payment.instruction)
    episodes = EpisodeTable.read(snapshot)
    is_usable = episodes.equals("task", payment.instruction) & ~episodes.equals("verdict", "reject")
    is_usable &= ~were_trained_on(snapshot, episodes, model.card["episodes"])
    kinds = reaches_its_goal(episodes), episodes.equals("outcome", "failure", "partial")
    chosen = [episodes.ids_at(is_usable & kind)[-MOST_JUDGED:] for kind in kinds]
    if not all(ids and choose_cameras(snapshot, ids, ()) for ids in chosen):
        return
    episodes = episodes.take(episodes.mask_of([*chosen[0], *chosen[1]]))
    videos = EpisodeReader(snapshot, episodes, model.frames, model.cameras).videos(workers, progress)
    if better := better_rules([score_video(model, video) for video, _ in videos]):
        raise RegraspError(
            f"the reward model does worse than a rule that learns nothing ({some_of(better)}) on "
            f"{count_of(len(episodes), 'episode')} of {payment.instruction!r}, so a policy would cheat it. See "
            "`regrasp reward eval`, and train a new model on those episodes too. Or leave out --reward-model."
        )

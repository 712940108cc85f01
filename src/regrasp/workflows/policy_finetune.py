"""`regrasp policy finetune`: learn a task on the robot, with a frozen reward model and no new demonstration."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from regrasp._version import __version__
from regrasp.capture.robot import Robot, described
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.parts import NO_SPLIT
from regrasp.exports.privacy import Redactor
from regrasp.learn.policies.policy import CARD_FILE, Policy, read_card
from regrasp.learn.policies.practice import Pay, Practice
from regrasp.learn.policies.settings import ONLINE, Settings, changed
from regrasp.learn.policies.training import Checkpoint, Curve, finite, seeded
from regrasp.learn.reward_model import WEIGHTS_FILE, RewardModel
from regrasp.learn.workplace import local_folder, occupied, refuse_if_other, refuse_outside, write_document
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import some_of
from regrasp.recovery.rewards import RewardRecipe, Terms
from regrasp.releases.runs import hash_checkpoint
from regrasp.reports.policy_report import CURVES_FILE, write_curves
from regrasp.store.annotations import SCORES, Label
from regrasp.store.pseudonyms import export_pseudonyms
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import refuse_bad_name
from regrasp.workflows.ask import list_episodes
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels
from regrasp.workflows.policy_attempts import layout_seed, record_one, refuse_if_unjudged
from regrasp.workflows.policy_train import CHECKPOINT_FILE, MOST_SEED, REQUEST_FILE, finish
from regrasp.workflows.release import create_release

_MOST_STEPS = 1_000_000
_RECORDINGS, _PROGRESS = "recordings", "progress"
_WAIVER = "a policy has already learned from these as they came"


def finetune_policy(
    policy: FilePath,
    destination: FilePath,
    robot: Robot,
    *,
    reward_model: FilePath | None = None,
    reward: Terms | None = None,
    reward_instruction: str | None = None,
    detector: bool = False,
    steps: int = 12_000,
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Practise for `steps`, and write the new policy, its recordings, their release and its run. The same call resumes.

    Args:
        policy: The folder of an `iql` policy.
        reward_model: It scores each attempt. Without one, only the other terms of `reward` are paid.
        reward: By default the recipe of the release that the policy was trained on.
        reward_instruction: Score under this instead of the robot's, as a control.
        detector: The model says whether an attempt succeeded, and the environment's word is only recorded.
    """
    source, folder = local_folder(policy), local_folder(destination)
    refuse_outside("--steps", steps, 1, _MOST_STEPS)
    refuse_outside("--seed", seed, 0, MOST_SEED)
    refuse_bad_name(name := name or folder.name)
    before, snapshot = read_card(source), snapshot_of(store)
    acting = Policy(source, robot.instruction, device=device)
    chosen, recipe = _checked(source, before, settings or {}, reward, has_model=reward_model is not None)
    if reward_model is None and (detector or reward_instruction):
        raise RegraspError("--detector and --reward-instruction need --reward-model.")
    read_record(snapshot, "run", acting.name)
    model = None if reward_model is None else RewardModel.load(reward_model, device=device)
    hashes = hash_checkpoint(local_folder(reward_model) / WEIGHTS_FILE) if reward_model is not None else []
    pay = Pay(recipe, model, reward_instruction or robot.instruction, detector)
    online = {"from": acting.name, "robot": described(robot), "steps": steps, "reward_model": next(iter(hashes), None)}
    online |= {"reward_instruction": pay.instruction, "detector": detector}
    request = {"run": name, "settings": asdict(chosen), "seed": seed, "reward": asdict(recipe), "online": online}
    redactor = Redactor(export_pseudonyms(snapshot.backend))
    request = redactor.document(request)  # It becomes part of the card, and a robot's arguments can name hosts.
    with occupied(folder, REQUEST_FILE):
        refuse_if_other(folder / REQUEST_FILE, request, redactor)
        if not (folder / CARD_FILE).exists():
            refuse_if_taken(snapshot, "run", name)
            release = f"{name[:90]}-practice"
            if not (folder / REQUEST_FILE).exists():
                refuse_if_taken(snapshot, "release", release)
                write_document(folder / REQUEST_FILE, request)
            with seeded(seed):
                practice = Practice(acting, chosen, pay)
            show = partial(write_curves, folder / CURVES_FILE, name, f"{acting.name} practising on {robot.name}")
            state = _practise(folder, name, robot, practice, steps, seed, show, progress)
            if release not in snapshot.names("release"):
                where = _keep(folder, release, state, chosen.chunk, pay, hashes, store, workers, progress)
                create_release(
                    release,
                    where=where,
                    split=NO_SPLIT,  # It records what the policy has learned from.
                    purpose="rl",
                    fps=robot.fps,
                    waive_review=_WAIVER,
                    store=store,
                    workers=workers,
                )
            cited = {"name": release, "commit": read_record(snapshot_of(store), "release", release).commit}
            made = {"written_by": f"regrasp {__version__}", "release": cited, "curve": state.curve}
            counts = {"episodes": len(state.curve), "frames": int(state.curve[-1]["step"])}
            tasks = sorted({*before["tasks"], robot.instruction})
            practice.networks.save(folder, {**before, **request, **made, **counts, "tasks": tasks})
        return finish(folder, store, start=acting.name, simulator=None if robot.real else robot.name)


def _checked(
    source: Path, card: Mapping[str, Any], given: Mapping[str, Any], reward: Terms | None, *, has_model: bool
) -> tuple[Settings, RewardRecipe]:
    if card["method"] != "iql":
        raise RegraspError(f"{source}: has no critics to go on with. Train one with --method iql.")
    if fixed := [key for key in given if key not in ONLINE]:
        raise RegraspError(f"--set {some_of(fixed)}: fine-tuning can change only {some_of(ONLINE, 10)}.")
    recipe = RewardRecipe.parse(reward if reward is not None else card["reward"] or "sparse")
    if not has_model and reward is None:
        recipe = replace(recipe, progress=0, level=0)
    if recipe.needs_progress and not has_model:
        raise RegraspError("--reward pays for progress, which needs --reward-model.")
    if has_model and not recipe.needs_progress and reward is None:
        raise RegraspError(
            f"{source}: was not paid for progress. Say how to pay it, as in --reward progress=5,success=10."
        )
    if not (recipe.success or recipe.step or recipe.failure or recipe.needs_progress):
        raise RegraspError("nothing would be paid. Give --reward with success, failure, step, progress or level.")
    return changed(Settings(), {**card["settings"], **given}), recipe


def _practise(
    folder: Path,
    name: str,
    robot: Robot,
    practice: Practice,
    steps: int,
    seed: int,
    show: Callable[[Curve], None],
    progress: Progress,
) -> Checkpoint:
    """The checkpoint's tensors are the replay buffer, and the model's progress in each attempt."""
    sac, recordings = practice.sac, folder / _RECORDINGS
    state = Checkpoint(folder / CHECKPOINT_FILE, sac, sac.optimisers)
    while (done := int(state.curve[-1]["step"]) if state.curve else 0) < steps:
        layout = layout_seed(seed, "practice", number := len(state.curve))
        with seeded(layout):
            tried = record_one(recordings, number, robot, layout, practice, None, name, {"attempt": number})
            if not practice.is_judged_by_model:
                refuse_if_unjudged(robot, tried)
            rows, scores = practice.relabel(tried)
            state.extend({**rows, f"{_PROGRESS}-{number}": rows["reward"].new_tensor(scores)})
            is_early = done + tried.steps < sac.learner.settings.warm_up
            losses = sac.learn({key: state.tensors[key] for key in rows}, len(rows["reward"]), is_warming_up=is_early)
        point = {"step": done + tried.steps, **finite({"reward": rows["reward"].sum().item(), **losses})}
        point |= {} if tried.success is None else {"success": int(tried.success)}
        point |= {"detected": int(not rows["goes_on"][-1])} if practice.is_judged_by_model else {}
        state.curve.append(point)
        if robot.real or state.is_due or point["step"] >= steps:
            state.save()
            show(state.curve)
        progress("Practising", min(int(point["step"]), steps), steps)
    return state


def _keep(
    folder: Path,
    release: str,
    state: Checkpoint,
    chunk: int,
    pay: Pay,
    hashes: list[str],
    store: StorePath,
    workers: int | None,
    progress: Progress,
) -> str:
    """Ingest the attempts, with the scores that they were paid by. Returns the condition that selects them."""
    result = ingest(folder / _RECORDINGS, store=store, workers=workers, progress=progress)
    # They cannot be chosen by their policy: another run may have made the very same attempt first.
    marks = [Label(one, {"practice": True}) for one in sorted({*result.added, *result.known})]
    add_labels(marks, into=release, kind="rule", author="regrasp policy finetune", store=store)
    where, labels = f"id IN (SELECT episode FROM annotations WHERE set_name = '{release}')", []
    for row in list_episodes(where, store=store) if pay.model else ():
        scores = state.tensors[f"{_PROGRESS}-{row['attempt']}"].tolist()
        by_frame = {min(number * chunk, row["frames"] - 1): round(score, 4) for number, score in enumerate(scores)}
        labels += [Label(row["id"], {_PROGRESS: score}, frame=frame) for frame, score in by_frame.items()]
    if pay.model and labels:
        author = str(pay.model.card.get("run", "reward"))
        add_labels(
            labels, into=SCORES, kind="model", author=author, inputs=hashes, message=pay.instruction, store=store
        )
    return where

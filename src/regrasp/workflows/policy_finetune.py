"""`regrasp policy finetune`: learn a task on the robot, with a frozen reward model and no new demonstration."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

from regrasp._version import __version__
from regrasp.capture.robot import Robot, described
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.parts import NO_SPLIT
from regrasp.exports.privacy import Redactor
from regrasp.learn.cards import WEIGHTS_FILE
from regrasp.learn.options import check_ranges, refuse_outside
from regrasp.learn.policies.payment import OnlineReward, online_settings, refuse_unless_it_can_pay
from regrasp.learn.policies.policy import CARD_FILE, Policy, read_policy_card
from regrasp.learn.policies.practice import RECORDINGS, Practice
from regrasp.learn.policies.settings import Setting
from regrasp.learn.policies.training import REQUEST_FILE, seeded
from regrasp.learn.results import PolicyCard, TrainedPolicy
from regrasp.learn.resuming import refuse_if_other, write_document
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.workplace import local_folder, occupied
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.recovery.rewards import Terms
from regrasp.releases.runs import hash_checkpoint
from regrasp.reports.policy_report import CURVES_FILE, write_curves
from regrasp.store.annotations import SCORES, Label
from regrasp.store.pseudonyms import export_pseudonyms
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import refuse_bad_name
from regrasp.workflows.ask import list_episodes
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels
from regrasp.workflows.policy_train import finish
from regrasp.workflows.release import create_release

_MOST_STEPS = 1_000_000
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
    settings: Mapping[str, Setting] | None = None,
    name: str | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> TrainedPolicy:
    """Practise for `steps`, and write the new policy, its recordings, their release and its run. The same call resumes.

    Args:
        policy: The folder of an `iql` policy.
        reward_model: It scores each attempt. Without one, only the other terms of `reward` are paid. It is refused if
            a rule that learns nothing judges the store's labelled episodes better. It stops paying if it ranks the
            practice's failures above its successes, and `notes` says so.
        reward: By default the recipe of the release that the policy was trained on.
        reward_instruction: Score under this instead of the robot's, as a control.
        detector: The model says whether an attempt succeeded, and the environment's word is only recorded.
    """
    source, folder = local_folder(policy), local_folder(destination)
    refuse_outside("--steps", steps, 1, _MOST_STEPS)
    check_ranges(seed=seed)
    refuse_bad_name(name := name or folder.name)
    before, snapshot = read_policy_card(source), snapshot_of(store)
    acting = Policy(source, robot.instruction, device=device)
    chosen, recipe = online_settings(source, before, settings or {}, reward, has_model=reward_model is not None)
    if reward_model is None and (detector or reward_instruction):
        raise RegraspError("--detector and --reward-instruction need --reward-model.")
    read_record(snapshot, "run", acting.name)
    model = None if reward_model is None else RewardModel.load(reward_model, device=device)
    hashes = hash_checkpoint(local_folder(reward_model) / WEIGHTS_FILE) if reward_model is not None else []
    payment = OnlineReward(recipe, model, reward_instruction or robot.instruction, detector)
    online = {"from": acting.name, "robot": described(robot), "steps": steps, "reward_model": next(iter(hashes), None)}
    online |= {"reward_instruction": payment.instruction, "detector": detector}
    asked = {"run": name, "settings": asdict(chosen), "seed": seed, "reward": asdict(recipe), "online": online}
    redactor = Redactor(export_pseudonyms(snapshot.backend))
    request = redactor.document(asked)  # It becomes part of the card, and a robot's arguments can name hosts.
    with occupied(folder, REQUEST_FILE):
        refuse_if_other(folder / REQUEST_FILE, request, redactor)
        if not (folder / CARD_FILE).exists():
            refuse_if_taken(snapshot, "run", name)
            release = f"{name[:90]}-practice"
            if not (folder / REQUEST_FILE).exists():
                refuse_if_taken(snapshot, "release", release)
                refuse_unless_it_can_pay(payment, snapshot, workers, progress)
                write_document(folder / REQUEST_FILE, request)
            with seeded(seed):
                practice = Practice(acting, chosen, payment)
            show = partial(write_curves, folder / CURVES_FILE, name, f"{acting.name} practising on {robot.name}")
            curve = practice.run(folder, name, robot, steps, seed, show, progress)
            if release not in snapshot.names("release"):
                where = _ingest_practice(folder, release, practice, hashes, store, workers, progress)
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
            card: PolicyCard = before | request
            card["written_by"], card["tasks"] = f"regrasp {__version__}", sorted({*before["tasks"], robot.instruction})
            card["release"] = {"name": release, "commit": read_record(snapshot_of(store), "release", release).commit}
            card |= {"curve": curve, "episodes": len(curve), "frames": int(curve[-1]["step"])}
            practice.networks.save(folder, card)
        finished = finish(folder, store, start=acting.name, simulator=None if robot.real else robot.name)
    return {**finished, "notes": payment.notes_on(finished["curve"])}


def _ingest_practice(
    folder: Path,
    release: str,
    practice: Practice,
    hashes: list[str],
    store: StorePath,
    workers: int | None,
    progress: Progress,
) -> str:
    """Ingest the attempts, with their scores. Returns the condition that selects them."""
    result = ingest(folder / RECORDINGS, store=store, workers=workers, progress=progress)
    # They cannot be chosen by their policy: another run may have made the very same attempt first.
    marks = [Label(one, {"practice": True}) for one in sorted({*result.added, *result.known})]
    add_labels(marks, into=release, kind="rule", author="regrasp policy finetune", store=store)
    where, labels = f"id IN (SELECT episode FROM annotations WHERE set_name = '{release}')", []
    payment = practice.payment
    for row in list_episodes(where, store=store) if payment.model else ():
        scores = practice.progress_by_frame(row["attempt"], row["frames"])
        labels += [Label(row["id"], {"progress": score}, frame=frame) for frame, score in scores.items()]
    if payment.model and labels:
        author = str(payment.model.card.get("run", "reward"))
        add_labels(
            labels, into=SCORES, kind="model", author=author, inputs=hashes, message=payment.instruction, store=store
        )
    return where

"""ReWiND's second and third stages: IQL on relabelled demonstrations, then practice on tasks that have none."""

import csv
import shutil
from functools import partial

import numpy as np
from loop_common import WAIVER, arm_figures, copied, estimate, gain, iqm, release, robot, success

import regrasp
from regrasp.learn.reward_metrics import auroc
from regrasp.recovery.rewards import RewardRecipe
from regrasp.sim.metaworld_robot import Demonstrator
from regrasp.sim.metaworld_tasks import ONLINE, TRAINING, wordings_of

ARMS = ["learned_reward", "bonus_only", "wrong_instruction", "detector"]
_HANDS = {"steady": (0.3, 10), "clumsy": (1.2, 5)}  # The tremor, and the attempts at each task.
_WORLD = {"max_steps": 128, "pixels": 224}


def record(protocol, task):
    """The clumsy attempts, which mostly fail, are for the reward model alone."""
    with robot(task, camera_every=8, max_steps=160, pixels=224) as arm:
        for seed, (hand, (tremor, episodes)) in enumerate(_HANDS.items()):
            shown = {"supervisor": Demonstrator(arm.env, tremor=tremor), "context": {"hand": hand}, "seed": seed}
            regrasp.record_attempts(
                protocol.home / "online/recordings" / f"{task}-{hand}", arm, episodes=episodes, **shown
            )


def gather(protocol):
    home = protocol.home / "online"
    for task in TRAINING:
        record(protocol, task)
    regrasp.ingest(home / "recordings", store=home / "store", workers=1)
    release("attempts", purpose="rl", waive_review=WAIVER, store=home / "store", workers=1)
    with (home / "wordings.csv").open("w", newline="") as sheet:
        rows = [(wordings_of(task)[0], text) for task in TRAINING for text in wordings_of(task)[1:]]
        csv.writer(sheet).writerows([("task", "wording"), *rows])
    return {"episodes": len(regrasp.list_episodes(store=home / "store"))}


def pretrain(protocol, seed):
    """Each seed has a reward model and a policy of its own."""
    home = protocol.home / "online" / f"seed-{seed}"
    shutil.rmtree(home, ignore_errors=True)
    on = {"store": copied(home.parent / "store", home / "store"), "workers": 1}
    learner = {"preset": protocol.preset, "wordings": home.parent / "wordings.csv", "seed": seed, **on}
    shown = "hand = 'steady' AND outcome = 'success'"
    regrasp.train_reward(home / "reward", release="attempts", **learner)
    regrasp.label_rewards(home / "reward", where=shown, **on)
    release("relabelled", where=shown, reward=protocol.online_reward, waive_review=WAIVER, **on)
    card = regrasp.train_policy(
        home / "iql", release="relabelled", method="iql", inputs=protocol.online_inputs, **learner
    )
    found = {"demonstrations": card["episodes"]}
    for task in ONLINE:
        with _judge(protocol, task) as arm:
            found[task] = success(home / "iql", arm, protocol.online_trials, seed, on["store"])
    return found


def with_detector(protocol, task, home, seed):
    """A detector needs to have seen its task done. These five demonstrations teach only the reward, not the policy."""
    on = {"store": home / "shown-store", "workers": 1}
    with robot(task, camera_every=8, **_WORLD) as arm:
        regrasp.record_attempts(home / "shown", arm, episodes=5, supervisor=Demonstrator(arm.env), seed=seed)
    if not (home / "reward").exists():
        regrasp.ingest(home / "shown", **on)
        shown = release("shown", purpose="rl", waive_review=WAIVER, **on)
        regrasp.train_reward(home / "reward", release=shown, preset=protocol.preset, seed=seed, **on)
    return home / "reward"


def practise(protocol, arm, task, seed):
    source = protocol.home / "online" / f"seed-{seed}"
    home = source / f"{task}-{arm}"
    store = copied(source / "store", home / "store")
    pay = {
        "learned_reward": {},
        "bonus_only": {"reward_model": None, "reward": {"success": RewardRecipe.parse(protocol.online_reward).success}},
        "wrong_instruction": {"reward_instruction": wordings_of(ONLINE[(ONLINE.index(task) + 4) % len(ONLINE)])[0]},
        "detector": {"detector": True},
    }[arm]
    if arm == "detector":
        pay["reward_model"] = with_detector(protocol, task, home, seed)
    every = protocol.online_camera_every if arm != "bonus_only" or "corner" in protocol.online_inputs else None
    # An attempt that stopped at success would tell the detector's arm what the simulator knows.
    with robot(task, camera_every=every, stop_at_success=arm != "detector", **_WORLD) as world:
        options = {"reward_model": source / "reward", "steps": protocol.online_steps, "seed": seed} | pay
        card = regrasp.finetune_policy(source / "iql", home / "tuned", world, store=store, workers=1, **options)
    with _judge(protocol, task) as world:
        found = {"success": success(home / "tuned", world, protocol.online_trials, seed, store)}
    successes = np.array([point["success"] for point in card["curve"]], bool)
    found["while_practising"] = [round(float(part.mean()), 3) for part in np.array_split(successes, 4)]
    if arm == "detector":
        said = np.array([point["detected"] for point in card["curve"]], bool)
        found["detector"] = {"successes": int(successes.sum()), "found": int((said & successes).sum())}
        found["detector"] |= {"failures": int((~successes).sum()), "mistaken": int((said & ~successes).sum())}
    if arm == "learned_reward":
        rows = regrasp.query(_FINAL_PROGRESS, store=store).to_pydict()
        found["progress_auroc"] = auroc(np.array(rows["progress"]), np.array(rows["succeeded"]))
    shutil.rmtree(store)
    return found


_FINAL_PROGRESS = """SELECT arg_max(number, frame) AS progress, any_value(outcome) = 'success' AS succeeded
    FROM annotations JOIN episodes ON id = episode WHERE key = 'progress' AND regime = 'rollout' GROUP BY id"""


def _judge(protocol, task):
    return robot(task, camera_every=1 if "corner" in protocol.online_inputs else None, **_WORLD)


def jobs(protocol, arm):
    runs = [(task, seed) for seed in protocol.seeds for task in ONLINE]
    return {f"online-{arm}-{task}-{seed}": partial(practise, protocol, arm, task, seed) for task, seed in runs}


def gathering(protocol):
    return {"online-recordings": partial(gather, protocol)}


def pretraining(protocol):
    return {f"online-pretrained-{seed}": partial(pretrain, protocol, seed) for seed in protocol.seeds}


def summary(protocol, results):
    runs = {
        arm: [[results[f"online-{arm}-{task}-{seed}"] for seed in protocol.seeds] for task in ONLINE] for arm in ARMS
    }
    tables = {arm: [[one["success"] for one in own] for own in runs[arm]] for arm in ARMS}
    tables["no_fine_tuning"] = [
        [results[f"online-pretrained-{seed}"][task] for seed in protocol.seeds] for task in ONLINE
    ]
    flat = {arm: [one for own in runs[arm] for one in own] for arm in ARMS}
    ranked = [one["progress_auroc"] for one in flat["learned_reward"] if one["progress_auroc"] is not None]
    details = {
        "arms": arm_figures(tables, ONLINE, iqm, shared=True),
        "means": {arm: round(float(np.mean(table)), 3) for arm, table in tables.items()},
        "demonstrations": results[f"online-pretrained-{protocol.seeds[0]}"]["demonstrations"],
        "while_practising": {
            arm: np.mean([one["while_practising"] for one in flat[arm]], 0).round(3).tolist() for arm in ARMS
        },
        "progress_auroc": round(float(np.mean(ranked)), 3) if ranked else None,
        "detector": {
            key: sum(one["detector"][key] for one in flat["detector"]) for key in flat["detector"][0]["detector"]
        },
    }
    return details, {
        "online_iqm": {key: details["arms"]["learned_reward"][key] for key in ("value", "interval")},
        "online_gain": gain(tables["learned_reward"], tables["bonus_only"], iqm, shared=True),
        "detector_share": estimate(
            lambda own, simulated: iqm(own) / iqm(simulated), tables["detector"], tables["learned_reward"], shared=True
        ),
        "online_vs_no_fine_tuning": gain(tables["learned_reward"], tables["no_fine_tuning"], iqm, shared=True),
    }

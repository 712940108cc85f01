"""ReWiND's second and third stages: IQL on relabelled demonstrations, then practice on tasks that have none.

The policy sees the camera, its own hand and the instruction. It is never told where the object or the goal is.
"""

import csv
import shutil
from functools import partial

import numpy as np
from loop_common import WAIVER, arm_figures, copied, estimate, gain, mean, release, robot, success
from PIL import Image

import regrasp
from regrasp.learn.reward_metrics import auroc
from regrasp.recovery.rewards import RewardRecipe
from regrasp.sim.metaworld_env import STEPS_PER_S
from regrasp.sim.metaworld_robot import Demonstrator
from regrasp.sim.metaworld_tasks import ONLINE, TRAINING, wordings_of
from regrasp.video.decode import pictures

ARMS = ["bonus_only", "learned_reward", "detector"]
"""The second pays with a model that never saw the task, and the third with one that saw five demonstrations."""
CONTROL = "five_demonstrations"
"""The detector's model, with the simulator's bonus."""
INPUTS = ["corner", "state", "gripper"]
_HANDS = {"steady": (0.3, 5), "clumsy": (1.2, 3)}  # The tremor, and the attempts at each task.
_WORLD = {"max_steps": 128, "pixels": 224}
_PILOT_SEED, _WATCHED = 100, 3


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
    settings = {"per_second": STEPS_PER_S / protocol.online_camera_every}
    card = regrasp.train_policy(
        home / "iql", release="relabelled", method="iql", inputs=INPUTS, settings=settings, **learner
    )
    return {"demonstrations": card["episodes"]}


def shown_model(protocol, task, seed):
    """A detector needs to have seen its task done. These five attempts teach only the reward, not the policy."""
    home = _source(protocol, seed) / f"{task}-shown"
    on = {"store": home / "shown-store", "workers": 1}
    if not (home / "reward").exists():
        with robot(task, camera_every=8, **_WORLD) as arm:
            regrasp.record_attempts(
                home / "shown", arm, episodes=5, supervisor=Demonstrator(arm.env, tremor=0.1), seed=seed
            )
        regrasp.ingest(home / "shown", **on)
        shown = release("shown", purpose="rl", waive_review=WAIVER, **on)
        regrasp.train_reward(home / "reward", release=shown, preset=protocol.preset, seed=seed, **on)
    return home / "reward"


def practise(protocol, arm, task, source, seed):
    """The folder of the run, which has its `store` and the `tuned` policy, and a point for each attempt."""
    home = source / f"{task}-{arm}-{seed}"
    store = copied(source / "store", home / "store")
    if arm == "bonus_only":
        pay = {"reward": {"success": RewardRecipe.parse(protocol.online_reward).success}}
    elif arm == "learned_reward":
        pay = {"reward_model": source / "reward"}
    else:
        pay = {"reward_model": shown_model(protocol, task, seed), "detector": arm == "detector"}
    # An attempt that stopped at success would tell the detector's arm what the simulator knows.
    with _world(protocol, task, stop_at_success=arm != "detector") as world:
        card = regrasp.finetune_policy(
            source / "iql", home / "tuned", world, steps=protocol.online_steps, seed=seed, store=store, workers=1, **pay
        )
    return home, card["curve"]


def pilot(protocol, task):
    """The baseline alone, on layouts of its own. `online_tasks` were nearest to 0.4 in its first run's last third."""
    home, curve = practise(protocol, ARMS[0], task, _source(protocol, protocol.seeds[0]), _PILOT_SEED)
    shutil.rmtree(home)
    return {"while_practising": _by_third(curve)}


def untuned(protocol, task, seed):
    source = _source(protocol, seed)
    with _world(protocol, task) as world:
        found = regrasp.evaluate_policy(source / "iql", world, episodes=protocol.online_trials, seed=seed)
    return {"success": found["success"]["rate"]}


def tuned(protocol, arm, task, seed):
    home, curve = practise(protocol, arm, task, _source(protocol, seed), seed)
    with _world(protocol, task) as world:
        found = {"success": success(home / "tuned", world, protocol.online_trials, seed, home / "store")}
    found["while_practising"], successes = _by_third(curve), np.array([point["success"] for point in curve], bool)
    if arm == "detector":
        said = np.array([point["detected"] for point in curve], bool)
        found["detector"] = {"successes": int(successes.sum()), "found": int((said & successes).sum())}
        found["detector"] |= {"failures": int((~successes).sum()), "mistaken": int((said & ~successes).sum())}
    elif arm != "bonus_only":
        rows = regrasp.query(_FINAL_PROGRESS, store=home / "store").to_pydict()
        found["progress_auroc"] = auroc(np.array(rows["progress"]), np.array(rows["succeeded"]))
    if arm != "bonus_only":
        found["highest_paid_failures"] = highest_paid_failures(home, curve)
    shutil.rmtree(home / "store")
    return found


_FINAL_PROGRESS = """SELECT arg_max(number, frame) AS progress, any_value(outcome) = 'success' AS succeeded
    FROM annotations JOIN episodes ON id = episode WHERE key = 'progress' AND regime = 'rollout' GROUP BY id"""


def highest_paid_failures(home, curve):
    """What each was paid, and what it did to the object. `failures.png` has a row of pictures for each."""
    rows = regrasp.list_episodes("regime = 'rollout' AND outcome <> 'success'", store=home / "store")
    found, strips = [], []
    for row in sorted(rows, key=lambda row: -curve[row["attempt"]]["reward"])[:_WATCHED]:
        episode = regrasp.load_episode(row["id"], store=home / "store")
        places, [camera] = episode.streams["observation.environment_state"].values[:, :3], episode.cameras
        moved_m = np.linalg.norm(places[-1] - places[len(places) // 16])  # Objects settle at first.
        found.append({"paid": round(curve[row["attempt"]]["reward"], 2), "moved_cm": round(100 * float(moved_m), 1)})
        frames = np.linspace(0, len(camera) - 1, 5).round().astype(int).tolist()
        strips.append(np.hstack([picture.rgb() for picture in pictures(camera, frames)]))
    if strips:
        Image.fromarray(np.vstack(strips)).save(home / "failures.png")
    return found


def _by_third(curve):
    steps, successes = (np.array([point[key] for point in curve]) for key in ("step", "success"))
    thirds = 3 * (steps - 1) // steps[-1]
    return [round(float(successes[thirds == third].mean()), 3) for third in range(3)]


def _source(protocol, seed):
    return protocol.home / "online" / f"seed-{seed}"


def _world(protocol, task, **arguments):
    return robot(task, camera_every=protocol.online_camera_every, **_WORLD, **arguments)


def gathering(protocol):
    return {"online-recordings": partial(gather, protocol)}


def pretraining(protocol):
    return {f"online-pretrained-{seed}": partial(pretrain, protocol, seed) for seed in protocol.seeds}


def pilots(protocol):
    return {f"online-pilot-{task}": partial(pilot, protocol, task) for task in ONLINE}


def jobs(protocol, arm):
    run = partial(tuned, protocol, arm) if arm != "no_practice" else partial(untuned, protocol)
    runs = [(task, seed) for seed in protocol.seeds for task in protocol.online_tasks]
    return {f"online-{arm}-{task}-{seed}": partial(run, task, seed) for task, seed in runs}


def _by_task(protocol, results, arm, key):
    tasks, seeds = protocol.online_tasks, protocol.seeds
    return {task: [results[f"online-{arm}-{task}-{seed}"][key] for seed in seeds] for task in tasks}


def _share(own, simulated):
    return estimate(lambda one, other: mean(one) / mean(other), own, simulated, shared=True)


def summary(protocol, results):
    by_task = partial(_by_task, protocol, results)
    tables = {arm: [*by_task(arm, "success").values()] for arm in ("no_practice", *ARMS)}
    details = {
        "arms": arm_figures(tables, protocol.online_tasks, shared=True),
        "demonstrations": results[f"online-pretrained-{protocol.seeds[0]}"]["demonstrations"],
        "pilot": {task: results[f"online-pilot-{task}"]["while_practising"] for task in ONLINE},
        "while_practising": {
            arm: np.mean([*by_task(arm, "while_practising").values()], (0, 1)).round(3).tolist() for arm in ARMS
        },
        "progress_auroc": by_task("learned_reward", "progress_auroc"),
        "detector": {
            task: {key: sum(one[key] for one in own) for key in own[0]}
            for task, own in by_task("detector", "detector").items()
        },
        "highest_paid_failures": {arm: by_task(arm, "highest_paid_failures") for arm in ARMS[1:]},
    }
    return details, {
        "online_gain": gain(tables["learned_reward"], tables["bonus_only"], shared=True),
        "detector_share": _share(tables["detector"], tables["learned_reward"]),
    }


def control_summary(protocol, results):
    tables = {arm: [*_by_task(protocol, results, arm, "success").values()] for arm in (ARMS[0], CONTROL, "detector")}
    return {"arms": arm_figures(tables, protocol.online_tasks, shared=True)}, {
        "five_demonstrations_gain": gain(tables[CONTROL], tables[ARMS[0]], shared=True),
        "detector_share_of_control": _share(tables["detector"], tables[CONTROL]),
    }

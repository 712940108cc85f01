"""Image input on one task: a policy that sees the camera and its own hand, against one that sees only its hand."""

from functools import partial

from loop_common import WAIVER, arm_figures, gain, release, robot, success

import regrasp
from regrasp.sim.metaworld_robot import Demonstrator

TASK = "door-unlock"
_HAND = ["state", "gripper"]
ARMS = {
    "hand_only": _HAND,
    "hand_and_camera": [*_HAND, "corner"],
    "simulator_state": [*_HAND, "object_offset", "goal_offset"],
}
_EVERY = 8


def run(protocol, seed, task=TASK):
    home, found = protocol.home / "pixels" / f"{task}-{seed}", {}
    on = {"store": home / "store", "workers": 1}
    with robot(task, camera_every=_EVERY, max_steps=128, pixels=224) as arm:
        shown = {"supervisor": Demonstrator(arm.env), "episodes": protocol.pixel_demonstrations, "seed": seed}
        regrasp.record_attempts(home / "demonstrations", arm, **shown)
    regrasp.ingest(home / "demonstrations", **on)
    learner = {"release": release("shown", waive_review=WAIVER, **on), "preset": protocol.preset, "seed": seed}
    for name, inputs in ARMS.items():
        regrasp.train_policy(home / name, inputs=inputs, settings={"execute": _EVERY}, **learner, **on)
        with robot(task, camera_every=_EVERY * ("corner" in inputs), max_steps=128, pixels=224) as arm:
            found[name] = success(home / name, arm, protocol.trials, seed, on["store"])
    return found


def jobs(protocol):
    return {f"pixels-{seed}": partial(run, protocol, seed) for seed in protocol.seeds}


def summary(protocol, results):
    tables = {arm: [[results[f"pixels-{seed}"][arm] for seed in protocol.seeds]] for arm in ARMS}
    return {"arms": arm_figures(tables, [TASK])}, {"camera_gain": gain(tables["hand_and_camera"], tables["hand_only"])}

"""Play: goals from hindsight, and an executor that learns from it; against cloning with and without it."""

from functools import partial

import numpy as np
from loop_common import WAIVER, arm_figures, gain, release, robot, success

import regrasp
from regrasp.sim.metaworld_play import Player
from regrasp.sim.metaworld_robot import Supervisor

TASKS = ["push", "pick-place", "push-back"]
_SESSION_STEPS = 1600
ARMS = {
    "cloning": ("bc", "demonstrations"),
    "cloning_with_play": ("bc", "both"),
    "executor": ("executor", "demonstrations"),
    "executor_less_noise": ("executor", "demonstrations"),
    "executor_with_play": ("executor", "both"),
    "gcbc": ("gcbc", "play"),
    "lmp": ("lmp", "play"),
}
# On other tasks this suited the executor without play better. Gains are against the stronger of the two.
_SETTINGS = {"executor_less_noise": {"noise": 0.03}}


def gather(protocol, task, seed):
    home = protocol.home / "play" / f"{task}-{seed}"
    on = {"store": home / "store", "workers": 1}
    with robot(task, wrench=True) as arm:
        shown = {"supervisor": Supervisor(arm.env), "episodes": protocol.play_demonstrations, "seed": seed}
        regrasp.record_attempts(home / "demonstrations", arm, **shown)
    with robot(task, wrench=True, play=True, max_steps=_SESSION_STEPS) as arm:
        played = {"supervisor": Player(arm.env), "episodes": protocol.play_sessions, "seed": seed}
        regrasp.record_attempts(home / "play", arm, play=True, **played)
    regrasp.ingest(home / "demonstrations", home / "play", **on)
    release("demonstrations", waive_review=WAIVER, **on)
    release("play", where="regime = 'play'", purpose="hindsight", waive_review=WAIVER, **on)
    release("both", where="regime = 'play' OR outcome = 'success'", purpose="dynamics", waive_review=WAIVER, **on)
    return home


def run(protocol, task, seed):
    home, found = gather(protocol, task, seed), {}
    for arm, (method, data) in ARMS.items():
        learner = {"release": data, "method": method, "preset": protocol.preset, "seed": seed, "clone_all": True}
        regrasp.train_policy(home / arm, store=home / "store", workers=1, settings=_SETTINGS.get(arm), **learner)
        for key, is_disturbed in ((arm, False), (f"{arm}_disturbed", True)):
            with robot(task, wrench=True, disturb=is_disturbed, goals=data == "play") as world:
                found[key] = success(home / arm, world, protocol.play_trials, seed, home / "store")
    return found


def jobs(protocol):
    return {f"play-{task}-{seed}": partial(run, protocol, task, seed) for task in TASKS for seed in protocol.seeds}


def summary(protocol, results):
    runs = [[results[f"play-{task}-{seed}"] for seed in protocol.seeds] for task in TASKS]
    tables = {arm: [[one[arm] for one in own] for own in runs] for arm in runs[0][0]}

    def of_play(how):
        without = max((tables[arm + how] for arm in ("executor", "executor_less_noise")), key=np.mean)
        return gain(tables["executor_with_play" + how], without)

    return {"arms": arm_figures(tables, TASKS)}, {
        "play_gain": of_play("_disturbed"),
        "play_gain_undisturbed": of_play(""),
        "play_in_cloning": gain(tables["cloning_with_play"], tables["cloning"]),
        "lmp_vs_gcbc": gain(tables["lmp"], tables["gcbc"]),
    }

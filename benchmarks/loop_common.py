"""What the loop's experiments share: the two protocols, robots, and intervals."""

import shutil
from dataclasses import dataclass

import numpy as np
from common import WORK

import regrasp
from regrasp.sim.metaworld_env import STEPS_PER_S
from regrasp.sim.metaworld_robot import MetaWorldRobot
from regrasp.sim.metaworld_tasks import ONLINE
from regrasp.workflows.release import list_releases
from regrasp.workflows.runs import list_runs

WAIVER = "nobody reviews a benchmark's episodes"
_RESAMPLES = 10_000


@dataclass(frozen=True)
class Protocol:
    """`preset` names the learners' settings; the rest is how much data each arm gets."""

    preset: str
    seeds: tuple = (0, 1, 2)
    trials: int = 50
    online_tasks: tuple = ("coffee-button", "handle-press-side", "reach-wall")
    online_trials: int = 25
    online_steps: int = 6000
    online_camera_every: int = 16
    online_reward: str = "progress=5,success=10"
    recap_demonstrations: int = 3
    recap_episodes: int = 20
    recap_n_step: int = 16
    recap_lead_up_s: float = 0.25
    recap_tremor: float = 0.1
    play_trials: int = 30
    play_demonstrations: int = 10
    play_sessions: int = 24
    gate_demonstrations: int = 32
    pixel_demonstrations: int = 40

    @property
    def home(self):
        return WORK / "loop" / self.preset


PROTOCOLS = {
    "cpu": Protocol("cpu"),
    "paper": Protocol(
        "paper",
        trials=100,
        online_tasks=ONLINE,
        online_trials=100,
        online_steps=100_000,
        online_camera_every=1,
        online_reward="level=1,success=200",
        recap_episodes=300,
        recap_n_step=50,
        play_trials=100,
        play_demonstrations=200,
        play_sessions=800,
        gate_demonstrations=200,
        pixel_demonstrations=200,
    ),
}


def robot(task, *, camera_every=None, **arguments):
    filming = {"camera": "corner", "camera_every": camera_every} if camera_every else {}
    return regrasp.Robot(MetaWorldRobot(task, **arguments), **filming)


def release(name, **options):
    """Made once, so that a job resumes. Left to itself, its rate would be that of the slower camera."""
    if name not in [one["name"] for one in list_releases(store=options["store"])]:
        regrasp.create_release(name, fps=STEPS_PER_S, **options)
    return name


def success(policy, on, trials, seed, store):
    """The simulator's verdict on fresh layouts, which the store keeps as a run."""
    runs = {run["name"] for run in list_runs(store=store)}
    run = next(name for number in range(len(runs) + 1) if (name := f"{policy.name}-trials-{number}") not in runs)
    return regrasp.evaluate_policy(policy, on, episodes=trials, seed=seed, run=run, store=store)["success"]["rate"]


def copied(source, destination):
    if not destination.exists():
        shutil.copytree(source, unfinished := destination.with_suffix(".partial"), dirs_exist_ok=True)
        unfinished.rename(destination)
    return destination


def mean(table):
    return table.mean(axis=(-2, -1))


def estimate(figure, *tables, shared=False):
    """`figure` of tables of `(tasks, seeds)`, with a 95% interval from resampling each task's seeds, in pairs.

    Where the tasks have `shared` each seed's models, they are resampled together.
    """
    tables = [np.array(table, float) for table in tables]
    tasks, seeds = tables[0].shape
    picks = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, 1 if shared else tasks, seeds))
    resampled = figure(*(table[np.arange(tasks)[:, None], picks] for table in tables))
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    return {"value": round(float(figure(*tables)), 3), "interval": [round(float(low), 3), round(float(high), 3)]}


def gain(better, worse, **options):
    return estimate(lambda one, other: mean(one) - mean(other), better, worse, **options)


def arm_figures(tables, tasks, **options):
    """For each arm its estimate, and each task's runs."""
    return {
        arm: estimate(mean, table, **options) | {"tasks": dict(zip(tasks, np.round(table, 3).tolist(), strict=True))}
        for arm, table in tables.items()
    }

"""Records the MetaWorld episodes of the reward benchmark, one folder for each task and use. Finished ones are kept."""

import shutil
import zlib
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from common import WORK
from metaworld_attempts import attempt, demonstration, falling_short, mime, record

import regrasp
from regrasp.sim.metaworld_env import GOAL, HAND, OBJECT, STEPS_PER_S, MetaWorld

RECORDINGS = WORK / "reward" / "recordings"
DEMONSTRATIONS, EACH = 5, 8
_LESSONS, _TRIALS, _MOST_TRIALS = (10, 10, 15, 20, 30, 50, 75, 100, 150, 250, 400), 6, 80


def graded(env, rng):
    """Demonstrations, each with a near miss and a failure of its own layout and length."""
    for _ in range(DEMONSTRATIONS):
        found = [None]
        while not all(found):
            success = demonstration(env, rng)
            found = [success, *(falling_short(env, success, outcome, rng) for outcome in ("partial", "failure"))]
        yield from found


def taught(env, rng):
    return (demonstration(env, rng) for _ in range(DEMONSTRATIONS))


def mimes(env, rng):
    """Fewer, or none, for a task in which almost any layout yields to the same actions."""
    return islice(filter(None, (mime(env, demonstration(env, rng), rng) for _ in range(2 * EACH))), EACH)


def on_policy(env, rng):
    """A half-trained policy's successes, and attempts that it never finished, each cut to a success's length."""
    policy, successes, failures = _half_trained(env, rng), [], []
    for _ in range(_MOST_TRIALS):
        found = attempt(env, int(rng.integers(2**31)), policy)
        (successes if found.outcome == "success" else failures).append(replace(found, flaw="policy"))
        if min(len(successes), len(failures)) >= EACH:
            break
    yield from successes[:EACH]
    for number, one in enumerate(failures[:EACH]):
        steps = len((successes[number % len(successes)] if successes else demonstration(env, rng)).actions)
        yield replace(one, actions=one.actions[:steps], observations=one.observations[: steps + 1])


def in_another_room(task):
    """The first and last frames of successes and of their mimes, with 30% less light and the camera moved by 2 cm."""
    rng = rng_for(task, in_another_room)
    with MetaWorld(task) as env:
        env.change_view(light=0.7, camera_m=(0.012, -0.012, 0.01))
        for success in [demonstration(env, rng) for _ in range(EACH)]:
            for one in filter(None, (success, mime(env, success, rng))):
                env.reset(seed=one.layout)
                first = env.render()
                for action in one.actions:
                    env.step(action)
                yield first, env.render(), one is success


def _half_trained(env, rng):
    """It imitates the expert from the simulator's state, and stops learning when it first succeeds in a third."""

    def inputs(observations):
        hand, thing, goal = (observations[..., part] for part in (HAND, OBJECT, GOAL))
        return torch.tensor(
            np.concatenate([10 * (thing - hand), 10 * (goal - hand), observations[..., 2:4]], -1)
        ).float()

    @torch.no_grad()
    def policy(observation, step):
        return net(inputs(observation)).numpy() + rng.normal(0, 0.2, 4)

    shown = [demonstration(env, rng) for _ in range(10)]
    states = inputs(np.concatenate([one.observations[:-1] for one in shown]))
    actions = torch.from_numpy(np.concatenate([one.actions for one in shown]))
    torch.manual_seed(int(rng.integers(2**31)))
    net = torch.nn.Sequential(torch.nn.Linear(8, 128), torch.nn.ReLU(), torch.nn.Linear(128, 4))
    optimiser = torch.optim.Adam(net.parameters(), 3e-3)
    for steps in _LESSONS:
        for _ in range(steps):
            optimiser.zero_grad()
            ((net(states) - actions) ** 2).mean().backward()
            optimiser.step()
        if sum(attempt(env, int(rng.integers(2**31)), policy).outcome == "success" for _ in range(_TRIALS)) >= 2:
            break
    return policy


def rng_for(task, attempts):
    return np.random.default_rng(zlib.crc32(f"{task}-{attempts.__name__}".encode()))


def recorded(task, attempts):
    """The folder with what `attempts` yields at `task`."""
    name = attempts.__name__
    folder, unfinished = RECORDINGS / f"{task}-{name}", RECORDINGS / f".{task}-{name}"
    if not folder.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        recorder = regrasp.Recorder(unfinished, policy="scripted", embodiment="sawyer", sim_fps=STEPS_PER_S)
        with MetaWorld(task) as env, recorder:
            for one in attempts(env, rng_for(task, attempts)):
                record(env, one, recorder)
        unfinished.rename(folder)
    return folder

"""Records the MetaWorld episodes of the reward benchmark, one folder for each task. Finished tasks are kept."""

import shutil
import zlib

import numpy as np
from common import WORK

import regrasp
from regrasp.sim.metaworld_attempts import demonstration, falling_short, record, supervised
from regrasp.sim.metaworld_env import STEPS_PER_S, MetaWorld

RECORDINGS = WORK / "reward" / "recordings"
DEMONSTRATIONS, SUPERVISED = 5, 30


def graded(task):
    """Five demonstrations, each with a near miss and a failure of its own layout and length."""

    def attempts(env, rng):
        for _ in range(DEMONSTRATIONS):
            found = [None]
            while not all(found):
                success = demonstration(env, rng)
                found = [success, *(falling_short(env, success, outcome, rng) for outcome in ("partial", "failure"))]
            yield from found

    return _recorded(task, task, attempts)


def with_takeovers(task):
    return _recorded(task, f"{task}-supervised", lambda env, rng: (supervised(env, rng) for _ in range(SUPERVISED)))


def _recorded(task, name, attempts):
    folder, unfinished = RECORDINGS / name, RECORDINGS / f".{name}"
    if not folder.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        recorder = regrasp.Recorder(unfinished, policy="scripted", embodiment="sawyer", sim_fps=STEPS_PER_S)
        with MetaWorld(task) as env, recorder:
            for attempt in attempts(env, rng):
                record(env, attempt, recorder)
        unfinished.rename(folder)
    return folder

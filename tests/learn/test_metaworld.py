import numpy as np
import pytest

import regrasp
from regrasp.sim.metaworld_attempts import demonstration, falling_short, record, remaining
from regrasp.sim.metaworld_env import ENV_POLICY_MAP, STEPS_PER_S, MetaWorld
from regrasp.sim.metaworld_tasks import TASKS, TRAINING, UNSEEN, wordings_of


def test_the_tasks_are_metaworlds_and_no_unseen_wording_is_trained_on():
    assert {f"{task}-v3" for task in TASKS} == set(ENV_POLICY_MAP)
    assert (len(TRAINING), len(UNSEEN), len(TASKS)) == (20, 17, 50)
    taught, asked = ({text for task in tasks for text in wordings_of(task)} for tasks in (TRAINING, UNSEEN))
    assert (len(taught), len(asked), len(taught | asked)) == (100, 68, 168)


def test_near_misses_and_failures_are_as_long_as_their_success_and_replay_exactly(tmp_path):
    rng = np.random.default_rng(0)
    with MetaWorld("door-unlock") as env, regrasp.Recorder(tmp_path / "r", policy="p", sim_fps=STEPS_PER_S) as recorder:
        success = demonstration(env, rng)
        near, failure = (falling_short(env, success, outcome, rng) for outcome in ("partial", "failure"))
        record(env, near, recorder, camera=None)

    assert len(success.actions) == len(near.actions) == len(failure.actions)
    assert remaining(success, success) == 0 < remaining(near, success) < 0.5 < remaining(failure, success)
    [name] = regrasp.ingest(tmp_path / "r", workers=1).added
    assert regrasp.list_episodes()[0]["outcome"] == "partial"
    assert regrasp.load_episode(name).streams["observation.state"].values == pytest.approx(near.observations[:, :4])

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from learn.docking import Docking, Pilot
from learn.learning import Killed, dying

import regrasp
from regrasp import RegraspError, Robot
from regrasp.capture.robot import attempt


def test_a_takeover_is_recorded_and_the_policy_plans_afresh_after_it(tmp_path):
    class Idle:
        resets = 0

        def reset(self, instruction):
            self.resets += 1

        def act(self, observation):
            return [0, 0]

    steps, idle = iter(range(99)), Idle()
    robot = Robot(Docking(max_steps=12))
    regrasp.record_attempts(
        tmp_path / "r", robot, policy=idle, supervisor=lambda *_: [2, 0] if next(steps) in (3, 4) else None, episodes=1
    )
    [episode] = regrasp.ingest(tmp_path / "r").added

    [takeover] = regrasp.interventions()["takeovers"]
    assert (takeover["start_s"], takeover["end_s"], takeover["policy"]) == pytest.approx((0.3, 0.5, "Idle"))
    assert regrasp.load_episode(episode).streams["action"].values[:, 0].tolist() == [0] * 3 + [1] * 2 + [0] * 7
    assert idle.resets == 2


def test_any_action_space_and_the_environments_own_takeovers():
    class Panel(gymnasium.Env):
        dt, observation_space = 0.1, spaces.Discrete(3)
        action_space = spaces.Dict(
            {"a": spaces.Discrete(3, start=1), "b": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])}
        )

        def reset(self, *, seed=None, options=None):
            self.taken = []
            return 0, {}

        def step(self, action):
            self.taken.append(action)
            own = {"intervene_action": {"a": 1, "b": ([0, 0], np.array([0, 0]))}} if len(self.taken) == 2 else {}
            return 1, 0, False, False, own

    class Fixed:
        def reset(self, instruction):
            pass

        def act(self, observation):
            return [0, 0.2, 0.9, 0.8, 0.1, 0, 1, 0, 0.6, 0.3]

    tried = attempt(robot := Robot(Panel(), max_steps=3), 0, Fixed())

    taken = robot.env.taken[0]
    assert (taken["a"], taken["b"][0].tolist(), taken["b"][1].tolist()) == (3, [1, 0], [1, 1])
    assert (tried.takeovers, tried.success, robot.fps) == (1, None, 10)
    assert tried.actions[1].tolist() == [1, 0, 0, 0, 0, 1, 0, 1, 0, 0]


def test_an_attempt_that_is_cut_off_is_kept_but_not_ingested(tmp_path):
    robot, calls = Robot(Docking()), iter(range(99))

    def failing(observation, proposed):
        return [1 / (5 - next(calls)) * 0, 0]

    with pytest.raises(RegraspError, match=r"the supervisor: raised ZeroDivisionError.*test_rollouts\.py:\d+"):
        regrasp.record_attempts(tmp_path / "r", robot, supervisor=failing, episodes=2)
    assert [path.name for path in (tmp_path / "r").iterdir()] == [".recording"]  # As a hard kill leaves it.
    regrasp.record_attempts(tmp_path / "r", robot, supervisor=Pilot(robot.env), episodes=2)

    assert len(list((tmp_path / "r/.cut-off").iterdir())) == 1
    assert len(regrasp.ingest(tmp_path / "r").added) == 2


def test_trials_resume_from_their_journal(shown, tmp_path):
    asked = {"episodes": 4, "journal": tmp_path / "trials.jsonl"}
    with pytest.raises(Killed):
        regrasp.evaluate_policy(shown / "iql", Robot(Docking()), progress=dying("Evaluating", 3), **asked)
    asked["journal"].write_bytes(asked["journal"].read_bytes()[:-5])
    made = []

    found = regrasp.evaluate_policy(shown / "iql", Robot(Docking()), progress=lambda _, n, __: made.append(n), **asked)

    assert made == [3, 4]
    assert found == regrasp.evaluate_policy(shown / "iql", Robot(Docking()), episodes=4)
    with pytest.raises(RegraspError, match="seed was 0"):
        regrasp.evaluate_policy(shown / "iql", Robot(Docking()), seed=1, **asked)

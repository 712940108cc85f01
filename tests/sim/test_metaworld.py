import numpy as np
import pytest
from support import checks

import regrasp
from benchmarks.metaworld_attempts import demonstration, falling_short, record, remaining
from regrasp.capture.robot import attempt
from regrasp.sim.metaworld_env import ENV_POLICY_MAP, STEPS_PER_S, MetaWorld, mujoco
from regrasp.sim.metaworld_play import Player
from regrasp.sim.metaworld_robot import MetaWorldRobot, Supervisor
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


class Steady:
    def __init__(self, action):
        self._action = action

    def reset(self, instruction):
        pass

    def act(self, observation):
        return self._action()


def test_the_supervisor_leaves_the_expert_alone_and_rescues_a_policy_that_rests():
    with regrasp.Robot(MetaWorldRobot("pick-place")) as robot:
        expert, resting = (
            attempt(robot, 0, Steady(act), Supervisor(robot.env)) for act in (robot.env.expert, lambda: [0, 0, 0, 0.5])
        )

    assert (expert.success, expert.takeovers) == (True, 0)
    assert resting.success and resting.takeovers >= 3


@pytest.mark.parametrize("proposed", [None, np.full(4, 9)], ids=["demonstrating", "helping"])
def test_a_supervisors_tremor_is_in_its_demonstrations_and_its_help_alike(proposed):
    with MetaWorldRobot("pick-place") as env:
        observation, errors = env.reset(seed=0)[0], {}
        for tremor in (0, 0.1):
            supervisor = Supervisor(env, tremor=tremor)
            errors[tremor] = np.std([(supervisor(observation, proposed) - env.expert())[0] for _ in range(1000)])

    assert errors == {0: 0, 0.1: pytest.approx(0.1, rel=0.2)}


def test_the_wrench_shows_the_weight_that_is_carried_and_a_knock_moves_the_object():
    with MetaWorldRobot("pick-place", wrench=True, stop_at_success=False) as env:
        before = env.reset(seed=0)[0]["wrench"]
        held = [env.step(env.expert())[0]["wrench"] for _ in range(120)][-20:]
        weight = 9.81 * env.world._world.model.body("obj").mass[0]
    assert not before.any()
    assert np.mean(held, axis=0)[2] == pytest.approx(-weight, rel=0.1)

    with MetaWorldRobot("push", disturb=True) as env:
        start = env.reset(seed=0)[0]["environment_state"]
        moved = [env.step(np.zeros(4))[0]["environment_state"] for _ in range(60)][-1] - start
    assert 0.019 < np.linalg.norm(moved[:2]) < 0.031


def test_play_is_continuous_handles_the_object_and_passes_the_gate(tmp_path):
    with regrasp.Robot(MetaWorldRobot("push", play=True, wrench=True, max_steps=1000)) as robot:
        regrasp.record_attempts(tmp_path / "r", robot, supervisor=Player(robot.env), play=True, episodes=5)
    ids = regrasp.ingest(tmp_path / "r", workers=1).added
    release = regrasp.create_release("play", purpose="hindsight", waive_review="test", workers=1)

    rows = regrasp.list_episodes()
    assert {(row["regime"], row["task"], row["outcome"]) for row in rows} == {("play", "", None)}
    assert len(release.parts["train"]) == len(ids) > 5
    streams = [regrasp.load_episode(one).streams for one in ids]
    places, forces = (
        np.concatenate([own[f"observation.{name}"].values for own in streams])
        for name in ("environment_state", "wrench")
    )
    assert np.ptp(places[:, :3], axis=0).min() > 0.15
    assert forces.any(axis=1).mean() > 0.3


def test_the_gate_keeps_short_simulated_demonstrations_and_finds_a_reversed_axis_in_one(tmp_path):
    with (
        MetaWorldRobot("hammer") as env,
        regrasp.Recorder(tmp_path / "r", task="Push", sim_fps=STEPS_PER_S) as recorder,
    ):
        for number in range(12):
            observation, is_done = env.reset(seed=number)[0], False
            recorder.start()
            while not is_done:
                action = env.expert()
                recorder.step(action * [1, 1, -1 if number == 7 else 1, 1], observation)
                observation, _, is_done, _, _ = env.step(action)
            recorder.end("success", terminated=True)

    result = regrasp.check(tmp_path / "r", workers=1)

    assert [one.source_index for one in result.episodes if "joint_reversed" in checks(one)] == [7]
    assert {("action", axis) for axis in range(3)} <= {c.command for c in result.datasets[0].profile.channels}
    driven = [c for c in result.datasets[0].profile.channels if c.stream == "observation.state" and c.command]
    assert driven and all(c.command[1] == c.channel for c in driven)
    assert "reject" not in {one.verdict for one in result.episodes}


def test_with_no_renderer_the_loop_names_the_package_before_it_begins(run, tmp_path, monkeypatch):
    def failing(*_):
        raise mujoco.FatalError("gladLoadGL error")

    monkeypatch.setattr(mujoco, "Renderer", failing)
    home = "regrasp.sim.metaworld_robot"
    outcome = run(
        "loop",
        "run",
        tmp_path / "l",
        "--env",
        f"{home}:MetaWorldRobot",
        "--env-arg",
        "task=push",
        "--supervisor",
        f"{home}:Supervisor",
        "--videos",
    )

    assert (outcome.status, "apt-get install libosmesa6" in outcome.err, (tmp_path / "l").exists()) == (2, True, False)

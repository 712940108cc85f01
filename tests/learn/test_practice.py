import numpy as np
import pytest
from learn.docking import RIGHT, Docking
from learn.learning import ENV, SMALL, Killed, dying, success

import regrasp
from regrasp import RegraspError, Robot
from regrasp.capture.robot import attempt
from regrasp.learn.policies import training
from regrasp.learn.policies.payment import OnlineReward
from regrasp.learn.policies.practice import Practice
from regrasp.learn.policies.registry import settings_for
from regrasp.learn.policies.sac import Sac
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.scores import Scores
from regrasp.recovery.rewards import RewardRecipe


def test_practice_learns_a_task_with_no_demonstration_and_resumes_exactly(shown, tmp_path, monkeypatch):
    world = Docking()
    world.dock = np.array([0.75, 0.38])
    asked = {"steps": 700, "settings": {"warm_up": 60, "updates": 1, "online_rate": 0.003}}
    card = regrasp.finetune_policy(shown / "iql", tmp_path / "tuned", Robot(world), **asked)

    assert success(tmp_path / "tuned", world) >= 0.8 > 0.4 >= success(shown / "iql", world)
    traced = regrasp.trace("tuned")
    assert {run["name"] for run in traced["runs"]} == {"tuned", "iql"}
    assert len(regrasp.list_episodes("policy = 'tuned'")) == card["episodes"]

    monkeypatch.setattr(training, "SAVE_EVERY_S", 0)
    asked["steps"] = 150
    with pytest.raises(Killed):
        regrasp.finetune_policy(
            shown / "iql", tmp_path / "killed", Robot(world), progress=dying("Practising", 90), **asked
        )
    resumed = regrasp.finetune_policy(shown / "iql", tmp_path / "killed", Robot(world), **asked)
    assert resumed["curve"] == card["curve"][: len(resumed["curve"])]


def test_the_frozen_reward_model_pays_for_each_attempt_and_its_scores_are_kept(shown, _trained, tmp_path):
    robot, weights = Robot(Docking(), camera="front", camera_every=4), (_trained / "toy/model.safetensors").read_bytes()
    card = regrasp.finetune_policy(
        shown / "iql", tmp_path / "t", robot, reward_model=_trained / "toy", reward="progress=3,success=10", steps=40
    )

    for row in regrasp.list_episodes("policy = 't'"):
        scores = [label.values["progress"] for label in regrasp.read_labels("scores", episodes=[row["id"]])]
        wanted = 3 * (scores[-1] - scores[0]) + 10 * (row["outcome"] == "success")
        assert card["curve"][row["attempt"]]["reward"] == pytest.approx(wanted, abs=0.01)
        assert np.ptp(scores) > 0
    assert (_trained / "toy/model.safetensors").read_bytes() == weights


class Fickle(Docking):
    """Half of its layouts succeed at their fourth step, whatever the policy does."""

    def reset(self, *, seed=None, options=None):
        self.will_succeed, self.steps = seed % 4 == 0, 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        is_done = self.will_succeed and self.steps == 4
        return super().step(0 * action)[0], 0.0, is_done, self.steps == 4 and not is_done, {"success": is_done}


@pytest.fixture
def practise(shown, _trained, tmp_path, monkeypatch):
    """Practice on `Fickle`, with a model whose progress gains as much as it is told for each outcome."""

    def practise(name, on_success, on_failure, reward="progress=5,success=10", **options):
        world = Fickle()

        def score(self, frames, instruction):
            progress = np.linspace(0, on_success if world.will_succeed else on_failure, len(frames))
            return Scores(*[progress] * 5, is_familiar=True, is_judged=True)

        monkeypatch.setattr(RewardModel, "score", score)
        options = {"reward_model": _trained / "toy", "reward": reward, "steps": 80, "workers": 1} | options
        return regrasp.finetune_policy(shown / "iql", tmp_path / name, Robot(world, camera="front"), **options)

    return practise


def test_a_model_that_ranks_failures_above_successes_stops_paying_and_its_pay_is_taken_back(
    practise, tmp_path, monkeypatch
):
    with pytest.raises(Killed):
        practise("killed", 0.2, 0.8, progress=dying("Practising without the reward model", 0))
    learn, paid = Sac.learn, []
    monkeypatch.setattr(
        Sac, "learn", lambda sac, rows, *a, **k: paid.append(set(rows.reward.tolist())) or learn(sac, rows, *a, **k)
    )

    card = practise("t", 0.2, 0.8)

    stop = next(number for number, point in enumerate(card["curve"]) if "withheld" in point)
    assert stop < 10
    assert [point["reward"] for point in card["curve"]] == pytest.approx(
        [
            (11 if point["success"] else 4) if n < stop else 10 * point["success"]
            for n, point in enumerate(card["curve"])
        ]
    )
    assert paid[stop - 1] != {0, 10} == paid[stop] == paid[-1]
    [note] = card["notes"]
    assert "ranks failures above successes" in note
    assert f"paid nothing after attempt {stop + 1}," in note
    assert "stopped paying" in (tmp_path / "t/curves.html").read_text()
    assert practise("killed", 0.2, 0.8)["curve"] == card["curve"]


def test_a_model_that_ranks_rightly_pays_to_the_end(practise):
    card = practise("t", 0.8, 0.2)

    assert [point["reward"] for point in card["curve"]] == pytest.approx(
        [14 if point["success"] else 1 for point in card["curve"]]
    )
    assert "above a failure in 100% of the pairs" in card["notes"][0]


def test_practice_stops_if_a_backward_model_was_all_that_paid(practise):
    for _ in range(2):
        with pytest.raises(RegraspError, match=r"ranks failures above successes.*--reward pays for nothing else"):
            practise("t", 0.2, 0.8, reward="progress=5")


def test_with_the_detector_true_outcomes_change_no_pay_but_its_mistakes_are_counted(practise):
    card = practise("t", 0.2, 0.8, detector=True)

    failures = [point["reward"] for point in card["curve"] if not point["success"]]
    assert failures == pytest.approx([14] * len(failures))
    assert "ranks failures above successes, and it still paid" in card["notes"][0]
    assert card["notes"][1] == f"Its detector paid for {len(failures)} of {len(failures)} failures."


def test_the_command_says_that_a_model_went_unchecked_if_nothing_succeeded(shown, _trained, tmp_path, run):
    world = "--env", ENV, "--env-arg", "side=9", "--instruction", RIGHT, "--camera", "front"
    paying = "--reward-model", _trained / "toy", "--reward", "progress=5,success=10"

    done = run("policy", "finetune", shown / "iql", tmp_path / "t", *world, *paying, "--steps", 40, "--workers", 1)

    assert (done.status, "The reward model went unchecked" in done.out) == (0, True)


@pytest.mark.parametrize(("chance", "paid"), [(0.99, [10]), (0.5, None)])
def test_with_the_detector_the_environments_success_neither_pays_nor_ends(shown, _trained, chance, paid):
    model, policy = RewardModel.load(_trained / "toy"), regrasp.Policy(shown / "iql")
    model.score = lambda frames, _: Scores(*[np.full(len(frames), chance)] * 5, is_familiar=True, is_judged=True)
    practice = Practice(
        policy, settings_for("iql", "cpu", SMALL), OnlineReward(RewardRecipe(success=10), model, RIGHT, True)
    )
    with training.seeded(0):
        tried = attempt(Robot(Docking(), camera="front"), 0, practice)
    rows = practice.relabel(tried).rows

    assert tried.success
    assert rows.reward.tolist() == (paid or [0] * -(-tried.steps // 2))
    assert rows.not_done[-1] == (not paid)

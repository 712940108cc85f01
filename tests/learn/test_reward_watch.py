import gymnasium
import numpy as np
import pytest

import regrasp
from regrasp.learn.live import Score
from regrasp.learn.reward_watch import Ranking


def stop_of(rng, success_gain, attempts=100):
    """After how many attempts a model is found wrong. A third succeed, and failures gain 0, give or take 1."""
    outcomes = rng.random(attempts) < 1 / 3
    tried = list(zip(rng.normal(success_gain * outcomes), outcomes, strict=True))
    return next((n for n in range(attempts) if (found := Ranking.of(tried[:n])) and found.is_wrong), None)


def test_a_backward_model_is_soon_found_and_a_weak_one_is_left_to_pay():
    rng = np.random.default_rng(0)

    backward, weak = ([stop_of(rng, gain, 50) for _ in range(20)] for gain in (-2, 0.75))  # AUROCs of 0.08 and 0.70.

    assert max(backward) < 30
    assert weak == [None] * 20


def test_a_long_good_record_does_not_hide_that_the_policy_now_cheats():
    honest, cheating = [(0.9, True), (0.2, False)] * 200, [(0.9, True), (1, False)] * 25

    assert Ranking.of(honest) == Ranking(30, 30, 1, is_wrong=False)
    assert Ranking.of(honest + cheating).is_wrong


@pytest.mark.parametrize("attempts", [[], [(0.9, False)] * 40, [(0, True)] * 40])
def test_one_kind_of_outcome_shows_nothing(attempts):
    assert Ranking.of(attempts) is None


def test_a_model_that_pays_all_alike_is_not_called_backward():
    assert Ranking.of([(0, True), (0, False)] * 30) == Ranking(30, 30, 0.5, is_wrong=False)


class Guess(gymnasium.Env):
    """The action is the observation, and 1 succeeds."""

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return action, 0, True, False, {"success": action == 1}


class Echo:
    """A scorer whose progress is the observation."""

    def reset(self):
        pass

    def score(self, frame):
        return Score(frame, 0, 0.5, None, 1)


@pytest.mark.parametrize(("miss", "last_paid"), [(0.5, [11, 0.5]), (2, [10, 0])])
def test_the_wrapper_stops_paying_a_model_that_prefers_failures(caplog, miss, last_paid):
    env, steps = regrasp.LearnedReward(Guess(), Echo(), success_bonus=10, frames=lambda seen: seen), []
    for action in [1, miss] * 10:
        env.reset()
        steps.append(env.step(action))

    assert [step[1] for step in steps[:2]] == [11, miss]
    assert [step[1] for step in steps[-2:]] == last_paid
    assert steps[-1][4]["reward_withheld"] == caplog.text.count("ranks failures above successes") == (miss > 1)

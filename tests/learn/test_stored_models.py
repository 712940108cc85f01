"""`fixtures/format-1` was written by the first release, which also gave the numbers here. It is never written again."""

from pathlib import Path

import numpy as np
import pytest
import torch
from learn.docking import RIGHT, Docking

import regrasp

ACTIONS = {
    "bc": [[0.18752, -0.85444], [0.37337, -0.44686], [0.27764, -0.87162], [0.21428, -0.13344]],
    "recap": [[-0.3659, 0.51671], [-0.00275, 0.38964], [-0.05604, 0.69801], [-0.03751, 0.38012]],
    "iql": [[0.03484, -0.49777], [0.03484, -0.49777], [0.0903, -0.36871], [0.0903, -0.36871]],
    "gcbc": [[-0.50772, 0.12191], [0.06742, 0.26333], [-0.25402, 0.27922], [0.02474, 0.28013]],
    "lmp": [[-0.41534, -0.12963], [-0.12083, 0.32], [-0.30754, -0.18815], [-0.1133, 0.36469]],
    "executor": [[0.0771, 0.10949], [-0.666, -0.25497], [-0.02666, 0.23951], [-0.5653, 0.06109]],
}
SCORES = [
    [0.00759, 0.22156, 0.03976, 0.99704],
    [0.29751, 0.22588, 0.13488, 0.99665],
    [0.46702, 0.21772, 0.1714, 0.99689],
    [0.663, 0.20164, 0.31828, 0.99786],
]


@pytest.fixture
def observations(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "fixtures" / "format-1")  # The cards name their encoders' folders.
    env, found = Docking(), []
    observation, _ = env.reset(seed=5)
    for _ in range(4):
        found.append({**observation, "front": env.render()})
        observation, *_ = env.step(np.array([2.0, -2.0]))
    return found


def test_a_reward_model_of_the_first_format_scores_as_it_did(observations):
    scores = map(regrasp.RewardScorer("reward", RIGHT, device="cpu").score, observations)

    found = [[one.progress, one.progress_sd, one.success_probability, one.instruction_fit] for one in scores]
    np.testing.assert_allclose(found, SCORES, atol=2e-3)


def test_a_reward_model_of_the_first_format_decides_no_outcome_and_names_its_successor(observations, caplog):
    scorer = regrasp.RewardScorer("reward", RIGHT, device="cpu")

    assert [scorer.score(one).succeeded for one in observations] == [None] * 4
    assert "regrasp reward train NEW --release both" in caplog.text
    with pytest.raises(regrasp.RegraspError, match="Train its successor"):
        regrasp.LearnedReward(Docking(), scorer, success_from="model")


@pytest.mark.parametrize("method", ACTIONS)
def test_a_policy_of_the_first_format_acts_as_it_did(observations, method):
    policy = regrasp.Policy(method, device="cpu")
    policy.reset(RIGHT, goal=observations[-1])
    torch.manual_seed(0)

    np.testing.assert_allclose([policy.act(one) for one in observations], ACTIONS[method], atol=2e-3)

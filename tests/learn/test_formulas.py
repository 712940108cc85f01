"""Worked examples, by hand, of what needs no training."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from regrasp.formats.control import Stretch
from regrasp.learn.advantages import ReturnScale, Rollout, indicators, takeover_warnings, threshold
from regrasp.learn.calibration import Calibration, verdict
from regrasp.learn.clips import Sampler, comparisons_of, targets
from regrasp.learn.curves import setbacks, stalls
from regrasp.learn.reward_metrics import auroc, pearson
from regrasp.learn.reward_training import folds_of
from regrasp.learn.settings import Training
from regrasp.learn.value import BINS, two_hot
from regrasp.learn.videos import Stage, Video
from regrasp.learn.wordings import gather_instructions, reworded


def video(name="a", frames=11, **known):
    return Video(name, "task", np.arange(float(frames)), np.zeros((frames, 1, 1)), **known)


def test_returns_are_the_time_left_and_a_penalty_for_failing():
    scale = ReturnScale(longest=5)  # So the penalty is 5, and all is divided by 10.

    assert scale.returns(4, failed=False) == pytest.approx([-0.3, -0.2, -0.1, 0])
    assert scale.returns(4, failed=True) == pytest.approx([-0.8, -0.7, -0.6, -0.5])
    assert ReturnScale(5, 3).returns(2, failed=True) == pytest.approx([-16 / 20, -15 / 20])


@pytest.mark.parametrize(
    ("failed", "last_two"), [(False, [-0.1 + 0.6, 0 + 0.2]), (True, [-0.6 + 0.6, -0.5 + 0.2]), (None, [0.3, 0])]
)
def test_advantages_look_n_frames_ahead_and_end_on_the_true_return(failed, last_two):
    values = np.array([-0.5, -0.4, -0.6, -0.2])

    found = ReturnScale(5).advantages(values, 2, failed=failed)

    assert found == pytest.approx([-0.6 + 0.5 - 0.2, -0.2 + 0.4 - 0.2, *last_two])


def test_exact_values_leave_no_advantage():
    scale = ReturnScale(40, 2)
    for failed in (False, True):
        assert scale.advantages(scale.returns(30, failed=failed), 7, failed=failed) == pytest.approx(np.zeros(30))


def test_the_best_share_is_positive_and_so_is_any_takeover():
    advantages = np.arange(11.0)

    assert threshold(advantages, 0.3) == pytest.approx(7)
    assert np.flatnonzero(indicators(advantages, 7, advantages == 1)).tolist() == [1, 7, 8, 9, 10]


def test_a_return_is_shared_between_its_two_nearest_bins():
    shares = two_hot(torch.tensor([-1, -0.49875, 0], dtype=torch.float64))

    assert shares.shape == (3, BINS) == (3, 201)
    assert (shares[0, 0], shares[2, 200]) == (1, 1)
    assert shares[1, 100:102].tolist() == pytest.approx([0.75, 0.25])


def test_a_fall_before_a_takeover_is_a_warning_and_one_during_it_is_not():
    times_s, span = np.arange(100) / 10, [Stretch(6, 8)]
    early, late = (-0.5 - 0.1 * (times_s - start_s).clip(0, 1) for start_s in (4.45, 6))

    warned, missed = (takeover_warnings([Rollout(times_s, values, span)], 2) for values in (early, late))

    assert (warned.warned, warned.median_lead_s, warned.auroc) == pytest.approx((1, 1.5, 0.875))
    assert (missed.warned, missed.median_lead_s, missed.auroc) == (0, None, 0.5)
    assert takeover_warnings([Rollout(times_s, early, [])], 2) is None


def test_figures_count_ties_as_half_and_a_flat_curve_as_nothing():
    assert auroc(np.array([1, 2, 2, 3]), np.array([False, False, True, True])) == 0.875
    assert auroc(np.array([1, 2]), np.array([True, True])) is None
    assert pearson(np.ones(5), np.arange(5)) == 0


def test_calibration_recovers_planted_odds_from_real_failures():
    rng = np.random.default_rng(0)
    successes, failures = rng.normal(0, 1, 2000), rng.normal(-2, 1, 2000)  # So the log odds are 2 x + 2.

    found = Calibration.fit(successes, successes - 9, failures)

    assert (found.slope, found.shift) == pytest.approx((2, 2), abs=0.15)


def verdicts(spread, gap, evidence):
    successes = np.array([-spread, spread])
    return [verdict(chance) for chance in Calibration.fit(successes, successes - gap, np.zeros(0))(np.array(evidence))]


def test_with_no_failure_the_successes_set_the_threshold_and_a_blind_detector_abstains():
    assert verdicts(0.1, 1.4, [-0.6, -0.4, -0.2]) == [False, None, True]
    assert verdicts(0.1, 0, [-0.1, 0, 0.1]) == [None] * 3


def test_a_detector_whose_successes_vary_decides_less_and_not_more():
    evidence = [-0.7, -0.2, 0, 0.3]

    assert verdicts(0.1, 1.4, evidence) == [False, True, True, True]
    assert verdicts(0.4, 1.4, evidence) == [None, None, None, True]


def test_stalls_and_setbacks_are_where_they_were_planted():
    progress = np.array([0, 0.1, 0.3, 0.3, 0.31, 0.3, 0.5, 0.7, 0.5, 0.4, 0.6, 0.9, 1, 1, 1, 1, 1])

    assert stalls(np.arange(17.0), progress, usual_s=12) == [(2, 5)]
    assert setbacks(progress) == [(7, 9, pytest.approx(0.3))]
    assert setbacks(np.array([0, 0.8, 0.5])) == [(1, 2, pytest.approx(0.3))]
    assert stalls(np.arange(11.0), np.arange(11) / 10, 10) == setbacks(np.arange(11) / 10) == []


def test_targets_are_the_share_of_the_time_and_a_failure_has_only_a_ceiling():
    shown = video(is_demonstration=True, stages=[Stage(1, 0, 4), Stage(2, 4, 11)])

    progress, _, stages = targets(shown, np.array([2, 6, 9, 10]))
    lost, ceiling, _ = targets(video(outcome="failure"), np.array([0, 5, 10]))

    assert progress == pytest.approx([0.2, 0.6, 0.9, 1])
    np.testing.assert_allclose(stages[:, :2], [[0.5, 0], [1, 1 / 3], [1, 5 / 6], [1, 1]])
    assert np.isnan(lost).tolist() == [False, True, True]
    assert np.isfinite(ceiling).tolist() == [False, False, True]


@pytest.mark.parametrize("rewind", [True, False])
def test_clips_run_backwards_only_with_rewinding(rewind):
    sampler = Sampler([video(frames=32, is_demonstration=True)], [], Training(rewind=rewind), np.random.default_rng(0))

    steps = [np.diff(window.progress[order]) for window in sampler.batch(200)[0] for order in window.orders[1:]]

    share = np.mean([(step < 0).any() for step in steps])
    assert share > 0.5 if rewind else share == 0


def test_outside_data_fills_its_share_and_is_never_held_out():
    videos = [video("own", is_demonstration=True), video("far", is_demonstration=True, is_outside=True)]
    rng = np.random.default_rng(0)

    windows, _ = Sampler(videos, [], Training(outside_share=0.8), rng).batch(300)

    assert np.mean([window.video.is_outside for window in windows]) == pytest.approx(0.8, abs=0.07)
    assert list(folds_of(videos, rng)) == ["own"]


def test_rankings_and_takeovers_become_comparisons():
    videos = [video("a"), video("b"), video("helped", takeovers=[Stretch(5, 8)])]

    found = comparisons_of(videos, [("b", "a", False), ("a", "gone", False)])

    pairs = [(one.higher[0].episode, one.higher[1], one.lower[0].episode, one.lower[1]) for one in found]
    assert pairs == [("b", 10, "a", 10), ("helped", 3, "helped", 5), ("helped", 8, "helped", 5)]


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("Slide the plate into the cabinet sideways", "Slide the plate out of the cabinet sideways", False),
        ("Put the red block on the blue block", "Put the blue block on the red block", False),
        ("Put A on B", "Put B on A", False),
        ("Turn by -90", "Turn by 90", False),
        ("Move it 1.5 cm", "Move it 15 cm", False),
        ("Lock the door", "Unlock the door", False),
        ("Open the door", "please open_the_door.", True),
        ("Pick a cube up, and put it into the box", "Pick up the cube and put it in the box", True),
        ("Close the lid", "Shut the lid", True),
        ("Lift the grey cube", "Lift the gray cube", True),
    ],
)
def test_tasks_mean_the_same_by_their_words_however_alike_their_vectors(one, other, is_same):
    blind = SimpleNamespace(embed=lambda texts: np.ones((len(texts), 1)))
    given = {"Lift the grey cube": ["Lift the gray cube"], "Lock the door": ["Use the key"]}
    instructions = gather_instructions(blind, [one, other], given | {"Unlock the door": ["Use the key"]}, reword=True)

    assert instructions.mean_the_same(np.arange(2), np.arange(2)).tolist() == [[True, is_same], [is_same, True]]


def test_rewording_changes_the_verb_but_not_a_phrasal_one():
    assert {"grab the cup", "pick up cup", "please pick up the cup"} <= set(reworded("Pick up the cup."))
    assert not any("rotate" in text for text in reworded("Turn off the light"))

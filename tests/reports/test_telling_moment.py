from dataclasses import replace

import numpy as np
import pytest

from regrasp.formats.arrays import build_episode
from regrasp.model.finding import Finding, Severity
from regrasp.reports.telling_moment import telling_moment

STATE, RATE_HZ = "observation.state", 20
TIMES_S = np.arange(10 * RATE_HZ) / RATE_HZ


def bump(at_s):
    return np.exp(-(((TIMES_S - at_s) / 0.5) ** 2))


def episode_of(state, action=None):
    arrays = {STATE: np.stack(state, axis=1), "action": np.stack(action or state, axis=1)}
    return build_episode(arrays, rate_hz=RATE_HZ)


def finding(check, stream=None, **evidence):
    return Finding(check, Severity.WARNING, "planted", stream, evidence=evidence)


def test_a_lag_opens_where_the_arm_is_quickest_and_not_where_the_gripper_snaps():
    reach = np.tanh((TIMES_S - 6) * 2)
    episode = episode_of([reach, -reach, (TIMES_S > 2).astype(float)])

    assert telling_moment(finding("camera_lag", "front", curve=[[0, 1]]), episode, None) == pytest.approx(6, abs=0.3)


def test_a_joint_opens_where_it_is_furthest_from_the_others_range_or_from_its_command():
    episode = episode_of([bump(2), bump(4) - 3 * bump(7)], [bump(2) + bump(8), bump(4)])
    outside = finding("unusual_values", STATE, channel=1, low=-1, high=1)
    unanswered = finding("dead_joint", STATE, channel=0, state=[STATE, 0], command=["action", 0])

    assert telling_moment(outside, episode, None) == pytest.approx(7)
    assert telling_moment(unanswered, episode, None) == pytest.approx(8)
    assert telling_moment(replace(outside, start_s=0.0, end_s=1.0), episode, None) == 0


def test_an_outcome_is_judged_at_the_end_and_a_long_episode_where_a_usual_one_stops():
    episode = episode_of([np.full(len(TIMES_S), np.nan)])
    usual = build_episode({STATE: np.zeros((4 * RATE_HZ, 1))}, rate_hz=RATE_HZ)

    assert telling_moment(finding("unknown_outcome"), episode, None) == pytest.approx(TIMES_S[-1])
    assert telling_moment(finding("unusual_duration"), episode, usual) == pytest.approx(4)
    assert 0 <= telling_moment(finding("no_motion"), episode, None) < 10

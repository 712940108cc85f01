"""Each test plants a fault in one of several healthy episodes, and expects it and nothing else."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support import checks, edit_json, flagged, only

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, WRIST, record, write_dataset

BAD = 3


@pytest.fixture(scope="module")
def blind():
    """Healthy recordings without cameras, which are quick to write."""
    return [record(seed, seconds=6, cameras=()) for seed in range(8)]


@pytest.fixture
def gate(tmp_path):
    def run(recordings, plant=None, **options):
        planted = [plant(r) if plant and n == BAD else r for n, r in enumerate(recordings)]
        return regrasp.check(write_dataset(tmp_path / "set", planted, version="v2.1"), workers=1, **options)

    return run


def mapped(recording, stream, change):
    return faults.with_signal(recording, stream, change(recording.signals[stream].copy()).astype(np.float32))


def retimed(recording, change):
    return replace(recording, times_s=change(recording.times_s.astype(np.float64)))


def jittered(recording, seed=0):
    random = np.random.default_rng(seed)
    return retimed(recording, lambda t: t + random.uniform(0, 0.004, len(t)))


def unnamed(folder):
    edit_json(
        folder / "meta/info.json", lambda info: [info["features"][name].update(names=None) for name in (STATE, ACTION)]
    )
    return folder


def test_healthy_recordings_pass_and_say_what_was_not_checked(gate, healthy):
    result = gate(healthy)

    assert flagged(result) == {}
    assert result.findings == []
    assert {"timing", "camera_sync", "joint_limits"} <= result.episodes[0].not_checked.keys()
    assert "computed from frame numbers" in result.episodes[0].not_checked["timing"]


SIGNAL_FAULTS = {
    "pause": (lambda r: faults.pause(r, 2.5, 3), "review", "long_pause", 2.5),
    "idle start": (lambda r: faults.pause(r, 0, 4), "review", "idle_start", 0),
    "idle end": (lambda r: faults.pause(r, 99, 4), "review", "idle_end", None),
    "small spike": (lambda r: faults.spike(r, 2, 0.25), "review", "spike", 2),
    "large spike": (lambda r: faults.spike(r, 2, -3), "reject", "spike", 2),
    "spike in an action": (lambda r: faults.spike(r, 4, 0.3, stream=ACTION, channel=2), "review", "spike", 4),
    "spike in a gripper": (lambda r: faults.spike(r, 1, 9, stream=ACTION, channel=4), "reject", "spike", 1),
    "nan": (lambda r: faults.spike(r, 1, math.nan), "reject", "non_finite", 1),
    "infinity": (lambda r: faults.spike(r, 1, math.inf, stream=ACTION), "reject", "non_finite", 1),
    "gap": (lambda r: faults.drop_frames(r, 2, 0.15), "review", "time_gap", 1.95),
    "long gap": (lambda r: faults.drop_frames(r, 2, 0.6), "reject", "time_gap", 1.95),
    "reversal": (lambda r: retimed(r, lambda t: np.where(t > 3, t - 0.2, t)), "reject", "time_reversal", 2.85),
    "other rate": (lambda r: retimed(r, lambda t: t * 1.5), "review", "wrong_rate", None),
    "blank task": (lambda r: replace(r, task=" | "), "review", "blank_task", None),
}


@pytest.mark.parametrize("fault", SIGNAL_FAULTS)
@pytest.mark.parametrize("unit", [1, 57.3])
def test_a_fault_in_the_signals_is_found_where_it_was_planted_in_any_unit(fault, unit, gate, blind):
    plant, verdict, check, at_s = SIGNAL_FAULTS[fault]
    recordings = [plant(r) if n == BAD else r for n, r in enumerate(blind)]
    result = gate([mapped(mapped(r, STATE, lambda v: v * unit), ACTION, lambda v: v * unit) for r in recordings])

    assert flagged(result) == {BAD: (verdict, [check])}
    assert result.episodes[BAD].findings[0].evidence
    assert at_s is None or result.episodes[BAD].findings[0].start_s == pytest.approx(at_s, abs=0.3)


def test_a_slipped_encoder_is_a_jump(gate, blind):
    result = gate(blind, lambda r: faults.jump(r, 3, 0.4))

    assert flagged(result).keys() == {BAD}
    assert only(result.episodes[BAD], "jump").evidence["size"] == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize("episodes", [1, 8])
def test_a_robot_that_never_moves_is_rejected_even_alone(episodes, gate, blind):
    noise = np.random.default_rng(0).normal(0, 5e-4, blind[0].signals[STATE].shape)
    still = mapped(mapped(blind[0], STATE, lambda v: v[:1] + noise), ACTION, lambda v: v * 0 + v[:1])
    result = gate([still, *blind[1:episodes]])

    assert flagged(result) == {0: ("reject", ["no_motion"])}


def test_a_spike_is_found_in_a_lone_episode_whose_outliers_are_not_checked(gate, blind):
    [episode] = gate([faults.spike(blind[0], 2, 1)]).episodes

    assert checks(episode) == ["spike"]
    assert "outliers" in episode.not_checked


@pytest.mark.parametrize("episodes", [1, 8])
def test_an_unnamed_gripper_that_opens_in_one_step_is_no_spike(episodes, blind, tmp_path):
    result = regrasp.check(unnamed(write_dataset(tmp_path, blind[:episodes])), workers=1)

    assert set(blind[0].signals[ACTION][:, 4]) == {0, 1}
    assert flagged(result) == {}
    assert result.findings == []


def rotations(recording, crosses):
    """A pose whose every form leaps as the angle passes half a turn."""
    angle = recording.signals[STATE][:, 0].astype(np.float64) * 0.3 + np.pi - (0 if crosses else 0.3)
    wrapped = (angle + np.pi) % (2 * np.pi) - np.pi
    quaternion = np.outer(np.sin(wrapped / 2), [0.6, 0.8, 0, 0]) + np.outer(np.cos(wrapped / 2), [0, 0, 0, 1])
    forms = [
        wrapped,
        np.degrees(wrapped),
        np.degrees(angle - np.pi) % 360,
        quaternion,
        np.column_stack([angle * 0 + 0.2, angle * 0.01 + 0.1, wrapped]),  # Part of a position, then a roll.
        np.outer(wrapped, [0.6, 0, 0.8]),
    ]
    return faults.with_signal(recording, "observation.pose", np.column_stack(forms).astype(np.float32))


def test_an_angle_that_wraps_or_a_rotation_that_flips_is_no_spike(gate, blind):
    recordings = [rotations(recording, crosses=n == BAD) for n, recording in enumerate(blind)]

    assert np.abs(np.diff(recordings[BAD].signals["observation.pose"][:, 0])).max() > 6
    assert flagged(gate(recordings)) == {}


def test_limits_declared_in_the_dataset_or_in_the_file_are_enforced(blind, tmp_path):
    recordings = [mapped(r, ACTION, lambda v: v * [1, 1, 1, 1, 1.2]) if n == BAD else r for n, r in enumerate(blind)]
    folder = write_dataset(tmp_path / "set", recordings)
    (tmp_path / "limits.toml").write_text("[ranges]\naction.gripper = [0, 1]\n")

    assert flagged(regrasp.check(folder, workers=1)) == {}
    by_file = regrasp.check(folder, limits=tmp_path / "limits.toml", workers=1)
    edit_json(
        folder / "meta/info.json", lambda info: info["features"][ACTION].update(min=[-3] * 4 + [0], max=[3] * 4 + [1])
    )
    for result in (by_file, regrasp.check(folder, workers=1)):
        assert flagged(result) == {BAD: ("reject", ["out_of_range"])}
        assert result.episodes[BAD].findings[0].evidence["value"] == pytest.approx(1.2)
        assert "joint_limits" not in result.episodes[0].not_checked


def test_outliers_are_judged_among_their_own_task(gate, blind):
    long = [replace(record(seed, seconds=20, cameras=()), task="Slowly") for seed in range(20, 26)]

    assert flagged(gate([*blind, *long])) == {}


def test_an_episode_far_longer_than_its_peers_is_an_outlier_but_a_slower_one_is_a_style(gate, blind):
    result = gate([*blind, record(30, seconds=9, cameras=()), record(31, seconds=20, cameras=())])

    assert flagged(result) == {9: ("review", ["unusual_duration"])}


def test_a_quarter_of_bad_episodes_does_not_move_the_reference(gate, blind):
    noise = np.random.default_rng(0).normal(0, 0.06, (200, 5)) * [0, 0, 1, 0, 0]
    result = gate([mapped(r, STATE, lambda v: v + noise[: len(v)]) if n in (1, 5) else r for n, r in enumerate(blind)])

    assert flagged(result).keys() == {1, 5}
    assert only(result.episodes[1], "unusual_noise").evidence["channel"] == 2


def test_an_uneven_clock_is_one_finding_and_a_real_gap_still_stands_out(gate, blind):
    uneven = [jittered(faults.drop_frames(r, 1 + n / 4, 0.05), n) for n, r in enumerate(blind)]
    result = gate(uneven, lambda r: faults.drop_frames(r, 4, 0.4))

    assert checks(result) == ["uneven_clock"]
    assert flagged(result) == {BAD: ("review", ["time_gap"])}
    assert "timing" not in result.episodes[0].not_checked


def test_unix_time_stored_as_float32_is_named(gate, blind):
    result = gate([replace(r, times_s=r.times_s + np.float32(1.7e9)) for r in blind])

    assert "stored as float32" in only(result, "unusable_timestamps").message
    assert flagged(result) == {}


@pytest.mark.parametrize(("skew_s", "expected"), [(0.008, {}), (0.015, {BAD: ("review", ["camera_skew"])})])
def test_cameras_with_their_own_times_must_agree_to_10_ms(skew_s, expected, gate, healthy):
    def stamped(recording, wrist_s):
        front = 1.7e9 + np.arange(len(recording.times_s)) / 20 + np.sin(recording.times_s) * 0.002
        return replace(
            recording, signals={**recording.signals, "timestamp.front": front, "timestamp.wrist": front + wrist_s}
        )

    result = gate([stamped(r, skew_s if n == BAD else 0.001) for n, r in enumerate(healthy[:5])])

    assert flagged(result) == expected
    assert "camera_sync" not in result.episodes[0].not_checked


def shortened(recording, frames):
    return faults.with_camera(recording, FRONT, recording.cameras[FRONT][:frames])


VIDEO_FAULTS = {
    "one frame short": (lambda r: shortened(r, -1), "review", "video_length"),
    "5 frames of many": (lambda r: shortened(r, 5), "reject", "video_length"),
    "briefly black": (lambda r: faults.black_out_camera(r, FRONT, 1, 0.2), "review", "black_video"),
    "all black": (lambda r: faults.black_out_camera(r, FRONT, 0, 99), "reject", "black_video"),
    "all green": (
        lambda r: faults.with_camera(r, FRONT, r.cameras[FRONT] * 0 + np.uint8([0, 135, 0])),
        "reject",
        "blank_video",
    ),
    "frozen a while": (lambda r: faults.freeze_camera(r, FRONT, 1.8, 0.9), "review", "frozen_video"),
    "all frozen": (lambda r: faults.freeze_camera(r, FRONT, 0, 99), "reject", "frozen_video"),
}


@pytest.mark.parametrize("fault", VIDEO_FAULTS)
def test_a_fault_in_one_camera_is_found_there(fault, gate, healthy):
    plant, verdict, check = VIDEO_FAULTS[fault]
    result = gate(healthy[:6], plant)

    assert flagged(result) == {BAD: (verdict, [check])}
    assert result.episodes[BAD].findings[0].stream == FRONT


def test_a_still_picture_of_a_still_robot_is_a_pause_and_not_a_frozen_camera(gate, healthy):
    assert flagged(gate(healthy[:6], lambda r: faults.pause(r, 2, 3))) == {BAD: ("review", ["long_pause"])}


def test_without_decoding_pictures_are_not_checked_and_never_passed_silently(gate, healthy):
    result = gate(healthy[:4], lambda r: faults.black_out_camera(r, FRONT, 0, 99), video=False)

    assert flagged(result) == {}
    assert result.episodes[BAD].not_checked["video"] == "decoding was switched off"


def test_too_short_an_episode_is_named(gate, blind):
    for frames in (1, 2, 10):
        result = gate(blind, lambda r, frames=frames: r.take(np.arange(frames)))

        assert flagged(result).keys() == {BAD}
        assert result.episodes[BAD].findings[0].check == "too_short"


def test_the_later_of_two_exact_copies_is_rejected(gate, healthy):
    result = gate([*healthy[:3], healthy[1]])

    assert flagged(result) == {3: ("reject", ["duplicate"])}
    assert result.episodes[3].findings[0].evidence["original"] == "1"


def test_one_video_under_two_cameras_is_found(gate, healthy):
    result = gate(healthy[:4], lambda r: faults.with_camera(r, WRIST, r.cameras[FRONT]))

    assert flagged(result).keys() == {BAD}
    assert only(result.episodes[BAD], "duplicate_video").stream == WRIST


def test_nan_in_every_episode_still_rejects_each(gate, blind):
    assert len(flagged(gate([faults.spike(r, 1, math.nan) for r in blind]))) == len(blind)


def test_channels_that_would_divide_by_almost_zero_are_one_finding_each(gate, blind):
    def widened(recording, number):
        extra = np.zeros((len(recording.times_s), 2))
        extra[40:45, 1] = number == BAD
        return mapped(recording, ACTION, lambda values: np.hstack([values, extra]))

    result = gate([widened(recording, n) for n, recording in enumerate(blind)])

    assert flagged(result) == {}
    assert only(result, "constant_channel").evidence["channels"].tolist() == [5]
    assert only(result, "rare_channel").evidence["channels"].tolist() == [6]


STATS_FAULTS = {
    "stale mean": (lambda stats: stats[STATE].update(mean=[9] * 5), "wrong_stats"),
    "zero deviation": (lambda stats: stats[ACTION].update(std=[0] * 5), "degenerate_stats"),
    "nan": (lambda stats: stats[ACTION].update(max=[math.nan] * 5), "degenerate_stats"),
    "wrong width": (lambda stats: stats[ACTION].update(min=[0]), "degenerate_stats"),
    "flat image": (lambda stats: stats[FRONT].update(std=[[[0]]] * 3), "degenerate_stats"),
    "no camera": (lambda stats: stats.pop(FRONT), "degenerate_stats"),
}


@pytest.mark.parametrize("fault", STATS_FAULTS)
def test_wrong_or_degenerate_statistics_are_one_finding(fault, v30):
    damage, check = STATS_FAULTS[fault]
    edit_json(v30 / "meta/stats.json", damage)
    result = regrasp.check(v30, workers=1)

    assert checks(result) == [check]
    assert flagged(result) == {}

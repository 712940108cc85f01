"""Faults that only the content shows. Each test expects the planted cause, and nothing else."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import checks, flagged, only

import regrasp
from benchmarks.scene_rooms import in_room
from regrasp.align.series import running_median
from regrasp.sim import faults
from regrasp.sim.arm import pick_and_place
from regrasp.sim.arm_cameras import render
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, WRIST, record, write_dataset

BAD = 5
BOTH = (STATE, ACTION)


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6 + seed % 3, cameras=()) for seed in range(16)]


@pytest.fixture(scope="module")
def filmed():
    return [record(seed, seconds=6 + seed % 3, cameras=["front"]) for seed in range(16)]


@pytest.fixture
def gate(tmp_path):
    def run(recordings, plant=None, bad=(BAD,), **options):
        planted = [plant(r) if plant and n in bad else r for n, r in enumerate(recordings)]
        return regrasp.check(write_dataset(tmp_path / "set", planted), workers=1, **options)

    return run


def with_velocity_actions(recording):
    commands = recording.signals[ACTION].copy()
    commands[:, :4] = np.diff(commands[:, :4], axis=0, append=commands[-1:, :4]) * recording.rate_hz
    return faults.with_signal(recording, ACTION, commands)


def late_actions(recording, lag_s):
    return faults.with_signal(
        recording, ACTION, faults.delayed(recording.signals[ACTION], round(lag_s * recording.rate_hz))
    )


def backwards(recording):
    return faults.with_signal(recording, ACTION, recording.signals[ACTION][::-1].copy())


# One episode in which a joint and its command are both shifted may be another pose, so it gets no cause.
JOINT_FAULTS = {
    "state offset": (lambda r: faults.recalibrate(r, 1, offset=0.15), "joint_offset"),
    "both offset": (lambda r: faults.recalibrate(r, 2, offset=0.8, streams=BOTH), "unusual_values"),
    "state reversed": (lambda r: faults.recalibrate(r, 0, gain=-1), "joint_reversed"),
    "both reversed": (lambda r: faults.recalibrate(r, 1, gain=-1, streams=BOTH), "joint_reversed"),
    "degrees": (lambda r: faults.recalibrate(r, slice(4), gain=57.3, streams=BOTH), "units_changed"),
    "radians": (lambda r: faults.recalibrate(r, slice(4), gain=1 / 57.3, streams=BOTH), "units_changed"),
    "states swapped": (lambda r: faults.swap_joints(r, 0, 2), "joints_swapped"),
    "both swapped": (lambda r: faults.swap_joints(r, 1, 3, streams=BOTH), "joints_swapped"),
    "frozen": (lambda r: faults.freeze_signal(r, 3.6, 0.6), "frozen_state"),
    "frozen to the end": (lambda r: faults.freeze_signal(r, 3.6, 99), "frozen_state"),
    "dead": (lambda r: faults.freeze_signal(r, 0, 99, channel=0), "dead_joint"),
    "dead in both": (lambda r: faults.recalibrate(r, 2, gain=0, streams=BOTH), "dead_joint"),
    "saturated": (lambda r: faults.saturate(r, 0, 0.5), "saturation"),
    "chatter": (lambda r: faults.chatter(r, 4, 1, 1, 0.1), "gripper_chatter"),
    "no response": (lambda r: faults.freeze_signal(r, 0, 99, channel=4), "gripper_unresponsive"),
    "late actions": (lambda r: late_actions(r, 0.2), "action_lag"),
    "other actions": (backwards, "foreign_actions"),
    "cut off": (lambda r: faults.excerpt(r, 0, 0.5), "cut_off"),
}


@pytest.mark.parametrize("fault", JOINT_FAULTS)
def test_a_fault_in_the_joints_is_named(fault, gate, blind):
    plant, check = JOINT_FAULTS[fault]
    result = gate(blind[:10], plant)

    assert {number: set(found) for number, (_, found) in flagged(result).items()} == {BAD: {check}}


@pytest.mark.parametrize(("rate_hz", "velocities", "unit"), [(10, True, 1), (100, False, 651.9), (50, True, 57.3)])
def test_a_quarter_of_bad_episodes_is_found_at_any_rate_in_any_unit_and_for_velocities(rate_hz, velocities, unit, gate):
    recordings = [record(seed, seconds=8, rate_hz=rate_hz, cameras=()) for seed in range(12)]
    recordings = [
        faults.recalibrate(with_velocity_actions(r) if velocities else r, slice(4), gain=unit, streams=BOTH)
        for r in recordings
    ]
    recordings[2] = late_actions(recordings[2], 0.3)
    recordings[6] = faults.freeze_signal(recordings[6], 4.2, 1)
    recordings[9] = faults.recalibrate(recordings[9], 0, gain=-1)

    result = gate(recordings)

    assert {n: found for n, (_, found) in flagged(result).items()} == {
        2: ["action_lag"],
        6: ["frozen_state"],
        9: ["joint_reversed"],
    }
    late = only(result.episodes[2], "action_lag").evidence
    assert late["usual_ms"] - late["lag_ms"] == pytest.approx(300, abs=20)
    assert re.search("leads the actions by .*, it trails by", only(result.episodes[2], "action_lag").message)


@pytest.mark.parametrize("fault", ["frozen", "dead", "chatter", "no response"])
def test_a_lone_episode_still_has_its_sensors_checked(fault, gate, blind):
    plant, check = JOINT_FAULTS[fault]
    [episode] = gate([plant(blind[BAD])]).episodes

    assert checks(episode) == [check]
    assert {"calibration", "cut_off"} <= episode.not_checked.keys()


@pytest.mark.parametrize("first", [5, 8, 11])
def test_a_recalibration_is_named_with_its_first_episode_beside_the_log(first, gate, filmed):
    def recalibrated(recording):
        return faults.recalibrate(
            faults.recalibrate(recording, 1, offset=math.pi / 2, streams=BOTH), 2, gain=-1, streams=BOTH
        )

    logged = [replace(r, attributes={"calibration": "a", "session": f"s{n >= first}"}) for n, r in enumerate(filmed)]
    result = gate(logged, recalibrated, bad=range(first, 16))

    for check, joint in (("joint_offset", "shoulder_lift"), ("joint_reversed", "elbow_flex")):
        finding = only(result, check)
        assert joint in finding.message and "no new calibration is logged" in finding.message
        assert finding.evidence["first_episode"] == first
        assert finding.evidence["logged"] == {"calibration": None, "session": first}
    assert len(flagged(result)) == min(first, 16 - first)


def turned(recording, seed, angle):
    """The arm, the block and the plate, turned about the base in front of the camera."""
    random = np.random.default_rng(seed)
    random.uniform()  # `record` draws the length first.
    motion = pick_and_place(len(recording.times_s), recording.rate_hz, random)
    turn = Rotation.from_euler("z", angle).apply
    moments = zip(motion.joints + np.eye(5)[0] * angle, turn(motion.block), strict=True)
    pictures = np.stack([render("front", *moment, turn(motion.plate), (96, 64)) for moment in moments])
    return faults.with_camera(faults.recalibrate(recording, 0, offset=angle, streams=BOTH), FRONT, pictures)


@pytest.mark.parametrize("numbers", [range(5, 6), range(6, 10), range(8, 16)], ids=str)
@pytest.mark.parametrize("angle", [0.6, -1.2])
@pytest.mark.parametrize("story", ["turned", "unseen", "recalibrated"])
def test_only_the_pictures_tell_an_offset_from_a_turned_station(story, angle, numbers, gate, blind, filmed):
    def changed(recording, seed):
        shifted = faults.recalibrate(recording, 0, offset=angle, streams=BOTH)
        return turned(recording, seed, angle) if story == "turned" else shifted

    recordings = blind if story == "unseen" else filmed
    result = gate([changed(r, n) if n in numbers else r for n, r in enumerate(recordings)])

    offset = [n for n, episode in enumerate(result.episodes) if "joint_offset" in checks(episode)]
    assert offset == ([*numbers] if story == "recalibrated" else [])
    if len(numbers) > 1:
        lasting = only(result, "joint_offset" if offset else "unusual_values")
        assert lasting.evidence["first_episode"] == numbers[0]


def test_a_pose_that_drifts_away_and_is_then_put_back_is_no_recalibration(gate, blind):
    drift = [0, 0, 0, 0, 0, 0.1, 0.2, 0.3, 0.36, 0.38, 0.4, 0.4, 0, 0, 0, 0]

    result = gate([faults.recalibrate(r, 1, offset=drift[n], streams=BOTH) for n, r in enumerate(blind)])

    assert not any("joint_offset" in checks(own) for own in (result, *result.episodes))


def test_a_task_done_in_mirror_image_is_no_reversed_joint(gate, blind):
    assert "joint_reversed" not in checks(
        gate(blind, lambda r: faults.recalibrate(r, 0, gain=-1, streams=BOTH)).episodes[BAD]
    )


@pytest.mark.parametrize("failure", [{"success": False}, {"episode_success": "failure"}])
def test_a_failure_that_stops_early_is_no_recording_fault(failure, gate, blind):
    result = gate(blind[:10], lambda r: replace(faults.excerpt(r, 0, 0.4), attributes=failure))

    assert flagged(result) == {}
    assert "cut_off" in result.episodes[BAD].not_checked


@pytest.mark.parametrize("noise", [0, 0.0005])
def test_a_trimmed_copy_is_found_and_placed_in_its_original(noise, gate, blind):
    copy = faults.excerpt(blind[2], 0.2, 0.9)
    states = copy.signals[STATE] + np.random.default_rng(0).normal(0, noise, copy.signals[STATE].shape)
    result = gate([*blind, faults.with_signal(copy, STATE, states.astype(np.float32))])

    assert flagged(result) == {16: ("review", ["near_duplicate"])}
    assert only(result.episodes[16], "near_duplicate").evidence["original_id"] == result.episodes[2].id


def test_a_copy_at_half_the_rate_in_another_dataset_is_found(blind, tmp_path):
    write_dataset(tmp_path / "a", blind[:4])
    write_dataset(tmp_path / "b", [replace(r.take(np.arange(1, len(r.times_s), 2)), rate_hz=10) for r in blind[3:6]])

    result = regrasp.check(tmp_path, workers=1)

    assert [(e.label, only(e, "near_duplicate").evidence["original"]) for e in result.flagged()] == [("b:0", "a:3")]


def test_a_copy_of_a_video_without_joints_is_found(gate, healthy):
    films = [replace(r, signals={}, cameras={WRIST: r.cameras[WRIST]}) for r in healthy[:3]]

    assert flagged(gate([*films, faults.excerpt(films[1], 0.11, 0.95)])) == {3: ("review", ["near_duplicate"])}


def edited(camera, change):
    return lambda r: faults.with_camera(r, camera, np.ascontiguousarray(change(r.cameras[camera])))


CAMERA_FAULTS = {
    "late": (lambda r: faults.delay_camera(r, FRONT, 0.15), "camera_lag", FRONT),
    "early": (lambda r: faults.delay_camera(r, WRIST, -0.1), "camera_lag", WRIST),
    "foreign": (edited(WRIST, lambda pictures: pictures[::-1]), "foreign_video", WRIST),
    "moved": (lambda r: faults.move_camera(r, FRONT, 0.05, -0.03), "camera_moved", FRONT),
    "turned": (lambda r: faults.move_camera(r, FRONT, 0, 0, 9), "camera_moved", FRONT),
    "swapped": (lambda r: faults.swap_cameras(r, FRONT, WRIST), "cameras_swapped", FRONT),
    "stalled": (lambda r: faults.freeze_camera(r, WRIST, 2.1, 0.4), "frozen_video", WRIST),
    "blurred": (lambda r: faults.defocus(r, FRONT, 0.015), "lost_focus", FRONT),
    "dark": (lambda r: faults.expose(r, FRONT, 0.4), "exposure", FRONT),
    "burnt out": (lambda r: faults.expose(r, WRIST, 2.5), "exposure", WRIST),
    "covered": (lambda r: faults.cover_lens(r, WRIST, 1), "covered_lens", WRIST),
    "half covered": (lambda r: faults.cover_lens(r, FRONT, 0.5), "covered_lens", FRONT),
    "blue first": (edited(WRIST, lambda pictures: pictures[..., ::-1]), "swapped_colours", WRIST),
    "upside down": (edited(FRONT, lambda pictures: pictures[:, ::-1, ::-1]), "flipped_video", FRONT),
    "mirrored": (edited(WRIST, lambda pictures: pictures[:, :, ::-1]), "flipped_video", WRIST),
}


@pytest.mark.parametrize("fault", CAMERA_FAULTS)
def test_a_fault_in_a_camera_is_named(fault, gate, healthy):
    plant, check, camera = CAMERA_FAULTS[fault]
    result = gate(healthy, plant)

    assert {number: found for number, (_, found) in flagged(result).items()} == {BAD: [check]}
    assert result.episodes[BAD].findings[0].stream == camera


def test_lags_are_measured_for_the_dataset_and_each_episode_and_mounts_are_told_by_content(gate, healthy):
    misnamed = [faults.swap_cameras(faults.delay_camera(r, WRIST, 0.15), FRONT, WRIST) for r in healthy]
    result = gate(misnamed)

    figures = result.to_json()["datasets"][0]["figures"]
    assert figures["mounts"] == {FRONT: "riding", WRIST: "fixed"}
    assert figures["camera_lag"][FRONT]["lag_ms"] == pytest.approx(150, abs=10)
    assert figures["between_cameras"][0]["low_ms"] < -140 < figures["between_cameras"][0]["high_ms"] + 20
    assert result.episodes[0].figures["camera_lag"][WRIST]["lag_ms"] == pytest.approx(0, abs=20)
    assert only(result, "camera_lag").stream == FRONT
    assert flagged(result) == {}


def test_a_camera_that_does_not_see_the_arm_cannot_tell(gate, healthy):
    def elsewhere(recording, seed):
        scene = recording.cameras[FRONT][:1].astype(int)
        noise = np.random.default_rng(seed).integers(-20, 20, recording.cameras[FRONT].shape)
        return faults.with_camera(recording, FRONT, (scene + noise).clip(0, 255).astype(np.uint8))

    result = gate([elsewhere(recording, seed) for seed, recording in enumerate(healthy)])

    assert flagged(result) == {}
    assert result.episodes[0].not_checked["camera_lag"].startswith("cannot tell")
    assert list(result.datasets[0].figures["camera_lag"]) == [WRIST]


def test_a_moved_camera_is_named_with_its_size_and_first_episode_and_a_second_set_up_passes(gate, healthy):
    result = gate(healthy, lambda r: faults.move_camera(r, FRONT, 0.0625, 0), bad=(5, 6, 7))

    moved = only(result, "camera_moved")
    assert moved.evidence["first_episode"] == 5
    assert moved.evidence["right"] == pytest.approx(0.0625, abs=0.01)
    assert flagged(result) == {}


def test_cameras_swapped_halfway_are_named_with_the_first_episode(gate, healthy):
    result = gate(healthy, lambda r: faults.swap_cameras(r, FRONT, WRIST), bad=range(4, 8))

    assert only(result, "cameras_swapped").evidence["first_episode"] == 4
    assert flagged(result).keys() == {4, 5, 6, 7}


@pytest.mark.parametrize(
    ("fault", "repair"), [("late", "lag"), ("blue first", "colour"), ("upside down", "orientation")]
)
def test_a_repaired_copy_no_longer_has_the_fault(fault, repair, healthy, tmp_path):
    source = write_dataset(
        tmp_path / "set", [CAMERA_FAULTS[fault][0](r) if n == BAD else r for n, r in enumerate(healthy)]
    )

    result = regrasp.convert(
        source, tmp_path / "copy", to="lerobot-v3", keep="pass", repair=f"{repair}={BAD}", workers=1
    )

    assert [bool(written.repairs) for written in result.written] == [n == BAD for n in range(8)]
    again = regrasp.check(tmp_path / "copy", workers=1)
    assert (flagged(again), checks(again)) == ({}, [])


def test_a_lag_of_the_whole_dataset_is_repaired_in_every_episode(healthy, tmp_path):
    source = write_dataset(tmp_path / "set", [faults.delay_camera(r, FRONT, 0.1) for r in healthy])

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", repair="lag", workers=1)

    again = regrasp.check(tmp_path / "copy", workers=1)
    assert checks(again) == []
    assert again.datasets[0].figures["camera_lag"][FRONT]["lag_ms"] == pytest.approx(0, abs=15)


@pytest.mark.parametrize("width", [5, 9])
@pytest.mark.parametrize("length", [2, 3, 40])
def test_the_running_median_is_numpys(width, length):
    values = np.random.default_rng(0).normal(size=(length, 3))
    padded = np.pad(values, ((width // 2, width // 2), (0, 0)), mode="reflect")

    expected = np.median(np.lib.stride_tricks.sliding_window_view(padded, width, axis=0), axis=-1)
    np.testing.assert_array_equal(running_median(values, width), expected)


@pytest.mark.parametrize("rooms", [(1, 2), (3, 4), (5, 6)])
def test_a_few_episodes_from_other_rooms_are_no_fault(rooms, gate):
    places = [0] * 9 + [rooms[0]] * 3 + [rooms[1]] * 2
    recordings = [in_room(record(seed, cameras=["front"]), place, place) for seed, place in enumerate(places)]

    assert flagged(gate(recordings)) == {}

"""Conversions between conventions, and resampling, against values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from regrasp.align import conventions, units
from regrasp.align.grid import to_rate
from regrasp.align.interpolate import interpolated
from regrasp.align.units import in_si
from regrasp.model.convention import ROTATION_CHANNELS
from regrasp.model.episode import Episode, Manifest
from regrasp.model.errors import ConventionError, UnwritableEpisodeError
from regrasp.model.stream import Camera, Clock, Role, Signal, StreamSpec, steady_times_ns

HALF = math.sqrt(0.5)
QUARTER_TURN = {
    "quat_xyzw": [0, 0, HALF, HALF],
    "quat_wxyz": [HALF, 0, 0, HALF],
    "euler_xyz": [0, 0, math.pi / 2],
    "rotvec": [0, 0, math.pi / 2],
    "rot6d": [0, 1, 0, -1, 0, 0],
    "matrix": [0, -1, 0, 1, 0, 0, 0, 0, 1],
}


def signal(values, role=Role.STATE, times_s=None, name="s", **declared):
    values = np.asarray(values, np.float64).reshape(len(values), -1)
    times_ns = (
        steady_times_ns(len(values), 10) if times_s is None else np.rint(np.array(times_s) * 1e9).astype(np.int64)
    )
    return Signal(StreamSpec(name, role, "float64", values.shape[1:], **declared), times_ns, Clock.HOST, values)


def pose(values, form="quat_xyzw", role=Role.STATE, **more):
    """x, y, z, a rotation, and a gripper."""
    width = len(ROTATION_CHANNELS[form])
    convention = {"space": "end_effector", "mode": "absolute", "rotation": form, "position_at": [0], "rotation_at": [3]}
    convention |= {"grippers": [{"channel": 3 + width, "closed": 0, "open": 80}], **more}
    return signal(
        values, role, convention=convention, units=("m",) * 3 + ("rad" if width == 3 else None,) * width + ("mm",)
    )


def random_poses(seed, role=Role.STATE):
    random = np.random.default_rng(seed)
    return pose(
        np.hstack([random.normal(size=(50, 3)), Rotation.random(50, random).as_quat(), random.random((50, 1))]),
        role=role,
    )


def assert_same_poses(one, other):
    np.testing.assert_allclose(one.values[:, [0, 1, 2, 7]], other.values[:, [0, 1, 2, 7]], atol=1e-9)
    np.testing.assert_allclose(np.abs(np.sum(one.values[:, 3:7] * other.values[:, 3:7], axis=1)), 1, atol=1e-9)
    assert one.spec.convention == other.spec.convention and one.spec.channel_units == other.spec.channel_units


@pytest.mark.parametrize("form", QUARTER_TURN)
def test_each_form_of_a_rotation_has_its_known_value_and_comes_back(form):
    turned = conventions.with_rotation(pose([[1, 2, 3, *QUARTER_TURN["quat_xyzw"], 40]]), form)

    np.testing.assert_allclose(turned.values, [[1, 2, 3, *QUARTER_TURN[form], 40]], atol=1e-12)
    assert turned.spec.convention["grippers"][0]["channel"] == turned.spec.width - 1
    assert_same_poses(
        conventions.with_rotation(conventions.with_rotation(random_poses(0), form), "quat_xyzw"), random_poses(0)
    )


@pytest.mark.parametrize("mode", ["delta", "velocity"])
def test_poses_go_to_steps_and_back(mode):
    state, action = random_poses(1), random_poses(2, Role.ACTION)

    stepped = conventions.with_mode(action, [state], mode, 10)

    np.testing.assert_allclose(
        stepped.values[:, :3], (action.values - state.values)[:, :3] * (10 if mode == "velocity" else 1)
    )
    turn = Rotation.from_quat(action.values[:, 3:7]) * Rotation.from_quat(state.values[:, 3:7]).inv()
    assert mode == "delta" or np.allclose(stepped.values[:, 3:6], turn.as_rotvec() * 10)
    assert_same_poses(
        conventions.with_rotation(conventions.with_mode(stepped, [state], "absolute", 10), "quat_xyzw"), action
    )


def test_joint_deltas_go_by_name_and_unit_and_leave_the_gripper():
    joints = {"space": "joint", "mode": "absolute"}
    state = signal([[9, math.pi, 1]], channels=("gripper", "b", "a"), unit="rad", convention=joints)
    action = signal([[60, 190, 5]], Role.ACTION, channels=("a", "b", "gripper"), unit="deg", convention=joints)

    delta = conventions.with_mode(action, [state], "delta", 10)

    np.testing.assert_allclose(delta.values, [[60 - math.degrees(1), 10, 5]])
    np.testing.assert_allclose(conventions.with_mode(delta, [state], "absolute", 10).values, action.values)


def test_another_stream_does_not_stand_in_for_a_state_with_other_joints():
    def joints(name, role, *channels):
        made = signal([[1, 2]], role, channels=channels, convention={"space": "joint", "mode": "absolute"})
        return replace(made, spec=replace(made.spec, name=name))

    action, other = joints("action", Role.ACTION, "q1", "q2"), joints("servos", Role.STATE, "q1", "q2")

    assert not conventions.with_mode(action, [other], "delta", 10).values.any()
    with pytest.raises(ConventionError, match="state that holds the same joints"):
        conventions.with_mode(action, [other, joints("observation.state", Role.STATE, "q0", "q1")], "delta", 10)


def test_units_are_per_channel_so_that_radians_spare_the_gripper():
    recorded = signal([[180, 25, 100]], units=("degrees", "mm", "percent"), ranges={0: (-90, 90), 2: (0, 100)})

    si = units.to_si(recorded)

    np.testing.assert_allclose(si.values, [[math.pi, 0.025, 100]])
    assert (si.spec.units, si.spec.ranges) == (("rad", "m", "percent"), {0: (-math.pi / 2, math.pi / 2), 2: (0, 100)})
    np.testing.assert_allclose(units.with_units(si, recorded.spec.units).values, recorded.values)


def test_units_may_be_spelled_out():
    spelled = ("DEG", "°/s", "Radians", "centimetres", "ms")

    assert [in_si(unit)[0] for unit in spelled] == ["rad", "rad/s", "rad", "m", "ms"]


def test_a_grippers_sense_is_turned_and_comes_back():
    recorded = pose([[0, 0, 0, 0, 0, 0, 1, 20]])

    turned = conventions.with_grippers(recorded, [(1, 0)])

    assert turned.values[0, 7] == 0.75
    np.testing.assert_allclose(conventions.with_grippers(turned, [(0, 80)]).values, recorded.values)


def test_the_shared_frame_moves_poses_and_only_turns_deltas():
    placed = {"to_shared": [10, 0, 0, *QUARTER_TURN["quat_xyzw"]]}
    state, action = (
        replace(p, spec=replace(p.spec, convention=p.spec.convention | placed))
        for p in (random_poses(3), random_poses(4, Role.ACTION))
    )

    moved = conventions.in_shared_frame(pose([[1, 0, 0, 0, 0, 0, 1, 5]], **placed))

    np.testing.assert_allclose(moved.values, [[10, 1, 0, *QUARTER_TURN["quat_xyzw"], 5]], atol=1e-12)
    assert_same_poses(
        conventions.in_shared_frame(conventions.with_mode(action, [state], "delta", 10)),
        conventions.with_mode(conventions.in_shared_frame(action), [conventions.in_shared_frame(state)], "delta", 10),
    )


UNDEFINED = {
    "not known whether it holds joints": lambda: conventions.with_mode(signal([[1]], Role.ACTION), [], "delta", 10),
    "state that holds the same pose": lambda: conventions.with_mode(random_poses(0), [signal([[1] * 8])], "delta", 10),
    "unit of .* is not known": lambda: conventions.with_mode(
        replace(random_poses(0), spec=replace(random_poses(0).spec, units=None)), [random_poses(1)], "delta", 10
    ),
    "transform from its frame": lambda: conventions.in_shared_frame(random_poses(0)),
    "percent, which cannot be turned into rad": lambda: units.with_units(signal([[1]], unit="percent"), ["rad"]),
}


@pytest.mark.parametrize("message", UNDEFINED)
def test_what_is_not_well_defined_is_refused_with_what_is_missing(message):
    with pytest.raises(ConventionError, match=message):
        UNDEFINED[message]()


def test_rotations_are_interpolated_along_the_short_arc():
    quarter = np.array([25_000_000])
    turning = pose([[0, 0, 0, 0, 0, 0, 1, 0], [4, 0, 0, *-np.array(QUARTER_TURN["quat_xyzw"]), 8]])
    wrapping = pose([[0, 0, 0, 3.1, 0, 0, 0], [0, 0, 0, -3.1, 0, 0, 0]], "euler_xyz")

    np.testing.assert_allclose(
        interpolated(turning, quarter).values,
        [[1, 0, 0, 0, 0, math.sin(math.pi / 16), math.cos(math.pi / 16), 2]],
        atol=1e-12,
    )
    assert interpolated(wrapping, quarter).values[0, 3] == pytest.approx(3.1 + (math.tau - 6.2) / 4)
    assert interpolated(signal([3.1, -3.1]), quarter).values.item() == pytest.approx(3.1 + (math.tau - 6.2) / 4)


def test_states_are_interpolated_commands_held_and_frames_nearest():
    joint_s, camera_s = np.arange(101) / 100, 0.105 + np.arange(9) / 10 + [0, 0.01, -0.02, 0, 0.03, 0, 0, 0, 0]
    streams = [
        signal(joint_s * 2, times_s=joint_s, name="state"),
        signal([1, 2, 3], Role.ACTION, [0, 0.33, 0.36], "action"),
        signal([7, 8], Role.LABEL, [0.5, 0.7], "flag"),
        Camera(
            StreamSpec("camera", Role.CAMERA, "image", (8, 8, 3)),
            np.rint(camera_s * 1e9).astype(np.int64),
            Clock.HOST,
            [],
        ),
    ]
    episode = Episode(Manifest("", 100, lead="state"), {stream.spec.name: stream for stream in streams})

    steady, plan = to_rate(episode, 10, ["state", "action"], None)

    np.testing.assert_allclose(steady.streams["state"].values[:, 0], 2 * (0.105 + np.arange(9) / 10))
    assert steady.streams["action"].values[:, 0].tolist() == [1, 1, 1, 3, 3, 3, 3, 3, 3]
    np.testing.assert_array_equal(steady.streams["flag"].values[:, 0], [np.nan] * 4 + [7, 7, 8, 8, 8])
    assert plan.samples["camera"].tolist() == list(range(9))
    gappy = replace(streams[3], times_ns=streams[3].times_ns[[0, 1, 2, 8]])
    with pytest.raises(UnwritableEpisodeError, match=r"camera has a gap of 0\.62 s"):
        to_rate(replace(episode, streams={**episode.streams, "camera": gappy}), 10, ["state", "action"], None)

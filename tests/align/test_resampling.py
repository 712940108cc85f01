"""Each kind of column keeps its meaning at any rate, and when uneven rows are made steady."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.transform import Rotation
from support import all_rows, column

import regrasp
from regrasp.align.grid import to_rate
from regrasp.formats.lerobot import packing
from regrasp.model.channels import role_of
from regrasp.model.episode import Episode, Manifest
from regrasp.model.stream import Camera, Clock, Records, Role, Signal, StreamSpec
from regrasp.sim.arm_dataset import ArmRecording, write_dataset

ROWS, STATE = 92, "observation.state"
ROW = np.arange(ROWS)
STEADY_S = ROW / 30
UNEVEN_S = np.cumsum(np.random.default_rng(0).choice([0.01, 0.033, 0.033, 0.033, 0.075], ROWS))
CLOCKS = {
    "a third": (STEADY_S, 10),
    "two thirds": (STEADY_S, 20),
    "far down": (STEADY_S, 7),
    "a little down": (STEADY_S, 29),
    "twice": (STEADY_S, 60),
    "up by a fraction": (STEADY_S, 50),
    "uneven": (UNEVEN_S - UNEVEN_S[0], 30),
    "uneven and down": (UNEVEN_S - UNEVEN_S[0], 12),
}
STEPS = np.random.default_rng(1).normal(0, 0.01, (ROWS, 3))
POSITIONS = np.cumsum(STEPS, axis=0) - STEPS


@pytest.fixture(params=CLOCKS)
def clock(request):
    return CLOCKS[request.param]


def episode_of(times_s, columns, **declared):
    times_ns, streams = np.rint(times_s * 1e9).astype(np.int64), {}
    for name, values in {STATE: POSITIONS, **columns}.items():
        if isinstance(values, pa.Array):
            streams[name] = Records(StreamSpec(name, Role.LABEL, "string", (1,)), times_ns, Clock.HOST, values)
        else:
            values = values.reshape(ROWS, 1) if values.ndim == 1 else values
            spec = StreamSpec(name, role_of(name), values.dtype.name, values.shape[1:])
            streams[name] = Signal(replace(spec, **declared) if name in columns else spec, times_ns, Clock.HOST, values)
    return Episode(Manifest("", 30), streams)


def resampled(clock, name, values, **declared):
    episode, _ = to_rate(episode_of(clock[0], {name: values}, **declared), clock[1], [STATE], None)
    return episode.streams[name].values


@pytest.mark.parametrize("name", ["next.success", "bumped", "observation.contact"])
def test_a_one_row_event_is_on_one_frame_near_its_time(name, clock):
    for row in ROW:
        episode, plan = to_rate(episode_of(clock[0], {name: row == ROW}), clock[1], [STATE], None)

        [frame] = np.flatnonzero(episode.streams[name].values)
        assert abs(plan.source_times_s[frame] - clock[0][row]) <= 1.5 / clock[1] + 0.075


@pytest.mark.parametrize("dtype", [bool, np.float32, np.int64])
def test_the_first_row_stays_first_and_the_last_terminal(dtype, clock):
    first, done = (resampled(clock, name, (row == ROW).astype(dtype)) for name, row in (("is_first", 0), ("done", 91)))
    discount = resampled(clock, "discount", (ROW < 91).astype(np.float32))

    assert (np.flatnonzero(first).tolist(), np.flatnonzero(done).tolist()) == ([0], [len(done) - 1])
    assert discount[:, 0].tolist() == [1] * (len(done) - 1) + [0] and done.dtype == dtype


def test_a_sparse_reward_stays_whole_and_with_its_success(clock):
    for row in ROW:
        reward = resampled(clock, "next.reward", (row == ROW) * np.float32(2.5))

        np.testing.assert_array_equal(reward, resampled(clock, "next.success", row == ROW) * 2.5)


@pytest.mark.parametrize("reward", [STEPS[:, 0], -np.ones(ROWS), np.full(ROWS, 100, np.int8), (ROW > 70) * 1.0])
def test_any_reward_keeps_its_sum(reward, clock):
    assert resampled(clock, "reward", reward).sum() == pytest.approx(reward.sum(dtype=float))


def test_a_lasting_flag_has_no_holes_and_a_brief_one_is_kept(clock):
    flags = resampled(clock, "intervention", ((ROW >= 20) & (ROW < 50)) | (ROW == 71))[:, 0]

    assert np.count_nonzero(np.diff(flags)) == 4


def test_brief_texts_and_language_events_are_kept(clock):
    said = {31: ["stop"], 32: ["left", "slowly"], 91: ["good"]}
    events = pa.array([[{"content": text} for text in said.get(row, [])] for row in ROW])
    phases = pa.array(["reach"] * 40 + ["grasp"] + ["lift"] * 51)
    notes = pa.array([{10: "slip", 47: "bump"}.get(row, "") for row in ROW])

    heard = [event["content"] for own in resampled(clock, "language_events", events).to_pylist() for event in own]

    assert heard == ["stop", "left", "slowly", "good"]
    assert resampled(clock, "phase", phases).unique().to_pylist() == ["reach", "grasp", "lift"]
    assert list(filter(None, resampled(clock, "note", notes).to_pylist())) == ["slip", "bump"]


def test_categories_among_measurements_are_never_interpolated(clock):
    categories = np.column_stack([ROW // 7 % 2 * 0.08, ROW % 3 * 2, ROW // 4 * 10, np.where(ROW % 2, -1, 1)])

    values = resampled(clock, STATE, np.column_stack([clock[0], categories]))

    for channel in range(4):
        assert set(values[:, channel + 1]) <= set(categories[:, channel])
    assert clock[1] not in (20, 50) or np.allclose(values[:, 0], np.arange(len(values)) / clock[1])


def poses(turns):
    matrices = np.tile(np.eye(4), (len(turns), 1, 1))
    matrices[:, :3, :3] = turns.as_matrix()
    return matrices.reshape(-1, 16)


def from_axes(first, second):
    np.testing.assert_allclose(np.linalg.norm([first, second], axis=2), 1, atol=1e-6)
    np.testing.assert_allclose(np.sum(first * second, axis=1), 0, atol=1e-6)
    return Rotation.from_matrix(np.stack([first, second, np.cross(first, second)], axis=2))


def from_unit_quaternions(values):
    np.testing.assert_allclose(np.linalg.norm(values, axis=1), 1, atol=1e-6)
    return Rotation.from_quat(values)


FORMS = {
    "quaternion": (lambda r: r.as_quat() * np.where(ROW % 2, -1, 1)[:, None], from_unit_quaternions),
    "6D": (lambda r: r.as_matrix().transpose(0, 2, 1)[:, :2], lambda v: from_axes(v[:, :3], v[:, 3:])),
    "6D by rows": (lambda r: r.as_matrix()[:, :, :2], lambda v: from_axes(v[:, ::2], v[:, 1::2])),
    "matrix": (lambda r: r.as_matrix(), lambda v: from_axes(v[:, ::3], v[:, 1::3])),
    "4x4": (poses, lambda v: from_axes(v[:, 0:12:4], v[:, 1:12:4])),
    "Euler": (lambda r: r.as_euler("xyz"), lambda v: Rotation.from_euler("xyz", v)),
    "degrees": (lambda r: r.as_euler("xyz", degrees=True), lambda v: Rotation.from_euler("xyz", v, degrees=True)),
    "rotation vector": (lambda r: r.as_rotvec(), Rotation.from_rotvec),
}


@pytest.mark.parametrize("axis", [(0.6, 0.1, 0.79), (0.001, 1, 0)], ids=["tilted", "through gimbal lock"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rate_hz", [20, 50])
def test_unnamed_rotations_stay_the_same_rotations(form, axis, rate_hz):
    def turns(times_s):
        return Rotation.from_rotvec(np.outer(0.1 + 2 * times_s, axis))

    spell, read = FORMS[form]

    values = resampled((STEADY_S, rate_hz), STATE, np.hstack([POSITIONS, spell(turns(STEADY_S)).reshape(ROWS, -1)]))

    assert (read(values[:, 3:]) * turns(np.arange(len(values)) / rate_hz).inv()).magnitude().max() < 0.07


@pytest.mark.parametrize(
    "declared", [{"convention": {"mode": "delta"}}, {"channels": ("delta_x", "delta_y", "delta_z", "gripper")}]
)
def test_deltas_lead_from_each_state_to_the_next_and_the_gripper_is_held(declared, clock):
    episode = episode_of(clock[0], {"action": np.column_stack([STEPS, ROW > 40])}, **declared)

    streams = to_rate(episode, clock[1], [STATE, "action"], None)[0].streams

    action = streams["action"].values
    np.testing.assert_allclose(action[:, :3].sum(axis=0), STEPS.sum(axis=0), atol=1e-12)
    np.testing.assert_allclose(action[:-1, :3], np.diff(streams[STATE].values, axis=0), atol=1e-5)
    assert set(action[:, 3]) == {0, 1}


def test_turns_are_composed_and_not_added(clock):
    def total(turns):
        product = Rotation.identity()
        for turn in turns:
            product = turn * product
        return product

    turns = Rotation.from_rotvec(20 * STEPS)
    convention = {"mode": "delta", "rotation": "quat_xyzw", "rotation_at": [0]}

    values = resampled(clock, "action", turns.as_quat(), convention=convention)

    assert (total(from_unit_quaternions(values)) * total(turns).inv()).magnitude() < 1e-9


@pytest.mark.parametrize(("frames", "is_ending_kept"), [(ROWS - 1, True), (20, False)])
def test_the_ending_outlives_a_missing_last_picture_but_not_most_of_the_video(frames, is_ending_kept):
    episode = episode_of(STEADY_S, {"next.done": ROW == 91, "next.reward": (ROW == 91) * 1.0})
    camera = Camera(StreamSpec("top", Role.CAMERA, "image", (8, 8, 3)), episode.lead.times_ns[:frames], Clock.HOST, [])

    streams = to_rate(replace(episode, streams={**episode.streams, "top": camera}), 30, [STATE], None)[0].streams

    assert streams["next.done"].values[-1] == streams["next.reward"].values.sum() == is_ending_kept


def dataset(folder, action, times_s=STEADY_S):
    signals = {STATE: POSITIONS.astype(np.float32), "action": action.astype(np.float32)}
    signals |= {"next.reward": (ROW == 31).astype(np.float32), "next.success": ROW == 31}
    return write_dataset(folder / "source", [ArmRecording(30, times_s, signals, {})])


@pytest.mark.parametrize("name", ["a third", "up by a fraction", "uneven"])
def test_a_copy_keeps_its_rewards_and_adds_up_actions_that_are_the_states_steps(name, tmp_path):
    times_s, fps = CLOCKS[name]

    result = regrasp.convert(dataset(tmp_path, STEPS, times_s), tmp_path / "copy", to="lerobot-v3", fps=fps, workers=1)

    rows = all_rows(tmp_path / "copy")
    assert column(rows, "next.reward").sum() == column(rows, "next.success").sum() == 1
    np.testing.assert_allclose(column(rows, "action").sum(axis=0), STEPS.sum(axis=0), atol=1e-6)
    assert {
        "In resampling, per-step deltas add up: action.",
        "In resampling, rewards keep their sum: next.reward.",
    } <= {*result.notes}


def test_an_export_and_the_loader_follow_the_same_rules(tmp_path):
    source, on = dataset(tmp_path, STEPS), {"store": tmp_path / "store", "workers": 1}
    regrasp.ingest(source, **on)
    regrasp.create_release("v1", fps=10, waive_review="alone", **on)

    regrasp.export("v1", tmp_path / "export", to="lerobot-v3", **on)
    frames = regrasp.load_dataset(source, fps=10, workers=1)

    for rows in (all_rows(tmp_path / "export").to_pylist(), [frames[row] for row in range(len(frames))]):
        assert sum(row["next.reward"] for row in rows) == sum(row["next.success"] for row in rows) == 1
        np.testing.assert_allclose(np.sum([row["action"] for row in rows], axis=0), STEPS.sum(axis=0), atol=1e-6)


def test_verification_notices_a_reward_that_was_not_written(tmp_path, monkeypatch):
    def without_rewards(stream, samples, spec, real=packing.written_column):
        return pa.array(np.zeros(len(samples), "f4")) if spec.name == "next.reward" else real(stream, samples, spec)

    source = dataset(tmp_path, STEPS)
    monkeypatch.setattr(packing, "written_column", without_rewards)

    with pytest.raises(regrasp.RegraspError, match=r"next\.reward differs"):
        regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", fps=10, workers=1)


def test_targets_about_zero_are_held(tmp_path):
    targets = POSITIONS + STEPS

    regrasp.convert(dataset(tmp_path, targets), tmp_path / "copy", to="lerobot-v3", fps=10, workers=1)

    np.testing.assert_allclose(column(all_rows(tmp_path / "copy"), "action")[:-1], targets[:90:3], atol=1e-7)


@pytest.mark.parametrize(("mode", "first"), [("delta", 30 * STEPS[:3].sum(axis=0)), ("velocity", 30 * STEPS[0])])
def test_an_action_that_may_be_a_delta_is_refused_until_a_rig_says(mode, first, tmp_path):
    source, rig = dataset(tmp_path, 30 * STEPS), tmp_path / "rig.toml"
    rig.write_text(f'name = "arm"\n[streams."action"]\nmode = "{mode}"')

    with pytest.raises(regrasp.RegraspError, match=r'may hold per-step deltas.*\[streams."action"\], write mode ='):
        regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", fps=10, workers=1)
    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", fps=10, rig=rig, workers=1)

    np.testing.assert_allclose(column(all_rows(tmp_path / "copy"), "action")[0], first, atol=1e-6)


def test_a_recorded_name_says_targets_and_the_rig_line_names_the_recorded_stream(tmp_path):
    source, rig = tmp_path / "episode_0.npz", tmp_path / "rig.toml"
    np.savez(source, state=POSITIONS, **{"action/arm/qpos": 30 * STEPS, "base/command": 30 * STEPS})
    convert = partial(regrasp.convert, source, tmp_path / "copy", to="lerobot-v3", source_fps=30, fps=10, workers=1)

    with pytest.raises(regrasp.RegraspError, match="base/command hovers about zero") as raised:
        convert()
    rig.write_text("\n".join(re.search(r'(name = "\w+").*(\[.*\]), write (mode = "\w+")', str(raised.value)).groups()))
    convert(rig=rig)

    rows = all_rows(tmp_path / "copy")
    np.testing.assert_allclose(column(rows, "action")[:-1], 30 * STEPS[:90:3], atol=1e-6)
    np.testing.assert_allclose(column(rows, "action.base.command")[0], 30 * STEPS[:3].sum(axis=0), atol=1e-6)

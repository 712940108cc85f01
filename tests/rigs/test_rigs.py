"""Rigs, and pooling with them."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from recorders import (
    PERIOD_NS,
    START_NS,
    STEPS,
    aloha,
    bags,
    frames,
    joint_state,
    robomimic,
    robot_messages,
    state,
    write_mcap,
)
from support import (
    all_rows,
    checks,
    column,
    episode_rows,
    frames_as_lerobot_finds_them,
    number_shown,
    open_one,
    read_json,
    run_cli,
)

import regrasp
from regrasp.rigs.schema import parse_rig, starter_texts
from regrasp.sim.arm_dataset import FRONT, ArmRecording, write_dataset
from regrasp.sources.reading import Reading
from regrasp.video.decode import pictures
from regrasp.workflows.rebuild import rebuild_episodes
from regrasp.workflows.rigs import add_rig, draft_rig

RIG = """
name = "cell"
robot = "arm"
controller = "joint_position"
task = "stack"
joints = [
  { name = "elbow", unit = "deg", min = -1, max = 0.6 },
  { name = "shoulder", unit = "deg" },
  { name = "grip", aliases = "gripper", closed = 0, open = 2 },
]
[streams.action]
from = "arm/command"
[cameras.top]
from = "/top/image_raw"
[[calibrations]]
id = "old"
date = 2025-01-01
[[calibrations]]
id = "new"
date = 2025-06-15T15:07:00Z
"""
URDF = """<robot name="my arm">
<joint name="fixed" type="fixed"/>
<joint name="lift" type="prismatic"><limit lower="0" upper="0.5"/></joint>
<joint name="wheel" type="continuous"><limit effort="1"/></joint>
<joint name="twin" type="revolute"><mimic joint="lift"/></joint>
<transmission><joint name="lift"/></transmission>
</robot>"""


@pytest.fixture
def rig(tmp_path):
    def write(text=RIG, name="rig.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return bags(tmp_path_factory.mktemp("bags"), "mcap")


def mapped(source, rig):
    return Reading.parse(rig, None, None).apply([open_one(source)])[0].episodes[0].load()


def convert(sources, tmp_path, **options):
    result = regrasp.convert(
        sources, tmp_path / "copy", **{"to": "lerobot-v3", "workers": 1, "overwrite": True, **options}
    )
    return result, all_rows(tmp_path / "copy"), read_json(tmp_path / "copy/meta/info.json")


def test_the_gate_uses_a_rigs_limits_and_ids_stay_those_of_the_recording(source, rig):
    plain, rigged = (regrasp.check(source, rig=given, workers=1).episodes for given in (None, rig()))

    assert [episode.id for episode in rigged] == [episode.id for episode in plain]
    assert "out_of_range" not in checks(rigged[0]) + checks(plain[1])
    assert {f.message.split()[0] for f in rigged[1].findings if f.check == "out_of_range"} == {"elbow"}


def test_a_copy_takes_the_rigs_order_names_and_conventions_and_states_them(source, rig, tmp_path):
    _, rows, info = convert(source, tmp_path, rig=rig(), units="si", gripper="closed-high", actions="delta")

    recorded = state(0).astype(np.float64)
    expected = np.column_stack([np.radians(recorded[:, [1, 0]]), 1 - recorded[:, 2] / 2])
    np.testing.assert_allclose(column(rows, "observation.state")[:STEPS], expected)
    np.testing.assert_allclose(column(rows, "action")[:STEPS, :2], np.radians(0.5), atol=1e-6)
    assert (info["robot_type"], info["features"]["action"]["names"]) == ("arm", ["elbow", "shoulder", "grip"])
    action = open_one(tmp_path / "copy").streams["action"]
    assert (action.convention["mode"], action.units) == ("delta", ("rad", "rad", None))


def test_latency_moves_a_camera_against_the_joints_and_fixes_turn_its_pictures(rig, tmp_path):
    source = aloha(tmp_path / "source", episodes=[0])
    with h5py.File(source / "episode_0.hdf5", "a") as file:
        file["observations/images/top"][:] = frames(0)[:, :, ::-1] * [1, 1, 0]
    text = 'name = "a"\nrate_hz = 20\n[cameras.top]\nlatency_ms = 100\nfix = ["flip_horizontal", "swap_red_blue"]'

    _, rows, _ = convert(source, tmp_path, rig=rig(text))

    shown = frames_as_lerobot_finds_them(tmp_path / "copy", "observation.images.top")
    assert list(map(number_shown, shown)) == list(range(2, STEPS))
    np.testing.assert_array_equal(column(rows, "observation.state"), state(0)[:-2])
    assert np.mean(shown, axis=(0, 1, 2)).argmin() == 0


def test_two_topics_keep_their_rates_until_they_are_joined_on_the_way_out(rig, tmp_path):
    times = START_NS + np.arange(41) * PERIOD_NS // 2
    messages = [("/left", t, joint_state(t, [n], ["a"])) for n, t in enumerate(times)]
    messages += [("/right", t, joint_state(t, [-4 * n, 5], ["b", "spare"])) for n, t in enumerate(times[::4])]
    source = write_mcap(tmp_path / "source/run.mcap", messages)
    both = rig('name = "a"\njoints = ["b", "a"]\n[streams."observation.state"]\nfrom = ["/left", "/right"]')

    _, rows, _ = convert(source, tmp_path, rig=both, fps=20)

    assert [len(mapped(source, both).streams[f"observation.state:{n}"]) for n in (0, 1)] == [41, 11]
    np.testing.assert_allclose(column(rows, "observation.state"), np.arange(0, 41, 2)[:, None] * [-1, 1])


def test_a_rig_can_choose_the_log_clock(source, rig):
    episode = mapped(source, rig(RIG.replace('"arm/command"', '"arm/command"\nclock = "log"')))

    assert episode.streams["action"].times_ns[0] == 2_000_000


MISTAKES = {
    "joints.0.mx is not known. Did you mean max": ("max = 0.6", "mx = 0.6"),
    "both min and max": (", max = 0.6", ""),
    "not valid TOML": ('"cell"', "cell"),
    "shoulder is listed twice": ('"elbow"', '"shoulder"'),
    "comes from arm/comand.*Did you mean /arm/command": ("arm/command", "arm/comand"),
    "wrist cannot be found among them": ('"grip", aliases = "gripper"', '"wrist"'),
    "do not fit the 3 channels": ("[cameras.top]", 'rotation = "quat_xyzw"\n[cameras.top]'),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_a_rig_is_named(message, source, rig):
    with pytest.raises(regrasp.RegraspError, match=message):
        mapped(source, rig(RIG.replace(*MISTAKES[message])))


def test_a_rig_may_be_pasted_from_a_page_and_a_wrong_name_is_explained():
    pasted = RIG.replace(" = ", "\N{NO-BREAK SPACE}= ").replace("\n", "\r")

    assert parse_rig(pasted, "a") == parse_rig(RIG, "a")
    with pytest.raises(regrasp.RegraspError, match="name must be 1 to 100 characters"):
        parse_rig('name = "my arm"', "a")


def test_unnamed_channels_are_matched_by_position_with_a_finding(tmp_path):
    episode = mapped(aloha(tmp_path, width=14), "aloha")

    assert (episode.lead.spec.channels[7], episode.lead.spec.ranges[1]) == ("right_waist", (-1.85005, 1.25664))
    assert set(checks(episode)) == {"matched_by_position"}
    assert [parse_rig(text, name).name for name, text in starter_texts().items()] == [
        "aloha",
        "franka",
        "so100",
        "so101",
    ]


def test_a_draft_is_a_rig_that_fits_its_recording(source, rig, tmp_path):
    for recording in (source, robomimic(tmp_path / "robomimic")):
        episode = mapped(recording, rig(draft_rig(recording)))

        np.testing.assert_array_equal(episode.streams["observation.state"].values, state(0))
        np.testing.assert_array_equal(episode.streams["action"].values, state(0) + 0.5)
        assert episode.cameras[0].spec.name.startswith("observation.images.")


def test_a_draft_from_a_urdf_has_its_moving_joints(rig):
    drafted = parse_rig(draft_rig(rig(URDF, "arm.urdf")), "draft")

    assert [(j.name, j.unit, j.min, j.max) for j in drafted.joints] == [
        ("lift", "m", 0, 0.5),
        ("wheel", "rad", None, None),
    ]
    assert (drafted.name, drafted.embodiment) == ("my_arm", "mobile")
    with pytest.raises(regrasp.RegraspError, match="entities"):
        draft_rig(rig('<!DOCTYPE a [<!ENTITY b "c">]>' + URDF, "bomb.urdf"))


def test_a_store_registers_a_rig_applies_it_late_and_follows_its_corrections(source, rig, tmp_path):
    store = tmp_path / "store"
    ids = regrasp.ingest(source, store=store).added

    assert regrasp.ingest(source, store=store, rig=rig()).read_again == sorted(ids)

    assert [(row["id"], row["rig"], row["calibration"], row["task"]) for row in regrasp.list_episodes(store=store)] == [
        (ids[0], "cell", "old", "stack"),
        (ids[1], "cell", "new", "stack"),
    ]
    assert (
        regrasp.ingest(source, store=store, rig="cell").commits == [] and rebuild_episodes(store=store).unchanged == 2
    )
    assert "out_of_range" in checks(regrasp.check(store, workers=1).episodes[1])
    assert (
        add_rig(
            rig(RIG.replace("max = 0.6", "max = 9").replace("cameras.top]", 'cameras.up]\nfix = ["flip_vertical"]')),
            store=store,
        )["version"]
        == 2
    )
    assert sorted(rebuild_episodes(store=store).updated) == sorted(ids)
    assert "out_of_range" not in checks(regrasp.check(store, workers=1).episodes[1])
    assert (
        number_shown(next(pictures(regrasp.load_episode(ids[1], store=store).streams["observation.images.up"])).rgb())
        == 100
    )
    assert [written.id for written in convert(store, tmp_path)[0].written] == ids


def test_sources_with_other_rates_orders_units_and_cameras_become_one(source, rig, tmp_path):
    slow = [(t, START_NS + 2 * (ns - 2_000_000 - START_NS), m) for t, ns, m in robot_messages(0, camera=None)]
    slow = [(t, ns, joint_state(ns, np.radians(m.position[::-1]), m.name[::-1])) for t, ns, m in slow]
    large = list(robot_messages(2, steps=2 * STEPS - 1, start_ns=START_NS))[2::3]
    for _, _, image in large:
        image.data = image.data.reshape(32, 64, 3).repeat(2, axis=0).repeat(2, axis=1).ravel()
        image.height, image.width, image.step = 64, 128, 384
    other = write_mcap(
        tmp_path / "other/run.mcap", slow + [("/overhead", ns + 2_000_000, m) for _, ns, m in large]
    ).parent
    radians = (
        RIG.replace('"deg"', '"rad"')
        .replace("open = 2", f"open = {np.radians(2)}")
        .replace("cameras.top", "cameras.above")
        .replace("/top/image_raw", "/overhead")
    )
    rigs = [rig(), f"other={rig(radians, 'other.toml')}"]

    with pytest.raises(regrasp.RegraspError, match=r"differ in rate.*--fps"):
        convert([source, other], tmp_path, rig=rigs)
    result, rows, info = convert([source, other], tmp_path, rig=rigs, fps=20)

    between = np.arange(len(rows) - 2 * STEPS)[:, None] / 2 * [-0.02, 0.01, 0.03]
    np.testing.assert_allclose(column(rows, "observation.state")[2 * STEPS :], between, atol=1e-6)
    shown = list(map(number_shown, frames_as_lerobot_finds_them(tmp_path / "copy", "observation.images.top")))
    assert shown[2 * STEPS :] == list(range(200, 200 + len(between))) and len(between) >= 46
    assert [(row["source"], row["source_index"], row["embodiment"]) for row in episode_rows(tmp_path / "copy")] == [
        (source.name, 0, "arm"),
        (source.name, 1, "arm"),
        ("other", 0, "arm"),
    ]
    assert info["features"]["observation.images.top"]["shape"] == [32, 64, 3] and any(
        "one camera" in note for note in result.notes
    )


def test_unlike_robots_are_padded_and_masked_only_when_asked(tmp_path):
    wide = {"observation.state": np.ones((STEPS, 4), np.float32), "action": np.ones((STEPS, 2), np.float32)}
    sources = [
        robomimic(tmp_path / "a", [0]),
        write_dataset(tmp_path / "b", [ArmRecording(20, np.arange(STEPS) / 20, wide, {})]),
    ]

    with pytest.raises(regrasp.RegraspError, match=r"differ in observation.state.*--pad"):
        convert(sources, tmp_path)
    _, rows, info = convert(sources, tmp_path, pad=True)

    last_of_a, first_of_b = rows.slice(STEPS - 1, 2).to_pylist()
    assert last_of_a["observation.state"] == [*state(0)[-1], 0] and first_of_b["action"] == [1, 1, 0]
    assert (last_of_a["mask.observation.state"], first_of_b["mask.action"]) == (
        [True] * 3 + [False],
        [True, True, False],
    )
    camera = "observation.images.agentview_image"
    assert (last_of_a[f"mask.{camera}"], first_of_b[f"mask.{camera}"], info["robot_type"]) == (True, False, None)
    assert not frames_as_lerobot_finds_them(tmp_path / "copy", camera)[STEPS].any()


REFUSALS = {
    "--gripper cannot be done": {"gripper": "open-high"},
    "--features actoin.*Did you mean action": {"features": "actoin"},
    "--rename tpo.*no stream": {"rename": "tpo=a"},
    "keeps each stream's rate": {"to": "mcap", "fps": 10},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_recipe_that_cannot_be_followed_is_refused(message, source, rig, tmp_path):
    with pytest.raises(regrasp.RegraspError, match=message):
        convert(source, tmp_path, rig=rig('name = "a"\ncontroller = "joint_delta"'), **REFUSALS[message])
    assert not (tmp_path / "copy").exists()


def test_deltas_change_rate_by_way_of_absolute_targets(source, rig, tmp_path):
    deltas = rig('name = "a"\ncontroller = "joint_delta"\njoints = ["shoulder", "elbow"]')

    _, rows, _ = convert(source, tmp_path, rig=deltas, fps=10, actions="absolute", features="action")

    np.testing.assert_allclose(column(rows, "action")[:12], (2 * state(0) + 0.5)[::2, :2], atol=1e-6)
    assert "observation.state" not in rows.schema.names


def test_deltas_in_a_bag_are_steps_of_their_own_rate_and_not_that_of_the_joints(rig, tmp_path):
    slow = [m for n, m in enumerate(robot_messages(0, camera=None)) if m[0] == "/joint_states" or n % 4 == 1]
    source, deltas = write_mcap(tmp_path / "a/run.mcap", slow), rig('name = "a"\ncontroller = "joint_delta"')

    halves = column(convert(source, tmp_path, rig=deltas)[1], "action")

    np.testing.assert_allclose(halves[:20, :2], (state(0)[:20:2, :2] + 0.5).repeat(2, axis=0) / 2)
    np.testing.assert_array_equal(
        column(convert(source, tmp_path, rig=deltas, fps=10)[1], "action"), state(0)[::2] + 0.5
    )


def test_mcap_is_plain_ros_2_to_another_reader_and_loses_no_pixel_of_video_with_b_frames(healthy, tmp_path):
    from mcap.reader import make_reader
    from mcap_ros2.decoder import DecoderFactory

    recording = replace(healthy[0], cameras={FRONT: healthy[0].cameras[FRONT]}).take(np.arange(12))
    source = write_dataset(tmp_path / "source", [recording], encoder_options={"g": "30", "bf": "3"})

    result = regrasp.convert(source, tmp_path / "copy", to="mcap", workers=1)

    with (tmp_path / "copy/episode_000000.mcap").open("rb") as stream:
        decoded = list(
            make_reader(stream, validate_crcs=True, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
        )
    on = {
        topic: [m for _, channel, _, m in decoded if channel.topic == topic]
        for topic in ("/action", "/observation/images/front")
    }
    assert [message.position[-1] for message in on["/action"]] == recording.signals["action"][:, -1].tolist()
    assert [(m.format, m.data[:4]) for m in on["/observation/images/front"]] == [("h264", b"\0\0\0\1")] * 12
    before, after = (
        [p.rgb() for p in pictures(open_one(place).episodes[0].load().cameras[0])]
        for place in (source, tmp_path / "copy")
    )
    assert result.written[0].reencoded == (FRONT,) and np.array_equal(before, after)


def test_a_rerun_recording_holds_the_values(source, tmp_path):
    from rerun.chunk import RrdReader

    regrasp.convert(source, tmp_path / "copy", to="rrd", workers=1)

    chunks = [c for c in RrdReader(tmp_path / "copy/episode_000001.rrd").stream() if not c.is_static]
    [joints] = [chunk.to_record_batch() for chunk in chunks if chunk.entity_path == "/joint_states/position"]
    np.testing.assert_array_equal(joints["Scalars:scalars"].to_pylist(), state(1))
    assert joints["time"].cast("int64").to_pylist() == (np.arange(STEPS) * PERIOD_NS).tolist()
    assert sum(chunk.num_rows for chunk in chunks if chunk.entity_path == "/top/image_raw") == STEPS


def test_the_commands_draft_register_and_use_a_rig(source, tmp_path):
    assert run_cli("rig", "draft", source, "-o", "mine.toml", cwd=tmp_path).returncode == 0
    name = json.loads(run_cli("rig", "add", "mine.toml", "--json", cwd=tmp_path).stdout)["name"]

    done = run_cli(
        "convert",
        source / "run_0.mcap",
        source / "run_1.mcap",
        "copy",
        "--to",
        "lerobot-v3",
        "--rig",
        name,
        "--json",
        cwd=tmp_path,
    )

    assert [episode["dataset"] for episode in json.loads(done.stdout)["episodes"]] == ["run_0.mcap", "run_1.mcap"]

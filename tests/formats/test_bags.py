"""Bags: kinds of message, damage, clocks and cutting."""

import base64
import json
import sqlite3
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.writer import Writer
from recorders import (
    JOINTS,
    PERIOD_NS,
    ROS1,
    ROS2,
    START_NS,
    STEPS,
    VIDEO,
    encoded,
    frames,
    h264_packets,
    header,
    joint_state,
    picture,
    raw_image,
    robot_messages,
    ros,
    state,
    write_bag,
    write_mcap,
)
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import all_rows, checks, column, number_shown, only, open_one, read_json

import regrasp
from regrasp.align.timebase import fit_clock
from regrasp.engine.caches import clear_caches
from regrasp.files.local import LocalFile
from regrasp.formats.bags.containers import Scan, read_message
from regrasp.model.stream import Role
from regrasp.video.decode import pictures
from regrasp.workflows.reading import Reading
from regrasp.workflows.store.rebuild import rebuild_episodes

TIMES = START_NS + np.arange(STEPS) * PERIOD_NS


def load(path):
    clear_caches()
    return open_one(path).episodes[0].load()


def of(tmp_path, messages, **options):
    return load(write_mcap(tmp_path / "run.mcap", messages, **options))


def vector(x, y, z, kind="Vector3"):
    return ros(f"geometry_msgs/{kind}", x=x, y=y, z=z)


def test_poses_wrenches_imu_tf_and_camera_info_become_streams(tmp_path):
    turn, at = ros("geometry_msgs/Quaternion", z=0.6, w=0.8), header(START_NS, frame="base")
    moved = ros("geometry_msgs/Transform", translation=vector(7, 8, 9), rotation=turn)
    messages = {
        "/tcp": ros(
            "geometry_msgs/PoseStamped",
            header=at,
            pose=ros("geometry_msgs/Pose", position=vector(1, 2, 3, "Point"), orientation=turn),
        ),
        "/ft": ros(
            "geometry_msgs/WrenchStamped",
            header=at,
            wrench=ros("geometry_msgs/Wrench", force=vector(1, 2, 3), torque=vector(4, 5, 6)),
        ),
        "/imu": ros("sensor_msgs/Imu", header=at, orientation=turn, linear_acceleration=vector(0, 0, 9.8)),
        "/tf": ros(
            "tf2_msgs/TFMessage",
            transforms=[ros("geometry_msgs/TransformStamped", header=at, child_frame_id="tool", transform=moved)],
        ),
        "/info": ros("sensor_msgs/CameraInfo", header=at, width=64, k=np.arange(9.0)),
        "/grip/commands": ros("std_msgs/Float64MultiArray", data=np.array([0.25, 0.5])),
        "/arm/joint_trajectory/goal": ros(
            "trajectory_msgs/JointTrajectory",
            joint_names=["a", "b"],
            points=[ros("trajectory_msgs/JointTrajectoryPoint", positions=np.array([1.0, 2.0]))],
        ),
        "/task": ros("std_msgs/String", data="fold the towel"),
    }

    episode = of(tmp_path, [(topic, START_NS, message) for topic, message in messages.items()])

    values = {signal.spec.name: signal.values[0].tolist() for signal in episode.signals()}
    assert values["/tcp.pose"] == [1, 2, 3, 0, 0, 0.6, 0.8] and values["/tf/tool"] == [7, 8, 9, 0, 0, 0.6, 0.8]
    assert values["/ft.wrench"] == [1, 2, 3, 4, 5, 6] and values["/imu.linear_acceleration"] == [0, 0, 9.8]
    assert dict(zip(episode.streams["/info"].spec.channels, values["/info"], strict=True))["k[4]"] == 4
    assert {s.spec.name: s.values[0].tolist() for s in episode.signals(Role.ACTION)} == {
        "/arm/joint_trajectory/goal.position": [1, 2],
        "/grip/commands": [0.25, 0.5],
    }
    assert (episode.streams["/tf/tool"].spec.frame, episode.manifest.task) == ("base", "fold the towel")


def test_custom_messages_give_their_numbers_exactly(tmp_path):
    types = get_typestore(Stores.ROS2_HUMBLE)
    types.register(get_types_from_msg("uint64 ticks\nfloat32[2] pads\nbool touching\nstring mode", "lab/msg/Skin"))
    message = types.types["lab/msg/Skin"](2**60 + 1, np.array([1.5, 2.5], np.float32), True, "probe")

    streams = of(tmp_path, [("/skin", START_NS, message)], types=types).streams

    assert (streams["/skin"].spec.channels, streams["/skin"].values.tolist()) == (
        ("pads[0]", "pads[1]", "touching"),
        [[1.5, 2.5, 1]],
    )
    assert (streams["/skin.ticks"].values.item(), streams["/skin.mode"].values.to_pylist()) == (2**60 + 1, ["probe"])


COLOUR = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
DEPTH = np.arange(256, dtype=np.uint16).reshape(16, 16, 1) * 200
IMAGES = {
    "bgr8": (raw_image(0, COLOUR[:, :, ::-1], "bgr8"), COLOUR),
    "bgra8": (raw_image(0, COLOUR[:, :, [2, 1, 0, 0]], "bgra8"), COLOUR),
    "padded rows": (raw_image(0, np.pad(COLOUR, ((0, 0), (0, 2), (0, 0))), width=16), COLOUR),
    "big-endian depth": (raw_image(0, DEPTH.astype(">u2"), "16UC1", is_bigendian=1), DEPTH),
    "float depth": (raw_image(0, DEPTH.astype("<f4") / 8, "32FC1"), DEPTH / 8),
    "grey yuv": (raw_image(0, np.full((16, 16, 2), (128, 255), np.uint8), "yuv422"), np.full((16, 16, 3), 255)),
    "red bayer": (
        raw_image(0, np.tile(np.array([[200, 0], [0, 0]], np.uint8), (8, 8)), "bayer_rggb8"),
        np.full((16, 16, 3), (200, 0, 0)),
    ),
    "compressedDepth": (
        ros(
            "sensor_msgs/CompressedImage",
            format="16UC1; compressedDepth png",
            data=np.frombuffer(bytes(12) + encoded(DEPTH[:, :, 0], "PNG"), np.uint8),
        ),
        DEPTH,
    ),
}


@pytest.mark.parametrize("case", IMAGES)
def test_every_image_encoding_gives_the_pixels(case, tmp_path):
    message, expected = IMAGES[case]

    [camera] = of(tmp_path, [("/camera", START_NS, message)]).cameras

    np.testing.assert_array_equal(next(pictures(camera)).pixels(), expected)


@pytest.mark.parametrize(("encoder", "name"), [("libx264", "h264"), ("libx265", "h265"), ("libvpx-vp9", "vp9")])
def test_video_that_starts_between_key_frames_begins_at_the_next(encoder, name, tmp_path):
    packets = h264_packets(frames(0), encoder)
    messages = [
        ("/video", t, ros(VIDEO, format=name, data=np.frombuffer(p, np.uint8)))
        for t, p in zip(TIMES, packets, strict=True)
    ]

    episode = of(tmp_path, messages[2:])

    shown = [number_shown(p.rgb()) for p in pictures(episode.cameras[0])]
    assert 2 < shown[0] <= 6 and shown == list(range(shown[0], STEPS))
    assert episode.manifest.start_ns == TIMES[shown[0]]


def test_json_and_protobuf_are_read_and_a_topic_that_cannot_be_is_named(tmp_path):
    from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
    from mcap_protobuf.schema import register_schema

    with (tmp_path / "mixed.mcap").open("wb") as sink:
        writer = Writer(sink)
        writer.start()
        pose = PoseInFrame(frame_id="base", pose={"position": {"y": 2}, "orientation": {"w": 1}})
        image = {"format": "png", "data": base64.b64encode(encoded(picture(77), "PNG")).decode()}
        broken = writer.register_schema("lab/msg/Odd", "ros2msg", b"not ~ a definition")
        contents = {
            ("/ee", "protobuf", register_schema(writer, PoseInFrame)): [pose.SerializeToString()],
            ("/joints", "json", 0): [json.dumps({"name": ["a", "b"], "position": [1, 2.5]}).encode(), b"{oops"],
            ("/image", "json", 0): [json.dumps(image).encode()],
            ("/odd", "cdr", broken): [bytes(8)],
            ("/flat", "flatbuffer", 0): [bytes(8)],
        }
        for channel, messages in contents.items():
            number = writer.register_channel(*channel)
            for content in messages:
                writer.add_message(number, START_NS, content, START_NS)
        writer.finish()

    episode = load(tmp_path)

    assert episode.streams["/ee.pose"].values.tolist() == [[0, 2, 0, 0, 0, 0, 1]]
    assert episode.streams["/joints.position"].values.tolist() == [[1, 2.5]]
    assert number_shown(next(pictures(episode.cameras[0])).rgb()) == 77
    assert {finding.evidence["topic"] for finding in episode.findings} == {"/joints", "/odd", "/flat"}


def test_joints_are_matched_by_name_within_and_between_recordings(tmp_path):
    random = np.random.default_rng(0)
    for episode in range(3):
        orders = [np.roll([0, 1, 2], episode), *(random.permutation(3) for _ in range(STEPS - 1))]
        arm = [
            ("/js", t, joint_state(t, v[o], np.array(JOINTS)[o].tolist()))
            for t, v, o in zip(TIMES, state(0), orders, strict=True)
        ]
        write_mcap(
            tmp_path / f"run_{episode}.mcap", [*arm, *(("/js", t, joint_state(t, [9], ["wheel"])) for t in TIMES)]
        )

    for episode in (ref.load() for ref in open_one(tmp_path).episodes):
        assert episode.lead.spec.channels == tuple(JOINTS)
        np.testing.assert_array_equal(episode.lead.values, state(0))
        assert episode.streams["/js/wheel.position"].values.tolist() == [[9]] * STEPS


def test_joints_without_names_go_by_position_with_a_finding(tmp_path):
    episode = of(tmp_path, [("/js", t, joint_state(t, v, [])) for t, v in zip(TIMES, state(0), strict=True)])

    np.testing.assert_array_equal(episode.lead.values, state(0))
    assert checks(episode) == ["unnamed_joints"]


@pytest.mark.parametrize("container", ["NONE", "ZSTD", "LZ4", "unchunked", "ros1", "sqlite"])
def test_a_recording_that_was_cut_off_gives_what_came_before(container, tmp_path):
    messages = robot_messages(0, ROS1 if container == "ros1" else ROS2, "jpeg", 200)
    if container in ("ros1", "sqlite"):
        path = write_bag(tmp_path / "made/run.bag", messages, is_ros1=container == "ros1")
        path = next(path.glob("*.db3")) if container == "sqlite" else path
    else:
        path = write_mcap(tmp_path / "made/run.mcap", messages, None if container == "unchunked" else container)
    (tmp_path / "renamed").write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])

    episode = load(tmp_path / "renamed")

    assert 80 < len(episode.lead) < 200 and checks(episode) == ["damaged_file"]
    np.testing.assert_array_equal(episode.lead.values, state(0, 200)[: len(episode.lead)])
    assert (
        number_shown(next(pictures(episode.cameras[0], [len(episode.cameras[0]) - 1])).rgb())
        == len(episode.cameras[0]) - 1
    )


def test_a_ros1_chunk_that_was_still_open_is_read(tmp_path):
    content = bytearray(write_bag(tmp_path / "made/a.bag", robot_messages(0, ROS1, None), is_ros1=True).read_bytes())
    field = content.index(b"size=", 4096)
    length_at = 4109 + 4 + struct.unpack_from("<I", content, 4109)[0]
    end = length_at + 4 + struct.unpack_from("<I", content, length_at)[0]
    content[field + 5 : field + 9] = content[length_at : length_at + 4] = bytes(4)
    (tmp_path / "a.bag.active").write_bytes(content[:end])

    episode = load(tmp_path / "a.bag.active")

    np.testing.assert_array_equal(episode.lead.values, state(0))
    assert checks(episode) == ["damaged_file"]


def test_rows_that_are_still_in_the_write_ahead_log_are_read(tmp_path):
    path = next(write_bag(tmp_path / "run", robot_messages(0, camera=None)).glob("*.db3"))
    recorder = sqlite3.connect(path)
    recorder.execute("PRAGMA journal_mode = WAL")
    recorder.execute("DELETE FROM messages WHERE id > 20")
    recorder.commit()

    assert len(load(tmp_path / "run").lead) == 10
    recorder.close()


def test_the_parts_of_a_split_bag_are_one_episode_even_if_the_last_is_empty(tmp_path):
    messages = list(robot_messages(0))
    for part in range(12):
        write_mcap(tmp_path / f"rosbag2_run_{part}.mcap", messages[6 * part : 6 * part + 6])
    (tmp_path / "rosbag2_run_12.mcap").touch()

    episode = load(tmp_path)

    np.testing.assert_array_equal(episode.lead.values, state(0))
    assert "empty" in only(episode, "damaged_file").message


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    messages=st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2**61), st.text(max_size=300)), max_size=20),
    container=st.sampled_from(["NONE", "ZSTD", "LZ4", None, "ros1", "ros1 BZ2", "ros1 LZ4"]),
    chunk_size=st.integers(1, 2000),
    share=st.floats(0.05, 1.5),
)
def test_containers_give_what_was_written_or_the_start_of_it(messages, container, chunk_size, share, tmp_path_factory):
    path, is_ros1 = tmp_path_factory.mktemp("bag") / "a", "ros1" in str(container)
    types = ROS1 if is_ros1 else ROS2
    typed = [(topic, time_ns, ros("std_msgs/String", types, data=text)) for topic, time_ns, text in messages]
    write_bag(path, typed, is_ros1=True, compression=container[5:]) if is_ros1 else write_mcap(
        path, typed, container, chunk_size
    )
    path.write_bytes(path.read_bytes()[: max(round(share * path.stat().st_size), 16)])
    serialise = types.serialize_ros1 if is_ros1 else types.serialize_cdr
    written = [(topic, time_ns, bytes(serialise(message, message.__msgtype__))) for topic, time_ns, message in typed]

    scan = Scan(LocalFile.at(path))
    found = list(scan.messages())

    assert [(topic.name, time_ns, bytes(content)) for topic, time_ns, content, _ in found] == written[: len(found)]
    assert all(read_message(scan.file, None, place) == content for *_, content, place in found)
    assert (len(found) == len(written) or scan.damage) and (share < 1 or not scan.damage)


@pytest.mark.parametrize(("offset_s", "drift_ppm"), [(0, 0), (-37, 80), (1.7e9, -250), (12, 1e6)])
def test_offset_and_drift_are_recovered_through_uneven_delays(offset_s, drift_ppm):
    random = np.random.default_rng(0)
    header_ns = 100 * 10**9 + np.arange(6000) * 10**7
    true_ns = header_ns + round(offset_s * 1e9) + np.rint((header_ns - header_ns[0]) * drift_ppm / 1e6).astype(np.int64)
    delays_ns = random.exponential(3e6, 6000) + (random.random(6000) < 0.02) * 2e8

    fit = fit_clock(header_ns, true_ns + delays_ns.astype(np.int64))

    assert fit.drift * 1e6 == pytest.approx(drift_ppm, abs=2)
    assert np.abs(fit.apply(header_ns) - true_ns).max() < 200_000


def test_simulation_time_in_headers_moves_onto_the_log_and_topics_stay_in_step(tmp_path):
    delays = {"/joint_states": 0, "/arm/command": 10**7, "/top/image_raw": 9 * 10**7}
    messages = [(t, START_NS + ns + delays[t], m) for t, ns, m in robot_messages(0, start_ns=5 * 10**9)]

    episode = of(tmp_path, messages)

    assert (episode.manifest.time_base, checks(episode)) == ("log", ["clocks_differ"])
    assert episode.manifest.clock_fits["/joint_states"]["offset_s"] == pytest.approx(START_NS / 1e9, abs=0.1)
    assert all(np.array_equal(stream.times_ns, TIMES - START_NS) for stream in episode.streams.values())
    assert of(tmp_path / "other", robot_messages(0)).manifest.time_base == "header"


def test_headers_that_jump_back_give_way_to_the_log(tmp_path):
    stamps = np.where(np.arange(STEPS) < 12, TIMES, TIMES - 3600 * 10**9)

    episode = of(tmp_path, [("/js", t, joint_state(s, v)) for t, s, v in zip(TIMES, stamps, state(0), strict=True)])

    assert checks(episode) == ["unusable_headers"] and np.array_equal(episode.lead.times_ns, TIMES - START_NS)


def long_recording(path, markers=(), camera="h264"):
    """Steps 0-23 and, after a pause of 3 s, 24-47."""
    messages = []
    for topic, log_ns, message in robot_messages(0, camera=camera, steps=48):
        pause_ns = 3 * 10**9 * (log_ns >= START_NS + STEPS * PERIOD_NS)
        (getattr(message, "timestamp", None) or message.header.stamp).sec += pause_ns // 10**9
        messages.append((topic, log_ns + pause_ns, message))
    kinds = {str: "String", bool: "Bool", int: "Int32"}
    marks = [("/episode", START_NS + round(s * 1e9), ros(f"std_msgs/{kinds[type(v)]}", data=v)) for s, v in markers]
    return write_mcap(path / "long.mcap", sorted(messages + marks, key=lambda message: message[1]))


CUTS = {
    "gap": ("gap:2", (), [(0, 24), (24, 48)]),
    "words": ("marker:episode", [(0.1, "start"), (1, "stop"), (4.3, "start")], [(2, 20), (26, 48)]),
    "flag": (
        "marker:/episode",
        [(0, False), (0.1, True), (0.5, True), (1, False), (4.3, True), (5, False)],
        [(2, 20), (26, 40)],
    ),
    "counter": ("marker:/episode", [(0, 0), (0.2, 0), (0.5, 1), (1.2, -1)], [(0, 10), (10, 24)]),
    "sheet": ("times.csv", (), [(4, 20), (28, 40)]),
}


@pytest.mark.parametrize("case", CUTS)
def test_a_long_recording_is_cut_into_episodes(case, tmp_path, monkeypatch):
    how, markers, expected = CUTS[case]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "times.csv").write_text("start,end,task,operator\n0.2,1.0,pick,ana\n4.4,5.0,place,bo\n")

    [dataset] = Reading.parse(None, how, None).apply([open_one(long_recording(tmp_path / "bag", markers))])

    episodes = [ref.load() for ref in dataset.episodes]
    assert [[number_shown(p.rgb()) for p in pictures(e.cameras[0])] for e in episodes] == [
        list(range(*own)) for own in expected
    ]
    for episode, (start, stop) in zip(episodes, expected, strict=True):
        np.testing.assert_array_equal(episode.lead.values, state(0, 48)[start:stop])
        assert (episode.lead.times_ns[0], episode.findings, episode.manifest.context) == (
            0,
            (),
            {"session": "long.mcap"},
        )
    assert case != "sheet" or [(e.manifest.task, e.manifest.attributes["operator"]) for e in episodes] == [
        ("pick", "ana"),
        ("place", "bo"),
    ]


def test_cut_episodes_are_stored_and_rebuilt(tmp_path):
    source, store = long_recording(tmp_path / "bag"), tmp_path / "store"

    added = regrasp.ingest(source, store=store, cut="gap:2").added

    assert len(added) == 2 and regrasp.ingest(source, store=store, cut="gap:2").commits == []
    assert rebuild_episodes(store=store).unchanged == 2
    assert number_shown(next(pictures(regrasp.load_episode(added[1], store=store).cameras[0])).rgb()) == 24


def test_a_gap_is_bridged_only_when_asked_and_is_then_on_record(tmp_path):
    source = long_recording(tmp_path / "bag", camera=None)

    with pytest.raises(regrasp.RegraspError, match=r"gap of 3.05 s.*--max-gap 3.1"):
        regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)
    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", max_gap=3.1, workers=1)

    assert any("Bridged gaps" in note and "3.05 s" in note for note in result.notes)
    assert read_json(tmp_path / "copy/meta/provenance.json")["episodes"][0]["bridged_s"]["observation.state"] == 3.05
    assert len(set(map(tuple, column(all_rows(tmp_path / "copy"), "action")[23:84]))) == 1


@pytest.mark.parametrize("how", ["gap:0", "gap:x", "marker:/episod", "nonsense"])
def test_a_wrong_cut_is_refused(how, tmp_path):
    with pytest.raises(regrasp.RegraspError, match="--cut"):
        regrasp.check(long_recording(tmp_path, [(0, "start")], camera=None), cut=how, workers=1)


def test_depth_stays_exact_when_it_is_written_and_read_back_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("regrasp.formats.lerobot.packing._BATCH_BYTES", 2000)
    monkeypatch.setattr("regrasp.formats.lerobot.episode._MOST_HELD_BYTES", 2000)
    times, depths = START_NS + np.arange(70) * PERIOD_NS, [DEPTH + np.uint16(n) for n in range(70)]
    source = write_mcap(
        tmp_path / "a/run.mcap", [("/depth", t, raw_image(t, d, "16UC1")) for t, d in zip(times, depths, strict=True)]
    )

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    [camera] = load(tmp_path / "copy").cameras
    assert not isinstance(camera.frames, list) and column(all_rows(tmp_path / "copy"), "frame_index").tolist() == list(
        range(70)
    )
    np.testing.assert_array_equal([p.pixels() for p in pictures(camera)], depths)


def test_the_writer_does_not_hold_an_episodes_images(tmp_path, monkeypatch):
    monkeypatch.setattr("regrasp.formats.lerobot.packing._BATCH_BYTES", 100_000)
    noise = np.random.default_rng(0).integers(0, 2**16, (100, 100, 100, 1), dtype=np.uint16)
    times = START_NS + np.arange(len(noise)) * PERIOD_NS
    source = write_mcap(
        tmp_path / "a/run.mcap", [("/depth", t, raw_image(t, d, "16UC1")) for t, d in zip(times, noise, strict=True)]
    )
    held, add = [], pq.ParquetWriter.write_table
    monkeypatch.setattr(
        pq.ParquetWriter, "write_table", lambda *a, **k: (held.append(pa.total_allocated_bytes()), add(*a, **k))
    )

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    assert len(held) > 15 and max(held) - held[1] < noise.nbytes / 4

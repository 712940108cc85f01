"""Bags: containers, damage and clocks."""

import sqlite3
import struct

import numpy as np
import pytest
from bag_support import TIMES, load, of
from hypothesis import given, settings
from hypothesis import strategies as st
from recorders import (
    ROS1,
    ROS2,
    START_NS,
    STEPS,
    joint_state,
    robot_messages,
    ros,
    state,
    write_bag,
    write_mcap,
)
from support import checks, number_shown, only, open_one

import regrasp
from regrasp.align.timebase import fit_clock
from regrasp.files.local import LocalFile
from regrasp.formats.bags.containers import Scan, read_message
from regrasp.video.decode import pictures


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

    assert [(topic.name, time_ns, bytes(content)) for topic, time_ns, _, content, _ in found] == written[: len(found)]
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


def test_metadata_gives_the_task_and_shows_that_a_part_is_missing(tmp_path):
    write_mcap(tmp_path / "run_0.mcap", robot_messages(0, camera=None))
    (tmp_path / "metadata.yaml").write_text(
        "rosbag2_bagfile_information:\n  relative_file_paths:\n  - run_0.mcap\n  - run_1.mcap\n"
        '  custom_data:\n    task: "fold: then stack"\n    operator: ana\n  ros_distro: jazzy\n'
    )

    episode = load(tmp_path)

    assert (episode.manifest.task, episode.manifest.attributes["operator"]) == ("fold: then stack", "ana")
    assert "lists 2 parts, and 1" in only(episode, "damaged_file").message


def test_sqlite_files_that_are_named_as_episodes_are_not_parts_of_one(tmp_path):
    for number in (0, 1):
        made = write_bag(tmp_path / f".made/{number}", robot_messages(number, camera=None))
        next(made.glob("*.db3")).rename(tmp_path / f"episode_{number}.db3")

    assert [len(ref.load().lead) for ref in open_one(tmp_path).episodes] == [STEPS, STEPS]


def test_an_encrypted_bag_is_refused_as_such(tmp_path):
    header = b"".join(len(field).to_bytes(4, "little") + field for field in (b"op=\3", b"encryptor=rosbag/AesCbc"))
    (tmp_path / "a.bag").write_bytes(b"#ROSBAG V2.0\n" + len(header).to_bytes(4, "little") + header + bytes(4))

    with pytest.raises(regrasp.RegraspError, match=r"encrypted.*rosbag decrypt"):
        load(tmp_path)

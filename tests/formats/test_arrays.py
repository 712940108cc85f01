"""HDF5, Zarr, RLDS and plug-ins: their layouts, and the faults that users meet in them."""

import json
import sys
import tomllib
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import recorders
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from recorders import STEPS, aloha, frames, replay_buffer, rlds, robomimic, state, tf_example, tf_record
from support import all_rows, checks, column, number_shown, only, open_one, read_json

import regrasp
from regrasp.engine.caches import clear_caches
from regrasp.files.local import LocalFile
from regrasp.formats.rlds.records import list_records, read_example
from regrasp.model.stream import Clock
from regrasp.video.decode import pictures
from regrasp.video.encode import encode_video

EXAMPLE = Path(__file__).parents[2] / "examples" / "droid_reader"


def hdf5(tmp_path, **arrays):
    with h5py.File(tmp_path / "recording.bin", "w") as file:
        for name, values in arrays.items():
            file[name.replace("__", "/")] = values
    return tmp_path / "recording.bin"


def first(source):
    return open_one(source).episodes[0].load()


def test_demos_come_in_numeric_order_with_their_masks_and_libero_gives_its_instruction(tmp_path):
    problem = json.dumps({"language_instruction": '"open the drawer"'})

    dataset = open_one(robomimic(tmp_path, episodes=(10, 1, 2), problem_info=problem))

    episodes = [ref.load() for ref in dataset.episodes]
    assert ([ref.source_index for ref in dataset.episodes], dataset.format) == ([1, 2, 10], "LIBERO HDF5")
    assert [e.manifest.attributes.get("masks") for e in episodes] == [["valid"], None, None]
    assert (episodes[0].manifest.task, episodes[0].manifest.embodiment) == ("open the drawer", "Panda")


def test_an_unknown_layout_is_read_by_content_with_each_arrays_own_times(tmp_path):
    times_ms, camera_s = 1.75e12 + np.cumsum(np.tile([45, 55], STEPS // 2)), 1.75e9 + 0.06 + np.arange(8) * 0.15
    depth = np.arange(STEPS * 16 * 16, dtype=np.uint16).reshape(STEPS, 16, 16)
    source = hdf5(
        tmp_path,
        joint_positions=state(0),
        timestamps=times_ms,
        wrist__rgb=frames(0, 8).transpose(0, 3, 1, 2),
        wrist__timestamps=camera_s,
        depth=depth,
        intrinsics=np.eye(3),
        instruction="wipe the table",
    )

    episode = first(source)

    wrist, deep = episode.streams["wrist/rgb"], episode.streams["depth"]
    assert (episode.manifest.rate_hz, episode.manifest.time_base, episode.lead.clock) == (20, "timestamps", Clock.HOST)
    np.testing.assert_allclose(episode.lead.times_s, (times_ms - times_ms[0]) / 1000, atol=1e-6)
    np.testing.assert_allclose(wrist.times_s, camera_s - times_ms[0] / 1000, atol=1e-6)
    assert [number_shown(p.rgb()) for p in pictures(wrist)] == list(range(8))
    np.testing.assert_array_equal([p.pixels()[:, :, 0] for p in pictures(deep)], depth)
    assert (episode.manifest.task, episode.manifest.attributes["intrinsics"]) == ("wipe the table", np.eye(3).tolist())


def test_unix_time_in_float32_is_named_as_the_cause(tmp_path):
    episode = first(hdf5(tmp_path, qpos=state(0), timestamp=(1.7e9 + np.arange(STEPS) / 20).astype(np.float32)))

    assert "stored as float32" in only(episode, "unusable_timestamps").message
    assert episode.manifest.rate_is_assumed


def test_a_conversion_asks_for_a_rate_that_the_source_lacks(tmp_path):
    source = aloha(tmp_path / "source")

    with pytest.raises(regrasp.RegraspError, match=r"neither times nor a rate.*--source-fps"):
        regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)
    regrasp.convert(source, tmp_path / "own", to="lerobot-v3", fps=7, workers=1)
    regrasp.convert(source, tmp_path / "half", to="lerobot-v3", source_fps=20, fps=10, workers=1)

    assert "50 Hz is assumed" in only(open_one(source), "assumed_rate").message
    assert (read_json(tmp_path / "own/meta/info.json")["fps"], len(all_rows(tmp_path / "own"))) == (7, 2 * STEPS)
    np.testing.assert_array_equal(column(all_rows(tmp_path / "half"), "observation.state")[:5], state(0)[:10:2])


def test_nothing_outside_an_hdf5_file_is_reached(tmp_path):
    with h5py.File(tmp_path / ".other.h5", "w") as other:
        other["secret"] = np.full((STEPS, 1), 777.0)
    np.full(STEPS, 777.0).tofile(tmp_path / ".raw")
    source = hdf5(tmp_path, qpos=state(0))
    with h5py.File(source, "a") as file:
        file["linked"] = h5py.ExternalLink(str(tmp_path / ".other.h5"), "/")
        file["through"] = h5py.SoftLink("/linked/secret")
        file.create_dataset("stored", (STEPS,), "f8", external=[(str(tmp_path / ".raw"), 0, 8 * STEPS)])
        layout = h5py.VirtualLayout((STEPS, 1), "f8")
        layout[:] = h5py.VirtualSource(str(tmp_path / ".other.h5"), "secret", (STEPS, 1))
        file.create_virtual_dataset("virtual", layout)
        file.create_group("loop")["back"] = file

    episode = first(source)

    assert list(episode.streams) == ["qpos"]
    assert "linked, through, stored, virtual" in only(episode, "external_link").message


@pytest.mark.parametrize("shape", [(10**12, 7), (10, 10**6, 10**6, 3), (10**6, 10**4)])
def test_a_small_file_that_declares_a_huge_array_is_refused(shape, tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("action", shape, "f4", chunks=(1,) * len(shape))

    with pytest.raises(regrasp.RegraspError, match=r"huge\.h5.*past the limit"):
        open_one(tmp_path)


def test_a_dead_or_odd_recording_is_rejected_among_its_peers(tmp_path):
    source = aloha(aloha(tmp_path, episodes=(0, 1, 2, 10)), episodes=[3], width=4)
    (source / "episode_1.hdf5").write_bytes((source / "episode_1.hdf5").read_bytes()[:5000])

    result = {e.source_index: e for e in regrasp.check(source, source_fps=20, workers=1).episodes}

    assert list(result) == [0, 1, 2, 3, 10]
    assert "cut off" in only(result[1], "unreadable").message
    assert "wrong_shape" in checks(result[3]) and "wrong_shape" not in checks(result[10])


def test_umi_chunks_in_jpeg_xl_are_read_or_name_the_package(tmp_path, monkeypatch):
    from imagecodecs.numcodecs import Jpegxl
    from numcodecs import register_codec

    register_codec(Jpegxl)
    source = replay_buffer(tmp_path, zipped=True, chunks=(1, 32, 64, 3), compressors=Jpegxl(level=99))

    assert number_shown(next(pictures(open_one(source).episodes[1].load().cameras[0], [3])).rgb()) == 103
    clear_caches()
    monkeypatch.setitem(sys.modules, "imagecodecs.numcodecs", None)
    with pytest.raises(regrasp.RegraspError, match=r'imagecodecs.*pip install "regrasp\[umi\]"'):
        open_one(source)


def test_a_pickled_zarr_array_is_never_opened(tmp_path):
    source = replay_buffer(tmp_path)
    document = read_json(source / "data/state/.zarray") | {
        "dtype": "|O",
        "compressor": None,
        "filters": [{"id": "pickle"}],
    }
    (source / "data/state/.zarray").write_text(json.dumps(document))

    with pytest.raises(regrasp.RegraspError, match="pickle, which could run code"):
        open_one(source)


def test_names_inside_a_zip_reach_no_other_file(tmp_path):
    source = replay_buffer(tmp_path, zipped=True)
    with zipfile.ZipFile(source / "buffer.zarr.zip", "a") as archive:
        archive.writestr(
            "data/../../replay_buffer.zarr/data/state/.zarray",
            (tmp_path / "replay_buffer.zarr/data/state/.zarray").read_text(),
        )

    outside = first(source).streams["../../replay_buffer.zarr/data/state"]

    assert not outside.values.any()


def test_videos_beside_a_replay_buffer_keep_their_own_rate(tmp_path):
    replay_buffer(tmp_path, with_pictures=False)
    (tmp_path / "replay_buffer.zarr/.zattrs").write_text('{"fps": 10}')
    for episode in (0, 1):
        (tmp_path / f"videos/{episode}").mkdir(parents=True)
        encode_video(tmp_path / f"videos/{episode}/0.mp4", frames(episode, 3 * STEPS), 30)

    regrasp.convert(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"), to="lerobot-v3", workers=1)

    [camera] = open_one(tmp_path.with_name(f"{tmp_path.name}-copy")).episodes[1].load().cameras
    assert [number_shown(p.rgb()) for p in pictures(camera)] == list(range(100, 100 + 3 * STEPS, 3))


def real_robot(folder, name="replay_buffer.zarr"):
    """As Diffusion Policy records: Unix times at 10 Hz, and 30 frames a second that run on past the last row."""
    store = replay_buffer(folder, with_pictures=False).rename(folder / name)
    times_s = 1.7e9 + np.add.outer([0, 100], np.arange(STEPS) / 10)
    zarr.open_group(store).create_array("data/timestamp", data=times_s.ravel())
    for episode in (0, 1):
        (folder / f"videos/{episode}").mkdir(parents=True)
        for camera in (0, 1):
            encode_video(folder / f"videos/{episode}/{camera}.mp4", frames(2 * episode + camera, 3 * STEPS + 5), 30)
    return folder


@pytest.mark.parametrize("name", ["replay_buffer.zarr", "pour.zarr"])
def test_each_row_of_a_real_robots_buffer_gets_the_frames_that_diffusion_policy_trains_on(name, tmp_path):
    real_robot(tmp_path / "source/day_1", name)

    regrasp.convert(tmp_path / "source", tmp_path / "copy", to="lerobot-v3", workers=1)

    episode = open_one(tmp_path / "copy").episodes[1].load()
    assert {c.spec.name: [number_shown(p.rgb()) for p in pictures(c)] for c in episode.cameras} == {
        "observation.images.camera_0": list(range(200, 200 + 3 * STEPS, 3)),
        "observation.images.camera_1": list(range(300, 300 + 3 * STEPS, 3)),
    }


def test_a_real_robots_videos_that_are_not_read_are_named(tmp_path):
    source = real_robot(tmp_path)
    (source / "videos/2").mkdir()
    strays = [(source / "videos/1/1.mp4").rename(source / "videos/2/1.mp4"), source / "videos/overview.mov"]
    strays[1].touch()

    dataset = open_one(source)

    assert only(dataset, "unread_fields").evidence["fields"] == list(map(str, strays))
    assert only(dataset.episodes[1].load(), "missing_stream").stream == "camera_1"
    assert "the folder that holds both" in only(open_one(source / "replay_buffer.zarr"), "unread_fields").message


def test_videos_beside_two_stores_are_given_to_neither(tmp_path):
    replay_buffer(real_robot(tmp_path, "pour.zarr"), with_pictures=False).rename(tmp_path / "stack.zarr")

    result = regrasp.check(tmp_path, workers=1)

    assert len(result.episodes) == 4 and len(only(result, "unread_fields").evidence["fields"]) == 4


def test_episodes_that_were_ingested_without_their_videos_are_superseded(tmp_path):
    source = real_robot(tmp_path / "source", "pour.zarr")
    (source / "videos").rename(tmp_path / "videos")
    regrasp.ingest(source, workers=1)
    (tmp_path / "videos").rename(source / "videos")

    again = regrasp.ingest(source, workers=1)

    assert len(again.superseded) == 2


def test_a_missing_chunk_is_a_finding(tmp_path):
    source = replay_buffer(tmp_path)
    (source / "data/action/0.0").unlink()

    assert [checks(ref.load()) for ref in open_one(source).episodes] == [["missing_chunks"], []]


def test_rlds_tensors_get_their_declared_types_and_shapes(tmp_path):
    poses, depth = (
        np.random.default_rng(0).random((STEPS, 2, 2)),
        np.linspace(0, 2, 256, dtype="<f4").reshape(16, 16, 1),
    )
    more = {
        "steps/pose": [zlib.compress(pose.tobytes()) for pose in poses],
        "steps/depth": [recorders.encoded(depth.view(np.uint8), "PNG")] * STEPS,
        "steps/boxes/ragged_flat_values": np.zeros(5, np.float32),
    }
    declared = {
        "pose": {"tensor": {"shape": {"dimensions": ["2", "2"]}, "dtype": "float64", "encoding": "zlib"}},
        "depth": {"image": {"shape": {"dimensions": ["16", "16", "1"]}, "dtype": "float32"}},
        "is_first": {"tensor": {"shape": {}, "dtype": "bool"}},
    }

    episode = first(rlds(tmp_path, more, declared))

    np.testing.assert_array_equal(episode.streams["pose"].values, poses)
    np.testing.assert_array_equal(next(pictures(episode.streams["depth"])).pixels(), depth)
    assert (episode.streams["is_first"].spec.dtype, episode.manifest.task) == ("bool", "stack the cups")
    assert "boxes" in only(episode, "unread_fields").message


FEATURES = st.dictionaries(
    st.text(min_size=1, max_size=8),
    st.lists(st.binary(max_size=200), max_size=4)
    | st.lists(st.integers(-(2**63), 2**63 - 1), max_size=5).map(lambda v: np.array(v, np.int64))
    | st.lists(st.floats(width=32), max_size=5).map(lambda v: np.array(v, np.float32)),
    max_size=4,
)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(examples=st.lists(FEATURES, min_size=1, max_size=3), share=st.floats(0, 1))
def test_a_tfrecord_file_cut_anywhere_gives_exactly_its_whole_records(examples, share, tmp_path_factory):
    records, path = [tf_record(tf_example(example)) for example in examples], tmp_path_factory.mktemp("shard") / "a"
    ends = np.cumsum(list(map(len, records)))
    path.write_bytes(b"".join(records)[: (size := round(share * ends[-1]))])

    places = list(list_records(LocalFile.at(path)))

    assert (None in places) == (size not in (0, *ends))
    read = [read_example(LocalFile.at(path), *place) for place in places if place]
    np.testing.assert_equal(read, examples[: np.count_nonzero(ends <= size)])


@pytest.fixture
def droid_plug_in(install_package):
    """Laid out as pip would install it, from the example's own declaration."""
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [line for group, own in points.items() for line in (f"[{group}]", *map(" = ".join, own.items()))]
    install_package("regrasp_droid_json", (EXAMPLE / "regrasp_droid_json.py").read_text("utf-8"), "\n".join(lines))


def test_the_example_plug_in_reads_droid(droid_plug_in, real_data, tmp_path):
    source = real_data / "custom/droid_json"
    recorded = read_json(source / "annotation/train/0.json")

    episodes = [ref.load() for ref in open_one(source).episodes]
    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", rig="franka", drop="1-6,199,899,1799,18599", workers=1)

    assert [sum(e.manifest.attributes["success"] is value for e in episodes) for value in (True, False)] == [4, 7]
    assert all(e.findings == () and len(e.cameras) == 3 for e in episodes)
    expected = np.column_stack([recorded["action.joint_position"], recorded["action.gripper_position"]])
    np.testing.assert_array_equal(column(all_rows(tmp_path / "copy"), "action"), expected[::3])


def test_a_missing_extra_prints_its_install_command(tmp_path, monkeypatch):
    source = aloha(tmp_path)
    monkeypatch.setitem(sys.modules, "regrasp.formats.hdf5.reader", None)

    with pytest.raises(regrasp.RegraspError, match=r'pip install "regrasp\[hdf5\]"'):
        open_one(source)


def test_videos_alone_are_episodes_with_no_actions(tmp_path):
    (tmp_path / "phone").mkdir()
    for episode in (2, 10):
        encode_video(tmp_path / f"phone/take_{episode}.mp4", frames(episode, 40), 25)

    checked = regrasp.check(tmp_path / "phone", workers=1)
    result = regrasp.convert(tmp_path / "phone", tmp_path / "copy", to="lerobot-v3", workers=1)

    assert [episode.source_index for episode in checked.episodes] == [2, 10] and "no_actions" in checks(checked)
    assert (result.rate_hz, [written.copied for written in result.written]) == (
        25,
        [("observation.images.camera",)] * 2,
    )
    assert number_shown(next(pictures(first(tmp_path / "copy").cameras[0], [39])).rgb()) == 239

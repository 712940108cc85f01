"""The real lerobot loads a dataset from each family, and pools, with the values that other libraries read there."""

import io
import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from PIL import Image
from recorders import RATE_HZ, SOURCES, robomimic, state
from rosbags.highlevel import AnyReader
from support import number_shown

import regrasp
from regrasp.files.local import LocalFile
from regrasp.formats import registry
from regrasp.formats.rlds.records import list_records, read_example

pytestmark = pytest.mark.interop

SCRIPT, EXAMPLE = Path(__file__).with_name("with_lerobot.py"), Path(__file__).parents[2] / "examples/droid_reader"
RELEASES = {"lerobot-v3": "0.6.1", "lerobot-v2.1": "0.3.3"}


def load(lerobot, to, conversions, tmp_path):
    """By name, the first, middle and last item of each episode."""
    copies = {name: str(tmp_path / f"copy-{number}") for number, name in enumerate(conversions)}
    for name, (source, options) in conversions.items():
        regrasp.convert(source, copies[name], to=to, workers=1, **options)
    lerobot(RELEASES[to], SCRIPT, "load", tmp_path / "loaded", *copies.values())
    loaded = pickle.loads((tmp_path / "loaded").read_bytes())
    return {name: loaded[copy][0] for name, copy in copies.items()}


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def assert_shows(picture, expected):
    assert np.abs(picture.astype(int) - expected).mean() < 4


@pytest.mark.parametrize("to", RELEASES)
def test_real_recordings_of_each_family(to, lerobot, real_data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    reader = __import__("regrasp_droid_json").DroidJsonReader()
    monkeypatch.setattr(registry, "plugged_in_readers", lambda: (reader,))
    isaac, bridge = (
        real_data / "hdf5/isaaclab-franka/dataset.hdf5",
        real_data / "rlds/rlds-octo-bridge/bridge_dataset/1.0.0",
    )
    conversions = {
        "isaac": (isaac, {"fps": 20}),
        "bridge": (bridge, {"fps": 5, "drop": "12-49"}),
        "pusht": (real_data / "zarr/pusht.zarr", {"fps": 10, "drop": "2-11"}),
        "bag": (real_data / "ros/mcap-aerial-arm", {"fps": 20}),
        "droid": (real_data / "custom/droid_json", {"drop": "1-6,199,899,1799,18599"}),
        "pool": (
            [real_data / "lerobot/cr5_banana_v21", real_data / "zarr/pusht.zarr"],
            {"source_fps": 10, "pad": True, "drop": "cr5_banana_v21:1-80,pusht.zarr:1-11"},
        ),
    }

    items = load(lerobot, to, conversions, tmp_path)

    with h5py.File(isaac) as file:
        for item in items["isaac"][-3:]:
            assert_close(item["action"], file["data/demo_16/actions"][item["frame_index"]])
            assert_close(item["observation.state"][:9], file["data/demo_16/obs/joint_pos"][item["frame_index"]])
    shard = LocalFile.at(next(bridge.glob("*train*")))
    example = read_example(shard, *next(list_records(shard)))
    for item in items["bridge"][:3]:
        assert_close(item["action"], example["steps/action"].reshape(-1, 7)[item["frame_index"]])
        assert item["task"] == example["steps/language_instruction"][0].decode()
        jpeg = example["steps/observation/image_0"][item["frame_index"]]
        assert (
            np.abs(item["observation.images.image_0"].astype(int) - np.asarray(Image.open(io.BytesIO(jpeg)))).mean() < 6
        )
    buffer = zarr.open(real_data / "zarr/pusht.zarr", mode="r")["data"]
    for item in items["pusht"][:3]:
        assert_close(item["observation.state"], buffer["state"][int(item["frame_index"])])
        assert_shows(item["observation.images.img"], buffer["img"][int(item["frame_index"])])
    with AnyReader([real_data / "ros/mcap-aerial-arm"]) as bag:
        wanted = [connection for connection in bag.connections if connection.topic == "/servo/out/state"]
        messages = [bag.deserialize(content, own.msgtype) for own, _, content in bag.messages(wanted)]

    grid_s = pq.read_table(next((tmp_path / "copy-3").glob("data/*/*")))["source_timestamp"].to_numpy()
    times_s = [message.header.stamp.sec + message.header.stamp.nanosec / 1e9 for message in messages]
    for item in items["bag"]:
        at_s = grid_s[item["frame_index"]]
        held = max(np.searchsorted(times_s, at_s, "right") - 1, 0)
        expected = [  # A channel of few values, here a joint at rest, keeps its last one.
            joint[held] if len(set(joint)) <= 16 else np.interp(at_s, times_s, joint)
            for joint in np.array([m.position for m in messages]).T
        ]
        np.testing.assert_allclose(item["observation.state"], expected, atol=1e-5)
    recorded = json.loads((real_data / "custom/droid_json/annotation/train/0.json").read_text())
    for item in items["droid"]:
        assert_close(item["action"][:7], recorded["action.joint_position"][3 * item["frame_index"]])
    cr5 = pq.read_table(next((real_data / "lerobot/cr5_banana_v21").glob("data/*/episode_000000.parquet")))
    assert_close(items["pool"][0]["action"], cr5["action"][0].as_py())
    for item in items["pool"][3:]:
        assert_close(item["action"], [*buffer["action"][int(item["frame_index"])], 0, 0, 0, 0, 0])
        assert item["mask.action"].tolist() == [True] * 2 + [False] * 5


@pytest.mark.parametrize("to", RELEASES)
def test_made_recordings_with_joints_and_cameras_and_a_pool_of_two(to, lerobot, tmp_path):
    names = ["aloha jpeg", "mcap h264", "ros1"]
    for name in names:
        (tmp_path / name).mkdir()
    conversions = {name: (SOURCES[name](tmp_path / name), {"source_fps": RATE_HZ}) for name in names}
    conversions["pool"] = [robomimic(tmp_path / "first", [0]), tmp_path / "mcap h264/run_1.mcap"], {}

    for name, items in load(lerobot, to, conversions, tmp_path).items():
        assert len(items) == 6, name
        for item in items:
            episode, frame = int(item["episode_index"]), int(item["frame_index"])
            [picture] = [value for key, value in item.items() if key.startswith("observation.images.")]
            assert_close(item["observation.state"], state(episode)[frame])
            assert_close(item["action"], state(episode)[frame] + 0.5)
            assert number_shown(picture) == 100 * episode + frame

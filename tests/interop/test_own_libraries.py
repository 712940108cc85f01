"""Real samples whose format's library needs an environment of its own, against what that library reads."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import open_one, real_sample

from regrasp.video.decode import pictures

pytestmark = pytest.mark.interop

SCRIPT = Path(__file__).with_name("with_own_library.py")


@pytest.mark.parametrize(
    ("environment", "library", "name"),
    [
        ("0.3.3", "lerobot", "lerobot/g1_bottle_v21"),
        ("0.7.1", "lerobot", "lerobot/g1_bottle_v30"),
        ("0.7.1", "lerobot", "github/ycn_hilserl_sim/ycn_records_gamepad"),
        ("0.7.1", "lerobot", "github/lerobot_data_convert_test_isaacsim/lerobot_hf_rm75_demo_v2"),
        ("others", "tfds", "rlds/rlds-octo-bridge/bridge_dataset/1.0.0"),
        ("others", "openarm", "folders/openarm"),
    ],
)
def test_episodes_end_with_the_rows_that_the_library_reads(environment, library, name, lerobot, real_data, tmp_path):
    folder = shutil.copytree(real_sample(real_data, name), tmp_path / "source")

    lerobot(environment, SCRIPT, library, folder, tmp_path / "read")

    read = pickle.loads((tmp_path / "read").read_bytes())
    for ref, (length, arrays) in zip(open_one(folder).episodes, read, strict=True):
        episode = ref.load()
        assert len(episode.lead) == length
        for key, expected in arrays.items():
            if (stream := episode.streams.get(key)) is None:  # Bridge fills a camera that it lacks with one picture.
                assert "image" in key and len(set(expected)) == 1, key
            elif stream.spec.is_camera and expected.ndim == 1:
                assert list(stream.frames) == expected.tolist(), key
            elif stream.spec.is_camera:
                assert np.abs(next(pictures(stream, [length - 1])).rgb() - expected[-1].astype(int)).mean() < 1.5, key
            elif stream.spec.is_numeric:
                np.testing.assert_array_equal(stream.values[-len(expected) :].ravel(), expected.ravel(), key)
            else:
                assert stream.values.to_pylist() == [text.decode() for text in expected], key

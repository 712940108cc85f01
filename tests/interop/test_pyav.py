"""The tests of video, on each major version of PyAV that pyproject.toml allows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.interop

ROOT = Path(__file__).parents[2]
TESTS = [
    "tests/video",
    "tests/formats/test_pictures.py",
    "tests/formats/test_bag_messages.py",
    "tests/review/test_media.py",
    "tests/exports/test_edits.py",
    "tests/exports/test_convert.py::test_selecting_from_a_shared_30_fps_file_takes_each_episodes_own_packets",
    "tests/exports/test_convert.py::test_a_cut_between_key_frames_is_encoded_again_and_stays_paired",
    "tests/loader/test_loader.py::test_planes_hold_the_pixels_of_the_ordinary_way",
    "tests/loader/test_loader.py::test_a_damaged_frame_is_named",
]


def test_the_video_tests_pass(pyav, tmp_path):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(pyav), str(ROOT / "src")])}

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], env=env, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-8000:]
        return done.stdout

    assert run("-c", "import av; print(av.__file__)").startswith(str(pyav))
    run("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}", *TESTS)

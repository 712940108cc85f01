import os
import shutil
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from regrasp.sim.arm_dataset import record, write_dataset


@pytest.fixture(scope="session", autouse=True)
def _one_maths_thread():
    """Tests already run on every core."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_user_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("REGRASP_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"no real recordings at {folder}; set REGRASP_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def healthy():
    """Eight healthy recordings with two cameras. Tests must not change them in place."""
    return [record(seed) for seed in range(8)]


@pytest.fixture(scope="session")
def _written(healthy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    return {version: write_dataset(folder / version, healthy[:4], version=version) for version in ("v2.1", "v3.0")}


@pytest.fixture
def v21(_written, tmp_path):
    """The first four healthy recordings as v2.1, in a copy that the test may damage."""
    return shutil.copytree(_written["v2.1"], tmp_path / "v21")


@pytest.fixture
def v30(_written, tmp_path):
    """The same as v3.0."""
    return shutil.copytree(_written["v3.0"], tmp_path / "v30")

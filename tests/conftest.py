import json
import os
import shutil
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from store.servers import BUCKET, READER, WRITER, moto_server, seaweedfs_server
from threadpoolctl import threadpool_limits

from regrasp.cli.app import main
from regrasp.engine.caches import clear_caches
from regrasp.model.plugins import load_plugins
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.workflows.ingest import ingest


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
    """The folder of real recordings, which is not part of the project. Unlicensed ones are in `github/REPOSITORY`."""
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


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """Gives a function that lays out a package of one module as pip would, and returns one that removes it."""
    info, modules = tmp_path / "site/lab-1.0.dist-info", set()

    def uninstall():
        (info / "entry_points.txt").unlink(missing_ok=True)
        for module in modules:
            sys.modules.pop(module, None)
        load_plugins.cache_clear()

    def install(module, code, entry_points):
        modules.add(module)
        uninstall()
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)
        (info.parent / f"{module}.py").write_text(code, "utf-8")
        monkeypatch.syspath_prepend(info.parent)
        return uninstall

    yield install
    uninstall()


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """No test sees the developer's store, keys or endpoint."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "REGRASP_")) and name != "REGRASP_TEST_DATA"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("REGRASP_AUTHOR", "tester")
    monkeypatch.setenv("REGRASP_STORE", str(tmp_path / "store"))
    yield
    clear_caches()


@pytest.fixture(scope="session")
def short():
    """Twelve brief recordings with one small camera."""
    return [record(seed, seconds=1.5, size=(32, 32), cameras=["front"]) for seed in range(100, 112)]


@pytest.fixture(scope="session")
def _sources(short, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    write_dataset(folder / "apart", short[:4], version="v2.1")
    write_dataset(folder / "shared", short[4:8], version="v3.0")
    return folder


@pytest.fixture
def apart(_sources, tmp_path):
    """Recordings 0 to 3, each in files of its own."""
    return shutil.copytree(_sources / "apart", tmp_path / "apart")


@pytest.fixture
def shared(_sources, tmp_path):
    """Recordings 4 to 7, in one table and one video."""
    return shutil.copytree(_sources / "shared", tmp_path / "shared")


@pytest.fixture
def store(tmp_path):
    """Where commands look by default. Nothing is there yet."""
    return tmp_path / "store"


@pytest.fixture
def ids(apart):
    """The IDs of `apart`, which has been ingested."""
    return ingest(apart).added


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command line in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["regrasp", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def _moto():
    with moto_server() as server:
        yield server


@pytest.fixture(scope="session")
def _seaweedfs(tmp_path_factory):
    with seaweedfs_server(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


def _use(server, monkeypatch):
    for prefix, (key, secret) in (("", WRITER), ("REGRASP_SOURCE_", READER)):
        monkeypatch.setenv(f"{prefix}AWS_ACCESS_KEY_ID", key)
        monkeypatch.setenv(f"{prefix}AWS_SECRET_ACCESS_KEY", secret)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    for plan in (server.requests, server.lose_replies, server.refuse, server.refuse_reads):
        plan.clear()
    return server


@pytest.fixture
def moto(_moto, monkeypatch):
    return _use(_moto, monkeypatch)


_SERVERS = ["_moto", pytest.param("_seaweedfs", marks=pytest.mark.s3_server)]


@pytest.fixture(params=_SERVERS)
def s3(request, monkeypatch):
    """Each server in turn. Sources are read with credentials that cannot write."""
    return _use(request.getfixturevalue(request.param), monkeypatch)


@pytest.fixture
def prefix():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(params=["disk", *_SERVERS])
def anywhere(request, monkeypatch, store, prefix):
    """The default store's location, on each kind of storage in turn."""
    if request.param == "disk":
        return str(store)
    _use(request.getfixturevalue(request.param), monkeypatch)
    monkeypatch.setenv("REGRASP_STORE", prefix)
    return prefix

"""`--ray` on two real nodes gives what one machine gives. The last test leaves the cluster with one node."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import h5py
import numpy as np
import psutil
import pytest
from engine.ray_cluster import SETTINGS, kill, two_nodes
from pool_jobs import die_once, misbehave, node_of
from store.servers import BUCKET

import regrasp
from regrasp.engine.pool import Failure, Pool
from regrasp.files.local import LocalFile
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, write_dataset

pytestmark = pytest.mark.ray
WORKERS_JOBS = (
    "regrasp.store.blobs.copy_file",
    "regrasp.formats.lerobot.packing._count_pixels",
    "regrasp.exports.writers.lerobot._same",
)


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SETTINGS.items():
            patch.setenv(name, value)
        with two_nodes() as started:
            yield started


@pytest.fixture
def source(moto, prefix, short, tmp_path):
    """Two datasets in a bucket; one episode has a fault."""
    folder = tmp_path / "recordings"
    write_dataset(folder / "apart", [*short[:5], faults.spike(short[5], 0.5, float("nan"))], version="v2.1")
    write_dataset(folder / "shared", short[6:], version="v3.0")
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        key = f"{prefix.rpartition('/')[2]}/source/{path.relative_to(folder).as_posix()}"
        moto.client().put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
    return f"{prefix}/source"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kill_a_worker(cluster, is_done):
    while not is_done():
        for worker in cluster.busy_workers():
            with suppress(psutil.Error):
                worker.kill()
                return True
        time.sleep(0.03)
    return False


def test_ingest_check_and_export_give_the_local_results_though_workers_are_killed(
    cluster, source, prefix, run, tmp_path, monkeypatch
):
    def on_cluster(*command):
        done = []
        with ThreadPoolExecutor(1) as threads, monkeypatch.context() as patch:
            for name in WORKERS_JOBS:
                patch.setattr(name, lambda *_: pytest.fail("the driver did a worker's job"))
            killed = threads.submit(kill_a_worker, cluster, lambda: done)
            try:
                outcome = run(*command, "--ray", cluster.address)
            finally:
                done.append(True)
        assert killed.result()
        return outcome

    here, there = (f"{prefix}/{name}" for name in ("here", "there"))
    assert run("ingest", source, "--license", "MIT", "--store", here, "--workers", 1).status == 0
    assert on_cluster("ingest", source, "--license", "MIT", "--store", there).status == 0
    local, spread = run("check", here, "--json", "--workers", 1), on_cluster("check", there, "--json")
    regrasp.create_release("v1", waive_review="a test", store=there, workers=1)

    assert regrasp.list_episodes(store=here) == regrasp.list_episodes(store=there)
    assert len(regrasp.list_episodes(store=there)) == 12 and regrasp.list_episodes("verdict = 'reject'", store=there)
    assert spread.out.replace(there, here) == local.out
    assert run("verify", "--full", "--store", there).status == 0
    for to in ("lerobot-v3", "mcap"):
        export = "export", "v1", "--to", to, "--store", there
        assert run(*export, tmp_path / f"{to}-here", "--workers", 1).status == 0
        assert on_cluster(*export, tmp_path / f"{to}-there").status == 0
        assert contents(tmp_path / f"{to}-here") == contents(tmp_path / f"{to}-there")


def test_embeddings_are_those_of_one_machine(cluster, ids, tmp_path, monkeypatch):
    from learn.toys import write_encoders
    from store.reading import store_datasets

    from regrasp.learn.embedding import embed_ahead
    from regrasp.learn.encoders import FrameEncoder
    from regrasp.learn.settings import PRESETS

    encoder = FrameEncoder(str(write_encoders(tmp_path)["frame_encoder"]), PRESETS["cpu"].frames)
    refs, found = {ref.id: ref for ref in store_datasets()[0].episodes[:2]}, []
    for name, address in (("here", None), ("there", cluster.address)):
        monkeypatch.setenv("REGRASP_CACHE", str(tmp_path / name))
        with regrasp.on_ray(address):
            assert embed_ahead(encoder, refs, [FRONT], 0, {}, 1, lambda *_: None) == {}
        found.append([np.load(path)["embeddings"] for path in sorted((tmp_path / name).rglob("*.npz"))])
        monkeypatch.setattr(FrameEncoder, "embed", lambda *_: pytest.fail("the driver embedded"))

    assert len(found[0]) == 2 and all(np.array_equal(*pair) for pair in zip(*found, strict=True))


def test_pictures_inside_a_recording_reach_the_store(cluster, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    with h5py.File(tmp_path / "episode_0.hdf5", "w") as file:
        file["action"], file["observations/qpos"] = random.normal(size=(2, 60, 6))
        file["observations/images/top"] = random.integers(0, 255, (60, 240, 320, 3), np.uint8)
    monkeypatch.chdir(tmp_path)

    with regrasp.on_ray(cluster.address):
        [added] = regrasp.ingest("episode_0.hdf5", source_fps=30, store="there").added

    assert regrasp.ingest("episode_0.hdf5", source_fps=30, store="here").added == [added]
    here, there = (sorted(contents(tmp_path / name / "raw")) for name in ("here", "there"))
    assert here == there and len(here) == 2


def test_a_crash_or_a_hang_fails_only_its_own_item(cluster, monkeypatch, tmp_path):
    monkeypatch.setenv("REGRASP_EPISODE_TIMEOUT_S", "15")
    with regrasp.on_ray(cluster.address), Pool() as pool:
        assert list(pool.spread(partial(die_once, folder=tmp_path), [0])) == [0]
        crashed, refused, done = pool.spread(misbehave, ["crash", "refuse", 1])
        [hung] = pool.spread(misbehave, ["hang"])
        assert cluster.listeners() <= {"127.0.0.1", "::ffff:127.0.0.1"}

    assert "crashed" in crashed.message and "not done" in hung.message and refused == Failure("refused")
    assert done[0] == 1 and done[1] != os.getpid()


def test_a_file_that_a_node_cannot_see_is_no_damaged_recording(cluster, tmp_path):
    with (tmp_path / "file").open("wb") as stream, regrasp.on_ray(cluster.address), Pool() as pool:
        only_here = LocalFile.at(f"/proc/self/fd/{os.dup2(stream.fileno(), 987)}")
        with pytest.raises(regrasp.RegraspError, match=r"cannot see /proc/self/fd/987.*on S3"):
            list(pool.spread(misbehave, [only_here]))
    os.close(987)


def test_a_copy_that_the_nodes_cannot_see_is_read_back_here(cluster, tmp_path):
    with (tmp_path / "file").open("wb") as stream, regrasp.on_ray(cluster.address), Pool(1) as pool:
        only_here = LocalFile.at(f"/proc/self/fd/{os.dup2(stream.fileno(), 987)}")
        [(_, far)] = pool.spread_if_visible(misbehave, [LocalFile.at(tmp_path / "file")])
        items, processes = zip(*pool.spread_if_visible(misbehave, mixed := [*range(40), only_here, 40]), strict=True)
    os.close(987)

    assert list(items) == mixed
    assert os.getpid() not in (far, processes[0]) and processes[-2] == os.getpid()


@pytest.mark.parametrize(("address", "message"), [("127.0.0.1:1", "nothing answers"), ("head", "is no address")])
def test_a_wrong_address_is_refused(address, message, run, apart):
    outcome = run("check", apart, "--ray", address)

    assert outcome.status == 2 and message in outcome.err


def test_both_nodes_work_and_the_job_outlives_one(cluster):
    nodes, last = [], None
    with regrasp.on_ray(cluster.address), Pool() as pool:
        for number, (item, node) in enumerate(pool.spread(node_of, range(10_000))):
            assert item == number
            nodes.append(node)
            if len(set(nodes)) == 2 and last is None:
                kill(cluster.raylets[1])
                last = number + 60
            if number == last:
                break

    assert len(set(nodes)) == 2 and len(set(nodes[-10:])) == 1

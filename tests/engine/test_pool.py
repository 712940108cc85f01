import multiprocessing
import operator
import os
import subprocess
import sys
from functools import partial

import pytest
from pool_jobs import die_once, kept_token, misbehave, only_once
from support import only, packets, video_files
from threadpoolctl import threadpool_info, threadpool_limits

import regrasp
from regrasp.engine.cluster import _shared_variables
from regrasp.engine.pool import Failure, Pool
from regrasp.model.errors import StorageError
from regrasp.sim.arm_dataset import write_dataset


@pytest.mark.parametrize("workers", [1, 2])
def test_the_callers_own_work_is_done_once_before_the_first_result(workers):
    seen = []
    with Pool(workers) as pool:
        for result in pool.map(abs, range(20), meanwhile=lambda: seen.append("own")):
            seen.append(result)

    assert seen == ["own", *range(20)]


def test_every_worker_forgets_what_it_kept():
    with Pool(2) as pool:
        before, again = (set(pool.map(kept_token, [0, 0])) for _ in range(2))
        pool.clear_worker_caches()

        assert len(before) == 2 and again == before and before.isdisjoint(pool.map(kept_token, [0, 0]))


def test_a_crash_a_hang_or_a_refusal_fails_only_its_own_item(monkeypatch):
    monkeypatch.setenv("REGRASP_EPISODE_TIMEOUT_S", "8")
    with Pool(2) as pool:
        results = list(pool.map(misbehave, ["hang", 1, "crash", 2, "refuse", *range(3, 30)]))

    failures = [result.message for result in results if isinstance(result, Failure)]
    assert [result[0] for result in results if not isinstance(result, Failure)] == list(range(1, 30))
    assert all(word in message for word, message in zip(["not done", "crashed", "refused"], failures, strict=True))
    assert results[1][1] != os.getpid()


def test_among_many_quick_items_a_crash_or_a_refusal_fails_only_its_own():
    items = [*range(300), "crash", *range(300, 330), "refuse", "crash", *range(330, 500)]

    with Pool(2) as pool:
        results = list(pool.map(misbehave, items))

    assert [isinstance(result, Failure) for result in results] == [isinstance(item, str) for item in items]
    assert [result[0] for result in results if not isinstance(result, Failure)] == list(range(500))


def test_slow_items_after_quick_ones_are_each_done_once_and_in_order(tmp_path):
    items = [(number, 0.15 if 200 <= number < 206 else 0) for number in range(260)]

    with Pool(2) as pool:
        assert list(pool.map(partial(only_once, folder=tmp_path), items)) == list(range(260))


def test_an_item_whose_worker_was_killed_is_done_again(tmp_path):
    with Pool(2) as pool:
        assert list(pool.map(partial(die_once, folder=tmp_path), range(3))) == [0, 1, 2]


def test_by_default_even_one_core_keeps_a_crash_out_of_the_job(monkeypatch):
    monkeypatch.setattr("regrasp.engine.pool.default_size", lambda: 1)
    with Pool() as pool:
        assert [isinstance(result, Failure) for result in pool.map(misbehave, ["crash", 1])] == [True, False]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_that_fails_ends_the_job_and_blames_no_item(workers):
    with Pool(workers) as pool, pytest.raises(StorageError, match="is down"):
        list(pool.map(misbehave, ["server"]))


def test_a_bug_in_a_worker_is_raised_with_its_traceback():
    with Pool(2) as pool, pytest.raises(RuntimeError, match="ZeroDivisionError"):
        list(pool.map(misbehave, ["bug"]))


def test_a_script_without_a_main_guard_can_use_spawned_workers(v30, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys, regrasp\nprint(len(regrasp.check(sys.argv[1], workers=2).episodes))")

    assert subprocess.check_output([sys.executable, script, v30], text=True, timeout=120) == "4\n"


def test_a_commands_early_workers_read_s3_themselves_and_end_when_it_is_killed():
    script = """
import os, sys
from regrasp.engine.processes import start_workers_early
start_workers_early(2, ["regrasp.exports.write", "regrasp.gate.judge", "regrasp.store.deriving"])
from regrasp.engine.pool import Pool
print(*(pool := Pool(2)).map(eval, ["__import__('regrasp.files.unforked').files.unforked.is_forked()"] * 2), flush=True)
os._exit(0)
"""
    # The workers hold the pipe too, so this returns only once they have ended.
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "False False\n"


@pytest.mark.skipif(sys.platform == "win32", reason="it blocks a signal")
def test_a_command_that_ends_at_once_does_not_wait_for_workers_that_miss_their_signal():
    script = """
import signal
from regrasp.engine.processes import start_workers_early
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
start_workers_early(2, [])
print("done")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "done\n"


def test_a_job_keeps_to_one_maths_thread_and_gives_the_others_back(monkeypatch):
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with threadpool_limits(2, "blas"):
        before = threads()
        with Pool(1):
            assert threads() <= {1}
        assert threads() == before


def test_the_threads_of_the_last_episode_find_the_same_damage_as_one(healthy, tmp_path):
    folder = write_dataset(tmp_path, healthy[:2], version="v2.1", codec="av1")
    path = video_files(folder)[-1]
    content = path.read_bytes()
    packet = packets(path)[40]
    path.write_bytes(content.replace(packet, b"\xff" * len(packet)))

    alone, pooled = (regrasp.check(folder, workers=workers) for workers in (1, 2))

    assert only(pooled.episodes[1], "undecodable_video").start_s == pytest.approx(2.0)
    assert pooled.to_json() == alone.to_json()


def test_no_key_travels_to_a_cluster_whose_nodes_have_roles(monkeypatch):
    keys = {"AWS_SECRET_ACCESS_KEY", "REGRASP_SOURCE_AWS_ACCESS_KEY_ID"}
    for name in (*keys, "AWS_REGION"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.delenv("REGRASP_S3_INSTANCE_ROLE", raising=False)
    assert keys <= _shared_variables().keys()

    monkeypatch.setenv("REGRASP_S3_INSTANCE_ROLE", "1")
    assert {*keys, "AWS_REGION"} & _shared_variables().keys() == {"AWS_REGION"}


def test_inside_a_users_own_worker_the_work_is_done_there(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)

    with Pool(2) as pool:
        assert list(pool.map(operator.call, [os.getpid] * 2)) == [os.getpid()] * 2

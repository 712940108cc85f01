"""The contract that every backend must pass."""

import errno
import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from regrasp.files.scratch import remove_abandoned_scratch
from regrasp.store.backends.opening import open_backend


@pytest.fixture
def backend(anywhere):
    return open_backend(anywhere)


@pytest.fixture
def no_hard_links(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)


def test_what_was_put_is_read_back_and_can_be_replaced(backend):
    assert (backend.get("a/b"), backend.size("a/b")) == (None, None)
    backend.put("a/b", b"first")
    backend.put("a/b", b"second")
    backend.put("a/empty", b"")

    assert (backend.get("a/b"), backend.size("a/b")) == (b"second", 6)
    assert (backend.get("a/empty"), backend.size("a/empty")) == (b"", 0)
    assert pickle.loads(pickle.dumps(backend)).get("a/b") == b"second"


def test_a_large_file_is_put_from_scratch_and_read_in_parts(backend):
    content = bytes(range(256)) * 70_000  # More than one part of an upload.
    with backend.scratch() as path:
        path.write_bytes(content)
        backend.put("raw/large", path)

    with backend.file("raw/large", len(content)).open() as stream:
        stream.seek(17_000_001)
        assert stream.read(5) == content[17_000_001:17_000_006]
        stream.seek(-3, os.SEEK_END)
        assert (stream.read(), stream.read(1)) == (content[-3:], b"")
    assert not path.exists()


def test_reading_a_missing_file_says_so(backend):
    with pytest.raises(FileNotFoundError), backend.file("raw/none", 10).open() as stream:
        stream.read()


def test_listing_gives_the_keys_below_a_folder_and_after_a_key(backend):
    for key in ("log/1.json", "log/2.json", "log/deep/3.json", "logs/4.json"):
        backend.put(key, b"12")

    assert sorted(item.key for item in backend.list("log")) == ["log/1.json", "log/2.json", "log/deep/3.json"]
    assert sorted(item.key for item in backend.list("log", "log/1.json")) == ["log/2.json", "log/deep/3.json"]
    assert {(item.size, abs(item.modified_s - time.time()) < 3600) for item in backend.list("")} == {(2, True)}
    assert list(backend.list("absent")) == []


def test_deleting_is_repeatable(backend):
    backend.put("a/b", b"x")
    backend.delete("a/b")
    backend.delete("a/b")

    assert backend.get("a/b") is None


def _race_to_create(backend):
    for key in (f"log/{number}.json" for number in range(5)):
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(backend.create, [key] * 8, [b"writer %d" % writer for writer in range(8)]))
        assert won.count(True) == 1
        assert backend.get(key) == b"writer %d" % won.index(True)
    assert sorted((item.key, item.size) for item in backend.list("log")) == [(f"log/{n}.json", 8) for n in range(5)]


def test_of_racing_creates_exactly_one_wins(backend):
    _race_to_create(backend)


def test_one_create_wins_on_a_drive_without_hard_links(store, no_hard_links):
    _race_to_create(open_backend(str(store)))


def test_a_whole_store_works_on_a_drive_without_hard_links(no_hard_links, apart, run):
    assert run("ingest", apart, "--pseudonymise").status == 0
    assert run("label", "add", "outcome=success", "-e", "1").status == 0
    assert run("verify", "--full", "--json").json["commits"] == 2


@pytest.mark.parametrize("write", ["put", "create"])
def test_local_bytes_are_synced_before_they_get_their_name(store, monkeypatch, write):
    (store / "log").mkdir(parents=True)
    (store / "tmp").mkdir()
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda handle: synced.append((store / "log/1").exists()) or sync(handle))

    getattr(open_backend(str(store)), write)("log/1", b"x")

    assert synced == ([False] if os.name == "nt" else [False, True])  # The file, then its folder.


@pytest.mark.skipif(os.name == "nt", reason="needs locks that end with their process")
def test_what_a_killed_worker_had_not_yet_sent_to_s3_is_swept(tmp_path, monkeypatch):
    script = """if True:
        import os
        from regrasp.files.s3 import S3Address
        from regrasp.store.backends.s3 import S3Backend
        with S3Backend(S3Address("bucket", "store")).scratch() as path:
            path.write_bytes(b"raw data")
            os._exit(0)"""
    (temporary := tmp_path / "temporary").mkdir()
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "TMPDIR": str(temporary)}, check=True)
    assert [path.read_bytes() for path in temporary.rglob("object")] == [b"raw data"]
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    remove_abandoned_scratch()

    assert not any(temporary.iterdir())

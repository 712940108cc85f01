"""Whatever goes wrong at whichever write, the store reopens as the old state or the new one."""

import itertools
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from store.helpers import Died, Faulty, contents, digests, files_in, litter, stored_rows

from regrasp.model.errors import RegraspError
from regrasp.sim.arm_dataset import write_dataset
from regrasp.store import store as store_module
from regrasp.store.annotations import Label
from regrasp.store.backends.local import LocalBackend
from regrasp.store.errors import OutcomeUnknownError
from regrasp.store.store import MARKER
from regrasp.workflows.archive import archive_episodes
from regrasp.workflows.gc import collect_garbage
from regrasp.workflows.history import read_log
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, label_history
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.verify import verify_store

NOW = timedelta(0)
LABELS = [Label("0", {"outcome": "success", "site": "lab"})]


@pytest.fixture(scope="session")
def one(short, tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("sources") / "one", short[8:9], version="v2.1")


@pytest.fixture
def littered(shared, one, store):
    """A store with episodes, and with the objects of an ingest that died before its commit."""
    ingest(shared)
    litter(one, store, "tables/")
    return store


def _commands(one, tmp_path):
    return {
        "ingest": lambda store: ingest(one, store=store, context={"outcome": "failure"}),
        "label": lambda store: add_labels(LABELS, store=store),
        "gc": lambda store: collect_garbage(store, grace=NOW),
        "archive": lambda store: archive_episodes(str(tmp_path / "cold"), store=store, where="true"),
    }


@pytest.mark.parametrize("fault", ["dead", "full", "lost"])
@pytest.mark.parametrize("name", ["ingest", "label", "gc", "archive"])
def test_failing_at_each_write_leaves_the_old_state_or_the_new(littered, one, tmp_path, monkeypatch, name, fault):
    monkeypatch.setattr(store_module, "COMMITS_PER_CHECKPOINT", 2)  # So that a checkpoint's writes fail too.
    command, done = _commands(one, tmp_path)[name], shutil.copytree(littered, tmp_path / "done")
    command(done)
    old, new, seen = stored_rows(littered), stored_rows(done), []

    for at in itertools.count():
        copy = shutil.copytree(littered, tmp_path / f"copy-{at}")
        backend, has_returned = Faulty(copy, at, fault), False
        with suppress(Died, RegraspError):
            command(backend)
            has_returned = True
        if not backend.has_failed:
            break
        seen.append(stored_rows(copy))
        assert seen[-1] in ([new] if has_returned else [old, new]), f"write {at}, to {backend.writes[at]}"
        assert not verify_store(copy, full=True, archive=True).damage
        if fault == "dead":
            command(copy)
            assert stored_rows(copy) == new

    assert old != new and old in seen and new in seen


def test_a_first_ingest_that_dies_at_any_write_can_be_run_again(one, tmp_path):
    for at in itertools.count():
        backend = Faulty(tmp_path / str(at), at)
        with suppress(Died):
            ingest(one, store=backend)
            break
        assert len(ingest(one, store=tmp_path / str(at)).added) == 1
    assert at > 10


def test_a_purge_that_dies_at_any_write_has_not_happened_or_is_finished_by_gc(shared, store, tmp_path):
    ingest(shared)
    old, ends = stored_rows(store), []

    for at in itertools.count():
        copy = shutil.copytree(store, tmp_path / f"copy-{at}")
        with suppress(Died):
            purge_episodes("test", store=Faulty(copy, at), episodes=[1])
            break
        ends.append(stored_rows(copy) == old)
        if ends[-1] is False:
            collect_garbage(copy, grace=NOW)
            assert len(files_in(copy, "*.mp4")) == 3
        assert not verify_store(copy, full=True).damage

    assert set(ends) == {True, False}


def test_a_commit_whose_reply_was_lost_is_recognised_and_not_repeated(ids, store):
    counting = Faulty(shutil.copytree(store, store.with_name("rehearsal")))
    add_labels(LABELS, store=counting)

    assert add_labels(LABELS, store=Faulty(store, len(counting.writes) - 1, "lost")) == {"labels": 1, "corrections": 1}
    assert counting.writes[-1].startswith("log/") and len(read_log()) == 2


def test_a_retried_put_that_collides_with_its_own_success_is_one_commit(moto, prefix, apart):
    ingest(apart, store=prefix)
    moto.lose_replies.append("/log/")
    moto.requests.clear()

    assert add_labels(LABELS, store=prefix) == {"labels": 1, "corrections": 1}
    assert [path[-17:] for method, path, _ in moto.requests if method == "PUT" and "/log/" in path] == [
        "000000000002.json"
    ] * 2
    assert len(read_log(store=prefix)) == 2


def test_a_commit_that_cannot_be_read_back_is_unknown_and_not_failed(ids, monkeypatch):
    def unplug(*_):
        raise ConnectionError("the drive went away")

    with monkeypatch.context() as patch:
        create = LocalBackend.create
        patch.setattr(LocalBackend, "create", lambda *a: unplug(create(*a), patch.setattr(LocalBackend, "get", unplug)))
        with pytest.raises(OutcomeUnknownError, match="could not be confirmed"):
            add_labels(LABELS)

    assert label_history("labels")[0]["version"] == 1


_KILLED_AT_SYNC = """
import itertools, os, signal, sys
from regrasp.cli.app import main
from regrasp.store import keeping
keeping._THREADS = 1
at, calls, sync = int(sys.argv.pop(1)), itertools.count(), os.fsync
os.fsync = lambda handle: os.kill(os.getpid(), getattr(signal, "SIGKILL", 9)) if next(calls) == at else sync(handle)
main()
"""


@pytest.mark.parametrize("name", ["ingest", "label", "gc"])
def test_a_real_kill_leaves_the_old_state_or_the_new(littered, one, tmp_path, name, run, monkeypatch):
    arguments = {"ingest": [one], "label": ["add", "outcome=success", "-e", "0"], "gc": ["--grace", "0"]}[name]
    monkeypatch.setattr("regrasp.store.keeping._THREADS", 1)  # Two that race to make a folder both sync it.
    done, syncs, sync = shutil.copytree(littered, tmp_path / "done"), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda handle: syncs.append(sync(handle)))
    run(name, *arguments, "--store", done)
    old, new, count = stored_rows(littered), stored_rows(done), len(syncs)

    for at, expected in ((count // 2, old), (count - 1, new)):
        copy = shutil.copytree(littered, tmp_path / f"copy-{at}")
        command = [sys.executable, "-c", _KILLED_AT_SYNC, str(at), name, *arguments, "--store", copy]
        assert subprocess.run(command, capture_output=True).returncode in (-9, 9)
        assert stored_rows(copy) == expected
        assert not verify_store(copy, full=True).damage
        assert run(name, *arguments, "--store", copy).status == 0 and contents(copy) == contents(done)


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
def test_a_write_that_the_system_cuts_short_is_explained_and_harms_nothing(ids, shared, store):
    before = digests(store)
    limited = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (3000, 3000)); import regrasp.cli.app as a; a.main()"

    outcome = subprocess.run([sys.executable, "-B", "-c", limited, "ingest", shared], capture_output=True, text=True)

    assert outcome.returncode == 2 and "cannot be written" in outcome.stderr and "Traceback" not in outcome.stderr
    assert digests(store).items() >= before.items() and files_in(store / "tmp") == []
    assert len(ingest(shared).added) == 4 and not verify_store(full=True).damage


def test_a_server_that_ignores_conditional_puts_is_refused(apart, store, monkeypatch):
    monkeypatch.setattr(LocalBackend, "create", lambda backend, key, content: backend.put(key, content) or True)

    with pytest.raises(RegraspError, match="ignores conditional puts"):
        ingest(apart)
    assert not Path(store, MARKER).exists()

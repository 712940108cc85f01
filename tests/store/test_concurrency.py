import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from store.helpers import Faulty, add_record, column, files_in, litter, once_before

from regrasp.model.errors import RegraspError
from regrasp.sim.arm_dataset import write_dataset
from regrasp.store.annotations import Label
from regrasp.workflows.archive import archive_episodes, restore_episodes
from regrasp.workflows.ask import load_episode, query
from regrasp.workflows.gc import collect_garbage
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, label_history, read_labels
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.verify import verify_store
from regrasp.workflows.vocab import retire_term

NOW = timedelta(0)

_WRITER = """
import sys
from regrasp.store.annotations import Label
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels
print("ready", flush=True)
sys.stdin.read()
ingest(sys.argv[2], sys.argv[3])
for turn in range(2):
    add_labels([Label("apart:0", {f"writer_{sys.argv[1]}_{turn}": turn})])
"""


def test_eight_writers_at_once_lose_nothing(anywhere, apart, short, tmp_path):
    """They create the store together. Each ingests one shared and one own source, and labels the same episode."""
    sources = [write_dataset(tmp_path / f"own-{n}", short[4 + n : 5 + n]) for n in range(8)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", _WRITER, str(n), apart, sources[n]], **pipes) for n in range(8)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 8

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda writer: writer.communicate(timeout=600), writers))

    assert [writer.returncode for writer in writers] == [0] * 8
    assert len(column("id")) == query("FROM arrivals").num_rows == 12
    assert read_labels()[0].values == {f"writer_{n}_{turn}": turn for n in range(8) for turn in range(2)}
    assert [version["version"] for version in label_history("labels")] == list(range(1, 17))
    assert not verify_store(full=True).damage


@pytest.mark.parametrize(("action", "area"), [("put", "episodes/"), ("put", "tables/"), ("create", "log/")])
def test_a_gc_with_no_grace_beside_an_ingest_loses_nothing(ids, shared, store, action, area):
    collected = []
    backend = once_before(Faulty(store), action, area, lambda: collected.extend(collect_garbage(grace=NOW).objects))

    result = ingest(shared, store=backend)

    assert any(item.key.endswith(".mp4") for item in collected)
    assert len(result.added) == 4 and not verify_store(full=True).damage


@pytest.mark.parametrize("moment", [("create", "log/"), ("delete", "raw/")], ids=["before intent", "after intent"])
def test_a_slow_gc_does_not_hit_what_an_ingest_stored_meanwhile(ids, shared, store, moment):
    litter(shared, store)

    collect_garbage(once_before(Faulty(store), *moment, lambda: ingest(shared)), grace=NOW)

    assert len(column("id")) == 8 and not verify_store(full=True).damage


def test_a_slow_archive_does_not_hit_what_was_restored_meanwhile(ids, store, tmp_path):
    backend = once_before(Faulty(store), "delete", "raw/", restore_episodes)

    archive_episodes(str(tmp_path / "cold"), store=backend, where="true")

    assert column("storage") == ["stored"] * 4 and not verify_store(full=True).damage


def test_an_archive_notices_a_release_that_was_made_meanwhile(ids, store, tmp_path):
    backend = once_before(Faulty(store), "create", "log/", lambda: add_record("release", "v1", {"train": ids[:1]}))

    with pytest.raises(RegraspError, match="now selects less"):
        archive_episodes(str(tmp_path / "cold"), store=backend, where="true")
    assert load_episode(0).cameras


def test_a_label_that_lost_a_race_is_checked_again(ids, store):
    backend = once_before(Faulty(store), "create", "log/", lambda: retire_term("outcome", "partial"))

    with pytest.raises(RegraspError, match="partial is retired"):
        add_labels([Label("0", {"outcome": "partial"})], store=backend)


def test_an_ingest_cannot_bring_back_what_was_purged_meanwhile(short, ids, store, tmp_path):
    again = write_dataset(tmp_path / "again", [short[0], short[9]])
    backend = once_before(Faulty(store), "create", "log/", lambda: purge_episodes("test", episodes=ids[:1]))

    result = ingest(again, store=backend)

    assert (result.blocked, column("id", "source LIKE '%apart'")) == (["again:0"], ids[1:])
    assert len(files_in(store / "raw", "*.mp4")) == 4 and not verify_store(full=True).damage

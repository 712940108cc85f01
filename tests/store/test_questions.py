import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from store.helpers import Faulty, column, contents, digests, files_in, flip_a_byte

from regrasp.store import catalog, log
from regrasp.store.annotations import Label
from regrasp.store.store import Store
from regrasp.store.views import VIEWS
from regrasp.workflows.ask import list_episodes, query
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels


def test_the_documented_question_finds_failed_grasps_on_transparent_objects_under_low_light(
    apart, shared, tmp_path, run
):
    rows = [
        "apart:0,failure,missed_grasp,low,glass_1; mug_2",
        "apart:1,success,,low,glass_1",
        "apart:2,failure,collision,low,glass_1",
        "apart:3,failure,missed_grasp,bright,glass_1",
        "shared:0,failure,missed_grasp,low,mug_2",
        "shared:1,failure,missed_grasp,low,undescribed_3",
    ]
    (tmp_path / "log.csv").write_text("\n".join(["episode,outcome,failure_mode,lighting,objects", *rows]), "utf-8")
    (tmp_path / "objects.csv").write_text("object,transparent,mass_g\nglass_1,yes,90\nmug_2,no,310.5\n", "utf-8")
    ids = ingest(apart, shared, sheet=tmp_path / "log.csv", objects=tmp_path / "objects.csv").added
    manual = (Path(__file__).parents[2] / "docs" / "store.md").read_text(encoding="utf-8")
    [where] = re.findall(r'regrasp ls --where "([^"]*transparent[^"]*)"', manual)

    assert [row["id"] for row in run("ls", "--where", where, "--json").json] == ids[:1]
    assert run("sql", "SELECT count(*) AS n FROM objects WHERE mass_g > 100", "--json").json == [{"n": 2}]


def test_ls_has_the_fixed_keys(apart, run, short):
    run("ingest", apart, "--set", "table=oak")

    first = run("ls", "--json").json[0]

    assert first.keys() >= {"id", "source_index", "task", "regime", "duration_s", "license", "table", "operator"}
    assert first["duration_s"] == pytest.approx(len(short[0].times_s) / short[0].rate_hz)


def test_every_view_answers_at_every_commit(ids, shared):
    add_labels([Label("0", {"outcome": "success"})])
    ingest(shared)

    counts = {view: [query(f"FROM {view}", at=at).num_rows for at in range(4)] for view in VIEWS}

    assert counts["episodes"] == counts["arrivals"] == [0, 4, 4, 8]
    assert counts["streams"] == [0, 16, 16, 32]
    assert counts["annotations"] == counts["versions"] == [0, 0, 1, 1]


def test_log_and_diff_tell_what_happened(ids, shared, run):
    run("label", "add", "outcome=success", "-e", "0", "-m", "seen on video")
    added = ingest(shared).added

    assert [entry["action"] for entry in run("log", "--json").json] == ["ingest", "label", "ingest"]
    assert "labels version 1 by tester (seen on video)" in run("log").out
    found = run("diff", 1, "--json").json
    assert (found["added"], found["labels"]["labels"][0]["after"]) == (sorted(added), "success")
    assert run("diff", 3, 2, "--json").json["removed"] == sorted(added)
    assert "added: 4 episodes" in run("diff").out


def test_the_log_holds_no_personal_data(apart, store, run):
    run("ingest", apart, "--set", "operator=Ada")
    run("label", "add", "note=Ada", "-e", "0", "--author", "Ada", "-m", "Ada")
    run("purge", "--operator", "ada", "--reason", "Ada asked", "--yes")

    text = "".join(path.read_text(encoding="utf-8") for path in files_in(store / "log"))
    assert '"purge"' in text and not re.search("Ada|tester|apart", text)


@pytest.fixture
def long_history(ids):
    for score in range(2 * catalog.COMMITS_PER_CHECKPOINT + 3):
        add_labels([Label(ids[score % 4], {"score": score})])
    return contents(), column("score", at=10)


@pytest.mark.parametrize("harm", ["delete", "corrupt"])
def test_the_catalog_is_rebuilt_from_the_store(long_history, store, harm):
    if harm == "delete":
        shutil.rmtree(store / "catalog")
    for path in files_in(store / "catalog"):
        flip_a_byte(path)

    assert (contents(), column("score", at=10)) == long_history
    assert files_in(store / "catalog" / "copies") and files_in(store / "catalog" / "merged")
    assert long_history[1] == [8, 5, 6, 7]
    reader = Faulty(store)
    contents(reader)
    assert len({key for key in reader.reads if key.startswith("log/")}) <= catalog.COMMITS_PER_CHECKPOINT


def test_a_reader_who_may_not_write_needs_no_catalog(long_history, store):
    shutil.rmtree(store / "catalog")

    assert contents(Faulty(store, 0, "full")) == long_history[0]
    assert not (store / "catalog").exists()


def test_a_commit_reads_the_checkpoint_and_not_the_whole_log(long_history, store):
    backend = Faulty(store)

    add_labels([Label("0", {"score": -1})], store=backend)

    assert min(key for key in backend.reads if key.startswith("log/")) == log.entry_key(32)
    assert len(backend.writes) == 5  # Two tables, their spare copies, and the entry.


def test_rows_are_found_across_merged_runs_of_many_row_groups(store, monkeypatch):
    monkeypatch.setattr(catalog, "_MOST_MERGED_ROWS", 9000)
    opened = Store.open(store, create=True)
    for commit in range(40):
        rows = [{"object": f"o{(commit * 997 + n * 31) % 5000}", "attributes": str(commit)} for n in range(700)]
        opened.commit("vocab", lambda change, rows=rows: change.rows["instances"].extend(rows))
    snapshot = Store.open(store).snapshot()

    expected = [str(c) for c in range(40) for n in range(700) if (c * 997 + n * 31) % 5000 in (7, 4999)]
    assert [row["attributes"] for row in snapshot.rows("instances", object=["o7", "o4999"])] == expected
    assert snapshot.at(21).table("instances").num_rows == 21 * 700


def test_measurements_are_never_all_in_memory_and_a_search_reads_only_where_it_finds(store):
    opened, before = Store.open(store, create=True), pa.total_allocated_bytes()
    for commit in range(20):
        rows = [{"episode": f"e{commit}-{n}", "key": "k", "measurement": b"%4096d" % n} for n in range(300)]
        opened.commit("check", lambda change, rows=rows: change.rows["measurements"].extend(rows))
    backend = Faulty(store)
    snapshot = Store.open(backend).snapshot()

    sizes = [len(part) for part in snapshot.in_parts("measurements", ["measurement"])]
    assert sizes == [300] * 20 and pa.total_allocated_bytes() - before < 300 * 4096
    backend.reads.clear()
    assert [int(row["measurement"]) for row in snapshot.rows("measurements", episode=["e7-5"])] == [5]
    assert sum(key.startswith("catalog/copies") for key in backend.reads) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ls", "--where", "lightning = 'low'"], "lighting"),
        (["ls", "--where", "true); SELECT (1"], "single SELECT"),
        (["ls", "--at", "9"], "has no commit 9; the newest is 1"),
        (["sql", "DELETE FROM episodes"], "single SELECT"),
        (["sql", "SELEC 1"], "syntax error"),
        (["show", "e1-ffffffffff"], "matches no episode"),
        (["ls", "--store", "nowhere"], "no store is here"),
    ],
)
def test_a_bad_question_is_explained(ids, run, arguments, cause):
    outcome = run(*arguments)

    assert outcome.status == 2 and cause in outcome.err


def test_sql_reads_and_writes_no_files(ids, run, tmp_path):
    (tmp_path / "private.csv").write_text("a\n1\n", "utf-8")
    before = digests(tmp_path)

    assert run("sql", f"FROM read_csv('{tmp_path / 'private.csv'}')").status == 2
    assert run("sql", f"COPY episodes TO '{tmp_path / 'out.csv'}'").status == 2
    assert digests(tmp_path) == before


def test_users_text_stays_text_in_sql_and_in_the_terminal(apart, run):
    text = "O'Neil\"); DROP VIEW episodes; --\x1b[2J[bold]"
    run("ingest", apart, "--set", f"task={text}", "--set", "select=1")

    assert column("task", '"select" = 1') == [text] * 4
    for arguments in (["ls"], ["show", "0"], ["sql", "SELECT task FROM episodes"]):
        assert text.replace("\x1b", "\\x1b") in run(*arguments).out


def test_keys_may_be_named_like_the_views_own_working_columns(apart):
    keys = ["f", "facts", "age", "commit", "labels", "context", "key", "fixes", "gate", "größe"]
    ingest(apart, context=dict.fromkeys(keys, "x"))

    assert list_episodes()[0].items() >= dict.fromkeys(keys, "x").items()

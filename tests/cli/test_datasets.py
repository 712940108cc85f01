"""The commands of the store take a dataset's path."""

import shutil

import pytest

import regrasp
from regrasp.workflows.purge import purge_episodes


def test_questions_about_a_dataset_need_no_store_and_leave_none(apart, store, run):
    assert [row["source_index"] for row in run("ls", apart, "--json").json] == [0, 1, 2, 3]
    assert run("sql", "SELECT count(*) AS n FROM episodes", apart, "--json").json == [{"n": 4}]
    assert run("show", 2, apart, "--json").json["episode"]["source_index"] == 2
    assert run("interventions", apart, "--json").json["takeovers"] == []
    assert not store.exists()


def test_a_dataset_among_others_is_labelled_listed_and_released_by_itself(ids, apart, shared, run):
    assert run("label", "add", "outcome=failure", shared, "-e", "1-2").status == 0

    assert [row["outcome"] for row in run("ls", shared, "--json").json] == [None, "failure", "failure", None]
    assert [row["id"] for row in run("ls", apart, "--where", "outcome IS NULL", "--json").json] == ids
    assert run("show", 1, shared, "--json").json["episode"]["outcome"] == "failure"
    assert run("sql", "SELECT count(*) AS n FROM episodes", shared, "--json").json == [{"n": 4}]
    release = run("release", "create", "v1", apart, "--waive-review", "a test", "--json").json
    assert sorted(release["parts"]["train"]) == sorted(ids)


def test_a_dataset_that_has_grown_is_listed_whole_and_the_store_is_unchanged(apart, shared, tmp_path, run):
    shutil.copytree(apart, tmp_path / "all/apart")
    commit = regrasp.ingest(tmp_path / "all", link=True).commits[-1]
    shutil.copytree(shared, tmp_path / "all/shared")

    listed = run("ls", tmp_path / "all", "--json")

    assert len(listed.json) == 8 and "without the labels" in listed.err
    assert run("log", "--json").json[0]["commit"] == commit


def test_a_dataset_may_come_before_its_labels(apart, run):
    assert run("label", "add", apart, "outcome=failure", "-e", 1).status == 0

    assert [row["outcome"] for row in run("ls", apart, "--json").json] == [None, "failure", None, None]
    assert "'outcome' is not KEY=VALUE" in run("label", "add", "outcome", "site=lab", "-e", 1).err


@pytest.mark.parametrize("link", [True, False])
def test_a_purged_episode_stays_out_of_questions_about_its_dataset(apart, shared, run, link):
    ids = regrasp.ingest(shared, link=link).added
    run("label", "add", "outcome=failure", "-e", 2)
    purge_episodes("withdrawn", episodes=[ids[1]])

    listed = run("ls", shared, "--json")

    assert [(row["source_index"], row["outcome"]) for row in listed.json] == [(0, None), (2, "failure"), (3, None)]
    assert listed.err.endswith("Left out 1 purged episode.\n") and run("show", 1, shared).status == 2
    regrasp.ingest(apart)  # SQL cannot be narrowed, so a temporary store now answers.
    assert run("sql", "SELECT count(*) AS n FROM episodes", shared, "--json").json == [{"n": 3}]
    purge_episodes("withdrawn", episodes=[ids[0], *ids[2:]])
    assert "all of its episodes have been purged" in run("ls", shared).err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["ls", "--where", "verdct = 'pass'"], "Did you mean verdict?"),
        (["ls", "--where", "outcome = failure"], "single quotes: 'failure'"),
        (["sql", "FROM episods"], "Did you mean episodes?"),
        (["split", "create", "main", "--by", "sesion"], "Did you mean session?"),
        (["show", "appart:1"], "Did you mean apart?"),
    ],
)
def test_a_mistyped_column_or_name_suggests_the_nearest(ids, run, typed, meant):
    assert meant in run(*typed).err


def test_a_key_that_is_nearly_a_standard_one_is_saved_with_a_hint(apart, tmp_path, run):
    (tmp_path / "sheet.csv").write_text("episode,outcom,table\n0,failure,oak\n")

    assert "Did you mean operator?" in run("ingest", apart, "--set", "operater=Ada").out
    assert "Did you mean verdict?" in run("label", "add", "verdit=pass", "-e", 1).out
    imported = run("label", "import", tmp_path / "sheet.csv").out
    assert "Did you mean outcome?" in imported and "table" not in imported


def test_a_sheets_numbers_are_those_of_the_dataset_that_is_named(ids, apart, shared, tmp_path, run):
    (tmp_path / "sheet.csv").write_text("episode,outcome,part\n0,failure,train\n2,success,test\n")
    (tmp_path / "parts.json").write_text('{"train": [0], "test": [2]}')

    assert run("label", "import", tmp_path / "sheet.csv", shared).status == 0

    own = run("ls", shared, "--json").json
    assert [row["outcome"] for row in own] == ["failure", None, "success", None]
    assert [row["outcome"] for row in run("ls", apart, "--json").json] == [None] * 4
    for name in ("sheet.csv", "parts.json"):
        split = run("split", "import", name, tmp_path / name, shared, "--json").json
        assert split["parts"] == {"train": [own[0]["id"]], "test": [own[2]["id"]]}


def test_labels_are_shown_and_removed_by_dataset_and_a_folder_named_like_a_key_is_none(
    ids, apart, shared, tmp_path, run, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grade").mkdir()
    for dataset in (apart, shared):
        run("label", "add", "outcome=failure", "grade=b", "note=seen", dataset, "-e", 1)

    assert run("label", "remove", "labels", "outcome", "apart", "-e", 1).status == 0
    assert run("label", "remove", "labels", "grade", "-e", "apart:1").status == 0

    [mine], [other] = (run("label", "show", name, "--json").json for name in ("apart", "shared"))
    assert mine["episode"] == ids[1] and {"outcome", "grade", "note"} & mine.keys() == {"note"}
    assert (other["outcome"], other["grade"]) == ("failure", "b")


def _converted(run, *arguments):
    outcome = run("convert", *arguments, "--to", "lerobot-v3", "--workers", 1, "--overwrite", "--json")
    assert outcome.status == 0, outcome.err
    return [(one["dataset"], one["source_index"]) for one in outcome.json["episodes"]]


def test_a_dataset_is_converted_by_a_condition_with_no_store(apart, shared, store, tmp_path, run):
    copy, to = tmp_path / "copy", ("--to", "lerobot-v3")

    assert _converted(run, apart, copy, "--where", "source_index IN (1, 3)") == [("", 1), ("", 3)]
    pooled = _converted(run, apart, shared, copy, "--where", "source_index = 2 AND source_path LIKE '%shared'")
    assert pooled == [("shared", 2)] and not store.exists()
    assert "give --keep" in run("convert", apart, tmp_path / "none", *to, "--where", "verdict = 'pass'").err
    refusal = run("convert", apart, tmp_path / "none", *to, "--where", "source_index = 1", "--include", 0)
    assert "--include 0: --where leaves that episode out" in refusal.err


def test_a_condition_goes_by_the_labels_of_a_dataset_that_has_moved_and_grown(apart, shared, tmp_path, run):
    run("label", "add", "grade=a", apart, "-e", "0,2")
    shutil.move(apart, tmp_path / "all/moved")
    shutil.move(shared, tmp_path / "all/new")

    chosen = _converted(run, tmp_path / "all", tmp_path / "copy", "--where", "grade IS NULL", "--drop", "all/new:1-3")

    assert chosen == [("moved", 1), ("moved", 3), ("new", 0)]

from dataclasses import replace

import numpy as np
import pytest
from review.stores import BROKEN, HOSTILE, HOSTILE_TASK, PAUSED, Person, plant_findings

import regrasp
from regrasp import Label
from regrasp.review import sql
from regrasp.sim.arm_dataset import record, write_dataset


def test_filters_reach_context_labels_spans_and_findings(ada, store):
    labels = [Label("1", {"outcome": "failure"}), Label("3", {"phase": "grasp"}, 0.5, 1.0)]
    regrasp.add_labels(labels, store=store)
    expected = {
        ("lighting=low",): [0, 1, 2],
        ("lighting=low", "lighting=bright", "objects=mug_1"): [1, 3, 5, 7],
        ("height_m>=1.3",): [6, 7],
        ("lighting=low", "outcome!=failure"): [0, 2],
        ("lighting=low", "outcome="): [0, 2],
        ("finding=non_finite",): [BROKEN],
        ("span.phase=grasp",): [3],
        (f"task={HOSTILE_TASK}",): [HOSTILE],
        ("task~drop table",): [HOSTILE],
    }

    assert {filters: ada.numbers(f=filters) for filters in expected} == expected
    assert ada.numbers(q="robert") == [HOSTILE] and ada.numbers(q="day 3") == [3]
    assert ada.numbers(sort="-height_m", limit=2, offset=1) == [6, 5]
    counted = ada.get("values", key=["lighting", "objects"], f="lighting=low")
    assert counted["lighting"] == [{"value": "bright", "episodes": 5}, {"value": "low", "episodes": 3}]
    assert counted["objects"][0] == {"value": "plate", "episodes": 3}
    place = ada.get("episodes/1/place", f="lighting=low")
    assert (place["position"], place["total"], place["next"]) == (2, 3, ada.get("episodes/2")["id"])


def test_a_wrong_filter_or_name_is_explained(ada):
    assert "lighting" in ada.get("episodes", 400, f="lightning=low")["error"]
    assert "holds numbers" in ada.get("episodes", 400, f="duration_s>long")["error"]
    assert "is no filter" in ada.get("episodes", 400, f="1; DROP")["error"]
    assert "no episode has a key" in ada.get("episodes", 400, sort='id" --')["error"]
    assert "matches no episode" in ada.get("episodes/99", 404)["error"]
    assert "limit" in ada.get("episodes", 422, limit=10**6)["error"]


def test_lists_follow_what_other_processes_commit(ada, store, tmp_path):
    assert ada.numbers(where="lighting = 'low'") == [0, 1, 2]

    regrasp.add_labels([Label("0", {"lighting": "bright", "severity": 1, "reason": "a key of ours"})], store=store)
    assert ada.numbers(f="severity=1") == ada.numbers(where="severity = 1") == [0]
    regrasp.add_labels([Label("1", {"severity": 1.5})], store=store)  # The column is now of another type.
    write_dataset(tmp_path / "more", [record(50, seconds=1, cameras=())])
    regrasp.ingest(tmp_path / "more", store=store, workers=1)

    assert ada.numbers(f="severity>1.2") == ada.numbers(where="severity > 1.2") == [1]
    known = [{k: v for k, v in row.items() if v not in (None, "")} for row in regrasp.list_episodes(store=store)]
    assert [one["facts"] for one in ada.get("episodes")["episodes"]] == known
    assert ada.queue() == [(PAUSED, "gate"), (0, "unchecked")] and ada.get("gate")["checks"]


def test_sql_reads_the_catalog_and_nothing_else(ada, tmp_path, monkeypatch):
    (tmp_path / "private.csv").write_text("word\nprivate\n")
    refused = [
        f"FROM read_csv('{tmp_path / 'private.csv'}')",
        f"FROM glob('{tmp_path}/*')",
        f"COPY episodes TO '{tmp_path / 'out.csv'}'",
        f"FROM enable_logging(storage = 'file', storage_path = '{tmp_path / 'out.csv'}')",
        "LOAD httpfs",
        "SET enable_external_access = true",
        "DELETE FROM episodes",
        "SELECT 1; DROP TABLE episodes",
    ]
    for text in refused:
        assert "word" not in ada.post("sql", 400, sql=text)["error"]
    ada.get("episodes", 400, where="true); DROP TABLE episodes; SELECT (1")

    found = ada.post("sql", sql="SELECT count(*) AS n, sum(frames) > 0, any_value(objects) FROM episodes -- all")
    assert found["rows"][0][:2] == [8, True] and found["columns"][0] == "n" and not (tmp_path / "out.csv").exists()
    assert ada.post("sql", sql="SELECT DISTINCT role FROM streams WHERE name = 'action'")["rows"] == [["action"]]
    exact = ada.post("sql", sql="SELECT 1747141385130937801, 'nan'::DOUBLE, NULL::DOUBLE")
    assert exact["rows"] == [["1747141385130937801", "nan", None]]
    assert "'single quotes'" in ada.post("sql", 400, sql='FROM episodes WHERE lighting = "low"')["error"]
    assert "views are episodes" in ada.post("sql", 400, sql="FROM nothing")["error"]
    many = ada.post("sql", sql="SELECT repeat('x', 5000) FROM range(2000)")
    assert many["is_cut"] and len(many["rows"]) == 1000 and len(many["rows"][0][0]) == 2000

    monkeypatch.setattr(sql, "MOST_SECONDS", 0.1)
    assert "limit of 0.1 s" in ada.post("sql", 400, sql="SELECT sum(hash(range)) FROM range(1000000000000)")["error"]


@pytest.mark.skipif("sys.platform != 'linux'")
def test_sql_that_takes_too_much_memory_is_stopped_and_the_next_query_runs(ada, monkeypatch):
    monkeypatch.setattr(sql, "MOST_MEMORY_MB", 100)
    monkeypatch.setattr(sql, "MOST_SECONDS", 300)

    assert (
        "limit of 100 MB" in ada.post("sql", 400, sql="SELECT len(list(range::VARCHAR)) FROM range(40000000)")["error"]
    )
    assert ada.numbers(where="source_index = 3") == [3]


def test_the_most_similar_episode_is_the_one_that_moved_alike(serve, tmp_path):
    recordings = [record(seed, seconds=2, cameras=()) for seed in range(6)]
    model = recordings[1]
    slower = model.take(np.arange(len(model.times_s) * 5 // 4) * 4 // 5)
    slower = replace(slower, times_s=np.arange(len(slower.times_s), dtype="f4") / 20)
    regrasp.ingest(write_dataset(tmp_path / "set", [*recordings, slower]), store=tmp_path / "own", workers=1)
    regrasp.check(tmp_path / "own", workers=1)

    assert Person(serve(tmp_path / "own"), "Ada").numbers(like="1")[:2] == [1, 6]


def test_the_gates_counts_are_those_of_the_lists_that_they_link_to(ada, store):
    plant_findings(
        store, {0: [("blur", "info")], 1: [("blur", "warning")], 3: [("blur", "warning"), ("blur", "error")]}
    )

    [row] = [row for row in ada.get("gate")["checks"] if row["check"] == "blur"]

    assert (row["episodes"], row["severity"]) == (2, "error")
    assert ada.numbers(f="finding=blur") == [1, 3] and ada.numbers(f="gate_note=blur") == [0]


def test_a_teams_own_column_is_not_hidden_by_one_of_the_apps_keys(ada, store):
    regrasp.add_labels([Label("0", {"reviewed_by": "Jo"})], store=store)
    ada.decide(1, verdict="pass")

    assert ada.numbers(f="reviewed_by=Jo") == [0] and ada.numbers(f="reviewed_by!=") == [0, 1]
    assert [one["value"] for one in ada.get("values", key="reviewed_by")["reviewed_by"]] == ["Ada", "Jo"]

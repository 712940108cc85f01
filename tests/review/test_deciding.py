import errno
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from review.stores import BROKEN, PAUSED, Person, plant_findings
from support import all_rows, column, episode_rows

import regrasp
from regrasp import Label
from regrasp.store.backends.local import LocalBackend
from regrasp.store.opinions import read_rankings
from regrasp.store.store import Store


def fact(store, number, key):
    return regrasp.list_episodes(f"source_index = {number}", store=store)[0].get(key)


def finished(person, job):
    while job["state"] == "running":
        time.sleep(0.1)
        job = person.get(f"jobs/{job['number']}")
    assert job["error"] is None
    return job["result"]


def test_a_decision_is_a_version_by_its_author_and_shows_in_the_history(ada, store):
    saved = ada.decide(PAUSED, verdict="pass", outcome="failure", failure_mode="Missed grasp", task="Lift it")

    assert saved["versions"].keys() == {"review", "labels", "corrections", "reviewer.ada"}
    authors = regrasp.query(
        "SELECT DISTINCT author, author_kind FROM versions WHERE commit = ?", [saved["commit"]], store=store
    )
    assert authors.to_pylist() == [{"author": "Ada", "author_kind": "person"}]
    [row] = regrasp.list_episodes("failure_mode = 'missed_grasp'", store=store)
    assert (row["verdict"], row["gate_verdict"], row["task"]) == ("pass", "review", "Lift it")
    newest, *_, first = ada.get(f"episodes/{PAUSED}")["history"]
    assert newest["can_undo"] and first["notes"] == ["Ingested from day"]
    assert {one["key"]: one["after"] for one in newest["changes"]}["verdict"] == "pass"
    assert ada.decide(PAUSED, verdict="pass")["commit"] is None


def test_a_decision_that_is_refused_or_cannot_be_written_saves_nothing(ada, store, monkeypatch):
    before = ada.get("session")["commit"]
    one = {"episodes": ["1"]}

    assert "missed_grasp" in ada.post("decisions", 400, **one, values={"failure_mode": "mised_grasp"})["error"]
    assert "empty" in ada.post("decisions", 400, **one, values={"verdict": "pass", "task": " "})["error"]
    ada.post("decisions", 400, **one, spans=[{"start_s": 2, "end_s": 99, "values": {"phase": "grasp"}}])
    ada.post("decisions", 404, episodes=["1", "99"], values={"verdict": "pass"})
    ada.post("decisions", 400, episodes=[], values={"verdict": "pass"})
    ada.post("decisions", 422, values={"verdict": "pass"})

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalBackend, "create", full)
    assert "No space left" in ada.post("decisions", 400, **one, values={"verdict": "reject"})["error"]
    assert ada.get("session")["commit"] == before and fact(store, 1, "verdict") == "pass"


def test_two_apps_at_once_lose_nothing_and_show_where_people_differ(serve, store):
    ada, bo = Person(serve(store), "Ada"), Person(serve(store), "Bo")

    with ThreadPoolExecutor() as pool:
        first = pool.submit(lambda: [ada.decide(n, verdict="pass", outcome="success") for n in (0, 1, 3)])
        second = pool.submit(lambda: [bo.decide(n, verdict="reject" if n == 1 else "pass") for n in (0, 1, 3)])
    replies = [*first.result(), *second.result()]

    assert sum(len(reply["disagreements"]) for reply in replies) == 1
    assert ada.numbers(f="disputed=verdict") == bo.numbers(f="disputed!=") == [1]
    assert ada.numbers(f=["reviewed_by=Bo", "outcome=success"]) == [0, 1, 3]
    shown = bo.get("episodes/1")
    assert {one["reviewer"]: one["values"]["verdict"] for one in shown["opinions"]} == {"Ada": "pass", "Bo": "reject"}
    assert [(row["episodes"], row["disputed"]) for row in ada.get("gate")["reviewers"]] == [(3, 1), (3, 1)]


def test_undo_restores_what_was_there_and_spares_what_others_said(ada, bo, store):
    regrasp.add_labels([Label("1", {"outcome": "partial"})], store=store)
    task = fact(store, 1, "task")
    ada.undo(ada.decide(1, outcome="success", task="Another"))
    assert (fact(store, 1, "outcome"), fact(store, 1, "task")) == ("partial", task)

    agreed, _ = ada.decide(0, verdict="reject"), bo.decide(0, verdict="reject")
    assert "Ada's" in bo.undo(agreed, 400)["error"]
    ada.undo(agreed)
    assert ada.get("episodes/0")["facts"]["verdict"] == "reject"

    earlier, later = ada.decide(PAUSED, verdict="pass"), bo.decide(PAUSED, verdict="reject")
    ada.undo(earlier)
    assert ada.get(f"episodes/{PAUSED}")["facts"]["verdict"] == "reject"
    bo.undo(later)
    assert fact(store, PAUSED, "verdict") == "review"
    ada.undo({"commit": 1}, 400)


@pytest.mark.parametrize("elsewhere", [None, "second_look"])
def test_after_decisions_the_app_lists_what_the_store_holds(ada, store, elsewhere):
    ada.decide(1, outcome="failure", failure_mode="slip")
    regrasp.add_labels([Label("1", {"failure_mode": "drop"})], store=store, into=elsewhere)

    ada.decide(0, 1, verdict="Reject", outcome="partial")

    keys, rows = ("verdict", "outcome", "failure_mode"), regrasp.list_episodes(store=store)
    listed = [one["facts"] for one in ada.get("episodes")["episodes"]]
    assert [[*map(row.get, keys)] for row in listed] == [[*map(row.get, keys)] for row in rows]
    assert ada.numbers(f=["verdict=reject", "outcome=partial"]) == [0, 1]


def test_withdrawing_an_opinion_leaves_the_other_reviewers(ada, bo, store):
    ada.decide(0, outcome="success")
    bo.decide(0, outcome="failure")
    ada.decide(0, verdict="pass")
    assert fact(store, 0, "outcome") == "failure"

    bo.decide(0, outcome=None)

    assert fact(store, 0, "outcome") == "success"


def test_a_selection_is_labelled_in_one_commit_and_undone_in_one(ada):
    saved = ada.post("decisions", episodes={"f": ["lighting=low"]}, values={"outcome": "failure", "scene": "attic"})

    assert saved["episodes"] == 3 and ada.numbers(f=["outcome=failure", "scene=attic"]) == [0, 1, 2]
    ada.undo(saved)
    assert ada.numbers(f="outcome=failure") == ada.numbers(f="scene=attic") == []


def test_a_selection_that_has_grown_since_it_was_shown_is_refused(ada, store):
    body = {"episodes": {"f": ["lighting=low"]}, "values": {"verdict": "reject"}}
    regrasp.add_labels([Label("7", {"lighting": "low"})], store=store)

    assert "from 3 episodes to 4" in ada.post("decisions", 409, **body, count=3)["error"]
    assert fact(store, 7, "verdict") == "pass" and ada.post("decisions", **body, count=4)["episodes"] == 4


def test_the_reward_counts_a_takeover_that_a_person_marked(ada):
    ada.mark(1, 1.0, 1.5, takeover_reason="stalled")

    [reward] = ada.get("episodes/1")["curves"]

    assert np.flatnonzero(reward["values"]).tolist() == [19] and reward["values"][19] == -1


def test_rankings_are_kept_for_each_reviewer_and_the_last_word_counts(ada, bo, store):
    one, two = (ada.get(f"episodes/{n}")["id"] for n in (1, 2))
    ada.post("rankings", first="1", second="2", better="first")
    ada.post("rankings", first="1", second="2", better="second")
    bo.post("rankings", first="1", second="2", better="tie")
    ada.post("rankings", 400, first="1", second=one, better="first")

    found = {(r.author, r.better, r.worse, r.is_tie) for r in read_rankings(Store.open(store).snapshot())}
    assert found == {("Ada", two, one, False), ("Bø 李", one, two, True)}
    assert "better_than" not in regrasp.list_episodes(store=store)[0]


def plant_warnings(store, checks_by_number):
    plant_findings(store, {n: [(check, "warning") for check in checks] for n, checks in checks_by_number.items()})


def test_the_queue_has_the_most_doubtful_first_and_measures_what_the_gate_misses(serve, store):
    plant_warnings(store, {0: ["unknown_outcome"], 1: ["a", "b", "c"], PAUSED: ["a", "b"], 3: ["a"]})
    ada = Person(serve(store, sample=0.02), "Ada")

    queue = ada.queue()
    assert queue[:4] == [(1, "gate"), (PAUSED, "gate"), (0, "gate"), (3, "gate")]
    assert sorted(queue[4:]) == [(5, "spot_check"), (6, "spot_check"), (7, "spot_check")]

    for number, verdict in ((5, "reject"), (6, "pass")):
        ada.post("decisions", episodes=[str(number)], values={"verdict": verdict}, spot_check=True)
    ada.decide(0, outcome="success")
    assert ada.queue() == [(1, "gate"), (7, "spot_check"), (PAUSED, "gate"), (3, "gate")]
    ada.decide(7, verdict="reject")  # Found by browsing, so no fair sample.
    missed = ada.get("gate")["missed"]
    assert (missed["rejected"], missed["episodes"]) == (1, 2)
    assert missed["interval"] == pytest.approx([0.0945, 0.9055], abs=1e-3)


def test_each_reviewer_has_a_queue_of_their_own(ada, bo, store):
    plant_warnings(store, {n: ["a"] for n in range(8)})
    ada.queue(), bo.queue()

    first, second = ada.queue(), bo.queue()
    assert first[0] != second[0] and sorted(first) == sorted(second)
    ada.decide(0, verdict="review")
    ada.decide(1, verdict="pass", assigned_to="bø 李")
    assert {n for n, _ in ada.queue(f="lighting=low")} == {2}
    assert bo.queue(f="lighting=low")[0] == (1, "assigned") and (0, "gate") in bo.queue()


def test_a_models_word_is_a_suggestion_until_a_person_takes_it(ada, store):
    whole = {"predicted_outcome": "failure", "success_probability": 0.4, "review_reason": "instruction_mismatch"}
    labels = [
        Label("3", whole),
        Label("3", {"stall": True}, 1, 2),
        *(Label("3", {"progress": n / 9}, frame=n) for n in (0, 9)),
    ]
    regrasp.add_labels(
        [*labels, Label("5", {"predicted_outcome": "unsure"})], store=store, into="scores", kind="model", author="r1"
    )

    shown = ada.get("episodes/3")
    [suggestion] = shown["suggestions"]
    assert (suggestion["value"], suggestion["author"], suggestion["is_accepted"]) == ("failure", "r1", False)
    assert "outcome" not in shown["facts"] and ada.get("episodes/5")["suggestions"] == []
    assert shown["curves"] == [
        {"name": "progress", "set": "scores", "frames": [0, 9], "values": [0, 1], "times_s": None}
    ]
    assert [(span["kind"], span["is_editable"]) for span in shown["spans"]] == [("model", False)]
    assert ada.queue()[0] == (3, "model")

    ada.post("decisions", episodes=["3"], values={"outcome": "failure"}, inputs=[suggestion["source"]])
    shown = ada.get("episodes/3")
    assert shown["suggestions"][0]["is_accepted"] and shown["history"][0]["inputs"] == ["scores@1"]
    assert ada.queue() == [(PAUSED, "gate")]


def test_an_export_honours_verdicts_outcomes_instructions_and_the_trim_to_the_frame(ada, bo, store, tmp_path):
    ada.decide(PAUSED, verdict="pass", task="Wait, then place it")
    ada.decide(0, 3, 5, 6, verdict="reject")
    bo.decide(0, 3, verdict="reject")
    ada.decide(7, outcome="failure")
    ada.mark(1, 0.2, 1.0, trim=True)
    ada.mark(1, 0.55, 2.0, trim=True)  # Frames 11 to 39, and the first is no key frame.

    release = finished(ada, ada.post("releases", name="v1"))
    finished(ada, ada.post("releases/v1/exports"))

    assert release["left_out"] == {"rejected": len({0, 3, 5, 6, BROKEN}), "failure": 1}
    written = tmp_path / "exports" / "v1-lerobot-v3"
    trimmed, paused = episode_rows(written)
    assert trimmed["length"] == 29 and paused["tasks"] == ["Wait, then place it"]
    recorded = regrasp.load_episode(1, store=store).streams["action"].values
    assert np.array_equal(column(all_rows(written), "action")[:29], recorded[11:40])
    assert json.loads((written / "meta/release.json").read_text())["episodes"][0]["repairs"]["trimmed_by"] == "person"
    assert ada.get("releases")["releases"][0]["approved_by"] == "Ada" and ada.get("releases/v1")["episodes"] == 2
    [pair] = regrasp.audit(store, workers=1)["labellers"]["pairs"]
    assert (pair["key"], pair["episodes"]) == ("verdict", 2)


def test_reports_are_those_that_the_commands_write(serve, store, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ada = Person(client := serve(store), "Ada")
    address = f"/api/reports/takeovers/{finished(ada, ada.post('reports/takeovers'))['commit']}.html"
    regrasp.interventions(store=store, report=tmp_path / "own.html")

    assert client.get(address).content == (tmp_path / "own.html").read_bytes()
    for path in tmp_path.glob("regrasp-review-*/*.html"):
        path.unlink()  # As when videos have crowded it out.
    assert client.get(address).status_code == 400
    finished(ada, ada.post("reports/takeovers"))
    assert client.get(address).status_code == 200
    assert "not drawn" in ada.get("reports/audit/1.html", 400)["error"]

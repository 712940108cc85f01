"""Decisions of people who are quick, change their minds, or work beside each other."""

import threading
import time

import pytest
from review.stores import BROKEN, PAUSED, Person, plant_findings

import regrasp
from regrasp import Label
from regrasp.review import commands
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.web.access import Access


def facts(person, number, *keys):
    shown = person.get(f"episodes/{number}")["facts"]
    return [shown.get(key) for key in keys]


def spans(store, name):
    return [(one.start_s, one.end_s) for one in regrasp.read_labels(name, store=store) if not one.is_whole]


def move(person, origin, target, status=200, **values):
    pair = [(origin, dict.fromkeys(values)), (target, values)]
    body = [{"start_s": start_s, "end_s": end_s, "values": own} for (start_s, end_s), own in pair]
    return person.post("decisions", status, episodes=["1"], spans=body)


def ended(person, job):
    while job["state"] == "running":
        time.sleep(0.05)
        job = person.get(f"jobs/{job['number']}")
    return job


def test_a_write_is_refused_only_if_it_replaces_what_its_author_never_saw(ada, bo):
    stale = {"episodes": ["1"], "seen": ada.get("episodes/1")["commit"]}
    bo.decide(1, verdict="reject")

    refusal = ada.post("decisions", 409, **stale, values={"verdict": "pass", "note": "fine"})["error"]
    assert "day:1, Bø 李 has changed its verdict to 'reject'" in refusal
    assert facts(ada, 1, "verdict", "note") == ["reject", None]
    ada.post("decisions", **stale, values={"verdict": "reject"})
    newer = ada.post("decisions", **stale, values={"outcome": "failure"})

    ada.post("decisions", 409, **stale, values={"outcome": "success"})  # As a "Try again" from before `newer` is.
    ada.post("decisions", **stale, values={"outcome": "success"}, own_commits=[newer["commit"]])
    assert facts(ada, 1, "outcome") == ["success"]


def test_all_that_match_are_those_that_were_shown_less_those_unticked(ada, store):
    body = {"episodes": {"f": ["lighting=low"]}, "values": {"outcome": "failure"}}
    shown = ada.get("episodes", f="lighting=low")
    regrasp.add_labels([Label("0", {"lighting": "bright"}), Label("7", {"lighting": "low"})], store=store)

    ada.post("decisions", 409, **body, count=3, fingerprint=shown["fingerprint"])
    shown = ada.get("episodes", f="lighting=low", sort="-source_index", limit=1)
    ada.post("decisions", **body, fingerprint=shown["fingerprint"], without=[shown["episodes"][0]["id"]])
    assert ada.numbers(f="outcome=failure") == [1, 2]


def test_a_tab_saves_nothing_under_a_name_that_it_does_not_show(serve, store):
    access = Access.plan("127.0.0.1", ["Ada", "Bo"])
    tab = Person(serve(store, access), "Ada")
    tab.headers["x-shown-as"] = "Ada"

    tab.client.get("/", params={"token": access.tokens["Bo"]})
    assert "Bo's link" in tab.post("decisions", 403, episodes=["1"], values={"verdict": "reject"})["error"]
    tab.client.get("/", params={"token": access.tokens["Ada"]})
    assert tab.decide(1, verdict="reject")["versions"].keys() == {"review", "reviewer.ada"}


@pytest.mark.parametrize("kind", ["person", "model"])
def test_undo_gives_a_label_back_to_its_author(ada, store, kind):
    hers = {"store": store, "author": "Cy", "kind": kind}
    regrasp.add_labels([Label("1", {"outcome": "failure", "note": "slipped"})], **hers)

    ada.undo(ada.decide(1, outcome="success"))

    given_by, cy = ada.get("episodes/1")["given_by"], {"author": "Cy", "kind": kind}
    assert (given_by["outcome"], given_by["note"]) == (cy, cy)
    stored = "SELECT DISTINCT author, author_kind AS kind FROM annotations WHERE set_name = 'labels'"
    assert regrasp.query(stored, store=store).to_pylist() == [cy]
    regrasp.add_labels([Label("1", {"outcome": "partial"})], **hers)
    assert facts(ada, 1, "outcome") == ["partial"]


def test_a_span_is_neither_doubled_nor_overwritten(ada, store):
    ada.mark(1, 0.5, 1.0, phase="grasp"), ada.mark(1, 2.0, 2.5, phase="approach")
    first = move(ada, (0.5, 1.0), (0.6, 1.0), phase="grasp")
    second = move(ada, (0.6, 1.0), (0.7, 1.0), phase="grasp")

    assert ada.undo(first)["commit"] is None
    ada.undo(second)
    assert "no longer" in move(ada, (0.7, 1.0), (0.8, 1.0), 409, phase="grasp")["error"]
    assert "another span" in move(ada, (0.6, 1.0), (2.0, 2.5), 409, phase="grasp")["error"]
    assert spans(store, "labels") == [(0.6, 1.0), (2.0, 2.5)]


def test_undo_never_leaves_two_trims(ada, store):
    _, second, third = (ada.mark(1, start_s, 2.0, trim=True) for start_s in (0.1, 0.2, 0.3))

    ada.undo(second)
    assert spans(store, "review") == [(0.3, 2.0)]
    ada.undo(third)
    move(ada, (0.2, 2.0), (0.2, 2.5), trim=True)
    assert spans(store, "review") == [(0.2, 2.5)]


def test_a_bulk_decision_says_so_and_can_be_undone_for_one_episode(ada):
    saved = ada.decide(0, 1, 3, outcome="failure")
    assert ada.get("episodes/1")["history"][0]["episodes"] == 3

    ada.post("undo", commit=saved["commit"], episode="1")

    assert ada.numbers(f="outcome=failure") == [0, 3]


def test_a_success_never_has_a_failure_mode(ada, bo):
    keys = ("outcome", "failure_mode")
    ada.post("decisions", 400, episodes=["1"], values={"outcome": "success", "failure_mode": "slip"})
    bo.decide(0, failure_mode="slip")
    ada.decide(0, 1, outcome="success")
    assert facts(ada, 0, *keys) == ["success", None]

    ada.decide(1, failure_mode="drop")
    assert facts(ada, 1, *keys) == ["failure", "drop"]

    ada.decide(3, outcome="success")
    changed = ada.decide(3, outcome="partial")
    bo.decide(3, failure_mode="slip")
    ada.undo(changed)
    assert facts(ada, 3, *keys) == ["partial", "slip"]


def test_being_unsure_disputes_nothing_and_leaves_anothers_verdict(ada, bo, store):
    ada.decide(PAUSED, verdict="reject")

    assert bo.decide(PAUSED, 1, verdict="review")["disagreements"] == []

    assert ada.numbers(f="disputed!=") == ada.get(f"episodes/{PAUSED}")["disputed"] == []
    assert facts(ada, PAUSED, "verdict") == ["reject"] and ada.queue() == [(1, "gate")]
    assert regrasp.audit(store, workers=1)["labellers"]["pairs"] == []
    ada.decide(PAUSED, verdict="review")
    assert facts(ada, PAUSED, "verdict") == ["review"]


def test_a_disputed_episode_waits_until_it_is_settled(ada, bo, store):
    ada.decide(1, verdict="reject"), bo.decide(1, verdict="pass")
    episode, options = ada.get("episodes/1")["id"], {"store": store, "workers": 1}

    assert ended(ada, ada.post("releases", name="v1", f=["disputed="]))["result"]["left_out"]["disputed"] == 1
    left_out = "SELECT episode FROM citations WHERE kind = 'release_left_out' AND part = 'disputed'"
    assert regrasp.query(left_out, store=store)["episode"].to_pylist() == [episode]
    waived = regrasp.create_release("v2", where="source_index = 1", waive_review="Ada has left", **options)
    assert waived.details["waivers"]["review"]["episodes"] == 1
    ada.decide(1, verdict="pass")
    assert episode in regrasp.create_release("v3", **options).parts["train"]


@pytest.mark.parametrize(("key", "sides"), [("verdict", ("reject", "pass")), ("outcome", ("failure", "success"))])
def test_a_third_reviewer_is_asked_and_settles_a_dispute(ada, bo, client, store, key, sides):
    cy, di = Person(client, "Cy"), Person(client, "Di")
    for person, value in zip((ada, bo), sides, strict=True):
        person.decide(0, 1, 3, **{key: value})
    assert cy.queue()[:3] == [(number, "disputed") for number in (0, 1, 3)] and ada.queue() == [(PAUSED, "gate")]

    cy.decide(0, **{key: sides[0]}), cy.decide(1, **{key: sides[1]}), cy.decide(3, verdict="review")

    assert ada.numbers(f="disputed!=") == [3] and cy.queue() == [(PAUSED, "gate")]
    assert [facts(ada, number, key) for number in (0, 1)] == [[side] for side in sides]
    assert regrasp.create_release("v1", where="source_index <> 0", store=store).details["left_out"]["disputed"] == 1
    di.decide(0, **{key: sides[1]})
    assert ada.get("episodes/0")["disputed"] == [key]


def test_a_name_is_used_only_by_one_release_that_can_be_exported(ada, bo, store, tmp_path, monkeypatch):
    other = write_dataset(tmp_path / "other", [record(50, seconds=3, size=(32, 32), cameras=("front", "wrist"))])
    regrasp.ingest(other, store=store, workers=1)
    refusal = ended(ada, ada.post("releases", name="v1"))["error"]
    assert "could not be exported" in refusal and "press Release" in refusal and "--" not in refusal
    assert "They differ in observation.images.wrist" in refusal

    both_asked = threading.Event()
    monkeypatch.setattr(
        commands, "create_release", lambda **options: both_asked.wait() and regrasp.create_release(**options)
    )
    jobs = [person.post("releases", name="v1", f=["source=day"]) for person in (ada, bo)]
    both_asked.set()

    jobs = [ended(ada, job) for job in jobs]
    assert sorted(job["state"] for job in jobs) == ["done", "failed"]
    assert any("already named 'v1'" in (job["error"] or "") for job in jobs)
    export = ended(ada, ada.post("releases/v1/exports"))
    assert export["state"] == "done" and bo.get("releases")["exports"] == {"v1": export}
    assert ended(ada, ada.post("releases/v1/exports"))["state"] == "done"


def test_search_and_filters_take_what_people_type(ada, store, tmp_path):
    assert ada.get("episodes/3")["title"] == "day:3"
    other = write_dataset(tmp_path / "monday" / "day", [record(50, seconds=1, cameras=())])
    regrasp.ingest(other, store=store, workers=1)
    labels = [
        Label(one["id"], values)
        for one, values in zip(
            ada.get("episodes", f="lighting=low")["episodes"],
            [
                {"task": "Stack 3 bowls", "firmware": "1.9"},
                {"task": "Stack 13 bowls", "firmware": "1.10"},
                {"source": "Kitchen lab", "firmware": "v2.0.1"},
            ],
            strict=True,
        )
    ]
    regrasp.add_labels(labels, store=store)

    searches = {"Stack 3 bowls": [0], "day:3": [3], "kitchen": [2], "monday/day:0": [0], "night:3": []}
    assert {words: ada.numbers(q=words) for words in searches} == searches
    filters = {
        "lighting=Low": [0, 1, 2],
        " height_m > 1.25": [6, 7],
        "firmware>=1.10": [1, 2],
        "source!=day": [2],
        "objects=MUG_1": [1, 3, 5, 7],
    }
    assert {text: ada.numbers(f=text) for text in filters} == filters
    [namesake] = ada.get("episodes", f="source=monday/day")["episodes"]
    assert namesake["title"] == "monday/day:0" and ada.get("session")["namesakes"][str(other)] == "monday/day"


def test_a_named_episode_with_a_fault_of_its_own_gives_way_to_a_usual_one_unless_it_is_the_original(ada, store):
    [broken], [own] = (regrasp.list_episodes(f"source_index = {number}", store=store) for number in (BROKEN, 1))
    named = [{"compare_id": broken["id"]}, {"original_id": broken["id"]}, {"original_id": own["id"]}]
    plant_findings(store, {1: [(f"check_{n}", "warning", {"evidence": one}) for n, one in enumerate(named)]})

    usual, original, itself = (ada.get(f"episodes/1/findings/{number}/compared") for number in range(3))

    assert usual["title"] in ("day:0", "day:3", "day:5", "day:7") and not usual["is_named"]
    assert (original["id"], itself) == (broken["id"], None)


@pytest.mark.parametrize(
    ("query", "released"),
    [
        ({"q": "day:3"}, [3]),
        ({"where": "source_index < 4 -- the morning\r\n", "f": ["lighting=low"]}, [0, 1]),
        ({"f": ["span.phase=grasp"], "sort": "-duration_s"}, [5]),
        ({"like": "1", "f": ["source_index>4"]}, [1, 5, 6, 7]),
    ],
)
def test_any_list_of_episodes_can_be_released(ada, store, query, released):
    ada.mark(5, 0.5, 1.0, phase="grasp")

    assert ended(ada, ada.post("releases", name="v1", **query))["error"] is None

    in_it = "id IN (SELECT episode FROM citations WHERE kind = 'release' AND part = 'train')"
    assert [row["source_index"] for row in regrasp.list_episodes(in_it, store=store)] == released
    assert "no episode is in this list" in ada.post("releases", 400, name="v2", q="nothing-has-this")["error"]

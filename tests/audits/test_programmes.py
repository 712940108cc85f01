"""Splits, runs and the audit as a user meets them, on generated programmes."""

import csv
import hashlib
import json
import shutil
from collections import Counter

import pytest
from store.helpers import add_record, column, digests

from benchmarks.audit_programmes import SHAPES, TASKS, plan_programme, write_programme
from regrasp import Label, RegraspError, add_labels, audit, create_release, create_split, ingest, record_run, trace
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.store.annotations import GATE, Provenance, write_version
from regrasp.store.store import Store

HASH = "ab" * 32


def collect(folder, rows, seed=0, store=None):
    """Ingest them, and let them pass the gate unread."""
    folder, sheet = write_programme(folder, rows, seed)
    ids = ingest(folder, sheet=sheet, license="MIT", store=store, workers=1).added
    labels = {episode: [Label(episode, {"verdict": "pass"})] for episode in ids}
    Store.open(store).commit("check", lambda change: write_version(change, GATE, labels, Provenance("test", "rule")))
    return ids


def trials(successes, count, **context):
    return [{"success": number < successes, **context} for number in range(count)]


def problems(found):
    return [one["code"] for one in found["diagnoses"] if one["is_problem"]]


@pytest.fixture(autouse=True)
def _small_sample(monkeypatch):
    monkeypatch.setattr("regrasp.audits.coverage.SAMPLE", 120)


@pytest.fixture(scope="module")
def _narrow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    return folder / "store", collect(
        folder / "source", plan_programme(SHAPES["narrow"], 500, 0), store=folder / "store"
    )


@pytest.fixture
def narrow(_narrow, store):
    shutil.copytree(_narrow[0], store)
    return _narrow[1]


def test_a_programme_on_two_tables_gets_that_diagnosis_and_a_sheet_that_mends_it(narrow, store, tmp_path, run):
    add_record("release", "v1", create_split("lucky", random=True).parts)
    scored = trials(94, 100, scene="table_1") + trials(41, 100, scene="<b>customer")
    record_run("act", release="v1", checkpoint=HASH, trials=scored)
    assert problems(audit()) == ["few_scenes", "generalisation_gap", "leaky_split"]
    run("plan", "default", "--save")
    before = digests(store / "log")

    found = run("audit", "--next", 903, "-o", tmp_path / "next.csv", "--report", tmp_path / "a.html", "--json").json

    assert problems(found) == ["few_scenes", "generalisation_gap", "leaky_split", "off_budget"]
    assert found["diversity"]["keys"][0]["effective"] == pytest.approx(2, abs=0.1)
    assert "94% of trials" in found["diagnoses"][1]["message"] and "41% under others" in run("audit").out
    with (tmp_path / "next.csv").open(encoding="utf-8-sig") as stream:
        sheet = list(csv.DictReader(stream))
    planned = Counter(found["budget"]["episodes"])
    for row in sheet:
        planned[row["axis"]] += int(row["episodes"])
    assert dict(planned) == pytest.approx({"volume": 561, "scene": 491, "task_tail": 281, "embodiment": 70}, abs=1)
    assert "resembles <b>customer" in sheet[0]["instruction"] and len({row["new_place"] for row in sheet}) >= 10
    assert min(int(row["episodes"]) for row in sheet) >= 5
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "&lt;b&gt;customer" in page and "<b>customer" not in page
    assert digests(store / "log") == before


@pytest.mark.parametrize("home", [{"results": {"success": 0.94}}, {"trials": trials(94, 100, scene="table_1")}])
def test_the_gap_is_seen_across_two_runs_of_one_checkpoint(narrow, home):
    add_record("release", "v1", {"train": narrow})
    record_run("home", release="v1", checkpoint=HASH, **home)
    record_run("away", start="home", trials=trials(41, 100, scene="customer"))

    [gap] = [one["message"] for one in audit(where="source_index < 5")["diagnoses"] if "_gap" in one["code"]]

    assert "94%" in gap and "41%" in gap


def test_unselected_episodes_are_no_resets(narrow):
    even, odd, both = (audit(where=f"source_index < 10 AND source_index % 2 <> {n}")["cost"] for n in (1, 0, 2))

    assert even["usd"] + odd["usd"] == pytest.approx(both["usd"]) and both["reset_hours"] > 0


def test_a_balanced_programme_gets_no_such_diagnosis_until_the_plan_changes(tmp_path, run):
    collect(tmp_path / "balanced", plan_programme(SHAPES["balanced"], 1500, 0))
    create_split("honest", "session,scene")

    assert problems(audit(plan="default")) == []

    assert run("plan", "cross-embodiment", "--save").status == 0
    found = audit(next_usd=100)
    assert problems(found) == ["off_budget"] and found["collect_next"]["rows"][0]["axis"] == "embodiment"
    assert 100 - found["cost"]["usd_per_usable_episode"] < found["collect_next"]["usd"] <= 100


def test_play_adds_states_and_forces_are_read_from_the_signals(tmp_path):
    rows = plan_programme(SHAPES["narrow"], 150, 0)
    for number, row in enumerate(rows):
        row |= {"operator": f"op{number % 3}", "force": 2.0 if number % 3 == 0 else 1.0}
        row |= {"regime": "play"} if number >= 120 else {}
    collect(tmp_path / "mixed", rows)

    found = audit()

    [robot] = found["coverage"]["robots"]
    assert robot["added_by_play"] > robot["visited"] / 2
    assert audit(where="regime <> 'play'")["coverage"]["robots"][0]["added_by_play"] is None
    assert [row["operator"] for row in found["operators"]["people"] if "force" in row["differs_in"]] == ["op0"]


def test_a_plain_source_is_audited_with_no_store(apart, store, tmp_path, run):
    (tmp_path / "context.csv").write_text("episode,operator\n0,Ada\n1,Ada\n2,Bo\n3,Bo\n")
    (apart / "data/chunk-000/episode_000003.parquet").write_bytes(b"cut off")

    found = run("audit", apart, "--sheet", tmp_path / "context.csv", "--report", tmp_path / "a.html", "--json").json

    scenes, operators = found["diversity"]["keys"][0], found["diversity"]["keys"][5]
    assert (scenes["inferred"], scenes["values"], operators["values"], found["verdicts"]) == (True, 1, 2, {"pass": 3})
    assert "unreadable" in problems(found)
    assert "scene-001, inferred: 3 episodes" in (tmp_path / "a.html").read_text("utf-8") and not store.exists()


def test_a_folder_is_audited_with_the_verdicts_that_people_gave_it(shared, tmp_path, run):
    run("ingest", shared, "--workers", 1)
    run("ingest", other := write_dataset(tmp_path / "other", [record(n, cameras=[]) for n in (901, 902, 903)]))
    run("label", "add", "verdict=reject", "-e", "other:1")

    assert run("audit", other, "--json").json["verdicts"] == {"pass": 2, "reject": 1}


@pytest.mark.parametrize("change", ["purged", "grown", "with a sheet"])
def test_a_folders_reviews_and_purges_count_also_where_no_store_has_just_its_episodes(tmp_path, run, change):
    folder = write_dataset(tmp_path / "all/first", [record(n, cameras=[]) for n in range(901, 905)]).parent
    run("ingest", folder, "--workers", 1)
    run("label", "add", "verdict=reject", "-e", 1)
    run("purge", "-e", 2, "--reason", "consent", "--yes")
    (tmp_path / "sheet.csv").write_text("episode,scene\n0,bench\n")
    if change == "grown":
        write_dataset(folder / "second", [record(905, cameras=[])])

    found = run("audit", folder, "--json", *["--sheet", tmp_path / "sheet.csv"] * (change == "with a sheet")).json

    assert found["verdicts"] == {"pass": 2 + (change == "grown"), "reject": 1}
    assert any("Left out 1 purged episode." in one["message"] for one in found["diagnoses"])


def test_labellers_are_compared_where_they_labelled_the_same_episodes(narrow):
    for name, flipped in (("ada", ()), ("bo", range(10, 15))):
        said = [
            Label(e, {"grip": "good" if n < 10 or n in flipped else "bad", "note": f"{name} {n}"})
            for n, e in enumerate(narrow[:20])
        ]
        add_labels(said, into=name, author=name)

    found = audit()

    assert found["labellers"]["pairs"] == [
        {"key": "grip", "labellers": ["ada", "bo"], "episodes": 20, "agreement": 0.75, "kappa": 0.5},
        {"key": "note", "labellers": ["ada", "bo"], "episodes": 20, "agreement": 0, "kappa": None},
    ]
    assert "labellers_disagree" in problems(found)


def test_runs_give_the_gain_from_more_data_and_set_simulators_against_hardware(narrow):
    add_labels([Label(narrow[-1], {"simulator": "mujoco"})])
    add_record("release", "small", {"train": narrow[:100]})
    add_record("release", "large", {"train": narrow[:400], "test": narrow[400:]})
    record_run("first", release="small", checkpoint="cd" * 32, trials=trials(20, 50))
    record_run("second", release="large", checkpoint=HASH, trials=trials(35, 50))
    record_run("in-sim", start="second", simulator="mujoco", trials=trials(98, 100))

    found = audit()

    [gain], [compared] = found["results"]["gains"], found["results"]["across_places"]
    assert gain["points_per_thousand"] == pytest.approx(100) and 0 < gain["interval"][0] < 100 < gain["interval"][1]
    assert {place: own["rate"] for place, own in compared["places"].items()} == {"hardware": 0.7, "mujoco": 0.98}
    assert {"simulated_test", "simulator_gap"} <= set(problems(found))


def test_a_split_is_versioned_grows_without_moving_anyone_and_can_be_audited(tmp_path, run):
    rows = plan_programme(SHAPES["balanced"], 400, 0)
    collect(tmp_path / "early", rows[:200])
    first = run("split", "create", "main", "--by", "Session,scene", "--test", 0.25, "--json").json
    assert run("split", "create", "main", "--json").json["version"] == 1
    collect(tmp_path / "late", rows[200:], seed=1)

    second = run("split", "create", "main", "--json").json

    scene_of = dict(zip(column("id"), column("scene"), strict=True))
    assert (second["version"], second["left_out"], len(second["parts"]["test"])) == (2, {}, 100)
    assert all(set(ids) < set(second["parts"][part]) for part, ids in first["parts"].items())
    assert {scene_of[e] for e in second["parts"]["train"]}.isdisjoint(scene_of[e] for e in second["parts"]["test"])
    assert run("split", "show", "main@1", "--json").json["parts"] == first["parts"]
    assert run("split", "audit", "main").status == 0 and run("split", "audit", "main", "--by", "operator").status == 1
    assert "Choose another name" in run("split", "create", "main", "--by", "operator").err
    assert "Choose another name" in run("split", "import", "main", tmp_path / "early.csv").err


@pytest.mark.parametrize("ending", ["json", "csv"])
def test_an_imported_split_is_audited_for_leaks(narrow, tmp_path, run, ending):
    parts = {"train": list(range(40)), "Validation": list(range(40, 60))}
    sheet = "Episode;Split\n" + "".join(f"{number};{part}\n" for part, own in parts.items() for number in own)
    (tmp_path / f"theirs.{ending}").write_text(json.dumps(parts) if ending == "json" else sheet)

    assert run("split", "import", "theirs", tmp_path / f"theirs.{ending}").status == 0
    audited = run("split", "audit", "theirs", "--json")

    sessions = audited.json["parts"]["val"]["keys"]["session"]
    assert (audited.status, sessions["leaking"], sessions["examples"]) == (1, 10, ["s00002"])


def test_a_random_split_must_be_asked_for_and_warns(narrow, run):
    assert "--random" in run("split", "create", "main").err
    assert "Did you mean operator?" in run("split", "create", "main", "--by", "operater").err
    assert "between 0 and 1" in run("split", "create", "main", "--by", "scene", "--test", 20).err
    assert "Warning: A random split" in run("split", "create", "main", "--random").out


def test_unqualified_operators_are_kept_out_of_a_release_on_request(ids, tmp_path, run):
    facts = [("Ada", "success"), ("Ada", None), ("Bo", "failure"), ("Bo", None)]
    add_labels([Label(e, {"operator": name, "outcome": end}) for e, (name, end) in zip(ids, facts, strict=True)])
    add_labels([Label(episode, {"task": TASKS[0]}) for episode in ids[::2]])
    with pytest.raises(RegraspError, match="qualification_task"):
        create_release("v1", qualified_only=True)
    (tmp_path / "plan.toml").write_text(f"qualification_task = '{TASKS[0]}'\nqualification_episodes = 1")
    run("plan", tmp_path / "plan.toml", "--save")

    release = create_release("v1", qualified_only=True, workers=1)

    assert (release.parts["train"], release.details["left_out"]) == (ids[:2], {"failure": 1, "unqualified": 1})


def test_a_checkpoint_leads_to_its_episodes_and_an_episode_to_its_runs(ids, tmp_path, run):
    add_labels([Label(e, {"scene": "desk", "license": "MIT" if n else "CC-BY-NC-4.0"}) for n, e in enumerate(ids)])
    add_record("release", "base", {"train": ids[:2], "test": ids[3:]})
    add_record("release", "tuned", {"train": ids[2:3]})
    (tmp_path / "ck").mkdir()
    (tmp_path / "ck/model.safetensors").write_bytes(b"weights")
    (tmp_path / "trials.csv").write_text("Trial;Success;Scene\n1;yes;Desk\n2;yes;desk\n3;no;kitchen\n4;no;unknown\n")
    run("run", "record", "pre", "--release", "base", "--checkpoint", HASH, "--result", "loss=0.5")
    run("run", "record", "fine", "--release", "tuned", "--checkpoint", tmp_path / "ck", "--from", "pre")

    tested = run(
        "run", "record", "test", "--checkpoint", tmp_path / "ck", "--trials", tmp_path / "trials.csv", "--json"
    )
    report = run("trace", hashlib.sha256(b"weights").hexdigest()[:16], "--use", "commercial", "--json")

    found = tested.json["places"]["hardware"]
    assert (tested.json["kind"], tested.json["trained_on"]) == ("evaluation", ["base", "tuned"])
    assert [(found[side]["successes"], found[side]["trials"]) for side in ("seen", "unseen")] == [(2, 2), (0, 1)]
    assert (
        [one["id"] for one in report.json["episodes"]]
        == ids[:3]
        == [one["id"] for one in trace(tmp_path / "ck")["episodes"]]
    )
    assert (report.status, report.json["licensing"]["refused"]) == (1, ids[:1])
    used = {n: {one["name"]: one["trained_on_it"] for one in trace(ids[n])["runs"]} for n in (0, 2, 3)}
    assert used[0] == dict.fromkeys(("pre", "fine", "test"), True) and used[2] == {"fine": True, "test": True}
    assert used[3] == dict.fromkeys(("pre", "fine", "test"), False)
    assert run("purge", "-e", 0, "--reason", "consent", "--yes", "--json").json["runs"] == ["fine", "pre", "test"]
    assert "which was purged" in run("trace", ids[0]).out and "1 episode purged since" in run("trace", "test").out


BAD_REQUESTS = [
    (["run", "record", "a", "--release", "v1"], "--checkpoint"),
    (["run", "record", "a", "--release", "v9", "--checkpoint", "cd" * 32], "no release is named"),
    (["run", "record", "a", "--release", "v1", "--checkpoint", "nowhere"], "is no file"),
    (["run", "record", "a", "--from", "old", "--result", "success=94"], "from 0 to 1"),
    (["run", "record", "a", "--from", "old", "--trials", "trials.csv"], "line 3: success is 'maybe'"),
    (["run", "record", "a", "--from", "old", "--trials", "units.csv"], "line 2: table_height_m is '0.72 m'"),
    (["run", "record", "old", "--from", "old"], "runs never change"),
    (["trace", "trials.csv"], "no run has the checkpoint"),
    (["trace", "nothing"], "no run, release, checkpoint or episode"),
    (["audit", "--plan", "crossembodiment"], "cross-embodiment"),
    (["audit", "--next", "0"], "above 0"),
    (["audit", "--next-usd", "1e11"], "at most 1,000,000"),
    (["audit", "--where", "false"], "no episode matches"),
]


def test_bad_requests_are_refused_with_their_cause(ids, run, tmp_path, monkeypatch):
    add_record("release", "v1", {"train": ids})
    record_run("old", release="v1", checkpoint=HASH)
    (tmp_path / "trials.csv").write_text("success\ntrue\nmaybe\n")
    (tmp_path / "units.csv").write_text("success,table_height_m\ntrue,0.72 m\n")
    add_labels([Label(ids[0], {"table_height_m": 0.72})])
    monkeypatch.chdir(tmp_path)

    for arguments, cause in BAD_REQUESTS:
        outcome = run(*arguments)
        assert outcome.status == 2 and cause in outcome.err, arguments

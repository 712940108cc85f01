import re
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from store.helpers import column, digests, files_in, flip_a_byte
from store.reading import store_datasets

from regrasp import RegraspError
from regrasp.formats.lerobot.episode import LeRobotEpisode
from regrasp.gate.measure import episode as gate
from regrasp.gate.saved import check_store
from regrasp.sim.arm_dataset import STATE, TASK, write_dataset
from regrasp.store.annotations import Label
from regrasp.store.store import Store
from regrasp.workflows.ask import list_episodes, load_episode, query, show_episode
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, label_history, read_labels


def test_labels_apply_to_an_episode_a_span_or_a_frame_and_rewrite_no_episode(ids, store, run):
    before = digests(store / "episodes"), digests(store / "raw")

    run("label", "add", "outcome=failure", "score=0.5", "-e", "0")
    run("label", "add", "phase=Grasp", "--span", "0.25:0.75", "-e", ids[0][:10])
    run("label", "add", "reward=1", "--frame", "7", "-e", ids[0])

    assert read_labels() == [
        Label(ids[0], {"outcome": "failure", "score": 0.5}),
        Label(ids[0], {"phase": "grasp"}, 0.25, 0.75),
        Label(ids[0], {"reward": 1}, frame=7),
    ]
    assert query("SELECT frame, number FROM annotations WHERE key = 'reward'").to_pylist() == [
        {"frame": 7, "number": 1}
    ]
    assert (digests(store / "episodes"), digests(store / "raw")) == before


def test_a_version_records_its_author_inputs_and_vocabulary_and_stores_only_what_changed(ids, run):
    add_labels([Label(episode, {"score": 1}) for episode in ids], into="scores", author="lift", kind="rule")
    run("vocab", "add", "phase", "pour", "Tilting a container")
    new = [Label(episode, {"score": 2 if episode == ids[2] else 1}) for episode in ids]

    assert add_labels(new, into="scores", author="net", kind="model", inputs=["scores@1"]) == {"scores": 2}
    assert add_labels(new, into="scores") == {}

    facts = [(v["author"], v["author_kind"], v["inputs"], v["vocabulary_version"]) for v in label_history("scores")]
    assert facts == [("lift", "rule", [], 1), ("net", "model", ["scores@1"], 2)]
    assert [row["episode"] for row in Store.open().snapshot().rows("annotations") if row["version"] == 2] == [ids[2]]


def test_any_version_can_be_read_compared_and_restored(ids, run):
    add_labels([Label("0", {"outcome": "success"}), Label("1", {"outcome": "failure"})], author="net", kind="model")
    add_labels([Label("0", {"outcome": "partial"}), Label("2", {"outcome": "success"})])
    run("label", "remove", "labels", "-e", "1")

    changes = run("diff", "labels@1", "labels@3", "--json").json
    assert {c["episode"]: (c["before"], c["after"]) for c in changes} == {
        ids[0]: ("success", "partial"),
        ids[1]: ("failure", None),
        ids[2]: (None, "success"),
    }
    assert run("label", "restore", "labels@1").out == "Saved the labels (version 4). Earlier versions are kept.\n"
    assert column("outcome") == ["success", "failure", None, None]
    assert set(query("SELECT author FROM annotations")["author"].to_pylist()) == {"net"}
    assert len(run("label", "show", "labels@2", "--json").json) == 3


def test_a_persons_label_outranks_a_later_one_by_a_model_in_another_set(ids):
    add_labels([Label("0", {"outcome": "failure"})])
    guesses = [Label(number, {"outcome": "success", "confidence": 0.9}) for number in (0, 1)]
    add_labels(guesses, into="guesses", author="net", kind="model")

    assert column("outcome") == ["failure", "success", None, None]
    assert column("confidence") == [0.9, 0.9, None, None]


def test_corrections_lie_over_the_manifest_and_leave_it_as_recorded(ids, run):
    run("label", "add", "task=Stack the cups", "regime=play", f"unit:{STATE}=rad", "licence=MIT", "site=007", "-e", "1")

    episode, [row] = load_episode(1), list_episodes("source_index = 1")
    assert (episode.tasks, episode.manifest.regime, episode.streams[STATE].spec.unit) == (
        ["Stack the cups"],
        "play",
        "rad",
    )
    assert (row["task"], row["license"], row["site"]) == ("Stack the cups", "MIT", "007")
    assert query("SELECT episode FROM streams WHERE unit = 'rad'")["episode"].to_pylist() == [ids[1]]
    assert show_episode(1)["manifest"]["task"] == load_episode(1, at=1).manifest.task == TASK


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["failure_mode=mised_grasp", "-e", "0"], "The nearest: missed_grasp"),
        (["outcome=success", "-e", "0,9"], "'9': matches no episode"),
        (["outcome=success"], "no episode was named"),
        (["outcome=success", "--where", "false"], "no episode matches"),
        (["phase=lift", "-e", "0", "--span", "1:9"], "is no span of it"),
        (["phase=lift", "-e", "0", "--frame", "900"], "so no frame 900"),
        (["verdict=pass", "-e", "0", "--kind", "model", "--author", "net"], "holds people's verdicts"),
        (["verdict=pass", "-e", "0", "--in", "gate"], "only `regrasp check` writes"),
        (["site=lab", "-e", "0", "--in", "mine"], "belongs in the set corrections"),
        (["note=x", "-e", "0", "--in", "../up"], "cannot be a name"),
        (["unit:torque=Nm", "-e", "0"], "has no stream 'torque'"),
    ],
)
def test_a_bad_label_is_explained_and_changes_nothing(ids, run, store, arguments, cause):
    before = digests(store)

    outcome = run("label", "add", *arguments)

    assert (outcome.status, digests(store)) == (2, before)
    assert cause in outcome.err


def test_a_sheet_of_spans_is_imported_whole_or_not_at_all(ids, tmp_path, run):
    sheet = tmp_path / "spans.csv"
    rows = "Episode;Start_s;End_s;Phase\n0;0;0,5;approach\n0;0,5;1,25;grasp\n"
    sheet.write_text(rows + "1;0;1;grab\n", "utf-8")
    assert "spans.csv, line 4: phase 'grab' is not in the vocabulary" in run("label", "import", sheet).err
    assert label_history() == []

    sheet.write_text(rows, "utf-8")
    run("label", "import", sheet, "--in", "phases")

    assert [label.place[:2] for label in read_labels("phases")] == [(0, 0.5), (0.5, 1.25)]
    assert label_history("phases")[0]["inputs"][0].startswith("spans.csv sha256:")


def test_of_an_edited_listing_only_the_edits_are_imported(ids, tmp_path, run):
    check_store(workers=1)
    run("ls", "--output", tmp_path / "list.xlsx")
    book = openpyxl.load_workbook(tmp_path / "list.xlsx")
    book.active.cell(3, [cell.value for cell in book.active[1]].index("outcome") + 1, "success")
    book.save(tmp_path / "list.xlsx")

    assert (
        run("label", "import", tmp_path / "list.xlsx").out
        == "Saved the labels (version 1). Earlier versions are kept.\n"
    )
    assert read_labels() == [Label(ids[1], {"outcome": "success"})]


def test_terms_are_added_retired_and_mapped_forward_but_never_redefined(ids, run):
    run("vocab", "add", "failure_mode", "fumble", "Lost its hold")
    run("label", "add", "failure_mode=fumble", "-e", "0")
    assert "never redefined" in run("vocab", "add", "failure_mode", "fumble", "Something else").err

    run("vocab", "map", "failure_mode", "fumble", "slip")
    run("vocab", "map", "failure_mode", "slip", "drop")
    run("vocab", "retire", "failure_mode", "timeout")

    assert column("id", "failure_mode = 'drop'") == ids[:1]
    assert query("SELECT value, recorded FROM annotations WHERE key = 'failure_mode'").to_pylist() == [
        {"value": "drop", "recorded": "fumble"}
    ]
    assert column("failure_mode", at=3)[0] == "fumble"
    assert "fumble is retired. Use drop." in run("label", "add", "failure_mode=fumble", "-e", "1").err
    assert "timeout is retired" in run("label", "add", "failure_mode=timeout", "-e", "1").err
    assert "retired" in run("vocab", "map", "failure_mode", "drop", "fumble").err
    assert "never redefined" in run("vocab", "add", "failure_mode", "fumble", "Lost its hold").err
    assert "fumble" not in run("vocab", "list", "--version", 1).out


@pytest.fixture
def measured(monkeypatch):
    """The lengths of the episodes that were measured."""
    seen, measure = [], gate.measure

    def counting(episode, *arguments, **options):
        seen.append(len(episode.lead))
        return measure(episode, *arguments, **options)

    monkeypatch.setattr(gate, "measure", counting)
    return seen


@pytest.fixture
def one_broken(healthy, tmp_path):
    state = healthy[1].signals[STATE].copy()
    state[10:12] = np.nan
    broken = replace(healthy[1], signals={**healthy[1].signals, STATE: state})
    return ingest(write_dataset(tmp_path / "broken", [healthy[0], broken, healthy[2]])).added


def test_check_saves_its_findings_and_measures_only_new_episodes(one_broken, measured, healthy, tmp_path):
    check_store(workers=1)
    assert (len(measured), column("verdict")) == (3, ["pass", "reject", "pass"])
    [finding] = query("SELECT episode, stream, start_s FROM findings WHERE severity = 'error'").to_pylist()
    assert finding == {"episode": one_broken[1], "stream": STATE, "start_s": pytest.approx(0.5)}
    assert label_history("gate")[0]["author_kind"] == "rule"

    check_store(workers=1)
    check_store(workers=1, video=False)
    assert (len(measured), len(label_history("gate"))) == (3, 1)

    ingest(write_dataset(tmp_path / "more", healthy[3:4]))
    check_store(workers=1)
    assert (measured[3:], len(label_history("gate"))) == ([len(healthy[3].times_s)], 2)


def test_a_persons_verdict_outranks_the_gates_and_survives_later_checks(one_broken, run):
    check_store(workers=1)
    run("label", "add", "verdict=pass", "-e", "1")
    run("label", "add", "verdict=reject", "-e", "2")

    result = check_store(workers=1)

    expected = ["pass", "pass", "reject"]
    assert [episode.verdict for episode in result.episodes] == column("verdict") == expected
    assert [ref.verdict for ref in store_datasets()[0].episodes] == expected
    assert column("gate_verdict") == ["pass", "reject", "pass"]


@pytest.mark.parametrize("harm", [flip_a_byte, lambda path: path.unlink()])
def test_damage_to_the_store_is_not_saved_as_a_verdict(ids, store, harm):
    harm(files_in(store, "*.mp4")[0])

    check_store(workers=1)

    assert column("verdict").count(None) == 1


def test_a_schema_that_requires_a_label_does_not_let_it_bypass_the_vocabulary(ids, tmp_path, run):
    (tmp_path / "context.toml").write_text('owner = "x"\n[keys.outcome]\nrequired = true\n', "utf-8")
    run("vocab", "schema", tmp_path / "context.toml")

    assert "not in the vocabulary" in run("label", "add", "outcome=great", "-e", "0").err
    assert "holds context" in run("label", "add", "outcome=great", "-e", "0", "--in", "corrections").err


def test_episodes_can_be_named_by_ranges(ids, run):
    assert run("label", "add", "outcome=success", "-e", "0,apart:2-3").status == 0

    assert column("outcome") == ["success", None, "success", "success"]
    assert "runs upwards" in run("label", "add", "outcome=failure", "-e", "3-1").err


def test_a_persons_label_outranks_the_manifests_context_which_outranks_a_models(healthy, tmp_path, store, monkeypatch):
    load, own = LeRobotEpisode.load, {"outcome": "success", "site": "lab"}

    def with_context(ref):
        episode = load(ref)
        return replace(episode, manifest=replace(episode.manifest, context=own))

    monkeypatch.setattr(LeRobotEpisode, "load", with_context)
    write_dataset(tmp_path / "arm", healthy[:4])
    (tmp_path / "sheet.csv").write_text("episode,outcome\n3,partial\n")
    assert not ingest(tmp_path / "arm", sheet=tmp_path / "sheet.csv", workers=1).differs

    add_labels([Label("0", {"outcome": "failure", "site": "depot"})], author="ann")
    add_labels([Label(n, {"outcome": "partial"}) for n in "01"], into="guesses", author="net", kind="model")

    rows = list_episodes()
    assert [row["outcome"] for row in rows] == ["failure", "success", "success", "partial"]
    assert [row["site"] for row in rows] == ["depot", "lab", "lab", "lab"]


def test_a_success_has_no_failure_mode_wherever_it_is_written(ids, run, tmp_path, apart):
    def stored():
        return list(zip(column("outcome"), column("failure_mode"), strict=True))

    sheet = tmp_path / "notes.csv"
    sheet.write_text("episode,success,failure_mode\n0,no,slip\n1,yes,drop\n")
    for words in (["label", "import", sheet], ["ingest", apart, "--sheet", sheet]):
        assert re.search("line 3.*a success has no failure mode", run(*words).err.replace("\n", " "))
    assert "no failure mode" in run("label", "add", "outcome=success", "failure_mode=slip", "-e", 0).err
    with pytest.raises(RegraspError, match="no failure mode"):
        add_labels([Label(ids[0], {"outcome": "success"}), Label(ids[0], {"failure_mode": "slip"})])
    failed = {"outcome": "failure", "failure_mode": "slip"}
    add_labels([Label(ids[0], failed), Label(ids[2], {"outcome": "success"}), Label(ids[3], {"outcome": "partial"})])
    add_labels([Label(ids[1], failed)], into="scores", kind="model", author="judge")

    run("label", "add", "outcome=success", "-e", 0, "-e", 1)
    run("label", "add", "failure_mode=drop", "-e", 2, "-e", 3)

    expected = [("success", None), ("success", None), ("failure", "drop"), ("partial", "drop")]
    assert stored() == expected
    assert run("ingest", apart, "--set", "failure_mode=slip").status != 2 and stored() == expected


@pytest.mark.parametrize("is_known", [False, True])
def test_an_ingested_failure_mode_leaves_a_recorded_partial_success_partial(healthy, tmp_path, is_known):
    stated = [{"outcome": "partial"}, {"outcome": "success"}, {"outcome": "unknown"}]
    day = write_dataset(tmp_path / "day", [replace(healthy[n], attributes=own) for n, own in enumerate(stated)])
    (tmp_path / "modes.csv").write_text("episode,failure_mode\n0-2,slip\n")
    if is_known:
        ingest(day, workers=1)

    ingest(day, sheet=tmp_path / "modes.csv", workers=1)

    assert (column("outcome"), column("failure_mode")) == (["partial", "failure", "failure"], ["slip"] * 3)

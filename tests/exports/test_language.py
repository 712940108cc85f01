"""Phases and spans go out as LeRobot's language columns, and come back in."""

import numpy as np
import pytest
from support import all_rows, edit_table, episode_rows, snapshot

import regrasp
from regrasp import Label, Recorder
from regrasp.formats.language import EVENTS, PERSISTENT
from regrasp.sim.arm_dataset import record, write_dataset

V3 = {"to": "lerobot-v3", "workers": 1}


@pytest.fixture
def ids(tmp_path):
    """The first of two episodes reaches for a second, grasps for half a second, and slips meanwhile."""
    source = write_dataset(tmp_path / "source", [record(seed, seconds=2, cameras=[]) for seed in range(2)])
    ids = regrasp.ingest(
        source, context={"operator": "Ana Lopez", "scene": "bench", "regime": "teleop"}, workers=1
    ).added
    labels = [Label(one, {"verdict": "pass", "outcome": "success"}) for one in ids]
    labels += [Label(ids[0], {"phase": "approach"}, 0, 1), Label(ids[0], {"phase": "grasp"}, 1, 1.5)]
    regrasp.add_labels([*labels, Label(ids[0], {"note": "Ana Lopez let it slip"}, 1.2, 1.4)])
    return ids


def subtasks(folder, episode=0):
    rows = [row for row in all_rows(folder).to_pylist() if row["episode_index"] == episode]
    assert all(row[PERSISTENT] == rows[0][PERSISTENT] for row in rows)
    assert {(own["role"], own["style"]) for own in rows[0][PERSISTENT]} <= {("assistant", "subtask")}
    return [(own["content"], round(own["timestamp"], 3)) for own in rows[0][PERSISTENT]]


def spans(name, store):
    found = (label for label in regrasp.read_labels(name, store=store) if label.end_s)
    return sorted(
        (*item, round(label.start_s, 3), round(label.end_s, 3)) for label in found for item in label.values.items()
    )


def test_an_export_has_them_on_its_own_clock_and_the_context_in_its_table(ids, tmp_path):
    regrasp.add_labels([Label(ids[0], {"trim": True}, 0.4, 2)], into="review")
    regrasp.create_release("v1", fps=10, workers=1)
    regrasp.export("v1", copy := tmp_path / "v1", **V3)

    noted = [(row["timestamp"], own["content"]) for row in all_rows(copy).to_pylist() for own in row[EVENTS]]
    [first, second] = episode_rows(copy)
    assert subtasks(copy) == [("approach", 0), ("grasp", 0.6), ("", 1.1)] and subtasks(copy, 1) == []
    assert noted == [(pytest.approx(time_s), f"note: {first['operator']} let it slip") for time_s in (0.8, 0.9)]
    assert (second["outcome"], second["regime"], second["scene"]) == ("success", "teleop", "bench")
    assert first["operator"].startswith("op-") and not any(b"Lopez" in content for content in snapshot(copy).values())


@pytest.mark.parametrize("has_field", [True, False])
def test_they_come_back_once_even_if_lerobots_tools_drop_the_episodes_own_columns(ids, store, tmp_path, has_field):
    regrasp.convert(store, copy := tmp_path / "copy", **V3)
    if not has_field:
        edit_table(
            copy / "meta/episodes/chunk-000/file-000.parquet", lambda table: table.drop_columns("labelled_spans")
        )

    regrasp.ingest(copy, store=tmp_path / "other", workers=1)

    assert spans("recorded", tmp_path / "other") == [] or not has_field
    assert spans("carried" if has_field else "recorded", tmp_path / "other") == [
        ("note", f"{episode_rows(copy)[0]['operator']} let it slip", 1.2, 1.4),
        ("phase", "approach", 0, 1),
        ("phase", "grasp", 1, 1.5),
    ]


def test_a_sources_own_subtasks_follow_a_trim_and_give_way_to_a_persons_phase(ids, store, tmp_path):
    regrasp.convert(store, first := tmp_path / "first", **V3)
    edit_table(first / "meta/episodes/chunk-000/file-000.parquet", lambda table: table.drop_columns("labelled_spans"))
    other = {"store": tmp_path / "other"}
    episode = regrasp.ingest(first, workers=1, **other).added[0]
    regrasp.add_labels(
        [Label(episode, {"trim": True}, 1.1, 2), Label(episode, {"verdict": "pass"})], into="review", **other
    )
    regrasp.convert(other["store"], tmp_path / "trimmed", keep="pass,review", **V3)
    regrasp.add_labels([Label(episode, {"phase": "place"}, 1.3, 2)], **other)
    regrasp.convert(other["store"], tmp_path / "relabelled", keep="pass,review", **V3)

    assert subtasks(tmp_path / "trimmed") == [("grasp", 0), ("", 0.4)]
    assert subtasks(tmp_path / "relabelled") == [("grasp", 0), ("place", 0.2)]


def test_phases_side_by_side_are_one_subtask_and_a_rules_phase_gives_way(tmp_path):
    episode = regrasp.ingest(write_dataset(tmp_path / "arms", [record(9, cameras=())]), store=tmp_path / "s").added[0]
    spans = (("left holds", 0, 1), ("right holds", 0.5, 1.6), ("retreat", 1.5, 1.8))
    regrasp.annotate(marks=[Label(episode, {"phase": name}, *span) for name, *span in spans], store=tmp_path / "s")
    by_rule = {"into": "rules", "kind": "rule", "author": "rule"}
    regrasp.add_labels([Label(episode, {"phase": "lift"}, 0, 2)], store=tmp_path / "s", **by_rule)
    regrasp.convert(tmp_path / "s", tmp_path / "copy", keep="pass,review", **V3)

    both = [("left holds", 0), ("left holds and right holds", 0.5), ("right holds", 1), ("retreat", 1.5), ("lift", 1.8)]
    assert subtasks(tmp_path / "copy")[:5] == both


def test_a_trainer_gets_a_persons_words_and_a_store_gets_the_terms_back(ids, store, tmp_path, run):
    run("vocab", "add", "phase", "pour_water", "Tilting the cup")
    run("annotate", "--mark", "1=0 Reach for the cup's rim, 0.5 pour water, 1 grasp, 1.5 give it to Ana Lopez")
    regrasp.create_release("v1", workers=1)

    regrasp.export("v1", tmp_path / "export", **V3)
    regrasp.convert(store, tmp_path / "copy", **V3)
    regrasp.ingest(tmp_path / "copy", store=tmp_path / "other", workers=1)

    for copy in (tmp_path / "export", tmp_path / "copy"):
        words = ["Reach for the cup's rim", "pour water", "grasp", f"give it to {episode_rows(copy)[1]['operator']}"]
        assert [text for text, _ in subtasks(copy, 1)] == words
    assert {("phase", "reach_for_the_cup_s_rim", 0, 0.5), ("phase", "pour_water", 0.5, 1)} <= {
        *spans("carried", tmp_path / "other")
    }


def test_a_recorders_phases_are_subtasks_in_v3_only(tmp_path):
    with Recorder(tmp_path / "rig", task="Stack", sim_fps=10) as recorder:
        recorder.start()
        for step in range(20):
            recorder.phase("reach for the cup" if step < 12 else "lift it")
            recorder.step([step, 0], np.array([step, 1.0]))
        recorder.end("success")

    notes = regrasp.convert(tmp_path / "rig", tmp_path / "new", **V3).notes
    regrasp.convert(tmp_path / "rig", tmp_path / "bare", drop_features="phase", **V3)
    regrasp.convert(tmp_path / "rig", tmp_path / "old", to="lerobot-v2.1", workers=1)

    assert subtasks(tmp_path / "new") == [("reach for the cup", 0), ("lift it", 1.2)]
    assert any(note.startswith(f"Phases and spans are in {PERSISTENT},") for note in notes)
    assert all(PERSISTENT not in all_rows(tmp_path / name).schema.names for name in ("old", "bare"))


def test_a_trainer_that_cannot_load_them_gets_none_or_no_command(ids, tmp_path, monkeypatch):
    regrasp.create_release("v1", workers=1)
    monkeypatch.setattr("regrasp.formats.lerobot.releases.installed_version", lambda: "0.4.4")

    usual = regrasp.export("v1", tmp_path / "usual", **V3)
    regrasp.export("v1", tmp_path / "fork", preset="evo-rl", **V3)

    assert usual.train_command is None and "cannot load language columns" in usual.notes[-1]
    assert {PERSISTENT, EVENTS}.isdisjoint(all_rows(tmp_path / "fork").schema.names)


def test_idle_time_alone_is_no_subtask(tmp_path):
    source = write_dataset(tmp_path / "source", [record(0, seconds=2, cameras=[])])
    [episode] = regrasp.ingest(source, workers=1).added
    regrasp.add_labels(
        [Label(episode, {"phase": "idle", "phase_number": 0}, 0, 1)], into="found", kind="rule", author="finder"
    )

    regrasp.convert(tmp_path / "store", tmp_path / "copy", **V3)

    assert {PERSISTENT, EVENTS}.isdisjoint(all_rows(tmp_path / "copy").schema.names)


@pytest.mark.parametrize("to", ["lerobot-v3", "lerobot-v2.1", "mcap"])
def test_a_person_whom_only_a_span_names_gets_a_pseudonym(ids, tmp_path, to):
    regrasp.add_labels([Label(ids[1], {"supervisor": "Zed Quux"}, 0, 1)])
    regrasp.create_release("v1", workers=1)

    regrasp.export("v1", copy := tmp_path / "v1", to=to, workers=1)

    regrasp.ingest(copy, store=tmp_path / "other", workers=1)
    [name] = [value for key, value, *_ in spans("carried", tmp_path / "other") if key == "supervisor"]
    assert name.startswith("op-")
    assert to != "lerobot-v3" or "Quux" not in str(all_rows(copy).to_pylist())


def test_what_is_private_in_a_span_is_hidden_in_the_columns_as_in_the_table(ids, store, tmp_path):
    private = {"calibration_dir": "/odd/place/cal", "host": "r9", "checked_by": "Al", "subtask": "give it to Ana Lopez"}
    regrasp.add_labels([Label(ids[1], private, 0.5, 1)])

    regrasp.convert(store, copy := tmp_path / "copy", **V3)

    listed = {span["key"]: span["value"] for span in episode_rows(copy)[1]["labelled_spans"]}
    events = {own["content"] for row in all_rows(copy).to_pylist() if row["episode_index"] for own in row[EVENTS]}
    assert listed.keys() == private.keys() and all(listed[key] != private[key] for key in private)
    assert subtasks(copy, 1)[0] == (listed.pop("subtask"), 0.5)
    assert events == {f"{key}: {value}" for key, value in listed.items()}

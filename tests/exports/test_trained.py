"""Checkpoints are laid out here as `lerobot-train` does it. `make test-interop` traces real ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import regrasp
from regrasp import Label, RegraspError

V3 = {"to": "lerobot-v3", "workers": 1}


def checkpoint(folder, root, stats_of=None, **dataset):
    model = folder / "checkpoints/000002/pretrained_model"
    model.mkdir(parents=True)
    (model.parents[1] / "last").symlink_to("000002")
    (model / "model.safetensors").write_text(str(folder))
    config = {"dataset": {"repo_id": "local/copy", "root": root and str(root), "episodes": None, **dataset}}
    (model / "train_config.json").write_text(json.dumps(config))
    if stats_of:
        mean = json.loads((stats_of / "meta/stats.json").read_text())["observation.state"]["mean"]
        name = "policy_preprocessor_step_3_normalizer_processor.safetensors"
        save_file({"observation.state.mean": np.float32(mean)}, model / name)
    return model


def listed(report, *keys):
    return [tuple(episode[key] for key in keys) for episode in report["episodes"]]


@pytest.fixture
def released(apart, tmp_path):
    """Episodes 0 and 1 are Ana's in the kitchen, and 2 and 3 Bo's in the lab. Gives the IDs of each part."""
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("episode,operator,scene\n0,Ana,kitchen\n1,Ana,kitchen\n2,Bo,lab\n3,Bo,lab\n")
    ids = regrasp.ingest(apart, sheet=sheet, license="MIT", workers=1).added
    regrasp.add_labels([Label(one, {"verdict": "pass"}) for one in ids])
    parts = regrasp.create_split("main", by=["scene"], test=0.5).parts
    regrasp.create_release("v1", split="main", workers=1)
    return parts


def test_a_plain_copy_of_a_copy_leads_to_the_first_source_with_no_store(apart, tmp_path, run):
    regrasp.convert(apart, tmp_path / "first", drop="0", **V3)
    regrasp.convert(tmp_path / "first", tmp_path / "work/second", drop="1", **V3)
    checkpoint(tmp_path / "work/outputs/act", "second", tmp_path / "work/second")
    ids = [episode.id for episode in regrasp.check(apart, video=False, workers=1).episodes]

    report, printed = regrasp.trace(tmp_path / "work/outputs/act"), run("trace", tmp_path / "work/outputs/act")

    expected = [(0, "apart", 1, ids[1]), (1, "apart", 3, ids[3])]
    assert listed(report, "episode_index", "source", "source_index", "id") == expected
    assert printed.status == 0 and f"1 apart 3 {ids[3][:13]}" in " ".join(printed.out.split())


@pytest.mark.parametrize(
    ("options", "numbers"),
    [({"exclude_episodes": [1]}, [0, 2, 3]), ({"episodes": [3, 0, 9]}, [0, 3]), ({"eval_split": 0.3}, [0, 1])],
)
def test_only_the_episodes_that_were_chosen_of_a_plain_dataset_are_listed(released, apart, tmp_path, options, numbers):
    report = regrasp.trace(checkpoint(tmp_path / "act", apart, **options))

    known = [(0, "Ana", "kitchen"), (1, "Ana", "kitchen"), (2, "Bo", "lab"), (3, "Bo", "lab")]
    assert listed(report, "source_index", "operator", "scene") == [known[number] for number in numbers]


def test_a_dataset_is_found_by_its_name_in_lerobots_home(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "home"))
    cached = tmp_path / "home/hub/datasets--lab--cups"
    shutil.copytree(shared, cached / "snapshots/abc")
    (cached / "refs").mkdir()
    (cached / "refs/v3.0").write_text("abc")

    assert len(regrasp.trace(checkpoint(tmp_path / "act", None, shared, repo_id="lab/cups"))["episodes"]) == 4


def test_a_checkpoint_that_saw_the_test_part_cannot_be_recorded_against_the_release(released, apart, tmp_path):
    regrasp.convert(apart, tmp_path / "all", split="none", **V3)
    model = checkpoint(tmp_path / "act", tmp_path / "all")

    with pytest.raises(RegraspError, match="not on release v1: it has seen 2 episodes of its part test"):
        regrasp.record_run("act", release="v1", checkpoint=model)

    held_out = regrasp.trace(model)["held_out"]
    assert {where: sorted(ids) for where, ids in held_out.items()} == dict.fromkeys(
        ["test of split main", "test of release v1"], sorted(released["test"])
    )


def test_a_run_that_was_recorded_wrongly_does_not_hide_what_the_checkpoint_saw(released, apart, tmp_path, run):
    model = checkpoint(tmp_path / "act", apart)
    regrasp.record_run("act", release="v1", checkpoint=shutil.copy(model / "model.safetensors", tmp_path / "bare"))

    printed = run("trace", model, "--json")

    assert printed.status == 1 and len(printed.json["episodes"]) == 4
    assert "Run act is recorded wrongly" in printed.json["contradictions"][0]


def test_an_export_names_its_own_release_and_no_other(released, tmp_path):
    regrasp.create_release("v2", split="main", fps=5, workers=1)
    regrasp.export("v1", tmp_path / "v1", **V3)
    model = checkpoint(tmp_path / "act", tmp_path / "v1/train", tmp_path / "v1/train")

    with pytest.raises(RegraspError, match="which is release v1, and not on release v2"):
        regrasp.record_run("act", release="v2", checkpoint=model)

    assert regrasp.record_run("act", checkpoint=model)["release"] == "v1"
    assert regrasp.record_run("later", release="v2", checkpoint=model)["kind"] == "evaluation"
    report = regrasp.trace(model.parent)
    assert {one["id"] for one in report["episodes"]} == set(released["train"])
    assert (report["held_out"], report["contradictions"]) == ({}, [])


def test_a_release_that_was_read_in_place_is_traced(released, store, tmp_path, monkeypatch):
    monkeypatch.setenv("REGRASP_STORE", str(tmp_path / "none"))
    second = regrasp.export("v1", tmp_path / "v1", part="train", store=store, **V3).parts["train"]["episodes"][1]

    report = regrasp.trace(checkpoint(tmp_path / "act", f"regrasp://v1?store={store}", episodes=[1]))

    assert listed(report, "episode_index", "id", "license") == [(1, second, "MIT")]


def test_a_dataset_that_was_replaced_or_moved_is_not_taken_for_the_one_trained_on(apart, tmp_path):
    copy = Path(regrasp.convert(apart, tmp_path / "copy", drop="0", **V3).destination)
    model = checkpoint(tmp_path / "act", copy, copy)
    copy.rename(tmp_path / "moved")
    with pytest.raises(RegraspError, match=r"not on this machine.*--dataset"):
        regrasp.trace(model)

    regrasp.convert(apart, copy, drop="3", **V3)
    with pytest.raises(RegraspError, match="so that is another dataset"):
        regrasp.trace(model)

    assert listed(regrasp.trace(model, dataset=tmp_path / "moved"), "source_index") == [(1,), (2,), (3,)]


def test_a_run_that_rests_on_someones_word_is_called_unverified(released, tmp_path, run):
    regrasp.export("v1", tmp_path / "v1", **V3)
    regrasp.record_run("seen", checkpoint=checkpoint(tmp_path / "seen", tmp_path / "v1/train"))
    regrasp.record_run("lost", release="v1", checkpoint=(lost := checkpoint(tmp_path / "lost", tmp_path / "gone")))
    regrasp.record_run("site", start="lost")
    regrasp.record_run("hash", release="v1", checkpoint="a" * 64)

    found = [regrasp.trace(subject)["unverified"] for subject in ("seen", "lost", lost, "site", "hash")]

    assert found == [[], ["lost"], ["lost"], ["lost"], ["hash"]]
    assert "Run lost is unverified" in run("trace", "site").out
    assert regrasp.trace(lost, dataset=tmp_path / "v1/train")["unverified"] == []

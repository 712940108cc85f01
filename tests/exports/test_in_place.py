"""Training with no copy. `make test-interop` runs these commands, and compares the items with an export's."""

import json
import pickle
import shlex
import tomllib
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import all_rows, edit_info, read_json

import regrasp
from regrasp import Label, RegraspError
from regrasp.exports.address import ReleaseAddress
from regrasp.exports.in_place import PLUGIN
from regrasp.exports.training_form import TrainerOptions
from regrasp.sim.arm_dataset import ACTION, record, write_dataset
from regrasp.workflows.training import DATASET_READER, localize_root


def options(command):
    return dict(word.split("=", 1) for word in shlex.split(command)[1:])


@pytest.fixture(scope="module")
def recordings():
    return [record(seed, cameras=[]) for seed in range(10)]


def with_action(recordings, change):
    """Episode 2 is spoiled."""
    action = recordings[2].signals[ACTION].copy()
    change(action)
    return [*recordings[:2], replace(recordings[2], signals={**recordings[2].signals, ACTION: action}), *recordings[3:]]


@pytest.fixture
def spoiled(recordings, tmp_path):
    return write_dataset(tmp_path / "my data", with_action(recordings, lambda action: action[20:40].fill(float("nan"))))


def test_a_dataset_is_trained_on_in_place_without_its_rejected_episode(spoiled, run, monkeypatch):
    printed = run("train-command", spoiled, "--workers", 1)
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "0.6.1" if name == "lerobot" else version(name))
    older = options(regrasp.train_command(spoiled, workers=1).command)

    newer = options(printed.out.splitlines()[-1])
    assert (printed.status, newer["--dataset.exclude_episodes"], newer["--dataset.root"]) == (0, "[2]", str(spoiled))
    assert "It skips episode 2: " in printed.out and "--dataset.episodes" not in newer
    assert older["--dataset.episodes"] == "[0,1,3,4,5,6,7,8,9]" and "--dataset.exclude_episodes" not in older


def test_an_episode_that_distorts_the_statistics_needs_a_copy(recordings, tmp_path, run):
    source = write_dataset(tmp_path / "wild", with_action(recordings, lambda action: action[20:60].fill(5000)))

    printed = run("train-command", source, "--workers", 1)

    assert printed.status == 1 and "lerobot-train" not in printed.out
    assert "its statistics would distort training" in printed.out and "regrasp convert" in printed.out


def trimmed(source):
    regrasp.add_labels([Label(regrasp.ingest(source, workers=1).added[4], {"trim": True}, 0.5, 3)], into="review")


def corrected(source):
    regrasp.add_labels([Label(regrasp.ingest(source, workers=1).added[4], {"task": "Fold it"})])


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (trimmed, "a person has trimmed episode 4"),
        (corrected, "the task has been corrected in episode 4"),
        (lambda source: edit_info(source, total_frames=7), "total_frames"),
        (lambda source: edit_info(source, splits={"train": "0:8", "test": "8:10"}), "2 held-out episodes"),
    ],
)
def test_what_a_copy_would_change_needs_a_copy(spoiled, change, why):
    change(spoiled)

    found = regrasp.train_command(spoiled, workers=1)

    assert found.command is None and why in found.notes[0]


def test_an_address_keeps_any_store_and_names_a_wrong_option():
    address = ReleaseAddress("v1", "/data/R&D 100%?#/store", TrainerOptions(advantages="tags", tag_dropout=0.0))

    assert ReleaseAddress.parse(str(address)) == address
    with pytest.raises(RegraspError, match=r"advantage is no option.*advantages"):
        ReleaseAddress.parse("regrasp://v1?advantage=tags")
    with pytest.raises(RegraspError, match="tag_dropout is wrong"):
        ReleaseAddress.parse("regrasp://v1?tag_dropout=half")


def test_lerobot_is_given_the_metadata_and_the_rows_of_an_export(ids, tmp_path):
    regrasp.add_labels([Label(one, {"verdict": "pass"}) for one in ids] + [Label(ids[1], {"phase": "grasp"}, 0.5, 1)])
    regrasp.create_release("v1", workers=1)
    regrasp.export("v1", copy := tmp_path / "v1", to="lerobot-v3", workers=1)
    root = options(regrasp.train_command(release="v1", workers=1).command)["--dataset.root"]

    folder, meta = localize_root("local/copy", root), SimpleNamespace(repo_id="local/copy")
    usual = {"delta_timestamps": None, "image_transforms": None, "return_uint8": True, "depth_output_unit": "mm"}
    reader = pickle.loads(pickle.dumps(DATASET_READER(meta=meta, root=root, episodes=[3, 1], **usual)))

    rows = [row for row in all_rows(copy).to_pylist() if row["episode_index"] in (1, 3)]
    items = reader.get_items(range(len(reader)))
    assert [
        {key: json.loads(json.dumps(item[key], default=lambda one: one.tolist())) for key in rows[0]} for item in items
    ] == rows
    assert reader.absolute_to_relative_idx == {row["index"]: number for number, row in enumerate(rows)}
    assert read_json(folder / "meta/info.json")["storage_format"] == "regrasp"
    assert read_json(folder / "meta/stats.json")[ACTION] == read_json(copy / "meta/stats.json")[ACTION]


def test_a_release_with_an_episode_that_was_since_rejected_is_not_read(ids):
    regrasp.add_labels([Label(one, {"verdict": "pass"}) for one in ids])
    regrasp.create_release("withdrawn", workers=1)
    regrasp.add_labels([Label(ids[0], {"verdict": "reject"})])

    with pytest.raises(SystemExit, match="a person has rejected 1 episode"):
        localize_root("local/copy", "regrasp://withdrawn")
    with pytest.raises(FileNotFoundError):
        localize_root("lab/cups", "hf://buckets/lab/cups")


def test_the_plugin_has_the_name_that_lerobot_looks_for_and_regrasps_version():
    folder = Path(__file__).parents[2] / "plugins" / PLUGIN
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]

    assert (folder / "src" / project["name"]).is_dir() and project["name"].startswith("lerobot_strategy_")
    assert (
        project["version"] == regrasp.__version__
        and f"regrasp[record]=={project['version']}" in project["dependencies"]
    )


def test_the_copy_that_it_asks_for_goes_by_the_same_store_and_over_nothing(spoiled, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean").mkdir()
    ids = regrasp.ingest(spoiled, store="other", workers=1).added
    regrasp.add_labels([Label(ids[0], {"verdict": "reject"}), Label(ids[4], {"task": "Fold it"})], store="other")

    [note] = regrasp.train_command(spoiled, store="other", workers=1).notes
    run(*shlex.split(note.partition("Write one with: regrasp")[2]), "--workers", 1)

    assert read_json(tmp_path / "clean-2/meta/info.json")["total_episodes"] == 8


@pytest.mark.parametrize("weights_as", ["column", "tags"])
def test_no_command_for_an_export_or_its_copy_imitates_frames_of_weight_zero(weights_as, tmp_path):
    recordings = [record(seed, seconds=1, size=(32, 32), cameras=["front"]) for seed in range(2)]
    ids = regrasp.ingest(write_dataset(tmp_path / "source", recordings), workers=1).added
    regrasp.add_labels([Label(one, {"verdict": "pass", "outcome": "success"}) for one in ids])
    regrasp.add_labels([Label(ids[0], {"takeover_reason": "missed_grasp"}, 0.5, 0.8)])
    regrasp.create_release("v1", frame_weights="default", workers=1)
    exported = regrasp.export("v1", tmp_path / "v1", to="lerobot-v3", weights_as=weights_as, workers=1)

    copied = regrasp.convert(tmp_path / "v1", tmp_path / "copy", to="lerobot-v3", workers=1)
    in_place = regrasp.train_command(tmp_path / "v1", workers=1)

    commands = [exported.train_command, copied.train_command, in_place.command]
    policies = [command and options(command)["--policy.type"] for command in commands]
    assert policies == ["smolvla" if weights_as == "tags" else None] * 3
    assert weights_as == "tags" or "weight zero" in in_place.notes[-1]

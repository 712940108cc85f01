"""Training with no copy, labels, scores and checkpoints, with the real lerobot and our plug-in."""

import json
import shlex
import shutil
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import regrasp
from regrasp import Label, RegraspError
from regrasp.catalog.lerobot_scores import read_progress
from regrasp.catalog.lookup import snapshot_of
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.store.annotations import ADVANTAGES, SCORES
from regrasp.workflows.split import import_split

pytestmark = pytest.mark.interop

HERE = Path(__file__).parent
BRIEF = "--steps=2 --batch_size=32 --num_workers=0 --policy.device=cpu --dataset.video_backend=pyav"
SMALL = {
    "act": "--policy.pretrained_backbone_weights=null --policy.dim_model=32 --policy.dim_feedforward=32",
    "smolvla": "--policy.chunk_size=2 --policy.n_action_steps=2 --save_checkpoint=false",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Four episodes: the first is trimmed and has phases, the second has a takeover, and the last is held out."""
    folder = tmp_path_factory.mktemp("inside")
    recordings = [record(seed, seconds=0.6, size=(32, 32), cameras=["front"]) for seed in range(4)]
    source, on = write_dataset(folder / "source", recordings), {"store": folder / "store"}
    shutil.copytree(source, folder / "annotated")
    ids = regrasp.ingest(source, context={"operator": "Ana", "scene": "bench"}, workers=1, **on).added
    regrasp.add_labels([Label(one, {"verdict": "pass"}) for one in ids], **on)
    regrasp.add_labels([Label(ids[0], {"trim": True}, 0.1, 0.5)], into="review", **on)
    spans = [Label(ids[0], {"phase": "approach"}, 0, 0.3), Label(ids[0], {"phase": "grasp", "note": "slips"}, 0.3, 0.6)]
    regrasp.add_labels([*spans, Label(ids[1], {"takeover_reason": "missed_grasp"}, 0.2, 0.4)], **on)
    frames = [(one, n) for one in ids for n in range(10)]
    gains = [Label(one, {"value": 0, "advantage": n - 5, "advantage_positive": n > 5}, frame=n) for one, n in frames]
    regrasp.add_labels(gains, into=ADVANTAGES, **on)
    slopes = [Label(one, {"progress": n / 9 if one == ids[0] else 1 - n / 9}, frame=n) for one, n in frames]
    regrasp.add_labels(slopes, into=SCORES, **on)
    (folder / "parts.csv").write_text("episode,part\n0,train\n1,train\n2,train\n3,test\n")
    import_split("main", folder / "parts.csv", **on)
    regrasp.create_release("v1", split="main", workers=1, **on)
    regrasp.create_release("clips", split="main", frame_weights="correction=2,lead_up=1", workers=1, **on)
    regrasp.export("clips", folder / "tagged", to="lerobot-v3", advantages="tags", weights_as="cuts", workers=1, **on)

    # The same movement each time, so that leaving one out does not change the statistics.
    first = recordings[0]
    alike = [replace(first, signals={name: own + 1e-4 * n for name, own in first.signals.items()}) for n in range(4)]
    plain = regrasp.ingest(write_dataset(folder / "plain", alike), store=folder / "verdicts", workers=1).added
    verdicts = [Label(one, {"verdict": "reject" if one == plain[1] else "pass"}) for one in plain]
    regrasp.add_labels(verdicts, store=folder / "verdicts")
    return folder


@pytest.fixture(scope="module", params=["0.7.1", "0.6.1"])
def runs(request, lerobot, folder):
    release, version, on = request.param, metadata.version, {"store": folder / "store", "workers": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metadata, "version", lambda name: release if name == "lerobot" else version(name))
        commands = {
            "dataset": regrasp.train_command(folder / "plain", store=folder / "verdicts", workers=1).command,
            "export": regrasp.export("v1", folder / f"v1-{release}", to="lerobot-v3", **on).train_command,
            "release": regrasp.train_command(release="v1", **on).command,
            "weighted": regrasp.train_command(release="v1", sarm_progress=True, weights_as="cuts", **on).command,
        }
    commands, arguments = {name: command for name, command in commands.items() if command}, []
    for name, command in commands.items():
        _, policy, *rest = shlex.split(command)
        small = f"{BRIEF} {SMALL[policy.removeprefix('--policy.type=')]}".split() + ["--num_workers=1"] * (
            name == "release"
        )
        arguments.append(json.dumps([policy, *rest, *small, f"--output_dir=outputs/{release}/{name}"]))
    lerobot(release, HERE / "with_trainer.py", "runs.json", *arguments, cwd=folder)
    found = zip(commands, json.loads((folder / "runs.json").read_bytes()), strict=True)
    return {name: run | {"output": folder / "outputs" / release / name} for name, run in found}


def test_each_command_reads_the_episodes_that_it_should(runs, request):
    expected = {"dataset": [0, 2, 3], "export": [0, 1, 2]}
    if "0.7.1" in request.node.name:
        expected |= {"release": [0, 1, 2], "weighted": [0, 1, 2]}
        episodes, weights = np.array(runs["weighted"]["weights"]).T
        assert np.median(weights[episodes == 0]) > 0.5 > np.median(weights[episodes == 1])

    assert {name: run["episodes"] for name, run in runs.items()} == expected


def test_a_real_checkpoint_leads_to_its_episodes(runs, folder):
    def traced(name, store):
        episodes = regrasp.trace(runs[name]["output"], store=folder / store)["episodes"]
        return [(one["source"], one["source_index"], one["operator"]) for one in episodes]

    assert traced("dataset", "verdicts") == [("plain", number, None) for number in (0, 2, 3)]
    for name in runs.keys() & {"export", "release"}:
        assert traced(name, "store") == [("source", number, "Ana") for number in range(3)]
    with pytest.raises(RegraspError, match="not on release v1"):
        regrasp.record_run("act", release="v1", checkpoint=runs["dataset"]["output"], store=folder / "store")
    with pytest.raises(RegraspError, match="another dataset"):
        regrasp.trace(runs["export"]["output"], dataset=folder / "source", store=folder / "store")


@pytest.fixture(scope="module")
def items(lerobot, folder):
    found = regrasp.train_command(
        release="clips", advantages="tags", weights_as="cuts", store=folder / "store", workers=1
    )
    [root] = [word.partition("=")[2] for word in shlex.split(found.command) if word.startswith("--dataset.root=")]
    lerobot("0.7.1", HERE / "with_plugin.py", root, cwd=folder)
    return json.loads((folder / "items.json").read_bytes())


def test_a_releases_items_equal_its_exports_with_its_split_trims_clips_and_tags(items):
    assert items["whole"]["differing"] == items["part"]["differing"] == []
    assert max(items["whole"]["pixel_error"], items["part"]["pixel_error"]) < 3  # A cut video is encoded again.
    whole = sum(len(record(seed, seconds=0.6, cameras=[]).times_s) for seed in (1, 2))
    assert items["whole"]["frames"] == 8 + whole + 4  # What the trim leaves, and the correction once more.
    assert {task.rpartition("\n")[2] for task in items["tasks"]} > {"Advantage: positive", "Advantage: negative"}


def test_lerobot_finds_each_frames_subtask(items):
    assert items["subtasks"][:9] == ["approach"] * 4 + ["grasp"] * 4 + [None]


def test_lerobots_own_subtasks_scores_and_lance_tables_come_in(items, folder, lerobot, tmp_path):
    ids = regrasp.ingest(folder / "annotated", workers=1).added

    phases = [(one.values["phase"], one.start_s) for one in regrasp.read_labels("recorded") if one.episode == ids[0]]
    assert phases == [("reach", 0), ("lift", pytest.approx(0.3))]
    assert read_progress(snapshot_of(None), ids)["robometer: robometer.progress"][ids[0]][1][[0, -1]].tolist() == [0, 1]
    assert regrasp.ingest(folder / "lance", workers=1).known == ids

    regrasp.add_labels([Label(ids[0], {"trim": True}, 0.2, 0.5), Label(ids[0], {"verdict": "pass"})], into="review")
    regrasp.convert(tmp_path / "store", tmp_path / "copy", to="lerobot-v3", keep="pass,review,reject", workers=1)
    load = "from lerobot.datasets import LeRobotDataset as D; d = D('a/b', root='copy', video_backend='pyav')"
    show = "print([[round(r['timestamp'], 2) for r in d[n]['language_persistent']] for n in (0, len(d) - 1)])"
    assert "[[0.0, 0.1, 0.2], [0.0, 0.3, 0.4]]" in lerobot("0.7.1", "-c", f"{load}; {show}", cwd=tmp_path)

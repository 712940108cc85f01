"""The commands that we print, run by the real `lerobot-train`."""

import json
import shlex
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import regrasp
from regrasp import Label
from regrasp.sim.arm_dataset import ACTION, STATE, record, write_dataset
from regrasp.store.annotations import SCORES

pytestmark = pytest.mark.interop

V3 = {"to": "lerobot-v3", "workers": 1}
BRIEF = "--steps=2 --batch_size=32 --num_workers=0 --save_checkpoint=false --policy.device=cpu"
SMALL = {
    "act": "--policy.pretrained_backbone_weights=null --policy.dim_model=32 --policy.dim_feedforward=32",
    "smolvla": "--policy.chunk_size=2 --policy.n_action_steps=2",
    "multi_task_dit": "--policy.hidden_dim=32 --policy.num_layers=1",
}


def recorded(folder, cameras=("front",), names=(STATE, ACTION)):
    """Four episodes, which two batches go through whole."""
    recordings = [record(seed, seconds=0.6, size=(32, 32), cameras=cameras) for seed in range(4)]
    renamed = dict(zip((STATE, ACTION), names, strict=True))
    return write_dataset(
        folder, [replace(one, signals={new: one.signals[old] for old, new in renamed.items()}) for one in recordings]
    )


def printed_commands(folder):
    source = recorded(folder / "source")
    commands = {"plain": regrasp.convert(source, folder / "my copy", **V3)}
    commands["no camera"] = regrasp.convert(recorded(folder / "blind", ()), folder / "blind copy", **V3)
    odd = recorded(folder / "odd", names=("observations.state.qpos", "action.qpos"))
    commands["odd names"] = regrasp.convert(odd, folder / "odd copy", **V3)
    seen = record(0, seconds=0.6, size=(64, 64), cameras=["front"])
    seen = replace(seen, cameras={**seen.cameras, "observation.depth": np.ones((len(seen.times_s), 64, 64, 1), "u2")})
    commands["depth"] = regrasp.convert(write_dataset(folder / "deep", [seen]), folder / "deep copy", **V3)

    store = {"store": folder / "store"}
    ids = regrasp.ingest(source, workers=1, **store).added
    regrasp.add_labels([Label(one, {"verdict": "reject" if one in ids[::2] else "pass"}) for one in ids], **store)
    commands["subset"] = regrasp.convert(store["store"], folder / "subset", **V3)
    # Episode 1 gains steadily, and episode 3 loses ground.
    gains = {ids[1]: np.linspace(0, 1, 10), ids[3]: np.linspace(1, 0, 10)}
    scores = [Label(one, {"progress": float(p)}, frame=n) for one, own in gains.items() for n, p in enumerate(own)]
    regrasp.add_labels(scores, into=SCORES, **store)
    regrasp.create_release("v1", workers=1, **store)
    commands["export"] = regrasp.export("v1", folder / "export", **V3, **store)
    commands["weighted"] = regrasp.export("v1", folder / "weighted", sarm_progress=True, **V3, **store)
    return {name: result.train_command for name, result in commands.items()}


@pytest.fixture(scope="module", params=["0.7.1", "0.6.1"])
def runs(request, lerobot, tmp_path_factory):
    folder, version = tmp_path_factory.mktemp("training"), metadata.version
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metadata, "version", lambda name: request.param if name == "lerobot" else version(name))
        commands = printed_commands(folder)
    arguments = []
    for name, command in commands.items():
        program, policy, *rest = shlex.split(command)
        assert program == "lerobot-train"
        small = f"{BRIEF} {SMALL[policy.removeprefix('--policy.type=')]} --dataset.video_backend=pyav".split()
        arguments.append(json.dumps([policy, *rest, *small, f"--output_dir=outputs/{name}"]))
    lerobot(request.param, Path(__file__).with_name("with_trainer.py"), "runs.json", *arguments, cwd=folder)
    return dict(zip(commands, json.loads((folder / "runs.json").read_bytes()), strict=True))


def test_each_command_trains_and_uploads_nothing(runs):
    assert {(run["steps"], run["is_tracked"], run["is_pushed"]) for run in runs.values()} == {(2, False, False)}


def test_each_command_reads_the_episodes_to_imitate_and_no_others(runs):
    assert {name: run["episodes"] for name, run in runs.items()} == {
        **{name: [0, 1, 2, 3] for name in ("plain", "no camera", "odd names")},
        "depth": [0],
        "subset": [1, 3],
        "export": [0, 1],
        "weighted": [0, 1],
    }


def test_smolvla_starts_from_its_base_and_takes_the_copys_cameras(runs):
    assert runs["weighted"]["is_pretrained"]
    assert runs["weighted"]["inputs"] == ["observation.images.front", STATE]


def test_frames_that_gain_progress_weigh_more_than_those_that_lose_it(runs):
    episodes, weights = np.array(runs["weighted"]["weights"]).T

    assert np.median(weights[episodes == 0]) > 0.5 > np.median(weights[episodes == 1])

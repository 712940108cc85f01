import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from learn.docking import LEFT, Docking
from learn.learning import ENV, SMALL, Killed, dying, success
from store.helpers import add_record

import regrasp
from regrasp import RegraspError, Robot
from regrasp.cli.episode_titles import titles
from regrasp.learn.policies import training
from regrasp.learn.policies.experience import Chunks
from regrasp.learn.policies.registry import LEARNERS, settings_for
from regrasp.learn.policies.settings import PolicySettings
from regrasp.workflows.release import get_release


@pytest.mark.parametrize(
    ("method", "release"), [("bc", "right"), ("gcbc", "played"), ("lmp", "played"), ("executor", "played")]
)
def test_each_method_learns_to_dock(shown, tmp_path, method, release):
    # The player changes course every 12 steps. A goal beyond that says little of the action, and the loss has a floor.
    settings = SMALL | {"horizon": 6, "replan": 4}
    card = regrasp.train_policy(tmp_path / "p", release=release, method=method, inputs=["state"], settings=settings)

    assert success(tmp_path / "p") >= 0.8
    assert card["curve"][-1]["actions"] < card["curve"][0]["actions"] / 2
    assert regrasp.trace(str(tmp_path / "p"))["runs"][0]["release"] == release
    if method in ("gcbc", "lmp"):  # No demonstration here goes left.
        assert success(tmp_path / "p", Docking(-1)) >= 0.8
        with pytest.raises(RegraspError, match="needs a goal"):
            regrasp.Policy(tmp_path / "p").act({"state": np.zeros(2)})


def test_a_policy_follows_its_instruction(shown, tmp_path, encoders):
    regrasp.train_policy(tmp_path / "p", release="both", inputs=["state"], settings=SMALL, **encoders)

    assert min(success(tmp_path / "p", Docking(side)) for side in (-1, 1)) >= 0.8
    assert success(tmp_path / "p", Docking(1), instruction=LEFT) == 0
    with pytest.raises(RegraspError, match="several tasks"):
        regrasp.Policy(tmp_path / "p").act({"state": np.zeros(2)})


def test_a_policy_steers_by_pictures_alone(shown, tmp_path, encoders):
    regrasp.train_policy(tmp_path / "p", release="right", inputs=["front"], settings=SMALL, **encoders)

    assert success(tmp_path / "p", camera="front") >= 0.7
    with pytest.raises(
        RegraspError, match=r"needs observation\.images\.front, and the observation has observation\.state"
    ):
        success(tmp_path / "p")


def test_a_picture_is_embedded_once_though_its_buffer_is_reused(shown, tmp_path, encoders, monkeypatch):
    settings = SMALL | {"steps": 1, "execute": 1}
    regrasp.train_policy(tmp_path / "p", release="right", inputs=["front"], settings=settings, **encoders)
    policy, embedded, picture = regrasp.Policy(tmp_path / "p"), [], np.zeros((32, 32, 3), np.uint8)
    embed = policy._frames.embed
    monkeypatch.setattr(policy._frames, "embed", lambda frames: embedded.append(frames[0].max()) or embed(frames))

    for shade in (10, 10, 200, 200, 10):
        picture[:] = shade
        policy.act({"front": picture})

    assert embedded == [10, 200, 10]


def test_recap_copies_the_better_of_two_ways_where_cloning_copies_the_commoner(tmp_path):
    class Heading:
        def __init__(self, side):
            self.name, self._dock = f"heading{side}", np.array([0.7 * side, 0])

        def reset(self, instruction):
            pass

        def act(self, observation):
            return (4 * (self._dock - observation["observation.state"])).clip(-1, 1)

    for side, episodes in ((1, 5), (-1, 12)):
        regrasp.record_attempts(
            tmp_path / f"r/{side}", Robot(Docking(max_steps=14)), policy=Heading(side), episodes=episodes, seed=side + 1
        )
    regrasp.ingest(tmp_path / "r")
    flags = [
        regrasp.Label(
            row["id"], {"value": 0, "advantage": 0, "advantage_positive": row["outcome"] == "success"}, frame=0
        )
        for row in regrasp.list_episodes()
    ]
    regrasp.add_labels(flags, into="advantages")
    regrasp.create_release("all", purpose="rl", waive_review="test")
    for method in ("bc", "recap"):
        regrasp.train_policy(tmp_path / method, release="all", method=method, clone_all=True, settings=SMALL)
    card = regrasp.train_policy(tmp_path / "successes", release="all", settings=SMALL)

    assert success(tmp_path / "recap") >= 0.8 > 0.5 >= success(tmp_path / "bc")
    assert success(tmp_path / "successes") >= 0.8
    assert card["not_imitated"] == 12


def test_a_release_that_is_older_than_the_split_is_not_trained_on_unasked(shown, tmp_path, run):
    first, *others = get_release("right").parts["train"]
    add_record("split", "main", {"train": others, "test": [first]})
    command = "policy", "train", tmp_path / "p", "--release", "right", "--input", "state", "--set", "steps=2"

    refused = run(*command, "--workers", 1)

    assert (refused.status, f"({titles([first])[first]})" in refused.err, (tmp_path / "p").exists()) == (2, True, False)
    with warnings.catch_warnings(action="error"):
        assert run(*command, "--workers", 1, "--split", "none").status == 0


def test_training_resumes_to_the_weights_of_a_run_that_was_never_killed(shown, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SAVE_EVERY_S", 0)
    asked = {"release": "right", "method": "iql", "inputs": ["state"], "settings": SMALL}
    with pytest.raises(Killed):
        regrasp.train_policy(tmp_path / "p", progress=dying("Training", 8), **asked)
    assert "<svg" in (tmp_path / "p/curves.html").read_text()
    with pytest.raises(RegraspError, match=r"other settings \(seed was 0\)"):
        regrasp.train_policy(tmp_path / "p", seed=1, **asked)
    monkeypatch.setattr(training, "SAVE_EVERY_S", 1e9)
    steps = []

    card = regrasp.train_policy(tmp_path / "p", progress=lambda stage, done, _: steps.append((stage, done)), **asked)

    assert next(done for stage, done in steps if stage == "Training") == 12
    assert (tmp_path / "p/model.safetensors").read_bytes() == (shown / "iql/model.safetensors").read_bytes()
    assert regrasp.train_policy(tmp_path / "p", **asked) == card
    assert sorted(path.name for path in (tmp_path / "p").iterdir()) == [
        "curves.html",
        "model.safetensors",
        "policy.json",
        "request.json",
    ]


def test_chunks_are_spanned_by_their_knots():
    ramp = torch.linspace(-1, 1, 5)[None, :, None]
    line, held = (Chunks(PolicySettings(chunk=5, knots=knots), 1) for knots in (2, 1))

    assert line.knots(ramp)[0].tolist() == pytest.approx([-1, 1])
    assert line.actions(line.knots(ramp)).flatten().tolist() == pytest.approx(ramp.flatten().tolist(), abs=1e-6)
    assert held.actions(held.knots(ramp / 2 + 0.25)).flatten().tolist() == pytest.approx([0.25] * 5)
    assert all(settings_for(method, "paper", {}).steps == 100_000 for method in LEARNERS)


def test_the_commands_on_one_of_gymnasiums_own_environments(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("swinger.py").write_text("def make(env):\n    return lambda seen, proposed: [1.0 if seen[1] >= 0 else -1.0]\n")
    car = "--env", "MountainCarContinuous-v0", "--success", "terminated", "--max-steps", 200

    assert run("policy", "record", "demos", *car, "--supervisor", "swinger:make", "--episodes", 3).status == 0
    run("ingest", "demos")
    run("release", "create", "v1", "--waive-review", "test")
    trained = run(
        "policy", "train", "car", "--release", "v1", "--set", "steps=200", "--set", "widths=32,32", "--set", "chunk=1"
    )
    judged = run("policy", "eval", "car", *car, "--episodes", 4, "--run", "tried", "--json")

    assert "Trained car (bc) on 3 episodes" in trained.out
    assert judged.json["success"]["rate"] == run("run", "show", "tried", "--json").json["success"]["rate"] == 1
    assert not {trial["seed"] for trial in judged.json["trials"]} & {row["seed"] for row in regrasp.list_episodes()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train p --release right --method sac", "--method sac: that is not known"),
        ("train p --release right --set stpes=3", "Did you mean steps?"),
        ("train p --release right --set steps=nan", "Give a whole number"),
        ("train p --release right --set execute=9", "at most chunk (8)"),
        ("train p --release right --input elbow", "observes no such stream"),
        ("train p --release right --method recap", "regrasp advantage"),
        ("train iql --release right", "iql"),
        ("train . --release right", "taken by something else"),
        (f"eval p --env {ENV}", "has no policy.json"),
        ("eval IQL --env Nothing-v0", "--env Nothing-v0: raised NameNotFound"),
        ("eval IQL --env no.such:thing", "No module named 'no'"),
        (f"eval IQL --env {ENV} --env-arg colour=red", "unexpected keyword argument 'colour'"),
        (f"eval IQL --env {ENV} --env-arg tells=false", "--success terminated"),
        (f"eval IQL --env {ENV} --env-arg render_mode=null --videos v", "gives no picture"),
        ("eval IQL --env Pendulum-v1", "a release with --fps 20"),
        ("eval IQL --env Pendulum-v1 --fps 10", "Give 2 finite numbers"),
        (f"record p --env {ENV}", "nobody would drive"),
        (f"finetune IQL p --env {ENV} --detector", "need --reward-model"),
        (f"finetune IQL p --env {ENV} --set chunk=4", "can change only"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(run, shown, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    outcome = run("policy", *(shown / "iql" if word == "IQL" else word for word in arguments.split()))

    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@pytest.mark.parametrize(("change", "message"), [({"format": 2}, "newer format"), ({"layout": {}}, "is damaged")])
def test_a_policy_that_cannot_be_read_says_why(shown, tmp_path, change, message):
    card = shutil.copytree(shown / "iql", tmp_path / "p") / "policy.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))

    with pytest.raises(RegraspError, match=message):
        regrasp.Policy(tmp_path / "p")

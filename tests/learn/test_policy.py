import json
import shutil
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from learn.docking import LEFT, RIGHT, Docking, Pilot, Wanderer
from store.helpers import add_record

import regrasp
from regrasp import RegraspError, Robot
from regrasp.capture.robot import attempt
from regrasp.cli.episode_titles import titles
from regrasp.learn.policies import training
from regrasp.learn.policies.experience import Chunks
from regrasp.learn.policies.payment import OnlineReward
from regrasp.learn.policies.practice import Practice
from regrasp.learn.policies.registry import LEARNERS, settings_for
from regrasp.learn.policies.sac import Sac
from regrasp.learn.policies.settings import PolicySettings
from regrasp.learn.reward_model import RewardModel
from regrasp.learn.scores import Scores
from regrasp.recovery.rewards import RewardRecipe
from regrasp.workflows.release import get_release

SMALL = {"steps": 200, "widths": (32, 32), "batch": 32, "chunk": 2, "rate": 0.01}
ENV = "learn.docking:Docking"


class Killed(BaseException):
    pass


def dying(stage, after):
    def progress(name, done, total):
        if name == stage and done >= after:
            raise Killed

    return progress


def success(policy, env=None, **options):
    return regrasp.evaluate_policy(policy, Robot(env or Docking(), **options), episodes=10)["success"]["rate"]


@pytest.fixture(scope="session")
def _shown(tmp_path_factory):
    """Demonstrations of two tasks with a camera, play, and releases of them."""
    folder = tmp_path_factory.mktemp("shown")
    on = {"store": folder / "store", "workers": 1}
    for side in (-1, 1):
        robot = Robot(Docking(side), camera="front")
        regrasp.record_attempts(folder / f"all/{side}", robot, supervisor=Pilot(robot.env), episodes=8, seed=side + 1)
    robot = Robot(Docking(9, max_steps=250, tells=False), camera="front", camera_every=50)
    regrasp.record_attempts(folder / "all/play", robot, supervisor=Wanderer(robot.env), episodes=2, play=True)
    ids = regrasp.ingest(folder / "all", **on).added
    regrasp.add_labels([regrasp.Label(one, {"verdict": "pass"}) for one in ids], store=on["store"])
    regrasp.create_release("right", task=RIGHT, reward="success=10", **on)
    regrasp.create_release("both", **on)
    regrasp.create_release("played", where=f"task <> '{LEFT}'", purpose="dynamics", fps=10, **on)
    regrasp.train_policy(folder / "iql", release="right", method="iql", inputs=["state"], settings=SMALL, **on)
    return folder


@pytest.fixture
def shown(_shown, store):
    shutil.copytree(_shown / "store", store)
    return _shown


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


def test_practice_learns_a_task_with_no_demonstration_and_resumes_exactly(shown, tmp_path, monkeypatch):
    world = Docking()
    world.dock = np.array([0.75, 0.38])
    asked = {"steps": 700, "settings": {"warm_up": 60, "updates": 1, "online_rate": 0.003}}
    card = regrasp.finetune_policy(shown / "iql", tmp_path / "tuned", Robot(world), **asked)

    assert success(tmp_path / "tuned", world) >= 0.8 > 0.4 >= success(shown / "iql", world)
    traced = regrasp.trace("tuned")
    assert {run["name"] for run in traced["runs"]} == {"tuned", "iql"}
    assert len(regrasp.list_episodes("policy = 'tuned'")) == card["episodes"]

    monkeypatch.setattr(training, "SAVE_EVERY_S", 0)
    asked["steps"] = 150
    with pytest.raises(Killed):
        regrasp.finetune_policy(
            shown / "iql", tmp_path / "killed", Robot(world), progress=dying("Practising", 90), **asked
        )
    resumed = regrasp.finetune_policy(shown / "iql", tmp_path / "killed", Robot(world), **asked)
    assert resumed["curve"] == card["curve"][: len(resumed["curve"])]


def test_the_frozen_reward_model_pays_for_each_attempt_and_its_scores_are_kept(shown, _trained, tmp_path):
    robot, weights = Robot(Docking(), camera="front", camera_every=4), (_trained / "toy/model.safetensors").read_bytes()
    card = regrasp.finetune_policy(
        shown / "iql", tmp_path / "t", robot, reward_model=_trained / "toy", reward="progress=3,success=10", steps=40
    )

    for row in regrasp.list_episodes("policy = 't'"):
        scores = [label.values["progress"] for label in regrasp.read_labels("scores", episodes=[row["id"]])]
        wanted = 3 * (scores[-1] - scores[0]) + 10 * (row["outcome"] == "success")
        assert card["curve"][row["attempt"]]["reward"] == pytest.approx(wanted, abs=0.01)
        assert np.ptp(scores) > 0
    assert (_trained / "toy/model.safetensors").read_bytes() == weights


class Fickle(Docking):
    """Half of its layouts succeed at their fourth step, whatever the policy does."""

    def reset(self, *, seed=None, options=None):
        self.will_succeed, self.steps = seed % 4 == 0, 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        is_done = self.will_succeed and self.steps == 4
        return super().step(0 * action)[0], 0.0, is_done, self.steps == 4 and not is_done, {"success": is_done}


@pytest.fixture
def practise(shown, _trained, tmp_path, monkeypatch):
    """Practice on `Fickle`, with a model whose progress gains as much as it is told for each outcome."""

    def practise(name, on_success, on_failure, reward="progress=5,success=10", **options):
        world = Fickle()

        def score(self, frames, instruction):
            progress = np.linspace(0, on_success if world.will_succeed else on_failure, len(frames))
            return Scores(*[progress] * 5, is_familiar=True, is_judged=True)

        monkeypatch.setattr(RewardModel, "score", score)
        options = {"reward_model": _trained / "toy", "reward": reward, "steps": 80, "workers": 1} | options
        return regrasp.finetune_policy(shown / "iql", tmp_path / name, Robot(world, camera="front"), **options)

    return practise


def test_a_model_that_ranks_failures_above_successes_stops_paying_and_its_pay_is_taken_back(
    practise, tmp_path, monkeypatch
):
    with pytest.raises(Killed):
        practise("killed", 0.2, 0.8, progress=dying("Practising without the reward model", 0))
    learn, paid = Sac.learn, []
    monkeypatch.setattr(
        Sac, "learn", lambda sac, rows, *a, **k: paid.append(set(rows.reward.tolist())) or learn(sac, rows, *a, **k)
    )

    card = practise("t", 0.2, 0.8)

    stop = next(number for number, point in enumerate(card["curve"]) if "withheld" in point)
    assert stop < 10
    assert [point["reward"] for point in card["curve"]] == pytest.approx(
        [
            (11 if point["success"] else 4) if n < stop else 10 * point["success"]
            for n, point in enumerate(card["curve"])
        ]
    )
    assert paid[stop - 1] != {0, 10} == paid[stop] == paid[-1]
    [note] = card["notes"]
    assert "ranks failures above successes" in note
    assert f"paid nothing after attempt {stop + 1}," in note
    assert "stopped paying" in (tmp_path / "t/curves.html").read_text()
    assert practise("killed", 0.2, 0.8)["curve"] == card["curve"]


def test_a_model_that_ranks_rightly_pays_to_the_end(practise):
    card = practise("t", 0.8, 0.2)

    assert [point["reward"] for point in card["curve"]] == pytest.approx(
        [14 if point["success"] else 1 for point in card["curve"]]
    )
    assert "above a failure in 100% of the pairs" in card["notes"][0]


def test_practice_stops_if_a_backward_model_was_all_that_paid(practise):
    for _ in range(2):
        with pytest.raises(RegraspError, match=r"ranks failures above successes.*--reward pays for nothing else"):
            practise("t", 0.2, 0.8, reward="progress=5")


def test_with_the_detector_true_outcomes_change_no_pay_but_its_mistakes_are_counted(practise):
    card = practise("t", 0.2, 0.8, detector=True)

    failures = [point["reward"] for point in card["curve"] if not point["success"]]
    assert failures == pytest.approx([14] * len(failures))
    assert "ranks failures above successes, and it still paid" in card["notes"][0]
    assert card["notes"][1] == f"Its detector paid for {len(failures)} of {len(failures)} failures."


def test_the_command_says_that_a_model_went_unchecked_if_nothing_succeeded(shown, _trained, tmp_path, run):
    world = "--env", ENV, "--env-arg", "side=9", "--instruction", RIGHT, "--camera", "front"
    paying = "--reward-model", _trained / "toy", "--reward", "progress=5,success=10"

    done = run("policy", "finetune", shown / "iql", tmp_path / "t", *world, *paying, "--steps", 40, "--workers", 1)

    assert (done.status, "The reward model went unchecked" in done.out) == (0, True)


@pytest.mark.parametrize(("chance", "paid"), [(0.99, [10]), (0.5, None)])
def test_with_the_detector_the_environments_success_neither_pays_nor_ends(shown, _trained, chance, paid):
    model, policy = RewardModel.load(_trained / "toy"), regrasp.Policy(shown / "iql")
    model.score = lambda frames, _: Scores(*[np.full(len(frames), chance)] * 5, is_familiar=True, is_judged=True)
    practice = Practice(
        policy, settings_for("iql", "cpu", SMALL), OnlineReward(RewardRecipe(success=10), model, RIGHT, True)
    )
    with training.seeded(0):
        tried = attempt(Robot(Docking(), camera="front"), 0, practice)
    rows = practice.relabel(tried).rows

    assert tried.success
    assert rows.reward.tolist() == (paid or [0] * -(-tried.steps // 2))
    assert rows.not_done[-1] == (not paid)


def test_chunks_are_spanned_by_their_knots():
    ramp = torch.linspace(-1, 1, 5)[None, :, None]
    line, held = (Chunks(PolicySettings(chunk=5, knots=knots), 1) for knots in (2, 1))

    assert line.knots(ramp)[0].tolist() == pytest.approx([-1, 1])
    assert line.actions(line.knots(ramp)).flatten().tolist() == pytest.approx(ramp.flatten().tolist(), abs=1e-6)
    assert held.actions(held.knots(ramp / 2 + 0.25)).flatten().tolist() == pytest.approx([0.25] * 5)
    assert all(settings_for(method, "paper", {}).steps == 100_000 for method in LEARNERS)


def test_a_takeover_is_recorded_and_the_policy_plans_afresh_after_it(tmp_path):
    class Idle:
        resets = 0

        def reset(self, instruction):
            self.resets += 1

        def act(self, observation):
            return [0, 0]

    steps, idle = iter(range(99)), Idle()
    robot = Robot(Docking(max_steps=12))
    regrasp.record_attempts(
        tmp_path / "r", robot, policy=idle, supervisor=lambda *_: [2, 0] if next(steps) in (3, 4) else None, episodes=1
    )
    [episode] = regrasp.ingest(tmp_path / "r").added

    [takeover] = regrasp.interventions()["takeovers"]
    assert (takeover["start_s"], takeover["end_s"], takeover["policy"]) == pytest.approx((0.3, 0.5, "Idle"))
    assert regrasp.load_episode(episode).streams["action"].values[:, 0].tolist() == [0] * 3 + [1] * 2 + [0] * 7
    assert idle.resets == 2


def test_any_action_space_and_the_environments_own_takeovers():
    class Panel(gymnasium.Env):
        dt, observation_space = 0.1, spaces.Discrete(3)
        action_space = spaces.Dict(
            {"a": spaces.Discrete(3, start=1), "b": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])}
        )

        def reset(self, *, seed=None, options=None):
            self.taken = []
            return 0, {}

        def step(self, action):
            self.taken.append(action)
            own = {"intervene_action": {"a": 1, "b": ([0, 0], np.array([0, 0]))}} if len(self.taken) == 2 else {}
            return 1, 0, False, False, own

    class Fixed:
        def reset(self, instruction):
            pass

        def act(self, observation):
            return [0, 0.2, 0.9, 0.8, 0.1, 0, 1, 0, 0.6, 0.3]

    tried = attempt(robot := Robot(Panel(), max_steps=3), 0, Fixed())

    taken = robot.env.taken[0]
    assert (taken["a"], taken["b"][0].tolist(), taken["b"][1].tolist()) == (3, [1, 0], [1, 1])
    assert (tried.takeovers, tried.success, robot.fps) == (1, None, 10)
    assert tried.actions[1].tolist() == [1, 0, 0, 0, 0, 1, 0, 1, 0, 0]


def test_an_attempt_that_is_cut_off_is_kept_but_not_ingested(tmp_path):
    robot, calls = Robot(Docking()), iter(range(99))

    def failing(observation, proposed):
        return [1 / (5 - next(calls)) * 0, 0]

    with pytest.raises(RegraspError, match=r"the supervisor: raised ZeroDivisionError.*test_policy\.py:\d+"):
        regrasp.record_attempts(tmp_path / "r", robot, supervisor=failing, episodes=2)
    assert [path.name for path in (tmp_path / "r").iterdir()] == [".recording"]  # As a hard kill leaves it.
    regrasp.record_attempts(tmp_path / "r", robot, supervisor=Pilot(robot.env), episodes=2)

    assert len(list((tmp_path / "r/.cut-off").iterdir())) == 1
    assert len(regrasp.ingest(tmp_path / "r").added) == 2


def test_trials_resume_from_their_journal(shown, tmp_path):
    asked = {"episodes": 4, "journal": tmp_path / "trials.jsonl"}
    with pytest.raises(Killed):
        regrasp.evaluate_policy(shown / "iql", Robot(Docking()), progress=dying("Evaluating", 3), **asked)
    asked["journal"].write_bytes(asked["journal"].read_bytes()[:-5])
    made = []

    found = regrasp.evaluate_policy(shown / "iql", Robot(Docking()), progress=lambda _, n, __: made.append(n), **asked)

    assert made == [3, 4]
    assert found == regrasp.evaluate_policy(shown / "iql", Robot(Docking()), episodes=4)
    with pytest.raises(RegraspError, match="seed was 0"):
        regrasp.evaluate_policy(shown / "iql", Robot(Docking()), seed=1, **asked)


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

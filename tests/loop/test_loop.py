import csv
import shlex
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from learn import docking
from learn.docking import Docking, Pilot
from recovery.scenes import dagger, write
from store.helpers import add_record
from support import all_rows, edit_json, read_json

import regrasp
from regrasp import RegraspError, Robot
from regrasp.engine.pool import Pool
from regrasp.learn import value
from regrasp.loop import steps
from regrasp.store.annotations import Provenance, write_version
from regrasp.store.opinions import own_set
from regrasp.store.store import Store
from regrasp.workflows.release import get_release
from regrasp.workflows.runs import list_runs

SMALL = {"steps": 150, "widths": (32, 32), "batch": 32, "chunk": 2, "rate": 0.01}


@pytest.fixture(scope="session")
def _sessions(tmp_path_factory):
    """In LeRobot's DAgger convention: whole attempts by two policies, lone corrections, and demonstrations."""
    folder = tmp_path_factory.mktemp("dagger")
    write(folder / "first", dagger, [([(10, 20), (35, 45)], None)] * 6, seed=0)
    write(folder / "second", dagger, [([], None)] * 5 + [([(20, 30)], None)], seed=10)
    write(folder / "corrections", dagger, [([(0, None)], None)] * 3, seed=20)
    write(folder / "demos", lambda *_: ({}, {}), [([], None)] * 3, seed=30)
    return folder


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """Starting workers would take longer than the work."""
    monkeypatch.setattr(value, "_FEWEST_STEPS", 60)
    start = Pool.__init__
    monkeypatch.setattr(Pool, "__init__", lambda pool, workers=None: start(pool, 1))


@pytest.fixture
def sessions(_sessions, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_sessions, tmp_path / "work"))


def fill_in(sheet, outcomes):
    rows = list(csv.DictReader(Path(sheet).read_text("utf-8-sig").splitlines()))
    with Path(sheet).open("w", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows({**row, "outcome": outcome} for row, outcome in zip(rows, outcomes, strict=True))


def test_two_rounds_on_dagger_recordings(run, sessions):
    waiting = run("loop", "next", "cups", "first", "--demos", "demos", "--n-step", 10)
    assert (waiting.status, "waits for the outcome of 6 episodes" in waiting.out) == (1, True)

    fill_in("cups/round-1/outcomes.csv", ["success", "sucess", "", "", "", ""])
    assert "outcomes.csv, line 3" in run("loop", "next", "cups").err
    fill_in("cups/round-1/outcomes.csv", ["success", "Failure", "failure", "success", "", ""])
    assert run("loop", "next", "cups", "--json").json["rounds"][0]["missing_outcomes"] == 2
    fill_in("cups/round-1/outcomes.csv", ["success", "partial"])
    first = run("loop", "next", "cups")

    assert (first.status, f"--output_dir={Path('cups/round-1/policy').resolve()}" in first.out) == (0, True)
    assert len(get_release("cups-1").parts["train"]) == 9
    tasks = pq.read_table("cups/round-1/dataset/meta/tasks.parquet").to_pydict().values()
    assert sum("Advantage: " in str(task) for column in tasks for task in column) == 2

    shown = regrasp.read_labels("advantages", episodes=["demos:0", "demos:1", "demos:2"])
    assert {label.values["advantage_positive"] for label in shown} == {True}

    Path("elsewhere.pt").write_text("weights")
    for _ in range(2):  # It waits for outcomes, and the same command may be given again.
        assert run("loop", "next", "cups", "second", "--checkpoint", "elsewhere.pt").status == 1
    asked = []
    found = regrasp.next_round("cups", ask=lambda row: asked.append(row) or "success")

    assert [row["source_index"] for row in asked] == list(range(6))
    assert [(one["round"], one["episodes"], one["released"]) for one in found["rounds"]] == [(1, 9, 9), (2, 6, 15)]
    assert found["options"]["n_step"] == 10
    assert [(one["policy"], one["run"], one["takeovers"]) for one in found["policies"]] == [
        ("cups-0", None, 12),
        ("cups-1", "cups-1", 1),
    ]
    assert [(one["old"], one["new"], one["better"]) for one in found["comparisons"]] == [("cups-0", "cups-1", "yes")]
    assert regrasp.trace("elsewhere.pt")["runs"][0]["release"] == "cups-1"
    assert "Yes: autonomous success went from 0% to 83%" in run("loop", "show", "cups").out
    assert "are in the loop already" in run("loop", "next", "cups", "second").err


def test_a_run_that_was_recorded_outside_the_loop_counts(run, sessions):
    run("loop", "next", "cups", "--demos", "demos", "--learn-from", "corrections", "--no-outcomes")
    said = run("loop", "next", "cups", "corrections").out
    Path("PATH").write_text("weights")

    [command] = [line.split("`")[1] for line in said.splitlines() if "No checkpoint of round 0" in line]
    assert run(*shlex.split(command)[1:]).status == 0
    assert "No checkpoint" not in run("loop", "show", "cups").out
    assert [one.get("run") for one in run("loop", "show", "cups", "--json").json["rounds"]] == ["cups-0", None]

    assert run("run", "record", "cups-1", "--release", "cups-0", "--checkpoint", "PATH").status == 0
    assert "Train on it" in run("loop", "show", "cups").out  # That run learned from another release.


def test_lone_corrections_need_no_outcome_and_a_failed_trainer_is_tried_again(run, sessions):
    regrasp.ingest("second")  # Not this loop's.
    failing = shlex.join([sys.executable, "-c", "raise SystemExit(3)", "{output}"])
    broken = run("loop", "next", "a-b", "corrections", "--demos", "demos", "--train", failing)
    assert (broken.status, "ended with status 3" in broken.err) == (2, True)
    assert run("loop", "show", "a-b", "--json").json["rounds"][0]["trainer_failed"]
    assert "Finish it by naming no recordings" in run("loop", "next", "a-b", "first").err

    script = "import sys, pathlib; pathlib.Path(sys.argv[1]).write_text(' '.join(sys.argv[2:]))"
    trainer = shlex.join([sys.executable, "-c", script, "{output}", "--data={dataset}", "{round}", "$HOME;"])
    [this] = run("loop", "next", "a-b", "--train", trainer, "--json").json["rounds"]

    assert Path(this["checkpoint"]).read_text() == f"--data={Path('a-b/round-1/dataset').resolve()} 1 $HOME;"
    assert (this["learned_from"], this["released"], this["run"]) == ("corrections", 6, "a-b-1")
    assert "record_autonomous=true" in this["notes"][0]
    assert set(all_rows(Path(this["dataset"]))["intervention"].to_pylist()) == {True, False}


def test_without_outcomes_only_other_doubts_keep_an_episode_out(sessions):
    regrasp.ingest("first")
    regrasp.add_labels([regrasp.Label("first:2", {"task": "?"})])  # The gate doubts an episode with no instruction.
    [this] = regrasp.next_round("cups", "first", outcomes=False, policy="act <b>")["rounds"]

    assert (this["status"], this["released"], this["policies"]) == ("finished", 5, ["act <b>"])
    assert "Left out of the release: 1 awaiting review." in this["notes"]
    assert get_release("cups-1").details["waivers"]["review"]["episodes"] == 5
    assert "act &lt;b&gt;" in Path("cups/report.html").read_text()

    Path("cups").rename("mugs")
    Path("mugs/round-1/policy").write_text("weights")
    with pytest.raises(RegraspError, match="colour"):
        regrasp.next_round("mugs", where="colour = 1")
    first, second = regrasp.next_round("mugs", "second", outcomes=True)["rounds"]

    assert (first["run"], first["checkpoint"]) == ("cups-1", str(Path("mugs/round-1/policy").resolve()))
    assert "cups/" not in first["train_command"]
    assert second["missing_outcomes"] == 6


def test_without_outcomes_a_disputed_episode_still_waits(sessions):
    ids = regrasp.ingest("first").added

    def disagree(change):
        for reviewer, verdict in (("ada", "reject"), ("bo", "pass")):
            labels = {ids[2]: [regrasp.Label(ids[2], {"verdict": verdict})]}
            write_version(change, own_set(reviewer), labels, Provenance(reviewer))

    Store.open().commit("review", disagree)

    regrasp.next_round("cups", "first", outcomes=False)

    assert set(get_release("cups-1").parts["train"]) == set(ids) - {ids[2]}


def test_a_round_trains_on_nothing_that_is_held_out_and_remembers_its_split(run, sessions):
    ids = regrasp.ingest("demos").added
    add_record("split", "a", {"train": ids[:2], "test": ids[2:]})
    add_record("split", "b", {"train": ids[1:], "test": ids[:1]})
    command = "loop", "next", "cups", "corrections", "--demos", "demos", "--json"
    assert "--split NAME" in run(*command).err and not Path("cups").exists()

    [this] = run(*command, "--split", "a").json["rounds"]

    exported = {one["id"] for one in read_json(Path(this["dataset"], "meta/release.json"))["episodes"]}
    assert (exported & set(ids), this["released"]) == (set(ids[:2]), 5)
    assert regrasp.next_round("cups")["options"]["split"] == "a"
    assert "lerobot-train" in run("loop", "show", "cups").out

    regrasp.add_labels([regrasp.Label(ids[0], {"verdict": "reject"})])
    with pytest.raises(RegraspError, match="a person has rejected"):
        regrasp.next_round("cups", train=lambda **fields: pytest.fail("it trained"))
    regrasp.next_round("cups")
    edit_json(Path("cups/loop.json"), lambda saved: saved["options"].pop("split"))
    shown = run("loop", "show", "cups")
    assert (shown.status, "lerobot-train" in shown.out, "has rejected 1 episode" in shown.out) == (0, False, True)


def test_a_trainer_that_reads_no_task_gets_neither_failures_nor_rollouts_with_no_outcome(sessions):
    ids = regrasp.ingest("second").added
    regrasp.add_labels(
        [regrasp.Label(one, {"outcome": said}) for one, said in zip(ids, ["success", "failure"], strict=False)]
    )
    script = "import sys, pathlib; pathlib.Path(sys.argv[1]).write_text('weights')"
    trainer = shlex.join([sys.executable, "-c", script, "{output}", "--policy.type=act"])

    [this] = regrasp.next_round("cups", "second", outcomes=False, train=trainer)["rounds"]

    exported = {one["id"] for one in read_json(Path(this["dataset"], "meta/release.json"))["episodes"]}
    assert (this["learned_from"], exported) == ("corrections", {ids[0], ids[5]})


def test_recordings_that_cannot_be_pooled_stop_a_round_before_its_release(sessions):
    write(Path("filmed"), lambda *_: ({}, {}), [([], None)] * 2, seed=40, cameras=["front"])
    with pytest.raises(RegraspError, match=r"cannot be exported.*--features"):
        regrasp.next_round("cups", "corrections", demonstrations=["filmed"], waive_review="test")

    [this] = regrasp.next_round("cups", features=["action,observation.state"], waive_review="test")["rounds"]

    assert (this["status"], this["released"]) == ("finished", 5)


def test_a_kill_before_the_episodes_are_marked_loses_nothing(sessions, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(steps, "add_labels", lambda *_, **__: sys.exit(137))
        regrasp.next_round("cups", "corrections")
    with pytest.raises(RegraspError, match="no episode yet"):
        regrasp.next_round("cups")

    assert regrasp.next_round("cups", "corrections")["rounds"][0]["released"] == 3


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["next", "cups"], "begins with recordings"),
        (["next", "cups", "nowhere"], "nowhere"),
        (["next", "first", "second"], "taken by something else"),
        (["next", "my cups", "first"], "cannot be a name"),
        (["next", "cups", "first", "--learn-from", "advantage"], "Did you mean advantages?"),
        (["next", "cups", "first", "--to", "mcap"], "trainers read LeRobot"),
        (["next", "cups", "first", "--where", "colour = 1"], "colour"),
        (["next", "cups", "first", "--train", "no-such-trainer {output}"], "no program no-such-trainer"),
        (["next", "cups", "first", "--train", "train {datset} {output}"], "Did you mean dataset?"),
        (["next", "cups", "first", "--checkpoint", "first"], "no round's export is waiting"),
        (["show", "first"], "has no loop.json"),
        (["run", "cups", "--env", "learn.docking:Docking"], "nobody would demonstrate"),
        (["run", "cups", "--env", "learn.docking:Docking", "--load", "a:b"], "go together"),
    ],
)
def test_bad_input_is_explained_and_begins_no_loop(run, sessions, arguments, said):
    outcome = run("loop", *arguments)

    assert (outcome.status, said in outcome.err) == (2, True), outcome.err
    assert not Path("cups").exists()


def test_the_automatic_loop_improves_a_policy_and_ends_the_same_after_kills(tmp_path):
    class Killed(BaseException):
        pass

    def loop(name, rounds, dies_at=None):
        def progress(stage, done, total):
            if stage == dies_at and done >= total / 2:
                raise Killed

        robot = Robot(Docking())
        sizes = {"demonstrations": 1, "rounds": rounds, "episodes": 8, "trials": 10, "n_step": 4, "settings": SMALL}
        return regrasp.run_loop(
            tmp_path / name / "dock",
            robot,
            supervisor=Pilot(robot.env),
            videos=True,
            store=tmp_path / name / "store",
            workers=1,
            progress=progress,
            **sizes,
        )

    whole = loop("whole", 2)
    for stage in ("Round 0: evaluating", "Round 1: recording", "Round 1: training"):
        with pytest.raises(Killed):
            loop("killed", 1, stage)
    resumed = loop("killed", 1)

    rates, help_needed = (
        [one["alone"]["rate"] for one in whole["rounds"]],
        [one["takeovers"] for one in whole["policies"]],
    )
    assert rates[0] <= 0.5 < 0.9 <= rates[-1]
    assert help_needed[1] < help_needed[0] / 2
    assert [one["learned_from"] for one in whole["rounds"]] == ["corrections", "advantages", "advantages"]
    weights = [(tmp_path / name / "dock/round-1/policy/model.safetensors").read_bytes() for name in ("whole", "killed")]
    assert weights[0] == weights[1]
    assert resumed["policies"] == whole["policies"][:1]
    runs = {run["name"]: run for run in list_runs(store=tmp_path / "killed/store")}
    assert (runs["dock-1-alone"]["from"], runs["dock-1-alone"]["simulator"]) == (["dock-1"], "Docking")
    assert Path(whole["report"]).read_text().count("<video") == 8


@pytest.mark.parametrize("is_outside", [False, True])
def test_the_automatic_loop_releases_again_if_an_episode_is_rejected_before_training(tmp_path, is_outside):
    def dying(stage, done, total):
        if stage.endswith("training"):
            raise KeyboardInterrupt

    def dying_trainer(output, **_):
        Path(output).mkdir()
        Path(output, "half-trained").touch()
        raise KeyboardInterrupt

    robot, folder = Robot(Docking()), tmp_path / "dock"
    asked = {"supervisor": Pilot(robot.env), "demonstrations": 3, "rounds": 0, "trials": 1}
    asked |= {"train": docking.train, "load": docking.Linear} if is_outside else {"settings": {"steps": 2}}
    with pytest.raises(KeyboardInterrupt):
        regrasp.run_loop(folder, robot, **asked | ({"train": dying_trainer} if is_outside else {"progress": dying}))
    rejected, *kept = get_release("dock-0").parts["train"]
    regrasp.add_labels([regrasp.Label(rejected, {"verdict": "reject"})])

    [found] = regrasp.run_loop(folder, robot, **asked)["rounds"]

    assert (found["status"], found["run"], found["release"]) == ("finished", "dock-0", "dock-0-remade-1")
    assert get_release(found["release"]).parts["train"] == kept
    assert regrasp.trace(found["checkpoint"])["runs"][0]["release"] == found["release"]
    assert not (folder / "round-0/policy/half-trained").exists()
    if is_outside:
        assert {one["id"] for one in read_json(Path(found["dataset"], "meta/release.json"))["episodes"]} == set(kept)
    else:
        assert read_json(folder / "round-0/policy/policy.json")["episodes"] == 2


def test_the_automatic_loop_calls_an_outside_trainer_and_loads_its_result(run, tmp_path):
    trainer = shlex.join([sys.executable, docking.__file__, "{dataset}", "{output}"])
    asked = ["loop", "run", tmp_path / "dock", "--env", "learn.docking:Docking", "--supervisor", "learn.docking:Pilot"]
    asked += ["--train", trainer, "--load", "learn.docking:Linear", "--learn-from", "corrections", "--episodes", 3]

    assert "--success terminated" in run(*asked, "--env-arg", "tells=false").err
    found = run(*asked, "--trials", 5, "--rounds", 1, "--json").json

    assert [(one["run"], one["alone"]["trials"]) for one in found["rounds"]] == [("dock-0", 5), ("dock-1", 5)]
    assert found["rounds"][-1]["alone"]["rate"] >= 0.8
    assert regrasp.trace(found["rounds"][1]["checkpoint"])["runs"][0]["release"] == "dock-1"
    assert "trials was 5" in run(*asked, "--trials", 6).err
    with pytest.raises(RegraspError, match="is an automatic loop"):
        regrasp.next_round(tmp_path / "dock")


def test_training_and_recording_lead_back_to_the_loop_that_made_the_release(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = {"ENV": "learn.docking:Docking", "WHO": "learn.docking:Pilot"}
    robot = Robot(Docking())
    regrasp.record_attempts("demos", robot, supervisor=Pilot(robot.env), episodes=3)
    regrasp.next_round("my-cups", demonstrations=["demos"], learn_from="corrections", waive_review="test")
    small = "--set", "steps=20", "--set", "widths=8"

    def suggested(outcome):
        assert outcome.status == 0, outcome.err
        return [world.get(word, word) for word in shlex.split(outcome.out.splitlines()[-1])[1:]]

    recording = suggested(run("policy", "train", "my-cups-0", "--release", "my-cups-0", *small))
    next_round = suggested(run(*recording, "--episodes", 3))
    first, second = run(*next_round, "--json").json["rounds"]

    assert (recording[:2], next_round[:3]) == (["policy", "record"], ["loop", "next", "my-cups"])
    assert (first["run"], second["episodes"], second["policies"]) == ("my-cups-0", 3, ["my-cups-0"])

    regrasp.create_release("mugs-0", waive_review="test")  # It is named as a round is, but no loop made it.
    assert suggested(run("policy", "train", "mugs-0", "--release", "mugs-0", *small))[:2] == ["policy", "eval"]
    recorded = run("policy", "record", "tries", "--policy", "mugs-0", "--env", world["ENV"], "--episodes", 1)
    assert suggested(recorded) == ["ingest", "tries"]

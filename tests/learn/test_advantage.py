import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from learn.toys import FPS, LIFT, SLIDE, course, record
from support import all_rows

import regrasp
from regrasp.learn import value
from regrasp.learn.value import ValueTrajectory, values_out_of_fold
from regrasp.sim import arm_dataset

HELPED = range(15, 22)
HOSTILE = "<b>Lift</b> the blue ball"


@pytest.fixture(scope="module")
def _fitted(encoders, _cache, tmp_path_factory):
    """Rollouts that go well, that run backwards and fail, and that run backwards until a person helps."""
    folder = tmp_path_factory.mktemp("fitted")
    attempts = [{"path": course(0, 1), "outcome": "success", "session": "good"}] * 6
    astray = np.concatenate([course(0, 1)[:10], course(0.4, -0.3, frames=10)])
    rescued = np.concatenate([astray[:15], course(0.2, 1, frames=10)])
    attempts += [{"path": astray, "outcome": "failure", "session": "bad"}] * 4
    attempts += [{"path": rescued, "helped": HELPED, "outcome": "success", "session": "helped"}] * 2
    attempts += [{"path": course(0, 1, frames=12), "outcome": "success", "task": HOSTILE, "shows": LIFT}] * 2
    attempts += [{"path": course(0, 0.7), "session": "unknown"}]
    at = {"store": folder / "store"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGRASP_CACHE", str(_cache))
        ids = regrasp.ingest(record(folder / "rollouts", attempts, seed=5), workers=1, **at).added
        regrasp.add_labels([regrasp.Label(one, {"verdict": "pass"}) for one in ids], **at)
        found = regrasp.label_advantages(
            n_step=4, folds=2, lead_up_s=0.6, report=folder / "values.html", workers=1, **encoders, **at
        )
        regrasp.create_release("round", where="session IN ('helped', 'bad')", purpose="rl", workers=1, **at)
    return folder, found


@pytest.fixture
def found(_fitted, store):
    shutil.copytree(_fitted[0] / "store", store)
    return _fitted[1]


def stored(episode, key):
    return np.array([label.values[key] for label in regrasp.read_labels("advantages", episodes=[episode])])


def of_session(session, key):
    return np.array([stored(row["id"], key) for row in regrasp.list_episodes(where=f"session = '{session}'")])


def test_values_are_learned_and_fall_before_takeovers(found, _fitted):
    assert found["value_error"] < 0.8 * found["constant_error"]
    assert of_session("good", "value")[:, -1].min() > -0.1 > -0.25 > of_session("bad", "value")[:, -1].max()
    assert found["takeover_warnings"]["takeovers"] == 2
    assert found["takeover_warnings"]["auroc"] > 0.6, "the failures fall alike, and nobody takes those over"
    page = (_fitted[0] / "values.html").read_text()
    assert "&lt;b&gt;Lift" in page
    assert HOSTILE not in page


def test_each_task_has_its_threshold_and_takeovers_are_positive(found):
    tasks = {task["task"]: task for task in found["tasks"]}
    gains = np.concatenate([of_session(name, "advantage").ravel() for name in ("good", "bad", "helped", "unknown")])
    values = of_session("helped", "value")

    assert (tasks[SLIDE]["longest_frames"], tasks[HOSTILE]["longest_frames"]) == (25, 12)
    assert tasks[SLIDE]["threshold"] == pytest.approx(np.quantile(gains, 0.7), abs=1e-4)
    assert tasks[HOSTILE]["positive_share"] == pytest.approx(0.3, abs=0.05)
    assert tasks[SLIDE]["prompt"] == "Slide the red block\nAdvantage: positive"
    assert of_session("helped", "advantage")[:, :-4] == pytest.approx(values[:, 4:] - values[:, :-4] - 4 / 50, abs=1e-4)
    assert of_session("helped", "advantage_positive")[:, HELPED].all()
    assert of_session("bad", "advantage")[:, 7:13].mean() < min(tasks[SLIDE]["threshold"], 0), "as it turns back"


def test_values_come_from_a_model_that_never_saw_the_episode():
    """The state tells each episode from the others and says nothing else, so only remembering could predict."""
    returns = [np.full(10, -0.8 * (number % 2)) for number in range(12)]
    none = np.zeros((1, 0)), np.zeros(1), np.zeros(0)
    traces = [
        ValueTrajectory("task", np.arange(10.0), np.eye(12)[[n] * 10], *none, own) for n, own in enumerate(returns)
    ]

    values = values_out_of_fold(traces, 2)

    assert np.abs(np.array(values) - returns).mean() > 0.25


def test_held_out_and_rejected_episodes_are_scored_but_change_nothing_for_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(value, "_FEWEST_STEPS", 30)
    options = {"n_step": 4, "folds": 2, "video": False, "workers": 1}
    attempts = [{"path": course(0, 1), "outcome": "success"}, {"path": course(0, 0.3), "outcome": "failure"}] * 2
    train = regrasp.ingest(record(tmp_path / "train", attempts, cameras=()), workers=1).added
    regrasp.add_labels([regrasp.Label(one, {"verdict": "pass"}) for one in train])
    alone = regrasp.label_advantages(**options)["tasks"][0], [stored(one, "value").tolist() for one in train]
    odd = [{"path": course(5, -9, frames=50), "outcome": "success"}]
    others = regrasp.ingest(record(tmp_path / "test", [*odd, {**odd[0], "task": LIFT}], seed=1, cameras=())).added
    others += regrasp.ingest(
        record(tmp_path / "broken", [{**odd[0], "path": course(9, 2, 7, frames=50)}], seed=2, cameras=())
    ).added
    regrasp.add_labels(
        [regrasp.Label(one, {"verdict": said}) for one, said in zip(others, ["pass", "pass", "reject"], strict=True)]
    )

    found = regrasp.label_advantages(where="true", **options)

    [task] = [task for task in found["tasks"] if task["task"] == SLIDE]
    assert (task["threshold"], task["longest_frames"]) == (alone[0]["threshold"], alone[0]["longest_frames"])
    assert [stored(one, "value").tolist() for one in train] == alone[1]
    assert [len(stored(one, "value")) for one in others] == [50] * 3
    assert found["held_out"] == 2 and "not trained on: 2 episodes (2 test)" in found["notes"][-1]


def test_a_persons_trim_and_an_expired_licence_count(found, run, encoders, monkeypatch):
    monkeypatch.setattr(value, "_FEWEST_STEPS", 30)
    episode = regrasp.list_episodes("session = 'good'")[0]["id"]
    assert run("label", "add", "trim=true", "--span", f"{5 / FPS}:{15 / FPS}", "-e", episode).status == 0

    regrasp.label_advantages(where="session = 'good'", folds=2, workers=1, **encoders)

    assert [label.frame for label in regrasp.read_labels("advantages", episodes=[episode])] == list(range(5, 15))
    run("label", "add", "license=LicenseRef-x", "-e", episode)
    run("license", "define", "LicenseRef-x", "--expires", "2020-01-01")
    with pytest.raises(regrasp.RegraspError, match="expired"):
        regrasp.label_advantages(video=False, workers=1)


def test_a_faster_rate_is_not_taken_for_slower_work_nor_a_named_policy_for_a_person(tmp_path, monkeypatch):
    monkeypatch.setattr(value, "_FEWEST_STEPS", 30)
    slow = [arm_dataset.record(seed, seconds=2, cameras=[]) for seed in range(4)]
    fast = replace(slow[3].take(np.arange(2 * len(slow[3].times_s)) // 2), rate_hz=2 * slow[3].rate_hz)
    fast = replace(fast, times_s=np.arange(len(fast.times_s)) / fast.rate_hz)
    ids = regrasp.ingest(arm_dataset.write_dataset(tmp_path / "slow", slow[:3])).added
    [quick] = regrasp.ingest(arm_dataset.write_dataset(tmp_path / "fast", [fast])).added
    regrasp.add_labels([regrasp.Label(ids[0], {"policy": "act"})])

    found = regrasp.label_advantages(video=False, folds=2, workers=1)

    assert found["tasks"][0]["longest_frames"] == max(len(one.times_s) for one in slow)
    assert len(stored(quick, "value")) == len(fast.times_s)
    assert "Counted as successes, as they have no outcome or policy: 3 episodes." in found["notes"]


def test_evo_rl_gets_its_three_columns(found, tmp_path):
    written = regrasp.export("round", tmp_path / "out", to="lerobot-v3", preset="evo-rl", workers=1)

    rows, ids = all_rows(tmp_path / "out"), written.parts["train"]["episodes"]
    for column, key, kind in (
        ("value", "value", "float"),
        ("advantage", "advantage", "float"),
        ("acp_indicator", "advantage_positive", "int64"),
    ):
        own = rows[f"complementary_info.{column}"]
        assert str(own.type) == kind
        assert own.to_numpy() == pytest.approx(np.concatenate([stored(one, key) for one in ids]).astype(float))


def test_tags_follow_the_advantages_but_for_their_dropout(found, run, tmp_path):
    options = "--to", "lerobot-v3", "--advantages", "tags", "--tag-dropout", 0.25, "--workers", 1

    done = run("export", "round", tmp_path / "out", *options, "--json").json

    texts = pq.read_table(tmp_path / "out/meta/tasks.parquet")
    names = next(column for column in texts.columns if "string" in str(column.type)).to_pylist()
    tasks = np.array(names)[all_rows(tmp_path / "out")["task_index"].to_numpy()]
    flags = np.concatenate([stored(one, "advantage_positive") for one in done["parts"]["train"]["episodes"]])
    wanted = np.where(flags, f"{SLIDE}\nAdvantage: positive", f"{SLIDE}\nAdvantage: negative")
    assert ((tasks == wanted) | (tasks == SLIDE)).all()
    assert (tasks == SLIDE).mean() == pytest.approx(0.25, abs=0.15)
    assert any('"Slide the red block\\nAdvantage: positive"' in note for note in done["notes"])


def test_bad_input_is_explained(found, run, tmp_path):
    export = "export", "round", tmp_path / "out", "--to"
    for arguments, why in (
        (["advantage", "--where", "session = 'unknown'"], "whose outcome is known"),
        (["advantage", "--positive-share", 30], "--positive-share is 30"),
        (["advantage", "--n-step", 0], "--n-step is 0"),
        ([*export, "lerobot-v3", "--advantages", "tag"], "Did you mean tags"),
        ([*export, "lerobot-v3", "--tag-dropout", 0.1], "goes with --advantages tags"),
        ([*export, "mcap", "--advantages", "columns"], "Export to LeRobot"),
    ):
        done = run(*arguments)
        assert (done.status, why in done.err) == (2, True), done.err

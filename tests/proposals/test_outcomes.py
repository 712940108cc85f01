from dataclasses import replace

import numpy as np
import pytest
from recovery.scenes import dagger, write

import regrasp
from regrasp import Label
from regrasp.files.cache import episode_cache
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset

DROP, STALL = 0.55, 0.25  # As shares of a simulated episode.


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr("regrasp.proposals.phase_model._TREES", 15)
    monkeypatch.setattr("regrasp.proposals.outcome_model._TREES", 50)


def attempt(seed, mode=None):
    made = record(seed, seconds=6, cameras=())
    signals, count = {name: made.signals[name].copy() for name in (STATE, ACTION)}, len(made.times_s)
    for values in signals.values():
        if mode == "drop":
            values[int(DROP * count) :, -1] = 1
        if mode == "stall":
            values[int(STALL * count) :] = values[int(STALL * count)]
    return replace(made, signals=signals)


def stored(folder, modes):
    regrasp.ingest(write_dataset(folder, [attempt(seed, mode) for seed, mode in enumerate(modes)]))


def test_outcomes_modes_and_moments_are_proposed_and_decide_nothing(tmp_path, run):
    modes = [None, None, "drop", "stall"] * 4
    stored(tmp_path / "set", modes)
    regrasp.add_labels([Label(0, {"outcome": "success"})])
    assert "label 1 more with outcome=success and 2 more" in " ".join(run("annotate", "--outcomes").out.split())
    known = [Label(n, {"failure_mode": mode} if mode else {"outcome": "success"}) for n, mode in enumerate(modes[:12])]
    phases = [Label(0, {"phase": name}, start_s) for name, start_s in (("reach", 0), ("carry", 2.3), ("leave", 5))]
    [task] = regrasp.annotate(marks=[*known, *phases]).proposals
    rows = regrasp.list_episodes()[12:]
    assert [row["proposed_outcome"] for row in rows] == ["success", "success", "failure", "failure"]
    assert [row["proposed_failure_mode"] for row in rows] == modes[12:]
    assert {row["outcome"] for row in rows} == {None} and task.outcomes.proposed == 4
    assert rows[2]["failure_s"] == pytest.approx(DROP * rows[2]["duration_s"], abs=0.5)
    assert [row["failure_phase"] for row in rows] == [None, None, "carry", "reach"]
    before = rows[3]["failure_mode_confidence"]
    assert 0.5 < before < 1 and rows[0]["failure_mode_confidence"] is None
    regrasp.annotate(marks=[Label(14, {"failure_mode": "collision"})])
    rows = regrasp.list_episodes()[12:]
    assert rows[2]["proposed_failure_mode"] == "drop" and rows[3]["failure_mode_confidence"] < before


def test_a_way_to_fail_that_no_example_shows_is_asked_about(tmp_path):
    stored(tmp_path / "day", [None] * 4 + ["stall"] * 3 + [None] * 4 + ["drop"] * 3)
    regrasp.add_labels([Label(n, {"outcome": "success" if n < 4 else "failure"}) for n in range(7)])

    regrasp.annotate(outcomes=True)

    rows = regrasp.list_episodes("source_index >= 7")
    is_trusted = [row["proposed_outcome"] == "success" and row["outcome_check"] != "doubtful" for row in rows]
    assert is_trusted == [True] * 4 + [False] * 3


def test_where_an_unused_joint_rests_says_nothing_of_the_outcome(tmp_path):
    made = [attempt(seed, "stall" if 4 <= seed < 7 else None) for seed in range(12)]
    for seed, own in enumerate(made):
        for values in own.signals.values():
            values[:, 3] = 0.01 * values[:, 3] + 0.5 * (seed >= 4)
    regrasp.ingest(write_dataset(tmp_path / "days", made))
    regrasp.add_labels([Label(n, {"outcome": "success" if n < 4 else "failure"}) for n in range(7)])

    regrasp.annotate(outcomes=True)

    assert [row["proposed_outcome"] for row in regrasp.list_episodes("source_index >= 7")] == ["success"] * 5


def test_a_retry_is_a_success_even_where_most_attempts_fail(tmp_path):
    def retried(seed):
        count = len((made := attempt(seed)).times_s)
        rows = np.r_[: int(0.3 * count), int(0.3 * count) : 0 : -2, :count]
        return replace(made.take(rows), times_s=(np.arange(len(rows)) / made.rate_hz).astype(np.float32))

    modes = [None] * 6 + ["drop", "stall"] * 9
    made = [*(attempt(seed, mode) for seed, mode in enumerate(modes)), retried(30)]
    regrasp.ingest(write_dataset(tmp_path / "set", made))
    known = [Label(n, {"outcome": "failure" if modes[n] else "success"}) for n in range(1, 11)]
    regrasp.annotate(marks=known, outcomes=True)
    proposed = [row["proposed_outcome"] for row in regrasp.list_episodes()]
    assert proposed == ["success", *[None] * 10, *["failure"] * 13, "success"]


def test_a_push_that_moves_nothing_tells_a_success(tmp_path):
    def pressed(seed):
        """Commands are velocities. Each attempt stops half way, and the even ones press on there for a second."""
        count = len((made := attempt(seed)).times_s)
        rows = np.r_[: count // 2, [count // 2] * int(made.rate_hz), count // 2 : count]
        made = replace(made.take(rows), times_s=(np.arange(len(rows)) / made.rate_hz).astype(np.float32))
        rates = np.gradient(made.signals[STATE][:, :-1], axis=0) * made.rate_hz
        rates[count // 2 : count // 2 + int(made.rate_hz), 0] -= np.abs(rates[:, 0]).max() * (seed % 2 == 0)
        made.signals[ACTION][:, :-1] = rates
        return made

    outcomes = ["success", "failure"] * 9
    regrasp.ingest(write_dataset(tmp_path / "set", map(pressed, range(18))))
    regrasp.annotate(marks=[Label(n, {"outcome": outcomes[n]}) for n in range(10)], outcomes=True)
    assert [row["proposed_outcome"] for row in regrasp.list_episodes()[10:]] == outcomes[10:]


def test_unexplained_failures_are_grouped_and_named_at_once(tmp_path, run):
    modes = [None, "drop", "stall"] * 4
    stored(tmp_path / "set", modes)
    known = [Label(n, {"outcome": "failure" if mode else "success"}) for n, mode in enumerate(modes)]
    [task] = regrasp.annotate(marks=known, outcomes=True).proposals
    groups = [row["failure_group"] for row in regrasp.list_episodes()]
    assert len(task.groups) == 2 and groups == groups[:3] * 4
    assert "no group" in run("annotate", "--name", "f000=drop").err
    assert run("annotate", "--name", f"{groups[1]}=let go too soon").status == 0
    assert [row["failure_mode"] for row in regrasp.list_episodes()] == [None, "let_go_too_soon", None] * 4


def test_takeovers_with_no_reason_are_grouped_by_where_they_come(tmp_path):
    write(tmp_path / "set", dagger, [([(20, 30)], None), ([(100, 110)], None)] * 3, seconds=8)
    regrasp.ingest(tmp_path / "set")
    [task] = regrasp.annotate(outcomes=True).proposals
    by_start = {tuple({time_s for _, time_s in group.members}): group.name for group in task.groups}
    assert by_start.keys() == {(1,), (5,)}
    regrasp.annotate(where="source_index = 0", group_names={by_start[5,]: "off course"})
    assert {(x["start_s"], x["reason"]) for x in regrasp.interventions()["takeovers"]} == {(1, None), (5, "off_course")}


@pytest.fixture
def tiny_encoder(tmp_path, monkeypatch):
    from learn.toys import write_encoders

    from regrasp.learn.settings import PRESETS

    tiny = replace(PRESETS["cpu"], frame_encoder=write_encoders(tmp_path)["frame_encoder"])
    monkeypatch.setitem(PRESETS, "cpu", tiny)
    monkeypatch.setenv("REGRASP_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("shows_phases", [True, False])
def test_pictures_count_for_phases_only_if_they_explain_the_examples(tmp_path, tiny_encoder, shows_phases):
    """The arm moves the same way each time, and a lamp comes on at any time."""
    usual, lit_at = record(0, seconds=4, cameras=()).take(np.arange(60)), [15, 30, 45, 20, 40]

    def lit(seed):
        frames = np.random.default_rng(seed).integers(40, 50, (60, 32, 32, 3), np.uint8)
        frames[lit_at[seed] :, :16, :, 0] = 250
        return replace(usual, cameras={FRONT: frames})

    regrasp.ingest(write_dataset(tmp_path / "set", map(lit, range(5))))
    starts_s = [(row if shows_phases else 30) / usual.rate_hz for row in lit_at]
    marks = [Label(n, {"phase": name}, at) for n in range(3) for name, at in (("before", 0), ("after", starts_s[n]))]
    [task] = regrasp.annotate(marks=marks, pictures=True, workers=1).proposals
    assert any("signals alone" in note for note in task.notes) != shows_phases
    for number, row in list(enumerate(regrasp.list_episodes()))[3:]:
        [after] = [x for x in regrasp.read_labels("proposals", episodes=[number]) if x.values.get("phase") == "after"]
        assert after.start_s == pytest.approx(starts_s[number], abs=0.25)
        assert episode_cache(row["id"]).exists() == shows_phases


def test_pictures_show_what_the_signals_cannot(tmp_path, tiny_encoder):
    def lit(seed, share):
        """The arm stands still, and a lamp comes on at `share` of the episode."""
        made = record(seed, cameras=()).take(np.arange(40))
        frames = np.random.default_rng(seed).integers(40, 50, (40, 32, 32, 3), np.uint8)
        frames[round(share * 40) :, :16, :, 0] = 250
        return replace(made, signals={k: v[:1].repeat(40, 0) for k, v in made.signals.items()}, cameras={FRONT: frames})

    shares = [0.3, 0.6, 1, 1, 0.5, 1, 0.8, 1]
    regrasp.ingest(write_dataset(tmp_path / "set", [lit(*pair) for pair in enumerate(shares)]))
    marks = [Label(n, {"outcome": "success" if share < 1 else "failure"}) for n, share in enumerate(shares[:6])]
    marks += [Label(n, {"phase": name}, at) for n in (0, 1) for name, at in (("dark", 0), ("lit", 2 * shares[n]))]
    assert "without --pictures" in regrasp.annotate(marks=marks, outcomes=True).proposals[0].notes[0]
    regrasp.annotate(pictures=True, workers=1)
    assert [row["proposed_outcome"] for row in regrasp.list_episodes()[6:]] == ["success", "failure"]
    starts = {x.values["phase"]: x.start_s for x in regrasp.read_labels("proposals", episodes=[6]) if x.end_s}
    assert starts == {"dark": 0, "lit": pytest.approx(1.6, abs=0.2)}


@pytest.mark.parametrize("route", ["where", "script"])
def test_outcomes_adopted_unseen_pass_no_check_and_teach_nothing(tmp_path, run, route):
    modes = ["drop", None] * 5 + [None] * 26
    stored(tmp_path / "set", modes)
    known = [Label(n, {"outcome": "failure" if mode else "success"}) for n, mode in enumerate(modes[:10])]
    before = regrasp.annotate(marks=known, outcomes=True).proposals[0].outcomes
    if route == "where":
        assert run("label", "add", "outcome=success", "--where", "proposed_outcome = 'success'").status == 0
    else:
        rows = regrasp.list_episodes(where="proposed_outcome = 'success'")
        regrasp.add_labels([Label(row["id"], {"outcome": "success"}) for row in rows])
    assert regrasp.annotate().proposals[0].outcomes == before and len(before.sample) == 10
    assert {row["outcome"] for row in regrasp.list_episodes()[10:]} == {"success"}
    right, wrong = before.sample[:2]
    run("label", "add", "outcome=success", "-e", right)
    run("label", "add", "outcome=failure", "-e", wrong)
    run("label", "add", "outcome=success", "--where", "proposed_outcome = 'success'")
    after = regrasp.annotate().proposals[0].outcomes
    assert (after.labelled, after.sampled, after.sampled_right) == (12, 2, 1)


def test_naming_a_group_does_not_check_its_proposed_failures(tmp_path):
    modes = [None, "drop"] * 9
    stored(tmp_path / "set", modes)
    known = [Label(n, {"outcome": "failure" if mode else "success"}) for n, mode in enumerate(modes[:10])]
    regrasp.annotate(marks=known, outcomes=True)
    regrasp.add_labels([Label(13, {"failure_group": "f1"})], into="proposals", kind="model", author="test")
    [task] = regrasp.annotate(group_names={"f1": "let go"}).proposals
    assert (regrasp.list_episodes()[13]["outcome"], task.outcomes.labelled) == ("failure", 10)


def test_the_moment_is_that_of_a_hand_that_stays_open_a_drop_or_a_stall(tmp_path):
    unclosed = attempt(8)
    for name in (STATE, ACTION):
        unclosed.signals[name][:, -1] = unclosed.signals[name][0, -1]
    regrasp.ingest(
        write_dataset(tmp_path / "set", [*map(attempt, range(5)), unclosed, attempt(6, "drop"), attempt(7, "stall")])
    )
    regrasp.annotate(marks=[Label(n, {"outcome": "success" if n < 5 else "failure"}) for n in range(8)], outcomes=True)
    for row, share in zip(regrasp.list_episodes()[5:], (0.36, DROP, STALL), strict=True):
        assert row["failure_s"] == pytest.approx(share * row["duration_s"], abs=0.4)

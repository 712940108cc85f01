import h5py
import numpy as np
import pytest
from recovery.scenes import FLAG, dagger, evo_rl, flags_of, hil_serl, last, rw_rl, spans_by_episode, write
from support import edit_json

import regrasp
from regrasp import Label

EPISODES = [([(10, 20), (30, 31)], "success"), ([], "success"), ([(40, None)], "failure"), ([], "failure")]


def column(name):
    return [row.get(name) for row in regrasp.list_episodes()]


@pytest.mark.parametrize("convention", [dagger, hil_serl, evo_rl, rw_rl])
def test_every_convention_gives_the_same_regimes_and_spans(convention, tmp_path):
    frames = write(tmp_path / "set", convention, EPISODES)
    regrasp.ingest(tmp_path / "set")
    found = regrasp.interventions()
    assert column("regime") == ["intervention", "rollout", "intervention", "rollout"]
    assert spans_by_episode(found) == {0: [(10, 20), (30, 31)], 2: [(40, frames[2])]}
    assert [row["handed_back"] for row in found["takeovers"]] == [True, True, False]
    states_outcomes = convention in (hil_serl, evo_rl)
    assert column("outcome") == [outcome if states_outcomes else None for _, outcome in EPISODES]
    assert any("cut them by time" in note for note in found["notes"]) == (convention is dagger)
    assert found["policies"][0]["time_to_first_takeover_s"]["interval"][1] <= max(frames) / 20 + 1e-6
    assert found["policies"][0]["autonomous_success"]["value"] == (0.25 if states_outcomes else None)


def test_listed_ranges_include_their_last_frame(tmp_path):
    write(tmp_path / "set", lambda *episode: ({}, rw_rl(*episode)[1]), [([(10, 20)], None)])
    regrasp.ingest(tmp_path / "set")
    assert spans_by_episode(regrasp.interventions()) == {0: [(10, 20)]}


def test_evo_rl_names_the_policy_and_its_demonstrations_are_no_rollouts(tmp_path):
    write(tmp_path / "set", evo_rl, [([], "success", "human"), ([(5, 9)], None, "pi05_r2")])
    regrasp.ingest(tmp_path / "set")
    assert column("regime") == ["teleop", "intervention"]
    assert column("policy") == [None, "pi05_r2"]
    assert column("outcome") == ["success", None]


def rewarded(rewards):
    def convention(frames, spans, outcome):
        return {"next.reward": last(frames) * np.float32(rewards[outcome]), "next.done": last(frames)}, {}

    return convention


@pytest.mark.parametrize(
    ("rewards", "outcomes"),
    [((1, 0), ["success", "failure"]), ((0, 0), [None, None]), ((0.7, 0.2), [None, None])],
    ids=["sparse", "never rewarded", "dense"],
)
def test_done_is_not_success(rewards, outcomes, tmp_path):
    write(tmp_path / "set", rewarded(rewards), [([], 0), ([], 1)])
    regrasp.ingest(tmp_path / "set")
    assert column("outcome") == outcomes
    assert column("ended_by") == ["done", "done"]


def test_an_evaluation_is_judged_by_its_success_column_and_not_its_reward(tmp_path):
    def evaluation(frames, spans, success):
        columns = {"next.reward": last(frames).astype(np.float32), "next.success": last(frames, success)}
        return columns | {"next.done": last(frames)}, {}

    write(tmp_path / "set", evaluation, [([], True), ([], False)])
    edit_json(tmp_path / "set/meta/info.json", lambda info: info.update(robot_type=None))
    regrasp.ingest(tmp_path / "set")
    assert (column("regime"), column("outcome")) == (["rollout"] * 2, ["success", "failure"])


@pytest.mark.parametrize(
    ("marks", "policy", "outcomes"),
    [
        ((True, False), None, ["success", "failure"]),
        ((False, False), None, [None, None]),
        ((False, False), "weak", ["failure", "failure"]),
    ],
)
def test_a_success_column_makes_no_rollout_and_if_never_true_fails_no_person(marks, policy, outcomes, tmp_path):
    write(tmp_path / "set", lambda n, _, mark: ({"next.success": last(n, mark)}, {}), [([], mark) for mark in marks])
    regrasp.ingest(tmp_path / "set", context={"policy": policy} if policy else {})
    assert (column("regime"), column("outcome")) == (["unknown"] * 2, outcomes)
    assert [row["autonomous_success"]["value"] for row in regrasp.interventions()["policies"]] == [0] * bool(policy)


def test_a_replay_buffers_unmarked_time_outs_are_failures_but_its_last_episode_may_just_be_unfinished(tmp_path):
    def buffer(frames, spans, outcome):
        return hil_serl(frames, spans, outcome)[0] | {"next.done": last(frames, outcome == "success")}, {}

    write(tmp_path / "set", buffer, [([], "success"), ([], None), ([], None)])
    regrasp.ingest(tmp_path / "set")
    assert (column("outcome"), column("ended_by")) == (["success", "failure", None], ["done", "truncated", None])


@pytest.mark.parametrize(("first", "alone"), [([], 0.5), ([(0, None)], None)])
def test_an_attempt_that_a_person_drove_throughout_counts_unless_the_policy_never_had_a_turn(first, alone, tmp_path):
    write(tmp_path / "set", evo_rl, [(first, "success"), ([(0, None)], "success")])
    regrasp.ingest(tmp_path / "set")
    [row] = regrasp.interventions()["policies"]
    assert row["autonomous_success"]["value"] == alone


def test_corrections_that_were_saved_alone_give_no_rates_even_if_labelled(tmp_path):
    write(tmp_path / "set", dagger, [([(0, None)], None)] * 3)
    ids = regrasp.ingest(tmp_path / "set").added
    regrasp.add_labels([Label(ids[0], {"outcome": "success"})])
    [row] = regrasp.interventions()["policies"]
    assert (row["takeovers"], row["correction_only"]) == (3, 3)
    assert {row[key]["value"] for key in ("autonomous_success", "successes_per_hour", "human_time_share")} == {None}


def test_an_unknown_outcome_goes_to_review_until_a_person_states_it(tmp_path, run):
    write(tmp_path / "set", dagger, [([(9, 19)], None), ([], None), ([(0, None)], None)])
    regrasp.ingest(tmp_path / "set")

    def unknown():
        episodes = run("check", "--json", "--workers", 1).json["episodes"]
        return [e["verdict"] for e in episodes if "unknown_outcome" in [f["check"] for f in e["findings"]]]

    assert unknown() == ["review", "review"]
    regrasp.add_labels([Label("0", {"outcome": "failure"})])
    assert unknown() == ["review"]


def test_a_person_outranks_the_source_and_can_name_or_add_a_takeover(tmp_path):
    write(tmp_path / "set", evo_rl, [([(10, 20)], "success")])
    regrasp.ingest(tmp_path / "set")
    regrasp.add_labels(
        [
            Label("0", {"outcome": "failure"}),
            Label("0", {"takeover_reason": "stalled"}, 0.6, 0.8),
            Label("0", {"takeover_reason": "off_course"}, 2.0, 2.5),
        ]
    )
    found = [(row["start_s"], row["end_s"], row["reason"]) for row in regrasp.interventions()["takeovers"]]
    assert found == [(0.5, 1.0, "stalled"), (2.0, 2.5, "off_course")]
    assert column("outcome") == ["failure"]


def test_plain_demonstrations_get_no_labels_and_a_second_ingest_adds_none(tmp_path):
    write(tmp_path / "plain", lambda *_: ({}, {}), [([], None)], seed=9)
    regrasp.ingest(tmp_path / "plain")
    assert not regrasp.query("FROM annotations")
    write(tmp_path / "set", lambda frames, *_: ({FLAG: np.zeros(frames, np.float32)}, {}), [([], None)])
    assert regrasp.ingest(tmp_path / "set").commits
    assert not regrasp.ingest(tmp_path / "set", rescan=True).commits


def test_a_known_recording_that_comes_again_with_columns_fills_only_what_was_unknown(tmp_path):
    versions = [(lambda *_: ({}, {}), [], None), (dagger, [(10, 20)], None), (evo_rl, [(30, 40)], "failure")]
    for number, (convention, *episode) in enumerate(versions):
        write(tmp_path / str(number), convention, [episode])
        regrasp.ingest(tmp_path / str(number))
    assert spans_by_episode(regrasp.interventions()) == {0: [(10, 20)]}
    assert column("outcome") == ["failure"]


def test_a_flag_in_another_format_gives_regimes_and_counts_its_unaided_episodes(tmp_path):
    with h5py.File(tmp_path / "set.hdf5", "w") as file:
        for number, spans in enumerate(([(10, 20)], [])):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = demo["obs/joint_pos"] = np.linspace(0, 1 + number, 120).reshape(40, 3)
            demo["intervention"] = flags_of(40, spans)
    regrasp.ingest(tmp_path / "set.hdf5")
    assert column("regime") == ["intervention", "rollout"]

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from recovery.scenes import dagger, write

import regrasp
from regrasp import Label, RegraspError
from regrasp.catalog.phases import corrected, read_marks, read_phases
from regrasp.formats.control import Stretch
from regrasp.proposals.features import Steering
from regrasp.proposals.proposing import Proposer
from regrasp.proposals.timelines import usual_order
from regrasp.recovery.motion import fit_body, motion_of
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, STATE, record, write_dataset
from regrasp.store.store import Store

NAMES = ("reach_for_the_block", "grasp", "carry_it_over", "go_home")
WORDS = ("Reach for the block", "grasp", "carry it over", "go home")
STARTS = (0, 0.32, 0.38, 0.83)  # As shares of a simulated episode.


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr("regrasp.proposals.phase_model._TREES", 15)


def plain(seed, seconds=8):
    return record(seed, seconds=seconds, cameras=())


def starts_s(recording):
    return [round(share * len(recording.times_s) / recording.rate_hz, 2) for share in STARTS]


def marks(number, recording, words=WORDS):
    return [Label(number, {"phase": name}, start_s) for name, start_s in zip(words, starts_s(recording), strict=True)]


def replayed(recording, rows):
    return replace(recording.take(rows), times_s=(np.arange(len(rows)) / recording.rate_hz).astype(np.float32))


def stored(folder, recordings):
    regrasp.ingest(write_dataset(folder, recordings))
    return [row["id"] for row in regrasp.list_episodes()]


def phases(episode):
    return read_phases(Store.open(None).snapshot(), [episode])[episode].spans


def test_three_examples_are_carried_through_speeds_pauses_retries_skips_and_early_ends(tmp_path):
    usual, count = plain(9), len(plain(9).times_s)
    turn, back = int(0.45 * count), int(0.15 * count)
    made = [
        *map(plain, range(3)),
        plain(3, seconds=5),
        plain(4, seconds=14),
        faults.pause(usual, 5, 4),
        replayed(usual, np.r_[:turn, turn:back:-2, back:count]),
        replayed(usual, np.r_[: int(0.6 * count)]),
        replayed(usual, np.r_[int(0.45 * count) : count]),
    ]
    ids = stored(tmp_path / "set", made)
    result = regrasp.annotate(marks=[label for n in range(3) for label in marks(n, made[n])], author="ana")
    for number, expected in (
        (3, starts_s(made[3])),
        (4, starts_s(made[4])),
        (5, np.add(starts_s(usual), (0, 0, 0, 4))),
    ):
        assert tuple(one.name for one in phases(ids[number])) == NAMES
        assert [one.start_s for one in phases(ids[number])] == pytest.approx(expected, abs=0.4)
    assert [[one.number for one in phases(ids[n])] for n in (6, 7, 8)] == [[1, 2, 3, 1, 2, 3, 4], [1, 2, 3], [3, 4]]
    [task] = result.proposals
    assert (tuple(task.names), task.notes, task.phases.labelled, task.phases.proposed) == (NAMES, [], 3, 6)
    [version] = regrasp.query("FROM versions WHERE set_name = 'proposals'").to_pylist()
    assert version["author_kind"] == "model"
    assert {*version["inputs"][1:]} == {f"phases of {one} in labels@1" for one in ids[:3]}
    authors = regrasp.query("SELECT DISTINCT episode, author_kind FROM annotations WHERE key = 'phase'").to_pylist()
    assert {row["episode"]: row["author_kind"] for row in authors} == {
        one: "person" if one in ids[:3] else "model" for one in ids
    }
    assert not regrasp.annotate().versions


@pytest.mark.parametrize("examples", [3, 24])
def test_a_gripper_that_opens_too_soon_does_not_end_the_phase(tmp_path, examples):
    made = [*map(plain, range(examples + 1))]
    for values in (made[-1].signals[STATE], made[-1].signals[ACTION]):
        values[int(0.55 * len(values)) :, -1] = values[-1, -1]
    ids = stored(tmp_path / "set", made)
    regrasp.annotate(marks=[label for n in range(examples) for label in marks(n, made[n])])
    assert [one.start_s for one in phases(ids[-1])] == pytest.approx(starts_s(made[-1]), abs=0.4)


@pytest.mark.parametrize("are_rates", [True, False])
def test_commands_are_taken_for_velocities_only_if_they_are(tmp_path, are_rates):
    made = [*map(plain, range(4))]
    for one in made if are_rates else ():
        one.signals[ACTION][:, :-1] = np.gradient(one.signals[STATE][:, :-1], axis=0) * one.rate_hz
    motions = [motion_of(regrasp.load_episode(episode)) for episode in stored(tmp_path / "set", made)]
    steering = Steering.fit(body := fit_body(motions), motions)
    assert (steering is not None) == are_rates
    if are_rates:
        velocity = np.gradient(body.pose(motions[0]), axis=0) * motions[0].rate_hz
        assert motions[0].columns(steering.keys) @ steering.gains == pytest.approx(velocity, abs=0.1)


def test_two_arms_may_be_in_two_phases_at_once(tmp_path):
    def both(seed):
        left, right = plain(seed), plain(seed + 50)
        rows = np.rint(np.linspace(-0.4, 1, len(left.times_s)).clip(0) * (len(right.times_s) - 1)).astype(int)
        signals = {name: np.hstack([left.signals[name], right.signals[name][rows]]) for name in (STATE, ACTION)}
        return replace(left, signals=signals)

    def truth(recording):
        length_s = len(recording.times_s) / recording.rate_hz
        return {"left_holds": (0.36 * length_s, 0.8 * length_s), "right_holds": (0.543 * length_s, 0.857 * length_s)}

    made = [*map(both, range(4))]
    ids = stored(tmp_path / "set", made)
    regrasp.annotate(marks=[Label(n, {"phase": k}, *span) for n in range(2) for k, span in truth(made[n]).items()])
    assert [one.name for one in phases(ids[3])] == ["left_holds", "right_holds"]
    for one in phases(ids[3]):
        assert (one.start_s, one.end_s) == pytest.approx(truth(made[3])[one.name], abs=0.3)


def test_the_odd_episode_is_asked_first_and_its_correction_mends_its_like(tmp_path):
    def backwards(seed):
        return replayed(plain(seed), np.arange(len(plain(seed).times_s))[::-1])

    made = [*map(plain, range(14)), backwards(20), backwards(21)]
    ids = stored(tmp_path / "set", made)
    [task] = regrasp.annotate(marks=marks(0, made[0]) + marks(1, made[1])).proposals
    assert {*task.phases.doubtful[:2]} == {*ids[14:]} and task.phases.interval is None
    [task] = regrasp.annotate(marks=[Label(14, {"phase": "put it back"}, 0)]).proposals
    assert [one.name for one in phases(ids[15])] == ["put_it_back"]
    assert [x.values for x in regrasp.read_labels(episodes=[14])] == [{"phase": "put_it_back"}]
    assert len(task.phases.sample) == 10 and "stop" not in task.phases.advice
    [task] = regrasp.annotate(accept=[*task.phases.sample, *task.phases.doubtful]).proposals
    assert (task.phases.sampled, task.phases.sampled_right, task.phases.accuracy) == (10, 10, 1)
    assert task.phases.interval[0] < 1 and "You can stop" in task.phases.advice


def test_phases_from_a_sheet_reach_rewards_takeovers_and_subtasks(tmp_path, run):
    frames = write(tmp_path / "set", dagger, [([], None), ([], None), ([(90, 110)], None)], seconds=8)
    rows = [
        f"{n},{share * frames[n] / 20:.2f},{name}" for n in (0, 1) for share, name in zip(STARTS, WORDS, strict=True)
    ]
    (tmp_path / "marks.csv").write_text("\n".join(["episode,start_s,phase", *rows]))
    said = run("annotate", tmp_path / "set", "--examples", tmp_path / "marks.csv", "--report", tmp_path / "page.html")
    assert said.status == 0 and "Proposed the phases of 1 episode from 2 examples" in said.out
    assert "carry_it_over" in (tmp_path / "page.html").read_text()
    [takeover] = regrasp.interventions()["takeovers"]
    assert (takeover["phase"], takeover["phase_number"]) == ("carry_it_over", 3)
    rewards = regrasp.read_rewards(2, "phase=3")
    assert rewards.reward[rewards.reward > 0] == pytest.approx([1, 1, 1])
    assert rewards.times_s[rewards.reward > 0] == pytest.approx(np.multiply(STARTS[1:], frames[2] / 20), abs=0.3)
    regrasp.add_labels([Label(2, {"phase": "grasp"}, 2, 5)])
    assert regrasp.interventions()["takeovers"][0]["phase"] == "grasp"
    regrasp.convert(Store.open(None).location, tmp_path / "copy", to="lerobot-v3")
    regrasp.ingest(tmp_path / "copy", store=tmp_path / "other")
    sql = (
        "SELECT value, start_s FROM annotations JOIN episodes ON id = episode WHERE source_index = 2 AND key = 'phase'"
    )
    back = sorted({(row["start_s"], row["value"]) for row in regrasp.query(sql, store=tmp_path / "other").to_pylist()})
    assert tuple(name for _, name in back) == NAMES and back[1][0] == pytest.approx(2)
    assert run("verify").status == 0


def test_too_few_or_contradictory_examples_say_what_to_mark_next(tmp_path, run):
    made = [*map(plain, range(5))]
    stored(tmp_path / "set", made)
    said = run("annotate", "--mark", "1=2-3 grasp")
    assert "Too little is marked in episode 1" in said.out and "proposals" not in said.out
    swapped = marks(2, made[2], WORDS[::-1])
    [task] = regrasp.annotate(marks=[*marks(0, made[0]), *marks(1, made[1]), *swapped]).proposals
    [note] = task.notes
    assert "episode 2 contradict" in note and "it has grasp, where they would have carry_it_over" in note
    assert "as in" in run("annotate", "--mark", "3=reach").err
    assert "no span of it" in run("annotate", "--mark", "3=0 wave, 90 bow").err
    assert "wave" not in run("vocab", "list", "phase").out
    with pytest.raises(RegraspError, match="two phases from 0 to 2 s"):
        regrasp.annotate(marks=[Label(3, {"phase": name}, 0, 2) for name in ("lift", "grasp")])


def test_a_mark_takes_the_place_of_its_namesake_and_moves_the_neighbours_ends():
    proposed = [Stretch(0, 2.5, "reach"), Stretch(2.5, 3.5, "grasp"), Stretch(3.5, 6, "lift")]
    expected = [Stretch(0, 2, "reach"), Stretch(2, 3, "grasp"), Stretch(3, 6, "lift")]
    assert corrected(proposed, [Stretch(2, 3, "grasp")]) == expected
    assert corrected([Stretch(3, 5, "pour")], [Stretch(6, 8, "pour")]) == [Stretch(6, 8, "pour")]


@pytest.mark.parametrize(("start_s", "end_s"), [(4, 5), (1, 2), (3, 4), (2, 4)])
def test_a_mark_inside_a_neighbour_keeps_the_order_of_the_phases(start_s, end_s):
    proposed = [Stretch(0, 2.5, "reach"), Stretch(2.5, 3.5, "grasp"), Stretch(3.5, 6, "lift")]
    mark = Stretch(start_s, end_s, "grasp")
    assert corrected(proposed, [mark]) == [Stretch(0, start_s, "reach"), mark, Stretch(end_s, 6, "lift")]


def test_a_correction_of_one_arm_leaves_the_other_arms_phases():
    left = [Stretch(0, 4, "left_reaches"), Stretch(4, 8, "left_holds"), Stretch(8, 10, "left_leaves")]
    right = [Stretch(1, 5, "right_reaches"), Stretch(5, 6, "right_holds"), Stretch(6, 9, "right_leaves")]

    found = corrected([*left, *right], [Stretch(3.8, 8, "left_holds")])

    assert set(found) == {Stretch(0, 3.8, "left_reaches"), Stretch(3.8, 8, "left_holds"), left[2], *right}


def test_a_correction_keeps_the_persons_other_marks_and_a_whole_marking_replaces_them(tmp_path, run):
    [episode] = stored(tmp_path / "set", [plain(0)])

    def marked(text):
        run("annotate", "--mark", text, "--workers", 1)
        return read_marks(Store.open().snapshot(), [episode])[episode].spans

    *_, home = marked("0=0 reach, 2 grasp, 3 carry, 6 go home")
    moved = [Stretch(0, 2, "reach"), Stretch(2, 3.5, "grasp"), Stretch(3.5, 6, "carry"), home]
    assert marked("0=3.5-6 carry") == moved
    assert [span.name for span in marked("0=0 reach, 4 go home")] == ["reach", "go_home"]


@pytest.mark.parametrize("episode", [0, 2], ids=["of marks", "of proposals"])
def test_a_correction_with_only_a_start_moves_one_boundary_and_leaves_the_others_authors(tmp_path, run, episode):
    ids = stored(tmp_path / "day", made := [*map(plain, range(4))])
    regrasp.annotate(marks=[*marks(0, made[0]), *marks(1, made[1])], author="Lee")
    before = phases(ids[episode])

    run("annotate", "--mark", f"{episode}={(start_s := round(before[1].start_s - 0.3, 2))} grasp", "--author", "Ada")

    expected = [replace(before[0], end_s=start_s), replace(before[1], start_s=start_s), *before[2:]]
    assert phases(ids[episode]) == expected
    sql = (
        "SELECT author FROM annotations WHERE key = 'phase' AND author_kind = 'person' AND episode = ? ORDER BY start_s"
    )
    authors = regrasp.query(sql, [ids[episode]])["author"].to_pylist()
    assert authors == (["Ada", "Ada", "Lee", "Lee"] if episode == 0 else ["Ada"])


def test_a_correction_that_is_saved_during_a_refit_becomes_an_example(tmp_path, monkeypatch):
    ids = stored(tmp_path / "day", made := [*map(plain, range(5))])
    regrasp.annotate(marks=marks(0, made[0]))
    grasp, run = phases(ids[3])[1], Proposer.run

    def run_while_a_person_corrects(*arguments):
        run(*arguments)
        regrasp.add_labels([Label(3, {"phase": "grasp"}, grasp.start_s - 0.2, grasp.end_s)])

    with monkeypatch.context() as patch:
        patch.setattr(Proposer, "run", run_while_a_person_corrects)
        regrasp.annotate(marks=marks(1, made[1]))

    [task] = regrasp.annotate().proposals
    assert (task.phases.labelled, task.notes) == (3, [])


def test_one_odd_example_does_not_renumber_the_phases():
    examples = [[Stretch(n, n + 1, name) for n, name in enumerate(names)] for names in ("acb", "abc", "abc", "ab")]
    assert usual_order(examples) == [*"abc"]


def test_signals_alone_need_no_learning_library():
    modules = "import sys, regrasp.workflows.annotate; from regrasp.proposals import outcomes, phases"
    modules += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", modules], capture_output=True, text=True, check=True).stdout.split()
    assert "regrasp.proposals.phase_model" in loaded and not {"torch", "regrasp.learn"} & {*loaded}


def test_right_examples_that_do_not_predict_each_other_are_no_contradiction(tmp_path):
    made = [*map(plain, range(3))]
    made[1] = replayed(made[1], np.arange(len(made[1].times_s))[::-1])  # The same phases, by another way.
    stored(tmp_path / "set", made)
    late = [Label(1, {"phase": name}, start_s) for name, start_s in zip(WORDS, (0, 0.5, 1, 2), strict=True)]
    assert regrasp.annotate(marks=[*marks(0, made[0]), *late]).proposals[0].notes == []


@pytest.mark.parametrize("slip", ["words", "moments"])
def test_other_words_or_moments_for_the_same_motion_are_a_contradiction(tmp_path, slip):
    made = [*map(plain, range(4))]
    stored(tmp_path / "set", made)
    odd = marks(2, made[2], ("go there", "grasp", "bring it", "go home"))
    if slip == "moments":
        odd = [Label(2, {"phase": name}, start_s) for name, start_s in zip(WORDS, (0, 0.5, 1, 2), strict=True)]
    [note] = regrasp.annotate(marks=[*marks(0, made[0]), *marks(1, made[1]), *odd]).proposals[0].notes
    assert "episode 2 contradict" in note


def test_a_corrected_episode_has_one_phase_at_a_time_and_keeps_what_was_proposed(tmp_path):
    def spans(key):
        sql = f"SELECT start_s, end_s, value FROM annotations WHERE episode = '{ids[2]}' AND key = '{key}' ORDER BY 1"
        return [tuple(row.values()) for row in regrasp.query(sql).to_pylist()]

    made = [*map(plain, range(4))]
    ids = stored(tmp_path / "set", made)
    regrasp.annotate(marks=[*marks(0, made[0]), *marks(1, made[1])])
    reach, _, carry, home = proposed = spans("phase")
    [task] = regrasp.annotate(marks=[Label(2, {"phase": "grasp"}, 1.5, 4)]).proposals
    assert spans("phase") == [(0, 1.5, reach[2]), (1.5, 4, "grasp"), (4, *carry[1:]), home]
    assert spans("proposed_phase") == proposed and task.phases.labelled == 3
    assert not regrasp.annotate().versions


def test_a_lone_mark_is_said_to_be_saved(tmp_path, run):
    stored(tmp_path / "set", map(plain, range(2)))
    regrasp.annotate()
    assert "saved in 1 set: labels" in run("annotate", "--mark", "1=2-3 grasp").out


def test_phases_cannot_be_accepted_in_bulk(tmp_path):
    made = [plain(seed, seconds=4) for seed in range(36)]
    stored(tmp_path / "set", made)
    regrasp.annotate(marks=[label for n in range(3) for label in marks(n, made[n])])
    with pytest.raises(RegraspError, match="each would count as checked"):
        regrasp.annotate(accept=range(3, 36))


def test_a_persons_own_words_join_the_vocabulary_and_a_rules_do_not(tmp_path, run):
    stored(tmp_path / "set", [plain(0)])
    assert "not in the voc" in run("label", "add", "failure_mode=jam", "-e", 0, "--kind", "rule", "--author", "r").err
    assert run("label", "add", "failure_mode=never closed", "-e", 0).status == 0
    assert [(row["outcome"], row["failure_mode"]) for row in regrasp.list_episodes()] == [("failure", "never_closed")]
    assert "The nearest: never_closed" in run("label", "add", "failure_mode=never clossed", "-e", 0).err

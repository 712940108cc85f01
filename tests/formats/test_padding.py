"""Steps that only fill an array up, and episodes that no usual name marks."""

import numpy as np
import pytest
from array_support import ACTIONS, ENDS, FLAT, LENGTHS, ROWS, STATES, assert_holds, loaded, rig, save
from recorders import state
from support import open_one

import regrasp
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading
from regrasp.workflows.rebuild import rebuild_episodes

IS_REAL = np.arange(24) < np.array(LENGTHS)[:, None]
MOVING = np.stack([state(10 * n + 1, 24) for n in range(3)])
MARKS = {
    "mask": IS_REAL.astype(np.float32),
    "valid": IS_REAL,
    "is_pad": ~IS_REAL,
    "pad_mask": IS_REAL,
    "padding_mask": ~IS_REAL,
    "dones": np.arange(24) >= np.array(LENGTHS)[:, None] - 1,
}
EPISODES = np.repeat([0, 1, 2], LENGTHS)
PAUSED = 1.7e9 + ROWS / 20 + 60 * EPISODES


def lengths_with(source, rig_file=None, cut=None):
    [dataset] = open_source([str(source)], Reading.parse(rig_file, cut, None)).datasets
    return [len(ref.load().lead) for ref in dataset.episodes]


@pytest.mark.parametrize("mark", MARKS)
def test_stacked_episodes_end_where_their_padding_starts(mark, tmp_path):
    episodes = loaded(save(tmp_path, {"obs": MOVING, "actions": MOVING + 0.5, mark: MARKS[mark]}, "npz"))

    assert_holds(episodes, STATES, ACTIONS)
    assert [any(mark in finding.message for finding in e.findings) for e in episodes] == [True, True, False]


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_a_group_for_each_episode_loses_its_padding_though_the_first_has_none(mark, mode, tmp_path):
    arrays = {}
    for number, n in enumerate((2, 0, 1)):
        for name, values in (("obs", STATES[n]), ("actions", ACTIONS[n])):
            arrays[f"demo_{number}/{name}"] = np.pad(values, ((0, 24 - LENGTHS[n]), (0, 0)), mode)
        arrays[f"demo_{number}/{mark}"] = MARKS[mark][n]

    assert_holds(loaded(save(tmp_path, arrays)), [STATES[n] for n in (2, 0, 1)], [ACTIONS[n] for n in (2, 0, 1)])


@pytest.mark.parametrize("mark", ["mask", "valid", "dones"])
def test_a_flag_with_other_uses_takes_no_steps_in_which_the_robot_moves(mark, tmp_path):
    source = save(tmp_path, {"obs": MOVING[0], "actions": MOVING[0] + 0.5, mark: MARKS[mark][0]}, name="episode_0")

    assert lengths_with(source) == [24]


def test_a_mask_that_is_not_done_keeps_the_last_step(tmp_path):
    masks = np.tile(np.arange(24) < 23, (3, 1))

    assert lengths_with(save(tmp_path, {"obs": MOVING, "actions": MOVING + 0.5, "masks": masks})) == [24] * 3


def test_padding_between_episodes_divides_them(tmp_path):
    flat = MOVING.reshape(-1, 3)

    assert_holds(
        loaded(save(tmp_path, {"obs": flat, "actions": flat + 0.5, "is_pad": ~IS_REAL.ravel()})), STATES, ACTIONS
    )


@pytest.mark.parametrize(
    "marks",
    [
        {"end_of_episode": np.isin(ROWS, ENDS - 1)},
        {"episode_done": np.isin(ROWS, ENDS - 1)},
        {"start_of_episode": np.isin(ROWS, ENDS - LENGTHS)},
        {"sequence_id": EPISODES},
    ],
)
def test_other_usual_names_divide_episodes(marks, tmp_path):
    assert_holds(loaded(save(tmp_path, FLAT | marks, "npz")), STATES, ACTIONS)


@pytest.mark.parametrize("marks", [{"sequence_id": ROWS}, {"phase": ROWS // 7}, {"time": ROWS / 20 + (ROWS > 30)}])
def test_counters_phases_and_short_pauses_divide_nothing(marks, tmp_path):
    assert lengths_with(save(tmp_path, FLAT | marks, "npz")) == [60]


@pytest.mark.parametrize(
    "marks",
    [
        {"timestamp": PAUSED},
        {"attempt": EPISODES},
        {"fin": np.isin(ROWS, ENDS - 1)},
        {"begin": np.isin(ROWS, ENDS - LENGTHS)},
    ],
)
def test_pauses_and_unknown_marks_at_resets_are_refused_with_rig_lines_that_work(marks, tmp_path):
    source, [name] = save(tmp_path, FLAT | marks, "npz"), marks

    with pytest.raises(regrasp.RegraspError, match=f'layout = "{name}"  # 3 episodes.*layout = "whole"'):
        open_one(source)

    assert lengths_with(source, rig(tmp_path, name)) == LENGTHS
    assert lengths_with(source, rig(tmp_path, "whole")) == [60]


def test_a_recording_with_pauses_is_cut_as_the_refusal_says_and_can_be_rebuilt(tmp_path):
    source, store = save(tmp_path / "source", FLAT | {"timestamp": PAUSED}), tmp_path / "store"
    with pytest.raises(regrasp.RegraspError, match="--cut gap:5,"):
        open_one(source)

    regrasp.ingest(source, store=store, cut="gap:5", workers=1)

    assert lengths_with(source, cut="gap:5") == LENGTHS
    assert not rebuild_episodes(store=store, workers=1).skipped


def test_one_episode_that_stalled_is_left_to_the_gate(tmp_path):
    assert lengths_with(save(tmp_path, FLAT | {"timestamp": PAUSED}, name="episode_3")) == [60]


def dreamed(folder, name, actions):
    return save(folder, {"obs": STATES[0], "action": actions, "is_last": np.arange(20) == 19}, "npz", name)


LED_THERE = np.concatenate([np.zeros((1, 3), np.float32), ACTIONS[0][:-1]])


def test_dreamers_actions_go_with_the_observations_that_they_were_chosen_from(tmp_path):
    assert_holds(loaded(dreamed(tmp_path, "20240101T101010-3fa2-20", LED_THERE)), STATES[:1], [ACTIONS[0][:-1]])


@pytest.mark.parametrize(
    ("actions", "is_flagged"),
    [(LED_THERE, True), (LED_THERE[1:], False), (LED_THERE * (np.arange(20) < 19)[:, None], False)],
)
def test_a_first_action_of_zeros_is_flagged_until_either_remedy_is_followed(actions, is_flagged, tmp_path):
    [episode] = loaded(dreamed(tmp_path, "episode_0", actions))

    assert [finding.check for finding in episode.findings] == ["unclear_action_row"] * is_flagged

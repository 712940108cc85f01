"""Episodes that lie end to end in a file, and what marks them."""

import numpy as np
import pytest
from array_support import ACTIONS, ENDS, FLAT, LENGTHS, ROWS, STATES, assert_holds, loaded, rig, save
from support import open_one

import regrasp
from regrasp.formats.control import read_control, settled_outcomes
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading


@pytest.mark.parametrize("marks", [{"episode_ends": ENDS - 5}, {"episode_id": ROWS % 3}])
def test_marks_that_do_not_fit_are_refused(marks, tmp_path):
    with pytest.raises(regrasp.RegraspError, match=f"where its episodes end.*{next(iter(marks))}"):
        open_one(save(tmp_path, FLAT | marks))


TIMES = np.concatenate([np.arange(steps) / 20 for steps in LENGTHS])
TASKS = np.repeat(["pick", "place", "place"], LENGTHS)


@pytest.mark.parametrize(
    "marks",
    [
        {"timestamp": TIMES},
        {"time_ms": (1000 * TIMES).astype(np.uint32), "terminals": ENDS[0] - 1 == ROWS},
        {"time": TIMES, "task": TASKS, "episode": np.repeat([0, 0, 1], LENGTHS)},
        {"task": np.repeat(["pick", "pick", "place"], LENGTHS), "episode": np.repeat([0, 1, 0], LENGTHS)},
        {"time": TIMES, "episode": np.repeat([0, 1, 0], LENGTHS)},
        {"task": np.where(TIMES < 0.5, "reach", "lift"), "episode": np.repeat([0, 1, 2], LENGTHS)},
    ],
)
def test_times_and_numbers_that_start_again_divide_episodes(marks, tmp_path):
    assert_holds(loaded(save(tmp_path, FLAT | marks, "npz")), STATES, ACTIONS)


@pytest.mark.parametrize("lost", [ROWS == 30, ROWS > 50])
def test_times_that_were_not_recorded_divide_nothing(lost, tmp_path):
    assert len(loaded(save(tmp_path, FLAT | {"time": np.where(lost, 0, ROWS / 20)}))) == 1


@pytest.mark.parametrize(
    ("marks", "readings"),
    [
        ({"timestamp": ROWS % 36 / 20}, {"timestamp": [36, 24], "whole": [60]}),
        ({"task": TASKS, "episode": ROWS // 36}, {"task+episode": LENGTHS, "episode": [36, 24]}),
        ({"time": TIMES, "episode": ROWS // 36}, {"episode+time": LENGTHS, "episode": [36, 24]}),
        ({"episode": np.repeat([0, 1, 0], LENGTHS)}, {"episode": LENGTHS}),
    ],
)
def test_marks_that_leave_a_doubt_are_refused_with_rig_lines_that_work(marks, readings, tmp_path):
    source = save(tmp_path, FLAT | marks, "npz")

    with pytest.raises(regrasp.RegraspError, match="does not say") as caught:
        open_one(source)

    assert "sort" not in str(caught.value)
    for layout, lengths in readings.items():
        [dataset] = open_source([str(source)], Reading.parse(rig(tmp_path, layout), None, None)).datasets
        assert f'layout = "{layout}"' in str(caught.value)
        assert [len(ref.load().lead) for ref in dataset.episodes] == lengths


@pytest.mark.parametrize("column", ["success", "is_success", "infos/success"])
@pytest.mark.parametrize(("marked", "outcomes"), [([0, 2], ["success", "failure", "success"]), ([], [None] * 3)])
def test_a_column_of_successes_gives_the_outcome_unless_it_is_never_true(column, marked, outcomes, tmp_path):
    dataset = open_one(save(tmp_path, FLAT | {"episode_ends": ENDS, column: np.isin(ROWS, ENDS[marked] - 1)}))

    controls = settled_outcomes({n: read_control(ref.load()) for n, ref in enumerate(dataset.episodes)}, dataset)

    assert [control.outcome for control in controls.values()] == outcomes


def test_a_copy_names_the_rows_after_a_buffers_last_episode(tmp_path):
    source = save(tmp_path, FLAT | {"meta/episode_ends": ENDS[:2]}, "zarr")

    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", source_fps=20, workers=1)

    assert any(note.startswith("Not in the copy: the last 24 rows") for note in result.notes)

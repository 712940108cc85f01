"""Lists, counts and flags of many names that say where a file's episodes lie."""

import json

import h5py
import numpy as np
import pytest
import zarr
from array_support import ACTIONS, ENDS, FLAT, LENGTHS, ROWS, STATES, assert_holds, loaded, rig, save
from support import open_one

import regrasp
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading

STARTS, IS_LAST = ENDS - LENGTHS, np.isin(ROWS, ENDS - 1)


def with_attributes(folder, arrays, container, attributes, name="data"):
    path = save(folder, arrays, container, name)
    if container == "h5":
        with h5py.File(path, "a") as file:
            file.attrs.update(attributes)
    elif container == "zarr":
        zarr.open_group(path).attrs.update(attributes)
    else:
        path.with_suffix(".json").write_text(json.dumps(attributes))
    return folder if container == "npz" else path


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_boundaries": np.array([0, *ENDS])},
        {"ep_offsets": STARTS},
        {"ep_start_end_ids": np.column_stack([STARTS, ENDS - 1])},
        {"traj_ranges": np.column_stack([STARTS, ENDS])},
        {"not_done": 1.0 - IS_LAST},
        {"masks": ~IS_LAST},
        {"reset": np.isin(ROWS, STARTS)},
        {"reset": IS_LAST},
        {"step_type": np.where(np.isin(ROWS, STARTS), 0, 1 + IS_LAST)},
        {"demo_name": np.repeat(["c", "a", "b"], LENGTHS)},
    ],
)
def test_each_usual_mark_divides_the_file(marks, tmp_path):
    assert_holds(loaded(save(tmp_path, FLAT | marks, "npz")), STATES, ACTIONS)


@pytest.mark.parametrize(
    "others",
    [{"masks": ROWS != 30}, {"discount": np.full(60, 0.99)}, {"phase_lengths": LENGTHS}, {"keyframes": [5, 30]}],
)
def test_what_only_resembles_a_mark_divides_nothing(others, tmp_path):
    assert len(loaded(save(tmp_path, FLAT | others, "npz"))) == 1


@pytest.mark.parametrize("container", ["h5", "zarr", "npz"])
def test_lengths_may_be_stated_beside_the_arrays(container, tmp_path):
    assert_holds(loaded(with_attributes(tmp_path, FLAT, container, {"episode_lengths": LENGTHS})), STATES, ACTIONS)


@pytest.mark.parametrize(
    ("name", "values", "lengths"),
    [("indices", ENDS[:-1], LENGTHS), ("horizons", LENGTHS, LENGTHS), ("num_episodes", 3, [20, 20, 20])],
)
def test_what_could_divide_the_file_is_asked_about_with_a_rig_line_that_works(name, values, lengths, tmp_path):
    source = save(tmp_path, FLAT | {name: np.array(values)})

    with pytest.raises(regrasp.RegraspError, match=f'layout = "{name}"  # 3 episodes'):
        open_one(source)

    [dataset] = open_source([str(source)], Reading.parse(rig(tmp_path, name), None, None)).datasets
    assert [len(ref.load().lead) for ref in dataset.episodes] == lengths


def test_a_count_of_episodes_is_followed_or_refused_unless_the_file_is_one_of_a_run(tmp_path):
    equal = with_attributes(tmp_path, FLAT, "h5", {"num_episodes": 4, "episode_length": 15}, "equal")

    assert [len(episode.lead) for episode in loaded(equal)] == [15] * 4
    assert len(loaded(with_attributes(tmp_path, FLAT, "h5", {"num_episodes": 7}, "run_3"))) == 1
    with pytest.raises(regrasp.RegraspError, match=r"num_episodes \(7\) does not fit its 60 rows"):
        open_one(with_attributes(tmp_path, FLAT, "h5", {"num_episodes": 7}))


def test_rows_that_were_allocated_and_never_filled_are_no_steps(tmp_path):
    padded = {name: values * (ROWS < 20)[:, None] for name, values in FLAT.items()}

    assert_holds(loaded(with_attributes(tmp_path, padded, "h5", {"num_steps": 20}, "ep_0")), STATES[:1], ACTIONS[:1])
    assert len(loaded(with_attributes(tmp_path, FLAT, "h5", {"num_steps": 20}, "ep_1"))[0].lead) == 60


@pytest.mark.parametrize("lanes", [{"env_id": ROWS % 3, "step": ROWS // 3}, {"joint": np.tile(["a", "b"], 30)}])
def test_a_row_for_each_joint_or_environment_in_turn_is_refused(lanes, tmp_path):
    with pytest.raises(regrasp.RegraspError, match=f"a row for each {next(iter(lanes))} in turn"):
        open_one(save(tmp_path, FLAT | lanes, "npz"))


@pytest.mark.parametrize(("name", "more"), [("0007", {}), ("sample", {"rgb": np.zeros((32, 48, 3), np.uint8)})])
def test_one_step_of_two_arms_is_not_taken_for_an_episode(name, more, tmp_path):
    with pytest.raises(regrasp.RegraspError, match="a single step"):
        open_one(save(tmp_path, {"state": np.ones(14), "action": np.ones(14), **more}, "npz", name))

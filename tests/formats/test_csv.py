"""CSV files with a row for each step."""

import numpy as np
import pytest
from array_support import ACTIONS, FLAT, LENGTHS, ROWS, STATES, assert_holds, loaded
from support import open_one

import regrasp
from regrasp.align.naming import for_training
from regrasp.model.stream import Role
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading


@pytest.mark.parametrize(("delimiter", "point", "encoding"), [(",", ".", "utf-8-sig"), (";", ",", "utf-16")])
def test_a_csv_file_gives_its_numbered_columns_as_arrays(delimiter, point, encoding, tmp_path):
    header = "episode time joint1_pos joint2_pos joint3_pos action.x action.y action.gripper"
    table = np.column_stack([np.repeat([4, 7, 9], LENGTHS), ROWS / 20, *FLAT.values()]).tolist()
    lines = [header, *(" ".join(map(repr, row)).replace(".", point) for row in table)]
    (tmp_path / "log.csv").write_text("\n".join(lines).replace(" ", delimiter), encoding)

    dataset = open_one(tmp_path)

    assert_holds(loaded(tmp_path), STATES, ACTIONS)
    assert ([ref.source_index for ref in dataset.episodes], dataset.rate_hz) == ([4, 7, 9], 20)
    assert dataset.streams["action"].channels == ("action.x", "action.y", "action.gripper")


def test_a_robots_log_is_timed_by_its_usable_clock_and_trains_on_its_joints(tmp_path):
    header = "time,timestamp,target_q_0,target_q_1,target_qd_0,target_qd_1,actual_q_0,actual_q_1,robot_mode"
    rows = [f"{n if n < 4 else ''},{5 + n / 25},1,2,3,4,5,6,7" for n in range(6)]
    (tmp_path / "log.csv").write_text("\r".join([header, *rows]))

    dataset = open_one(tmp_path)

    names = for_training(dataset.streams)
    assert (dataset.rate_hz, names["observation.state"], names["action"]) == (25, ("actual_q",), ("target_q",))


def test_a_csv_file_may_hold_lists_and_dates_but_no_text_among_its_numbers(tmp_path):
    text = 'time,action\n2025-01-01T00:00:00.0,"[1, 2]"\n2025-01-01T00:00:00.1,[3. 4.]\n'
    (tmp_path / "good.csv").write_text(text)
    (tmp_path / "bad.csv").write_text(text + "2025-01-01T00:00:00.2,ERR\n")

    [episode] = loaded(tmp_path / "good.csv")

    assert (episode.lead.values.tolist(), episode.manifest.rate_hz) == ([[1, 2], [3, 4]], 10)
    with pytest.raises(regrasp.RegraspError, match="action holds 'ERR' in row 3"):
        open_one(tmp_path / "bad.csv")


def joint_log(folder, joints, patterns):
    headings = [tuple(pattern.format(joint) for joint in joints) for pattern in patterns]
    rows = [["time", *headings[0], *headings[1]], *np.column_stack([ROWS / 20, *FLAT.values()]).tolist()]
    (folder / "log.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return headings


@pytest.mark.parametrize(
    ("joints", "patterns"),
    [
        (["wrist1", "elbow", "gripper"], ["{}_pos", "{}_cmd"]),
        (["joint1", "joint2", "gripper"], ["{}_pos", "{}_cmd"]),
        (["slew", "boom", "bucket"], ["{}.position", "{}.target"]),
        (["wrist_roll", "shoulder_pan", "gripper"], ["pos_{}", "cmd_{}"]),
        (["wrist_roll", "shoulder_pan", "gripper"], ["follower_{}_pos", "leader_{}_pos"]),
        (["wrist_roll", "shoulder_pan", "gripper"], ["state_{}", "action_{}"]),
    ],
)
def test_columns_named_after_joints_make_one_state_and_one_action_in_the_files_order(joints, patterns, tmp_path):
    headings = joint_log(tmp_path, joints, patterns)

    [episode] = loaded(tmp_path)

    assert_holds([episode], [FLAT["observations"]], [FLAT["actions"]])
    assert [episode.signals(role)[0].spec.channels for role in (Role.STATE, Role.ACTION)] == headings


def test_a_rig_names_a_csv_files_own_columns(tmp_path):
    joint_log(tmp_path, ["wrist", "elbow", "gripper"], ["{}_pos", "{}_cmd"])
    (tmp_path / "rig.toml").write_text('name = "a"\n[streams.action]\nfrom = ["elbow_cmd", "wrist_cmd"]')

    [dataset] = open_source([str(tmp_path / "log.csv")], Reading.parse(tmp_path / "rig.toml", None, None)).datasets

    streams = dataset.episodes[0].load().streams
    np.testing.assert_equal(streams["action"].values, FLAT["actions"][:, [1, 0]])
    assert streams["action"].spec.channels == ("elbow_cmd", "wrist_cmd")
    assert streams["joint_cmd"].spec.channels == ("gripper_cmd",)


LOG = ["time,elbow_pos,wrist_pos,action,success", "0.0,1,2,3,false", "0.1,4,5,6,false", "0.2,7,8,9,true"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Robot log", "", *LOG],
        ["# robot: ur5", "arm,left", *LOG],
        ["sep=;", *(line.replace(",", ";") for line in LOG)],
        [LOG[0], "s,rad,rad,rad,", *LOG[1:]],
        [",state,,action,", *LOG],
        [*LOG[:2], ",,,,", "  ", *LOG[2:]],
        [line.replace(",", ", ") for line in LOG],
    ],
)
def test_a_log_as_people_save_it_reads_like_a_clean_one(lines, tmp_path):
    (tmp_path / "log.csv").write_text("\n".join(lines))

    [episode] = loaded(tmp_path)

    assert_holds([episode], [[[1, 2], [4, 5], [7, 8]]], [[[3], [6], [9]]])
    assert episode.streams["success"].values[:, 0].tolist() == [False, False, True]
    assert (episode.manifest.rate_hz, episode.manifest.rate_is_assumed) == (10, False)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('0.1,4,5,"1,200.5",false', r"action holds 1,200\.5 in row 2.*thousands"),
        ("#DIV/0!,4,5,6,false", "time holds '#DIV/0!' in row 2"),
        ("0.1,ERR,5,6,false", "elbow_pos holds 'ERR' in row 2"),
    ],
)
def test_a_cell_that_is_not_plainly_a_number_is_named(row, cause, tmp_path):
    (tmp_path / "log.csv").write_text("\n".join([*LOG[:2], row, LOG[3]]))

    with pytest.raises(regrasp.RegraspError, match=cause):
        open_one(tmp_path)

"""Tables as other programs save them: without a header, compressed, from rostopic, or in shards with gaps."""

import gzip

import numpy as np
import pytest
from array_support import ACTIONS, FLAT, LENGTHS, STATES, assert_holds, loaded
from loose_support import grow, steps, video, write
from recorders import START_NS
from support import open_one

import regrasp
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets

HEADER = "state_0,state_1,state_2,action_0,action_1,action_2"


def as_text(values, header="", delimiter=","):
    return "\n".join([header, *(delimiter.join(map(str, row)) for row in values.tolist())]).lstrip("\n")


def both(n):
    return np.hstack([STATES[n], ACTIONS[n]])


def echoed(values, names):
    header = "%time,field.header.seq,field.header.stamp,field.header.frame_id,field.name0,field.name1,field.name2,"
    rows = (
        f"{START_NS + n * 50_000_000},{n},0,,{names(n)},{','.join(map(str, row))}"
        for n, row in enumerate(values.tolist())
    )
    return "\n".join([header + "field.position0,field.position1,field.position2", *rows])


def test_gzip_is_read_like_plain_text_and_reported_if_cut(tmp_path):
    for n in range(3):
        (tmp_path / f"episode_{n}.csv.gz").write_bytes(gzip.compress(as_text(both(n), HEADER).encode()))
        write(tmp_path / f"episode_{n}_wrist.mp4", *video("", n).values())

    episodes = loaded(tmp_path)

    assert_holds(episodes, STATES, ACTIONS)
    assert [camera.spec.name for episode in episodes for camera in episode.cameras] == ["wrist"] * 3
    (cut := tmp_path / "episode_1.csv.gz").write_bytes(cut.read_bytes()[:-20])
    with pytest.raises(regrasp.DamagedFileError, match=r"episode_1\.csv\.gz: it is cut off"):
        open_one(tmp_path).episodes[1].load()


@pytest.mark.parametrize(("header", "delimiter"), [("", ","), ("", " "), ("", ";"), ("0,1,2", ",")])
def test_files_with_no_header_are_what_their_names_say(header, delimiter, tmp_path):
    for n in range(3):
        (tmp_path / f"run_{n}").mkdir()
        for name, values in (("states", STATES[n]), ("actions", ACTIONS[n])):
            (tmp_path / f"run_{n}/{name}.csv").write_text(as_text(values, header, delimiter))

    assert_holds(loaded(tmp_path), STATES, ACTIONS)


def test_rostopic_gives_times_and_joint_names(tmp_path):
    (tmp_path / "episode_0.csv").write_text(echoed(STATES[0], lambda n: "pan,lift,panda_joint3"))

    [episode] = loaded(tmp_path)

    joints = episode.streams["joint_position"]
    np.testing.assert_array_equal(joints.values, STATES[0])
    assert (joints.spec.role, joints.spec.channels) == ("state", ("pan", "lift", "panda_joint3"))
    assert (episode.manifest.start_ns, episode.manifest.rate_hz) == (START_NS, 20)


def test_rostopic_files_of_two_topics_are_one_episode(tmp_path):
    for name, values in (("joint_states", STATES[0]), ("joint_commands", ACTIONS[0])):
        (tmp_path / f"{name}.csv").write_text(echoed(values, lambda n: "a,b,c"))

    assert_holds(loaded(tmp_path), STATES[:1], ACTIONS[:1])


def test_rostopic_rows_of_other_joints_are_refused(tmp_path):
    (tmp_path / "episode_0.csv").write_text(echoed(STATES[0], lambda n: "a,b,c" if n < 4 else "c,b,a"))

    with pytest.raises(regrasp.RegraspError, match="row 5 names other joints"):
        open_one(tmp_path)


def test_each_kind_of_file_that_is_not_read_gets_its_cause(tmp_path):
    grow(tmp_path, lambda n: {f"episode_{n}/{step:04d}.json": row for step, row in enumerate(steps(n))})
    (tmp_path / "episode_0.csv").write_text(as_text(both(0)))
    (tmp_path / "odd.csv").write_text(as_text(STATES[0], "a,b,c"))
    (tmp_path / "all.tar.xz").write_bytes(b"packed")

    with pytest.raises(regrasp.RegraspError) as raised:
        open_one(tmp_path)

    for cause in ("0000.json: seems to hold a single step", "_0.csv: has no header", "(a, b", "xz: is compressed"):
        assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("present", "cut"),
    [
        ((0, 1, 2, 3), []),
        ((0, 1, 3), [(1, "end"), (2, "start")]),
        ((0, 1, 2), [(2, "end")]),
        ((1, 2, 3), [(0, "start")]),
    ],
)
def test_episodes_next_to_an_absent_shard_are_flagged(present, cut, tmp_path):
    table = {**FLAT, "episode_index": np.repeat(range(3), LENGTHS)}
    for n in present:
        write(tmp_path / f"train-{n:05d}-of-00004.parquet", {k: v[15 * n : 15 * n + 15] for k, v in table.items()})

    episodes = [ref.load() for dataset in open_datasets(open_folder(str(tmp_path))) for ref in dataset.episodes]

    found = [
        (n, f.message.split()[-1]) for n, e in enumerate(episodes) for f in e.findings if f.check == "cut_recording"
    ]
    assert found == cut

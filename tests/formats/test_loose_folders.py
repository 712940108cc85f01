"""Folders with Parquet, JSON or CSV signals beside videos or picture files."""

import json

import numpy as np
import pytest
from array_support import ACTIONS, LENGTHS, STATES, assert_holds, loaded
from loose_support import columns, grow, shown, steps, stills, video, write
from recorders import START_NS, encoded, frames, state
from support import checks, number_shown, only, open_one

import regrasp
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading
from regrasp.video.decode import pictures
from regrasp.workflows.rebuild import rebuild_episodes

TREES = {
    "a file each": lambda n: {f"episode_{n}.parquet": columns(n), **video(f"episode_{n}_wrist.mp4", n)},
    "a folder beside each": lambda n: {f"ep{n}.jsonl": steps(n), **stills(f"ep{n}/wrist/{{}}.png", n)},
    "a folder each": lambda n: {f"{n}/data.json": {"steps": steps(n)}, **stills(f"{n}/wrist/frame_{{}}.png", n)},
    "two trees": lambda n: {f"data/episode_{n}.parquet": columns(n), **video(f"videos/wrist/episode_{n}.mp4", n)},
    "named videos": lambda n: {
        f"json/{n}.json": {**columns(n), "video": f"videos/{2 - n}/wrist.mp4"},
        **video(f"videos/{2 - n}/wrist.mp4", n),
    },
    "a table for each signal": lambda n: {
        f"run_{n}/states.csv": STATES[n],
        f"run_{n}/actions.csv": ACTIONS[n],
        f"run_{n}/robot.json": {"dof": 3},
        **stills(f"run_{n}/images/wrist_{{:04d}}.png", n),
    },
    "HDF5 and a video": lambda n: {f"episode_{n}.h5": columns(n), **video(f"episode_{n}_wrist.mp4", n)},
    "HDF5 and pictures": lambda n: {f"{n}/data.h5": columns(n), **stills(f"{n}/wrist/{{}}.png", n)},
    "DROID": lambda n: {f"day_{n}/trajectory.h5": columns(n), **video(f"day_{n}/recordings/MP4/wrist.mp4", n)},
    "listed pictures": lambda n: {
        f"episode_{n}/data.json": [{**row, "wrist_path": f"C:\\rgb\\{99 - i}.png"} for i, row in enumerate(steps(n))],
        **{f"episode_{n}/rgb/{99 - i}.png": pixels for i, pixels in enumerate(frames(n, LENGTHS[n]))},
    },
    "pictures in the table": lambda n: {
        f"{n}.parquet": {
            **columns(n),
            "wrist": [{"bytes": encoded(p, "PNG"), "path": ""} for p in frames(n, LENGTHS[n])],
        }
    },
}


@pytest.mark.parametrize("tree", TREES)
def test_each_episode_has_its_own_signals_and_pictures_and_is_rebuilt_from_a_store(tree, tmp_path):
    source = grow(tmp_path / "source", TREES[tree])

    episodes = loaded(source)
    regrasp.ingest(source, store=tmp_path / "store", workers=1)

    assert_holds(episodes, STATES, ACTIONS)
    for n, episode in enumerate(episodes):
        [camera] = episode.cameras
        assert camera.spec.name.endswith("wrist") and not episode.findings
        assert shown(camera) == [*range(100 * n, 100 * n + LENGTHS[n])]
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


def test_tables_and_pictures_keep_their_own_times_and_a_list_gives_each_episodes_fields(tmp_path):
    def times(count, period_ms, late_ms=0):
        return START_NS + (late_ms + np.arange(count) * period_ms) * 10**6

    def tree(n):
        home, dates = f"episodes/{2 * n}", times(80, 10).astype("datetime64[ns]")
        return {
            f"{home}/obs/arm/state.parquet": {"timestamp": dates, "qpos": state(n, 80)},
            f"{home}/action/arm/qpos.parquet": {"timestamp": times(20, 40), "value": state(n + 1, 20)},
            **{f"{home}/cameras/top/{t}.png": p for t, p in zip(times(8, 100, 5), frames(n, 8), strict=True)},
            f"{home}/cameras/side.tar": "packed",
        }

    source = grow(tmp_path / "source", tree)
    listed = "".join(f"- {{id: '{n}', success: {n == 2}, task_index: {n // 4}}}\n" for n in (4, 2, 0))
    write(source / "metadata.yaml", f"tasks: [{{prompt: pick}}, {{prompt: place}}]\nepisodes:\n{listed}")

    episodes = loaded(source)
    regrasp.ingest(source, store=tmp_path / "store", workers=1)

    assert_holds(episodes, [state(n, 80) for n in range(3)], [state(n + 1, 20) for n in range(3)])
    assert [e.manifest.task for e in episodes] == ["pick", "pick", "place"]
    assert [e.manifest.attributes["success"] for e in episodes] == [False, True, False]
    np.testing.assert_allclose(episodes[1].streams["top"].times_s, 0.005 + np.arange(8) / 10, atol=1e-6)
    np.testing.assert_allclose(episodes[1].streams["obs/arm/state/qpos"].times_s, np.arange(80) / 100, atol=1e-6)
    assert "side.tar" in only(episodes[0], "unread_fields").message
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


def test_a_video_of_every_third_step_stays_with_its_steps_at_any_rate_and_val_is_held_out(tmp_path):
    def tree(n):
        part = "val" if n == 2 else "train"
        return {f"annotation/{part}/{n}.json": columns(n), f"videos/{part}/{n}/0.mp4": frames(n, -(-LENGTHS[n] // 3))}

    assumed = open_one(grow(tmp_path, tree))
    [given] = open_source([str(tmp_path)], Reading.parse(None, None, 30)).datasets

    assert (assumed.rate_hz, assumed.rate_is_assumed, assumed.parts, given.camera_rate_hz) == (15, True, {2: "val"}, 10)
    for episode in (assumed.episodes[1].load(), given.episodes[1].load()):
        np.testing.assert_allclose(episode.streams["camera_0"].times_s, episode.lead.times_s[::3])
        assert shown(episode.streams["camera_0"])[0] == 100


def test_cameras_may_share_a_folder_and_a_lost_picture_shifts_no_other(tmp_path):
    grow(tmp_path, lambda n: {"data.json": columns(0), **stills(f"colors/{{:06d}}_color_{n}.png", 0, n)})
    (tmp_path / "colors/000003_color_1.png").unlink()

    [episode] = loaded(tmp_path)

    assert [number_shown(next(pictures(camera, [4])).rgb()) for camera in episode.cameras] == [4, 104, 204]
    with pytest.raises(regrasp.RegraspError, match="frame 3 is empty"):
        shown(episode.cameras[1])


def test_pictures_that_fit_no_steps_do_not_pass_unread(tmp_path):
    grow(tmp_path, lambda n: {"data.json": columns(0), f"wrist/{n}.png": frames(0)[n]})

    assert "wrist has 3 rows" in only(loaded(tmp_path)[0], "unread_stream").message


def test_one_json_file_may_hold_all_the_episodes(tmp_path):
    write(tmp_path / "all.json", {"fps": 20, "episodes": [{**columns(n), "success": n == 1} for n in range(3)]})

    episodes = loaded(tmp_path)

    assert_holds(episodes, STATES, ACTIONS)
    assert [(e.manifest.attributes["success"], e.manifest.rate_hz) for e in episodes] == [
        (n == 1, 20) for n in range(3)
    ]


def test_files_of_two_runs_are_not_taken_for_parts_of_one(tmp_path):
    for n, run in enumerate(("pick", "place")):
        write(tmp_path / f"{run}_state.csv", STATES[n]), write(tmp_path / f"{run}_action.csv", ACTIONS[n])

    assert len(loaded(tmp_path)) == 4


def test_each_arms_file_in_an_episodes_folder_is_part_of_that_episode(tmp_path):
    grow(tmp_path, lambda n: {f"episode_{n}/{side}_arm.csv": STATES[n] for side in ("left", "right")})

    assert [(list(e.streams), len(e.lead)) for e in loaded(tmp_path)] == [
        (["left_arm/q", "right_arm/q"], n) for n in LENGTHS
    ]


@pytest.mark.parametrize(
    ("tree", "damage", "causes"),
    [
        ("a folder each", {"1/data.json": '{"steps": ['}, ["not valid JSON"]),
        ("a folder each", {"1/data.json": json.dumps({"action": [[1, 2]] * 12, "state": [[1, 2], [3]]})}, ["row 2"]),
        ("two trees", {"data/episode_1.parquet": "PAR1" * 2 + "cut"}, ["footer is missing"]),
        ("a table for each signal", {"run_1/states.csv": "", "run_1/actions.csv": ""}, ["states.csv", "actions.csv"]),
    ],
)
def test_a_damaged_table_is_one_lost_episode_that_names_its_cause(tree, damage, causes, tmp_path):
    grow(tmp_path, TREES[tree])
    for path, text in damage.items():
        (tmp_path / path).write_text(text)

    first, lost, _ = open_one(tmp_path).episodes

    with pytest.raises(regrasp.RegraspError) as caught:
        lost.load()
    assert all(cause in str(caught.value) for cause in causes) and not checks(first.load())


def test_yaml_aliases_are_named_and_never_expanded(tmp_path):
    write(tmp_path / "episode_0.json", columns(0))
    write(tmp_path / "info.yaml", "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)))

    assert "info.yaml (has YAML aliases" in only(loaded(tmp_path)[0], "unread_fields").message


def test_folders_of_videos_are_read_unless_their_signals_are_pickled(tmp_path):
    grow(tmp_path, lambda n: {f"{'pick' if n else 'place'}/{n}.mp4": frames(n, 3)})
    write(tmp_path / "stats.json", {"action": {key: np.ones(14) for key in ("mean", "std")}})
    found = [
        (dataset.name, dataset.format, len(dataset.episodes)) for dataset in open_datasets(open_folder(str(tmp_path)))
    ]
    write(tmp_path / "pick/1.pkl", "")

    assert found == [("pick", "video", 2), ("place", "video", 1)]
    with pytest.raises(regrasp.RegraspError, match=r"holds 3 \.mp4 files.*1 \.pkl file.*never opened"):
        open_one(tmp_path)

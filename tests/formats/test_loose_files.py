"""NumPy files, and the JSON and videos beside them."""

import json

import numpy as np
import pytest
from array_support import ACTIONS, STATES, assert_holds, loaded, named, save
from recorders import STEPS, frames, state
from support import number_shown, only, open_one

import regrasp
from regrasp.video.decode import pictures
from regrasp.video.encode import encode_video
from regrasp.workflows.rebuild import rebuild_episodes


@pytest.mark.parametrize("form", ["npz", "npz in folders", "npy in folders"])
def test_numpy_files_are_read_with_the_json_beside_them(form, tmp_path):
    source = tmp_path / "a"
    for n in range(3):
        folder, stem = (source, f"episode_{n}") if form == "npz" else (source / f"episode_{n}", "meta")
        (folder / "obs").mkdir(parents=True, exist_ok=True)
        (folder / f"{stem}.json").write_text(json.dumps({"success": n == 1, "task": f"task {n}"}))
        if "npz" in form:
            np.savez(folder / f"{stem}.npz", qpos=STATES[n], action=ACTIONS[n])
        else:
            np.save(folder / "action.npy", np.asfortranarray(ACTIONS[n]))
            np.save(folder / "obs/qpos.npy", STATES[n])
    (source / "info.json").write_text('{"fps": 25, "notes": ["of 0", "of 1", "of 2"]}')

    episodes = loaded(source)
    regrasp.ingest(source, store=tmp_path / "store", workers=1)

    assert_holds(episodes, STATES, ACTIONS)
    described = [(e.manifest.task, e.manifest.attributes["success"], e.manifest.rate_hz) for e in episodes]
    assert described == [(f"task {n}", n == 1, 25) for n in range(3)]
    assert "notes in info.json" in only(episodes[0], "unread_fields").message
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


def test_numbered_npy_files_each_get_their_own_json(tmp_path):
    for name, values in named("{name}_{n}").items():
        np.save(tmp_path / name, values)
        (tmp_path / f"meta_{name[-1]}.json").write_text(json.dumps({"success": name[-1] == "1"}))

    assert_holds(loaded(tmp_path), STATES, ACTIONS)
    assert [episode.manifest.attributes["success"] for episode in loaded(tmp_path)] == [False, True, False]


def test_a_file_for_each_step_is_not_taken_for_an_episode(tmp_path):
    with pytest.raises(regrasp.RegraspError, match="single step"):
        open_one(save(tmp_path, {"actions": np.ones(7), "robot_obs": np.ones(15)}, "npz", "episode_0000001"))


def test_nothing_is_unpickled_and_a_cut_npz_is_one_lost_episode(tmp_path):
    for n in range(3):
        np.savez(tmp_path / f"{n}.npz", actions=state(n), obs=np.array([{"qpos": 1}] * STEPS))
    (tmp_path / "1.npz").write_bytes((tmp_path / "1.npz").read_bytes()[:300])
    (tmp_path / "only").mkdir()

    first, cut, _ = open_one(tmp_path).episodes

    assert "never unpickled, so no observation" in only(first.load(), "unread_stream").message
    with pytest.raises(regrasp.RegraspError, match=r"1\.npz: it is cut off"):
        cut.load()
    np.save(tmp_path / "only/episode.npy", {"actions": state(0)})
    with pytest.raises(regrasp.RegraspError, match="could run code"):
        open_one(tmp_path / "only")


def test_videos_go_with_their_arrays_but_not_with_a_calibration_or_a_sheet(tmp_path):
    np.savez(tmp_path / "calibration.npz", matrix=np.eye(3))
    (tmp_path / "labels.csv").write_text("episode,robot,success\n0,so101,1\n")
    for n in (0, 1):
        encode_video(tmp_path / f"take_{n}_wrist.mp4", frames(n), 20)
    assert open_one(tmp_path).format == "video"

    (tmp_path / "calibration.npz").unlink()
    for n in (0, 1):
        np.savez(tmp_path / f"take_{n}.npz", action=state(n), fps=20)

    assert [number_shown(next(pictures(e.streams["wrist"])).rgb()) for e in loaded(tmp_path)] == [0, 100]

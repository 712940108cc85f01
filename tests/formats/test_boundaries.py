"""Files in no standard layout: which axis is time, and where their episodes lie, in each container."""

import subprocess
import sys
import tomllib

import numpy as np
import pytest
from array_support import ACTIONS, ENDS, FLAT, LENGTHS, ROWS, STATES, assert_holds, loaded, named, rig, save
from recorders import STEPS, frames, state
from support import number_shown, open_one

import regrasp
from regrasp.align.naming import for_training
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading
from regrasp.video.decode import pictures
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.rebuild import rebuild_episodes


def padded(episodes, fill=0):
    return np.stack([np.pad(one, ((0, 24 - len(one)), (0, 0)), constant_values=fill) for one in episodes])


LAYOUTS = {
    "numbered": named("{name}_{n}"),
    "numbered in groups": named("{name}/{n}"),
    "prefixed": named("ep{n}_{name}"),
    "nested": named("data/pick/demo_{n}/{name}"),
    "groups with no numbers": named("{n}/{name}", ["lift", "pick", "place"]),
    "ends": FLAT | {"episode_ends": ENDS},
    "last rows": FLAT | {"episode_ends": ENDS - 1},
    "starts": FLAT | {"episode_starts": ENDS - LENGTHS},
    "lengths": FLAT | {"traj_lengths": np.array(LENGTHS)},
    "index": FLAT | {"episode_index": np.repeat(range(3), LENGTHS)},
    "first flags": FLAT | {"episode_starts": np.isin(ROWS, ENDS - LENGTHS)},
    "step counter": FLAT | {"step": np.concatenate([np.arange(steps) for steps in LENGTHS])},
    "d4rl": FLAT | {"terminals": ENDS[0] - 1 == ROWS, "timeouts": ENDS[1] - 1 == ROWS},
    "padded": {"states": padded(STATES), "actions": padded(ACTIONS)},
    "padded with lengths": {"states": padded(STATES, 9), "actions": padded(ACTIONS, 9), "lengths": np.array(LENGTHS)},
}


@pytest.mark.parametrize(
    ("layout", "container"),
    [(layout, container) for layout in LAYOUTS for container in ("h5", "npz")]
    + [(layout, "zarr") for layout in ("numbered", "d4rl", "padded")],
)
def test_episodes_are_where_the_file_says(layout, container, tmp_path):
    episodes = loaded(save(tmp_path, LAYOUTS[layout], container))

    assert_holds(episodes, STATES, ACTIONS)
    assert all(finding.severity == "info" for episode in episodes for finding in episode.findings)


@pytest.mark.parametrize("container", ["h5", "npz"])
def test_each_episode_gets_its_own_pictures_fields_and_final_observation(container, tmp_path):
    shown = np.stack([frames(episode, 13) for episode in range(2)])
    stacked = {"actions": np.stack([state(1, 12), state(2, 12)]), "rgb": shown, "success": np.array([True, False])}
    flat = stacked | {"actions": np.concatenate(stacked["actions"]), "rgb": np.concatenate(shown)}

    for name, arrays in (("stacked", stacked), ("flat", flat | {"episode_ends": np.array([12, 24])})):
        last = loaded(save(tmp_path, arrays, container, name))[1]

        assert [number_shown(picture.rgb()) for picture in pictures(last.cameras[0])] == [*range(100, 113)]
        assert last.manifest.attributes["success"] is False


def test_a_final_picture_does_not_keep_the_assumed_rate(tmp_path):
    source = save(tmp_path / "a", {"actions": state(1), "rgb": frames(0, STEPS + 1)}, "npz")

    assert regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", source_fps=20, workers=1).rate_hz == 20


def test_environments_side_by_side_are_cut_at_their_own_done_flags(tmp_path):
    actions, dones = np.stack([state(1), state(2)], axis=1), np.zeros((STEPS, 2), bool)
    dones[9, 0] = True

    episodes = loaded(save(tmp_path, {"actions": actions, "dones": dones}))

    np.testing.assert_equal([e.lead.values for e in episodes], [state(1)[:10], state(1)[10:], state(2)])


def test_a_column_for_each_step_is_told_by_the_times(tmp_path):
    arrays = {"qpos": state(0).T, "action": state(1).T, "time": np.arange(STEPS) / 20}

    assert_holds(loaded(save(tmp_path, arrays)), [state(0)], [state(1)])


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("data", {"actions": state(0), "dones": np.arange(STEPS) > 20}),
        ("episode_3", {"actions": state(0), "dones": np.isin(range(STEPS), [5, 6, 12])}),
        ("data", {f"action_{n}": state(0)[:, n] for n in range(3)}),
        ("data", {"policy/action": state(0), "human/action": state(1), "qpos": state(2)}),
        ("data", {"actions": np.ones((STEPS, 16, 3)), "qpos": state(2)}),
    ],
)
def test_one_episode_is_not_cut_up(name, arrays, tmp_path):
    [episode] = loaded(save(tmp_path, arrays, name=name))

    assert (set(episode.streams), len(episode.lead)) == (set(arrays), STEPS)


@pytest.mark.parametrize(
    ("arrays", "readings"),
    [
        ({"actions_0": state(0), "actions_1": state(1)}, {"named": [STEPS] * 2, "whole": [STEPS]}),
        ({"actions": state(0, 80).T}, {"channels_first": [80], "whole": [3]}),
        ({"actions": np.ones((14, 2, 3))}, {"episodes_first": [2] * 14, "steps_first": [14] * 2, "whole": [14]}),
        ({"actions": state(0), "dones": np.isin(range(STEPS), [8, 9])}, {"dones": [10, 14], "whole": [STEPS]}),
    ],
)
def test_an_ambiguous_file_is_refused_with_rig_lines_that_work(arrays, readings, tmp_path):
    source = save(tmp_path, arrays)

    with pytest.raises(regrasp.RegraspError, match="does not say") as caught:
        open_one(source)

    assert all(f"{name} {list(array.shape)}" in str(caught.value) for name, array in arrays.items())
    for layout, lengths in readings.items():
        [dataset] = open_source([str(source)], Reading.parse(rig(tmp_path, layout), None, None)).datasets
        assert f'layout = "{layout}"' in str(caught.value)
        assert [len(ref.load().lead) for ref in dataset.episodes] == lengths


def test_a_store_rebuilds_with_the_rigs_layout_and_a_purge_does_not_pass_over_shared_arrays(tmp_path):
    source, store = save(tmp_path / "a", {"actions_0": state(1), "actions_1": state(2)}), tmp_path / "store"

    added = regrasp.ingest(source, store=store, rig=rig(tmp_path, "named"), workers=1).added

    assert len(added) == rebuild_episodes(store=store, workers=1).unchanged == 2
    with pytest.raises(regrasp.RegraspError, match="--drop-shared"):
        purge_episodes("asked", store=store, episodes=added[:1])


@pytest.mark.parametrize("pattern", ["action_{}", "robot{}/action"])
def test_an_action_in_numbered_parts_is_trained_on_whole(pattern, tmp_path):
    arrays = {pattern.format(n): state(0)[:, n] for n in range(3)}

    assert for_training(open_one(save(tmp_path, arrays)).streams)["action"] == tuple(arrays)


@pytest.mark.parametrize(
    ("pattern", "container", "joints"),
    [
        ("step_{n}/{name}", "h5", 6),
        ("{n}/{name}", "h5", 14),
        ("demo_0/frame_{n}/{name}", "h5", 6),
        ("step_{n}/{name}", "zarr", 2),
        ("{name}_{n}", "npz", 6),
    ],
)
def test_a_group_for_each_step_is_refused_with_no_reading(pattern, container, joints, tmp_path):
    arrays = {pattern.format(n=n, name=name): np.ones(joints) for n in range(joints + 2) for name in ("qpos", "action")}

    with pytest.raises(regrasp.RegraspError, match=r"single step.*Stack") as caught:
        open_one(save(tmp_path, arrays, container))

    assert "layout =" not in str(caught.value)


def test_a_folders_refusal_is_printed_once_in_lines_that_can_be_pasted(tmp_path):
    for n in range(3):
        save(tmp_path, {"actions": state(0, 80 + n).T, "a\nb": np.ones(2)}, name=f"take{n}")

    command = [sys.executable, "-m", "regrasp", "check", str(tmp_path), "--workers", "1"]
    first, _, *choices, others = subprocess.run(
        command, capture_output=True, text=True, check=False
    ).stderr.splitlines()

    assert "a\\nb [2]" in first
    assert [tomllib.loads(line) for line in choices] == [{"layout": "channels_first"}, {"layout": "whole"}]
    assert others == "The same goes for take1.h5, take2.h5."

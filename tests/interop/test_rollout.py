"""Our strategy, run by the real `lerobot-rollout` on a simulated robot and leader arm."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import regrasp
from regrasp.catalog.recorded import during
from regrasp.formats.control import PROPOSED, read_control
from regrasp.releases.runs import hash_checkpoint

pytestmark = pytest.mark.interop

POLICY_ACTION, FPS = [1, 2], 10
SESSIONS = {
    # A correction between two pauses, and success. Then a reset by hand, and a failure after the time is up.
    "keys": (
        "3:space 8:space 4:tab 8:tab 4:space 8:s 4:tab 4:space 48:f",
        "--strategy.attempts=2 --duration=4 --teleop.type=leader",
    ),
    "buttons": (
        "6:IS_INTERVENTION 14:IS_INTERVENTION 5:SUCCESS",
        "--strategy.attempts=1 --strategy.reset_s=0 --strategy.propose=false --teleop.type=leader "
        "--teleop.has_motors=false",
    ),
    "stopped": ("3:space 20:tab 20:esc", "--interpolation_multiplier=2 --teleop.type=leader --teleop.has_motors=false"),
    "unplugged": ("18:unplug", "--strategy.reset_s=0 --duration=1 --strategy.policy=act-2"),
}


@pytest.fixture(scope="module")
def folder(lerobot, tmp_path_factory):
    folder, runs = tmp_path_factory.mktemp("rollout"), []
    usual = f"--strategy.type=regrasp --policy.path=policy --robot.type=arm --fps={FPS} --play_sounds=false"
    for name, (script, options) in SESSIONS.items():
        own = [f"--strategy.store={name}", f"--robot.script={json.dumps(script.split())}", "--task=Stack the cups"]
        own += ["--strategy.context={operator: ana, scene: bench}", f"--return_to_initial_position={name == 'keys'}"]
        runs.append(json.dumps([*usual.split(), *options.split(), *own]))
    (folder / "printed").write_text(lerobot("0.7.1", Path(__file__).with_name("with_rollout.py"), *runs, cwd=folder))
    return folder


def attempts(store):
    rows = sorted(regrasp.list_episodes(store=store), key=lambda row: row["source_index"])
    return rows, [regrasp.load_episode(row["id"], store=store) for row in rows]


def test_each_whole_attempt_is_in_the_store_with_its_outcome_and_a_printed_verdict(folder):
    rows, episodes = attempts(folder / "keys")

    assert [(row["regime"], row["outcome"], row["ended_by"]) for row in rows] == [
        ("intervention", "success", "terminated"),
        ("rollout", "failure", "truncated"),
    ]
    assert {(row["task"], row["operator"], row["scene"], row["embodiment"], row["policy"]) for row in rows} == {
        ("Stack the cups", "ana", "bench", "arm", hash_checkpoint(folder / "policy/model.safetensors")[0])
    }
    assert episodes[1].streams["action"].values.tolist() == [POLICY_ACTION] * 4 * FPS
    assert episodes[1].streams["observation.state"].spec.channels == ("pan.pos", "lift.pos")
    assert [len(camera) for camera in episodes[1].cameras] == [4 * FPS]
    for number, row in enumerate(rows, 1):
        verdict = rf"Attempt {number}: {row['outcome']}\.\n\S+ +(pass|review|reject) .*{row['id'][:13]}"
        assert re.search(verdict, (folder / "printed").read_text())


def test_a_takeover_is_the_rows_that_the_leader_drove_beside_the_policys_own_actions(folder):
    [row, _], [episode, _] = attempts(folder / "keys")
    action, takeovers = episode.streams["action"], read_control(episode).takeovers
    is_human = during(action.times_s, takeovers)

    assert len(takeovers) == 1 and not is_human[[0, -1]].any()
    assert action.values[~is_human].tolist() == [POLICY_ACTION] * (~is_human).sum()
    assert (action.values[is_human, 0] == POLICY_ACTION[0]).all()  # The leader came to the robot.
    assert (np.diff(action.values[is_human, 1]) > 0).all() and action.values[is_human, 1].min() >= POLICY_ACTION[1]
    assert episode.streams[PROPOSED].values.tolist() == [POLICY_ACTION] * len(action)
    assert row["paused_s"] >= 2  # The leader's move, which is in no row.


def test_a_leaders_buttons_take_over_and_the_robot_slides_to_it(folder):
    [row], [episode] = attempts(folder / "buttons")
    action = episode.streams["action"]
    is_human = during(action.times_s, read_control(episode).takeovers)

    assert row["outcome"] == "success"
    assert action.values[is_human, 0] == pytest.approx([*np.linspace(1, 30, FPS + 1)[1:], 30, 30, 30, 30])
    assert np.isnan(episode.streams[PROPOSED].values).all(axis=1).tolist() == is_human.tolist()


def test_esc_keeps_the_open_attempt_and_interpolated_commands_are_no_rows(folder):
    [row], _ = attempts(folder / "stopped")

    assert (row["regime"], row["outcome"], row["ended_by"]) == ("intervention", None, "truncated")
    assert 15 <= row["frames"] <= 25  # Of 40 commands, give or take how late each key was read.


def test_an_attempt_that_an_error_cuts_short_is_kept(folder, run):
    store = folder / "unplugged"
    [command] = re.findall(r"as does: regrasp (ingest .*)", (folder / "printed").read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run(*command.split(), "--workers", 1)

    assert [(row["policy"], row["outcome"], row["ended_by"]) for row in attempts(store)[0]] == [
        ("act-2", None, "truncated"),
        ("act-2", None, "cut"),
    ]

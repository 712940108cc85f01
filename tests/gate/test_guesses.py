"""Only a fact or a declared limit rejects. A guess asks a person, and invents nothing from a plain mistake."""

from dataclasses import replace

import numpy as np
import pytest
from learn.docking import Docking, Pilot
from support import checks, flagged, only

import regrasp
from regrasp.gate.record import saved_limits
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, STATE, ArmRecording, record, write_dataset
from regrasp.store import annotations
from regrasp.store.store import Store
from regrasp.workflows.release import get_release

BAD, BOTH = 3, (STATE, ACTION)


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6, cameras=()) for seed in range(8)]


@pytest.fixture
def gate(tmp_path_factory):
    def run(recordings, plant=None, **options):
        planted = [plant(r) if plant and n == BAD else r for n, r in enumerate(recordings)]
        return regrasp.check(write_dataset(tmp_path_factory.mktemp("gate") / "set", planted), workers=1, **options)

    return run


def in_degrees(recording):
    return faults.recalibrate(recording, slice(4), gain=57.3, streams=BOTH)


GUESSES = {
    "units_changed": in_degrees,
    "joints_swapped": lambda r: faults.swap_joints(r, 0, 2),
    "dead_joint": lambda r: faults.freeze_signal(r, 0, 99, channel=0),
    "gripper_unresponsive": lambda r: faults.freeze_signal(r, 0, 99, channel=4),
    "foreign_actions": lambda r: faults.with_signal(r, ACTION, r.signals[ACTION][::-1].copy()),
    "jump": lambda r: faults.jump(r, 2, 3),
}


@pytest.mark.parametrize("check", GUESSES)
def test_a_guess_that_would_ruin_training_asks_a_person_and_comes_first(check, gate, blind):
    result = gate([faults.pause(faults.pause(blind[0], 2, 4), 0, 4), *blind[1:]], GUESSES[check])

    assert [(e.source_index, e.verdict) for e in result.flagged()] == [(BAD, "review"), (0, "review")]
    assert only(result.episodes[BAD], check).evidence["ruins_training"]


def test_a_guess_does_not_hide_a_declared_limit(gate, blind):
    result = gate(blind, in_degrees, limits=regrasp.Limits(ranges={STATE: {"1": (-4, 4)}}))

    assert flagged(result) == {BAD: ("reject", ["out_of_range", "units_changed"])}


@pytest.mark.parametrize(("frames", "limit_s", "verdict"), [(1, None, "reject"), (9, None, "review"), (9, 1, "reject")])
def test_a_short_episode_is_rejected_only_by_a_declared_limit(frames, limit_s, verdict, gate, blind):
    result = gate(blind, lambda r: r.take(np.arange(frames)), limits=regrasp.Limits(min_duration_s=limit_s))

    assert (result.episodes[BAD].verdict, checks(result.episodes[BAD])[0]) == (verdict, "too_short")


def test_a_quick_task_is_not_too_short(gate):
    result = gate([record(seed, seconds=0.85, rate_hz=80, cameras=()) for seed in range(6)])

    assert not any("too_short" in checks(episode) for episode in result.episodes)
    assert only(result, "too_short").severity == "info"


def test_the_default_that_the_first_release_saved_is_no_declared_limit(ids):
    store, details = Store.open(), {"limits": {"completeness": {"min_duration_s": 1.0}}, "findings": []}
    passed = {ids[0]: [regrasp.Label(ids[0], {"verdict": "pass", "not_checked": []})]}
    by = annotations.Provenance("regrasp check", "rule")
    store.commit("check", lambda change: annotations.write_version(change, "gate", passed, by, details))
    assert saved_limits(store.snapshot()).min_duration_s is None

    regrasp.check(limits=regrasp.Limits(min_duration_s=1.0), workers=1)
    assert saved_limits(store.snapshot()).min_duration_s == 1


def test_the_automatic_loop_leaves_out_and_names_what_may_ruin_training(tmp_path, store):
    robot = regrasp.Robot(Docking())
    regrasp.record_attempts(tmp_path / "shown", robot, supervisor=Pilot(robot.env), episodes=7)
    with regrasp.Recorder(tmp_path / "mixed", sim_fps=robot.fps) as recorder:
        for number, checked in enumerate(regrasp.check(tmp_path / "shown", workers=1).episodes):
            episode, gain = checked.ref.load(), 1000 if number == BAD else 1
            names = [name for name in episode.streams if name.startswith("observation.")]
            recorder.start(episode.manifest.task, unit=str(gain))
            for step, action in enumerate(episode.streams[ACTION].values):
                recorder.step(action, {name: episode.streams[name].values[step] * gain for name in names})
            recorder.end("success", terminated=True)

    sizes = {"rounds": 0, "trials": 1, "settings": {"steps": 2}, "workers": 1}
    [first] = regrasp.run_loop(
        tmp_path / "dock", robot, supervisor=Pilot(robot.env), demonstrations=[tmp_path / "mixed"], **sizes
    )["rounds"]

    [odd] = regrasp.list_episodes("unit::VARCHAR = '1000'")
    released = get_release(first["release"]).parts["train"]
    assert (odd["verdict"], odd["id"] in released, len(released)) == ("review", False, 6)
    assert any(odd["id"] in note for note in first["notes"])


@pytest.mark.parametrize(("channel", "gain"), [(4, 1), (4, 255), (0, 1000), (2, 0.001)])
def test_scaling_a_channel_neither_invents_nor_hides_a_copy(channel, gain, gate, blind):
    recordings = [*blind, faults.excerpt(blind[2], 0.2, 0.9)]

    result = gate([faults.recalibrate(r, channel, gain=gain, streams=BOTH) for r in recordings])

    assert flagged(result) == {8: ("review", ["near_duplicate"])}


def waves(seed, lag_s=0.1, seconds=5):
    """Smooth motion that is at full speed at both ends."""
    random, times_s = np.random.default_rng(seed), np.arange(30 * seconds) / 30
    speeds, phases = random.uniform(0.8, 2, 4), random.uniform(0, 6, 4)
    state, action = (40 * np.sin((times_s[:, None] + lead_s) * speeds + phases) for lead_s in (0, lag_s))
    signals = {STATE: state + random.normal(0, 0.02, state.shape), ACTION: action}
    return ArmRecording(30, times_s.astype(np.float32), {k: v.astype(np.float32) for k, v in signals.items()}, {})


@pytest.mark.parametrize("lag_ms", [50, 100, 250])
def test_the_lag_of_smooth_motion_is_not_drawn_towards_zero(lag_ms, gate):
    lag = gate([waves(seed, lag_ms / 1000) for seed in range(6)]).datasets[0].figures["action_lag"]

    assert lag["lag_ms"] == pytest.approx(lag_ms, abs=5)


@pytest.mark.parametrize("rest_s", [0, 1.5, 20])
def test_a_rest_at_a_stop_does_not_excuse_the_stop(rest_s, gate, blind):
    def stopped(recording):
        held = faults.saturate(recording, 0, 0.5)
        joint = held.signals[STATE][:, 0]
        at_stop = np.flatnonzero(joint != recording.signals[STATE][:, 0])
        return faults.pause(held, float(np.median(at_stop)) / recording.rate_hz, rest_s)

    assert "saturation" in checks(gate(blind, stopped).episodes[BAD])


def test_a_command_that_wavers_beyond_a_usual_stop_is_no_dead_joint(gate):
    def pressed(recording, wavers):
        state, action = (recording.signals[name].copy() for name in BOTH)
        rows = np.arange(len(state))
        action[:, 0] = np.interp(rows, [0, 30, 33, 90, 100, 110, 149], [0, 30, 60, 60 - 25 * wavers, 35, 30, 0])
        state[:, 0] = np.minimum(np.interp(rows - 3, rows, action[:, 0]), 30)
        return replace(recording, signals={STATE: state, ACTION: action})

    result = gate([pressed(waves(seed), seed == BAD) for seed in range(6)])

    assert flagged(result) == {}


def test_a_spike_in_a_joint_that_only_jitters_is_not_mended_unasked(blind, tmp_path):
    def jittery(recording, seed):
        state = recording.signals[STATE].copy()
        state[:, 3] = np.random.default_rng(seed).normal(0, 0.01, len(state))
        return faults.spike(faults.with_signal(recording, STATE, state), 2, 0.5 * (seed == BAD), channel=3)

    source = write_dataset(tmp_path / "set", [jittery(r, n) for n, r in enumerate(blind)])

    spike = only(regrasp.check(source, workers=1).episodes[BAD], "spike")
    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", repair="spikes", workers=1)

    assert spike.severity == "warning" and spike.evidence["may_be_real"]
    assert not any(episode.repairs for episode in result.written)


@pytest.mark.parametrize(("share", "is_foreign"), [(0.3, False), (1, True)])
def test_a_failed_attempt_may_ignore_its_commands_for_a_while_but_not_throughout(share, is_foreign, gate, blind):
    def ignoring(recording):
        action = recording.signals[ACTION].copy()
        rows = slice(round((1 - share) * len(action)), None)
        action[rows] = recording.signals[ACTION][::-1][rows]
        return faults.with_signal(recording, ACTION, action)

    result = gate([replace(recording, attributes={"outcome": "failure"}) for recording in blind], ignoring)

    assert ("foreign_actions" in checks(result.episodes[BAD])) == is_foreign

"""Faults at their densest or commonest, where they could pass for the way that a robot is."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import checks, flagged, only

import regrasp
from regrasp.gate.repair_plans import plan_episode
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=8, cameras=()) for seed in range(8)]


def causes(result):
    return {number: found for number, (_, found) in flagged(result).items()}


def with_rows(recording, stream, rows, value, channel=slice(None)):
    values = recording.signals[stream].copy()
    values[rows, channel] = value
    return faults.with_signal(recording, stream, values)


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[1::2], np.s_[2::3], np.s_[5::10]], ids=str)
def test_zeros_for_commands_are_found_however_they_are_spread(rows, gate, blind):
    found = causes(gate([with_rows(recording, ACTION, rows, 0) for recording in blind]))

    assert len(found) == len(blind)
    assert all("zero_filled" in own and "frozen_state" not in own for own in found.values())


def raised(recording, rows, size=3.0, stream=STATE):
    return with_rows(recording, stream, rows, recording.signals[stream][rows, 1] + size, channel=1)


def frozen(recording, start, stop):
    """Between two shares of its length."""
    first, last = (round(share * len(recording.times_s)) for share in (start, stop))
    return with_rows(recording, STATE, np.s_[first:last], recording.signals[STATE][first])


def noisy(recording, size):
    return raised(recording, np.s_[:], np.random.default_rng(0).normal(0, size, len(recording.times_s)))


# How to plant it, its strengths from the mildest on, and the verdicts of the first and the last.
LADDERS = {
    "spike": (lambda r, size: faults.spike(r, 2, size), [0.01, 0.4, 3, 1e6], "pass reject"),
    "wide glitch": (lambda r, rows: raised(r, np.s_[50 : 50 + rows]), [1, 3, 4, 10, 60], "reject reject"),
    "wide in a command": (lambda r, n: raised(r, np.s_[50 : 50 + n], stream=ACTION), [1, 3, 10], "reject reject"),
    "dense spikes": (lambda r, every: raised(r, np.s_[5::every]), [50, 5, 4, 3, 2], "reject reject"),
    "dense dropouts": (lambda r, n: with_rows(r, STATE, np.s_[5::n], 6.0, 1), [50, 4, 3, 2], "reject reject"),
    "freeze": (lambda r, half: frozen(r, 0.5 - half, 0.5 + half), [0.005, 0.04, 0.15, 0.3, 0.45, 0.5], "pass reject"),
    "freeze to the end": (lambda r, start: frozen(r, start, 1), [0.995, 0.7, 0.5, 0.3, 0.05], "pass reject"),
    "jump": (lambda r, size: faults.jump(r, 2, size), [0.01, 0.6, 100], "pass review"),
    "offset": (lambda r, size: faults.recalibrate(r, 1, offset=size), [0.005, 0.3, 100], "pass review"),
    "noise": (noisy, [0.0001, 0.03, 0.3, 30], "pass review"),
    "pause": (lambda r, length_s: faults.pause(r, 2.5, length_s), [1, 3, 30], "pass review"),
    "gap": (lambda r, length_s: faults.drop_frames(r, 1, length_s), [0.2, 1, 5], "review reject"),
    "saturation": (lambda r, share: faults.saturate(r, 0, share), [0.001, 0.3, 0.6, 0.95], "pass review"),
    "cut off": (lambda r, share: faults.excerpt(r, 0, share), [0.98, 0.5, 0.2, 0.02], "pass review"),
    "lag": (
        lambda r, rows: faults.with_signal(r, STATE, faults.delayed(r.signals[STATE], rows)),
        [0, 4, 15, 60],
        "pass review",
    ),
}


@pytest.mark.parametrize("fault", LADDERS)
def test_a_worse_case_never_gets_a_milder_verdict(fault, blind, tmp_path):
    plant, strengths, ends = LADDERS[fault]

    sets = (write_dataset(tmp_path / str(one), [plant(blind[0], one), *blind[1:]]) for one in strengths)
    verdicts = [regrasp.check(folder, workers=1).episodes[0].verdict for folder in sets]

    assert verdicts == sorted(verdicts, key=lambda verdict: verdict.rank)
    assert [verdicts[0], verdicts[-1]] == ends.split()


def test_a_glitch_that_is_too_long_to_interpolate_has_no_repair(gate, blind):
    episode = gate([raised(blind[0], np.s_[50:60]), *blind[1:]]).episodes[0]

    assert "--repair" not in only(episode, "spike").remedy
    assert not plan_episode(episode, {"spikes"}, (), regrasp.Limits())


def test_a_blip_in_a_command_that_no_joint_follows_is_not_mended_unasked(gate, blind):
    alone = [replace(r, signals={ACTION: r.signals[ACTION]}) for r in (raised(blind[0], 50, stream=ACTION), *blind[1:])]

    episode = gate(alone).episodes[0]

    assert (episode.verdict, checks(episode)) == ("review", ["spike"])
    assert not plan_episode(episode, {"spikes"}, (), regrasp.Limits())


def test_an_angle_that_wraps_to_and_fro_in_counts_is_not_rejected(gate, blind):
    def counted(recording):
        angle = recording.signals[STATE][:, 0]
        return with_rows(recording, STATE, np.s_[:], (angle - 0.2) * 652 % 4096, channel=0)

    assert all(episode.verdict != "reject" for episode in gate(map(counted, blind)).episodes)


def test_a_stale_first_row_hides_no_spike(gate, blind):
    recordings = [*blind]
    recordings[2] = with_rows(faults.spike(blind[2], 3, 6.0, channel=1), STATE, 0, 3.0, channel=1)

    assert flagged(gate(recordings))[2][0] == "reject"


def test_commands_that_no_joint_follows_are_a_finding_about_the_dataset(gate, blind):
    result = gate([faults.with_signal(r, STATE, faults.delayed(r.signals[STATE], 45)) for r in blind])

    assert any("do not follow the commands" in finding.message for finding in result.findings)
    assert not any(finding.check == "mismatched_commands" for finding in gate(blind).findings)


def test_a_base_that_keys_drive_is_not_waiting_while_it_drives(gate, blind):
    def driven(recording, seed):
        rows, random = np.arange(len(recording.times_s))[:, None], np.random.default_rng(seed)
        starts = random.integers([5, 20], [15, 40])
        keys = ((rows > starts) & (rows < starts + np.array([200 if seed == 3 else 40, 25]))) * np.float32(0.5)
        return replace(recording, signals={ACTION: keys, STATE: faults.delayed(keys, 2)}, channels={})

    result = gate([driven(recording, n) for n, recording in enumerate(blind)])

    assert {channel.kind for channel in result.datasets[0].profile.channels} == {"velocity"}
    assert result.episodes[3].figures.get("idle_end_s", 0) == 0


def test_a_quaternion_may_have_the_other_sign_than_its_command(gate, blind):
    def posed(recording, sign):
        def pose(joints, sign):
            turn = Rotation.from_rotvec(joints[:, 1:4] / 2) * Rotation.from_euler("x", 2.0)
            return np.hstack([joints[:, :3], sign * turn.as_quat()]).astype(np.float32)

        signals = {STATE: pose(recording.signals[STATE], sign), ACTION: pose(recording.signals[ACTION], 1)}
        return replace(recording, signals=signals, channels={})

    assert causes(gate([posed(recording, -1 if n % 3 else 1) for n, recording in enumerate(blind)])) == {}


def test_a_dropped_camera_may_have_lost_its_files(v21, tmp_path):
    first, second, *_ = sorted(v21.glob(f"videos/*/{FRONT}/*.mp4"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:2000])

    result = regrasp.convert(v21, tmp_path / "copy", to="lerobot-v3", keep="pass", drop_features=[FRONT], workers=1)

    assert [one.source_index for one in result.written] == [0, 1, 2, 3]


def reach(recording, seed, wait_rows=0):
    """One quick move by steps, which is never at rest, with its measured speeds."""
    random = np.random.default_rng(seed)
    rows = np.linspace(0, 1, random.integers(40, 50))[:, None]
    steps = random.uniform(0.01, 0.02, 3) * (np.sin(rows * random.uniform(2, 3, 3)) - 0.1)
    steps = np.vstack([steps, np.zeros((wait_rows, 3))])
    place = np.vstack([np.zeros(3), steps.cumsum(axis=0)[:-1]])
    signals = {STATE: place, "observation.joint_vel": steps * 20, ACTION: steps}
    signals = {name: values.astype(np.float32) for name, values in signals.items()}
    return replace(recording, times_s=np.arange(len(steps), dtype=np.float32) / 20, signals=signals, channels={})


def test_a_wait_after_a_quick_reach_by_steps_is_a_wait(gate, blind):
    recordings = [reach(recording, n, wait_rows=120 * (n == 2)) for n, recording in enumerate(blind)]

    assert causes(gate(recordings)) == {2: ["idle_end"]}

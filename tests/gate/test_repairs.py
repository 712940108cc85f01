"""Each repair is asked for, recorded, cuts all streams together, and leaves nothing for the gate to find."""

import math
import shlex
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import (
    all_rows,
    column,
    flagged,
    frames_as_lerobot_finds_them,
    number_shown,
    numbered,
    open_one,
    read_json,
    run_cli,
    snapshot,
)

import regrasp
from regrasp.catalog.repairs import Repairs, parse_repairs
from regrasp.gate.mending import mend
from regrasp.gate.repair_plans import plan_episode
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Camera, PictureEdit
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset
from regrasp.video.decode import pictures

BAD = 3


@pytest.fixture
def repaired(tmp_path):
    def run(recordings, plant, **options):
        source = write_dataset(tmp_path / "set", [plant(r) if n == BAD else r for n, r in enumerate(recordings)])
        before = snapshot(source)
        result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", keep="pass", workers=1, **options)
        assert snapshot(source) == before
        assert flagged(regrasp.check(tmp_path / "copy", workers=1)) == {}
        return result, read_json(tmp_path / "copy/meta/provenance.json")["episodes"]

    return run


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6, cameras=()) for seed in range(6)]


def test_trimming_cuts_every_stream_at_the_same_rows_and_copies_the_video(blind, tmp_path):
    idle = numbered(faults.pause(faults.pause(blind[0], 99, 3), 0, 4), 0)
    idle.signals[STATE][::2] += 1e-4  # Or it would be frozen, since the picture goes on changing.
    source = write_dataset(tmp_path / "set", [idle])

    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", trim=True, workers=1)

    rows = all_rows(tmp_path / "copy")
    shown = column(rows, "shown").ravel()
    assert 70 <= shown[0] <= 80 and 0 <= shown[-1] - 80 - len(blind[0].times_s) <= 8
    assert [number_shown(picture) for picture in frames_as_lerobot_finds_them(tmp_path / "copy")] == shown.tolist()
    np.testing.assert_array_equal(column(rows, ACTION), idle.signals[ACTION][shown])
    np.testing.assert_allclose(column(rows, "source_timestamp").ravel(), shown / 20)
    assert result.written[0].copied == (FRONT,)
    assert result.written[0].id == result.check.episodes[0].id
    assert flagged(regrasp.check(tmp_path / "copy", video=False, workers=1)) == {}


def test_trimming_cuts_off_a_stale_first_frame(repaired, blind):
    result, _ = repaired(blind, lambda r: faults.spike(r, 0, 0.6), trim=True)

    assert result.written[BAD].frames == len(blind[BAD].times_s) - 1


def test_isolated_bad_samples_are_interpolated_and_nothing_else_changes(repaired, blind, tmp_path):
    def plant(recording):
        return faults.spike(faults.spike(faults.spike(recording, 1, math.nan), 2, 3), 4, -1, channel=2)

    _, episodes = repaired(blind, plant, repair="spikes")

    written = column(all_rows(tmp_path / "copy"), STATE)
    healthy = np.concatenate([recording.signals[STATE] for recording in blind])
    assert episodes[BAD]["repairs"] == {"samples": {STATE: [[20, 1], [40, 1], [80, 2]]}}
    assert np.count_nonzero(written.astype(np.float32) != healthy) == 3
    np.testing.assert_allclose(written, healthy, atol=0.02)


def test_a_bad_row_is_mended_in_the_channels_that_it_moved_only_a_little_too(repaired, blind):
    _, episodes = repaired(blind, lambda r: faults.spike(faults.spike(r, 2, 3), 2, 0.08, channel=2), repair="spikes")

    assert episodes[BAD]["repairs"] == {"samples": {STATE: [[40, 1], [40, 2]]}}


@pytest.mark.parametrize(("own_ms", "shifts"), [(5, {}), (300, {FRONT: 110})])
def test_the_rigs_lag_is_not_taken_from_an_episode_that_lacks_it(own_ms, shifts):
    finding = Finding("camera_lag", Severity.WARNING, "", FRONT, evidence={"lag_ms": own_ms, "usual_ms": 110})
    episode = SimpleNamespace(figures={"rig_lag_ms": {FRONT: 110}}, findings=[finding])

    assert plan_episode(episode, {"lag"}, (), regrasp.Limits()).lag_ms == shifts


def test_a_repair_that_was_not_asked_for_is_not_made(repaired, blind):
    result, _ = repaired(blind, lambda r: faults.spike(r, 2, 3), trim=True)

    assert [left.source_index for left in result.left_out] == [BAD]


def test_a_long_run_of_nan_is_not_made_up(repaired, blind):
    def plant(recording):
        values = recording.signals[STATE].copy()
        values[40:50, 0] = math.nan
        return faults.with_signal(recording, STATE, values)

    result, _ = repaired(blind, plant, repair="all")

    assert [(left.source_index, left.cause) for left in result.left_out] == [(BAD, "reject")]


def test_an_unknown_repair_is_refused_with_the_nearest(v21, tmp_path):
    with pytest.raises(regrasp.RegraspError, match="Did you mean orientation"):
        regrasp.convert(v21, tmp_path / "copy", to="lerobot-v3", repair="lag,orientaton")


@pytest.mark.parametrize("as_images", [False, True])
@pytest.mark.parametrize("frames_late", [3, -2])
def test_a_shifted_and_edited_camera_stays_paired(frames_late, as_images, blind, tmp_path):
    recording = numbered(blind[0], 10)
    recording = faults.with_camera(
        recording, FRONT, np.roll(recording.cameras[FRONT], frames_late, axis=0)[:, :, ::-1].copy()
    )
    episode = open_one(write_dataset(tmp_path, [recording], as_images=as_images)).episodes[0].load()
    plan = Repairs(lag_ms={FRONT: 50.0 * frames_late}, edits={FRONT: [PictureEdit.FLIP_HORIZONTAL]})

    mended = mend(episode, Repairs.from_json(plan.to_json()))

    assert {len(stream) for stream in mended.streams.values()} == {len(episode.lead) - abs(frames_late)}
    shown = [number_shown(picture.rgb()) for picture in pictures(mended.streams[FRONT])]
    assert shown == mended.streams["shown"].values.ravel().tolist()


def test_a_camera_with_a_rate_of_its_own_gets_new_times(blind, tmp_path):
    episode = open_one(write_dataset(tmp_path, [numbered(blind[0], 0)], as_images=True)).episodes[0].load()
    whole = episode.streams[FRONT]
    slower = Camera(whole.spec, whole.times_ns[::2], whole.clock, whole.frames[::2])

    mended = mend(replace(episode, streams={**episode.streams, FRONT: slower}), Repairs(1.0, lag_ms={FRONT: 130.0}))

    camera = mended.streams[FRONT]
    shown = np.array([number_shown(picture.rgb()) for picture in pictures(camera)])
    np.testing.assert_allclose(camera.times_s, shown / 20 - 0.13 - 1.0)
    assert camera.times_s[0] <= 0 and mended.lead.times_s[-1] <= camera.times_s[-1] + 0.025


def printed_command(done):
    return shlex.split(done.stdout.splitlines()[-1])[1:]


@pytest.fixture(scope="module")
def one_mirrored(healthy, tmp_path_factory):
    recordings = [replace(r, cameras={FRONT: r.cameras[FRONT]}) for r in healthy[:6]]
    recordings[BAD] = faults.with_camera(recordings[BAD], FRONT, recordings[BAD].cameras[FRONT][:, :, ::-1].copy())
    return write_dataset(tmp_path_factory.mktemp("mirrored") / "set", recordings)


@pytest.mark.parametrize("repair", ["orientation", "all"])
def test_a_guess_is_not_repaired_until_a_person_names_the_episode(repair, one_mirrored, tmp_path):
    result = regrasp.convert(one_mirrored, tmp_path / "copy", to="lerobot-v3", keep="pass", repair=repair, workers=1)

    assert [(left.source_index, left.cause) for left in result.left_out] == [(BAD, "review")]
    assert any(note.endswith(f"--repair orientation={BAD}") for note in result.notes)


def test_the_command_that_check_prints_acts_on_no_guess(one_mirrored):
    done = run_cli("check", one_mirrored, "--workers", "1")

    assert printed_command(done) == ["review", str(one_mirrored)]
    assert "--repair orientation=" in " ".join(done.stdout.split())


def test_a_release_says_how_to_confirm_a_guess_and_freezes_a_confirmed_one(one_mirrored, tmp_path):
    options = {"store": regrasp.ingest(one_mirrored, store=tmp_path / "store").store, "workers": 1}

    unconfirmed = regrasp.create_release("v1", repair="all", **options)
    confirmed = regrasp.create_release("v2", repair=f"orientation={BAD}", **options)

    assert (len(unconfirmed.parts["train"]), len(confirmed.parts["train"])) == (5, 6)
    assert any(note.endswith(f"--repair orientation={BAD}") for note in unconfirmed.details["notes"])


def test_confirming_a_fault_that_was_not_found_is_refused(repaired, blind):
    with pytest.raises(regrasp.RegraspError, match="orientation=2: the gate found no such fault"):
        repaired(blind, lambda r: r, repair="orientation=2")


def test_confirmed_episodes_are_listed_like_dropped_ones():
    asked = parse_repairs(["Color=3,Monday:7-9,spikes", "lag=2"])

    assert asked == {"colour=3", "colour=Monday:7-9", "spikes", "lag=2"} == parse_repairs(sorted(asked))
    for wrong in ("all=3", "trim=3", "colour=", "colour=all", "spikes,3"):
        with pytest.raises(regrasp.RegraspError, match="--repair"):
            parse_repairs(wrong)


def test_a_knock_in_a_force_is_interpolated_only_once_it_is_confirmed(blind, tmp_path):
    def with_force(recording, number):
        force = np.sin(recording.times_s)[:, None].astype(np.float32)
        force[40] += 500 * (number == BAD)
        return faults.with_signal(recording, "observation.state.force", force)

    source = write_dataset(tmp_path / "set", [with_force(r, n) for n, r in enumerate(blind)])

    def repairs(name, repair):
        return regrasp.convert(source, tmp_path / name, to="lerobot-v3", repair=repair, workers=1).written[BAD].repairs

    assert repairs("asked", "spikes") == {}
    assert repairs("confirmed", f"spikes={BAD}") == {"samples": {"observation.state.force": [[40, 0]]}}


def test_the_verdict_is_that_of_the_repaired_episode(repaired, blind):
    def plant(recording):  # The wait is reported as the cause of its length, but it is far too slow without it too.
        frames = np.linspace(0, len(recording.times_s) - 1, 4 * len(recording.times_s))
        slow = {
            name: np.column_stack([np.interp(frames, np.arange(len(own)), channel) for channel in own.T])
            for name, own in recording.signals.items()
        }
        times_s = (np.arange(len(frames)) / recording.rate_hz).astype(np.float32)
        signals = {name: own.astype(np.float32) for name, own in slow.items()}
        return faults.pause(replace(recording, times_s=times_s, signals=signals), 0, 6)

    result, _ = repaired(blind, plant, trim=True, limits=regrasp.Limits(pause_s=30, action_lag_ms=1000))

    assert [finding.check for finding in result.check.episodes[BAD].findings] == ["idle_start"]
    assert [(left.source_index, left.cause) for left in result.left_out] == [(BAD, "review")]
    assert "usually takes" in result.left_out[0].reason


def test_a_repair_makes_an_episode_pass_when_none_does_yet(blind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_dataset(tmp_path / "set", [faults.pause(blind[0], 99, 5)])

    assert regrasp.check(source, workers=1).counts["pass"] == 0
    regrasp.convert(source, "clean", to="lerobot-v3", keep="pass", trim=True, workers=1)

    assert len(all_rows(tmp_path / "clean")) < len(blind[0].times_s) + 10


def test_trimming_loses_no_reward_that_comes_while_the_robot_waits(blind, tmp_path):
    idle = faults.pause(faults.pause(blind[0], 99, 4), 0, 4)
    rewards = np.zeros(len(idle.times_s), np.float32)
    rewards[[40, 120, -40]], last = [1, 2, 3], np.roll(np.eye(len(rewards), dtype=np.float32)[0], -1)
    marks = {"next.reward": rewards, "reward_shaped": 7 * last + np.roll(last, 100)}
    source = write_dataset(tmp_path / "set", [replace(idle, signals={**idle.signals, **marks})])

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", trim=True, workers=1)

    rows = all_rows(tmp_path / "copy")
    assert len(rows) == len(rewards) - 40 - 39
    assert [column(rows, name).sum() for name in marks] == [6, 8]


def test_neither_an_unknown_label_nor_a_half_open_gripper_is_made_up(blind, tmp_path):
    def with_score(recording):
        score = np.linspace(0, 1, len(recording.times_s), dtype=np.float32)
        score[30] = math.nan
        return faults.with_signal(recording, "score", score)

    def plant(recording):
        actions = recording.signals[ACTION].copy()
        actions[:, 4] = actions[:, 4] > actions[:, 4].mean()
        actions[np.flatnonzero(np.diff(actions[:, 4]))[0] + 1, 4] = math.nan
        return faults.with_signal(recording, ACTION, actions)

    source = write_dataset(tmp_path / "set", [plant(with_score(blind[0]))])

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", repair="all", workers=1)

    rows = all_rows(tmp_path / "copy")
    assert np.isnan(column(rows, "score")).sum() == 1
    assert set(column(rows, ACTION)[:, 4]) == {0, 1}

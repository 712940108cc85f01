"""What a recorder does to every episode alike, so that no comparison between them can show it."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import checks, edit_json, flagged, only

import regrasp
from regrasp.gate.repair_plans import plan_episode
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset

BAD = 3


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6, rate_hz=30, cameras=()) for seed in range(6)]


def converted(tmp_path, **options):
    regrasp.convert(tmp_path / "set", tmp_path / "copy", to="lerobot-v3", workers=1, **options)
    return regrasp.check(tmp_path / "copy", workers=1)


def held(values, period):
    return values[np.ceil(np.arange(len(values)) // period * period).astype(int)]


def with_slow_state(recording, period, channels=slice(None)):
    values = recording.signals[STATE].copy()
    values[:, channels] = held(values, period)[:, channels]
    return faults.with_signal(recording, STATE, values)


@pytest.mark.parametrize(("shift", "severity"), [(0, "warning"), (-1, "warning"), (1, "info")])
@pytest.mark.parametrize("gains", [1, [57.3, -1, 1000, 0.01, 255]])
def test_actions_that_are_copied_from_the_state_are_a_finding_about_the_dataset(shift, severity, gains, gate, blind):
    def copied(recording):
        state = recording.signals[STATE]
        rows = (np.arange(len(state)) + shift).clip(0, len(state) - 1)
        return faults.with_signal(recording, ACTION, (state[rows] * gains).astype(np.float32))

    result = gate(map(copied, blind))

    finding = only(result, "actions_copied")
    assert (finding.severity, finding.evidence["shift_rows"], flagged(result)) == (severity, shift, {})


@pytest.mark.parametrize("period", [1.5, 2, 3, 6])
def test_a_slow_state_has_its_true_rate_named_and_no_jumps(period, gate, blind, tmp_path):
    result = gate([with_slow_state(r, period) for r in blind])

    finding = only(result, "slow_updates")
    assert (finding.evidence["rate_hz"], flagged(result)) == (30 / period, {})
    assert "slow_updates" not in checks(converted(tmp_path, fps=int(re.search(r"--fps (\d+)", finding.remedy)[1])))


def test_slow_pictures_are_a_note(gate, healthy):
    result = gate([replace(r, cameras={FRONT: held(r.cameras[FRONT], 2)}) for r in healthy[:3]])

    finding = only(result, "slow_updates")
    assert (finding.severity, finding.stream, finding.evidence["rate_hz"], flagged(result)) == ("info", FRONT, 10, {})


@pytest.mark.parametrize("episodes", [1, 6])
@pytest.mark.parametrize("kind", ["slow", "one slow channel", "coarse"])
def test_a_state_in_steps_is_judged_by_its_readings(kind, episodes, blind, tmp_path):
    def in_steps(recording):
        if kind != "coarse":
            return with_slow_state(recording, 5, slice(None) if kind == "slow" else 0)
        values = recording.signals[STATE].copy()
        values[:, 1] = np.rint(values[:, 1] / 0.1) * 0.1
        return faults.with_signal(recording, STATE, values)

    def leaps(name, plant):
        recordings = [in_steps(plant(r) if n == 0 else r) for n, r in enumerate(blind[:episodes])]
        found = regrasp.check(write_dataset(tmp_path / name, recordings), workers=1).episodes
        return [(e.source_index, f.check, round(f.start_s)) for e in found for f in e.findings if "size" in f.evidence]

    channel = int(kind == "coarse")
    assert leaps("sound", lambda r: r) == []
    assert leaps("spike", lambda r: faults.spike(r, 1, 2, channel=channel)) == [(0, "spike", 1)]
    assert leaps("jump", lambda r: faults.jump(r, 1, 2, channel=channel)) == [(0, "jump", 1)]


@pytest.mark.parametrize("left_over", [[-1], [-2, -1], [-1] * 4])
def test_pictures_from_before_a_reset_are_found_and_trimmed(left_over, gate, healthy, tmp_path):
    frames = len(left_over)
    recordings = [replace(r, cameras={FRONT: r.cameras[FRONT].copy()}) for r in healthy[:5]]
    recordings[BAD].cameras[FRONT][:frames] = healthy[BAD - 1].cameras[FRONT][left_over]

    result = gate(recordings)

    assert flagged(result) == {BAD: ("review", ["stale_pictures"])}
    assert only(result.episodes[BAD], "stale_pictures").evidence["frames"] == frames
    trimmed = converted(tmp_path, trim=True, keep="pass")
    assert (len(trimmed.episodes), flagged(trimmed)) == (5, {})


@pytest.mark.parametrize("frames", [14, 22, 32])
def test_a_long_queue_of_old_pictures_is_found_but_no_motion_is_trimmed_for_it(frames, gate, healthy):
    recordings = [replace(r, cameras={FRONT: r.cameras[FRONT].copy()}) for r in healthy[:5]]
    recordings[BAD].cameras[FRONT][:frames] = healthy[BAD - 1].cameras[FRONT][-frames:]

    episode = gate(recordings).episodes[BAD]

    assert only(episode, "stale_pictures").evidence["frames"] == frames
    assert plan_episode(episode, {"trim"}, (), regrasp.Limits()).start_s is None


@pytest.mark.parametrize("rows", [8, 15, 25])
def test_attempts_are_counted_however_brief(rows, gate, blind):
    def attempts(recording, seed):
        goals = np.random.default_rng(seed).choice([-0.6, -0.5, -0.4, 0.4, 0.5, 0.6], (12, 1, 5))
        reach = (1 - np.cos(np.linspace(0, np.pi, rows)))[:, None] / 2
        path = np.vstack(goals * reach).astype(np.float32)
        times_s = np.arange(len(path), dtype=np.float32) / 30
        return replace(recording, rate_hz=30, times_s=times_s, signals={STATE: path}, channels={STATE: tuple("abcde")})

    for episode in gate([attempts(r, n) for n, r in enumerate(blind[:6])]).episodes:
        assert (checks(episode), episode.findings[0].evidence["resets"]) == (["several_attempts"], 11)


def test_exposure_that_settles_after_the_first_picture_is_not_stale(gate, healthy):
    pictures = healthy[0].cameras[FRONT].copy()
    pictures[0] = pictures[0] * 0.7

    assert "stale_pictures" not in checks(gate([replace(healthy[0], cameras={FRONT: pictures})]).episodes[0])


@pytest.mark.parametrize("attempts", [2, 6])
@pytest.mark.parametrize("gain", [1, 1000])
def test_several_attempts_in_one_episode_are_counted_and_can_be_cut_apart(attempts, gain, gate, blind, tmp_path):
    parts = [faults.recalibrate(r, 1, gain=gain, streams=(STATE, ACTION)) for r in blind[:attempts]]
    signals = {name: np.vstack([r.signals[name][:100] for r in parts]) for name in (STATE, ACTION)}
    times_s = np.arange(100 * attempts, dtype=np.float32) / 30

    [episode] = gate([replace(blind[0], times_s=times_s, signals=signals)]).episodes

    assert (episode.verdict, checks(episode)) == ("review", ["several_attempts"])
    resets_s = episode.findings[0].evidence["resets_s"]
    np.testing.assert_allclose(resets_s, times_s[100::100], atol=1e-4)
    rows = zip([0, *resets_s], [*resets_s, episode.duration_s], strict=True)
    (tmp_path / "cuts.csv").write_text("start,end\n" + "".join(f"{start},{end}\n" for start, end in rows))
    cut = converted(tmp_path, cut=str(tmp_path / "cuts.csv"))
    assert (len(cut.episodes), flagged(cut)) == (attempts, {})


def zeroed(recording, rows, gain=1, obeys=False):
    recording = faults.recalibrate(recording, slice(4), offset=2, streams=(STATE, ACTION))
    state, action = (recording.signals[name] * np.float32(gain) for name in (STATE, ACTION))
    action[rows, :2] = 0
    if obeys:
        state[rows, :2] = state[rows.start, :2] * 0.9 ** np.arange(len(state[rows]))[:, None]
    return replace(recording, signals={STATE: state, ACTION: action})


@pytest.mark.parametrize("rows", [slice(120, None), slice(0, 20), slice(70, 80)])
@pytest.mark.parametrize("gain", [1, 0.001])
def test_commands_that_are_filled_with_zeros_are_found_though_every_episode_has_them(rows, gain, gate, blind):
    result = gate([zeroed(r, rows, gain) for r in blind])

    assert flagged(result) == dict.fromkeys(range(6), ("review", ["zero_filled"]))
    finding = result.episodes[0].findings[0]
    assert (finding.evidence["channels"], finding.start_s) == ([0, 1], pytest.approx(rows.start / 30))


def test_a_command_of_zero_that_the_robot_obeys_is_a_command(gate, blind):
    [episode] = gate([zeroed(blind[0], slice(120, None), obeys=True)]).episodes

    assert "zero_filled" not in checks(episode)


def test_a_command_that_glides_to_zero_and_sets_off_again_is_at_rest(gate, blind):
    recording = zeroed(blind[0], slice(70, 80))
    recording.signals[ACTION][50:70, :2] *= np.linspace(1, 0, 20, dtype=np.float32)[:, None]
    recording.signals[STATE][50:70, :2] = recording.signals[ACTION][50:70, :2]
    [episode] = gate([recording]).episodes

    assert "zero_filled" not in checks(episode)


def test_a_stall_of_the_whole_recording_is_a_pause_and_no_other_episodes_actions(gate):
    recordings = [record(seed, seconds=3, cameras=()) for seed in range(8)]
    recordings[2] = faults.pause(recordings[2], 1.2, 4.0)

    assert flagged(gate(recordings)) == {2: ("review", ["long_pause"])}


def test_a_copys_statistics_may_leave_out_its_held_out_episodes_and_no_others(tmp_path, blind):
    shifted = faults.recalibrate(blind[5], slice(4), offset=2, streams=(STATE, ACTION))
    source = write_dataset(tmp_path / "set", [*blind[:5], shifted])
    edit_json(source / "meta/info.json", lambda info: info.update(splits={"train": "0:5", "test": "5:6"}))
    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    assert not {"wrong_stats", "wrong_quantiles"} & set(checks(regrasp.check(tmp_path / "copy", workers=1)))
    edit_json(tmp_path / "copy/meta/info.json", lambda info: info.update(splits={"train": "0:6"}))
    assert "wrong_stats" in checks(regrasp.check(tmp_path / "copy", workers=1))

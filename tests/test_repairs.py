"""Each repair is asked for, recorded, cuts all streams together, and leaves nothing for the gate to find."""

import math
from dataclasses import replace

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
    snapshot,
)

import regrasp
from regrasp.curate.mending import mend
from regrasp.curate.repairs import Repairs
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

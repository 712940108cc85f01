"""Finding a recording's times and rate, and keeping pictures with their rows."""

from fractions import Fraction

import av
import numpy as np
import pytest
from array_support import ACTIONS, STATES, assert_holds, loaded, save
from loose_support import columns, shown, write
from recorders import frames
from support import number_shown

from regrasp.align.grid import to_rate
from regrasp.sources.reading import at_rate
from regrasp.video.decode import pictures
from regrasp.video.identity import episode_id

STEPS = np.arange(20)
UNIX_S = 1.7e9 + STEPS / 25


def one(folder, arrays, container="h5"):
    [episode] = loaded(save(folder, columns(0) | arrays, container, "episode_0"))
    return episode


def shown_by_row(episode):
    """The number of the picture that a copy shows in each row."""
    [camera], (_, plan) = episode.cameras, to_rate(episode, episode.manifest.rate_hz, ["state", "action"], None)
    return np.array(shown(camera))[plan.samples[camera.spec.name]].tolist()


@pytest.mark.parametrize(
    ("stated", "rate_hz"),
    [
        ({"ts": UNIX_S}, 25),
        ({"robot/ts": STEPS / 25}, 25),
        ({"robot/wall": UNIX_S}, 25),
        ({"elapsed_time": STEPS / 25}, 25),
        ({"t_ms": 40 * STEPS}, 25),
        ({"timestamp_ms": 1_700_000_000_000 + STEPS}, 1000),
        ({"time_ms": STEPS}, 1000),
        ({"control_hz": 25}, 25),
        ({"freq": 25}, 25),
        ({"meta/SamplingRate": 25}, 25),
        ({"control_dt": 0.04, "dt": 0.002}, 25),
    ],
)
def test_times_and_rates_are_found_under_their_usual_names(stated, rate_hz, tmp_path):
    episode = one(tmp_path, stated)

    assert (episode.manifest.rate_hz, episode.manifest.rate_is_assumed) == (rate_hz, False)
    assert_holds([episode], STATES[:1], ACTIONS[:1])


@pytest.mark.parametrize(
    "other",
    [
        {"elapsed_time": 0.04 + STEPS % 3 / 1000},
        {"ts": STEPS},
        {"learning_rate": 0.1},
        {"ticks": 2 * 10**9 + 7 * STEPS},
    ],
)
def test_durations_counters_and_other_rates_time_nothing(other, tmp_path):
    assert one(tmp_path, other).manifest.rate_is_assumed


def test_a_clock_that_keeps_to_the_stated_rate_changes_no_id(tmp_path):
    jittery = {"fps": 25, "ts": UNIX_S + STEPS % 3 / 200}

    assert episode_id(one(tmp_path / "a", jittery)) == episode_id(one(tmp_path / "b", {"fps": 25}))


def test_a_further_clock_changes_no_id(tmp_path):
    stamped = {"timestamp_ns": (1e9 * (STEPS / 25 + STEPS % 3 / 200)).astype(np.int64)}

    assert episode_id(one(tmp_path / "a", stamped | {"elapsed": STEPS / 25})) == episode_id(
        one(tmp_path / "b", stamped)
    )


@pytest.mark.parametrize("rows_clock", ["timestamp", "robot_timestamps"])
def test_a_camera_that_started_late_is_paired_by_its_own_clock(rows_clock, tmp_path):
    episode = one(tmp_path, {rows_clock: UNIX_S, "images/top": frames(0, 20), "camera_timestamps": UNIX_S + 5 / 25})

    copied, _ = to_rate(episode, 25, ["state", "action"], None)

    np.testing.assert_allclose(copied.streams["state"].values, STATES[0][5:], atol=1e-4)
    assert shown_by_row(episode) == list(range(15))


def test_a_slower_camera_on_another_clock_is_taken_to_start_with_the_rows(tmp_path):
    episode = one(tmp_path, {"timestamp": UNIX_S, "cam/image": frames(0, 10), "cam/timestamp": 5000 + 80 * STEPS[:10]})

    np.testing.assert_allclose(episode.streams["cam/image"].times_s, STEPS[::2] / 25)
    assert [finding.check for finding in episode.findings] == ["clocks_differ"]


def film(path, kept, rate_hz):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate_hz)
        stream.height, stream.width = 32, 64
        for number in kept:
            frame = av.VideoFrame.from_ndarray(frames(0, 20)[number], format="rgb24")
            frame.pts, frame.time_base = number, Fraction(1, rate_hz)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("stated", [{"fps": 25}, {"timestamp": UNIX_S}, {}])
@pytest.mark.parametrize("dropped", [[3], [5, 6, 7, 8, 14]])
def test_frames_that_a_video_dropped_shift_no_other(dropped, stated, tmp_path):
    kept = np.delete(STEPS, dropped)
    save(tmp_path, columns(0) | stated, "npz", "episode_0")
    film(tmp_path / "episode_0.mp4", kept.tolist(), 25)

    episode = at_rate(loaded(tmp_path)[0], 25)

    assert np.array(shown_by_row(episode))[kept].tolist() == kept.tolist()
    [finding] = episode.findings
    assert (finding.check, finding.evidence["dropped_frames"]) == ("stream_gap", len(dropped))


def test_a_video_with_a_frame_for_each_row_goes_by_row_though_it_is_uneven(tmp_path):
    kept = np.delete(STEPS, [5, 6])
    save(tmp_path, {"state": STATES[0][kept], "action": ACTIONS[0][kept], "fps": 25}, "npz", "episode_0")
    film(tmp_path / "episode_0.mp4", kept.tolist(), 25)

    [episode] = loaded(tmp_path)

    assert (shown_by_row(episode), episode.findings) == (kept.tolist(), ())


@pytest.mark.parametrize("base", [0, 1])
def test_numbered_pictures_keep_their_rows_when_the_first_are_lost(base, tmp_path):
    save(tmp_path, columns(0), "npz")
    for row in range(2, 20):
        write(tmp_path / f"rgb/{row + base:04}.png", frames(0, 20)[row])

    [camera] = loaded(tmp_path)[0].cameras

    assert camera.frames[0] == camera.frames[1] == b""
    assert [number_shown(picture.rgb()) for picture in pictures(camera, range(2, 20))] == list(range(2, 20))


@pytest.mark.parametrize("container", ["npz", "h5", "npy"])
@pytest.mark.parametrize("pattern", ["rgb/{:04}.npy", "wrist/frame_{}.npy", "image_{}.npy"])
def test_an_npy_file_for_each_frame_is_a_camera(pattern, container, tmp_path):
    for n in range(2):
        folder = tmp_path / str(n)
        for row, pixels in enumerate(frames(n, len(STATES[n]))):
            (path := folder / pattern.format(row)).parent.mkdir(parents=True, exist_ok=True)
            np.save(path, pixels)
        for name, values in columns(n).items() if container == "npy" else ():
            np.save(folder / name, values)
        if container != "npy":
            save(folder, columns(n), container)

    episodes = loaded(tmp_path)

    assert_holds(episodes, STATES[:2], ACTIONS[:2])
    assert [[shown(camera) for camera in e.cameras] for e in episodes] == [[[*range(20)]], [[*range(100, 116)]]]
    assert [len(episode.streams) for episode in episodes] == [3, 3]


def test_depth_in_npy_files_keeps_its_values_and_a_damaged_one_shifts_none(tmp_path):
    save(tmp_path, columns(0), "npz")
    (tmp_path / "depth").mkdir()
    for row in range(20):
        np.save(tmp_path / f"depth/{row}.npy", np.full((24, 32), 800 + row, np.uint16))
    (tmp_path / "depth/3.npy").write_bytes(b"")

    [camera] = loaded(tmp_path)[0].cameras

    assert camera.frames[3] == b""
    assert [picture.pixels().max() for picture in pictures(camera, [0, 4, 19])] == [800, 804, 819]

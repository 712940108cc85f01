import signal
from dataclasses import replace

import httpx
import numpy as np
import pytest
from review.stores import BROKEN, Person, command, write_numbered
from support import decode, number_shown, packets, video_files

import regrasp
from regrasp.model.stream import Camera, Clock, Role, StreamSpec, steady_times_ns
from regrasp.review import streams
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, STATE, record, write_dataset
from regrasp.video.playback import write_playable
from regrasp.video.stills import plain_image
from regrasp.workflows.purge import purge_episodes


@pytest.mark.parametrize(("kind", "is_copied"), [("h264", True), ("long_gop", False), ("hevc", False)])
def test_a_video_holds_its_own_episodes_frames_and_no_others(serve, tmp_path, kind, is_copied):
    numbers = write_numbered(tmp_path / "set", kind)
    regrasp.ingest(tmp_path / "set", store=tmp_path / "own", link=True, workers=1)

    (served := tmp_path / "served.mp4").write_bytes(
        serve(tmp_path / "own").get("/api/episodes/1/cameras/0.mp4").content
    )

    times, pictures = zip(*decode(served), strict=True)
    assert [*map(number_shown, pictures)] == numbers[1] and np.allclose(times, np.arange(len(times)) / 20)
    assert (set(packets(served)) <= set(packets(*video_files(tmp_path / "set")))) == is_copied


def test_frames_that_cannot_be_decoded_keep_their_places(tmp_path):
    frames = [plain_image(np.full((17, 21, 3), 20 * n, np.uint8)) for n in range(12)]
    frames[0] = frames[5] = frames[11] = b"no image"
    camera = Camera(StreamSpec("c", Role.CAMERA, "image", (17, 21, 3)), steady_times_ns(12, 10), Clock.HOST, frames)

    write_playable(tmp_path / "c.mp4", camera, 10, ["h264"], convert=False)

    levels = [round(picture.mean() / 20) for _, picture in decode(tmp_path / "c.mp4")]
    assert len(levels) == 12 and levels[1:5] + levels[6:11] == [1, 2, 3, 4, 6, 7, 8, 9, 10]


def test_media_is_served_by_range_and_only_for_episodes_that_the_store_holds(client, ada, store):
    episode = ada.get("episodes/1")["id"]
    video, thumbnail = f"/api/episodes/{episode}/cameras/0.mp4", f"/api/episodes/{episode}/thumbnail.jpg"
    whole, part = client.get(video).content, client.get(video, headers={"range": "bytes=10-99"})

    assert (part.status_code, part.content) == (206, whole[10:100])
    assert part.headers["content-range"] == f"bytes 10-99/{len(whole)}"
    assert client.get(video, headers={"range": f"bytes={len(whole)}-"}).status_code == 416
    assert client.get(thumbnail).content.startswith(b"\xff\xd8")
    for path in ("/api/episodes/1/cameras/1.mp4", "/api/episodes/1/cameras/-1.mp4", "/static/%2e%2e/app.py"):
        assert client.get(path).status_code == 404

    purge_episodes("asked", episodes=[episode], store=store)
    assert client.get(video).status_code == client.get(thumbnail).status_code == 404


def test_a_vanished_link_is_explained_and_the_episode_can_still_be_decided(serve, tmp_path):
    write_numbered(tmp_path / "set", "h264")
    regrasp.ingest(tmp_path / "set", store=tmp_path / "own", link=True, workers=1)
    video_files(tmp_path / "set")[0].unlink()
    ada = Person(serve(tmp_path / "own"), "Ada")

    assert "has vanished" in ada.get("episodes/1/streams", 400)["error"]
    assert ada.decide(1, verdict="reject")["commit"]


def test_thinned_signals_keep_their_extremes_and_their_gaps(ada, store, monkeypatch):
    monkeypatch.setattr(streams, "MOST_POINTS", 20)
    recorded = regrasp.load_episode(BROKEN, store=store).streams["action"].values

    [action] = [one for one in ada.get(f"episodes/{BROKEN}/streams")["signals"] if one["kind"] == "action"]

    drawn = np.array([channel["values"] for channel in action["channels"]], float).T
    assert len(drawn) == 20 and np.isnan(drawn).any()
    assert np.allclose(drawn.max(axis=0), recorded.max(axis=0), atol=1e-4, equal_nan=True)


def test_plots_begin_with_a_moving_state_and_an_action_and_break_at_a_silence(serve, tmp_path):
    recording = faults.drop_frames(record(0, cameras=()), 1.0, 1.0)
    state = recording.signals[STATE]
    signals = {"observation.state.effort": 0 * state, **recording.signals, "observation.state.velocity": state / 2}
    write_dataset(tmp_path / "set", [replace(recording, signals=signals)])
    regrasp.ingest(tmp_path / "set", store=tmp_path / "own", workers=1)

    drawn = Person(serve(tmp_path / "own"), "Ada").get("episodes/0/streams")["signals"]

    assert [one["name"] for one in drawn] == [STATE, ACTION, "observation.state.velocity", "observation.state.effort"]
    assert drawn[0]["gaps_after"] == [19]


@pytest.mark.skipif("sys.platform == 'win32'")
def test_closing_the_terminal_removes_the_converted_videos(store, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the app would go on.
    with command(store, cwd=tmp_path) as (address, process):
        signal.signal(signal.SIGHUP, before)
        httpx.get(f"{address}/api/episodes/1/cameras/0.mp4", trust_env=False, timeout=None)
        assert list(tmp_path.glob("regrasp-review-*/*.mp4"))

        process.send_signal(signal.SIGHUP)
        process.wait()

    assert not list(tmp_path.glob("regrasp-review-*"))

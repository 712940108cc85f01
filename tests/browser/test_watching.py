from dataclasses import replace

import numpy as np
import pytest
from browser.screen import (
    frame_shown,
    intercept,
    note_frames,
    number_in,
    opened,
    picture,
    play_to_the_end,
    point_at,
    press,
)
from playwright.sync_api import expect
from review.stores import PAUSED, write_numbered
from support import numbered

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm import CHANNELS
from regrasp.sim.arm_dataset import ACTION, record, write_dataset

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("kind", ["h264", "long_gop", "av1", "hevc", "images"])
def test_an_episode_in_a_shared_file_starts_and_stops_on_its_own_frames(serve, visit, tmp_path, kind):
    own = write_numbered(tmp_path / "set", kind)[1]
    regrasp.ingest(tmp_path / "set", store=tmp_path / "own", link=True, workers=1)
    page = visit(serve(tmp_path / "own"))

    page.goto("/episodes/1")
    assert number_in(picture(page)) == own[0]
    for keys, frame in ((["ArrowLeft"], 0), (["ArrowRight"] * 3, 3), (["End", "ArrowRight"], -1), (["ArrowLeft"], -2)):
        press(page, *keys)
        assert number_in(picture(page)) == own[frame]
    page.mouse.click(*point_at(page, 0.875, len(own) / 20))
    assert number_in(picture(page)) == own[17] and frame_shown(page) == 17

    press(page, "Home")
    picture(page)
    presented = note_frames(page)
    play_to_the_end(page)
    assert number_in(picture(page)) == own[-1]
    assert set(presented()) <= set(own) and len(set(presented())) > 3


def test_frames_with_uneven_times_are_shown_at_those_times(serve, visit, tmp_path):
    recording = numbered(record(0, seconds=2, cameras=()), 0)
    times_s = recording.times_s + np.where(np.arange(len(recording.times_s)) >= 10, 1, 0).astype("f4")
    write_dataset(tmp_path / "set", [replace(recording, times_s=times_s)])
    regrasp.ingest(tmp_path / "set", store=tmp_path / "own", workers=1)
    page = visit(serve(tmp_path / "own"))

    for time_s, frame in ((1.2, 9), (1.62, 12)):
        page.goto(f"/episodes/0?t={time_s}")
        assert number_in(picture(page)) == frame


def test_a_file_that_the_browser_refuses_is_converted(serve, visit, tmp_path):
    own = write_numbered(tmp_path / "set", "h264")[1]
    regrasp.ingest(tmp_path / "set", store=tmp_path / "own", workers=1)
    page = visit(serve(tmp_path / "own"))
    intercept(page, lambda url: ".mp4" in url and "convert" not in url, lambda route: route.fulfill(body=b"no video"))

    page.goto("/episodes/1")

    assert number_in(picture(page)) == own[0]


def test_cameras_plots_and_findings_share_one_cursor(page, store):
    episode = regrasp.load_episode(PAUSED, store=store)
    [finding] = regrasp.query("SELECT start_s FROM findings WHERE check_name = 'long_pause'", store=store).to_pylist()
    times = "() => [...document.querySelectorAll('video')].map((video) => video.currentTime)"
    page.goto(f"/episodes/{PAUSED}")

    page.locator(".finding button", has_text="long pause").click()
    picture(page)

    frame = round(finding["start_s"] * 20)
    assert frame_shown(page) == frame and page.evaluate(times) == pytest.approx([(frame + 0.5) / 20] * 2, abs=1e-3)
    drawn = (
        page.locator(".plot", has=page.get_by_label("Plot of observation.state")).locator(".value").first.inner_text()
    )
    assert float(drawn) == pytest.approx(episode.streams["observation.state"].values[frame, 0], abs=1e-3)
    cursor_x = page.locator(".cursor").bounding_box()["x"]
    assert cursor_x == pytest.approx(point_at(page, finding["start_s"], episode.duration_s, "canvas:visible")[0], abs=2)

    press(page, *"]]]]")
    expect(page.get_by_role("button", name="8×")).to_have_attribute("aria-pressed", "true")  # noqa: RUF001
    page.locator("video").first.evaluate(
        "(video) => { window.rates = []; video.onratechange = () => rates.push(video.playbackRate); }"
    )
    play_to_the_end(page)
    picture(page)
    assert max(page.evaluate("rates")) >= 7.5
    assert page.evaluate(times) == pytest.approx([episode.duration_s - 0.025] * 2, abs=1e-3)


def test_the_next_episode_is_loaded_before_it_is_asked_for(page):
    videos = []
    page.on("requestfinished", lambda request: ".mp4" in request.url and videos.append(request))
    page.goto("/episodes/0")
    while len(videos) < 4:
        page.wait_for_event("requestfinished")
    intercept(page, "**/api/**", lambda route: route.abort())

    press(page, "n")

    opened(page, "day:1")
    assert picture(page).std() > 5


def test_a_finding_shows_its_channel_alone_and_a_silence_stays_blank(serve, visit, tmp_path):
    recording = faults.drop_frames(record(0, cameras=()), 2.0, 1.0)
    recording = faults.spike(recording, 1.0, np.nan, channel=3, stream=ACTION)
    regrasp.ingest(write_dataset(tmp_path / "set", [recording]), store=tmp_path / "own", workers=1)
    regrasp.check(tmp_path / "own", workers=1)
    page = visit(serve(tmp_path / "own"))
    page.goto("/episodes/0")
    is_drawn_at = """(canvas, share) =>
      canvas.getContext("2d").getImageData(canvas.width * share, 0, 1, canvas.height).data.some(Boolean)"""

    page.locator(".finding button", has_text="non finite").click()

    expect(page.locator(".channel[aria-pressed=true]")).to_have_text(f"{CHANNELS[3]}NaN")
    plot, duration_s = page.get_by_label("Plot of action"), recording.times_s[-1] + 0.05
    assert [plot.evaluate(is_drawn_at, time_s / float(duration_s)) for time_s in (1.5, 2.5)] == [True, False]


def test_a_key_enlarges_each_camera_and_the_choice_holds_for_the_next_episode(page):
    page.goto("/episodes/0")
    picture(page)
    shown, usual = page.locator(".camera:visible"), page.locator(".cameras").bounding_box()["height"]

    press(page, "z", "z", "n")

    opened(page, "day:1")
    expect(shown).to_have_text(["wrist"])
    assert page.locator(".cameras").bounding_box()["height"] > 1.5 * usual
    page.locator("body").dispatch_event("keydown", {"key": "я", "code": "KeyZ", "bubbles": True})
    expect(shown).to_have_text(["front", "wrist"])

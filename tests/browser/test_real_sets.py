import av
import numpy as np
import pytest
from browser.screen import frame_shown, opened, picture, play_to_the_end, press, saved
from playwright.sync_api import expect
from review.stores import command
from support import episode_rows

import regrasp
from regrasp.sim.arm_dataset import record, write_dataset

pytestmark = pytest.mark.browser


@pytest.fixture
def nine_episodes(request, tmp_path):
    """Real AV1 recordings; where those are absent, generated ones, so that the whole way is still tested."""
    try:
        return request.getfixturevalue("real_data") / "lerobot/g1_bottle_v21"
    except pytest.skip.Exception:
        recordings = [record(seed, seconds=6, rate_hz=30, size=(64, 64), cameras=("front",)) for seed in range(9)]
        return write_dataset(tmp_path / "set", recordings, version="v2.1")


def nearest(shown, frames):
    """The frame that differs least from what is shown, whatever the browser does to brightness."""
    errors = {number: np.std(shown - green.astype(float)) for number, green in frames.items()}
    return min(errors, key=errors.get)


def test_real_episodes_in_one_mp4_show_their_own_first_and_last_frames(real_data, serve, visit, tmp_path):
    source = real_data / "lerobot/g1_bottle_v30"
    regrasp.ingest(source, store=tmp_path / "store", link=True, workers=1)
    lengths = [row["length"] for row in episode_rows(source)]
    first, last = lengths[0], lengths[0] + lengths[1] - 1
    with av.open(str(next(source.rglob("*.mp4")))) as container:
        decoded = zip(range(last + 2), container.decode(video=0), strict=False)
        ends = {
            n: frame.to_ndarray(format="rgb24")[..., 1]
            for n, frame in decoded
            if min(abs(n - first), abs(n - last)) < 2
        }
    page = visit(serve(tmp_path / "store"))

    page.goto("/episodes/1")
    assert nearest(picture(page), ends) == first
    press(page, *"]]]")
    play_to_the_end(page)

    assert nearest(picture(page), ends) == last and frame_shown(page) == lengths[1] - 1


def test_a_dataset_is_played_labelled_reloaded_and_exported(nine_episodes, visit, tmp_path):
    with command(nine_episodes, cwd=tmp_path) as (address, _):
        page = visit(address)
        page.goto("/episodes/0")
        start = picture(page)
        press(page, "Space")
        page.wait_for_function("() => document.querySelector('video').currentTime > 0.3")
        press(
            page, "Space", "Home", "Shift+ArrowRight", "i", *["Shift+ArrowRight"] * 4, "ArrowLeft", "o", "t", "s", "a"
        )
        assert np.abs(picture(page) - start).mean() > 1
        saved(page, "accepted")
        press(page, "2")
        expect(page.locator(".item")).to_have_count(9)
        press(page, "j", "j", "j", "Shift+X", "x", "k", "k", "x", "r")
        saved(page, "rejected 7 episodes")
        press(page, "j", "j", "x", "a")
        saved(page, "accepted 1 episode")

    with command(cwd=tmp_path) as (address, _):
        page = visit(address)
        page.goto("/episodes/0")
        expect(page.get_by_role("button", name="Success", exact=True)).to_have_attribute("aria-pressed", "true")
        press(page, "6")
        page.get_by_role("button", name="Create a release").click()
        page.get_by_label("Name").fill("v1")
        press(page, "Enter")
        opened(page, "v1")
        expect(page.locator(".lineage")).to_contain_text("left out: 7 rejected")
        page.get_by_role("button", name="Export…").click()
        page.get_by_role("button", name="Export", exact=True).click()
        page.locator(".exported").wait_for()

    whole = regrasp.list_episodes("source_index = 2", store=tmp_path / "regrasp-store")[0]["frames"]
    assert [row["length"] for row in episode_rows(tmp_path / "regrasp-exports/v1-lerobot-v3")] == [120, whole]
    assert not list((tmp_path / "regrasp-store").rglob("*.mp4"))


def test_other_real_formats_play(real_data, serve, visit, tmp_path):
    cameras = {"hdf5/aloha-curi1": 3, "ros/bag-realsense": 2, "lerobot-odd/droid_one_episode": 1}
    ids = [
        regrasp.ingest(real_data / name, store=tmp_path / "store", link=True, workers=1).added[0] for name in cameras
    ]
    page = visit(serve(tmp_path / "store"))

    for episode, count in zip(ids, cameras.values(), strict=True):
        page.goto(f"/episodes/{episode}")
        expect(page.locator("video")).to_have_count(count)
        press(page, "End")
        assert picture(page).size > 1000 and frame_shown(page) > 0

"""Every finding leads to its evidence, and the reports lead to their episodes."""

import re

import numpy as np
import pytest
from browser.screen import frame_shown, opened, picture, press, saved
from playwright.sync_api import expect
from recovery.scenes import record_round
from review.stores import PAUSED, plant_findings

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, STATE, record, write_dataset
from regrasp.store.opinions import read_rankings
from regrasp.store.store import Store

pytestmark = pytest.mark.browser

WRIST = "observation.images.wrist"


def test_a_lag_and_a_moved_camera_show_their_camera_beside_another_episodes(page, store):
    [other] = regrasp.list_episodes("source_index = 5", store=store)
    curve = [[lag_ms, 1 - abs(lag_ms - 200) / 500] for lag_ms in range(-300, 301, 50)]
    lag = {"stream": WRIST, "evidence": {"curve": curve, "usual_ms": 0, "limit_ms": 60}, "remedy": "Use another port."}
    moved = {"stream": WRIST, "evidence": {"compare_id": other["id"], "moved_share": 0.2}}
    plant_findings(store, {1: [("camera_lag", "warning", lag), ("camera_moved", "warning", moved)]})
    page.goto("/episodes/1?t=1")
    opened(page, "day:1")
    cameras, evidence = page.locator(".camera:visible"), page.frame_locator(".evidence iframe")

    press(page, "j")

    expect(cameras).to_have_text(["wrist", re.compile(r"wrist of day:[0357]$")])
    expect(evidence.get_by_role("img", name="at each delay")).to_be_visible()
    expect(page.get_by_text("Use another port.")).to_be_visible()

    press(page, "j")
    expect(cameras).to_have_text(["wrist", "wrist of day:5"])
    expect(evidence.locator(".strip img")).to_have_count(10)
    press(page, *["ArrowRight"] * 4)
    picture(page)
    times_s = cameras.locator("video").evaluate_all("(all) => all.map((one) => one.currentTime)")
    assert frame_shown(page) == 4 and times_s == pytest.approx([4.5 / 20] * 2, abs=1e-3)
    assert not re.search("compare.id|moved.share|limit.ms|e1-", page.locator(".findings").inner_text())

    press(page, "a", "Escape")
    saved(page, "accepted day:1")
    expect(cameras).to_have_text(["front", "wrist"])
    assert read_rankings(Store.open(store).snapshot()) == []


def test_what_the_gate_really_finds_leads_to_its_moment_and_a_sound_episode(serve, visit, healthy, tmp_path):
    moved = faults.move_camera(record(10), FRONT, 0.1, 0.05).cameras[FRONT]
    planted = [
        faults.delay_camera(record(8), FRONT, 0.25),
        faults.move_camera(record(9), FRONT, -0.12, 0),
        faults.with_camera(record(10), FRONT, np.concatenate([record(10).cameras[FRONT][:40], moved[40:]])),
        faults.expose(record(11), FRONT, 0.4),
        faults.excerpt(healthy[1], 0.25, 1),
    ]
    recordings = [*healthy, *planted, *map(record, range(12, 16))]
    regrasp.ingest(write_dataset(tmp_path / "day", recordings), store=tmp_path / "own", workers=1)
    regrasp.check(tmp_path / "own", workers=1)
    page = visit(serve(tmp_path / "own"))
    cameras, evidence = page.locator(".camera:visible"), page.frame_locator(".evidence iframe")
    beside = ["front", re.compile(r"front of day:([0-7]|1[3-6])$")]

    def show(number, words, shown):
        page.goto(f"/episodes/{number}")
        opened(page, f"day:{number}")
        press(page, "j")
        expect(page.locator(".finding.current")).to_contain_text(words)
        expect(page.locator(".finding.current .remedy")).to_be_in_viewport()
        expect(cameras).to_have_text(shown)
        expect(evidence.locator(".strip")).to_have_count(len(shown))
        picture(page)
        return cameras.locator("video").evaluate_all("(all) => all.map((one) => one.currentTime)")

    own_s, _ = show(8, re.compile(r"trails the joints by 2\d\d ms .* it (is in step|\w+ by \d+ ms)\."), beside)
    speeds = np.abs(np.diff(record(8, cameras=()).signals[STATE][:, :-1], axis=0)).sum(axis=1)
    assert speeds[int(own_s * 20)] > np.median(speeds)
    expect(page.locator(".finding.current .remedy")).to_contain_text("--repair lag=day:8 ")
    expect(evidence.locator("figcaption").last).to_have_text(re.compile(r"^Episode day:\d+: front$"))
    expect(page.locator(".plot summary").first).to_have_text("state")
    expect(evidence.get_by_role("img", name="at each delay")).to_be_visible()
    show(9, "The view has moved", beside)
    assert 1.4 < show(10, "moves during the episode", ["front"])[0] < 2
    show(11, "as bright as usual", beside)
    own_s, original_s = show(12, "repeats episode 1", ["front", "front of day:1"])
    assert original_s - own_s == pytest.approx(healthy[1].times_s[-1] / 4, abs=0.08)


def test_a_finding_about_motion_is_drawn_beside_a_usual_episode(page):
    page.goto(f"/episodes/{PAUSED}")

    page.locator(".finding button", has_text="long pause").click()

    expect(page.locator(".evidence")).to_contain_text("Beside a usual episode")
    expect(page.frame_locator(".evidence iframe").locator("svg")).to_have_count(2)


def test_the_takeovers_page_leads_to_the_moment_of_a_takeover(serve, visit, tmp_path):
    record_round(tmp_path / "round", "act", [("success", [(0.5, "off_course")]), ("failure", [])])
    regrasp.ingest(tmp_path / "round", store=tmp_path / "own", workers=1)
    page = visit(serve(tmp_path / "own"))
    page.goto("/takeovers")

    page.frame_locator("iframe").get_by_role("link", name="Episode 0 at").click()

    opened(page, "round:0")
    [takeover] = regrasp.interventions(store=tmp_path / "own", workers=1)["takeovers"]
    assert float(page.locator(".transport .time").inner_text().split()[0]) == pytest.approx(takeover["start_s"] - 0.25)

import pytest
from browser.screen import choose, intercept, opened, point_at, press, saved
from playwright.sync_api import expect
from recovery import scenes
from review.stores import PAUSED

import regrasp
from regrasp import Label
from regrasp.store.opinions import read_rankings
from regrasp.store.store import Store
from regrasp.web.access import Access

pytestmark = pytest.mark.browser


def row_of(store, number):
    return regrasp.list_episodes(f"source_index = {number}", store=store)[0]


def spans_in(store, name):
    labels = regrasp.read_labels(name, store=store)
    return [(round(one.start_s, 3), round(one.end_s, 3), one.values) for one in labels if not one.is_whole]


def test_the_queue_is_cleared_with_keys_and_undo_goes_back(serve, visit, store):
    page = visit(serve(store, sample=0.02), autoplay=True)
    page.goto("/")
    opened(page, f"day:{PAUSED}")

    press(page, "f")
    choose(page, "m", "sta")
    saved(page, "stall")
    expect(page.get_by_text("stays out of data to imitate, as it is a failure")).to_be_visible()
    press(page, "r")
    expect(page.get_by_text("spot check", exact=True)).to_be_visible()
    saved(page, "rejected")
    assert [row_of(store, PAUSED)[key] for key in ("verdict", "outcome", "failure_mode")] == [
        "reject",
        "failure",
        "stall",
    ]

    press(page, "u")
    opened(page, f"day:{PAUSED}")
    saved(page, "Undone")
    assert row_of(store, PAUSED)["verdict"] == "review"
    for key in "aara":
        episode = page.locator(".watch").get_attribute("data-episode")
        press(page, key)
        expect(page.locator(f"[data-episode='{episode}']")).to_have_count(0)
    opened(page, "Your queue is clear")
    press(page, "3")
    expect(page.get_by_text("People rejected 1 of 3 spot checks.")).to_be_visible()


def test_spans_are_marked_named_adjusted_and_removed(page, store):
    duration_s = row_of(store, 1)["duration_s"]
    page.goto("/episodes/1?t=0.5")
    opened(page, "day:1")

    press(page, "i", "Shift+ArrowRight", "o")
    choose(page, "l", "grasp")
    expect(page.locator(".block.person")).to_have_text("grasp")
    assert spans_in(store, "labels") == [(0.5, 1.55, {"phase": "grasp"})]

    press(page, "j", "ArrowRight", "ArrowRight", "i")
    saved(page, "moved to 0.60")
    page.locator(".handle.end_s").hover()
    page.mouse.down()
    page.mouse.move(*point_at(page, 2.0, duration_s), steps=3)
    page.mouse.up()
    saved(page, "2.00 s")
    assert spans_in(store, "labels") == [(0.6, 2.0, {"phase": "grasp"})]
    press(page, "Delete")
    expect(page.locator(".block.person")).to_have_count(0)

    page.mouse.move(*point_at(page, 0.25, duration_s, ".timeline .area"))
    page.mouse.down()
    page.mouse.move(*point_at(page, 2.5, duration_s, ".timeline .area"), steps=3)
    page.mouse.up()
    press(page, "t")
    choose(page, "e", "Pick the block up")
    saved(page, "instruction")
    page.reload()
    expect(page.locator(".task")).to_contain_text("Pick the block up")
    expect(page.locator(".cut")).to_have_count(2)
    assert spans_in(store, "review") == [(0.25, 2.5, {"trim": True})] and spans_in(store, "labels") == []


def test_a_takeover_is_on_the_timeline_and_gets_a_reason(serve, visit, tmp_path):
    scenes.write(tmp_path / "round", scenes.dagger, [([(20, 30)], None)])
    regrasp.ingest(tmp_path / "round", store=tmp_path / "own", workers=1)
    page = visit(serve(tmp_path / "own"))
    page.goto("/episodes/0")
    expect(page.locator(".lane", has_text="Takeovers").locator(".block")).to_have_text("takeover")

    press(page, "j")
    choose(page, "l", "missed_grasp")

    saved(page, "missed grasp")
    [takeover] = regrasp.interventions(store=tmp_path / "own")["takeovers"]
    assert (takeover["start_s"], takeover["reason"]) == (1.0, "missed_grasp")


def test_a_phase_is_named_for_the_whole_task(page, store):
    page.goto("/episodes/1")
    page.get_by_role("button", name="Find this task's phases").click()
    page.locator(".block[title*='phase number 1']").click()
    choose(page, "l", "approach")
    page.get_by_role("option", name="In every episode").click()

    expect(page.locator(".block", has_text="approach")).to_be_visible()
    named = regrasp.query("SELECT DISTINCT episode FROM annotations WHERE value = 'approach'", store=store)
    assert len(named) > 4


def test_nothing_is_shown_as_saved_until_it_is(page, store):
    page.goto("/episodes/1")
    opened(page, "day:1")
    intercept(page, "**/api/decisions", lambda route: route.abort())

    press(page, "r")
    expect(page.locator(".status")).to_have_text("Not saved")
    expect(page.get_by_role("button", name="Reject")).to_have_attribute("aria-pressed", "false")
    assert row_of(store, 1)["verdict"] == "pass"

    page.unroute("**/api/decisions")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("button", name="Reject")).to_have_attribute("aria-pressed", "true")
    assert row_of(store, 1)["verdict"] == "reject"


def test_two_reviewers_with_tokens_see_where_they_disagree(serve, visit, store):
    access = Access.plan("127.0.0.1", ["Ada", "Bo"])
    address = serve(store, access=access)
    ada, bo = visit(address, "nobody"), visit(address, "nobody")
    assert ada.goto("/").status == 401
    for page, name, key in ((ada, "Ada", "a"), (bo, "Bo", "r")):
        page.goto(f"/episodes/{PAUSED}?token={access.tokens[name]}")
        opened(page, f"day:{PAUSED}")
        press(page, key)
        saved(page, "Saved")

    assert "token" not in bo.url
    expect(bo.locator(".notice")).to_contain_text("Ada said pass")
    expect(ada.locator(".opinions")).to_contain_text("Reviewers disagree on the verdict")
    expect(ada.locator(".opinions .row")).to_have_text(["Youpass", "Boreject"])


def test_a_suggestion_is_marked_as_a_models_and_taken_with_a_key(page, store):
    labels = [Label("3", {"predicted_outcome": "success", "success_probability": 0.9})]
    labels += [Label("3", {"progress": frame / 40}, frame=frame) for frame in (0, 20, 40)]
    regrasp.add_labels(labels, store=store, into="scores", kind="model", author="reward-1")
    page.goto("/episodes/3?t=1")
    expect(page.locator(".callout.model")).to_contain_text("A model suggests success")
    expect(page.locator(".plot", has_text="progress").locator(".value")).to_have_text("0.5")

    press(page, "y")

    expect(page.get_by_role("button", name="Success", exact=True)).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".callout.model")).to_have_count(0)
    assert row_of(store, 3)["outcome"] == "success"


def test_two_episodes_are_ranked_side_by_side(page, store):
    page.goto("/episodes/1")
    opened(page, "day:1")
    press(page, "v")
    expect(page.locator(".pair video")).to_have_count(4)
    press(page, "d")
    expect(page.get_by_role("button", name="Right is better")).to_have_attribute("aria-pressed", "true")

    [ranking] = read_rankings(Store.open(store).snapshot())
    assert ranking.worse == row_of(store, 1)["id"] and page.url.endswith(ranking.better)
    press(page, "n")
    page.wait_for_url(lambda url: ranking.better not in url)

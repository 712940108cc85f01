"""Keys at a person's full speed, while requests are held back or fail."""

import re

import pytest
from browser.screen import hold, intercept, numbers, opened, press, saved
from playwright.sync_api import expect
from review.stores import PAUSED, plant_findings

import regrasp
from regrasp import Label
from regrasp.store.opinions import read_rankings
from regrasp.store.store import Store

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("is_last", [False, True])
def test_accept_undo_and_reject_land_on_one_episode(page, store, is_last):
    if not is_last:
        plant_findings(store, {PAUSED: [("a", "warning"), ("b", "warning")], 5: [("a", "warning")]})
    page.goto("/queue")
    opened(page, f"day:{PAUSED}")
    release = hold(page, "**/api/decisions")

    press(page, "a", "u", "r")
    release()

    saved(page, f"rejected day:{PAUSED}")
    assert numbers(store, "verdict = 'reject' AND gate_verdict = 'review'") == [PAUSED]
    assert numbers(store, "verdict = 'review'") == ([] if is_last else [5])


def test_a_failed_save_neither_misleads_undo_nor_outlives_a_newer_one(page, store):
    page.goto("/episodes/1")
    opened(page, "day:1")
    press(page, "s")
    saved(page, "success")
    intercept(page, "**/api/decisions", lambda route: route.abort(), times=2)

    press(page, "r", "u")
    saved(page, "Dropped what was not saved")
    press(page, "r")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    press(page, "a")

    saved(page, "Saved: accepted")
    expect(page.get_by_role("button", name="Try again")).to_have_count(0)
    assert numbers(store, "outcome = 'success' AND verdict = 'pass'") == [1]


def test_ticks_stay_with_their_list_and_keys_never_reach_a_hidden_one(page, store):
    ticked = page.locator(".ticked b")
    page.goto("/episodes")
    expect(page.locator(".item")).to_have_count(8)
    release = hold(page, lambda url: "/api/episodes?" in url and "where=" in url)
    press(page, "q")
    page.keyboard.type("nothing = 1\n")
    press(page, "Escape", "Shift+X", "Shift+X", "r")
    release()
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    press(page, "Shift+X", "Shift+X", "r")

    page.get_by_role("button", name="Clear", exact=True).click()
    expect(page.locator(".item")).to_have_count(8)
    press(page, "Shift+X", "Shift+X", "j", "x")
    page.get_by_role("button", name="Episode", exact=True).click()
    page.locator(".item a", has_text="day:3").click()
    opened(page, "day:3")
    page.go_back()
    expect(ticked).to_have_text("7 ticked")
    press(page, "f")

    saved(page, "7 episodes")
    assert numbers(store, "outcome = 'failure'") == [*range(1, 8)]
    assert numbers(store, "verdict <> gate_verdict") == []
    page.locator(".item a", has_text="day:3").click()
    page.locator(".history").get_by_role("button", name="Undo").click()
    page.get_by_role("option", name="day:3 only").click()
    saved(page, "Undone")
    assert numbers(store, "outcome IS NULL") == [0, 3]


def test_a_key_just_after_next_leaves_the_last_pair_alone(page, store):
    page.goto("/compare?a=1&b=0")
    expect(page.locator(".pair section")).to_have_count(2)
    press(page, "a")
    saved(page, "better than")
    hold(page, lambda url: "like=" in url)

    press(page, "n", "d")

    saved(page, "Still loading")
    [ranking] = read_rankings(Store.open(store).snapshot())
    assert numbers(store, f"id = '{ranking.better}'") == [1]


def test_undoing_a_spans_move_takes_the_mark_away(page, store):
    regrasp.add_labels([Label("1", {"phase": "grasp"}, 0.5, 1.5)], store=store)
    page.goto("/episodes/1")
    page.locator(".block.person").click()

    press(page, "ArrowRight", "i", "u", "ArrowRight", "i")

    saved(page, "Undone")
    assert [one.place for one in regrasp.read_labels("labels", store=store)] == [(0.5, 1.5, None)]


def test_undoing_a_replaced_trim_behind_a_slow_save_leaves_the_first_alone(page, store):
    regrasp.add_labels([Label("1", {"trim": True}, 0.5, 1.5)], store=store, author="Cy")
    page.goto("/episodes/1?t=1")
    opened(page, "day:1")
    release = hold(page, "**/api/decisions")

    press(page, "i", "Shift+ArrowRight", "o", "t", "u")
    release()

    saved(page, "Undone")
    assert [one.place for one in regrasp.read_labels("review", store=store)] == [(0.5, 1.5, None)]
    expect(page.locator(".spans li")).to_have_text([re.compile("0.50.*1.50")])


def test_a_span_that_is_moved_onto_another_is_refused_and_both_stay(page, store):
    both = [Label("1", {"phase": "grasp"}, 0.5, 1.5), Label("1", {"phase": "lift"}, 0.55, 1.5)]
    regrasp.add_labels(both, store=store)
    page.goto("/episodes/1")
    page.locator(".spans").get_by_role("button", name=re.compile("^grasp")).click()

    press(page, "ArrowRight", "i")

    expect(page.locator(".unsaved")).to_contain_text("Another span has just those ends")
    assert [(x.place, x.values) for x in regrasp.read_labels("labels", store=store)] == [
        (x.place, x.values) for x in both
    ]


def test_what_was_typed_outlives_a_refusal_and_an_export_outlives_its_page(page, store):
    regrasp.create_release("v1", store=store, workers=1)
    page.goto("/sql")
    page.get_by_label("SQL").fill("SELECT half")
    page.get_by_role("button", name="versions").click()
    expect(page.get_by_label("SQL")).to_have_value("SELECT half")

    page.get_by_role("link", name="Releases").click()
    page.get_by_role("button", name="Create a release").click()
    page.get_by_label("Name").fill("v1")
    press(page, "Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("already named")
    expect(page.get_by_label("Name")).to_have_value("v1")
    press(page, "Escape")

    page.get_by_role("button", name="Export…").click()
    page.get_by_role("button", name="Export", exact=True).click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.reload()
    page.locator(".exported").wait_for()

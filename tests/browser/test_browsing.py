from dataclasses import replace

import pytest
from browser.screen import choose, numbers, opened, press, saved
from playwright.sync_api import expect
from review.stores import BROKEN, HOSTILE, HOSTILE_TASK

import regrasp
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.store.store import Store

pytestmark = pytest.mark.browser


def listed(page, *numbers):
    expect(page.locator(".item a")).to_have_text([f"day:{number}" for number in numbers])


def test_a_list_is_filtered_shared_and_labelled_with_keys_alone(page, visit, store):
    page.goto("/episodes")
    listed(page, *range(8))

    choose(page, "+", "lighting")
    page.get_by_role("dialog", name="Filter by lighting").locator("input").fill("bri")
    press(page, "Enter")
    listed(page, 3, 4, 5, 6, 7)
    press(page, "q")
    page.keyboard.type("height_m < 1.25\n")
    listed(page, 3, 4, 5)
    other = visit(page.url, "Bo")
    other.goto(page.url)
    listed(other, 3, 4, 5)

    press(page, "Escape", "j", "x", "j", "j", "x", "f")
    saved(page, "2 episodes")
    assert [row["source_index"] for row in regrasp.list_episodes("outcome = 'failure'", store=store)] == [3, 5]
    press(page, "Enter")
    opened(page, "day:5")
    expect(page.locator(".stepper")).to_contain_text("3 of 3")
    page.go_back()
    page.locator(".facets").get_by_role("button", name="non finite").click()
    listed(page, BROKEN)
    page.get_by_label("SQL condition").fill("nothing = 1")
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("nothing")


def test_searches_and_filters_find_what_a_person_means(serve, visit, tmp_path):
    for seed, (owner, task, firmware) in enumerate([("ada", "Stack 3 bowls", "1.9"), ("bo", "Wipe", "1.10")]):
        made = [replace(record(2 * seed + n, seconds=3 + 3 * n, cameras=()), task=task) for n in range(2)]
        context = {"firmware": firmware, "lighting": ("low", "bright")[seed]}
        regrasp.ingest(
            write_dataset(tmp_path / owner / "data", made), store=tmp_path / "own", context=context, workers=1
        )
    page = visit(serve(tmp_path / "own"))
    page.goto("/episodes")
    ada, bo = ([f"{owner}/data:{n}" for n in range(2)] for owner in ("ada", "bo"))
    searches = {"Stack 3 bowls": ada, "bo/data": bo, "data:1": [ada[1], bo[1]]}
    filters = {"lighting=Low": ada, "duration_s > 4": [ada[1], bo[1]], "firmware>=1.10": bo, "source!=ada/data": bo}

    for text, titles in (searches | filters).items():
        expect(page.locator(".item a")).to_have_text([*ada, *bo])
        if text in searches:
            page.get_by_role("searchbox").fill(text)
        else:
            choose(page, "+", text)
        expect(page.locator(".item a")).to_have_text(titles)
        page.get_by_role("button", name="Clear", exact=True).click()


def test_a_datasets_text_stays_text_on_every_page(page):
    pages = ["/episodes", "/episodes?view=grid", f"/episodes/{HOSTILE}", f"/compare?a={HOSTILE}&b=1", "/sql"]

    for address in pages:
        page.goto(address)
        expect(page.get_by_text(HOSTILE_TASK).first).to_be_visible()
        assert page.locator("img[src=x]").count() == 0 and page.title() != "run"


def test_more_like_this_shows_thumbnails(page):
    page.goto("/episodes/1")
    page.get_by_role("link", name="More like this").click()

    expect(page.locator(".grid b").first).to_have_text("day:1")
    page.wait_for_function(
        "() => [...document.querySelectorAll('.grid img')].filter((one) => one.naturalWidth).length === 8"
    )


def test_the_programmes_pages_show_the_commands_reports(page):
    page.goto("/gate")
    page.get_by_role("link", name="Report with evidence").click()
    expect(page.frame_locator("iframe").get_by_text("Episodes to look at, worst first")).to_be_visible()

    page.get_by_role("link", name="Audit").click()
    expect(page.frame_locator("iframe[title*=audit]").locator("body")).to_contain_text("lighting")
    page.frame_locator("iframe").locator("h1").click()
    press(page, "5")
    opened(page, "No policy has run yet")


def test_an_empty_store_and_a_wrong_address_say_what_to_do_until_episodes_come(serve, visit, tmp_path):
    page = visit(serve(Store.open(tmp_path / "empty", create=True).location))
    expected = {
        "/": "regrasp ingest",
        "/queue": "regrasp ingest",
        "/releases": "No release yet",
        "/gate": "has not run",
    }
    expected |= {"/episodes/3": "matches no episode", "/nowhere": "No page is here", "/compare": "Choose two"}

    for address, text in expected.items():
        page.goto(address)
        expect(page.locator("main")).to_contain_text(text)

    name = "a_source_whose_name_is_far_too_long_for_its_column"
    regrasp.ingest(write_dataset(tmp_path / name, [record(0, cameras=())]), store=tmp_path / "empty", workers=1)
    press(page, "5")
    opened(page, "No policy has run yet")
    press(page, "2")
    whole, source = (page.locator(part).bounding_box() for part in (".named", ".named .clip"))
    assert source["width"] + 8 < whole["width"] < 300  # What is left shows the number.


def test_a_list_that_was_found_by_search_and_sql_becomes_a_release(page, store):
    page.goto("/episodes?q=block&where=source_index+>+4")
    page.get_by_role("button", name="Release…").click()
    expect(page.get_by_role("dialog")).to_contain_text("match “block”, source_index > 4")

    page.get_by_label("Name").fill("late")
    press(page, "Enter")

    expect(page.locator(".release")).to_contain_text("The episodes that matched “block”, source_index > 4")
    assert numbers(store, "id IN (SELECT episode FROM citations WHERE name = 'late' AND part = 'train')") == [5, 7]

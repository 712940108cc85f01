"""Several reviewers, long lists and a store on S3, at a person's full speed."""

import pytest
from browser.screen import hold, numbers, opened, picture, press, saved
from playwright.sync_api import expect
from review.stores import PAUSED, plant_findings

import regrasp
from benchmarks.audit_programmes import SHAPES, plan_programme, write_programme
from regrasp import Label
from regrasp.web.access import Access

pytestmark = pytest.mark.browser


def test_a_tab_whose_link_was_replaced_saves_nothing(serve, visit, store):
    access = Access.plan("127.0.0.1", ["Ada", "Bo"])
    ada = visit(serve(store, access=access))
    ada.goto(f"/episodes/1?token={access.tokens['Ada']}")
    opened(ada, "day:1")
    ada.context.new_page().goto(f"/episodes?token={access.tokens['Bo']}")

    press(ada, "r")

    expect(ada.locator(".unsaved")).to_contain_text("Bo's link was opened")
    assert numbers(store, "verdict <> gate_verdict") == []


def test_undo_behind_a_slow_save_gives_a_label_back_to_its_author(page, store):
    regrasp.add_labels([Label("1", {"failure_mode": "slip"})], store=store, author="Cy")
    page.goto("/episodes/1")
    opened(page, "day:1")
    release = hold(page, "**/api/decisions")

    press(page, "s", "u")
    release()

    saved(page, "Undone")
    expect(page.locator(".standing")).to_have_text(["outcome failure, by Cy", "failure mode slip, by Cy"])


def test_a_third_reviewer_finds_a_dispute_first_and_settles_it(serve, visit, store):
    address = serve(store)
    cy = visit(address, "Cy")
    for name, verdict in (("Ada", "reject"), ("Bo", "pass")):
        body = {"episodes": ["1"], "values": {"verdict": verdict}}
        assert cy.request.post(f"{address}api/decisions", data=body, headers={"X-Reviewer": name}).ok
    cy.goto("/queue")
    expect(cy.locator(".heading")).to_contain_text("reviewers disagree")

    press(cy, "r")

    saved(cy, "rejected day:1")
    assert cy.request.get(f"{address}api/episodes?f=disputed!=").json()["total"] == 0
    assert 1 in numbers(store, "verdict = 'reject'")


def test_unticking_one_of_all_that_match_leaves_the_rest_on_every_page(serve, visit, tmp_path):
    folder, _ = write_programme(tmp_path / "many", plan_programme(SHAPES["narrow"], 147, 0), 0)
    regrasp.ingest(folder, store=tmp_path / "own", workers=1)
    page = visit(serve(tmp_path / "own"))
    page.goto("/episodes")
    expect(page.locator(".item")).to_have_count(100)

    press(page, "Shift+X", "Shift+X", "j", "x", "r")

    saved(page, "rejected 146 episodes")
    assert numbers(tmp_path / "own", "verdict IS NULL") == [0]


def test_quick_verdicts_need_no_answer_from_the_server_and_each_lands_on_its_episode(page, store):
    plant_findings(store, {number: [("a", "warning")] for number in (0, 1, 3, 5)})
    videos = set()
    page.on("response", lambda response: ".mp4" in response.url and videos.add(response.url))
    page.goto("/queue")
    while len(videos) < 10:
        page.wait_for_event("response")
    page.wait_for_load_state("networkidle")
    release, seen = hold(page, "**/api/**"), []

    for key in "arara":
        seen.append(int(page.locator("h1").get_attribute("title").partition(":")[2]))
        picture(page)
        press(page, key)
    release()

    saved(page, f"accepted day:{seen[-1]}")
    assert sorted(seen) == [0, 1, PAUSED, 3, 5]
    assert numbers(store, "gate_verdict = 'review' AND verdict = 'reject'") == sorted(seen[1::2])


def test_a_store_on_s3_is_watched_decided_and_released(moto, prefix, serve, visit, _day):
    regrasp.ingest(_day.with_name("day"), store=prefix, workers=1)
    regrasp.check(prefix, workers=1)
    page = visit(serve(prefix))
    page.goto("/")
    opened(page, f"day:{PAUSED}")
    assert picture(page).std() > 5
    moto.refuse.append("/log/")

    press(page, "r")
    expect(page.locator(".status")).to_have_text("Not saved")
    moto.refuse.clear()
    moto.lose_replies.append("/log/")
    page.get_by_role("button", name="Try again").click()

    saved(page, "Saved: rejected")
    press(page, "6")
    page.get_by_role("button", name="Create a release").click()
    page.get_by_label("Name").fill("v1")
    press(page, "Enter")
    expect(page.locator(".lineage")).to_contain_text("left out: 2 rejected")

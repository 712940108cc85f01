import numpy as np
import pytest
from browser.screen import choose, opened, press, saved
from playwright.sync_api import expect

import regrasp
from regrasp import Label
from regrasp.sim.arm_dataset import record, write_dataset

pytestmark = pytest.mark.browser


class Brightness:
    """Stands in for SigLIP."""

    source = key = "brightness"

    def embed(self, frames):
        return np.array([[frame.mean() / 255, frame.std() / 255] for frame in frames])

    def embed_text(self, text):
        return np.array([0, 1.0])


@pytest.fixture
def store(tmp_path):
    recordings = (record(seed, size=(32, 32), cameras=("front",)) for seed in range(4))
    regrasp.ingest(write_dataset(tmp_path / "day", recordings), store=tmp_path / "examples", workers=1)
    return tmp_path / "examples"


def test_phases_in_ones_own_words_are_carried_by_a_button_and_checked(page, store):
    regrasp.add_labels([Label(0, {"phase": "approach"}, 0, 1.5)], store=store)
    page.goto("/episodes/0?t=1.5")
    opened(page, "day:0")
    press(page, "i")
    choose(page, "l", "put it on the plate")
    saved(page, "put it on the plate")
    page.get_by_role("button", name="Carry these phases to the rest").click()
    expect(page.get_by_text("by the confidences")).to_be_visible(timeout=120_000)
    page.get_by_role("link", name="Check its phases").first.click()
    page.get_by_role("button", name="Its phases are right").click()
    expect(page.locator(".moments figure")).to_have_count(2, timeout=120_000)
    marked = {(x.episode, x.values["phase"]) for x in regrasp.read_labels(store=store)}
    assert sorted(name for _, name in marked) == ["approach"] * 2 + ["put_it_on_the_plate"] * 2


def test_a_search_is_sharpened_and_saved(page, store, monkeypatch):
    for module in ("workflows.search", "proposals.frame_index"):
        monkeypatch.setattr(f"regrasp.{module}.open_model", lambda source: Brightness())
    page.goto("/episodes/1")
    page.get_by_role("link", name="Find frames like this one").click()
    expect(page.locator(".moments figure")).to_have_count(3, timeout=60_000)
    page.get_by_role("button", name="no", exact=True).last.click()
    page.get_by_role("button", name="matches as a label").click()
    page.get_by_label("Key", exact=True).fill("at_rest")
    press(page, "Enter")
    expect(page.get_by_text("Saved as at_rest")).to_be_visible()
    assert regrasp.list_episodes(store=store)[1]["at_rest"] is True

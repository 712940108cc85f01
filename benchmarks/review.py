"""How long the review app takes to filter a list and to step to the next episode, in a store of 100,000.

The store is the audit benchmark's, which has no video. The 45 real episodes that share one MP4 are added at the head
of the queue. The app is `regrasp review`, in a process of its own, and Chromium drives it.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import psutil
from audit import SEED, fill, save_verdicts
from common import REGRASP, WORK, print_table, real_dataset, save, timer
from playwright.sync_api import sync_playwright

import regrasp
from regrasp.store.annotations import Label

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LISTS = {
    "context and a label": {"f": ["lighting=low", "outcome=failure"]},
    "a finding, sorted by length": {"f": ["finding=duplicate_video"], "sort": "-duration_s"},
    "an object and a search": {"f": ["objects=thing_003"], "q": "cup"},
    "SQL": {"where": "duration_s > 12 AND operator IN ('op_01', 'op_02')"},
    "no filter, page 500": {"offset": 49_900},
}
FACETS = ("outcome=failure", "lighting=low", "verdict=review")
REAL, WATCHED_S = "g1_bottle_v30", 1.5
STEPS = {"next episode in the browser": (WATCHED_S, 3), "next episode, with no pause": (0, 2)}
"""The seconds for which each episode is watched, and the steps for each repeat."""
# From the act to the first painting after `isDone` holds.
TIMED = """async ([act, isDone]) => {
  const painted = () => new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
  const started = performance.now();
  act();
  do await painted(); while (!isDone());
  return performance.now() - started;
}"""
FILTER = f"""(filter) => {{
  const before = document.querySelector(".results table");
  const act = () => document.querySelector(`.facets [title="${{filter}}"]`).click();
  return ({TIMED})([act, () => ![before, null].includes(document.querySelector(".results table"))]);
}}"""
STEP = f"""(key) => {{
  const episode = () => document.querySelector(".watch").dataset.episode, before = episode();
  const act = () => document.body.dispatchEvent(new KeyboardEvent("keydown", {{ key, bubbles: true }}));
  return ({TIMED})([act, () => episode() !== before && document.querySelector("video").readyState >= 2]);
}}"""


def prepare(work: Path, episodes: int) -> Path:
    """A fresh copy, so that every run starts with no decision made."""
    fill(work / f"balanced-{episodes}", "balanced", episodes)
    shutil.rmtree(store := work / "reviewed", ignore_errors=True)
    shutil.copytree(work / f"balanced-{episodes}", store)
    ids = regrasp.ingest(real_dataset(REAL), store=store, link=True, workers=1).added
    finding = {"severity": "warning", "message": "generated", "stream": None, "evidence": {}}
    labels = {
        one: [Label(one, {"verdict": "review", "not_checked": []})]
        + [Label(one, {**finding, "check": check}, 1.0, 2.0) for check in ("long_pause", "camera_moved")]
        for one in ids
    }
    save_verdicts(store, labels)
    return store


@contextmanager
def app(store: Path):
    """Without spot checks, which would mix in episodes that have no video to load."""
    words = [*REGRASP, "review", store, "--port", "0", "--no-open", "--sample", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line))), process.pid
        finally:
            process.terminate()


def milliseconds(work) -> float:
    with timer() as timing:
        work()
    return 1000 * timing.seconds


def time_routes(client: httpx.Client, repeats: int) -> dict[str, list[float]]:
    """Each list is asked for straight after a decision, so that no answer can be an old one."""

    def get(path, **parameters):
        return client.get(path, params=parameters).raise_for_status()

    def decide(episode, values):
        client.post("decisions", json={"episodes": [episode], "values": values}).raise_for_status()

    def load(episode):
        for part in ("", "/streams", "/cameras/0.mp4"):
            get(f"episodes/{episode}{part}")

    times = defaultdict(list)
    for row in get("episodes", f="verdict=pass", limit=repeats).json()["episodes"]:
        for number, (name, parameters) in enumerate(LISTS.items()):
            values = {"verdict": "pass", "outcome": ("partial", "failure")[number % 2]}
            times["save a decision"].append(milliseconds(partial(decide, row["id"], values)))
            times[f"list: {name}"].append(milliseconds(partial(get, "episodes", **parameters)))
        decide(row["id"], {"task": "Another instruction"})  # Which the app takes longer to show than a verdict.
        times["list: after a correction"].append(milliseconds(partial(get, "episodes", **LISTS["context and a label"])))
        times["queue"].append(milliseconds(lambda: get("queue")))
    for row in get("queue", limit=45).json()["episodes"][-repeats:]:
        times["load an episode"].append(milliseconds(partial(load, row["id"])))
        times["more like this"].append(milliseconds(partial(get, "episodes", like=row["id"])))
    return times


def time_pages(address: str, chromium: str, repeats: int) -> dict[str, list[float]]:
    times = defaultdict(list)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-gpu"])
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"{address}episodes")
        for filter_ in FACETS * repeats:
            page.wait_for_selector(f'.facets [title="{filter_}"]')
            page.wait_for_timeout(500)
            times["filter in the browser"].append(page.evaluate(FILTER, filter_))
        page.goto(f"{address}queue")
        page.wait_for_selector("video")
        for name, (pause_s, count) in STEPS.items():
            for _ in range(count * repeats):
                page.wait_for_timeout(1000 * pause_s)
                times[name].append(page.evaluate(STEP, "a"))
        page.wait_for_selector(".status.good")
        page.goto(f"{address}episodes/{REAL}:0")
        page.wait_for_selector("video")
        for _ in range(2 * repeats):
            page.wait_for_timeout(1000 * WATCHED_S)
            times["next episode of the whole list"].append(page.evaluate(STEP, "n"))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, choices=range(1, 8), default=7)
    parser.add_argument("--work", type=Path, default=WORK / "audit")
    options = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("chromium: not found. On Debian: apt-get install chromium")
    store, started = prepare(options.work, options.episodes), time.monotonic()
    with app(store) as (address, pid), httpx.Client(base_url=f"{address}api/", trust_env=False, timeout=120) as client:
        episodes = client.get("episodes").json()["total"]
        start_s = time.monotonic() - started
        first_sql_ms = milliseconds(lambda: client.get("episodes", params=LISTS["SQL"]).raise_for_status())
        times = time_routes(client, options.repeats) | time_pages(address, chromium, options.repeats)
        memory_mb = sum(one.memory_info().rss for one in (psutil.Process(pid), *psutil.Process(pid).children())) >> 20
    figures = {
        name: {"runs": len(own), "median_ms": round(statistics.median(own)), "slowest_ms": round(max(own))}
        for name, own in times.items()
    }
    print_table(["", "runs", "median, ms", "slowest, ms"], [[name, *row.values()] for name, row in figures.items()])
    others = {"start_s": round(start_s, 1), "first_sql_ms": round(first_sql_ms), "memory_mb": memory_mb}
    print(others)
    headline = {
        "episodes": episodes,
        "filtered_list_ms": figures["filter in the browser"]["median_ms"],
        "next_episode_ms": figures["next episode in the browser"]["median_ms"],
        "next_episode_no_pause_ms": figures["next episode, with no pause"]["median_ms"],
    }
    save("review", headline, [SEED], times=figures, **others)


if __name__ == "__main__":
    main()

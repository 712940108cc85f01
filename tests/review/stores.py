"""Small stores for the review app's tests, and a client that speaks as one reviewer."""

import math
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import quote

from support import decode, numbered, video_files

import regrasp
from regrasp.review.session import ReviewSession
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, record, write_dataset
from regrasp.store.annotations import GATE, Label, Provenance, write_version
from regrasp.store.store import Store
from regrasp.video.encode import encode_video
from regrasp.web.app import create_app
from regrasp.web.server import address_of, listen, server_for

PAUSED, BROKEN, HOSTILE = 2, 4, 6
HOSTILE_TASK = """<img src=x onerror="document.title='run'"> Robert'); DROP TABLE episodes; --"""
FIRST_NUMBERS = (100, 300, 500)


def write_day(folder, store, *, size=(32, 32), cameras=("front",)):
    """Eight episodes: the gate doubts `PAUSED`, rejects `BROKEN`, and passes the rest."""
    recordings = [record(seed, seconds=3, size=size, cameras=cameras) for seed in range(8)]
    recordings[PAUSED] = faults.pause(recordings[PAUSED], 1.2, 4.0)
    recordings[BROKEN] = faults.spike(recordings[BROKEN], 1.5, math.nan, stream=ACTION)
    recordings[HOSTILE] = replace(recordings[HOSTILE], task=HOSTILE_TASK)
    sheet = folder.with_suffix(".csv")
    write_dataset(folder, recordings)
    rows = (f"{n},{'low' if n < 3 else 'bright'},mug_{n % 2};plate,{0.7 + n / 10:.1f}\n" for n in range(8))
    sheet.write_text("episode,lighting,objects,height_m\n" + "".join(rows))
    regrasp.ingest(folder, store=store, sheet=sheet, workers=1)
    regrasp.check(store, workers=1)
    return store


def plant_findings(store, findings_by_number):
    """Each is a check, a severity and perhaps other fields. Their episodes then await review."""
    ids = {row["source_index"]: row["id"] for row in regrasp.list_episodes(store=store)}
    finding = {"message": "planted", "stream": None, "evidence": {}}
    labels = {
        ids[n]: [Label(ids[n], {"verdict": "review", "not_checked": []})]
        + [Label(ids[n], {**finding, "check": one[0], "severity": one[1], **dict(*one[2:])}) for one in findings]
        for n, findings in findings_by_number.items()
    }
    Store.open(store).commit("check", lambda change: write_version(change, GATE, labels, Provenance("test", "rule")))


def write_numbered(folder, kind):
    """Three episodes whose frames show their numbers, from `FIRST_NUMBERS`. Returns each one's numbers.

    Videos share one MP4. In `long_gop`, episodes begin between key frames and share B-frames.
    """
    recordings = [numbered(record(first, seconds=1.5, cameras=()), first) for first in FIRST_NUMBERS]
    write_dataset(folder, recordings, as_images=kind == "images", codec=kind if kind in ("av1", "hevc") else "h264")
    for path in video_files(folder) if kind == "long_gop" else ():
        encode_video(
            path, [picture for _, picture in decode(path)], 20, options={"g": "250", "bf": "3", "sc_threshold": "0"}
        )
    return [recording.signals["shown"].tolist() for recording in recordings]


@contextmanager
def serving(store, exports, access=None, sample=0.0):
    """The address of an app in this process. Whatever `access` says, it listens on loopback only."""
    with ReviewSession(store, sample, workers=1) as session, listen("127.0.0.1", 0) as listener:
        server, address = server_for(create_app(session, access, exports)), address_of(listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(*arguments, cwd):
    """The address and the process of `regrasp review`. It is killed at the end, so that it can save nothing late."""
    words = [sys.executable, "-m", "regrasp", "review", *map(str, arguments), "--port", "0", "--no-open"]
    words += ["--workers", "1"]
    env = {name: value for name, value in os.environ.items() if name != "REGRASP_STORE"} | {"TMPDIR": str(cwd)}
    with subprocess.Popen(words, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)
            yield next(filter(None, addresses))[0], process
        finally:
            process.kill()


class Person:
    def __init__(self, client, name):
        self.client, self.headers = client, {"x-reviewer": quote(name)}

    def get(self, path, status=200, **parameters):
        answer = self.client.get(f"/api/{path}", params=parameters, headers=self.headers)
        assert answer.status_code == status, answer.text
        return answer.json()

    def post(self, path, status=200, **body):
        answer = self.client.post(f"/api/{path}", json=body, headers=self.headers)
        assert answer.status_code == status, answer.text
        return answer.json()

    def decide(self, *episodes, **values):
        return self.post("decisions", episodes=[*map(str, episodes)], values=values)

    def mark(self, episode, start_s, end_s, **values):
        span = {"start_s": start_s, "end_s": end_s, "values": values}
        return self.post("decisions", episodes=[str(episode)], spans=[span])

    def undo(self, saved, status=200):
        return self.post("undo", status, commit=saved["commit"])

    def numbers(self, **parameters):
        return [one["facts"]["source_index"] for one in self.get("episodes", **parameters)["episodes"]]

    def queue(self, **parameters):
        """Each episode's number and the reason why it is there."""
        number = {one["id"]: one["facts"]["source_index"] for one in self.get("episodes")["episodes"]}
        return [(number[one["id"]], one["reason"]) for one in self.get("queue", **parameters)["episodes"]]

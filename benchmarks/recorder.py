"""The recorder under four 640x480 cameras at 15 fps and state at 200 Hz, each from a thread, and what a kill loses."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
from common import WORK, print_table, save
from scipy.ndimage import gaussian_filter

from regrasp import Recorder
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets

SEED, CAMERAS, CAMERA_HZ, STATE_HZ, ACTION_HZ = 0, 4, 15, 200, 30


def scenes():
    """Texture at several scales with sensor noise, so that JPEG has no easy time."""
    noise = np.random.default_rng(SEED)
    layers = [gaussian_filter(noise.normal(size=(480, 640, 3)), (width, width, 0)) for width in (2, 8, 32)]
    scene = 128 + sum(20 * layer / layer.std() for layer in layers)
    return [(scene + noise.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8) for _ in range(8)]


def drive(calls, seconds):
    """Make each call at its rate, in a thread of its own. Returns how long each took, and how late it began."""
    took, late, start = {name: [] for name in calls}, {name: [] for name in calls}, time.perf_counter() + 0.1

    def loop(name, rate_hz, call):
        for number in range(round(seconds * rate_hz)):
            time.sleep(max((due := start + number / rate_hz) - time.perf_counter(), 0))
            before = time.perf_counter()
            call(number)
            took[name].append(time.perf_counter() - before)
            late[name].append(before - due)

    threads = [threading.Thread(target=loop, args=(name, *own)) for name, own in calls.items()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return took, late


def load_of(image, log, step):
    pictures, joints = scenes(), np.linspace(0, 1, 14)
    cameras = {
        f"camera {n}": (CAMERA_HZ, lambda frame, n=n: image(f"c{n}", pictures[frame % 8], time_ns=time.monotonic_ns()))
        for n in range(CAMERAS)
    }
    state = STATE_HZ, lambda n: log("observation.state", joints + n, time_ns=time.monotonic_ns())
    return {**cameras, "state": state, "action": (ACTION_HZ, lambda n: step(joints + n, proposed=joints))}


def episode_in(folder):
    [dataset] = open_datasets(open_folder(str(folder)))
    return dataset.episodes[-1].load()


def milliseconds(series, prefix=""):
    values = np.concatenate([own for name, own in series.items() if name.startswith(prefix)]) * 1000
    return {key: round(float(np.quantile(values, q)), 3) for key, q in (("median", 0.5), ("p99", 0.99), ("max", 1))}


def lost_to_a_kill(folder, after_s):
    """From the end of the stream that ends first, to the kill."""
    with subprocess.Popen([sys.executable, __file__, "--victim", folder], stdout=subprocess.PIPE) as victim:
        victim.stdout.readline()
        time.sleep(after_s)
        killed_ns = time.time_ns()
        victim.kill()
    episode = episode_in(folder)
    assert episode.manifest.attributes["ended_by"] == "cut"
    return (killed_ns - episode.manifest.start_ns - min(int(s.times_ns[-1]) for s in episode.streams.values())) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--work", type=Path, default=WORK / "recorder")
    parser.add_argument("--victim", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    folder = Path(options.victim or options.work / "steady")
    shutil.rmtree(folder, ignore_errors=True)
    with Recorder(folder, policy="benchmark") as recorder:
        calls = load_of(recorder.image, recorder.log, recorder.step)
        recorder.start()
        if options.victim:
            print(flush=True)
        processor_s = time.process_time()
        took, late = drive(calls, options.seconds)
        recorder.end("success")
    cores = (time.process_time() - processor_s) / options.seconds
    episode = episode_in(folder)
    kept = sum(len(episode.streams[name]) for name in ("action", "observation.state")) + sum(map(len, episode.cameras))
    missing, size = sum(map(len, took.values())) - kept, recorder.files[0].stat().st_size
    copy = lambda name, values, **_: values.tobytes()  # noqa: E731
    floor, floor_late = drive(load_of(copy, copy, lambda values, **_: values.tobytes()), min(options.seconds, 20))
    chance = random.Random(SEED)
    losses = [lost_to_a_kill(options.work / "killed", chance.uniform(2, 3)) for _ in range(options.kills)]
    for name in ("steady", "killed"):
        shutil.rmtree(options.work / name, ignore_errors=True)

    kinds = {"all calls": "", "`image`": "camera", "`log`": "state", "`step`": "action"}
    figures = {title: (milliseconds(took, prefix), milliseconds(floor, prefix)) for title, prefix in kinds.items()}
    figures["lateness of the 200 Hz loop"] = milliseconds(late, "state"), milliseconds(floor_late, "state")
    header = ["Milliseconds", "Median", "99th percentile", "Longest", "99th percentile of only copying"]
    print_table(header, [[title, *own.values(), other["p99"]] for title, (own, other) in figures.items()])
    headline = {
        "call_p99_ms": figures["all calls"][0]["p99"],
        "dropped": sum(recorder.dropped.values()),
        "missing_when_read_back": missing,
        "most_lost_to_a_kill_s": round(max(losses), 2) if losses else None,
        "cores_used": round(cores, 2),
        "mb_per_s": round(size / 1e6 / options.seconds, 1),
    }
    print_table(list(headline), [list(headline.values())])
    save("recorder", headline, [SEED], seconds=options.seconds, samples=kept, milliseconds=figures, lost_s=losses)


if __name__ == "__main__":
    main()

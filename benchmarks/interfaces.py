"""Each everyday job through the command line, Python and the review app, on small and large real video, beside floors.

A command pays for its imports every time. Python is this process, after it has done every job once on the demo's data.
"""

import shutil
import sys
from functools import partial

import httpx
from common import REGRASP, WORK, afresh, kept_in, measured, print_table, real_dataset, save, timer
from floors import FLOOR
from review import app
from scale_data import SEED, real_repeated

import regrasp
from regrasp.sim.arm_dataset import record, write_dataset

HOME = WORK / "interfaces"
OUT, STORE = HOME / "out", HOME / "store"
WHERE = "duration_s > 5 AND verdict = 'pass'"
SOURCES = {
    "G1": lambda: real_dataset("g1_bottle_v21"),
    "G1, ten times": lambda: real_repeated(HOME / "repeated", 310_000_000),
    "CR5": lambda: real_dataset("cr5_banana_v21"),
}


def jobs(source):
    """By name, in an order in which they can run: the floor, the command's words, and the same call in Python."""
    store, to = ("--store", STORE), ("--to", "lerobot-v3")
    own = {"store": STORE}
    return {
        "ingest": (
            "copy",
            ["ingest", source, "--license", "MIT", *store],
            partial(regrasp.ingest, source, license="MIT", **own),
        ),
        "check": ("decode", ["check", *store], partial(regrasp.check, STORE)),
        "check again": ("start", ["check", *store], partial(regrasp.check, STORE)),
        "ls": ("start", ["ls", "--where", WHERE, *store], partial(regrasp.list_episodes, WHERE, **own)),
        "annotate": ("start", ["annotate", *store], partial(regrasp.annotate, **own)),
        "audit": ("start", ["audit", STORE], partial(regrasp.audit, STORE)),
        "split create": (
            "start",
            ["split", "create", "s", "--random", *store],
            partial(regrasp.create_split, "s", random=True, **own),
        ),
        "release create": (
            "start",
            ["release", "create", "v1", "--split", "s", "--waive-review", "timing", *store],
            partial(regrasp.create_release, "v1", split="s", waive_review="timing", **own),
        ),
        "export": ("copy", ["export", "v1", OUT, *to, *store], partial(regrasp.export, "v1", OUT, to=to[1], **own)),
        "verify --full": ("copy", ["verify", "--full", *store], partial(regrasp.verify_store, STORE, full=True)),
        "convert": ("decode", ["convert", source, OUT, *to], partial(regrasp.convert, source, OUT, to=to[1])),
    }


def seconds(work):
    shutil.rmtree(OUT, ignore_errors=True)
    with timer() as timing:
        work()
    return round(timing.seconds, 2)


def in_python(source):
    shutil.rmtree(STORE, ignore_errors=True)
    found = {name: seconds(call) for name, (*_, call) in jobs(source).items()}
    opened = partial(regrasp.load_dataset, release="v1", store=STORE)
    return found | {"load_dataset, to its first item": seconds(lambda: opened()[0])}


def first_video():
    with app(STORE) as (address, _), httpx.Client(base_url=f"{address}api/", trust_env=False, timeout=60) as client:
        episode = client.get("episodes").json()["episodes"][0]["id"]
        client.get(f"episodes/{episode}/cameras/0.mp4").raise_for_status()


def time_all(source):
    floors = {
        "decode": measured([*FLOOR, "decode", source]),
        "copy": afresh(OUT, *FLOOR, "copy", source, OUT),
        "start": measured([sys.executable, "-c", "import duckdb, numpy, pyarrow.parquet, typer"]),
    }
    shutil.rmtree(STORE, ignore_errors=True)
    commands = {name: afresh(OUT, *REGRASP, *words) for name, (_, words, _) in jobs(source).items()}
    return {
        "frames": regrasp.query("SELECT sum(frames)::BIGINT FROM episodes", store=STORE)[0][0].as_py(),
        "floors": floors,
        "commands": commands,
        "review_s": seconds(first_video),
        "python_s": in_python(source),
    }


def main():
    if not (drawn := HOME / "drawn").exists():
        write_dataset(drawn, (record(number, seconds=3) for number in range(6)))
    in_python(drawn)
    found = {name: kept_in(HOME, name, lambda source=source: time_all(source())) for name, source in SOURCES.items()}
    rows = [
        [job, floor, *(f"{own['commands'][job]['seconds']}; {own['python_s'][job]}" for own in found.values())]
        for job, (floor, *_) in jobs(drawn).items()
    ]
    floors = [
        [floor, "", *(own["floors"][floor]["seconds"] for own in found.values())] for floor in found["G1"]["floors"]
    ]
    print_table(["Seconds: command; Python", "Floor", *found], rows + floors)
    large = found["G1, ten times"]
    hours = large["frames"] / 30 / 3600
    headline = {
        "check_vs_decoding": round(large["commands"]["check"]["seconds"] / large["floors"]["decode"]["seconds"], 2),
        **{
            f"{job}_core_s_per_hour": round(large["commands"][job]["processor_s"] / hours)
            for job in ("ingest", "check", "export")
        },
    }
    print(headline)
    save("interfaces", headline, [SEED], **found)


if __name__ == "__main__":
    main()

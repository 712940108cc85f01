"""Whether the engine's data makes policies better, in MetaWorld.

    python benchmarks/loop.py [PART ...] [--preset paper] [--workers N]

Each finished run is kept under .bench/loop, so it resumes; delete that after changing how policies learn. The results
file gains the experiments that are whole, and keeps its others.
"""

import argparse
import json
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # One run for each core, before NumPy loads.

import loop_gate
import loop_online
import loop_pixels
import loop_play
import loop_recap
import loop_unsteady
from common import earlier_results, kept_in, print_table, save, timer
from loop_common import PROTOCOLS

_PRETRAINING = [loop_online.gathering, loop_online.pretraining]
_ONLINE_ARMS = ["no_practice", *loop_online.ARMS]
PARTS = {
    "recap": [loop_recap.jobs],
    "unsteady": [loop_unsteady.jobs],
    "play": [loop_play.jobs],
    "gate": [loop_gate.jobs],
    "pixels": [loop_pixels.jobs],
    "pilot": [*_PRETRAINING, loop_online.pilots],
    **{arm: [*_PRETRAINING, partial(loop_online.jobs, arm=arm)] for arm in (*_ONLINE_ARMS, loop_online.CONTROL)},
}
EXPERIMENTS = {
    "online": (loop_online.summary, ["pilot", *_ONLINE_ARMS]),
    "online_control": (loop_online.control_summary, ["bonus_only", loop_online.CONTROL, "detector"]),
    "recap": (loop_recap.summary, ["recap"]),
    "unsteady": (loop_unsteady.summary, ["unsteady"]),
    "play": (loop_play.summary, ["play"]),
    "gate": (loop_gate.summary, ["gate"]),
    "pixels": (loop_pixels.summary, ["pixels"]),
}
TARGETS = {
    "online_gain": 0.25,
    "detector_share": 0.8,
    "recap_gain": 0.25,
    "recap_vs_demos": 0.05,
    "takeover_drop": 0.5,
    "play_gain": 0.1,
    "gate_gain": 0.1,
}


def timed(job):
    with timer() as timing:
        result = job()
    return result | {"processor_s": round(timing.processor_s, 1)}


def advance(protocol, parts, workers):
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        for stage in (stage for part in parts for stage in PARTS[part]):
            runs = [
                pool.submit(kept_in, protocol.home, name, partial(timed, job)) for name, job in stage(protocol).items()
            ]
            try:
                for run in runs:
                    run.result()
            finally:
                for run in runs:
                    run.cancel()


def whole_experiments(protocol):
    for name, (summary, parts) in EXPERIMENTS.items():
        paths = {
            job: protocol.home / "results" / f"{job}.json"
            for part in parts
            for stage in PARTS[part]
            for job in stage(protocol)
        }
        if all(path.exists() for path in paths.values()):
            results = {job: json.loads(path.read_text()) for job, path in paths.items()}
            seconds = sum(one.pop("processor_s") for one in results.values())
            details, figures = summary(protocol, results)
            yield name, {"figures": figures, **details, "core_minutes": round(seconds / 60)}


def cell(found):
    return "{:.2f} ({:.2f} to {:.2f})".format(found["value"], *found["interval"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--preset", choices=PROTOCOLS, default="cpu")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    asked = parser.parse_args()
    if unknown := set(asked.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    protocol, name = PROTOCOLS[asked.preset], "loop" if asked.preset == "cpu" else f"loop-{asked.preset}"
    os.environ["REGRASP_CACHE"] = str(protocol.home / "cache")
    advance(protocol, asked.parts or PARTS, asked.workers)
    found = earlier_results(name) | dict(whole_experiments(protocol))
    found = {key: found[key] for key in EXPERIMENTS if key in found}
    for key, own in found.items():
        rows = [
            [arm, cell(one), *(f"{sum(runs) / len(runs):.2f}" for runs in one["tasks"].values())]
            for arm, one in own["arms"].items()
        ]
        print_table([key, "success", *next(iter(own["arms"].values()))["tasks"]], rows)
    figures = {key: one for own in found.values() for key, one in own["figures"].items()}
    print_table(["", "figure", "target"], [[key, cell(one), TARGETS.get(key, "")] for key, one in figures.items()])
    headline = {key: figures[key]["value"] for key in TARGETS if key in figures}
    save(name, headline, list(protocol.seeds), protocol=vars(protocol), **found)


if __name__ == "__main__":
    main()

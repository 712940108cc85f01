"""Peak memory of `convert` with the gate, for a dataset and for one with ten times the episodes."""

import shutil
from dataclasses import replace

import numpy as np
from common import REGRASP, WORK, measured, print_table, save

from regrasp.sim.arm_dataset import record, write_dataset

SEED = 0
CASES = {"video": ({}, (320, 240)), "images": ({"as_images": True}, (160, 120))}
EPISODES = (20, 200)


def recordings(count, size, is_noisy):
    """Sensor noise makes each episode its own, and images as hard to compress as real ones."""
    random = np.random.default_rng(SEED)
    drawn = [record(seed, size=size) for seed in range(10)]
    for number in range(count):
        base = drawn[number % len(drawn)]
        signals = {name: v + random.normal(0, 1e-4, v.shape).astype(np.float32) for name, v in base.signals.items()}
        cameras = {
            name: v // 2
            + random.integers(0, 24 if is_noisy else 4, v.shape if is_noisy else v.shape[1:], np.uint8)
            + 40
            for name, v in base.cameras.items()
        }
        yield replace(base, signals=signals, cameras=cameras)


def main():
    results = {}
    for case, (options, size) in CASES.items():
        for count in EPISODES:
            source, copy = WORK / "memory" / f"{case}-{count}", WORK / "memory" / "copy"
            if not (source / "meta/info.json").exists():
                write_dataset(source, recordings(count, size, case == "images"), **options)
            shutil.rmtree(copy, ignore_errors=True)
            command = [
                *REGRASP,
                "convert",
                source,
                copy,
                "--to",
                "lerobot-v3",
                "--keep",
                "pass,review,reject",
                "--workers",
                "2",
            ]
            source_mb = round(sum(path.stat().st_size for path in source.rglob("*") if path.is_file()) / 2**20)
            results.setdefault(case, []).append(
                {"episodes": count, "source_mb": source_mb, "peak_mb": measured(command)["peak_mb"]}
            )
    print_table(
        ["Dataset", "Episodes", "Size, MB", "Peak, MB"],
        [[case, *run.values()] for case, runs in results.items() for run in runs],
    )
    headline = {
        "peak_mb": max(run["peak_mb"] for runs in results.values() for run in runs),
        "growth_for_ten_times": round(max(large["peak_mb"] / small["peak_mb"] for small, large in results.values()), 2),
    }
    print(headline)
    save("memory", headline, [SEED], runs=results)


if __name__ == "__main__":
    main()

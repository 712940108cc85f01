"""Samples a second from the training loader and from LeRobot's, in one environment and on the same video."""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

BATCH, WORKERS, WINDOW, SIZE, SEED = 32, 2, 50, 224, 0
RUNS, WARM_BATCHES, SECONDS = 3, 4, 2.5
PLAIN = ("lerobot torchcodec", "lerobot pyav", "regrasp", "regrasp in a DataLoader")
PREPARED = ("lerobot torchcodec, resized", "regrasp prepared", "regrasp prepared, in a DataLoader")


def open_dataset(setting, folder):
    options = {"delta_timestamps": {"action": [n / 30 for n in range(WINDOW)]}, "return_uint8": True}
    if setting.startswith("regrasp"):
        import regrasp

        prepared = {"prepared": True, "size": (SIZE, SIZE)} if "prepared" in setting else {}
        return regrasp.load_dataset(folder, workers=WORKERS, **prepared, **options)
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from torchvision.transforms.v2 import Resize

    resize = Resize((SIZE, SIZE)) if "resized" in setting else None
    backend = "torchcodec" if "torchcodec" in setting else "pyav"
    return LeRobotDataset("local/copy", root=folder, video_backend=backend, image_transforms=resize, **options)


def samples_per_second(setting, dataset):
    import torch

    order = torch.utils.data.RandomSampler(dataset, num_samples=10**6, generator=torch.Generator().manual_seed(SEED))
    if setting in ("regrasp", "regrasp prepared"):
        batches = dataset.batches(BATCH, sampler=order, workers=WORKERS)
    else:
        batches = torch.utils.data.DataLoader(dataset, BATCH, sampler=order, num_workers=WORKERS)
    for count, _ in enumerate(batches, 1):
        if count == WARM_BATCHES:
            start = time.perf_counter()
        elif count > WARM_BATCHES and count % WORKERS == 0 and (seconds := time.perf_counter() - start) > SECONDS:
            return (count - WARM_BATCHES) * BATCH / seconds
    raise AssertionError("the sampler ran out")


def measure(folder, settings):
    """Run by the Python that has both. The settings take turns."""
    import regrasp.loader.dataset  # noqa: F401 (so that no import is timed)

    datasets, opening_s = {}, {}
    for setting in settings:
        start = time.perf_counter()
        datasets[setting] = open_dataset(setting, folder)
        opening_s[setting] = time.perf_counter() - start
    runs = [{setting: samples_per_second(setting, own) for setting, own in datasets.items()} for _ in range(RUNS)]
    rates = {setting: round(statistics.median(run[setting] for run in runs)) for setting in settings}
    print(
        json.dumps({"rates": rates, "build_s": opening_s.get("regrasp prepared"), "frames": len(datasets["regrasp"])})
    )


def compare_loaders():
    from common import PROJECT, WORK, lerobot_python, real_dataset

    import regrasp

    python, cache = lerobot_python(), WORK / "loader/cache"
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(WORK / "loader/hub"), "PYTHONPATH": str(PROJECT / "src")}
    env = {**os.environ, **env, "REGRASP_CACHE": str(cache)}

    def on_video(codec, settings):
        if not (copy := WORK / f"loader/{codec or 'av1'}").exists():  # lerobot reads only v3.0.
            regrasp.convert(real_dataset("g1_bottle_v21"), copy, to="lerobot-v3", codec=codec)
        return json.loads(subprocess.check_output([python, __file__, copy, *settings], env=env).splitlines()[-1])

    shutil.rmtree(cache, ignore_errors=True)
    found, on_h264 = on_video(None, [*PLAIN, *PREPARED]), on_video("h264", PLAIN)["rates"]
    rates = found["rates"]
    saved_s = found["frames"] * (1 / rates["regrasp"] - 1 / rates["regrasp prepared"])
    ratios = (own["regrasp in a DataLoader"] / own["lerobot torchcodec"] for own in (rates, on_h264))
    headline = {
        "loader_vs_lerobot": round(min(ratios), 2),
        "prepared_vs_lerobot": round(
            rates["regrasp prepared, in a DataLoader"] / rates["lerobot torchcodec, resized"], 1
        ),
    }
    prepared = {
        "build_s": round(found["build_s"], 1),
        "size_mb": round(sum(path.stat().st_size for path in cache.rglob("frames-*")) / 1e6),
        "paid_for_in_epoch": math.ceil(found["build_s"] / saved_s),
    }
    return {
        **headline,
        "samples_per_second": {"av1": rates, "h264": on_h264},
        "frames": found["frames"],
        "prepared": prepared,
    }


if __name__ == "__main__":
    measure(Path(sys.argv[1]), sys.argv[2:])

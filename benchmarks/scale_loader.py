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
RUNS, WARM_BATCHES, SECONDS = 5, 4, 2.5
SETTINGS = (
    *("lerobot torchcodec", "lerobot pyav", "regrasp", "regrasp in a DataLoader"),
    *("lerobot torchcodec, resized", "regrasp prepared", "regrasp prepared, in a DataLoader"),
)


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


def measure(folder):
    """Run by the Python that has both. The settings take turns."""
    import regrasp.loader.dataset  # noqa: F401 (so that no import is timed)

    datasets, opening_s = {}, {}
    for setting in SETTINGS:
        start = time.perf_counter()
        datasets[setting] = open_dataset(setting, folder)
        opening_s[setting] = time.perf_counter() - start
    runs = [{setting: samples_per_second(setting, own) for setting, own in datasets.items()} for _ in range(RUNS)]
    rates = {setting: round(statistics.median(run[setting] for run in runs)) for setting in SETTINGS}
    print(json.dumps({"rates": rates, "build_s": opening_s["regrasp prepared"], "frames": len(datasets["regrasp"])}))


def compare_loaders():
    from common import PROJECT, WORK, lerobot_python, real_dataset

    import regrasp

    python, copy, cache = lerobot_python(), WORK / "loader/v30", WORK / "loader/cache"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", PROJECT], check=True)
    if not copy.exists():  # lerobot 0.6.1 reads only v3.0. The video's packets are copied.
        regrasp.convert(real_dataset("g1_bottle_v21"), copy, to="lerobot-v3")
    shutil.rmtree(cache, ignore_errors=True)
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(WORK / "loader/hub"), "REGRASP_CACHE": str(cache)}
    found = json.loads(subprocess.check_output([python, __file__, copy], env=env).splitlines()[-1])
    rates = found["rates"]
    saved_s = found["frames"] * (1 / rates["regrasp"] - 1 / rates["regrasp prepared"])
    headline = {
        "loader_vs_lerobot": round(rates["regrasp"] / max(rates["lerobot torchcodec"], rates["lerobot pyav"]), 2),
        "prepared_vs_lerobot": round(rates["regrasp prepared"] / rates["lerobot torchcodec, resized"], 1),
    }
    prepared = {
        "build_s": round(found["build_s"], 1),
        "size_mb": round(sum(path.stat().st_size for path in cache.rglob("frames-*")) / 1e6),
        "paid_for_in_epoch": math.ceil(found["build_s"] / saved_s),
    }
    return {**headline, "samples_per_second": rates, "frames": found["frames"], "prepared": prepared}


if __name__ == "__main__":
    measure(Path(sys.argv[1]))

"""How the store's commands scale: each as a whole process, in a small store, a large one, and one with a long history.

The episodes are generated, short and without video, so the figures show the store's own cost. The stores are kept
in the work folder, and a run that was interrupted continues from them.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from common import REGRASP, WORK, print_table, save

from regrasp.store.annotations import Label, Provenance
from regrasp.store.episodes import current_ids
from regrasp.store.labelling import add_labels
from regrasp.store.store import Store

SEED = 3
FRAMES, JOINTS, RATE_HZ = 30, 6, 15
EPISODES_PER_SOURCE = 10_000
REPEATS = 5
QUESTION = (
    "outcome = 'failure' AND failure_mode = 'missed_grasp' AND lighting = 'low' "
    "AND id IN (SELECT episode FROM objects WHERE transparent)"
)


def write_source(folder: Path, episodes: int, seed: int) -> list[str]:
    """A LeRobot v3.0 dataset and its sheet. Returns the arguments that ingest them."""
    random, rows = np.random.default_rng([SEED, seed]), episodes * FRAMES
    frame = np.tile(np.arange(FRAMES), episodes)
    columns = {"episode_index": np.repeat(np.arange(episodes), FRAMES), "frame_index": frame}
    columns |= {"timestamp": (frame / RATE_HZ).astype("f4"), "task_index": np.zeros(rows, int)}
    features = {name: {"dtype": "float32", "shape": [JOINTS]} for name in ("observation.state", "action")}
    for name in features:
        columns[name] = pa.FixedSizeListArray.from_arrays(random.normal(size=rows * JOINTS).astype("f4"), JOINTS)
    for part in ("data/chunk-000", "meta"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / "data/chunk-000/file-000.parquet")
    pq.write_table(pa.table({"task_index": [0], "task": ["Pick it up"]}), folder / "meta/tasks.parquet")
    info = {"codebase_version": "v3.0", "fps": RATE_HZ, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info), "utf-8")
    lines = ["episode,operator,lighting,objects,outcome,failure_mode"]
    for number, (operator, light, thing, result) in enumerate(random.integers(0, [20, 3, 200, 10], (episodes, 4))):
        outcome = ("failure,missed_grasp", "failure,drop", "success,")[min(result, 2)]
        lines.append(f"{number},op{operator},{('low', 'normal', 'bright')[light]},thing_{thing},{outcome}")
    sheet, objects = folder.with_suffix(".csv"), folder.with_name("objects.csv")
    sheet.write_text("\n".join(lines), "utf-8")
    objects.write_text("object,transparent\n" + "".join(f"thing_{n},{n % 5 == 0}\n" for n in range(200)), "utf-8")
    return ["ingest", str(folder), "--sheet", str(sheet), "--objects", str(objects), "--set", "calibration=c1"]


def measure(store: Path, *arguments: str) -> tuple[float, float]:
    """Seconds, and the peak memory of the main process in MB, sampled."""
    command, started, peak = [*REGRASP, *arguments, "--store", str(store)], time.monotonic(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}")
    return time.monotonic() - started, peak / 1e6


def fill(store: Path, episodes: int) -> None:
    held = len(current_ids(Store.open(store, create=True).snapshot()))
    for part in range(held // EPISODES_PER_SOURCE, -(-episodes // EPISODES_PER_SOURCE) if held < episodes else 0):
        count = min(EPISODES_PER_SOURCE, episodes)
        seconds, _ = measure(store, *write_source(store.with_name(f"{store.name}-{part}"), count, part))
        print(f"{store.name}: ingested {count:,} episodes in {seconds:.1f} s", file=sys.stderr)


def lengthen(store: Path, commits: int) -> None:
    """One label to a commit."""
    opened = Store.open(store)
    ids = current_ids(opened.snapshot())
    for number in range(opened.snapshot().commit, commits):
        labels = [Label(ids[number * 7919 % len(ids)], {"score": number})]
        opened.commit("label", lambda change, labels=labels: add_labels(change, labels, Provenance("bench", "rule")))


def time_commands(stores: dict[str, Path], work: Path) -> dict[str, dict[str, dict[str, float]]]:
    """The stores take turns, so that whatever else the machine does weighs on them alike."""
    runs: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for _ in range(REPEATS):
        for name, store in stores.items():
            snapshot = Store.open(store).snapshot()
            episode, stamp = current_ids(snapshot)[500], 1000 + snapshot.commit
            commands = {
                "ingest ten": write_source(work / f"ten-{name}-{stamp}", 10, stamp),
                "label one": ["label", "add", f"score={stamp}", "-e", episode],
                "ls --where": ["ls", "--where", QUESTION, "--json"],
                "show": ["show", episode],
                "log": ["log"],
                "verify": ["verify"],
            }
            for command, arguments in commands.items():
                runs.setdefault(command, {}).setdefault(name, []).append(measure(store, *arguments))
    return {
        command: {
            name: {"seconds": round(statistics.median(s for s, _ in got), 2), "peak_mb": round(max(m for _, m in got))}
            for name, got in by_store.items()
        }
        for command, by_store in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--commits", type=int, default=10_000)
    parser.add_argument("--work", type=Path, default=WORK / "store")
    options = parser.parse_args()
    stores = {name: options.work / name for name in ("small", "large", "long")}
    fill(stores["small"], 1000)
    fill(stores["large"], options.episodes)
    if not stores["long"].exists():
        shutil.copytree(stores["large"], options.work / "copying", dirs_exist_ok=True).rename(stores["long"])
    lengthen(stores["long"], options.commits)
    figures = time_commands(stores, options.work)
    snapshots = {name: Store.open(store).snapshot() for name, store in stores.items()}

    def ratio(command: str) -> float:
        return round(figures[command]["long"]["seconds"] / figures[command]["small"]["seconds"], 2)

    headline = {
        "ingest_ten_long_vs_small": ratio("ingest ten"),
        "label_one_long_vs_small": ratio("label one"),
        "query_long_s": figures["ls --where"]["long"]["seconds"],
    }
    sizes = {name: {"episodes": len(current_ids(s)), "commits": s.commit} for name, s in snapshots.items()}
    print_table(
        ["Command", *(f"{size['episodes']:,} episodes, {size['commits']:,} commits" for size in sizes.values())],
        [
            [command, *(f"{got['seconds']:.2f} s, {got['peak_mb']} MB" for got in by_store.values())]
            for command, by_store in figures.items()
        ],
    )
    print(headline)
    save("store", headline, [SEED], stores=sizes, commands=figures, repeats=REPEATS)


if __name__ == "__main__":
    main()

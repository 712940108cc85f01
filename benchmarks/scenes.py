"""Inferred scenes against planted ones, and how many are inferred in the real recordings.

Each trial moves recordings of the simulated arm into rooms, in shuffled order, with the brightness changed by up to
30% and the camera nudged by up to 3% of the picture's width. The score is the adjusted Rand index: 1 is perfect.
"""

import sys
import tempfile
from collections import Counter
from math import comb
from pathlib import Path

import numpy as np
from common import DATA, print_table, save
from scene_rooms import in_room

import regrasp
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.workflows.infer import infer_context

SEEDS = [11, 12, 13]
ROOMS, EPISODES_EACH = 8, 5
CASES = {
    "table and wall differ": (["front", "wrist"], True, True),
    "only the table differs": (["front", "wrist"], True, False),
    "only the wall differs": (["front", "wrist"], False, True),
    "only a wrist camera": (["wrist"], True, True),
}
REAL = ["lerobot/g1_bottle_v30", "lerobot/g1_bottle_v21", "lerobot/cr5_banana_v21", "rlds/rlds-octo-bridge"]


def inferred(*sources: Path) -> list[dict]:
    with tempfile.TemporaryDirectory() as store:
        regrasp.ingest(*sources, store=store, link=True, workers=1)
        infer_context(store=store, workers=1)
        return regrasp.list_episodes(store=store)


def rand_index(planted: list, found: list) -> float:
    both, one, other = (
        sum(comb(n, 2) for n in Counter(x).values()) for x in (zip(planted, found, strict=True), planted, found)
    )
    chance = one * other / comb(len(planted), 2)
    return (both - chance) / ((one + other) / 2 - chance)


def trial(seed: int, cameras: list[str], tables_differ: bool, walls_differ: bool) -> tuple[float, int]:
    random = np.random.default_rng(seed)
    rooms = random.permutation(np.repeat(np.arange(ROOMS), EPISODES_EACH)).tolist()
    recordings = (
        in_room(
            record(seed * 1000 + number, seconds=3, rate_hz=5, cameras=cameras),
            seed * 100 + room * tables_differ,
            seed * 100 + room * walls_differ,
            light=random.uniform(0.7, 1.3),
            nudge=int(random.integers(-3, 4)),
        )
        for number, room in enumerate(rooms)
    )
    with tempfile.TemporaryDirectory() as folder:
        found = [row["inferred_scene"] for row in inferred(write_dataset(Path(folder), recordings))]
    return round(rand_index(rooms, found), 2), len(set(found))


def main() -> None:
    planted = {name: [trial(seed, *case) for seed in SEEDS] for name, case in CASES.items()}
    print_table(["case", f"index and scenes found, of {ROOMS}"], planted.items())
    if not DATA.is_dir():
        print(f"{DATA}: not found, so the real recordings are left out. Set REGRASP_TEST_DATA.", file=sys.stderr)
    rows = inferred(*(DATA / name for name in REAL)) if DATA.is_dir() else []
    real = {
        name: {key: len({row[f"inferred_{key}"] for row in own}) for key in ("scene", "session")}
        | {"episodes": len(own)}
        for name in REAL
        if (own := [row for row in rows if Path(row["source_path"]).name == Path(name).name])
    }
    print_table(["recordings", "scenes", "sessions", "episodes"], [[name, *row.values()] for name, row in real.items()])
    headline = {name: round(float(np.mean([index for index, _ in trials])), 2) for name, trials in planted.items()}
    save("scenes", headline, SEEDS, planted=planted, real=real)


if __name__ == "__main__":
    main()

"""Generated collection programmes: the episodes' signals and context, with no video, for trying the audit.

`narrow` is 98% repeats on two tables. `balanced` follows the default plan over many scenes.
"""

import csv
import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.sim.arm import CHANNELS

TASKS = ("Put the cup on the shelf", "Stack the bowls")
RARE_TASKS = ("Open the drawer", "Wipe the spill", "Hang the towel", "Plug in the cable")
RATE_HZ = 2
SESSION_EPISODES = 25
_LIGHTING, _CLUTTER, _HEIGHTS = ("normal", "low", "bright"), ("none", "some", "heavy"), (0.72, 0.8, 0.9)
_OPERATORS, _RIGS, _OBJECTS = 12, 4, 10
_START, _DAYS = datetime(2026, 1, 5, 8, tzinfo=UTC), 175


class PlannedEpisode(TypedDict):
    """Its other keys are its context. `force` scales its efforts."""

    seconds: float
    regime: str
    force: NotRequired[float]


@dataclass(frozen=True)
class Shape:
    """The share of the sessions that are in a new scene, recoveries or rare tasks, and on a second robot."""

    home_scenes: int
    new_scene: float
    tail: float
    other_robot: float


SHAPES = {"narrow": Shape(2, 0.0, 0.02, 0.0), "balanced": Shape(6, 0.35, 0.20, 0.05)}


def plan_programme(shape: Shape, episodes: int, seed: int) -> list[PlannedEpisode]:
    """Each episode's context and its `seconds`, in the order of recording, over six months."""
    random, sessions = np.random.default_rng(seed), -(-episodes // SESSION_EPISODES)
    shares = np.array([shape.new_scene, shape.tail, shape.other_robot])
    shares, done, rows = np.append(shares, 1 - shares.sum()), np.zeros(4), list[PlannedEpisode]()
    places = [0, 1]
    for session in range(sessions):
        kind = int(np.argmax(shares * (session + 1) - done))  # Whatever is furthest behind.
        done[kind] += 1
        home = int(random.integers(min(shape.home_scenes, max(sessions // 40, 2))))
        places += [shape.home_scenes + session] * (kind == 0)
        place = (places[-1], random.choice(places).item(), random.choice(places).item(), home)[kind]
        day, rig = session * _DAYS // sessions, session % _RIGS
        moment = _START + timedelta(days=day, hours=session % -(-sessions // _DAYS) // _RIGS * 1.5)
        is_rare = kind == 1 and done[kind] % 4 == 0
        shared = {
            "task": random.choice(RARE_TASKS if is_rare else TASKS).item(),
            "regime": "intervention" if kind == 1 and not is_rare else "teleop",
            "embodiment": "other_arm" if kind == 2 else "demo_arm",
            "simulated": False,
            "scene": f"table_{place + 1}",
            "lighting": _LIGHTING[int(random.integers(3)) if kind == 0 else 0],
            "background": f"wall_{place % 40 + 1}",
            "table_height_m": _HEIGHTS[place % 3 if kind == 0 else 0],
            "clutter": _CLUTTER[int(random.integers(3)) if kind == 0 else 0],
            "operator": f"op_{random.integers(_OPERATORS) + 1:02d}",
            "rig": f"rig_{rig + 1}",
            "session": f"s{session + 1:05d}",
            "calibration": f"{_START + timedelta(days=day - day % 14):%Y-%m-%d}",
        }
        for _ in range(min(SESSION_EPISODES, episodes - len(rows))):
            seconds, has_failed = round(random.uniform(10, 14) * RATE_HZ) / RATE_HZ, random.random() < 0.05
            own = {
                "objects": f"thing_{place * 3 + random.integers(_OBJECTS):03d}",
                "outcome": "failure" if has_failed else "success",
                "failure_mode": random.choice(["missed_grasp", "missed_grasp", "drop"]).item() if has_failed else None,
                "started_at": moment.isoformat(),
            }
            rows.append(cast(PlannedEpisode, {**shared, **own, "seconds": seconds}))
            moment += timedelta(seconds=seconds + int(random.integers(8, 16)))
    return rows


def write_programme(folder: Path, rows: list[PlannedEpisode], seed: int) -> tuple[Path, Path]:
    """A LeRobot dataset and its sheet, for `ingest`. Play roams further."""
    random = np.random.default_rng(seed)
    lengths = np.array([round(row["seconds"] * RATE_HZ) for row in rows])
    episode = np.repeat(np.arange(len(rows)), lengths)
    frame = np.arange(len(episode)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    progress = (frame / (lengths[episode] - 1))[:, None]
    roaming = np.array([0.6 if row["regime"] == "play" else 0.1 for row in rows])[:, None]
    shape = len(rows), len(CHANNELS)
    start, reach = random.normal(0, 0.05, shape), random.normal(0.7, roaming, shape)
    state = start[episode] + reach[episode] * np.sin(np.pi * progress * (1 + np.arange(shape[1]) % 2))
    force = np.array([row.get("force", 1.0) for row in rows])[episode, None] * np.abs(state - start[episode])
    columns = {"episode_index": episode, "frame_index": frame, "timestamp": (frame / RATE_HZ).astype("f4")}
    columns["task_index"] = np.zeros_like(episode)
    signals = {"observation.state": state, "observation.effort": force, "action": state + 0.01}
    for name, values in signals.items():
        columns[name] = pa.FixedSizeListArray.from_arrays(values.astype("f4").ravel(), shape[1])
    for part in ("data/chunk-000", "meta"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / "data/chunk-000/file-000.parquet", row_group_size=20_000)
    pq.write_table(pa.table({"task_index": [0], "task": [TASKS[0]]}), folder / "meta/tasks.parquet")
    features = {name: {"dtype": "float32", "shape": [shape[1]], "names": CHANNELS} for name in signals}
    info = {"codebase_version": "v3.0", "fps": RATE_HZ, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info), "utf-8")
    keys = [key for key in {key: 0 for row in rows for key in row} if key not in ("seconds", "force")]
    with folder.with_suffix(".csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([["episode", *keys], *([n, *map(row.get, keys)] for n, row in enumerate(rows))])
    return folder, folder.with_suffix(".csv")

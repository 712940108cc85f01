"""What the commands answer about a small sample: the keys of their JSON, and the columns of the views."""

import json
import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from manual.running import new_user, regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.store.views import VIEWS

_COMMANDS = (
    "check sample",
    "convert sample copy --to lerobot-v3 --drop 1",
    "ingest sample --license MIT --set objects=mug",
    "label add verdict=pass outcome=success --where true",
    "ls",
    "show 1",
    "split create main --by session",
    "split audit main",
    "release create v1",
    "export v1 v1 --to lerobot-v3",
    f"run record first --release v1 --checkpoint {'0' * 64}",
    "trace first",
    "license report",
    "interventions",
    "audit",
    "log",
    "verify",
)
_DEPTH = 3
_BY_NAME = {"evidence", "figures", "limits", "ranges", "annotations", "versions", "counts"}
"""Objects whose keys come from the data."""
_TYPES = {bool: "true or false", int: "number", float: "number", str: "text", list: "list", dict: "object"}


@dataclass(frozen=True)
class Samples:
    """`keys` are by command, and `columns` by view. Each has a name and a type."""

    keys: dict[str, dict[str, str]]
    columns: dict[str, dict[str, str]]


@cache
def samples() -> Samples:
    with new_user():
        _write_sample()
        keys = {line: _keys(json.loads(regrasp([*shlex.split(line), "--json"]))) for line in _COMMANDS}
        described = {view: json.loads(regrasp(["sql", f"DESCRIBE {view}", "--json"])) for view in VIEWS}
    columns = {view: {row["column_name"]: row["column_type"] for row in rows} for view, rows in described.items()}
    return Samples(keys, columns)


def _write_sample() -> None:
    recordings = []
    for number in range(4):
        own = record(number, seconds=2, cameras=())
        signals = {**own.signals, "intervention": np.abs(own.times_s - 1) < 0.2 * (number > 1)}
        recordings.append(replace(own, signals=signals, attributes={"session": f"day-{number}"}))
    recordings[1] = faults.spike(recordings[1], 1, math.nan)
    write_dataset(Path("sample"), recordings)


def _keys(document: object) -> dict[str, str]:
    found: dict[str, str] = {}
    for path, value in _walk(document, "", _DEPTH):
        found[path] = found.get(path) or _TYPES.get(type(value), "")
    return found


def _walk(value: object, path: str, depth: int) -> Iterator[tuple[str, object]]:
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, f"{path}[]", depth)
    elif isinstance(value, dict) and depth and not any(key.startswith("e1-") or " " in key for key in value):
        for key, item in value.items():
            yield (own := f"{path}.{key}".lstrip(".")), item
            yield from () if key in _BY_NAME else _walk(item, own, depth - 1)

"""Finding a writer by the name that `--to` gives."""

from collections.abc import Callable
from functools import partial
from typing import Any

from regrasp.exports.writers.base import Writer
from regrasp.exports.writers.lerobot import LeRobotWriter
from regrasp.exports.writers.mcap import McapWriter
from regrasp.exports.writers.rerun import RerunWriter
from regrasp.model.errors import RegraspError
from regrasp.model.plugins import load_plugins
from regrasp.model.wording import suggestion

WRITERS: dict[str, Callable[[], Writer[Any]]] = {
    "lerobot-v3": partial(LeRobotWriter, "v3.0"),
    "lerobot-v2.1": partial(LeRobotWriter, "v2.1"),
    "mcap": McapWriter,
    "rrd": RerunWriter,
}


def writer_for(name: str) -> Writer[Any]:
    """Raises `RegraspError` if there is none, or if its libraries are not installed."""
    key = name.lower().replace("lerobot-v3.0", "lerobot-v3")
    known = WRITERS if key in WRITERS else {**load_plugins("regrasp.writers"), **WRITERS}
    if key not in known:
        raise RegraspError(f"--to {name}: that format cannot be written. {suggestion(name, known)}")
    return known[key]()

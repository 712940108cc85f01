"""A training run's curves, as a page beside its weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from regrasp.reports.pages import write_page
from regrasp.reports.plots import Plot, Series, line_plot

CURVES_FILE = "curves.html"
_RECENT = 10
_OF_ATTEMPTS = {
    "success": "Success, as the environment judges it",
    "detected": "Success, as the reward model judges it",
    "reward": "Reward for an attempt",
    "gain": "Gain in the reward model's progress",
}
_NOT_PLOTTED = "step", "withheld"


def write_curves(path: Path, run: str, about: str, curve: Sequence[Mapping[str, float]]) -> None:
    keys = [key for key in dict.fromkeys((*_OF_ATTEMPTS, *curve[-1])) if key in curve[-1] and key not in _NOT_PLOTTED]
    plots = [_plot(key, curve) for key in keys]
    stop = next((point["step"] for point in curve if "withheld" in point), None)
    steps = curve[-1]["step"]
    write_page(str(path), "curves.html", str(path.parent), run=run, about=about, steps=steps, plots=plots, stop=stop)


def _plot(key: str, curve: Sequence[Mapping[str, float]]) -> Plot:
    steps, values = np.array([(point["step"], point[key]) for point in curve if key in point], float).T
    if key not in _OF_ATTEMPTS:
        return line_plot(f"Loss of the {key}, by step", [Series("", steps, values)], x_unit="")
    means = np.array([values[max(stop - _RECENT, 0) : stop].mean() for stop in range(1, len(values) + 1)])
    lines = [Series(f"mean of the last {_RECENT}", steps, means), Series("each attempt", steps, values, "context")]
    return line_plot(f"{_OF_ATTEMPTS[key]}, by step", lines, x_unit="")

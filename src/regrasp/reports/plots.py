"""Line plots as numbers that a template draws as SVG. No markup is made here, so no text can become any."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEFT, RIGHT, TOP, BOTTOM = 52, 26, 8, 22
_MOST_POINTS = 600

Array = NDArray[Any]


@dataclass(frozen=True)
class Series:
    """`style` is `focus`, `context` or `compare`, with ` dots` after it for points that are not joined."""

    label: str
    x: Array
    y: Array
    style: str = "focus"


@dataclass(frozen=True)
class Plot:
    caption: str
    lines: Sequence[tuple[str, str]]  # Style and path.
    legend: Sequence[tuple[str, str]]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    band: tuple[float, float] | None
    levels: Sequence[tuple[float, str]]
    width: int
    height: int
    box: tuple[int, int, int, int]


def line_plot(
    caption: str,
    series: Sequence[Series],
    *,
    band: tuple[float, float] | None = None,
    levels: Mapping[str, float] | None = None,
    x_unit: str = " s",
    is_counted: bool = False,
    size: tuple[int, int] = (720, 170),
) -> Plot:
    """`band` shades a span of x; `levels` draws labelled horizontal lines. A counted x has only whole numbers."""
    width, height = size
    x_range = _extent([line.x for line in series], 0.06 * any("dots" in line.style for line in series))
    y_range = _extent([*(line.y for line in series), np.array(list((levels or {}).values()))], 0.06)

    def across(x: Any) -> Any:
        return LEFT + (x - x_range[0]) / (x_range[1] - x_range[0]) * (width - LEFT - RIGHT)

    def down(y: Any) -> Any:
        return TOP + (y_range[1] - y) / (y_range[1] - y_range[0]) * (height - TOP - BOTTOM)

    shaded = None
    if band is not None:
        start, end = (float(np.clip(across(x), LEFT, width - RIGHT)) for x in band)
        shaded = round(min(start, (start + end) / 2 - 3), 1), round(max(end - start, 6), 1)
    ordered = sorted(series, key=lambda line: line.style != "context")
    return Plot(
        caption=caption,
        lines=[(line.style, _path(across(line.x), down(_bounded(line.y)), "dots" in line.style)) for line in ordered],
        legend=list(dict.fromkeys((line.style, line.label) for line in series if line.label)),
        x_ticks=[(round(across(x), 1), f"{x:g}{x_unit}") for x in _ticks(*x_range, 8) if not (is_counted and x % 1)],
        y_ticks=[
            (round(down(y), 1), f"{y:,.0f}" if 1000 <= abs(y) < 1e6 and not y % 1 else f"{y:.4g}")
            for y in _ticks(*y_range, 4)
        ],
        band=shaded,
        levels=[(round(down(y), 1), label) for label, y in (levels or {}).items()],
        width=width,
        height=height,
        box=(LEFT, TOP, width - RIGHT, height - BOTTOM),
    )


def _bounded(values: Array) -> Array:
    """NaN for what cannot be drawn."""
    return np.where(np.isfinite(values), np.clip(values, -1e100, 1e100), np.nan)


def _extent(arrays: Sequence[Array], margin: float) -> tuple[float, float]:
    values = np.concatenate([np.ravel(array) for array in arrays]).astype(np.float64)
    values = _bounded(values)[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    pad = (high - low) * margin if high - low > 1e-9 * max(abs(high), 1) else max(abs(high) * 0.05, 0.5)
    return low - pad, high + pad


def _ticks(low: float, high: float, most: int) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / most))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= most)
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _path(x: Array, y: Array, is_dotted: bool) -> str:
    if len(x) > _MOST_POINTS:  # Each bucket keeps its extremes and a gap, so that no spike is thinned away.
        buckets = np.array_split(np.arange(len(x)), _MOST_POINTS // 2)
        level = np.nan_to_num(y, nan=float(np.nanmean(y)) if np.isfinite(y).any() else 0)
        kept = np.unique([b[pick] for b in buckets for pick in (level[b].argmin(), level[b].argmax(), y[b].argmax())])
        x, y = x[kept], y[kept]
    is_known = np.isfinite(y)
    starts = ~np.append(False, is_known[:-1]) | is_dotted
    return "".join(
        f"{'M' if start else 'L'}{px:.1f} {py:.1f}{'h0' * is_dotted}"
        for px, py, start in zip(x[is_known], y[is_known], starts[is_known], strict=True)
    )

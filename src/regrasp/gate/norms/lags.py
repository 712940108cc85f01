"""Reading a lag, and how sure it is, from a cross-correlation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from regrasp.align.series import Array, lagged_products, peak_of
from regrasp.gate import constants as const
from regrasp.gate.figures import LagFigure
from regrasp.gate.score import Spread


@dataclass(frozen=True)
class Lag:
    """`error_ms` is half of a 95% interval. `agreement` is the correlation once the lag is taken out."""

    ms: float
    error_ms: float
    agreement: float
    curve: Array | None = field(default=None, compare=False)  # Rows of lag and agreement.

    def __sub__(self, other: "Lag") -> "Lag":
        error_ms = float(np.hypot(self.error_ms, other.error_ms))
        return Lag(self.ms - other.ms, error_ms, min(self.agreement, other.agreement))

    def __str__(self) -> str:
        return f"{self.ms:.0f} ms ({self.ms - self.error_ms:.0f} to {self.ms + self.error_ms:.0f})"

    def to_json(self) -> LagFigure:
        ms, low_ms, high_ms = (round(self.ms + side * self.error_ms, 1) for side in (0, -1, 1))
        return LagFigure(lag_ms=ms, low_ms=low_ms, high_ms=high_ms, agreement=round(self.agreement, 3))

    def with_curve(self) -> dict[str, object]:
        return {**self.to_json(), "curve": [] if self.curve is None else self.curve.round(3).tolist()}


def find_lag(leading: Array, trailing: Array, rate_hz: float, reach_s: float = const.LAG_REACH_S) -> Lag:
    """By how much the channels of `trailing` follow those of `leading`. The interval is a jackknife over time.

    Each lag is scored on the samples that overlap at it. A plain sum would favour no lag, where most of them do.
    """
    length = len(leading)
    reach, half = max(min(round(reach_s * rate_hz), length // 3), 1), max(round(0.07 * rate_hz), 2)
    borders = np.arange(const.LAG_PARTS + 1) * length // const.LAG_PARTS
    # By lag and part, the energy of each side in the rows of `leading` that have a partner.
    lags = np.arange(-reach - half, reach + half + 1)[:, None]
    partners = (borders + lags).clip(0, length)
    sums = [np.append(0, np.einsum("tc,tc->t", side, side).cumsum(dtype=np.float64)) for side in (leading, trailing)]
    energies = np.diff([sums[0][(partners - lags).clip(0, length)], sums[1][partners]], axis=2)
    whole = energies.sum(axis=2, keepdims=True)
    least = const.LAG_OVERLAP * np.array([own[-1] for own in sums])[:, None, None] + 1e-30
    norms = np.sqrt(np.maximum(whole, least).prod(axis=0))[half:-half, 0]
    curve = lagged_products(leading, trailing, reach).sum(axis=1) / norms
    top = int(curve.argmax())
    padded = np.zeros((length + 2 * (reach + half), trailing.shape[1]), trailing.dtype)
    padded[reach + half : -reach - half] = trailing
    windows = np.lib.stride_tricks.sliding_window_view(padded[top : top + 2 * half + length], length, 0)
    parts = np.add.reduceat(np.einsum("lct,tc->lt", windows, leading), borders[:-1], axis=1)
    rest_norms = np.sqrt(np.maximum(whole - energies, least / const.LAG_PARTS).prod(axis=0))[top : top + 2 * half + 1]
    without = np.array([peak_of(rest) for rest in ((parts.sum(axis=1, keepdims=True) - parts) / rest_norms).T])
    error = const.LAG_T_95 * np.sqrt((const.LAG_PARTS - 1) * without.var())
    step_ms = 1000 / rate_hz
    plotted = np.column_stack([np.arange(-reach, reach + 1) * step_ms, curve])
    return Lag((peak_of(curve) - reach) * step_ms, float(error * step_ms), float(curve[top]), plotted)


def typical_lag(lags: Sequence[Lag]) -> tuple[Lag, Spread]:
    """The median with its interval, and the spread between episodes."""
    spread = Spread.of(lag.ms for lag in lags)
    each_ms = max(1.96 * float(spread.sigma), float(np.median([lag.error_ms for lag in lags])))
    agreement = float(np.median([lag.agreement for lag in lags]))
    curve = min(lags, key=lambda lag: abs(lag.ms - spread.median)).curve
    return Lag(float(spread.median), 1.25 * each_ms / len(lags) ** 0.5, agreement, curve), spread

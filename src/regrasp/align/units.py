"""Units, channel by channel."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from regrasp.model.declared import DECLARED
from regrasp.model.errors import ConventionError
from regrasp.model.stream import Signal

_SCALES = {"m": ("m", 1.0), "cm": ("m", 0.01), "mm": ("m", 0.001), "rad": ("rad", 1.0), "deg": ("rad", math.pi / 180)}
_SPELLINGS = {
    **dict.fromkeys(("deg", "degree", "°"), "deg"),
    **dict.fromkeys(("rad", "radian"), "rad"),
    **{
        f"{prefix}{metre}": unit
        for prefix, unit in (("", "m"), ("centi", "cm"), ("milli", "mm"))
        for metre in ("meter", "metre")
    },
}


def in_si(unit: str | None) -> tuple[str | None, float]:
    """The SI unit and the factor to it. A unit with no SI form, such as percent, is its own."""
    base, slash, per = (unit or "").partition("/")
    base = _SPELLINGS.get(base.strip().lower().removesuffix("s"), base)
    return (_SCALES[base][0] + slash + per, _SCALES[base][1]) if base in _SCALES else (unit, 1.0)


def factor(unit: str | None, wanted: str | None, what: str) -> float:
    """1 if either is not known."""
    if unit is None or wanted is None:
        return 1.0
    (own, scale), (other, other_scale) = in_si(unit), in_si(wanted)
    if own != other:
        raise ConventionError(
            f"{what} is in {unit}, which cannot be turned into {wanted}. Give both the same unit in a rig."
        )
    return scale / other_scale


def with_units(signal: Signal, wanted: Sequence[str | None]) -> Signal:
    """Channels whose unit is not known stay as they are."""
    spec = signal.spec
    own = spec.channel_units
    units = tuple(new if old and new else old for old, new in zip(own, wanted, strict=True))
    if units == own:
        return signal
    factors = [factor(old, new, spec.channel_name(n)) for n, (old, new) in enumerate(zip(own, units, strict=True))]
    scaled = rescaled(signal, np.array(factors), np.zeros(spec.width))
    extra = {
        key: value
        for key, value in spec.extra.items()
        if key not in ("unit", "limits", "range", "min", "max", DECLARED)
    }
    return replace(scaled, spec=replace(scaled.spec, unit=None, units=units, extra=extra))


def to_si(signal: Signal) -> Signal:
    return with_units(signal, [in_si(unit)[0] for unit in signal.spec.channel_units])


def rescaled(signal: Signal, scale: NDArray[np.float64], shift: NDArray[np.float64]) -> Signal:
    """`scale * value + shift` for each channel, and the same for its limits and a gripper's ends."""
    spec = signal.spec

    def moved(channel: int, value: float) -> float:
        return float(scale[channel] * value + shift[channel])

    convention = spec.convention.copy()
    if "grippers" in convention:
        convention["grippers"] = [
            {**g, "closed": moved(g["channel"], g["closed"]), "open": moved(g["channel"], g["open"])}
            for g in convention["grippers"]
        ]
    ends = {channel: sorted(moved(channel, end) for end in pair) for channel, pair in spec.ranges.items()}
    dtype = spec.dtype if spec.dtype in ("float32", "float64") else "float32"
    values = (signal.matrix * scale + shift).astype(dtype).reshape(signal.values.shape)
    ranges = {channel: (low, high) for channel, (low, high) in ends.items()}
    return replace(signal, spec=replace(spec, dtype=dtype, ranges=ranges, convention=convention), values=values)

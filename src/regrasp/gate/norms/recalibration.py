"""Explaining joints that are not where they should be: by a new zero, sign or unit, or by a swap."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import Array

_UNITS = {
    "radians became degrees": 180 / np.pi,
    "degrees became radians": np.pi / 180,
    "metres became millimetres": 1000.0,
    "millimetres became metres": 0.001,
}


@dataclass(frozen=True)
class JointChange:
    """`amount` is the offset, the factor or the other joint. Misfits are in tolerances, before and after undoing it."""

    check: str
    joint: int
    amount: float
    before: float
    after: float


@dataclass(frozen=True)
class Standard:
    """A change counts if the misfit is over `wrong`, and undoing it makes that `gain` times less and under `right`."""

    wrong: float
    right: float
    gain: float
    least_factor: float


def explain(
    actual: Array, expected: Array, tolerance: Array, standard: Standard, may_shift: Array
) -> list[JointChange]:
    """The arrays are `(points, joints)`. `may_shift` says which joints have a zero point that could have moved."""
    weights = np.broadcast_to(tolerance**-2.0, actual.shape)
    misfits = np.sqrt(np.mean((actual - expected) ** 2 * weights, axis=0))
    best: dict[int, tuple[float, JointChange]] = {}
    for joint in np.flatnonzero(misfits > standard.wrong).tolist():
        for check, amount, after, cost in _hypotheses(actual, expected, weights, joint, standard, may_shift[joint]):
            before = float(misfits[joint])
            is_good = after < standard.right and after * standard.gain < before
            if is_good and (joint not in best or (after + 0.3) * cost < best[joint][0]):
                best[joint] = (after + 0.3) * cost, JointChange(check, joint, amount, before, after)
    changes = [change for _, change in best.values()]
    swaps = {frozenset((c.joint, int(c.amount))): c for c in reversed(changes) if c.check == "joints_swapped"}
    return [*swaps.values(), *(c for c in changes if not any(c.joint in pair for pair in swaps))]


def _hypotheses(
    actual: Array, expected: Array, weights: Array, joint: int, standard: Standard, may_shift: bool
) -> Iterator[tuple[str, float, float, float]]:
    """Each with its amount, the misfit that is left, and a handicap for each number that was fitted."""
    own, due, weight = actual[:, joint], expected[:, joint], weights[:, joint]

    def misfit(values: Array) -> float:
        return float(np.sqrt(np.mean((values - due) ** 2 * weight)))

    def mean(values: Array) -> float:
        return float(values @ weight / weight.sum())

    yield "joint_reversed", 0.0, misfit(-own), 1.0
    if may_shift:
        yield "joint_offset", mean(own - due), misfit(own - mean(own - due)), 1.15
        yield "joint_reversed", mean(own + due), misfit(mean(own + due) - own), 1.5
    through_zero = mean(own * due) / max(mean(due**2), 1e-30)
    fits = [(through_zero, 0.0, 1.5)]
    if may_shift:
        slope = float(own.std() / max(due.std(), 1e-30))
        fits.append((slope, mean(own) - slope * mean(due), 2.0))
    for factor, offset, cost in fits:
        is_scaled = factor > 1e-6 and abs(np.log(factor)) > np.log(standard.least_factor)
        if is_scaled and 0.25 < own.std() / factor / max(due.std(), 1e-30) < 4:
            yield "units_changed", factor, misfit((own - offset) / factor), cost
    as_this = np.mean((actual - due[:, None]) ** 2 * weight[:, None], axis=0)
    as_other = np.mean((own[:, None] - expected) ** 2 * weights, axis=0)
    as_they_are = np.mean((actual - expected) ** 2 * weights, axis=0)
    swapped = np.where(as_they_are > 2 * as_this, np.sqrt((as_this + as_other) / 2), np.inf)
    swapped[joint] = np.inf
    yield "joints_swapped", float(swapped.argmin()), float(swapped.min()), 0.8


def name_units(factor: float) -> str:
    named = [name for name, known in _UNITS.items() if abs(np.log(factor / known)) < 0.3]
    return f", as if {named[0]}" if named else ""

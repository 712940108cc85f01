"""A robot that never moves, long pauses, and idle time at either end."""

from collections.abc import Iterator

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Reference
from regrasp.gate.result import Figure, NotChecked
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role

_BARELY_SHARE = 0.05


def still_s(measured: Measurement, figure: str) -> float | None:
    """`figure` names a length of `Stillness`."""
    return getattr(measured.stillness, figure) if measured.stillness else None


def check_stillness(
    measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding | NotChecked | Figure]:
    still = measured.stillness
    if still is None:
        yield NotChecked("stillness", "it has no state or action")
        return
    if measured.duration_s < limits.shortest_s:
        yield NotChecked("stillness", "it is too short")
        return
    if never := _never_moves(measured, reference):
        yield never
        return
    yield Figure("idle_start_s", round(still.lead_s, 3))
    yield Figure("idle_end_s", round(still.tail_s, 3))
    end_s = measured.duration_s
    for check, figure, fixed_s, start_s, what in (
        ("long_pause", "pause_s", limits.pause_s, still.pause[0], "stands still"),
        ("idle_start", "lead_s", limits.idle_s, 0.0, "waits at the start"),
        ("idle_end", "tail_s", limits.idle_s, end_s - still.tail_s, "waits at the end"),
    ):
        length_s, usual_s = getattr(still, figure), reference.nearest.usual(still_s, figure, quantile=0.7)
        # A wait that the task calls for is in every episode. One that only most have raises the limit just so far.
        limit_s = min(usual_s, reference.nearest.universal(still_s, figure) + fixed_s / 2) + fixed_s
        if length_s > limit_s:
            yield Finding(
                check,
                Severity.WARNING,
                f"the robot {what} for {length_s:.1f} s; the limit is {limit_s:.1f} s",
                next(iter(_body_streams(measured))),
                start_s,
                start_s + length_s,
                {"length_s": length_s, "limit_s": limit_s, "usual_s": usual_s},
                "Policies copy waiting. Keep it only if the task calls for the wait.",
            )


def _body_streams(measured: Measurement) -> list[str]:
    states = [
        name for name, summary in measured.signals.items() if summary.role == Role.STATE and summary.is_position.any()
    ]
    return states or sorted(measured.signals, key=lambda name: measured.signals[name].is_force.all())


def _never_moves(measured: Measurement, reference: Reference) -> Finding | None:
    furthest = 0.0
    for name in _body_streams(measured):
        summary = measured.signals[name]
        peers = reference.nearest.signal(name, len(summary.low))
        scale = np.maximum(summary.scale, peers.scale if peers else 0)
        counts = summary.moves & ~summary.is_force
        furthest = max(furthest, float((summary.travel[counts] / scale[counts]).max(initial=0)))
    if furthest >= _BARELY_SHARE:
        return None
    return Finding(
        "no_motion",
        Severity.ERROR,
        f"the robot never moves: no joint covers more than {furthest:.0%} of its usual travel",
        _body_streams(measured)[0],
        0.0,
        measured.duration_s,
        {"travel_share": furthest, "limit_share": _BARELY_SHARE},
        "Check that the robot was powered and its state was being read.",
    )

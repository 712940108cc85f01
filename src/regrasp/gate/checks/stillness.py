"""A robot that never moves, long pauses, and idle time at either end."""

from collections.abc import Iterator

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.profile.motion import motion_of
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Figure, Guess, NotChecked
from regrasp.model.finding import Finding, Severity


def still_s(measured: Measurement, robot: Peers, figure: str) -> float:
    """`figure` names a length of `Motion`."""
    return float(getattr(motion_of(measured, robot), figure))


def check_stillness(
    measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding | NotChecked | Figure]:
    if not measured.signals or measured.duration_s < limits.shortest_s:
        yield NotChecked("stillness", "it is too short" if measured.signals else "it has no state or action")
        return
    channels, peers = channels_of(reference.robot), reference.nearest
    stream = channels.keys[int(np.argmax(channels.is_state * (1 + channels.is_position)))][0]
    if never := _never_moves(measured, reference.robot, stream):
        yield never
        return
    motion = motion_of(measured, peers)
    yield Figure("idle_start_s", round(motion.lead_s, 3))
    yield Figure("idle_end_s", round(motion.tail_s, 3))
    for check, figure, fixed_s, start_s, what in (
        ("long_pause", "pause_s", limits.pause_s, motion.pause_at_s, "stands still"),
        ("idle_start", "lead_s", limits.idle_s, 0.0, "waits at the start"),
        ("idle_end", "tail_s", limits.idle_s, measured.duration_s - motion.tail_s, "waits at the end"),
    ):
        if (length_s := getattr(motion, figure)) <= fixed_s:
            continue
        # A wait that the task calls for is in every episode. One that only most have is excused just so far.
        quantiles = (1 - const.WHOLE_SHARE, 0.5, const.USUAL_QUANTILE)
        due_s, usual_s, common_s = (peers.usual(still_s, figure, quantile=quantile) for quantile in quantiles)
        allowed_s = peers.spread(still_s, figure).limit(fixed_s, limits) if peers.is_enough else fixed_s
        limit_s = min(max(usual_s + allowed_s, common_s + fixed_s), due_s + max(fixed_s, const.LONG_WAIT_S))
        if length_s > limit_s:
            usually = f"; other episodes do for {usual_s:.1f} s" if 0 < 2 * usual_s < length_s else ""
            yield Finding(
                check,
                Severity.WARNING,
                f"the robot {what} for {length_s:.1f} s{usually}",
                stream,
                start_s,
                start_s + length_s,
                {"length_s": length_s, "limit_s": limit_s, "usual_s": usual_s},
                "Policies copy waiting. Keep it only if the task calls for the wait."
                + " Converting with --trim cuts it off." * (check != "long_pause"),
            )


def _never_moves(measured: Measurement, robot: Peers, stream: str) -> Finding | None:
    """It is a fact if the state shows only noise and nothing asks for motion, or if it shows not even noise."""
    channels = channels_of(robot)
    travel, moves = channels.figure(measured, "travel"), channels.moves(measured)
    counts = ~channels.is_force | channels.is_force.all()
    body = counts & channels.is_state if (counts & channels.is_state).any() else counts
    if (furthest := (travel / channels.scale * moves)[body].max()) >= const.TREMOR_SHARE:
        return None
    if (travel > const.USED_SHARE * channels.scale)[body & channels.is_working].any():
        return None  # Its noise is as large as the others' motion.
    is_asked = (travel > const.MOVING_COUNTS * channels.figure(measured, "least_step"))[counts & ~body].any()
    return (Guess if is_asked and travel[body].any() else Finding)(
        "no_motion",
        Severity.ERROR,
        "the robot never moves" + f": no joint covers more than {furthest:.1%} of its usual travel" * bool(furthest),
        stream,
        0.0,
        measured.duration_s,
        {"travel_share": furthest, "limit_share": const.TREMOR_SHARE},
        "A policy would learn to do nothing. Check that the robot was powered and its state was being read.",
    )

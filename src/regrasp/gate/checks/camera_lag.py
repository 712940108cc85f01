"""Cameras that are late or early against the joints, and video that belongs to another episode.

A lag needs joints, 4 episodes of 2 s, and an arm in view. Its interval shows precision, and cannot show a delay that
the joint readings and the camera share. A video is foreign if it follows the joints little better than another
episode's video does, and at no sure lag near the usual one, so it cannot be told where episodes are very alike.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.checks.mounting import flip_steps
from regrasp.gate.figures import CameraGap
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.lags import Lag
from regrasp.gate.norms.sync import Sync, sync_of
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Figure, NotChecked
from regrasp.model.finding import Finding, Severity

_REMEDY = "If the video does look out of step, converting with --repair lag=EPISODE shifts it back."


def lag_limit_ms(limit_ms: float, rate_hz: float) -> float:
    """A lag of about half a frame can be neither told nor mended."""
    return max(limit_ms, const.LAG_FRAMES * 1000 / rate_hz)


def describe(lag: Lag, leader: str = "the joints") -> str:
    return f"trails {leader} by {lag}" if lag.ms >= 0 else f"leads {leader} by {Lag(-lag.ms, lag.error_ms, 0)}"


def against_usual(lag: Lag, usual: Lag, others: str, leader: str = "the joints") -> str:
    """Each has its own verb, since one may lead where the other trails."""
    usual_ms = round(usual.ms)
    usually = f"{'trails' if usual_ms > 0 else 'leads'} by {abs(usual_ms)} ms" if usual_ms else "is in step"
    return f"{describe(lag, leader)}; in {others}, it {usually}"


def check_camera_lag(
    measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding | NotChecked | Figure]:
    lags = {}
    for camera in measured.cameras:
        if measured.looks(camera) is None:
            continue
        sync = sync_of(reference, camera)
        lag, usual = sync.lag(measured), sync.usual
        if lag is None or usual is None:
            yield NotChecked("camera_lag", _why_not(measured, reference.robot, sync))
            continue
        is_poor = lag.agreement < const.TIGHT_CORRELATION * usual.agreement
        if is_poor and (flip := flip_steps(measured, camera, reference)):
            lag = sync.lag(measured, camera, flip) or lag
        poor, most = float(np.quantile(sync.agreements.values, const.USED_SHARE)), const.MOST_SHARE * usual.agreement
        foreign_below = sync.foreign + const.FOREIGN_SHARE * (poor - sync.foreign)
        if sync.rows < const.FOREIGN_ROWS:
            yield NotChecked("foreign_video", "cannot tell: the other episodes hold too little motion")
        elif foreign_below > most:
            yield NotChecked("foreign_video", "cannot tell: other episodes' video fits the joints almost as well")
        if len(sync.agreements.values) < const.SETUP_EPISODES:  # A fit to so few may fail on a sound one.
            most_off = sync.agreements.limit((usual.agreement - sync.foreign) / 2, limits)
            foreign_below = min(foreign_below, usual.agreement - most_off)
        foreign_below = min(foreign_below, most)
        limit_ms = sync.lags_ms.limit(lag_limit_ms(limits.camera_lag_ms, measured.trace_hz), limits)
        # A camera that sees little of the robot still peaks at its usual lag. A match by chance peaks anywhere.
        is_foreign = lag.agreement < foreign_below and abs(lag.ms - usual.ms) + lag.error_ms > 2 * limit_ms
        if is_foreign and sync.rows >= const.FOREIGN_ROWS and sync.channels.is_familiar(measured):
            if measured.is_demonstration or lag.agreement < 0.5 * foreign_below:
                yield _foreign(camera, lag, usual, foreign_below)
        elif lag.agreement < max(const.SURE_SHARE * usual.agreement, min(2 * sync.foreign, most)):
            yield NotChecked("camera_lag", "cannot tell: the pictures show too little of the robot's motion")
        else:
            lags[camera] = lag
            if abs(lag.ms - usual.ms) > max(limit_ms, lag.error_ms):
                message = f"the picture {against_usual(lag, usual, reference.others)}"
                evidence = {**lag.with_curve(), "usual_ms": usual.ms, "limit_ms": limit_ms}
                yield Finding("camera_lag", Severity.WARNING, message, camera, evidence=evidence, remedy=_REMEDY)
    yield from lag_figures(lags)


def lag_figures(lags: dict[str, Lag]) -> Iterator[Figure]:
    if lags:
        yield Figure("camera_lag", {camera: lag.to_json() for camera, lag in lags.items()})
    if len(lags) > 1:
        between = [CameraGap(camera=b, behind=a, **(lags[b] - lags[a]).to_json()) for a, b in combinations(lags, 2)]
        yield Figure("between_cameras", between)


def _why_not(measured: Measurement, peers: Peers, sync: Sync) -> str:
    if not measured.traces:
        return "it has no state or action"
    if len(peers.measurements) < const.SYNC_FOLDS:
        return f"fewer than {const.SYNC_FOLDS} episodes share its robot"
    if sync.is_lively and sync.usual is None:
        return "cannot tell: the pictures move, but match the joints too poorly in most episodes"
    return "cannot tell: the pictures show too little of the robot's motion"


def _foreign(camera: str, lag: Lag, usual: Lag, limit: float) -> Finding:
    return Finding(
        "foreign_video",
        Severity.ERROR,
        f"the picture does not move with the joints: they match by {max(lag.agreement, 0):.0%}, "
        f"and by {usual.agreement:.0%} in other episodes",
        camera,
        evidence={**lag.with_curve(), "usual": usual.agreement, "limit": limit},
        remedy="The video probably belongs to another episode, or is over a second late. Leave it out.",
    )

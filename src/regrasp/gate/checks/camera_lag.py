"""Cameras that are late or early against the joints, and video that belongs to another episode."""

from collections.abc import Iterator
from itertools import combinations

from regrasp.gate.checks.mounting import flip_steps
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.lags import Lag
from regrasp.gate.norms.sync import FEWEST_EPISODES, sync_of
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Figure, NotChecked
from regrasp.model.finding import Finding, Severity

_REMEDY = "If the video does look out of step, regrasp convert --repair lag=EPISODE shifts it back."
_SPREADS = 5
_FOREIGN_SHARE = 0.33  # Of the way from the agreement of mismatched pairs up to the usual one.
_ALIKE_SHARE, _SURE_SHARE = 0.7, 0.5


def lag_limit_ms(limit_ms: float, rate_hz: float) -> float:
    """A lag of about half a frame can be neither told nor mended."""
    return max(limit_ms, 700 / rate_hz)


def describe(lag: Lag, leader: str = "the joints") -> str:
    return f"trails {leader} by {lag}" if lag.ms >= 0 else f"leads {leader} by {Lag(-lag.ms, lag.error_ms, 0)}"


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
            yield NotChecked("camera_lag", _why_not(measured, reference.robot))
            continue
        if lag.agreement < 0.9 * usual.agreement and (flip := flip_steps(measured, camera, reference)):
            lag = sync.lag(measured, camera, flip) or lag
        foreign_below = sync.foreign + _FOREIGN_SHARE * (usual.agreement - sync.foreign)
        if foreign_below > _ALIKE_SHARE * usual.agreement:
            yield NotChecked("foreign_video", "cannot tell: other episodes' video fits the joints almost as well")
        foreign_below = min(foreign_below, _ALIKE_SHARE * usual.agreement, usual.agreement - 3 * sync.agreement_sigma)
        if lag.agreement < foreign_below and sync.joints.is_familiar(measured):
            if measured.is_demonstration or lag.agreement < 0.5 * foreign_below:
                yield _foreign(camera, lag, usual, foreign_below)
        elif lag.agreement < max(_SURE_SHARE * usual.agreement, foreign_below):
            yield NotChecked("camera_lag", "cannot tell: the pictures show too little of the robot's motion")
        else:
            lags[camera] = lag
            limit_ms = max(lag_limit_ms(limits.camera_lag_ms, measured.trace_hz), _SPREADS * sync.spread_ms)
            if abs(lag.ms - usual.ms) > max(limit_ms, lag.error_ms):
                message = f"the picture {describe(lag)}; in {reference.others}, by {usual.ms:.0f} ms"
                evidence = {**lag.with_curve(), "usual_ms": usual.ms, "limit_ms": limit_ms}
                yield Finding("camera_lag", Severity.WARNING, message, camera, evidence=evidence, remedy=_REMEDY)
    yield from lag_figures(lags)


def lag_figures(lags: dict[str, Lag]) -> Iterator[Figure]:
    if lags:
        yield Figure("camera_lag", {camera: lag.to_json() for camera, lag in lags.items()})
    if len(lags) > 1:
        between = [{"camera": b, "behind": a, **(lags[b] - lags[a]).to_json()} for a, b in combinations(lags, 2)]
        yield Figure("between_cameras", between)


def _why_not(measured: Measurement, peers: Peers) -> str:
    if not measured.traces:
        return "it has no state or action"
    if len(peers.measurements) < FEWEST_EPISODES:
        return f"fewer than {FEWEST_EPISODES} episodes share its robot"
    return "cannot tell: the pictures show too little of the robot's motion"


def _foreign(camera: str, lag: Lag, usual: Lag, limit: float) -> Finding:
    return Finding(
        "foreign_video",
        Severity.ERROR,
        f"the picture does not move with the joints: they agree by {lag.agreement:.2f}, "
        f"and by {usual.agreement:.2f} in other episodes",
        camera,
        evidence={
            "agreement": lag.agreement,
            "usual": usual.agreement,
            "limit": limit,
            "curve": lag.with_curve()["curve"],
        },
        remedy="The video probably belongs to another episode, or is over a second late.",
    )

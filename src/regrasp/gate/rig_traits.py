"""What the content shows of the rig as a whole: its lags, and which cameras ride on the robot."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from regrasp.gate import constants as const
from regrasp.gate.checks.camera_lag import describe, lag_figures, lag_limit_ms
from regrasp.gate.limits import Limits
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.norms.lags import Lag
from regrasp.gate.norms.sync import Sync
from regrasp.gate.norms.tracking import Following
from regrasp.gate.reference import Peers
from regrasp.gate.result import Figure
from regrasp.model.finding import Finding, Severity

_REMEDY = "Converting with --repair lag shifts the camera back into step."
_OUT_OF_STEP = "Check that each row holds the command that was sent after its state was read."
_READ_LATE = (
    "A policy would learn from old readings. Make the recorder take the newest one, and not the next in a queue."
)


def _lags(peers: Peers) -> dict[str, Lag]:
    return {name: lag for name in _cameras(peers) if (lag := peers.norm(Sync, name).usual)}


def _cameras(peers: Peers) -> list[str]:
    return [name for name, spec in peers.specs.items() if spec.is_camera and peers.norm(Appearance, name).looks]


def late_cameras(peers: Peers, limits: Limits) -> dict[str, Lag]:
    """Those whose lag, measured over all the peers, is past the limit by more than its error."""
    lags, limit_ms = _lags(peers), lag_limit_ms(limits.camera_lag_ms, peers.measurements[0].trace_hz)
    # Two cameras may each be near enough to the joints, and yet too far from one another.
    apart = {
        max(pair, key=lambda name: abs(lags[name].ms))
        for pair in combinations(lags, 2)
        if abs((gap := lags[pair[0]] - lags[pair[1]]).ms) > limit_ms + gap.error_ms
    }
    astray = {name for name, lag in lags.items() if abs(lag.ms) > limit_ms + lag.error_ms}
    late = (astray | apart) - _show_late_readings(peers)
    return {name: lag for name, lag in lags.items() if name in late}


def _show_late_readings(peers: Peers) -> set[str]:
    """The cameras that see the arm obey in time, while its readings trail the commands as no servo does."""
    usual = peers.norm(Following).usual
    if usual is None or usual.ms < const.SLOWEST_SERVO_MS + usual.error_ms:
        return set()
    return {name for name, lag in _lags(peers).items() if abs(usual.ms + lag.ms) < const.SLOWEST_SERVO_MS}


def _unrelated_cameras(peers: Peers) -> Iterator[Finding]:
    """A camera that stands somewhere new in each episode shows the same motion in other places, so no fit holds."""
    for name in _cameras(peers):
        sync, appearance = peers.norm(Sync, name), peers.norm(Appearance, name)
        if sync.is_unrelated and (appearance.likeness >= const.ONE_SCENE or not appearance.is_fixed):
            agreement, count = max(sync.agreements.median, 0), len(sync.agreements.values)
            yield Finding(
                "unrelated_video",
                Severity.WARNING,
                f"the picture moves, but not with the joints in any of {count} episodes, at any delay up to a second: "
                f"they match by {agreement:.0%}, and by {max(sync.foreign, 0):.0%} with another episode's video",
                name,
                evidence={"agreement": agreement, "mismatched": sync.foreign, "compared": count},
                remedy="Watch an episode beside its joints. If this camera shows the robot, its videos are probably "
                "over a second out of step, or filed under the wrong episodes.",
            )


def find_rig_traits(peers: Peers, numbers: Sequence[int], limits: Limits) -> Iterator[Finding | Figure]:
    rate_hz, lags = peers.measurements[0].trace_hz, _lags(peers)
    if cameras := _cameras(peers):
        yield Figure(
            "mounts", {name: "fixed" if peers.norm(Appearance, name).is_fixed else "riding" for name in cameras}
        )
    yield from lag_figures(lags)
    for name, lag in late_cameras(peers, limits).items():
        others = [f"; it {describe(lag - lags[other], other)}" for other in lags if other != name]
        evidence = {**lag.with_curve(), "limit_ms": lag_limit_ms(limits.camera_lag_ms, rate_hz), "episodes": numbers}
        message = f"throughout, the picture {describe(lag)}{''.join(others[:2])}"
        yield Finding("camera_lag", Severity.WARNING, message, name, evidence=evidence, remedy=_REMEDY)
    yield from _unrelated_cameras(peers)
    following = peers.norm(Following)
    if (usual := following.usual) is not None:
        yield Figure("action_lag", usual.to_json())
        # A velocity that is computed from the last two states comes a step after them, and that is common.
        earliest_ms = -lag_limit_ms(limits.action_lag_ms, rate_hz) - 1000 / rate_hz * following.pairs.is_rate.any()
        if not earliest_ms - usual.error_ms < usual.ms < const.SLOWEST_SERVO_MS + usual.error_ms:
            is_read_late = bool(_show_late_readings(peers))
            yield Finding(
                "action_lag",
                Severity.WARNING,
                f"throughout, the state {describe(usual, 'the actions')}"
                + ", though the pictures do not" * is_read_late,
                following.channels.keys[following.pairs.command[0]][0],
                evidence={**usual.with_curve(), "limits_ms": [earliest_ms, const.SLOWEST_SERVO_MS]},
                remedy=_READ_LATE if is_read_late else _OUT_OF_STEP,
            )

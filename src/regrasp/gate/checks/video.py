"""Video that cannot be decoded, is black, or stands still while the robot moves."""

from collections.abc import Iterator, Sequence

from regrasp.gate.limits import Limits
from regrasp.gate.measure.motion import TWO_ARMS
from regrasp.gate.measurement import Measurement, Pictures, Span
from regrasp.gate.reference import Reference
from regrasp.gate.result import NotChecked
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role

_WHOLE_SHARE, _DEAD_SHARE, _SURE_SHARE = 0.95, 0.25, 0.15
_SPOILING_S = 0.15
_CABLE = "Check that camera's cable, and the USB bandwidth."


def check_video(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not measured.cameras:
        yield NotChecked("video", "it has no video")
    for name, camera in measured.cameras.items():
        if camera.damage:
            at_s, message = camera.damage
            yield Finding("undecodable_video", Severity.ERROR, message, name, at_s, measured.duration_s)
        elif camera.pictures is None:
            yield NotChecked("video", "decoding was switched off")
        else:
            yield from _empty(name, "black", camera.pictures.black, limits)
            yield from _empty(name, "blank", camera.pictures.blank, limits)
            yield from _frozen(name, camera.pictures, measured, reference, limits)


def _empty(camera: str, kind: str, spans: Sequence[Span], limits: Limits) -> Iterator[Finding]:
    total_s = sum(end_s - start_s for start_s, end_s in spans)
    # A wrist camera that passes close to a plain surface sees one colour for a moment.
    if spans and (kind == "black" or total_s >= 2 * limits.frozen_s):
        yield Finding(
            f"{kind}_video",
            Severity.ERROR if total_s >= limits.picture_reject_s - 1e-6 else Severity.WARNING,
            f"the picture is {'black' if kind == 'black' else 'one flat colour'} for {total_s:.2g} s",
            camera,
            spans[0][0],
            spans[0][1],
            {
                "length_s": total_s,
                "spans": spans,
                "reject_s": limits.picture_reject_s,
                "is_sure": total_s > _SPOILING_S,
            },
            _CABLE,
        )


def _unseen_motion_s(measured: Measurement, camera: str, kind: str) -> float | None:
    pictures = measured.pictures(camera)
    return None if pictures is None else max((span[2] for span in getattr(pictures, kind)), default=0.0)


def _frozen(
    camera: str, pictures: Pictures, measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding]:
    """A picture that stands still and then leaps has stalled. Without the leap, it must stand still for longer."""
    is_lifeless = all(other.is_lifeless for other in measured.cameras.values())
    if (
        is_lifeless
        and pictures.is_still
        and pictures.looks
        and not pictures.frozen
        and measured.duration_s > 2 * limits.shortest_s
    ):
        message = "nothing ever changes in the picture, nor in any other camera's"
        evidence = {"length_s": measured.duration_s}
        yield Finding("frozen_video", Severity.ERROR, message, camera, 0.0, measured.duration_s, evidence, _CABLE)
    for kind, least_s in (("stalls", limits.frozen_s), ("frozen", 3 * limits.frozen_s)):
        # A camera that often misses the motion, as one on a resting arm does, must miss much more of it.
        usual_s = reference.nearest.usual(_unseen_motion_s, camera, kind, quantile=0.7) if kind == "frozen" else 0
        limit_s = max(least_s, 2 * usual_s)
        for start_s, end_s, moving_s in getattr(pictures, kind):
            is_whole = end_s - start_s >= _WHOLE_SHARE * measured.duration_s or _has_died(end_s, moving_s, measured)
            length_s = end_s - start_s - 1 / measured.rate_hz if kind == "stalls" else moving_s
            if length_s > (least_s if is_whole else limit_s) and moving_s >= min(0.6 * length_s, 2 * least_s):
                yield Finding(
                    "frozen_video",
                    Severity.ERROR if moving_s >= limits.picture_reject_s else Severity.WARNING,
                    f"the picture does not change for {end_s - start_s:.1f} s while the robot moves",
                    camera,
                    start_s,
                    end_s,
                    {
                        "length_s": end_s - start_s,
                        "moving_s": moving_s,
                        "limit_s": limit_s,
                        "is_sure": kind == "stalls" or length_s > _SURE_SHARE * measured.duration_s,
                    },
                    _CABLE,
                )
                return


def _has_died(end_s: float, moving_s: float, measured: Measurement) -> bool:
    """It stays frozen to the end, through much of the motion, and no second arm can be what moves."""
    joints = sum(int(own.is_position.sum()) for own in measured.signals.values() if own.role == Role.STATE)
    is_final = end_s >= _WHOLE_SHARE * measured.duration_s and moving_s >= _DEAD_SHARE * measured.duration_s
    return is_final and (joints < TWO_ARMS or len(measured.cameras) == 1)

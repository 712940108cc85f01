"""Video that cannot be decoded, is black, or stands still while the robot moves."""

from collections.abc import Iterator, Sequence

from regrasp.model.finding import Finding, Severity
from regrasp.quality.limits import Limits
from regrasp.quality.measurement import Measurement, Pictures, Span
from regrasp.quality.reference import Reference
from regrasp.quality.result import NotChecked

_WHOLE_SHARE = 0.95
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
    if spans and (kind == "black" or total_s >= limits.frozen_s):
        yield Finding(
            f"{kind}_video",
            Severity.ERROR if total_s >= limits.picture_reject_s - 1e-6 else Severity.WARNING,
            f"the picture is {'black' if kind == 'black' else 'one flat colour'} for {total_s:.2g} s",
            camera,
            spans[0][0],
            spans[0][1],
            {"length_s": total_s, "spans": spans, "reject_s": limits.picture_reject_s},
            _CABLE,
        )


def _unseen_motion_s(measured: Measurement, camera: str) -> float | None:
    seen = measured.cameras[camera].pictures if camera in measured.cameras else None
    return None if seen is None else max((moving_s for *_, moving_s in seen.frozen), default=0.0)


def _frozen(
    camera: str, seen: Pictures, measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding]:
    if not seen.frozen:
        return
    start_s, end_s, moving_s = seen.frozen[0]
    # A camera that often misses the motion, as one on a resting arm does, must miss much more of it.
    limit_s = max(limits.frozen_s, 2 * reference.nearest.usual(_unseen_motion_s, camera, quantile=0.7))
    is_whole = end_s - start_s >= _WHOLE_SHARE * measured.duration_s
    if moving_s > (limits.frozen_s if is_whole else limit_s):
        yield Finding(
            "frozen_video",
            Severity.ERROR if moving_s >= limits.picture_reject_s else Severity.WARNING,
            f"the picture does not change for {end_s - start_s:.1f} s while the robot moves",
            camera,
            start_s,
            end_s,
            {"length_s": end_s - start_s, "moving_s": moving_s, "limit_s": limit_s},
            _CABLE,
        )

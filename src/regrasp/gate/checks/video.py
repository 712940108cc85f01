"""Video that cannot be decoded, is black, or stands still while the robot moves.

It cannot tell damage that still decodes, a stall while the robot rests, or a wrist camera that stops for good in most
episodes of a robot with two arms.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measure.flow import picture_change
from regrasp.gate.measurement import Measurement, Pictures, Span
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.profile.motion import motion_of
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Guess, NotChecked
from regrasp.model.finding import Finding, Severity

_CABLE = "A policy would have to act blind. Check that camera's cable, and the USB bandwidth."


def check_video(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not measured.cameras:
        yield NotChecked("video", "it has no video")
    for name, camera in measured.cameras.items():
        if camera.damage:
            at_s, message = camera.damage
            remedy = "Restore the file from a copy, or leave the episode out."
            yield Finding("undecodable_video", Severity.ERROR, message, name, at_s, measured.duration_s, remedy=remedy)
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
        evidence = {"length_s": total_s, "spans": spans, "reject_s": limits.picture_reject_s}
        yield Finding(
            f"{kind}_video",
            Severity.ERROR if total_s >= limits.picture_reject_s - 1e-6 else Severity.WARNING,
            f"the picture is {'black' if kind == 'black' else 'one flat colour'} for {total_s:.2g} s",
            camera,
            spans[0][0],
            spans[0][1],
            {**evidence, "is_sure": total_s > const.SPOILING_S},
            _CABLE,
        )


def _moving_s(span: Span, measured: Measurement, robot: Peers) -> float:
    return float(motion_of(measured, robot).is_brisk[measured.rows_between(*span)][1:].sum() / measured.trace_hz)


def _unseen_motion_s(measured: Measurement, robot: Peers, camera: str) -> float | None:
    pictures = measured.pictures(camera)
    return None if pictures is None else max((_moving_s(span, measured, robot) for span in pictures.frozen), default=0)


def _seen_change(measured: Measurement, robot: Peers, camera: str) -> float | None:
    """How much the picture usually changes in a row while the robot moves, apart from where it stands still."""
    if (pictures := measured.pictures(camera)) is None or pictures.flow is None:
        return None
    is_brisk = motion_of(measured, robot).is_brisk[1 : len(pictures.flow) + 1].copy()
    for span in (*pictures.stalls, *pictures.frozen, *pictures.black):
        is_brisk[measured.rows_between(*span)] = False
    return float(np.median(picture_change(pictures.flow[is_brisk]))) if is_brisk.any() else None


def _is_faint(camera: str, peers: Peers) -> bool:
    """The robot's motion changes its picture by less than an encoder does, so a still picture shows nothing."""
    return 0 < peers.usual(_seen_change, camera) < const.FAINT_CHANGE_LEVELS


def _frozen(
    camera: str, pictures: Pictures, measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding]:
    """A picture that stands still and then leaps has stalled. Without the leap, it must stand still for longer."""
    is_dead = pictures.is_still and pictures.looks and all(other.is_lifeless for other in measured.cameras.values())
    is_long = measured.duration_s > 2 * limits.shortest_s
    if is_dead and is_long and not _unseen_motion_s(measured, reference.robot, camera):
        message = "nothing ever changes in the picture, nor in any other camera's"
        evidence = {"length_s": measured.duration_s}
        yield Finding("frozen_video", Severity.ERROR, message, camera, 0.0, measured.duration_s, evidence, _CABLE)
    last_s = const.WHOLE_SHARE * measured.duration_s
    held = {"stalls": pictures.stalls, "frozen": _with_last_joined(pictures.frozen, measured)}
    for kind, least_s in (("stalls", limits.frozen_s), ("frozen", 3 * limits.frozen_s)):
        spans = [(*span, _moving_s(span, measured, reference.robot)) for span in held[kind]]
        for start_s, end_s, moving_s in sorted((span for span in spans if span[2]), key=lambda span: -span[2]):
            limit_s = least_s
            is_whole = end_s - start_s >= last_s
            # A camera that often misses the motion, as one on a resting arm does, must miss much more of it.
            is_whole = is_whole or _has_died(end_s, moving_s, measured, reference)
            if moving_s > least_s / 2 and not is_whole and _is_faint(camera, reference.nearest):
                continue
            if kind == "frozen" and moving_s > least_s and not is_whole:
                usual = reference.nearest.spread(_unseen_motion_s, camera)
                limit_s = usual.median + usual.limit(least_s, limits) if len(usual.values) > 1 else least_s
            length_s = end_s - start_s - 1 / measured.rate_hz if kind == "stalls" else moving_s
            if length_s > limit_s and moving_s >= min(const.SETTLED_SHARE * length_s, 2 * least_s):
                is_sure = kind == "stalls" or length_s > const.OFFSET_SHARE * measured.duration_s
                is_sure &= end_s > const.LAG_REACH_S or start_s > 0  # A late video begins by holding its first picture.
                # A picture that goes on from where it stood may be right, and the motion out of its view.
                yield (Finding if kind == "stalls" or is_whole or end_s >= last_s else Guess)(
                    "frozen_video",
                    Severity.ERROR if moving_s >= limits.picture_reject_s else Severity.WARNING,
                    f"the picture does not change for {end_s - start_s:.1f} s while the robot moves",
                    camera,
                    start_s,
                    end_s,
                    {"length_s": end_s - start_s, "moving_s": moving_s, "limit_s": limit_s, "is_sure": is_sure},
                    _CABLE,
                )
                return


def _with_last_joined(spans: Sequence[Span], measured: Measurement) -> list[Span]:
    """The codec may flicker for one frame in the picture of a camera that has died."""
    joined = sorted(spans, key=tuple)
    if len(joined) > 1 and joined[-1][1] >= const.WHOLE_SHARE * measured.duration_s:
        (start_s, end_s), (next_s, last_s) = joined[-2:]
        if next_s - end_s < 1 / measured.rate_hz:
            joined[-2:] = [(start_s, last_s)]
    return joined


def _has_died(end_s: float, moving_s: float, measured: Measurement, reference: Reference) -> bool:
    """It stays frozen to the end, through much of the motion, and no second arm can be what moves."""
    joints = len(channels_of(reference.robot).body)
    is_final = end_s >= const.WHOLE_SHARE * measured.duration_s and moving_s >= const.USED_SHARE * measured.duration_s
    return is_final and (joints < const.TWO_ARMS or len(measured.cameras) == 1)

"""Pictures that are flipped, have red and blue swapped, or come from the other camera; a camera that is bumped.

Most peers must agree, so nothing is found if all episodes are alike. Colours cannot be told in a grey scene, nor a flip
in a riding camera whose pictures cannot be matched to the joints.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.imaging import Movement
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Looks, Measurement
from regrasp.gate.norms.appearance import Appearance, Vote, hues, layout, warmth
from regrasp.gate.norms.sync import sync_of
from regrasp.gate.reference import Peers, Reference
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import PictureEdit

MOVED_REMEDY = "Policies learn the view. Put the camera back, or record enough episodes from the new place."
_FLIPS = {
    "upside down": (-1, -1, [PictureEdit.FLIP_VERTICAL, PictureEdit.FLIP_HORIZONTAL]),
    "flipped top to bottom": (-1, 1, [PictureEdit.FLIP_VERTICAL]),
    "mirrored": (1, -1, [PictureEdit.FLIP_HORIZONTAL]),
}


def check_mounting(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    shown = {camera: looks for camera in measured.cameras if (looks := measured.looks(camera))}
    swapped = set()
    for one, other in combinations(shown, 2):
        if finding := _swapped(measured, one, other, shown, reference):
            swapped |= {one, other}
            yield finding
    for camera, looks in shown.items():
        appearance = reference.nearest.norm(Appearance, camera)
        if camera not in swapped:
            yield from _turned(measured, camera, looks, reference)
            yield from _bumped(camera, looks, measured.duration_s, appearance, limits)


def _evidence(vote: Vote, **more: object) -> dict[str, object]:
    return {"likeness": vote.as_it_is, "likeness_once_undone": vote.other_way, "compare_id": vote.witness, **more}


def _swapped(
    measured: Measurement, one: str, other: str, shown: dict[str, Looks], reference: Reference
) -> Finding | None:
    first, second = (reference.nearest.norm(Appearance, camera) for camera in (one, other))
    if not first.is_enough or not second.is_enough:
        return None
    is_shared, own, partners = reference.nearest.norm(_paired_layouts, one, other)
    a, b = layout(shown[one]), layout(shown[other])
    as_it_is, other_way = np.zeros((2, len(first.ids)))
    as_it_is[is_shared] = (own @ a + partners @ b) / 2
    other_way[is_shared] = (own @ b + partners @ a) / 2
    vote = first.vote(measured, as_it_is, other_way, const.LIKENESS_MARGIN)
    if vote is not None and vote.other_way > const.SAME_SCENE:
        evidence, how = _evidence(vote), "shows what the other does"
    elif agreements := _move_as_each_other(measured, one, other, reference):
        evidence, how = {"agreement": agreements[0], "agreement_once_undone": agreements[1]}, "moves as the other does"
    else:
        return None
    return Finding(
        "cameras_swapped",
        Severity.ERROR,
        f"{one} and {other} have changed places: each {how} in {reference.others}",
        one,
        evidence={**evidence, "cameras": [one, other]},
        remedy="Device numbers change when cameras are plugged in again. Open them by serial number or port.",
    )


def _paired_layouts(peers: Peers, one: str, other: str) -> tuple[Array, Array, Array]:
    """Which of the first camera's sampled episodes the second has too, and each camera's layouts in those."""
    first, second = peers.norm(Appearance, one), peers.norm(Appearance, other)
    is_shared, places = np.isin(first.ids, second.ids), second.ids.tolist()
    return is_shared, first.layouts[is_shared], second.layouts[[places.index(own) for own in first.ids[is_shared]]]


def _move_as_each_other(
    measured: Measurement, one: str, other: str, reference: Reference
) -> tuple[float, float] | None:
    """The two wrist cameras of a pair of arms look alike, but move with different joints."""
    first, second = sync_of(reference, one), sync_of(reference, other)
    own = first.lag(measured), second.lag(measured)
    if not (first.usual and second.usual and own[0] and own[1]):
        return None
    usual, as_it_is = (first.usual.agreement + second.usual.agreement) / 2, (own[0].agreement + own[1].agreement) / 2
    if as_it_is > const.SETTLED_SHARE * usual:
        return None
    other_way = sum(lag.agreement / 2 for lag in (first.lag(measured, other), second.lag(measured, one)) if lag)
    return (as_it_is, other_way) if other_way > const.MOST_SHARE * usual else None


def _flip_by_looks(measured: Measurement, looks: Looks, appearance: Appearance) -> tuple[str, dict[str, object]] | None:
    as_it_is = appearance.layouts @ layout(looks)
    votes = {
        name: vote
        for name, (rows, columns, _) in _FLIPS.items()
        if (
            vote := appearance.vote(
                measured, as_it_is, appearance.layouts @ layout(looks, rows, columns), const.LIKENESS_MARGIN
            )
        )
        and vote.other_way > max(const.SAME_SCENE, const.MOST_SHARE * appearance.likeness)
    }
    name = max(votes, key=lambda name: votes[name].other_way, default=None)
    return None if name is None else (name, _evidence(votes[name]))


def _flip(
    measured: Measurement, camera: str, looks: Looks, reference: Reference
) -> tuple[str, dict[str, object]] | None:
    """A scene may be symmetric, or laid out in mirror image, but the joints still move the picture one way."""
    appearance = reference.nearest.norm(Appearance, camera)
    by_looks = _flip_by_looks(measured, looks, appearance) if appearance.has_one_scene else None
    sync = sync_of(reference, camera)
    own = sync.lag(measured)
    if own is None or sync.usual is None:
        return by_looks if appearance.is_fixed else None  # A camera that rides may only have turned.
    if by_looks is None and own.agreement > const.TIGHT_CORRELATION * sync.usual.agreement:
        return None
    flipped = {
        name: lag.agreement
        for name, (rows, columns, _) in _FLIPS.items()
        if (lag := sync.lag(measured, camera, (rows, columns)))
    }
    if by_looks is not None:
        margin = const.BETTER_MATCH * (-1 if appearance.is_fixed else 1)
        return by_looks if flipped[by_looks[0]] > own.agreement + margin else None
    name = max(flipped, key=flipped.__getitem__)
    if flipped[name] < max(const.MOST_SHARE * sync.usual.agreement, own.agreement + const.BETTER_MATCH):
        return None
    return name, {"agreement": own.agreement, "agreement_once_undone": flipped[name]}


def flip_steps(measured: Measurement, camera: str, reference: Reference) -> tuple[int, int] | None:
    """The steps along rows and columns that turn the camera's picture back, if it is flipped."""
    looks = measured.looks(camera)
    is_known = reference.nearest.norm(Appearance, camera).is_enough
    found = _flip(measured, camera, looks, reference) if looks and is_known else None
    return _FLIPS[found[0]][:2] if found else None


def _turned(measured: Measurement, camera: str, looks: Looks, reference: Reference) -> Iterator[Finding]:
    appearance = reference.nearest.norm(Appearance, camera)
    if not appearance.is_enough:
        return
    rows = columns = 1
    if found := _flip(measured, camera, looks, reference):
        rows, columns, edits = _FLIPS[found[0]]
        remedy = "Look at it: the camera may only have turned. If not, convert with --repair orientation=EPISODE."
        message = f"the picture is {found[0]}, going by {reference.others}"
        yield Finding(
            "flipped_video", Severity.ERROR, message, camera, evidence={**found[1], "edits": edits}, remedy=remedy
        )
    # Where the warm parts are, and which hues there are, must both speak for it: a blue cup may replace a red one.
    places = appearance.warmths @ warmth(looks).reshape(looks.life.shape)[::rows, ::columns].ravel()
    own, reversed_ = appearance.hues @ hues(looks), appearance.hues @ hues(looks)[::-1]
    is_agreed = (places < 0) == (reversed_ > own)
    as_it_is, other_way = (own + places) / 2 * is_agreed, (reversed_ - places) / 2 * is_agreed
    vote = appearance.vote(measured, as_it_is, other_way, const.COLOUR_MARGIN)
    # Swapped back, it must be as like the others as they are like one another, and not merely less unlike.
    if (
        vote
        and vote.other_way > const.MOST_SHARE * appearance.colour_likeness
        and np.quantile(reversed_, const.USUAL_QUANTILE) > appearance.hue_likeness - const.LIKENESS_MARGIN
    ):
        yield Finding(
            "swapped_colours",
            Severity.ERROR,
            f"red and blue are swapped, going by {reference.others}",
            camera,
            evidence=_evidence(vote, edits=[PictureEdit.SWAP_RED_BLUE]),
            remedy="OpenCV delivers blue first. If the colours do look wrong, convert with --repair colour=EPISODE.",
        )


def _bumped(camera: str, looks: Looks, end_s: float, appearance: Appearance, limits: Limits) -> Iterator[Finding]:
    """During the episode. Moves between episodes need their order, and are found in `views`."""
    moved = Movement(looks.drift[0], looks.drift[1], looks.drift[2])
    limit = appearance.drift.median + appearance.drift.limit(limits.camera_move_share, limits)
    if appearance.is_fixed and appearance.is_enough and moved.match > const.FIXED_STEADINESS and moved.size > limit:
        message = f"the view moves during the episode: {moved.describe()}"
        evidence = {"moved_share": moved.size, "right": moved.right, "down": moved.down, "limit_share": limit}
        yield Finding("camera_moved", Severity.WARNING, message, camera, looks.drift_s, end_s, evidence, MOVED_REMEDY)

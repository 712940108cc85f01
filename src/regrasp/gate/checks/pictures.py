"""Lost focus, bad exposure and a covered lens, against what the camera usually shows.

Where the scene changes from episode to episode, only extremes are judged. A blur that all episodes share is found only
if it is extreme, and a patch on the lens needs 5 episodes of one scene.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import middle, runs
from regrasp.gate import constants as const
from regrasp.gate.imaging import blur, unit
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Looks, Measurement
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import NotChecked
from regrasp.gate.score import Spread
from regrasp.model.finding import Finding, Severity

_EXPOSURE = "Fix the camera's exposure, and check the lights."
_LENS = "Clear the lens, and tie back what hangs in front of it."
_FOCUS = "Clean the lens, and switch autofocus off."


@dataclass(frozen=True)
class _Drop:
    """A figure that is `factor` times its usual value."""

    factor: float
    limit: float
    span: tuple[float, float]

    @property
    def evidence(self) -> dict[str, float]:
        return {"factor": self.factor, "limit_factor": self.limit}


def _series(looks: Looks, figure: str) -> Array:
    """As a logarithm, and such that lower is worse."""
    values = {
        "dark": looks.brightness + 2,
        "bright": 1 / (looks.brightness + 2),
        "flat": (looks.contrast + 0.1) / (looks.brightness + 10),
        "soft": looks.sharpness + 0.01,
    }[figure]
    return np.asarray(np.log(values))


def _levels(series: Array) -> tuple[float, float]:
    """Its median, and the lowest that it is for two samples in a row."""
    return middle(series), float(np.maximum(series[1:], series[:-1]).min(initial=series.max()))


def _usual_levels(peers: Peers, camera: str, figure: str) -> Spread:
    return Spread.of(_levels(_series(looks, figure)) for looks in peers.norm(Appearance, camera).looks)


def _drop(looks: Looks, camera: str, figure: str, factor: float, peers: Peers) -> _Drop | None:
    """For the whole episode, or for part of it. Without peers, a fixed camera is its own reference."""
    series, appearance = _series(looks, figure), peers.norm(Appearance, camera)
    if appearance.is_enough and (figure == "flat" or appearance.is_usual_scene(looks)):
        usual = peers.norm(_usual_levels, camera, figure)
    elif appearance.is_fixed:
        usual = Spread.of([np.full(2, np.quantile(series, const.SETTLED_SHARE))])
    else:
        return None
    for own, median, limit in zip(
        _levels(series), usual.median, usual.limit(np.log(factor), peers.limits), strict=True
    ):
        if median - own > limit:
            start, stop = max(runs(series < median - const.MOST_SHARE * limit), key=lambda run: run[1] - run[0])
            span = float(looks.at_s[start]), float(looks.at_s[stop - 1])
            return _Drop(float(np.exp(own - median)), float(np.exp(-limit)), span)
    return None


def check_pictures(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    for camera in measured.cameras:
        if (looks := measured.looks(camera)) is None:
            continue
        peers = reference.nearest
        if not peers.norm(Appearance, camera).is_enough:
            yield NotChecked("picture_changes", "fewer than 3 episodes have this camera")
        elif not peers.norm(Appearance, camera).has_one_scene:
            yield NotChecked("picture_changes", "cannot tell: the scenes differ too much")
        found = _covered(looks, camera, peers) or _exposure(looks, camera, peers, limits)
        found = found or _focus(looks, camera, peers, limits)
        if found:
            yield found


def _finding(check: str, message: str, camera: str, drop: _Drop | None, remedy: str, **more: object) -> Finding:
    start_s, end_s = drop.span if drop else (None, None)
    evidence = {**(drop.evidence if drop else {}), **more}
    return Finding(check, Severity.WARNING, message, camera, start_s, end_s, evidence, remedy)


def _covered(looks: Looks, camera: str, peers: Peers) -> Finding | None:
    appearance = peers.norm(Appearance, camera)
    if middle(looks.clipped) > 0.15 and middle(looks.brightness) > 150:
        return None  # Burnt out, not covered.
    if drop := _drop(looks, camera, "flat", const.COVERED_FACTOR, peers):
        message = f"the picture has {drop.factor:.0%} of its usual detail, as if the lens were covered"
        return _finding("covered_lens", message, camera, drop, _LENS)
    if not peers.is_enough or not appearance.is_enough or not appearance.has_one_scene:
        return None
    share, limit = _hidden_share(looks, appearance), peers.norm(_hidden_limit, camera)
    if share < limit:
        return None
    message = f"{share:.0%} of what the camera usually shows is hidden, as if the lens were partly covered"
    return _finding("covered_lens", message, camera, None, _LENS, share=share, limit_share=limit)


def _hidden_share(looks: Looks, appearance: Appearance) -> float:
    is_lively = appearance.life > const.LIVELY_LEVELS
    if not is_lively.any():
        return 0.0
    kept = looks.life.astype(np.float32) / np.maximum(appearance.life, 1e-3)
    is_dead = is_lively & (kept < const.HIDDEN_DETAIL_SHARE * min(float(np.quantile(kept[is_lively], 0.85)), 1))
    is_dead &= blur(is_dead, 1.2) > 0.6 * blur(is_lively, 1.2)  # What covers a lens is one patch.
    is_left = is_lively & (kept > 0.5) & (blur(is_dead, 1.5) < 0.2)
    is_same_scene = is_left.sum() < 12 or unit(looks.life[is_left]) @ unit(appearance.life[is_left]) > const.SAME_VIEW
    return float(is_dead.sum() / is_lively.sum() * is_same_scene)


def _hidden_limit(peers: Peers, camera: str) -> float:
    """Where scenes vary, each lacks some of the others' detail."""
    appearance = peers.norm(Appearance, camera)
    usual = Spread.of(_hidden_share(own, appearance) for own in appearance.looks)
    return float(usual.median + usual.limit(const.COVERED_SHARE + 0.5 / len(usual.values), peers.limits))


def _usual_clipping(peers: Peers, camera: str) -> tuple[float, float]:
    shares = np.array([middle(looks.clipped) for looks in peers.norm(Appearance, camera).looks] or [np.nan])
    return middle(shares), float(np.quantile(shares, const.USED_SHARE))


def _exposure(looks: Looks, camera: str, peers: Peers, limits: Limits) -> Finding | None:
    appearance = peers.norm(Appearance, camera)
    highlight, clipped = middle(looks.highlight), middle(looks.clipped)
    usual_clipped, high_clipped = peers.norm(_usual_clipping, camera)
    dark = _drop(looks, camera, "dark", limits.exposure_factor, peers)
    if highlight < const.DARK_LEVEL:
        message = f"the picture is underexposed: almost nothing is brighter than {highlight:.0f} of 255"
        evidence = {"highlight": highlight, "limit": const.DARK_LEVEL, "is_extreme": True}
        return _finding("exposure", message, camera, dark, _EXPOSURE, **evidence)
    if dark:
        return _finding("exposure", f"the picture is {dark.factor:.0%} as bright as usual", camera, dark, _EXPOSURE)
    # Brightness cannot rise far before it clips, so a smaller rise counts if it does.
    is_burnt = looks.clipped.max() > usual_clipped + const.MORE_BURNT_SHARE
    bright = _drop(looks, camera, "bright", limits.exposure_factor ** (0.3 if is_burnt else 1), peers)
    # A white backdrop is in all but the faulty episodes.
    is_backdrop = appearance.is_enough and 2 * high_clipped > const.BURNT_SHARE
    is_extreme = clipped > const.BURNT_SHARE and not is_backdrop
    if bright or is_extreme:
        rise = f"{1 / bright.factor:.1f} times as bright as usual, and " if bright else ""
        message = f"the picture is {rise}up to {looks.clipped.max():.0%} burnt out"
        return _finding("exposure", message, camera, bright, _EXPOSURE, clipped=clipped, is_extreme=is_extreme)
    return None


def _focus(looks: Looks, camera: str, peers: Peers, limits: Limits) -> Finding | None:
    if drop := _drop(looks, camera, "soft", limits.focus_factor, peers):
        return _finding("lost_focus", f"the picture is {drop.factor:.0%} as sharp as usual", camera, drop, _FOCUS)
    sharpness = middle(looks.sharpness)
    if sharpness < const.LEAST_SHARPNESS:
        message = "the picture has no fine detail at all"
        return _finding("lost_focus", message, camera, None, _FOCUS, sharpness=sharpness, limit=const.LEAST_SHARPNESS)
    return None

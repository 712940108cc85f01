"""What differs between two sets of recordings, such as a policy's rollouts and the data that it was trained on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from regrasp.gate.checks.calibration import JOINT_CHECKS, change_findings, confirmed
from regrasp.gate.checks.camera_lag import check_camera_lag
from regrasp.gate.checks.following import check_following
from regrasp.gate.checks.mounting import check_mounting
from regrasp.gate.checks.pictures import check_pictures
from regrasp.gate.imaging import find_movement
from regrasp.gate.limits import Limits
from regrasp.gate.measure.looks import scenery
from regrasp.gate.measurement import Array, Looks, Measurement
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.norms.course import usual_course
from regrasp.gate.norms.joints import poses
from regrasp.gate.reference import Peers, Reference, Spread, task_of, thinned
from regrasp.gate.symptoms import without_symptoms
from regrasp.gate.views import GOOD_MATCH, SAME_SCENE, moved_finding
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import some_of

TRAINING = "the training set"
_CHECKS = (check_mounting, check_pictures, check_following, check_camera_lag)
_DIFFERENCES = {
    "cameras_swapped",
    "flipped_video",
    "swapped_colours",
    "covered_lens",
    "lost_focus",
    "camera_lag",
    "action_lag",
    *JOINT_CHECKS,
}
_NOTABLE_SHARE = 0.25
_MOST_VIEWS = 24
_FEW_TASKS = 5
_LIGHT_FACTOR, _TINT_FACTOR = 1.2, 1.12
_START_SHARE = 0.1


def compare(
    own: Mapping[int, Measurement], specs: Mapping[str, StreamSpec], training: Peers, is_whole: bool, limits: Limits
) -> Iterator[Finding]:
    """`own` is a sample of one set by episode number, and `specs` are its streams.

    `is_whole` says that `training` holds every episode of the other set.
    """
    yield from _streams(Peers(list(own.values()), specs, limits), training)
    tasks = {task_of(measured) for measured in own.values()}
    alike = Peers([m for m in training.measurements if task_of(m) in tasks], training.specs, limits)
    reference = Reference(alike, training, training.specs, TRAINING)
    views = {name: _views(training.norm(Appearance, name)) for name, spec in training.specs.items() if spec.is_camera}
    recalibrated = list(_recalibrated(list(own.values()), reference))
    cases: dict[tuple[str, str | None], dict[int, Finding]] = defaultdict(dict)
    for number, measured in own.items():
        outcomes = (outcome for check in _CHECKS for outcome in check(measured, reference, limits))
        found = [outcome for outcome in outcomes if isinstance(outcome, Finding) and outcome.check in _DIFFERENCES]
        found += [*recalibrated, *_unseen_task(measured, training, is_whole), *_unseen_start(measured, training)]
        for camera in views:
            if (looks := measured.looks(camera)) and training.norm(Appearance, camera).looks:
                found += _lighting(camera, looks, training.norm(Appearance, camera))
                found += _moved(camera, looks, views[camera], limits)
        for finding in without_symptoms(found):
            cases[finding.check, finding.stream].setdefault(number, finding)
    for (check, _), found_in in cases.items():
        if len(found_in) >= _NOTABLE_SHARE * len(own) or check == "unseen_start":
            example = list(found_in)[len(found_in) // 2]
            finding = found_in[example]
            evidence = {key: value for key, value in finding.evidence.items() if key not in ("edits", "lag_ms")}
            yield replace(
                finding,
                severity=Severity.WARNING if len(found_in) >= _NOTABLE_SHARE * len(own) else Severity.INFO,
                message=f"in {len(found_in):,} of {len(own):,} episodes, {finding.message}",
                evidence={**evidence, "differing": list(found_in), "example": example},
                remedy=finding.remedy
                if check in ("unseen_start", "unseen_task")
                else "Set the rig up as it was for training, or record more as it is now.",
            )


def _streams(own: Peers, training: Peers) -> Iterator[Finding]:
    differences = []
    for name, spec in training.specs.items():
        if spec.role not in (Role.STATE, Role.ACTION, Role.CAMERA, Role.DEPTH):
            continue
        if (other := own.specs.get(name)) is None:
            differences.append(f"{name} is missing")
        elif other.shape != spec.shape:
            differences.append(f"{name} has shape {list(other.shape)}, not {list(spec.shape)}")
        elif other.channels and spec.channels and other.channels != spec.channels and not spec.is_camera:
            differences.append(f"{name} has other channel names, or another order")
    differences += [
        f"{name} is new" for name, spec in own.specs.items() if spec.is_camera and name not in training.specs
    ]
    rates = [float(np.median([m.timing.rate_hz for m in peers.measurements])) for peers in (own, training)]
    if abs(rates[0] / rates[1] - 1) > 0.1:
        differences.append(f"it runs at {rates[0]:.3g} Hz, not {rates[1]:.3g} Hz")
    if differences:
        message = f"against {TRAINING}, {some_of(differences, 6)}"
        remedy = "A policy must be given the streams that it was trained on, at the same rate."
        yield Finding(
            "different_streams", Severity.WARNING, message, evidence={"differences": differences}, remedy=remedy
        )


def _tasks(peers: Peers) -> set[str]:
    return {task_of(measured) for measured in peers.measurements}


def _unseen_task(measured: Measurement, training: Peers, is_whole: bool) -> Iterator[Finding]:
    """A sample can rule an instruction out only if the set has so few that it cannot have missed one."""
    known = training.norm(_tasks)
    if task_of(measured) not in known and (is_whole or len(known) <= _FEW_TASKS):
        message = f"the instruction is none of {TRAINING}'s: {measured.task[:120]!r}"
        remedy = "A policy that follows language may not know the new wording."
        yield Finding("unseen_task", Severity.WARNING, message, "task", evidence={"task": measured.task}, remedy=remedy)


def _recalibrated(own: list[Measurement], reference: Reference) -> Iterator[Finding]:
    """Rollouts may stray one by one, but their median path should still be the demonstrated one."""
    course = reference.nearest.norm(usual_course)
    fitting = [measured for measured in own if course and course.joints.fits(measured)]
    if course and fitting:
        typical = np.median([course.joints.profile(measured) for measured in fitting], axis=0)
        changes = confirmed(course.explain(typical), course, typical, fitting[:5], reference)
        yield from change_findings(changes, course.joints, TRAINING)


def _starts(peers: Peers) -> tuple[Array, Array]:
    """The peers' first poses, and how far outside them a joint may start."""
    joints = peers.norm(poses)
    starts = joints.of_peers("first")
    least = _START_SHARE * np.maximum(joints.scale, joints.arm_scale)
    slack = np.maximum(least, Spread.of(starts).sigma * (1 + 8 / len(starts)))
    return starts, np.where(joints.is_rotation | joints.is_gripper, np.inf, slack)


def _unseen_start(measured: Measurement, training: Peers) -> Iterator[Finding]:
    joints = training.norm(poses)
    if not joints.fits(measured) or not joints.examples:
        return
    (starts, slack), first = training.norm(_starts), joints.figure(measured, "first")
    low, high = starts.min(axis=0), starts.max(axis=0)
    outside = np.maximum(low - first, first - high) / slack
    if outside.max() > 1:
        joint = int(outside.argmax())
        stream, channel = joints.channels[joint]
        yield Finding(
            "unseen_start",
            Severity.WARNING,
            f"{joints.names[joint]} starts at {first[joint]:.3g}; "
            f"in {TRAINING}, from {low[joint]:.3g} to {high[joint]:.3g}",
            stream,
            evidence={"channel": channel, "start": first[joint], "low": low[joint], "high": high[joint]},
            remedy="Start from the demonstrated poses. If the arm does, that joint was calibrated anew.",
        )


def _light(looks: Looks) -> tuple[float, float]:
    red, _, blue = looks.background.mean(axis=(0, 1)) + 2
    return float(np.median(looks.brightness)) + 2, float(red / blue)


def _lighting(camera: str, looks: Looks, usual: Appearance) -> Iterator[Finding]:
    training, own = np.array([_light(other) for other in usual.looks]), np.array(_light(looks))
    low, median, high = np.quantile(training, [0.02, 0.5, 0.98], axis=0)
    # A camera that rides sees other things when the robot goes another way.
    factors = np.array([_LIGHT_FACTOR, _TINT_FACTOR]) ** (1 if usual.is_fixed else 2.5)
    is_outside = (own > np.maximum(high * 1.05, median * factors)) | (own < np.minimum(low / 1.05, median / factors))
    brightness, warmth = own / median
    parts = [f"{brightness:.0%} as bright as", f"{'warmer' if warmth > 1 else 'cooler'} in colour than"]
    if is_outside.any():
        message = f"the picture is {' and '.join(compress(parts, is_outside))} in {TRAINING}"
        evidence = {"brightness_factor": brightness, "warmth_factor": warmth, "compare_id": str(usual.ids[0])}
        yield Finding("lighting", Severity.WARNING, message, camera, evidence=evidence)


def _views(usual: Appearance) -> list[tuple[str, Array]]:
    shown = thinned(list(zip(usual.ids.tolist(), usual.looks, strict=True)), _MOST_VIEWS)
    return [(episode, scenery(looks)) for episode, looks in shown] if usual.is_fixed else []


def _moved(camera: str, looks: Looks, views: list[tuple[str, Array]], limits: Limits) -> Iterator[Finding]:
    """A view that a tenth of the training set has is not new."""
    current = scenery(looks)
    found = sorted(
        ((find_movement(view, current), episode, view) for episode, view in views), key=lambda f: -f[0].match
    )
    if (
        not found
        or sum(m.match > SAME_SCENE and m.size <= limits.camera_move_share for m, *_ in found) > len(found) // 10
    ):
        return
    _, episode, view = found[0]
    moved = find_movement(view, current, good_match=GOOD_MATCH)
    if moved.match <= SAME_SCENE:
        message = f"the camera shows another scene than in {TRAINING}, or has moved a long way"
        yield Finding(
            "unseen_scene", Severity.WARNING, message, camera, evidence={"match": moved.match, "compare_id": episode}
        )
    elif moved.size > limits.camera_move_share and moved.is_whole:
        yield moved_finding(camera, moved, limits.camera_move_share, TRAINING, episode)

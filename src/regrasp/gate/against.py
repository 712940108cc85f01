"""What differs between two sets of recordings, such as a policy's rollouts and the data that it was trained on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.checks.calibration import JOINT_CHECKS, change_findings, explain_run, in_doubt, rescaled
from regrasp.gate.checks.camera_lag import check_camera_lag
from regrasp.gate.checks.following import check_following
from regrasp.gate.checks.mounting import MOVED_REMEDY, check_mounting
from regrasp.gate.checks.pictures import check_pictures
from regrasp.gate.imaging import find_movement
from regrasp.gate.limits import Limits
from regrasp.gate.measure.looks import scenery
from regrasp.gate.measurement import Array, Looks, Measurement
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.profile.channels import channels_of, figure_of
from regrasp.gate.reference import Peers, Reference, task_of, thinned
from regrasp.gate.symptoms import without_symptoms
from regrasp.gate.views import moved_finding
from regrasp.model.channels import vocabulary
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import plain_number, some_of

TRAINING = "the training set"
_CHECKS = (check_mounting, check_pictures, check_following, check_camera_lag)
_DIFFERENCES = vocabulary(
    "cameras_swapped flipped_video swapped_colours covered_lens lost_focus camera_lag action_lag"
).union(JOINT_CHECKS)


def compare(
    own: Mapping[int, Measurement], specs: Mapping[str, StreamSpec], training: Peers, is_whole: bool, limits: Limits
) -> Iterator[Finding]:
    """`own` is a sample of one set by episode number, and `specs` are its streams.

    `is_whole` says that `training` holds every episode of the other set.
    """
    yield from _streams(Peers(list(own.values()), specs, limits), training)
    shared = set.intersection(*(set(m.layout) for m in (*own.values(), *training.measurements)))
    own = {number: _with_only(measured, shared) for number, measured in own.items()}
    training = Peers([_with_only(measured, shared) for measured in training.measurements], training.specs, limits)
    tasks = {task_of(measured) for measured in own.values()}
    alike = Peers([m for m in training.measurements if task_of(m) in tasks], training.specs, limits, training)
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
        if len(found_in) >= const.USED_SHARE * len(own) or check == "unseen_start":
            example = list(found_in)[len(found_in) // 2]
            finding = found_in[example]
            evidence = {key: value for key, value in finding.evidence.items() if key not in ("edits", "lag_ms")}
            yield replace(
                finding,
                severity=Severity.WARNING if len(found_in) >= const.USED_SHARE * len(own) else Severity.INFO,
                message=f"in {len(found_in):,} of {len(own):,} episodes, {finding.message}",
                evidence={**evidence, "differing": list(found_in), "example": example},
                remedy=finding.remedy
                if check in ("unseen_start", "unseen_task")
                else "Set the rig up as it was for training, or record more as it is now.",
            )


def _with_only(measured: Measurement, layout: set[tuple[str, int]]) -> Measurement:
    return replace(measured, signals={name: measured.signals[name] for name, _ in layout})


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
    if task_of(measured) not in known and (is_whole or len(known) <= const.FEW_TASKS):
        message = f"the instruction is none of {TRAINING}'s: {measured.task[:120]!r}"
        remedy = "A policy that follows language may not know the new wording."
        yield Finding("unseen_task", Severity.WARNING, message, "task", evidence={"task": measured.task}, remedy=remedy)


def _recalibrated(own: list[Measurement], reference: Reference) -> Iterator[Finding]:
    """Rollouts may stray one by one, but their median path should still be the demonstrated one."""
    channels, peers = channels_of(reference.robot), reference.nearest
    if peers.is_enough and len(channels.body):
        changes = rescaled(own[len(own) // 2], peers)
        sides = (np.array([channels.course(measured) for measured in side]) for side in (own, peers.measurements))
        if not changes and len(own) >= const.FEWEST_IN_A_GROUP:
            changes = explain_run(next(sides), next(sides), channels, peers.limits)
            changes = [in_doubt(change, own, peers.measurements, reference) for change in changes]
        yield from change_findings(changes, channels, TRAINING)


def _unseen_start(measured: Measurement, training: Peers) -> Iterator[Finding]:
    channels, starts = channels_of(training), training.spread(figure_of, "first")
    first, low, high = channels.figure(measured, "first"), starts.values.min(axis=0), starts.values.max(axis=0)
    slack = np.maximum(const.USED_SHARE * channels.scale, const.STANDS_OUT * starts.sigma)
    counts = channels.is_state & channels.is_position & channels.is_working & ~channels.is_rotation
    if (outside := np.maximum(low - first, first - high) / slack * counts).max(initial=0) > 1:
        joint = int(outside.argmax())
        start, lowest, highest = (plain_number(own[joint]) for own in (first, low, high))
        yield Finding(
            "unseen_start",
            Severity.WARNING,
            f"{channels.names[joint]} starts at {start}; in {TRAINING}, from {lowest} to {highest}",
            **channels.about(joint, start=first[joint], low=low[joint], high=high[joint]),
            remedy="Start from the demonstrated poses. If the arm does, that joint was calibrated anew.",
        )


def _light(looks: Looks) -> tuple[float, float]:
    red, _, blue = looks.background.mean(axis=(0, 1)) + 2
    return float(np.median(looks.brightness)) + 2, float(red / blue)


def _lighting(camera: str, looks: Looks, usual: Appearance) -> Iterator[Finding]:
    training, own = np.array([_light(other) for other in usual.looks]), np.array(_light(looks))
    low, median, high = np.quantile(training, [0.02, 0.5, 0.98], axis=0)
    # A camera that rides sees other things when the robot goes another way.
    factors = np.array([const.LIGHT_FACTOR, const.TINT_FACTOR]) ** (1 if usual.is_fixed else 2.5)
    is_outside = (own > np.maximum(high * 1.05, median * factors)) | (own < np.minimum(low / 1.05, median / factors))
    brightness, warmth = own / median
    parts = [f"{brightness:.0%} as bright as", f"{'warmer' if warmth > 1 else 'cooler'} in colour than"]
    if is_outside.any():
        message = f"the picture is {' and '.join(compress(parts, is_outside))} in {TRAINING}"
        evidence = {"brightness_factor": brightness, "warmth_factor": warmth, "compare_id": str(usual.ids[0])}
        remedy = "Light the scene as it was in training, or record episodes in this light."
        yield Finding("lighting", Severity.WARNING, message, camera, evidence=evidence, remedy=remedy)


def _views(usual: Appearance) -> list[tuple[str, Array]]:
    shown = thinned(list(zip(usual.ids.tolist(), usual.looks, strict=True)), const.PAIRING_EPISODES)
    return [(episode, scenery(looks)) for episode, looks in shown] if usual.is_fixed else []


def _moved(camera: str, looks: Looks, views: list[tuple[str, Array]], limits: Limits) -> Iterator[Finding]:
    """A view that a tenth of the training set has is not new."""
    current = scenery(looks)
    found = sorted(
        ((find_movement(view, current), episode, view) for episode, view in views), key=lambda f: -f[0].match
    )
    if (
        not found
        or sum(m.match > const.SAME_SCENE and m.size <= limits.camera_move_share for m, *_ in found) > len(found) // 10
    ):
        return
    _, episode, view = found[0]
    moved = find_movement(view, current, good_match=const.GOOD_MATCH)
    if moved.match <= const.SAME_SCENE:
        message = f"the camera shows another scene than in {TRAINING}, or has moved a long way"
        evidence = {"match": moved.match, "compare_id": episode}
        yield Finding("unseen_scene", Severity.WARNING, message, camera, evidence=evidence, remedy=MOVED_REMEDY)
    elif moved.size > limits.camera_move_share and moved.is_whole:
        yield moved_finding(camera, moved, limits.camera_move_share, TRAINING, episode)

"""Judging a dataset's measurements."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regrasp.gate.changes import find_recalibrations, name_changes
from regrasp.gate.checks.calibration import check_calibration
from regrasp.gate.checks.camera_lag import check_camera_lag
from regrasp.gate.checks.completeness import check_completeness
from regrasp.gate.checks.cut_off import check_cut_off
from regrasp.gate.checks.following import check_following
from regrasp.gate.checks.mounting import check_mounting
from regrasp.gate.checks.outliers import check_outliers
from regrasp.gate.checks.pictures import check_pictures
from regrasp.gate.checks.ranges import check_finite, check_ranges
from regrasp.gate.checks.sensors import check_frozen_state, check_joints
from regrasp.gate.checks.spikes import check_spikes
from regrasp.gate.checks.stillness import check_stillness
from regrasp.gate.checks.timing import check_camera_sync, check_timing
from regrasp.gate.checks.video import check_video
from regrasp.gate.declared_stats import check_declared_stats
from regrasp.gate.duplicates import Duplicates
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.norms.joints import poses
from regrasp.gate.reference import Peers, Reference, peer_group, references
from regrasp.gate.result import DatasetResult, EpisodeResult, Figure, NotChecked
from regrasp.gate.rig_traits import find_rig_traits, late_cameras
from regrasp.gate.storage import Spool
from regrasp.gate.symptoms import find_shared, without_symptoms
from regrasp.gate.traits import Totals, find_traits, note_conventions
from regrasp.gate.views import Views
from regrasp.model.dataset import Dataset, episode_label
from regrasp.model.finding import Finding, Severity, verdict_of
from regrasp.model.stream import PictureEdit

RULES_VERSION = 2  # Raise it with any change to a verdict: stores are then judged again.

Check = Callable[[Measurement, Reference, Limits], Iterable[Finding | NotChecked | Figure]]

CHECKS: tuple[Check, ...] = (
    check_completeness,
    check_finite,
    check_ranges,
    check_video,
    check_mounting,
    check_pictures,
    check_timing,
    check_camera_sync,
    check_frozen_state,
    check_following,
    check_calibration,
    check_joints,
    check_stillness,
    check_spikes,
    check_camera_lag,
    check_cut_off,
    check_outliers,
)
# A picture with one of these says nothing of where the camera stood.
_SPOILS_THE_VIEW = frozenset({"cameras_swapped", "duplicate_video"})


@dataclass(eq=False)
class _Judged:
    id: str | None = None
    task: str | None = None
    frames: int = 0
    duration_s: float = 0.0
    skipped: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)


@np.errstate(over="ignore", invalid="ignore")  # Absurd values are reported as such, not as warnings.
def judge(
    dataset: Dataset, spool: Spool, unreadable: Mapping[int, str], limits: Limits, duplicates: Duplicates
) -> DatasetResult:
    """`spool` and `unreadable` are keyed by position in `dataset.episodes`."""
    numbers = {position: ref.source_index for position, ref in enumerate(dataset.episodes)}
    labels = {position: episode_label(dataset.name, number) for position, number in numbers.items()}
    findings: dict[int, list[Finding]] = {}
    totals, groups, judged = Totals(dataset.streams), {}, {}
    for position, measured in spool.items():
        totals.add(measured)
        groups[position] = peer_group(measured)
        judged[position] = _Judged(measured.id, measured.task, measured.frames, measured.duration_s)
        findings[position] = list(duplicates.check(measured, labels[position]))
    near = dict(duplicates.near.findings())
    for position in findings:
        findings[position] += [near[labels[position]]] if labels[position] in near else []
    ids = {position: str(own.id) for position, own in judged.items()}
    general, largest = list(dataset.findings), None
    for robot, tasks in references(spool, groups, dataset.streams, limits):
        if largest is None or len(robot.measurements) > len(largest.measurements):
            largest = robot
        own_positions = []
        for positions, reference in tasks:
            _judge_task(positions, reference, spool, limits, findings, judged)
            own_positions += positions
        own_positions.sort()
        lags = late_cameras(robot, limits)
        for position in own_positions if lags else ():
            judged[position].figures["rig_lag_ms"] = {camera: lag.ms for camera, lag in lags.items()}
        for place, finding in _moved_cameras(own_positions, robot, spool, findings, limits):
            (general if place is None else findings[place]).append(finding)
        common = find_shared([findings[position] for position in own_positions], limits.trait_share)
        for position in own_positions:
            findings[position] = without_symptoms(findings[position], common)
        general += name_changes(dataset, own_positions, findings, ids)
    figures: dict[str, Any] = {}
    if largest is not None:
        general += [*note_conventions(findings, numbers), *find_traits(dataset, totals, largest, limits)]
        for outcome in find_rig_traits(largest, [numbers[position] for position in ids], limits):
            if isinstance(outcome, Figure):
                figures[outcome.name] = outcome.value
            else:
                general.append(outcome)
        is_whole = not unreadable and all(finding.check != "missing_episodes" for finding in dataset.findings)
        general += check_declared_stats(dataset, totals.moments, totals.ranks, is_whole, limits)
    for position, reason in unreadable.items():
        findings[position] = [Finding("unreadable", Severity.ERROR, reason)]
        judged[position] = _Judged(skipped={"all": "it could not be read"})
    episodes = []
    for position, ref in enumerate(dataset.episodes):
        own, found = judged[position], _worst_first(findings[position])
        facts = own.skipped, own.task, own.frames, own.duration_s
        episodes.append(
            EpisodeResult(own.id, dataset.name, ref.source_index, verdict_of(found), found, *facts, ref, own.figures)
        )
    return DatasetResult(dataset, _worst_first(general), episodes, figures)


def _judge_task(
    positions: Sequence[int],
    reference: Reference,
    spool: Spool,
    limits: Limits,
    findings: dict[int, list[Finding]],
    judged: Mapping[int, _Judged],
) -> None:
    joints, landmarks = reference.task.norm(poses), {}
    for position in positions:
        measured = spool[position]
        for outcome in (outcome for check in CHECKS for outcome in check(measured, reference, limits)):
            if isinstance(outcome, NotChecked):
                judged[position].skipped[outcome.check] = outcome.reason
            elif isinstance(outcome, Figure):
                judged[position].figures[outcome.name] = outcome.value
            else:
                findings[position].append(outcome)
        if measured.is_demonstration and joints.fits(measured):
            landmarks[position] = np.array(
                [joints.figure(measured, f) for f in ("first", "centre", "last")], np.float32
            )
    for position, finding in find_recalibrations(
        list(landmarks), np.array(list(landmarks.values())), reference, spool.__getitem__
    ):
        findings[position].append(finding)
    for position in positions:
        findings[position] = _once_each(findings[position])


def _once_each(findings: list[Finding]) -> list[Finding]:
    """Several checks can see one fault in a joint; the first has the best evidence."""
    seen, kept = set(), []
    for finding in findings:
        key = (
            (finding.check, finding.stream)
            if "channel" in finding.evidence and finding.check != "jump"
            else id(finding)
        )
        if key not in seen:
            seen.add(key)
            kept.append(finding)
    return kept


def _moved_cameras(
    positions: Sequence[int], robot: Peers, spool: Spool, findings: Mapping[int, list[Finding]], limits: Limits
) -> Iterator[tuple[int | None, Finding]]:
    cameras = [name for name, spec in robot.specs.items() if spec.is_camera and robot.norm(Appearance, name).is_fixed]
    views = {camera: Views(camera, limits) for camera in cameras}
    for position in positions if views else ():
        measured = spool[position]
        spoilt = {
            c for f in findings[position] if f.check in _SPOILS_THE_VIEW for c in f.evidence.get("cameras", [f.stream])
        }
        for camera in views.keys() - spoilt:
            if looks := measured.looks(camera):
                views[camera].add(position, measured.id, looks, _flip_of(findings[position], camera))
    for own in views.values():
        for place, finding in own.findings():
            if place is None or all((f.check, f.stream) != (finding.check, finding.stream) for f in findings[place]):
                yield place, finding


def _flip_of(findings: Sequence[Finding], camera: str) -> tuple[int, int]:
    edits = [edit for f in findings if f.stream == camera for edit in f.evidence.get("edits", ())]
    return -1 if PictureEdit.FLIP_VERTICAL in edits else 1, -1 if PictureEdit.FLIP_HORIZONTAL in edits else 1


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.severity.rank)

"""Faults that begin at some episode and last: named once, with their first episode, beside what was logged."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from regrasp.gate.checks.calibration import JOINT_CHECKS, change_findings, confirmed
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.norms.course import Course
from regrasp.gate.norms.joints import poses
from regrasp.gate.reference import Reference
from regrasp.gate.views import SETUP_EPISODES, SETUP_SHARE
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity

_LASTING = frozenset(
    {
        "camera_moved",
        "cameras_swapped",
        "flipped_video",
        "swapped_colours",
        "camera_lag",
        "action_lag",
        "exposure",
        "lost_focus",
        "covered_lens",
        *JOINT_CHECKS,
    }
)
_LOGGED_KEYS = ("calibration", "session", "rig")
_SHORTEST_RUN, _LONGEST_BREAK = 3, 2
_MOST_CHANGES = 12
_NEARBY = 3
_WINDOW = 5


@dataclass(frozen=True)
class _Run:
    """`first` and `last` are indexes into the episodes in order."""

    first: int
    last: int
    findings: Mapping[int, Finding]


def find_recalibrations(
    positions: Sequence[int], landmarks: Array, reference: Reference, load: Callable[[int], Measurement]
) -> Iterator[tuple[int, Finding]]:
    """Changes that last so long that the peers' median is no guide. Each episode of the smaller side gets a finding.

    `landmarks` holds each episode's first, middle and last pose, as `(episodes, 3, joints)`.
    """
    if len(positions) < 2 * _WINDOW:
        return
    joints = reference.task.norm(poses)
    windows = sliding_window_view(landmarks, _WINDOW, axis=0)
    medians = np.median(windows, axis=-1)
    sigmas = 1.5 * np.median(np.abs(windows - medians[..., None]), axis=-1) + 0.03 * joints.scale
    steps = np.abs(medians[_WINDOW:] - medians[:-_WINDOW]) / np.maximum(sigmas[_WINDOW:], sigmas[:-_WINDOW])
    steps = np.median(steps, axis=1) * (joints.is_working & ~joints.is_gripper)
    for _ in range(_MOST_CHANGES):
        near, joint = np.unravel_index(steps.argmax(), steps.shape)
        if steps[near, joint] < 3:
            return
        steps[max(near - _WINDOW, 0) : near + _WINDOW] = 0
        before, after = medians[near, :, joint], medians[near + _WINDOW, :, joint]
        is_after = np.abs(landmarks[:, :, joint] - after).sum(axis=1) < np.abs(landmarks[:, :, joint] - before).sum(
            axis=1
        )
        local = np.where(is_after[near : near + 2 * _WINDOW], -1, 1)
        split = near + 1 + int(local.cumsum().argmax())
        start = split - 1 - int(np.where(is_after[:split][::-1], -1, 1).cumsum().argmax())
        stop = split + 1 + int(np.where(is_after[split:], 1, -1).cumsum().argmax())
        sides = [positions[start:split][::-1], positions[split:stop]]
        if min(map(len, sides)) < _WINDOW:
            continue
        usual, changed = sides if is_after.mean() <= 0.5 else sides[::-1]
        profiles = [np.array([joints.profile(load(p)) for p in side[: 4 * _WINDOW]]) for side in (usual, changed)]
        course, typical = Course(joints, profiles[0]), np.median(profiles[1], axis=0)
        changes = confirmed(course.explain(typical), course, typical, [load(p) for p in changed[:_WINDOW]], reference)
        if changes:  # The whole path of the changed joints tells the sides apart better than three poses do.
            columns = [change.joint for change in changes]
            medians_of = [np.median(side, axis=0)[:, columns] for side in profiles]
            both = list(changed[:_WINDOW][::-1]) + list(usual[:_WINDOW])
            leaning = [_leaning(joints.profile(load(p))[:, columns], medians_of, joints.scale[columns]) for p in both]
            changed = [*both[: int(np.argmax(np.cumsum([0, *leaning])))], *changed[_WINDOW:]]
        for finding in change_findings(changes, joints, "other episodes"):
            yield from ((position, finding) for position in changed)


def _leaning(profile: Array, medians: Sequence[Array], scale: Array) -> float:
    """From -1, like the first median, to 1, like the second."""
    first, second = (float(np.linalg.norm((profile - median) / scale)) for median in medians)
    return (first - second) / max(first + second, 1e-12)


def name_changes(
    dataset: Dataset, positions: Sequence[int], findings: dict[int, list[Finding]], ids: Mapping[int, str]
) -> Iterator[Finding]:
    """Yield a finding for each lasting change. Episodes that merely have a second lighting keep only a note."""
    cases: dict[tuple[str, str | None], dict[int, Finding]] = defaultdict(dict)
    for index, position in enumerate(positions):
        for finding in findings[position]:
            if finding.check in _LASTING:
                cases[finding.check, finding.stream][index] = finding
    runs = [run for own in cases.values() for run in _runs(own)]
    for number, run in enumerate(sorted(runs, key=lambda run: -len(run.findings))):
        if _is_second_light(run, len(positions)):
            for index, finding in run.findings.items():
                own = findings[positions[index]]
                own[:] = [replace(other, severity=Severity.INFO) if other is finding else other for other in own]
        if number < _MOST_CHANGES:
            yield _named(run, dataset, positions, ids)


def _runs(cases: Mapping[int, Finding]) -> Iterator[_Run]:
    indexes = np.array(sorted(cases))
    for own in np.split(indexes, np.flatnonzero(np.diff(indexes) > _LONGEST_BREAK + 1) + 1):
        if len(own) >= max(_SHORTEST_RUN, 0.7 * (np.ptp(own) + 1)):
            yield _Run(int(own[0]), int(own[-1]), {index: cases[index] for index in own.tolist()})


def _is_second_light(run: _Run, episodes: int) -> bool:
    example = run.findings[run.first]
    is_mild = example.check == "exposure" and not example.evidence.get("is_extreme")
    return is_mild and len(run.findings) >= min(SETUP_EPISODES, SETUP_SHARE * episodes)


def _named(run: _Run, dataset: Dataset, positions: Sequence[int], ids: Mapping[int, str]) -> Finding:
    def number(index: int) -> int:
        return dataset.episodes[positions[index]].source_index

    # If the odd ones come first, the change is where they end.
    is_opening = run.first == 0 and run.last + 1 < len(positions)
    at = run.last + 1 if is_opening else run.first
    middle = sorted(run.findings)[len(run.findings) // 2]
    example, span = run.findings[middle], f"episodes {number(run.first)}-{number(run.last)}"
    when = f"from episode {number(at)} on" if run.last + 1 == len(positions) else f"in {span}"
    when = f"a change at episode {number(at)}; before it, in {span}" if is_opening else when
    nearby = range(max(at - _NEARBY, 0), min(at + _NEARBY, len(positions)))
    logged, note = _beside_the_log(dataset, [positions[index] for index in nearby], at - nearby.start)
    return replace(
        example,
        severity=Severity.WARNING,
        message=f"{when}, {example.message}{note}",
        start_s=None,
        end_s=None,
        evidence={
            **{key: value for key, value in example.evidence.items() if key not in ("edits", "lag_ms")},
            "first_episode": number(at),
            "since_id": ids[positions[at]],
            "differing": [number(index) for index in run.findings],
            "example": number(middle),
            "logged": logged,
        },
    )


def _beside_the_log(dataset: Dataset, positions: Sequence[int], at: int) -> tuple[dict[str, int | None], str]:
    """For each key that is logged, the nearest episode at which its value changes; and that in words."""
    fields = {}
    for index, position in enumerate(positions):
        with suppress(RegraspError):
            manifest = dataset.episodes[position].load().manifest
            fields[index] = {**manifest.attributes, **manifest.context}
    logged: dict[str, int | None] = {}
    for key in (key for key in _LOGGED_KEYS if any(own.get(key) is not None for own in fields.values())):
        borders = [
            index for index in fields if index - 1 in fields and fields[index].get(key) != fields[index - 1].get(key)
        ]
        nearest = min(borders, key=lambda index: abs(index - at), default=None)
        logged[key] = None if nearest is None else dataset.episodes[positions[nearest]].source_index
    notes = [
        f"no new {key} is logged there" if episode is None else f"a new {key} is logged at episode {episode}"
        for key, episode in logged.items()
        if episode is not None or key != "rig"
    ]
    return logged, f" ({'; '.join(notes)})" if notes else ""

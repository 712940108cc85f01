"""Faults that begin at some episode and last: named once, with their first episode, beside what was logged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from regrasp.align.series import running_median
from regrasp.gate import constants as const
from regrasp.gate.checks.calibration import JOINT_CHECKS, change_findings, explain_run, in_doubt
from regrasp.gate.measurement import Array
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.reference import Peers, Reference, thinned
from regrasp.gate.score import Spread
from regrasp.gate.storage import MeasurementFile
from regrasp.model.channels import vocabulary
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity

_LASTING = vocabulary(
    "camera_moved cameras_swapped flipped_video swapped_colours camera_lag action_lag exposure lost_focus covered_lens"
).union(JOINT_CHECKS, ["unusual_values"])
_LOGGED_KEYS = ("calibration", "session", "rig")


@dataclass(frozen=True)
class _Run:
    """`first` and `last` are indexes into the episodes in order."""

    first: int
    last: int
    findings: Mapping[int, Finding]


def find_recalibrations(
    courses: Mapping[int, Array], measurements: MeasurementFile, peers: Peers
) -> Iterator[tuple[int, Finding]]:
    """Joints that differ for a run of episodes. `courses` is by position. The smaller side's episodes get a finding."""
    window, positions, channels = const.FEWEST_IN_A_GROUP, list(courses), channels_of(peers)
    if len(positions) < 2 * window or not len(channels.body):
        return
    paths = np.array(list(courses.values()))
    medians = running_median(paths.reshape(len(paths), -1), 5).reshape(paths.shape)
    sigma = Spread.of(np.diff(paths, axis=0)).sigma + const.TREMOR_SHARE
    # Each entry compares two episodes a few apart, across the change that may lie between them.
    steps = np.mean(np.abs(medians[window:] - medians[:-window]) / sigma, axis=1) * channels.is_position[channels.body]
    for _ in range(const.MOST_CHANGES):
        near, joint = np.unravel_index(steps.argmax(), steps.shape)
        if steps[near, joint] < 2:
            return
        steps[max(near - window, 0) : near + window + 1, joint] = 0
        before, after = (np.abs(paths[:, :, joint] - medians[n, :, joint]).sum(axis=1) for n in (near, near + window))
        leaning = np.where(after < before, 1, -1)
        split = near + 1 + int(leaning[near : near + window].cumsum().argmin())
        start, stop = split - 1 - leaning[:split][::-1].cumsum().argmin(), split + 1 + leaning[split:].cumsum().argmax()
        changed, usual = (range(split, stop), range(start, split))[:: 1 if leaning.sum() <= 0 else -1]
        # Two ways of doing a task come in runs by chance, but then also outside them.
        is_run = len(changed) >= min(const.MOST_SHARE * np.sum(leaning == leaning[changed[0]]), const.SETUP_EPISODES)
        if is_run and min(len(changed), len(usual)) >= window:
            sides = (paths[thinned(side, const.FITTED_EPISODES)] for side in (changed, usual))
            changes = explain_run(next(sides), next(sides), channels, peers.limits)
            found = [
                change
                for change in changes
                if change.channel == channels.body[joint]
                and (change.check != "joint_offset" or _is_abrupt(paths[:, 0, joint], changed, change.amount))
            ]
            if found:
                own, others = (
                    [measurements[positions[n]] for n in thinned(s, const.FEWEST_SAMPLED)] for s in (changed, usual)
                )
                found = [in_doubt(change, own, others, Reference(peers, peers, peers.specs)) for change in found]
            if found and found[0].check == "units_changed":
                changed = _rescaled(np.ptp(paths[:, :, joint], axis=1), changed, usual, found[0].amount)
                found = [change for change in changes if change.check == "units_changed"]  # Name every such joint.
            for finding in change_findings(found, channels, "other episodes"):
                yield from ((positions[index], finding) for index in changed)


def _rescaled(travels: Array, run: range, usual: range, factor: float) -> range:
    """Without the episodes at its ends that travel as the others do, and only lie near the run's values."""
    excess = np.log((travels[run] + 1e-30) / (np.median(travels[usual]) + 1e-30)) / np.log(abs(factor))
    own = np.flatnonzero(excess > 0.5)
    return run[own[0] : own[-1] + 1] if len(own) else run[:0]


def _is_abrupt(starts: Array, run: range, offset: float) -> bool:
    """An offset comes and goes at once. A pose that is carried on from episode to episode drifts, one way at least."""
    leaps, reach = np.diff(starts) / offset, const.LONGEST_BREAK
    return all(
        (sense * leaps[max(border - 1 - reach, 0) : border + reach]).max() > const.SETTLED_SHARE
        for border, sense in ((run.start, 1), (run.stop, -1))
        if 0 < border < len(starts)
    )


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
        if number < const.MOST_CHANGES:
            yield _named(run, dataset, positions, ids)


def _runs(cases: Mapping[int, Finding]) -> Iterator[_Run]:
    indexes = np.array(sorted(cases))
    for own in np.split(indexes, np.flatnonzero(np.diff(indexes) > const.LONGEST_BREAK + 1) + 1):
        if len(own) >= max(const.FEWEST_IN_A_GROUP, const.MOST_SHARE * (np.ptp(own) + 1)):
            yield _Run(int(own[0]), int(own[-1]), {index: cases[index] for index in own.tolist()})


def _is_second_light(run: _Run, episodes: int) -> bool:
    example = run.findings[run.first]
    is_mild = example.check == "exposure" and not example.evidence.get("is_extreme")
    return is_mild and len(run.findings) >= min(const.SETUP_EPISODES, const.SETUP_SHARE * episodes)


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
    nearby = range(max(at - const.FEWEST_IN_A_GROUP, 0), min(at + const.FEWEST_IN_A_GROUP, len(positions)))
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
        borders = [n for n in fields if n - 1 in fields and fields[n].get(key) != fields[n - 1].get(key)]
        nearest = min(borders, key=lambda index: abs(index - at), default=None)
        logged[key] = None if nearest is None else dataset.episodes[positions[nearest]].source_index
    notes = [
        f"no new {key} is logged there" if episode is None else f"a new {key} is logged at episode {episode}"
        for key, episode in logged.items()
        if episode is not None or key != "rig"
    ]
    return logged, f" ({'; '.join(notes)})" if notes else ""

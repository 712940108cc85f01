"""Judging a dataset's measurements: each episode among its peers, then each robot, then the whole."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, islice
from typing import cast

import numpy as np

from regrasp.engine.attempts import Item, Result
from regrasp.engine.pool import Failure, Pool
from regrasp.formats.control import Control, settled_outcomes
from regrasp.gate import constants as const
from regrasp.gate.changes import find_recalibrations, name_changes
from regrasp.gate.checks.registry import run_checks
from regrasp.gate.declared_stats import check_declared_stats
from regrasp.gate.duplicates import Duplicates, Prints, prints_of
from regrasp.gate.figures import Figures
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.recorder_traits import find_recorder_traits
from regrasp.gate.reference import Group, Peers, Reference, peer_group
from regrasp.gate.result import DatasetResult, EpisodeResult, Figure, NotChecked, with_harm, worst_first
from regrasp.gate.rig_traits import find_rig_traits, late_cameras
from regrasp.gate.robot_profile import describe_robot
from regrasp.gate.sampling import references
from regrasp.gate.storage import Loader, MeasurementFile
from regrasp.gate.symptoms import find_shared, without_symptoms
from regrasp.gate.traits import Tally, Totals, find_traits, note_conventions, tally_of
from regrasp.gate.views import Views
from regrasp.model.dataset import Dataset, episode_label
from regrasp.model.episode import Regime
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity, Verdict, verdict_of
from regrasp.model.stream import PictureEdit

# A picture with one of these says nothing of where the camera stood.
_SPOILS_THE_VIEW = frozenset({"cameras_swapped", "duplicate_video"})


Findings = dict[int, list[Finding]]
"""By position in the dataset's episodes."""


@dataclass(eq=False)
class _Summary:
    """What an episode's result holds beside its findings. The defaults are those of an unreadable one."""

    id: str | None = None
    task: str | None = None
    frames: int = 0
    duration_s: float = 0.0
    not_checked: dict[str, str] = field(default_factory=dict)
    figures: Figures = field(default_factory=Figures)


_Outcome = tuple[list[Finding], _Summary, Array | None]  # The last is a few points of a demonstration's path.


@np.errstate(over="ignore", invalid="ignore")  # Absurd values are reported as such, not as warnings.
def judge(
    dataset: Dataset,
    measurements: MeasurementFile,
    unreadable: Mapping[int, str],
    limits: Limits,
    duplicates: Duplicates,
    pool: Pool | None = None,
) -> DatasetResult:
    """`measurements` and `unreadable` are keyed by position in `dataset.episodes`. `pool` judges a large one."""
    numbers = {position: ref.source_index for position, ref in enumerate(dataset.episodes)}
    labels = {position: episode_label(dataset.name, number) for position, number in numbers.items()}
    findings: Findings = {}
    workers = pool if pool and pool.size > 1 and measurements.size > const.ALONE_BYTES else None
    totals, groups, summaries, ids, controls = Totals(dataset.streams), {}, {}, {}, {}
    outlines = _mapped(_outline, map(measurements.loader, measurements.positions()), workers)
    for position, (tally, group, control, prints) in zip(measurements.positions(), outlines, strict=True):
        totals.add(tally)
        groups[position], ids[position], controls[position] = group, prints.id, control
        findings[position] = list(duplicates.check(prints, labels[position]))

    near: dict[str, Finding] = {}

    def meanwhile(robot: Peers) -> None:
        """This process's own part, which it does while the workers judge."""
        near.update(duplicates.near.findings())
        late_cameras(robot, limits)  # For the norms that it fits.

    general, largest = list(dataset.findings), None
    for robot, tasks in references(measurements, groups, dataset.streams, limits):
        if largest is None or len(robot.measurements) > len(largest.measurements):
            largest = robot
        positions = []
        for position, (own, summary, _) in _judge_tasks(tasks, robot, measurements, workers, meanwhile):
            copied = [near[labels[position]]] if labels[position] in near else []
            findings[position] = _once_each([*findings[position], *copied, *own])
            summaries[position] = summary
            positions.append(position)
        positions.sort()
        general += _judge_robot(positions, robot, measurements, findings, summaries, workers)
        general += name_changes(dataset, positions, findings, ids)
    if workers:
        workers.clear_worker_caches()

    figures = Figures()
    if largest is not None:
        general += [*note_conventions(findings, numbers), *find_traits(dataset, totals, largest, limits)]
        general += find_recorder_traits(largest)
        traits = list(find_rig_traits(largest, [numbers[position] for position in ids], limits))
        figures = cast(Figures, {trait.name: trait.value for trait in traits if isinstance(trait, Figure)})
        general += [trait for trait in traits if isinstance(trait, Finding)]
        is_whole = not unreadable and all(finding.check != "missing_episodes" for finding in dataset.findings)
        stats = list(check_declared_stats(dataset, totals.moments, totals.ranks, is_whole, limits))
        general += [] if stats and _fit_the_training_part(dataset, measurements, findings, is_whole, limits) else stats

    for position, reason in unreadable.items():
        findings[position] = [Finding("unreadable", Severity.ERROR, reason)]
        summaries[position] = _Summary(not_checked={"all": "it could not be read"})
    controls = settled_outcomes(controls, dataset)
    episodes = [
        EpisodeResult(
            dataset=dataset.name,
            source_index=ref.source_index,
            ref=ref,
            outcome=controls[position].outcome if position in controls else None,
            is_play=position in controls and controls[position].regime == Regime.PLAY,
            verdict=verdict_of(findings[position]),
            findings=worst_first(with_harm(f, summaries[position].duration_s) for f in findings[position]),
            **vars(summaries[position]),
        )
        for position, ref in enumerate(dataset.episodes)
    ]
    profile = None if largest is None else describe_robot(largest)
    return DatasetResult(dataset, worst_first(general), episodes, figures, profile)


def _fit_the_training_part(
    dataset: Dataset, measurements: MeasurementFile, findings: Findings, is_whole: bool, limits: Limits
) -> bool:
    """Statistics may rightly leave out what no trainer reads, as those of a copy do."""
    held_out = {position for position, ref in enumerate(dataset.episodes) if ref.source_index in dataset.parts}
    rejected = {position for position, own in findings.items() if verdict_of(own) is Verdict.REJECT}
    for skipped in {frozenset(held_out), frozenset(held_out | rejected)}:
        if skipped and not skipped >= findings.keys():
            totals = Totals(dataset.streams)
            for position, measured in measurements.items():
                if position not in skipped:
                    totals.add(tally_of(measured))
            if not any(check_declared_stats(dataset, totals.moments, totals.ranks, is_whole, limits)):
                return True
    return False


@np.errstate(over="ignore", invalid="ignore")
def _outline(load: Loader) -> tuple[Tally, Group, Control, Prints]:
    """The little that is needed of every episode before any is judged."""
    measured = load()
    return tally_of(measured), peer_group(measured), measured.control, prints_of(measured)


def _judge_tasks(
    tasks: Iterator[tuple[list[int], Reference]],
    robot: Peers,
    measurements: MeasurementFile,
    pool: Pool | None,
    meanwhile: Callable[[Peers], None],
) -> Iterator[tuple[int, _Outcome]]:
    """Each batch names its references, so that any worker can judge it. Only the runs of episodes are found here."""
    task_of: dict[int, int] = {}

    def episodes() -> Iterator[tuple[int, Loader, Reference]]:
        for positions, reference in tasks:
            task_of.update(dict.fromkeys(positions, positions[0]))
            yield from ((position, measurements.loader(position), reference) for position in positions)

    def outcomes(waiting: Iterator[tuple[int, Loader, Reference]]) -> Iterator[tuple[int, _Outcome]]:
        for judged in _mapped(_judge_batch, _batches(waiting, measurements, pool), pool, partial(meanwhile, robot)):
            yield from judged.items()

    for own in (dict(group) for _, group in groupby(outcomes(episodes()), lambda entry: task_of[entry[0]])):
        courses = {position: course for position, (*_, course) in own.items() if course is not None}
        for position, finding in find_recalibrations(courses, measurements, robot):
            own[position][0].append(finding)
        yield from own.items()


def _batches(items: Iterator[Item], measurements: MeasurementFile, pool: Pool | None) -> Iterator[list[Item]]:
    """As few as fit in memory and keep every worker busy, since each fits its tasks' norms again."""
    if pool is None:
        return ([item] for item in items)
    rounds = math.ceil(measurements.size / (pool.size * const.BATCH_BYTES))
    size = math.ceil(len(measurements) / (pool.size * rounds))
    return iter(lambda: list(islice(items, size)), [])


def _mapped(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    pool: Pool | None,
    meanwhile: Callable[[], None] | None = None,
) -> Iterator[Result]:
    for result in (pool or Pool(1)).map(function, items, meanwhile):
        if isinstance(result, Failure):
            raise RegraspError(result.message)
        yield result


@np.errstate(over="ignore", invalid="ignore")
def _judge_batch(batch: list[tuple[int, Loader, Reference]]) -> dict[int, _Outcome]:
    judged = {}
    for position, load, reference in batch:
        measured, findings = load(), []
        summary = _Summary(measured.id, measured.task, measured.frames, measured.duration_s)
        for outcome in run_checks(measured, reference, reference.robot.limits):
            if isinstance(outcome, NotChecked):
                summary.not_checked[outcome.check] = outcome.reason
            elif isinstance(outcome, Figure):
                summary.figures |= cast(Figures, {outcome.name: outcome.value})
            else:
                findings.append(outcome)
        is_compared = measured.is_demonstration and reference.task.is_enough and measured.frames >= const.FEWEST_ROWS
        course = channels_of(reference.robot).course(measured)[:: const.RUN_STRIDE].copy() if is_compared else None
        judged[position] = findings, summary, course
    return judged


def _judge_robot(
    positions: Sequence[int],
    robot: Peers,
    measurements: MeasurementFile,
    findings: Findings,
    summaries: Mapping[int, _Summary],
    pool: Pool | None,
) -> list[Finding]:
    """Add what only all of one robot's episodes show, and drop symptoms. Returns the findings about the dataset."""
    general: list[Finding] = []
    lags = late_cameras(robot, robot.limits)
    for position in positions if lags else ():
        summaries[position].figures["rig_lag_ms"] = {camera: lag.ms for camera, lag in lags.items()}
    for place, finding in _moved_cameras(positions, robot, measurements, findings, pool):
        (general if place is None else findings[place]).append(finding)
    common = find_shared([findings[position] for position in positions], robot.limits.trait_share)
    for position in positions:
        findings[position] = without_symptoms(findings[position], common)
    return general


def _once_each(findings: list[Finding]) -> list[Finding]:
    """Several checks can see one fault in a joint; the first has the best evidence."""
    kept: dict[object, Finding] = {}
    for finding in findings:
        is_of_a_joint = "channel" in finding.evidence and finding.check != "jump"
        kept.setdefault((finding.check, finding.stream) if is_of_a_joint else id(finding), finding)
    return list(kept.values())


def _moved_cameras(
    positions: Sequence[int], robot: Peers, measurements: MeasurementFile, findings: Findings, pool: Pool | None
) -> Iterator[tuple[int | None, Finding]]:
    """A camera's episodes must be seen in order, so each worker follows its own cameras, a batch at a time."""
    cameras = [name for name, spec in robot.specs.items() if spec.is_camera and robot.norm(Appearance, name).is_fixed]
    size = math.ceil(len(cameras) / (pool.size if pool else 1)) or 1
    shares = [[Views(camera, robot.limits) for camera in cameras[n : n + size]] for n in range(0, len(cameras), size)]
    episodes = ((p, measurements.loader(p), findings[p]) for p in positions if cameras)
    for batch in _batches(episodes, measurements, pool):
        shares = list(_mapped(partial(_follow_views, batch), shares, pool))
    for own in chain(*shares):
        for place, finding in own.findings():
            if place is None or all((f.check, f.stream) != (finding.check, finding.stream) for f in findings[place]):
                yield place, finding


def _follow_views(batch: Sequence[tuple[int, Loader, list[Finding]]], share: list[Views]) -> list[Views]:
    for position, load, findings in batch:
        measured = load()
        spoiling = [finding for finding in findings if finding.check in _SPOILS_THE_VIEW]
        spoilt = {camera for finding in spoiling for camera in finding.evidence.get("cameras", [finding.stream])}
        # In a short episode the arm and the objects stay put too, and would count as the scene.
        for views in share if measured.duration_s >= const.SYNC_S else ():
            if views.camera not in spoilt and (looks := measured.looks(views.camera)):
                views.add(position, measured.id, looks, _flip_of(findings, views.camera))
    return share


def _flip_of(findings: Sequence[Finding], camera: str) -> tuple[int, int]:
    edits = [edit for f in findings if f.stream == camera for edit in f.evidence.get("edits", ())]
    return -1 if PictureEdit.FLIP_VERTICAL in edits else 1, -1 if PictureEdit.FLIP_HORIZONTAL in edits else 1

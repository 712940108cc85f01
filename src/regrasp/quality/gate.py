"""Judging a dataset's measurements."""

from collections.abc import Callable, Iterable, Mapping

from regrasp.model.dataset import Dataset, episode_label
from regrasp.model.finding import Finding, Severity, verdict_of
from regrasp.quality.checks.completeness import check_completeness
from regrasp.quality.checks.outliers import check_outliers
from regrasp.quality.checks.ranges import check_finite, check_ranges
from regrasp.quality.checks.spikes import check_spikes
from regrasp.quality.checks.stillness import check_stillness
from regrasp.quality.checks.timing import check_camera_sync, check_timing
from regrasp.quality.checks.video import check_video
from regrasp.quality.declared_stats import check_declared_stats
from regrasp.quality.duplicates import Duplicates
from regrasp.quality.limits import Limits
from regrasp.quality.measurement import Measurement
from regrasp.quality.reference import Reference, peer_group, references
from regrasp.quality.result import DatasetResult, EpisodeResult, Figure, NotChecked
from regrasp.quality.storage import Spool
from regrasp.quality.symptoms import without_symptoms
from regrasp.quality.traits import Totals, find_traits, fold_common

Check = Callable[[Measurement, Reference, Limits], Iterable[Finding | NotChecked | Figure]]

CHECKS: tuple[Check, ...] = (
    check_completeness,
    check_finite,
    check_ranges,
    check_video,
    check_timing,
    check_camera_sync,
    check_stillness,
    check_spikes,
    check_outliers,
)


def judge(
    dataset: Dataset, spool: Spool, unreadable: Mapping[int, str], limits: Limits, duplicates: Duplicates
) -> DatasetResult:
    """`spool` and `unreadable` are keyed by position in `dataset.episodes`."""
    numbers = {position: ref.source_index for position, ref in enumerate(dataset.episodes)}
    findings: dict[int, list[Finding]] = {}
    totals, groups, facts = Totals(dataset.streams), {}, {}
    for position, measured in spool.items():
        totals.add(measured)
        groups[position] = peer_group(measured)
        facts[position] = measured.id, measured.task, measured.frames, measured.duration_s
        findings[position] = list(duplicates.check(measured, episode_label(dataset.name, numbers[position])))
    skipped: dict[int, dict[str, str]] = {position: {} for position in findings}
    figures: dict[int, dict[str, object]] = {}
    general, largest = list(dataset.findings), None
    for positions, reference in references(spool, groups, dataset.streams, limits):
        if largest is None or len(reference.robot.measurements) > len(largest.measurements):
            largest = reference.robot
        for position in positions:
            measured = spool[position]
            for outcome in (outcome for check in CHECKS for outcome in check(measured, reference, limits)):
                if isinstance(outcome, NotChecked):
                    skipped[position][outcome.check] = outcome.reason
                elif isinstance(outcome, Figure):
                    figures.setdefault(position, {})[outcome.name] = outcome.value
                else:
                    findings[position].append(outcome)
            findings[position] = without_symptoms(findings[position])
    if largest is not None:
        general += [*fold_common(findings, numbers, limits), *find_traits(dataset, totals, largest, limits)]
        is_whole = not unreadable and all(finding.check != "missing_episodes" for finding in dataset.findings)
        general += check_declared_stats(dataset, totals.moments, totals.ranks, is_whole, limits)
    for position, reason in unreadable.items():
        findings[position] = [Finding("unreadable", Severity.ERROR, reason)]
        skipped[position] = {"all": "it could not be read"}
    episodes = []
    for position, ref in enumerate(dataset.episodes):
        episode_id, task, frames, duration_s = facts.get(position, (None, None, 0, 0.0))
        own = _worst_first(findings[position])
        episodes.append(
            EpisodeResult(
                episode_id,
                dataset.name,
                ref.source_index,
                verdict_of(own),
                own,
                skipped[position],
                task,
                frames,
                duration_s,
                ref,
                figures.get(position, {}),
            )
        )
    return DatasetResult(dataset, _worst_first(general), episodes)


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.severity.rank)

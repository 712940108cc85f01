"""Measuring the episodes of some datasets in the workers, and judging each dataset."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from regrasp.engine.pool import Failure, Pool
from regrasp.gate.checks.ranges import refuse_unknown_ranges
from regrasp.gate.declared_stats import declared_quantiles
from regrasp.gate.duplicates import Duplicates
from regrasp.gate.judge import judge
from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import measure_packed
from regrasp.gate.result import CheckResult
from regrasp.gate.storage import MeasurementFile
from regrasp.model.dataset import Dataset
from regrasp.model.progress import Progress

if TYPE_CHECKING:
    from regrasp.gate.cache import MeasurementCache


def measure_and_judge(
    location: str,
    datasets: Sequence[Dataset],
    limits: Limits,
    pool: Pool,
    progress: Progress,
    video: bool,
    cache: "MeasurementCache | None" = None,
) -> CheckResult:
    """Episodes that `cache` has are not read, and the others are added to it."""
    refuse_unknown_ranges((spec for dataset in datasets for spec in dataset.streams.values()), limits)
    done, total = 0, sum(len(dataset.episodes) for dataset in datasets)
    progress("Checking", done, total)
    duplicates, results, scratch, measured = Duplicates(), [], MeasurementFile(), []
    for dataset in datasets:
        measurements, waiting, unreadable = MeasurementFile(scratch), [], {}
        for position, ref in enumerate(dataset.episodes):
            if cache is not None and (cached := cache.get(dataset, ref)) is not None:
                measurements.add(position, cached)
            else:
                waiting.append(position)
        done += len(measurements)
        work = partial(measure_packed, limits=limits, video=video, declared_stats=declared_quantiles(dataset))
        outcomes = pool.spread(work, (dataset.episodes[position] for position in waiting))
        for position, outcome in zip(waiting, outcomes, strict=True):
            if isinstance(outcome, Failure):
                unreadable[position] = outcome.message
            else:
                measurements.add(position, outcome.content)
                if cache is not None:
                    cache.put(dataset, dataset.episodes[position], outcome)
            done += 1
            progress("Checking", done, total)
        results.append(judge(dataset, measurements, unreadable, limits, duplicates, pool))
        measured.append((dataset, measurements))
    return CheckResult(location, limits, results, measured=measured)

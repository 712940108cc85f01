"""The gate's one entry point: measure each episode, compare it with its peers, and judge it."""

from dataclasses import replace

from regrasp.engine.pool import Pool
from regrasp.gate.comparing import add_differences
from regrasp.gate.datasets import measure_and_judge
from regrasp.gate.limits import GivenLimits, Limits, as_limits
from regrasp.gate.result import CheckResult
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.sources.source import Source


def run_gate(
    source: Source,
    limits: GivenLimits,
    pool: Pool,
    progress: Progress,
    *,
    video: bool = True,
    against: Source | None = None,
) -> CheckResult:
    """Give each episode a verdict, under the names and numbers of `source.datasets`.

    A store is judged whole, to find each episode's peers and copies. It reads only what it has not measured before,
    and saves the verdicts and the limits. In its result, a person's verdict replaces the gate's.

    Args:
        limits: Laid over those of the store that holds the episodes, or in which they were reviewed.
        video: Whether to decode the videos.
        against: Another source. What differs from it is added to the findings about each dataset.
    """
    if source.release:
        raise RegraspError(
            f"{source.location}: has the verdicts and repairs that it was made with. Make a new release."
        )
    if stored := source.stored():
        from regrasp.gate.store_check import check_and_save  # Checking a folder does not load the store.

        result = check_and_save(stored, source.datasets, limits, pool, progress, video)
    else:
        chosen = as_limits(limits, _limits_of_review(source))
        result = measure_and_judge(source.location, source.datasets, chosen, pool, progress, video)
    result = result if against is None else add_differences(result, against, video, pool, progress)
    # Only after saving, since an episode's name changes as its store grows.
    return result.map(lambda own: replace(own, findings=[finding.naming(own.label) for finding in own.findings]))


def _limits_of_review(source: Source) -> Limits | None:
    if (snapshot := source.reviewed_in()) is None:
        return None
    from regrasp.gate.record import saved_limits

    return saved_limits(snapshot)

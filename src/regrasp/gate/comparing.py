"""`regrasp check --against`: name what differs between a checked source and another set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from regrasp.engine.pool import Failure, Pool
from regrasp.gate import constants as const
from regrasp.gate.against import TRAINING, compare
from regrasp.gate.measure.episode import measure_packed
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import Peers, thinned
from regrasp.gate.result import CheckResult, worst_first
from regrasp.gate.storage import from_bytes
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.errors import SourceError
from regrasp.model.finding import Finding, Severity
from regrasp.model.progress import Progress
from regrasp.sources.source import Source


@np.errstate(over="ignore", invalid="ignore")
def add_differences(result: CheckResult, training: Source, video: bool, pool: Pool, progress: Progress) -> CheckResult:
    """Each dataset is compared with those of `training` that are most like it."""
    location, parts = training.location, []
    compared: dict[str, EpisodeRef] = {}
    known: dict[int, bytes | None] = {}  # By a ref's identity, since several datasets may share a baseline.

    def sample(dataset: Dataset) -> list[tuple[EpisodeRef, Measurement]]:
        refs = thinned(dataset.episodes, const.MOST_PEERS)
        missing = [ref for ref in refs if id(ref) not in known]
        outcomes = pool.spread(partial(measure_packed, limits=result.limits, video=video), missing)
        for done, (ref, outcome) in enumerate(zip(missing, outcomes, strict=True), 1):
            known[id(ref)] = None if isinstance(outcome, Failure) else outcome.content
            progress("Comparing", done, len(missing))
        return [(ref, from_bytes(packed)) for ref in refs if (packed := known[id(ref)])]

    # A store may have kept measurements with pictures, which the other side would lack.
    for dataset, measurements in result.measured if video or not result.is_store else ():
        sampled = set(thinned(range(len(dataset.episodes)), const.MOST_PEERS)).intersection(measurements.positions())
        known |= {id(dataset.episodes[position]): measurements.packed(position) for position in sampled}
    for part in result.datasets:
        own = {ref.source_index: measurement for ref, measurement in sample(part.dataset)}
        if not own:
            parts.append(part)
            continue
        baseline = _most_alike(part.dataset, training.datasets)
        measured = sample(baseline)
        if not measured:
            raise SourceError(
                f"{location}: no episode can be read, so there is nothing to compare with. Run `regrasp check` on it."
            )
        compared |= {m.id: ref for ref, m in measured}
        peers = Peers([m for _, m in measured], baseline.streams, result.limits)
        found = list(
            compare(own, part.dataset.streams, peers, len(baseline.episodes) <= const.MOST_PEERS, result.limits)
        )
        found = [replace(f, evidence={**f.evidence, "against": location}) for f in found or [_no_difference(video)]]
        parts.append(replace(part, findings=[*worst_first(found), *part.findings]))
    return replace(result, datasets=parts, against=location, compared=compared)


def _no_difference(video: bool) -> Finding:
    aspects = "cameras, lighting, calibration, lag and start poses" if video else "calibration, lag and start poses"
    return Finding(
        "no_difference", Severity.INFO, f"its streams, {aspects} are like {TRAINING}'s, as far as they could be checked"
    )


def _most_alike(dataset: Dataset, training: Sequence[Dataset]) -> Dataset:
    def shapes(other: Dataset) -> Mapping[str, tuple[int, ...]]:
        return {name: spec.shape for name, spec in other.streams.items()}

    readable = [other for other in training if other.episodes] or [replace(dataset, episodes=())]
    best = max(
        readable, key=lambda o: (len(shapes(o).items() & shapes(dataset).items()), o.embodiment == dataset.embodiment)
    )
    alike = [other for other in readable if shapes(other) == shapes(best) and other.embodiment == best.embodiment]
    return replace(best, episodes=[ref for other in alike for ref in other.episodes])

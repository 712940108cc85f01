"""`regrasp check --against`: name what differs between a checked source and another set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from regrasp.engine.pool import Failure, Pool
from regrasp.gate.against import TRAINING, compare
from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import measure_packed
from regrasp.gate.measurement import Measurement
from regrasp.gate.reference import MAX_PEERS, Peers
from regrasp.gate.result import CheckResult
from regrasp.gate.storage import from_bytes
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.errors import SourceError
from regrasp.model.finding import Finding, Severity
from regrasp.model.progress import Progress


class Sample:
    """Keeps the measurements of evenly spread episodes. As a `MeasurementCache`, it saves decoding them twice."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._wanted = {id(ref) for dataset in datasets for ref in _spread(dataset)}
        self._packed: dict[int, bytes] = {}

    def get(self, episode: EpisodeRef) -> bytes | None:
        return self._packed.get(id(episode))

    def put(self, episode: EpisodeRef, measurement: bytes) -> None:
        if id(episode) in self._wanted:
            self._packed[id(episode)] = measurement

    def measure(
        self, dataset: Dataset, limits: Limits, video: bool, pool: Pool, progress: Progress
    ) -> list[tuple[EpisodeRef, Measurement]]:
        missing = [ref for ref in _spread(dataset) if self.get(ref) is None]
        outcomes = pool.spread(partial(measure_packed, limits=limits, video=video), missing)
        for done, (ref, outcome) in enumerate(zip(missing, outcomes, strict=True), 1):
            if not isinstance(outcome, Failure):
                self._packed[id(ref)] = outcome
            progress("Comparing", done, len(missing))
        return [(ref, from_bytes(packed)) for ref in _spread(dataset) if (packed := self.get(ref))]


def _spread(dataset: Dataset) -> Sequence[EpisodeRef]:
    return dataset.episodes[:: -(-len(dataset.episodes) // MAX_PEERS) or 1]


@np.errstate(over="ignore", invalid="ignore")
def add_differences(
    result: CheckResult,
    sample: Sample,
    location: str,
    training: Sequence[Dataset],
    video: bool,
    pool: Pool,
    progress: Progress,
) -> CheckResult:
    """Each dataset is compared with those of `training` that are most like it."""
    parts = []
    compared: dict[str, EpisodeRef] = {}
    for part in result.datasets:
        own = {ref.source_index: m for ref, m in sample.measure(part.dataset, result.limits, video, pool, progress)}
        if not own:
            parts.append(part)
            continue
        baseline = _most_alike(part.dataset, training)
        measured = sample.measure(baseline, result.limits, video, pool, progress)
        if not measured:
            raise SourceError(
                f"{location}: no episode can be read, so there is nothing to compare with. Run `regrasp check` on it."
            )
        compared |= {m.id: ref for ref, m in measured}
        peers = Peers([m for _, m in measured], baseline.streams, result.limits)
        found = list(compare(own, part.dataset.streams, peers, len(baseline.episodes) <= MAX_PEERS, result.limits))
        found = [replace(f, evidence={**f.evidence, "against": location}) for f in found or [_no_difference(video)]]
        parts.append(replace(part, findings=[*sorted(found, key=lambda f: -f.severity.rank), *part.findings]))
    return replace(result, datasets=parts, against=location, compared=compared)


def _no_difference(video: bool) -> Finding:
    seen = "cameras, lighting, calibration, lag and start poses" if video else "calibration, lag and start poses"
    return Finding(
        "no_difference", Severity.INFO, f"its streams, {seen} are like {TRAINING}'s, as far as they could be checked"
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

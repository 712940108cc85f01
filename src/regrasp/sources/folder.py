"""Folders of recordings as a source, with what people have since said of them in a store."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from regrasp.catalog.carried import SPANS, carried_spans, carried_trim, carried_verdict
from regrasp.catalog.recorded import settled_outcomes
from regrasp.engine.pool import Failure, Pool
from regrasp.formats.control import Control, read_control
from regrasp.gate.result import CheckResult
from regrasp.gate.saved import saved_limits
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.sources.entry import Entry, GivenLimits, Source
from regrasp.sources.store import originals_of, with_catalog
from regrasp.store.annotations import CORRECTIONS, whole_values
from regrasp.store.context import UNIT_PREFIX
from regrasp.store.lineage import Lineage, episode_rows, is_called
from regrasp.store.store import Snapshot
from regrasp.video.identity import episode_id
from regrasp.workflows.check import as_limits, check_datasets


@dataclass(frozen=True, eq=False)
class FolderSource(Source):
    """Attributes:
    origins: By dataset, the location that the user gave for it.
    weights: By location, how often to sample it.
    catalogs: The stores that may know its episodes; the first that knows one has the say.
    """

    origins: Mapping[str, str]
    weights: Mapping[str, float]
    catalogs: Sequence[Snapshot]
    split: str | None

    def entries(self, pool: Pool, progress: Progress) -> list[Entry]:
        """Each episode's signals are read, for the outcome and the labels that it carries."""
        entries: list[Entry] = []
        rates: dict[str | None, float] = {}
        total = sum(len(dataset.episodes) for dataset in self.datasets)
        for dataset in (dataset for dataset in self.datasets if dataset.episodes):
            blanks, stated = self._blank_entries(dataset), {}
            read = partial(_read, last=dataset.episodes[-1].source_index, needs_id=bool(self.catalogs))
            for number, outcome in enumerate(pool.spread(read, blanks)):
                if not isinstance(outcome, Failure):  # The plan says why it cannot be written.
                    stated[number] = outcome
                progress("Reading", len(entries) + number + 1, total)
            controls = settled_outcomes({number: own.control for number, own in stated.items()}, dataset)
            for number, own in stated.items():
                blanks[number] = replace(own.entry, ref=blanks[number].ref, outcome=controls[number].outcome)
                rates[own.entry.id] = own.rate_hz
            entries += blanks
        for snapshot in reversed(self.catalogs):
            entries = _as_reviewed(entries, rates, snapshot, self.split)
        return entries

    def check(self, limits: GivenLimits, pool: Pool, progress: Progress) -> CheckResult:
        """The limits are those of the store in which it was reviewed."""
        knows = (snapshot for snapshot in self.catalogs if _has_arrived(snapshot, self.originals()))
        chosen = as_limits(limits, next(map(saved_limits, knows), None))
        return check_datasets(self.location, self.datasets, chosen, pool, progress=progress)

    def originals(self) -> list[str]:
        return list(dict.fromkeys(self.origins.values()))

    def _blank_entries(self, dataset: Dataset) -> list[Entry]:
        parts, weight = {} if self.split == "none" else dataset.parts, self.weights.get(self.origins[dataset.name], 1)
        return [
            Entry(dataset.name, ref, license=dataset.license, part=parts.get(ref.source_index, TRAIN), weight=weight)
            for ref in dataset.episodes
        ]


@dataclass(frozen=True)
class _Stated:
    entry: Entry
    control: Control
    rate_hz: float


def _has_arrived(snapshot: Snapshot, locations: Sequence[str]) -> bool:
    return any(is_called(source, "", location) for source in originals_of(snapshot)[1:] for location in locations)


def _read(entry: Entry, last: int, needs_id: bool) -> _Stated:
    episode = entry.ref.load()
    fields, control = episode.manifest.attributes, read_control(episode, is_last=entry.ref.source_index >= last)
    verdict, own_id = carried_verdict(fields), None
    if needs_id:
        with suppress(RegraspError):
            own_id = episode_id(episode)
    entry = replace(
        entry, id=own_id, verdict=verdict, is_reviewed=bool(verdict), trim_s=carried_trim(fields), regime=control.regime
    )
    return _Stated(entry, control, episode.manifest.rate_hz)


def _as_reviewed(
    entries: Sequence[Entry], rates: Mapping[str | None, float], snapshot: Snapshot, split: str | None
) -> list[Entry]:
    """Episodes are matched by what was recorded, so a folder may have been moved or renumbered since."""
    lineage = Lineage(snapshot)
    current = [entry.id and lineage.current(entry.id) for entry in entries]
    rows = episode_rows(snapshot, set(filter(None, current)), ["rate_hz"])
    corrections = whole_values(snapshot, CORRECTIONS, rows)
    known = with_catalog([replace(e, id=own) for e, own in zip(entries, current, strict=True)], snapshot, split)
    merged = []
    for stated, entry in zip(entries, known, strict=True):
        if entry.id is None or entry.id not in rows:
            merged.append(stated)
            continue
        # A recording with no times may have been reviewed at another rate than it is now given.
        scale = rows[entry.id]["rate_hz"] / rates[stated.id]
        spans = [
            {**span, "start_s": span["start_s"] * scale, "end_s": span["end_s"] * scale}
            for span in carried_spans(entry.labels)
        ]
        fixes = {key: value for key, value in corrections.get(entry.id, {}).items() if not key.startswith(UNIT_PREFIX)}
        labels = {key: value for key, value in {**entry.labels, SPANS: spans or None}.items() if value is not None}
        is_overruled = entry.is_reviewed or not stated.is_reviewed
        merged.append(
            replace(
                entry,
                id=stated.id,
                verdict=entry.verdict if is_overruled else stated.verdict,
                is_reviewed=entry.is_reviewed or stated.is_reviewed,
                trim_s=carried_trim(labels) or stated.trim_s,
                outcome=entry.outcome or stated.outcome,
                corrections=fixes,
                labels=labels,
                part=stated.part if entry.part == TRAIN else entry.part,
            )
        )
    return merged

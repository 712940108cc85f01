"""The entries of a folder: what its recordings carry, under what people have since said of them in a store."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from regrasp.align.series import Array
from regrasp.catalog.carried import SPANS, VERDICT, CarriedFields
from regrasp.catalog.copies import copies_among, landmarks_of
from regrasp.catalog.edited import find_earlier_selves
from regrasp.catalog.parts import NO_PART, NO_SPLIT, HeldOutGroups
from regrasp.engine.pool import Failure, Pool
from regrasp.engine.spool import SpoolFolder
from regrasp.formats.control import Control, read_control, settled_outcomes
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Regime
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.sources.entry import Entry
from regrasp.sources.kept import keep
from regrasp.sources.store import originals_of, with_catalog
from regrasp.store.annotations import CORRECTIONS, REVIEW, whole_values
from regrasp.store.context import UNIT_PREFIX
from regrasp.store.episodes import first_arrivals
from regrasp.store.lineage import Lineage, episode_rows, is_called
from regrasp.store.store import Snapshot
from regrasp.video.identity import episode_id


@dataclass(frozen=True)
class _Stated:
    """What one recording says of itself."""

    entry: Entry
    control: Control
    rate_hz: float
    landmarks: Sequence[Array]


def read_entries(
    datasets: Sequence[Dataset],
    folders: Sequence[str],
    weights: Mapping[str, float],
    catalogs: Sequence[Snapshot],
    split: str | None,
    pool: Pool,
    progress: Progress,
) -> list[Entry]:
    """Read each episode's signals, for the outcome and the labels that it carries. `weights` is by dataset name."""
    entries: list[Entry] = []
    rates: dict[str | None, float] = {}
    landmarks: dict[int, Sequence[Array]] = {}
    has_split = any(snapshot.names("split") for snapshot in catalogs)
    holds_out = split != NO_SPLIT and (has_split or any(dataset.parts for dataset in datasets))
    total = sum(len(dataset.episodes) for dataset in datasets)
    for dataset in (dataset for dataset in datasets if dataset.episodes):
        blanks, stated = _blank_entries(dataset, weights[dataset.name], split), {}
        last = dataset.episodes[-1].source_index
        read = partial(_read, last=last, needs_id=bool(catalogs), holds_out=holds_out, spool=pool.spool)
        for number, outcome in enumerate(pool.spread(read, blanks)):
            if not isinstance(outcome, Failure):  # The plan says why it cannot be written.
                stated[number] = outcome
            progress("Reading", len(entries) + number + 1, total)
        controls = settled_outcomes({number: own.control for number, own in stated.items()}, dataset)
        for number, own in stated.items():
            blanks[number] = replace(own.entry, ref=blanks[number].ref, outcome=controls[number].outcome)
            rates[own.entry.id], landmarks[len(entries) + number] = own.rate_hz, own.landmarks
        entries += blanks
    rejected, held_by_source = set[int](), {number for number, entry in enumerate(entries) if entry.part != TRAIN}
    for snapshot in reversed(catalogs):
        entries, own_rejected = _as_reviewed(entries, rates, snapshot, folders, split)
        rejected |= own_rejected
    for number in rejected:  # Where stores disagree, nothing says which was later.
        labels = {**entries[number].labels, VERDICT: Verdict.REJECT.value}
        entries[number] = replace(entries[number], verdict=Verdict.REJECT, labels=labels)
    for copies in copies_among(landmarks, lambda number: entries[number].load()):
        if any(number in held_by_source or entries[number].part not in (TRAIN, NO_PART) for number in copies):
            for number in (number for number in copies if entries[number].part == TRAIN):
                entries[number] = replace(entries[number], part=NO_PART)
    return entries


def has_arrived(snapshot: Snapshot, locations: Sequence[str]) -> bool:
    """Whether the store has taken episodes from any of `locations`."""
    return any(is_called(source, "", location) for source in originals_of(snapshot)[1:] for location in locations)


def _blank_entries(dataset: Dataset, weight: float, split: str | None) -> list[Entry]:
    parts = {} if split == NO_SPLIT else dataset.parts
    return [
        Entry(dataset.name, ref, license=dataset.license, part=parts.get(ref.source_index, TRAIN), weight=weight)
        for ref in dataset.episodes
    ]


def _read(entry: Entry, last: int, needs_id: bool, holds_out: bool, spool: SpoolFolder | None) -> _Stated:
    episode = entry.ref.load()
    control = read_control(episode, is_last=entry.ref.source_index >= last)
    carried, own_id = CarriedFields.of(episode.manifest.attributes), None
    if needs_id:
        with suppress(RegraspError):
            own_id = episode_id(episode)
    entry = replace(entry, id=own_id, verdict=carried.verdict, is_reviewed=bool(carried.verdict), trim_s=carried.trim_s)
    entry = replace(entry, regime=control.regime, kept=keep(episode, spool))
    return _Stated(entry, control, episode.manifest.rate_hz, landmarks_of(episode) if holds_out else ())


def _current_ids(entries: Sequence[Entry], snapshot: Snapshot, folders: Sequence[str]) -> list[str | None]:
    """Episodes are matched by what was recorded, so a folder may have been moved, renumbered or encoded again since."""
    lineage = Lineage(snapshot)
    current = [entry.id and lineage.current(entry.id) for entry in entries]
    known = episode_rows(snapshot, set(filter(None, current)), ()).keys()
    newcomers = {number: entry.load for number, entry in enumerate(entries) if current[number] not in known}
    earlier = find_earlier_selves(snapshot, folders, known, newcomers)
    return [earlier.get(number, own) for number, own in enumerate(current)]


def _as_reviewed(
    entries: Sequence[Entry],
    rates: Mapping[str | None, float],
    snapshot: Snapshot,
    folders: Sequence[str],
    split: str | None,
) -> tuple[list[Entry], set[int]]:
    """Also gives the places of those that a person rejected in this store."""
    current, current_of = _current_ids(entries, snapshot, folders), Lineage(snapshot).current
    rows = episode_rows(snapshot, set(filter(None, current)), ["rate_hz"])
    corrections = whole_values(snapshot, CORRECTIONS, rows)
    known = with_catalog([replace(e, id=own) for e, own in zip(entries, current, strict=True)], snapshot, split)
    arrivals, merged = first_arrivals(snapshot, rows), []
    purged = {row["episode"] for row in snapshot.rows("tombstones", ["episode"], episode=set(filter(None, current)))}
    is_grown = len(rows) < len(entries) and has_arrived(snapshot, folders)
    groups = HeldOutGroups.read(snapshot, split) if is_grown else None
    for stated, entry in zip(entries, known, strict=True):
        if entry.id in rows and entry.verdict is Verdict.PASS and entry.id != current_of(str(stated.id)):
            # It has been edited, and nobody has seen it as it is now.
            entry = replace(entry, verdict=None, is_reviewed=False, labels={**entry.labels, VERDICT: None})
        if entry.id is None or entry.id not in rows:
            part = (
                groups.part_of(stated.load().manifest) if groups and stated.part == TRAIN and stated.id else stated.part
            )
            merged.append(replace(stated, part=part, is_purged=stated.is_purged or entry.id in purged))
            continue
        # A recording with no times may have been reviewed at another rate than it is now given.
        scale = rows[entry.id]["rate_hz"] / rates[stated.id]
        spans = [
            {**span, "start_s": span["start_s"] * scale, "end_s": span["end_s"] * scale}
            for span in CarriedFields.of(entry.labels).spans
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
                trim_s=CarriedFields.of(labels).trim_s or stated.trim_s,
                outcome=entry.outcome or stated.outcome,
                regime=stated.regime if entry.regime == Regime.UNKNOWN else entry.regime,
                license=fixes.get("license", arrivals[entry.id].license) or stated.license,
                corrections=fixes,
                labels=labels,
                part=stated.part if entry.part == TRAIN else entry.part,
            )
        )
    verdicts = whole_values(snapshot, REVIEW, rows)
    return merged, {n for n, own in enumerate(current) if verdicts.get(own or "", {}).get("verdict") == Verdict.REJECT}

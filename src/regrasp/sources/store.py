"""A store as a source, and what a store knows of episodes wherever they are read from."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regrasp.catalog import lerobot_scores
from regrasp.catalog.carried import SPANS, VERDICT, span_field
from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import read_terms
from regrasp.catalog.lookup import StorePath
from regrasp.catalog.origins import Origins
from regrasp.catalog.parts import held_out
from regrasp.catalog.phases import outside_marks, phase_spans, read_marks, read_named_phases
from regrasp.engine.pool import Pool
from regrasp.formats.control import PHASE
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.sources.entry import Entry
from regrasp.sources.reading import Reading
from regrasp.sources.source import Source
from regrasp.sources.stored import StoredEpisodes
from regrasp.store import annotations, opinions
from regrasp.store.annotations import ADVANTAGES, EVENTS, GATE, PROPOSALS, RECORDED, REVIEW, SCORES, TRIM, Label
from regrasp.store.arrivals import source_paths
from regrasp.store.context import COMPUTED
from regrasp.store.store import Snapshot, Store
from regrasp.store.vocabulary import read_vocabulary

# The episode itself carries these, or they describe the store and not the episode.
_NOT_LABELS = (*COMPUTED, "source", "task", "embodiment", "license", "outcome_from", "verdict", "source_part")
_NOT_SPANS = (GATE, RECORDED, SCORES, ADVANTAGES, PROPOSALS)


@dataclass(frozen=True, eq=False)
class StoreSource(Source):
    """`episodes` are those of `datasets`, on the clock that the store's labels go by."""

    episodes: StoredEpisodes
    split: str | None

    @classmethod
    def open(
        cls, location: StorePath, reading: Reading | None = None, where: str | None = None, split: str | None = None
    ) -> "StoreSource":
        """Of `reading`, only the rate applies."""
        reading = reading or Reading()
        reading.refuse_for_store(location, allows_rate=True)
        episodes = StoredEpisodes.read(store := Store.open(location), where)
        name = store.location if location is None else str(location)
        return cls(name, reading.apply(episodes.datasets), episodes, split, store=store)

    def entries(self, pool: Pool, progress: Progress) -> list[Entry]:
        entries = [Entry(dataset, ref, ref.id, license=ref.license) for (dataset, _), ref in self.episodes.refs.items()]
        return with_catalog(entries, self.episodes.store.snapshot(), self.split)

    def originals(self) -> list[str]:
        return originals_of(self.episodes.store.snapshot())

    def stored(self) -> StoredEpisodes:
        return self.episodes


def originals_of(snapshot: Snapshot) -> list[str]:
    """The store, and every source that it has taken episodes from."""
    return [snapshot.location, *source_paths(snapshot)]


def with_catalog(entries: Sequence[Entry], snapshot: Snapshot, split: str | None) -> list[Entry]:
    """Lay the store's verdicts, trims, labels, parts and licence terms over the entries whose IDs it holds."""
    table = EpisodeTable.read(snapshot)
    table = table.take(table.mask_of(str(entry.id) for entry in entries))
    if not len(table):
        return list(entries)
    rows = dict(zip(table.ids, table.table.to_pylist(), strict=True))
    reviews, trims = annotations.whole_values(snapshot, REVIEW, rows), annotations.read_trims(snapshot, rows)
    parts, spans = held_out(snapshot, split), labelled_spans(snapshot, rows)
    refusals = license_refusals(snapshot, table, "research") if read_terms(snapshot) else {}

    def described(entry: Entry, episode: str) -> Entry:
        row, trim, person = rows[episode], trims.get(episode), reviews.get(episode, {}).get("verdict")
        own = [*spans[episode], *([replace(trim, values={TRIM: True})] if trim else [])]
        return replace(
            entry,
            verdict=Verdict(row["verdict"]) if row["verdict"] else None,
            is_reviewed=person is not None,
            trim_s=trim.place[:2] if trim else None,
            outcome=row.get("outcome"),
            regime=row["regime"],
            labels={**_labels(row), VERDICT: person, SPANS: span_field(own)},
            part=parts.get(episode, TRAIN),
            license_refusal=refusals.get(episode),
        )

    return [described(entry, entry.id) if entry.id and entry.id in rows else entry for entry in entries]


def license_refusals(snapshot: Snapshot, table: EpisodeTable, use: str) -> dict[str, str]:
    """By ID, why today's terms forbid that use."""
    clearance = Origins(snapshot, find_twins(snapshot)).clear(table, use)
    reasons = {text: " and ".join(ruling.refusals) for text, ruling in clearance.rulings.items()}
    return {episode: reasons[text] for text, ids in clearance.episodes.items() if reasons[text] for episode in ids}


def _labels(row: Mapping[str, Any]) -> dict[str, Any]:
    known = {key: value for key, value in row.items() if value is not None and key not in _NOT_LABELS}
    return {key: value for key, value in known.items() if (key, value) != ("regime", "unknown")}


def labelled_spans(snapshot: Snapshot, ids: Collection[str]) -> dict[str, list[Label]]:
    """Without trims. A rule's or a model's phase gives way to a person's, so those that overlap run side by side.

    Phases are in a person's words, because a trainer reads them as instructions.
    """
    spans: dict[str, list[Label]] = defaultdict(list)
    for name in sorted(snapshot.names(annotations.KIND), key=lambda name: (name != EVENTS, name)):
        if name not in _NOT_SPANS and not name.startswith((opinions.PREFIX, lerobot_scores.PREFIX)):
            for episode, labels in annotations.read_set(snapshot, name, episodes=ids).items():
                spans[episode] += [label for label in labels if label.end_s and TRIM not in label.values]
    for episode, marks in read_marks(snapshot, [one for one, own in spans.items() if phase_spans(own)]).items():
        spans[episode] = [part for label in spans[episode] for part in outside_marks(label, marks.spans)]
    for episode, phases in read_named_phases(snapshot, ids).items():
        marked = {(one.start_s, one.end_s) for one in phase_spans(spans[episode])}
        proposed = (one for one in phases.spans if (one.start_s, one.end_s) not in marked)
        spans[episode][:0] = [Label(episode, {PHASE: one.name}, one.start_s, one.end_s) for one in proposed]
    vocabulary = read_vocabulary(snapshot)
    for own in spans.values():
        for n, label in enumerate(own):
            if isinstance(term := label.values.get(PHASE), str):
                own[n] = replace(label, values={**label.values, PHASE: vocabulary.words(PHASE, term)})
    return spans

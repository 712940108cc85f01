"""An episode's phases as they stand: a person's marks, over a model's proposals, or else those that recur."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from regrasp.formats.control import PHASE, Stretch
from regrasp.store import annotations
from regrasp.store.annotations import EVENTS, KIND, PROPOSALS, Label
from regrasp.store.store import Snapshot
from regrasp.store.vocabulary import read_vocabulary

PHASE_NAMES = "phase_names"
"""The key, in `PROPOSALS`, of a task's phases in their usual order."""
PROPOSED_PHASE = "proposed_phase"
"""What was proposed for an episode that a person has marked. There `phase` is only what their marks leave standing."""
_TOUCHING_S = 0.02


@dataclass(frozen=True)
class Marks:
    """Phases that people marked in one episode. `source` names the newest version that holds them."""

    spans: Sequence[Stretch]
    source: str
    commit: int


@dataclass(frozen=True)
class NumberedPhase:
    """Numbers run from 1, in the task's usual order."""

    number: int
    name: str | None
    start_s: float
    end_s: float


@dataclass(frozen=True)
class EpisodePhases:
    """`count` is how many its task has."""

    count: int
    spans: Sequence[NumberedPhase]


def read_marks(snapshot: Snapshot, ids: Collection[str]) -> dict[str, Marks]:
    found: dict[str, list[tuple[int, str, Stretch]]] = defaultdict(list)
    for name in snapshot.names(KIND):
        versions = snapshot.versions(KIND, name)
        commits = {row["version"]: row["commit"] for row in versions if row["document"]["author_kind"] == "person"}
        for episode, labels in annotations.read_set(snapshot, name, episodes=ids).items() if commits else ():
            for label in labels:
                if label.version in commits and (span := _span_of(label)):
                    found[episode].append((commits[label.version], f"{name}@{label.version}", span))
    vocabulary, marks = read_vocabulary(snapshot), {}
    for episode, own in found.items():
        commit, source = max(one[:2] for one in own)
        spans = {replace(span, name=vocabulary.forward(PHASE, str(span.name))) for _, _, span in own}
        marks[episode] = Marks(sorted(spans, key=lambda span: (span.start_s, span.end_s, span.name)), source, commit)
    return marks


def phase_spans(labels: Sequence[Label]) -> list[Stretch]:
    return [span for label in labels if (span := _span_of(label))]


def as_proposed(labels: Sequence[Label]) -> list[Label]:
    """Of an episode's labels in `PROPOSALS`, its phases before any correction."""
    kept = [replace(x, values={PHASE: x.values[PROPOSED_PHASE]}) for x in labels if PROPOSED_PHASE in x.values]
    return kept or [label for label in labels if _span_of(label)]


def beside_marks(proposed: Sequence[Label], marked: Sequence[Stretch]) -> list[Label]:
    """An episode's proposed phases as they are saved, so that its `phase` spans and the marks never disagree."""
    if not (proposed and marked):
        return list(proposed)
    standing = {
        (x.start_s, x.end_s): {PHASE: x.name} for x in corrected(phase_spans(proposed), marked) if x not in marked
    }
    kept = [
        replace(label, values={PROPOSED_PHASE: span.name, **standing.pop((span.start_s, span.end_s), {})})
        for label, span in zip(proposed, phase_spans(proposed), strict=True)
    ]
    return [*kept, *(Label(proposed[0].episode, values, *place) for place, values in standing.items())]


def outside_marks(label: Label, marked: Sequence[Stretch]) -> list[Label]:
    """A label with a phase that is not itself a mark keeps that phase only where there is no mark."""
    span = _span_of(label)
    if not span or any((x.start_s, x.end_s) == (span.start_s, span.end_s) for x in marked):
        return [label]
    rest = replace(label, values={key: value for key, value in label.values.items() if key != PHASE})
    return [rest, *(Label(label.episode, {PHASE: x.name}, x.start_s, x.end_s) for x in _without([span], marked))]


def corrected(proposed: Sequence[Stretch], marked: Sequence[Stretch]) -> list[Stretch]:
    """A mark takes the place of the proposed span of its name, whose neighbours then end where the mark does.

    Where phases run side by side, as two arms' do, a few such corrections leave the other arm's alone.
    """
    kept, names = list(proposed), {span.name for span in proposed}
    is_layered = any(min(a.end_s, b.end_s) - max(a.start_s, b.start_s) > _TOUCHING_S for a, b in combinations(kept, 2))
    spared = names if is_layered and 2 * len(marked) <= len(proposed) else set()
    for mark in marked:
        namesakes = [span for span in kept if span.name == mark.name]
        for old in [span for span in namesakes if _overlap(span, mark)] or namesakes * (len(namesakes) == 1):
            kept.remove(old)
            before = [n for n, span in enumerate(kept) if abs(span.end_s - old.start_s) < _TOUCHING_S]
            after = [n for n, span in enumerate(kept) if abs(span.start_s - old.end_s) < _TOUCHING_S]
            # A mark may lie inside a neighbour, which must not be left on both sides of it.
            earliest_s = min([old.start_s, *(kept[n].start_s for n in before if _overlap(kept[n], mark))])
            latest_s = max([old.end_s, *(kept[n].end_s for n in after if _overlap(kept[n], mark))])
            for n in before if mark.end_s > earliest_s else ():
                kept[n] = replace(kept[n], end_s=min(mark.start_s, latest_s))
            for n in after if mark.start_s < latest_s else ():
                kept[n] = replace(kept[n], start_s=max(mark.end_s, earliest_s))
    kept = [span for span in kept if span.end_s - span.start_s > _TOUCHING_S]
    kept = _without(kept, [mark for mark in marked if mark.name not in spared])
    return sorted([*kept, *marked], key=lambda span: span.start_s)


def read_named_phases(snapshot: Snapshot, ids: Collection[str]) -> dict[str, EpisodePhases]:
    """Of the episodes whose tasks have examples."""
    proposals = annotations.read_set(snapshot, PROPOSALS, episodes=ids)
    return named_phases(snapshot, proposals, read_marks(snapshot, proposals) if proposals else {})


def named_phases(
    snapshot: Snapshot, proposals: Mapping[str, Sequence[Label]], marks: Mapping[str, Marks]
) -> dict[str, EpisodePhases]:
    vocabulary, found = read_vocabulary(snapshot), {}
    for episode, labels in proposals.items():
        if names := labels[0].values.get(PHASE_NAMES) if labels else None:
            found_spans = phase_spans(as_proposed(labels))
            proposed = [replace(one, name=vocabulary.forward(PHASE, str(one.name))) for one in found_spans]
            spans = corrected(proposed, marks[episode].spans if episode in marks else ())
            order = [*dict.fromkeys([*(vocabulary.forward(PHASE, name) for name in names), *(x.name for x in spans)])]
            numbered = [NumberedPhase(order.index(one.name) + 1, one.name, one.start_s, one.end_s) for one in spans]
            found[episode] = EpisodePhases(len(order), numbered)
    return found


def read_phases(snapshot: Snapshot, ids: Collection[str]) -> dict[str, EpisodePhases]:
    """Of each episode that has been annotated, without its idle ends."""
    found = {}
    for episode, labels in annotations.read_set(snapshot, EVENTS, episodes=ids).items():
        spans = [
            NumberedPhase(int(label.values["phase_number"]), label.values.get(PHASE), label.start_s, label.end_s)
            for label in labels
            if label.values.get("phase_number") and label.start_s is not None and label.end_s is not None
        ]
        found[episode] = EpisodePhases(labels[0].values.get("phases", 1), spans)
    return found | read_named_phases(snapshot, ids)


def _span_of(label: Label) -> Stretch | None:
    if label.start_s is None or label.end_s is None or not label.values.get(PHASE):
        return None
    return Stretch(label.start_s, label.end_s, str(label.values[PHASE]))


def _without(spans: list[Stretch], marked: Sequence[Stretch]) -> list[Stretch]:
    for mark in marked:
        sides = (
            (replace(span, end_s=min(span.end_s, mark.start_s)), replace(span, start_s=max(span.start_s, mark.end_s)))
            for span in spans
        )
        spans = [side for pair in sides for side in pair if side.end_s - side.start_s > _TOUCHING_S]
    return spans


def _overlap(one: Stretch, other: Stretch) -> bool:
    return one.start_s < other.end_s and other.start_s < one.end_s

"""All the labels of one episode, arranged for its page."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from regrasp.catalog.phases import PROPOSED_PHASE
from regrasp.model.finding import Finding
from regrasp.review.curves import LabelCurve, SourcedLabel, is_point, label_curves, reward_curves
from regrasp.review.findings import findings_in
from regrasp.review.history import HistoryEntry, history_of
from regrasp.review.index import UNDO, Index, ListedEpisode
from regrasp.review.session import ReviewSession
from regrasp.store import annotations, opinions
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, GATE, REVIEW, TRIM
from regrasp.store.lineage import Lineage
from regrasp.store.opinions import JUDGED, find_disputed, own_set
from regrasp.store.rows import AnnotationRow
from regrasp.store.vocabulary import read_vocabulary

PREDICTED = "predicted_"
_MOST_SPANS = 1000


@dataclass(frozen=True)
class ShownSpan:
    start_s: float | None
    end_s: float | None
    frame: int | None
    values: Mapping[str, Any]
    source: str
    author: str
    kind: str
    is_editable: bool


@dataclass(frozen=True)
class ShownOpinion:
    reviewer: str
    is_own: bool
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Suggestion:
    key: str
    value: Any
    author: str
    success_probability: Any
    source: str
    is_accepted: bool


@dataclass(frozen=True)
class Giver:
    author: str
    kind: str


@dataclass(frozen=True)
class KeptSpan:
    start_s: float | None
    end_s: float | None


@dataclass(frozen=True)
class EpisodeDetails(ListedEpisode):
    """As it is at `commit`. `disputed` has the keys on which reviewers differ."""

    commit: int
    given_by: dict[str, Giver]
    findings: list[Finding]
    not_checked: list[str]
    spans: list[ShownSpan]
    trim: KeptSpan | None
    curves: list[LabelCurve]
    opinions: list[ShownOpinion]
    disputed: list[str]
    suggestions: list[Suggestion]
    history: list[HistoryEntry]


def describe_episode(session: ReviewSession, reviewer: str, name: str) -> EpisodeDetails:
    with session.reading() as index:
        listed = index.episode(name)
        episode, family = listed.id, Lineage(index.snapshot).family([listed.id])
        rows = annotations.read_rows(index.snapshot, episode=family)
        rows = [one for one in rows if one["set_name"] != GATE or one["episode"] == episode]
        labels = _ranked_labels(index, rows)
        gate = [label for set_name, _, label in labels if set_name == GATE]
        by_reviewer = [
            ShownOpinion(version.author, set_name == own_set(reviewer), label.values)
            for set_name, version, label in labels
            if set_name.startswith(opinions.PREFIX) and label.is_whole
        ]
        shared = [one for one in labels if one.set_name != GATE and not one.set_name.startswith(opinions.PREFIX)]
        trims = [label for set_name, _, label in shared if set_name == REVIEW and label.end_s and TRIM in label.values]
        return EpisodeDetails(
            id=episode,
            title=listed.title,
            commit=index.commit,
            facts=listed.facts,
            given_by=_given_by(shared, rows, index),
            findings=[finding.naming(listed.title) for finding in findings_in(gate)],
            not_checked=next((label.values["not_checked"] for label in gate if "verdict" in label.values), []),
            spans=list(islice(_spans(shared), _MOST_SPANS)),
            trim=KeptSpan(trims[-1].start_s, trims[-1].end_s) if trims else None,
            curves=[*label_curves(shared), *reward_curves(listed, shared)],
            opinions=by_reviewer,
            disputed=find_disputed(index.snapshot, [episode]).get(episode, []) if by_reviewer[1:] else [],
            suggestions=_suggestions(shared, read_vocabulary(index.snapshot).terms),
            history=history_of(index, reviewer, rows, family),
        )


def _ranked_labels(index: Index, rows: list[AnnotationRow]) -> list[SourcedLabel]:
    """The label that outranks the others comes last."""
    labels = [
        SourcedLabel(name, index.versions[name, label.version or 0], label)
        for name, row in {row["set_name"]: row for row in rows}.items()
        for label in annotations.labels_in(row["episode"], row)
    ]
    return sorted(labels, key=lambda one: (one.version.author_kind == "person", one.version.commit))


def _given_by(labels: list[SourcedLabel], rows: list[AnnotationRow], index: Index) -> dict[str, Giver]:
    """Who gave each value. A whole label is rewritten with every key, so its own version does not tell.

    A value that comes back by an undo, or because an opinion was withdrawn, is still that of whoever gave it first.
    """
    wholes = [(row, json.loads(row["whole"]["labels"]) if row["whole"] else {}) for row in rows]
    own = {row["commit"]: values for row, values in wholes if row["set_name"].startswith(opinions.PREFIX)}
    given: dict[tuple[str, str], list[tuple[object, int]]] = defaultdict(list)
    last: dict[str, Mapping[str, Any]] = defaultdict(dict)
    for row, values in wholes:
        name = row["set_name"]
        is_undo = index.versions[name, row["version"]].message.startswith(UNDO)
        for key, value in ((key, value) for key, value in values.items() if last[name].get(key, ...) != value):
            is_back = is_undo or (key in JUDGED and own.get(row["commit"], values).get(key) != value)
            earlier = [number for number, (old, _) in enumerate(given[name, key]) if is_back and old == value]
            if earlier:
                del given[name, key][earlier[-1] + 1 :]
            else:
                given[name, key].append((value, row["version"]))
        last[name] = values
    return {
        key: Giver(version.author, version.author_kind)
        for name, _, label in labels
        for key in (label.values if label.is_whole else ())
        for version in [index.versions[name, given[name, key][-1][1]]]
    }


def _spans(labels: list[SourcedLabel]) -> Iterator[ShownSpan]:
    for name, version, label in labels:
        hidden = (TRIM, PROPOSED_PHASE)
        values = {key: value for key, value in label.values.items() if key not in hidden and not is_point(label, key)}
        if values and not label.is_whole:
            source, is_editable = f"{name}@{label.version}", name == DEFAULT_SET and label.frame is None
            yield ShownSpan(*label.place, values, source, version.author, version.author_kind, is_editable)


def _suggestions(labels: list[SourcedLabel], terms: Mapping[str, Collection[str]]) -> list[Suggestion]:
    """What a model says of the whole episode, under a key of the vocabulary or `predicted_KEY`."""
    by_people = {
        key: value
        for _, version, label in labels
        if label.is_whole and version.author_kind == "person"
        for key, value in label.values.items()
    }
    newest = {}
    for name, version, label in labels:
        for given, value in label.values.items() if label.is_whole and version.author_kind == "model" else ():
            key = given.removeprefix(PREDICTED)
            is_term = isinstance(value, str) and value in terms.get(key, ())
            if is_term or (given == f"{PREDICTED}task" and name != CORRECTIONS):
                chance = label.values.get("success_probability") if key == "outcome" else None
                source, is_accepted = f"{name}@{label.version}", by_people.get(key) == value
                newest[key] = Suggestion(key, value, version.author, chance, source, is_accepted)
    return list(newest.values())

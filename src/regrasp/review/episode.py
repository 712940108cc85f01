"""All the labels of one episode, arranged for its page."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from regrasp.catalog.recorded import TAKEOVER
from regrasp.formats.control import REASON, Stretch
from regrasp.model.finding import Finding
from regrasp.recovery.rewards import EpisodeEvents, RewardRecipe, frame_rewards
from regrasp.review.browse import known_values
from regrasp.review.findings import findings_in
from regrasp.review.history import HistoryEntry, history_of
from regrasp.review.index import UNDO, Index, VersionOrigin
from regrasp.review.session import ReviewSession
from regrasp.store import annotations, opinions
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, EVENTS, GATE, RECORDED, REVIEW, TRIM, Label
from regrasp.store.lineage import Lineage
from regrasp.store.opinions import JUDGED, find_disputed, own_set
from regrasp.store.rows import AnnotationRow
from regrasp.store.tables import Row
from regrasp.store.vocabulary import read_vocabulary

PREDICTED = "predicted_"
_MOST_SPANS, _MOST_POINTS = 1000, 2000


class SourcedLabel(NamedTuple):
    set_name: str
    version: VersionOrigin
    label: Label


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
class LabelCurve:
    """Numbers that a `set` gives either to `frames` or to `times_s`."""

    name: str
    set: str
    values: Sequence[float]
    times_s: Sequence[float] | None = None
    frames: Sequence[float] | None = None


@dataclass(frozen=True)
class EpisodeDetails:
    """`facts` is its row at `commit`, and `disputed` has the keys on which reviewers differ."""

    id: str
    title: str
    commit: int
    facts: Row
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
        row = index.episode(name)
        episode, family = row["id"], Lineage(index.snapshot).family([row["id"]])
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
            title=index.title_of(row),
            commit=index.commit,
            facts=known_values(row),
            given_by=_given_by(shared, rows, index),
            findings=[finding.naming(index.title_of(row)) for finding in findings_in(gate)],
            not_checked=next((label.values["not_checked"] for label in gate if "verdict" in label.values), []),
            spans=list(islice(_spans(shared), _MOST_SPANS)),
            trim=KeptSpan(trims[-1].start_s, trims[-1].end_s) if trims else None,
            curves=[*_curves(shared), *_reward(row, shared)],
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
        values = {key: value for key, value in label.values.items() if key != TRIM and not _is_point(label, key)}
        if values and not label.is_whole:
            source, is_editable = f"{name}@{label.version}", name == DEFAULT_SET and label.frame is None
            yield ShownSpan(*label.place, values, source, version.author, version.author_kind, is_editable)


def _is_point(label: Label, key: str) -> bool:
    """A number on a frame, and progress at a span's end, are points of a curve."""
    return isinstance(label.values[key], int | float) and (label.frame is not None or key == "progress")


def _curves(labels: list[SourcedLabel]) -> list[LabelCurve]:
    samples: dict[tuple[str, str, str], list[tuple[float, float]]] = defaultdict(list)
    for name, _, label in (one for one in labels if not one.label.is_whole):
        for key in (key for key in label.values if _is_point(label, key)):
            by, place = ("times_s", label.end_s) if label.frame is None else ("frames", label.frame)
            samples[name, key, by].append((place or 0, float(label.values[key])))
    return [
        LabelCurve(key, name, [value for _, value in kept], **{by: [place for place, _ in kept]})
        for (name, key, by), own in samples.items()
        for kept in [sorted(own)[:: -(-len(own) // _MOST_POINTS)]]
    ]


def _reward(row: Row, labels: list[SourcedLabel]) -> list[LabelCurve]:
    """What a release with `--reward sparse,rlif` would give, from the outcome and the takeovers."""
    spans = {
        Stretch(label.start_s, label.end_s, None)
        for name, _, label in labels
        if name == RECORDED and TAKEOVER in label.values and label.start_s is not None and label.end_s is not None
    }
    for name, _, label in labels:
        start_s, end_s = label.start_s, label.end_s
        if name in (RECORDED, EVENTS) or REASON not in label.values or start_s is None or end_s is None:
            continue
        if not any(span.start_s < end_s and start_s < span.end_s for span in spans):  # Else it only gives a reason.
            spans.add(Stretch(start_s, end_s, None))
    if not (row["frames"] and (row["outcome"] or spans)):
        return []
    times_s = np.linspace(0, row["duration_s"], min(row["frames"], _MOST_POINTS), endpoint=False, dtype=np.float64)
    events = EpisodeEvents(row["duration_s"], row["outcome"], row.get("ended_by"), list(spans))
    reward = frame_rewards(events, times_s, RewardRecipe.parse("sparse,rlif")).reward
    return [LabelCurve("reward", "success +1, takeover -1", reward.tolist(), times_s.round(4).tolist())]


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

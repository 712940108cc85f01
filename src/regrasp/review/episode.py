"""All that has been said about one episode, arranged for its page."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from regrasp.catalog.recorded import EVENTS, RECORDED, TAKEOVER
from regrasp.formats.control import REASON, Stretch
from regrasp.model.finding import Severity, plain_json
from regrasp.recovery.rewards import RewardRecipe, Story, frame_rewards
from regrasp.review.browse import known_facts
from regrasp.review.desk import ReviewSession
from regrasp.review.history import history_of
from regrasp.review.index import Index, title_of
from regrasp.store import annotations, opinions
from regrasp.store.annotations import CORRECTIONS, DEFAULT_SET, GATE, REVIEW, TRIM, Label
from regrasp.store.lineage import Lineage
from regrasp.store.opinions import JUDGED, own_set
from regrasp.store.tables import Row
from regrasp.store.vocabulary import read_vocabulary

PREDICTED = "predicted_"
_MOST_SPANS, _MOST_POINTS = 1000, 2000

Said = list[tuple[str, Row, Label]]
"""Each label, after its set and the version that wrote it; the one that outranks the others comes last."""


def describe_episode(desk: ReviewSession, reviewer: str, name: str) -> dict[str, Any]:
    with desk.reading() as index:
        row = index.episode(name)
        episode, family = row["id"], Lineage(index.snapshot).family([row["id"]])
        rows = index.snapshot.rows("annotations", episode=family)
        rows = [one for one in rows if one["set_name"] != GATE or one["episode"] == episode]
        said = _said(index, rows)
        gate = [label for set_name, _, label in said if set_name == GATE]
        views = [
            {"reviewer": version["author"], "is_own": set_name == own_set(reviewer), "values": label.values}
            for set_name, version, label in said
            if set_name.startswith(opinions.PREFIX) and label.is_whole
        ]
        shared = [one for one in said if one[0] != GATE and not one[0].startswith(opinions.PREFIX)]
        trims = [label for set_name, _, label in shared if set_name == REVIEW and label.end_s and TRIM in label.values]
        described: dict[str, Any] = plain_json(
            {
                "id": episode,
                "title": title_of(row),
                "commit": index.commit,
                "facts": known_facts(row),
                "given_by": _given_by(shared, rows, index),
                "findings": sorted(_findings(gate), key=lambda finding: -Severity(finding["severity"]).rank),
                "not_checked": next((label.values["not_checked"] for label in gate if "verdict" in label.values), []),
                "spans": list(_spans(shared))[:_MOST_SPANS],
                "trim": {"start_s": trims[-1].start_s, "end_s": trims[-1].end_s} if trims else None,
                "curves": [*_curves(shared), *_reward(row, shared)],
                "opinions": views,
                "disputed": [
                    key for key in JUDGED if len({str(v["values"][key]) for v in views if key in v["values"]}) > 1
                ],
                "suggestions": list(_suggestions(shared, read_vocabulary(index.snapshot).terms)),
                "history": history_of(index, reviewer, rows, family),
            }
        )
        return described


def _said(index: Index, rows: list[Row]) -> Said:
    said = [
        (name, index.versions[name, label.version or 0], label)
        for name, row in {row["set_name"]: row for row in rows}.items()
        for label in annotations.labels_in(row["episode"], row)
    ]
    return sorted(said, key=lambda one: (one[1]["author_kind"] == "person", one[1]["commit"]))


def _given_by(said: Said, rows: list[Row], index: Index) -> dict[str, Row]:
    """Who gave each value. A whole label is rewritten with every key, so its own version does not tell."""
    changed_in: dict[tuple[str, str], int] = {}
    last: dict[str, Mapping[str, Any]] = defaultdict(dict)
    for row in rows:
        name, values = row["set_name"], json.loads(row["whole"]["labels"]) if row["whole"] else {}
        changed_in |= {
            (name, key): row["version"] for key, value in values.items() if last[name].get(key, ...) != value
        }
        last[name] = values
    return {
        key: {"author": version["author"], "kind": version["author_kind"]}
        for name, _, label in said
        for key in (label.values if label.is_whole else ())
        for version in [index.versions[name, changed_in[name, key]]]
    }


def _findings(gate: list[Label]) -> Iterator[Row]:
    for label in (label for label in gate if "check" in label.values):
        evidence = {key: value for key, value in label.values.get("evidence", {}).items() if key != "curve"}
        yield {**label.values, "evidence": evidence, "start_s": label.start_s, "end_s": label.end_s}


def _spans(said: Said) -> Iterator[Row]:
    for name, version, label in said:
        values = {key: value for key, value in label.values.items() if key != TRIM and not _is_point(label, key)}
        if values and not label.is_whole:
            yield {
                "start_s": label.start_s,
                "end_s": label.end_s,
                "frame": label.frame,
                "values": values,
                "source": f"{name}@{label.version}",
                "author": version["author"],
                "kind": version["author_kind"],
                "is_editable": name == DEFAULT_SET and label.frame is None,
            }


def _is_point(label: Label, key: str) -> bool:
    """A number on a frame, and progress at a span's end, are points of a curve."""
    return isinstance(label.values[key], int | float) and (label.frame is not None or key == "progress")


def _curves(said: Said) -> list[Row]:
    points: dict[tuple[str, str, str], list[tuple[float, float]]] = defaultdict(list)
    for name, _, label in (one for one in said if not one[2].is_whole):
        for key in (key for key in label.values if _is_point(label, key)):
            by, place = ("times_s", label.end_s) if label.frame is None else ("frames", label.frame)
            points[name, key, by].append((place or 0, float(label.values[key])))
    return [
        {"name": key, "set": name, by: [place for place, _ in kept], "values": [value for _, value in kept]}
        for (name, key, by), own in points.items()
        for kept in [sorted(own)[:: -(-len(own) // _MOST_POINTS)]]
    ]


def _reward(row: Row, said: Said) -> list[Row]:
    """What a release with `--reward sparse,rlif` would give, from the outcome and the takeovers."""
    spans = {
        Stretch(label.start_s, label.end_s, None)
        for name, _, label in said
        if name == RECORDED and TAKEOVER in label.values and label.start_s is not None and label.end_s is not None
    }
    for name, _, label in said:
        start_s, end_s = label.start_s, label.end_s
        if name in (RECORDED, EVENTS) or REASON not in label.values or start_s is None or end_s is None:
            continue
        if not any(span.start_s < end_s and start_s < span.end_s for span in spans):  # Else it only gives a reason.
            spans.add(Stretch(start_s, end_s, None))
    if not (row["frames"] and (row["outcome"] or spans)):
        return []
    times_s = np.linspace(0, row["duration_s"], min(row["frames"], _MOST_POINTS), endpoint=False, dtype=np.float64)
    story = Story(row["duration_s"], row["outcome"], row.get("ended_by"), list(spans))
    reward = frame_rewards(story, times_s, RewardRecipe.parse("sparse,rlif")).reward
    return [{"name": "reward", "set": "success +1, takeover -1", "times_s": times_s.round(4), "values": reward}]


def _suggestions(said: Said, terms: Mapping[str, Mapping[str, Any]]) -> Iterator[Row]:
    """What a model says of the whole episode, under a key of the vocabulary or `predicted_KEY`."""
    by_people = {
        key: value
        for _, version, label in said
        if label.is_whole and version["author_kind"] == "person"
        for key, value in label.values.items()
    }
    newest = {}
    for name, version, label in said:
        for given, value in label.values.items() if label.is_whole and version["author_kind"] == "model" else ():
            key = given.removeprefix(PREDICTED)
            is_term = isinstance(value, str) and value in terms.get(key, ())
            if is_term or (given == f"{PREDICTED}task" and name != CORRECTIONS):
                chance = label.values.get("success_probability") if key == "outcome" else None
                newest[key] = {"key": key, "value": value, "author": version["author"], "success_probability": chance}
                newest[key] |= {"source": f"{name}@{label.version}", "is_accepted": by_people.get(key) == value}
    return iter(newest.values())

"""The set `recorded`: takeovers, outcomes and other events as their source stated them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regrasp._version import __version__
from regrasp.formats.control import (
    DROPPED,
    MODE,
    PHASE,
    REASON,
    SAFETY_STOP,
    Control,
    Stretch,
    read_control,
    settled_outcomes,
)
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode, Manifest
from regrasp.store import annotations, views
from regrasp.store.annotations import EVENTS, RECORDED, SIGNALS, Label, Labels, Provenance
from regrasp.store.context import MAX_TEXT
from regrasp.store.store import Change, Snapshot
from regrasp.store.vocabulary import read_vocabulary, spelling

TAKEOVER = "takeover"
SAME_S = 1e-5
"""Times that differ by less are one moment."""


_REASONS = f"""SELECT episode, start_s, end_s, value FROM annotations JOIN versions USING (set_name, version)
    WHERE key = '{REASON}' AND start_s IS NOT NULL AND set_name NOT IN ('{RECORDED}', '{EVENTS}')
    ORDER BY annotations.author_kind = 'person', "commit", start_s"""


@dataclass(frozen=True)
class Happenings:
    """One episode's events, each named by its reason, mode or phase."""

    takeovers: Sequence[Stretch] = ()
    safety_stops: Sequence[Stretch] = ()
    modes: Sequence[Stretch] = ()
    phases: Sequence[Stretch] = ()


def recorded_labels(base: Snapshot, arrivals: Mapping[str, tuple[Episode, Dataset, int]]) -> Labels:
    """Each episode comes with its dataset, and its number there.

    Episodes whose source says none of this get no label. Of one that the store knows, only gaps are filled.
    """
    by_dataset: dict[Dataset, dict[str, Control]] = defaultdict(dict)
    for episode_id, (episode, dataset, number) in arrivals.items():
        by_dataset[dataset][episode_id] = read_control(episode, is_last=number >= dataset.episodes[-1].source_index)
    labels = {}
    for dataset, controls in by_dataset.items():
        for episode_id, control in settled_outcomes(controls, dataset).items():
            if own := annotations.merged([], list(_labels(episode_id, control, arrivals[episode_id][0].manifest))):
                labels[episode_id] = own
    for episode_id, old in annotations.read_set(base, RECORDED, episodes=labels).items() if labels else ():
        has_spans = any("takeovers" in label.values or not label.is_whole for label in old)
        fresh = [label for label in labels.get(episode_id, ()) if label.is_whole or not has_spans]
        labels[episode_id] = annotations.merged(fresh, old)
    return labels


def write_recorded(change: Change, labels: Labels) -> None:
    if labels:
        annotations.write_version(change, RECORDED, labels, Provenance(f"regrasp ingest {__version__}", "rule"))


def read_happenings(snapshot: Snapshot, ids: Collection[str]) -> dict[str, Happenings]:
    """A span that is labelled with `takeover_reason` names the takeovers that it touches, or else is one."""
    vocabulary, wanted = read_vocabulary(snapshot), set(ids)
    found: dict[str, dict[str, list[Stretch]]] = defaultdict(lambda: defaultdict(list))
    for episode, labels in annotations.read_set(snapshot, RECORDED, episodes=wanted).items():
        for label in labels:
            if label.start_s is None or label.end_s is None:
                continue
            for kind in label.values.keys() & {TAKEOVER, SAFETY_STOP, MODE, PHASE}:
                name = label.values.get(REASON if kind == TAKEOVER else kind)
                name = vocabulary.forward(REASON if kind == TAKEOVER else kind, name) if name else None
                found[episode][kind].append(Stretch(label.start_s, label.end_s, name))
    has_labels = set(snapshot.names(annotations.KIND)) - {RECORDED, SIGNALS, EVENTS, annotations.GATE}
    for row in views.query(snapshot, _REASONS).to_pylist() if has_labels else ():
        if row["episode"] in wanted:
            labelled, spans = Stretch(row["start_s"], row["end_s"], row["value"]), found[row["episode"]][TAKEOVER]
            touched = [
                n for n, span in enumerate(spans) if span.start_s < labelled.end_s and labelled.start_s < span.end_s
            ]
            for number in touched:
                spans[number] = replace(spans[number], name=labelled.name)
            spans[:] = sorted([*spans, *([] if touched else [labelled])], key=lambda span: span.start_s)
    return {
        episode: Happenings(own[TAKEOVER], own[SAFETY_STOP], own[MODE], own[PHASE]) for episode, own in found.items()
    }


def during(times_s: Any, spans: Sequence[Stretch]) -> Any:
    """Which of the times lie in any of the spans."""
    inside = np.zeros(len(times_s), bool)
    for span in spans:
        inside |= (times_s >= span.start_s - SAME_S) & (times_s < span.end_s - SAME_S)
    return inside


def _labels(episode: str, control: Control, manifest: Manifest) -> Iterator[Label]:
    mode, dropped = manifest.attributes.get("failure_mode"), manifest.attributes.get(DROPPED)
    term = _term(mode) if isinstance(mode, str) else None
    whole = {
        "outcome": control.outcome,
        "outcome_from": control.outcome_from,
        "recovered_from" if control.outcome == "success" else "failure_mode": term,
        "ended_by": control.ended_by,
        "takeovers": None if control.takeovers is None else len(control.takeovers),
        "correction_only": None if control.takeovers is None else control.is_correction_only,
        DROPPED: dropped if isinstance(dropped, int) else None,
    }
    if whole := {key: value for key, value in whole.items() if value is not None}:
        yield Label(episode, whole)
    for span in control.takeovers or ():
        reason = {REASON: _term(span.name)} if span.name else {}
        yield Label(episode, {TAKEOVER: True, **reason}, span.start_s, span.end_s)
    for kind, spans in ((SAFETY_STOP, control.safety_stops), (MODE, control.modes), (PHASE, control.phases)):
        for span in spans:
            yield Label(episode, {kind: str(span.name)[:MAX_TEXT]}, span.start_s, span.end_s)
    for key, span in control.labels:
        if key not in (TAKEOVER, REASON) and re.fullmatch(r"[a-z][a-z0-9_]{0,62}", key):  # The flags say who drove.
            yield Label(episode, {key: str(span.name)[:MAX_TEXT]}, span.start_s, span.end_s)


def _term(text: str) -> str | None:
    """A source's own words are kept even if the vocabulary lacks them."""
    return spelling(text[:MAX_TEXT]) or None

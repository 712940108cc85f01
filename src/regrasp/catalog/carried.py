"""Labels as the per-episode fields in which a copy carries them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from regrasp.formats import control
from regrasp.model.episode import Episode, Regime
from regrasp.model.finding import Verdict
from regrasp.store.annotations import REVIEW, TRIM, Label, read_set
from regrasp.store.context import as_text
from regrasp.store.store import Snapshot
from regrasp.store.vocabulary import term_for

VERDICT, SPANS = "review_verdict", control.SPANS
"""A person's verdict, and a list of `start_s`, `end_s`, `key` and `value`."""
CARRIED = "carried"
"""The annotation set for the spans that a copy brought."""


class CarriedSpan(TypedDict):
    start_s: float
    end_s: float
    key: str
    value: str


def span_field(labels: Sequence[Label]) -> list[dict[str, float | str | None]] | None:
    spans: list[dict[str, float | str | None]] = [
        {"start_s": label.start_s, "end_s": label.end_s, "key": key, "value": as_text(value)}
        for label in labels
        for key, value in label.values.items()
    ]
    return spans or None


def carried_spans(fields: Mapping[str, Any]) -> list[CarriedSpan]:
    """A stranger's field of the same name is ignored."""
    spans = fields.get(SPANS)
    return [span for span in spans if _is_span(span)] if isinstance(spans, list) else []


def carried_trim(fields: Mapping[str, Any]) -> tuple[float, float] | None:
    return next(((span["start_s"], span["end_s"]) for span in carried_spans(fields) if span["key"] == TRIM), None)


def carried_verdict(fields: Mapping[str, Any]) -> Verdict | None:
    return Verdict(fields[VERDICT]) if fields.get(VERDICT) in list(Verdict) else None


def carried_context(fields: Mapping[str, Any]) -> dict[str, str]:
    """The verdict and the regime that a copy brings, as if they had been given to `ingest`."""
    regime = fields.get("regime") if fields.get("regime") in list(Regime) else Regime.UNKNOWN
    given = {"verdict": carried_verdict(fields), "regime": None if regime == Regime.UNKNOWN else regime}
    return {key: str(value) for key, value in given.items() if value}


def carried_labels(base: Snapshot, fields: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, Label]]:
    """The trims and spans that copies bring, each with its set, but for keys that the store has. `fields` is by ID."""
    spans = {episode: own for episode in fields if (own := carried_spans(fields[episode]))}
    for name in (REVIEW, CARRIED) if spans else ():
        known = read_set(base, name, episodes=spans)
        for episode, own in spans.items():
            keys = {key for label in known.get(episode, ()) for key in label.values}
            for span in (span for span in own if (span["key"] == TRIM) == (name == REVIEW) and span["key"] not in keys):
                value = term_for(span["value"]) if span["key"] == control.PHASE else span["value"]
                values = {span["key"]: True if name == REVIEW else value}
                yield name, Label(episode, values, float(span["start_s"]), float(span["end_s"]))


def with_fields(episode: Episode, fields: Mapping[str, Any]) -> Episode:
    """`None` removes a field."""
    merged = {**episode.manifest.attributes, **fields}
    attributes = {key: value for key, value in merged.items() if value is not None or key not in fields}
    return replace(episode, manifest=replace(episode.manifest, attributes=attributes))


def with_spans_from(episode: Episode, start_s: float) -> Episode:
    """Move the spans of an episode that was cut to begin at `start_s`. Its trim has been made."""
    if not (spans := carried_spans(episode.manifest.attributes)):
        return episode
    moved = []
    for span in (span for span in spans if span["key"] != TRIM):
        first_s, end_s = max(span["start_s"] - start_s, 0.0), min(span["end_s"] - start_s, episode.duration_s)
        moved += [{**span, "start_s": round(first_s, 6), "end_s": round(end_s, 6)}] if first_s < end_s else []
    return with_fields(episode, {SPANS: moved or None})


def _is_span(span: object) -> bool:
    return (
        isinstance(span, dict)
        and all(isinstance(span.get(key), str) for key in ("key", "value"))
        and all(isinstance(span.get(key), int | float) for key in ("start_s", "end_s"))
        and 0 <= span["start_s"] < span["end_s"]
    )

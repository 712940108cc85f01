"""Labels as the per-episode fields in which a copy carries them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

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


@dataclass(frozen=True)
class CarriedFields:
    """The labels that a copy brings for one episode. A stranger's field of the same name is ignored."""

    spans: Sequence[CarriedSpan] = ()
    verdict: Verdict | None = None
    regime: Regime = Regime.UNKNOWN

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        spans, verdict, regime = map(fields.get, (SPANS, VERDICT, "regime"))
        return cls(
            list(filter(_is_span, spans)) if isinstance(spans, list) else [],
            Verdict(str(verdict)) if verdict in list(Verdict) else None,
            Regime(str(regime)) if regime in list(Regime) else Regime.UNKNOWN,
        )

    @property
    def trim_s(self) -> tuple[float, float] | None:
        return next(((span["start_s"], span["end_s"]) for span in self.spans if span["key"] == TRIM), None)

    @property
    def context(self) -> dict[str, str]:
        """The verdict and the regime, as if they had been given to `ingest`."""
        given = {"verdict": self.verdict, "regime": self.regime}
        return {key: str(value) for key, value in given.items() if value not in (None, Regime.UNKNOWN)}


def carried_labels(base: Snapshot, carried: Mapping[str, CarriedFields]) -> Iterator[tuple[str, Label]]:
    """The trims and spans that copies bring, each with its set, but for keys that the store has. `carried` is by ID."""
    spans = {episode: own.spans for episode, own in carried.items() if own.spans}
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
    if not (spans := CarriedFields.of(episode.manifest.attributes).spans):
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

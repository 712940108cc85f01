"""Writing phases as LeRobot's subtasks, and other spans as its language events.

Spans with the key `phase` or `subtask` are subtasks, as are a recorder's phases.

A subtask is a row of the style `subtask` in `language_persistent`, and a gap between two has empty text. Any other span
is a row `KEY: VALUE` in `language_events` on each of its frames, with the role `system` and no style. The episodes'
table also lists all spans in `labelled_spans`.

The times follow trims, clips and a change of rate, and so do those of a source's own language rows. The phases of
`regrasp annotate` go out once they have names, and a person's phase replaces them where the two overlap. Phases that
run side by side, as two arms' do, are joined by "and". The presets `evo-rl`, `rw-rl` and `hil-serl` get no language
columns, since their trainers may be older than lerobot 0.6.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.catalog.carried import CarriedFields, CarriedSpan
from regrasp.catalog.recorded import during
from regrasp.exports.pieces import times_as_read, with_streams
from regrasp.formats import language
from regrasp.formats.control import PHASE, Stretch
from regrasp.formats.language import EVENTS, PERSISTENT, SUBTASK, LanguageRow
from regrasp.model.episode import Episode
from regrasp.model.stream import NS_PER_S, Clock, Records, Role, StreamSpec, steady_times_ns
from regrasp.recovery.columns import IDLE_PHASE, RECORDED_PHASE, STRUCTURE_KEYS
from regrasp.store.annotations import TRIM

Times = NDArray[np.float64]
_PHASE_KEYS = (RECORDED_PHASE, PHASE, SUBTASK)  # Where they overlap, the later one counts.
_SLIP_S = 0.3


def add_language(episode: Episode, labels: Mapping[str, Any], columns: Collection[str], rate_hz: float) -> Episode:
    """After any cut and change of rate, which also move the rows that its source had. `labels` are its entry's."""
    assert episode.as_read
    spans = CarriedFields.of({**episode.as_read.manifest.attributes, **labels}).spans
    if not spans and episode.streams.keys().isdisjoint((PERSISTENT, PHASE)):
        return episode
    times_s, count, found = times_as_read(episode), len(episode.grid), {}
    if PERSISTENT in columns and (rows := _persistent(episode, spans, times_s, rate_hz)) is not None:
        found[PERSISTENT] = pa.array([rows], language.TYPES[PERSISTENT]).take(np.zeros(count, np.intp))
    if EVENTS in columns and (events := _events(episode, spans, times_s)):
        found[EVENTS] = pa.array(events, language.TYPES[EVENTS])
    times_ns = steady_times_ns(count, rate_hz)
    specs = {name: StreamSpec(name, Role.LABEL, "language", (1,)) for name in found}
    return with_streams(episode, {name: Records(specs[name], times_ns, Clock.SYNTHETIC, found[name]) for name in found})


def _persistent(
    episode: Episode, spans: Sequence[CarriedSpan], times_s: Times, rate_hz: float
) -> list[LanguageRow] | None:
    """`None` if the source's own stay as they are."""
    assert episode.as_read
    own = language.persistent_rows(episode.as_read)
    source_s = times_s + episode.as_read.manifest.start_ns / NS_PER_S
    stated = language.subtasks_at(own, source_s)
    subtasks = _with_phases(stated, episode, spans, times_s)
    is_relabelled = bool((subtasks != stated).any())
    if not is_relabelled and (not own or np.allclose(source_s, np.arange(len(source_s)) / rate_hz, atol=1e-4)):
        return None
    kept = [row for row in own if not is_relabelled or row.get("style") != SUBTASK]
    placed = list(zip(language.first_frames(kept, source_s), kept, strict=True))
    # LeRobot refuses two rows of one kind at one time, unless the source had them so, as it has a task's wordings.
    latest = {(frame, row.get("style"), row.get("role")): row["timestamp"] for frame, row in placed}
    rows: list[LanguageRow] = [
        {**row, "timestamp": frame / rate_hz}
        for frame, row in placed
        if frame < len(times_s) and latest[frame, row.get("style"), row.get("role")] == row["timestamp"]
    ]
    starts = np.flatnonzero(subtasks != np.append("", subtasks[:-1])).tolist() if is_relabelled else []
    return rows + [language.subtask_row(subtasks[frame], frame / rate_hz) for frame in starts]


def _with_phases(
    stated: NDArray[np.object_], episode: Episode, spans: Sequence[CarriedSpan], times_s: Times
) -> NDArray[np.object_]:
    subtasks, recorded = stated.copy(), episode.streams.get(PHASE)
    if isinstance(recorded, Records) and pa.types.is_string(recorded.values.type):
        texts = np.array(recorded.values.fill_null("").take(episode.grid.samples_of(PHASE)).to_pylist(), object)
        subtasks = np.where(texts == "", subtasks, texts)
    # `annotate` names idle time by itself, and the other phases only when it is told their names.
    has_names = any(span["key"] == PHASE and span["value"] != IDLE_PHASE for span in spans)
    for key in (key for key in _PHASE_KEYS if key != PHASE or has_names):
        if own := [Stretch(span["start_s"], span["end_s"], span["value"]) for span in spans if span["key"] == key]:
            texts = _side_by_side(own, times_s)
            subtasks = np.where(texts == "", subtasks, texts)
    return subtasks


def _side_by_side(spans: Sequence[Stretch], times_s: Times) -> NDArray[np.object_]:
    """A frame has one subtask, so phases that overlap are joined. If it is only by a slip, the later one counts."""
    texts, spans = np.full(len(times_s), "", object), sorted(spans, key=lambda span: span.start_s)
    edges = sorted({edge for span in spans for edge in (span.start_s, span.end_s)})
    for start_s, end_s in pairwise(edges):
        own = [span for span in spans if span.start_s <= start_s < span.end_s]
        names = (str(x.name) for x in own if x is own[-1] or x.end_s - own[-1].start_s >= _SLIP_S)
        texts[during(times_s, [Stretch(start_s, end_s)])] = " and ".join(dict.fromkeys(names))
    return texts


def _events(episode: Episode, spans: Sequence[CarriedSpan], times_s: Times) -> list[list[LanguageRow]] | None:
    """Each frame of a span has its label, so the span's end is known too."""
    spans = [span for span in spans if span["key"] not in (TRIM, *_PHASE_KEYS, *STRUCTURE_KEYS)]
    if not spans:
        return None
    own = language.rows_of(episode, EVENTS, episode.grid.samples_of(EVENTS)) or [[] for _ in times_s]
    keys = {span["key"] for span in spans}
    events = [[row for row in rows if (language.label_in(row) or (None,))[0] not in keys] for rows in own]
    for span in spans:
        row = language.label_row(span["key"], span["value"])
        for frame in np.flatnonzero(during(times_s, [Stretch(span["start_s"], span["end_s"])])).tolist():
            events[frame] += [row] * (row not in events[frame])
    return events

"""What a release makes of one episode: a clip of it, and a trainer's columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.cutting import cut
from regrasp.catalog.carried import with_fields
from regrasp.catalog.recorded import SAME_S, during
from regrasp.exports.trainers.base import Trainer, WrittenAttempt
from regrasp.formats import control
from regrasp.formats.control import Stretch
from regrasp.formats.lerobot.packing import written_tasks
from regrasp.model.episode import Episode
from regrasp.model.errors import UnwritableEpisodeError
from regrasp.model.stream import NS_PER_S, Clock, Records, Role, Signal, Stream, StreamSpec, steady_times_ns
from regrasp.recovery import columns
from regrasp.recovery.learned import ModelColumns
from regrasp.recovery.rewards import EpisodeEvents, frame_rewards
from regrasp.recovery.stored_events import StoredEvents
from regrasp.recovery.treatment import Treatment

_ENDING_FIELDS = ("outcome", control.EPISODE_SUCCESS, "success")


@dataclass(frozen=True)
class Piece:
    """One episode of an export. Its methods `clip` and `add_columns` are steps.

    Attributes:
        span: The part of the stored episode that it is; `None` for all of it.
        policy: The policy that drove it; `None` in teleoperation.
        rate_hz: The stored episode's.
    """

    stored: StoredEvents
    span: Stretch | None
    policy: str | None
    rate_hz: float
    learned: ModelColumns | None
    treatment: Treatment
    trainer: Trainer
    weights_as: str

    @property
    def has_end(self) -> bool:
        return self._whole_span.end_s >= self.stored.events.duration_s - SAME_S

    @property
    def is_correction(self) -> bool:
        """Whether a person drove all of it."""
        span, takeovers = self._whole_span, self.stored.events.takeovers
        return any(own.start_s <= span.start_s + SAME_S and span.end_s <= own.end_s + SAME_S for own in takeovers)

    @property
    def is_tagged(self) -> bool:
        """Whether its task tells a policy which frames to imitate."""
        by_weights = self.treatment.frame_weights and self.weights_as == "tags" and self.trainer.reads_tags
        return bool(by_weights or (self.learned and self.learned.form == "tags"))

    def clip(self, episode: Episode) -> Episode:
        span, times_ns = self._whole_span, np.maximum.accumulate(episode.lead.times_ns)
        rows = np.flatnonzero(during((times_ns + _cut_off_ns(episode)) / NS_PER_S, [span]))
        if not len(rows):
            raise UnwritableEpisodeError(f"it has no frame from {span.start_s:g} to {span.end_s:g} s")
        clip = cut(episode, (int(times_ns[rows[0]]), int(np.append(times_ns, times_ns[-1] + 1)[rows[-1] + 1])))
        stale = dict.fromkeys((*columns.RANGE_FIELDS, *(() if self.has_end else _ENDING_FIELDS)))
        ending = {} if self.has_end else {control.ENDED_BY: "truncated"}
        return with_fields(clip, {**stale, control.CLIP_START: span.start_s, **ending})

    def add_columns(self, episode: Episode) -> Episode:
        """After any cut, repair and change of rate, so that spans and ends fall on the frames that are written."""
        assert episode.as_read
        clock_s, times_s = episode.as_read.lead.times_s, times_as_read(episode)
        events = self.stored.events.with_takeovers_on(times_s)
        is_human, outcome = during(times_s, events.takeovers), events.outcome if self.has_end else None
        own = self.trainer.columns(WrittenAttempt(episode, is_human, self.policy, outcome))
        frames = _takeover_reasons(events, times_s) | own.frames
        if recipe := self.treatment.reward:
            rewarded = self.stored.on(clock_s) if recipe.needs_progress else self.stored.events
            frames |= columns.reward_columns(frame_rewards(rewarded, times_s, recipe, has_end=self.has_end))
        if self.treatment.frame_weights:
            frames |= self._weight_columns(episode, events, times_s)
        if self.learned:
            tasks = written_tasks(episode).to_pylist()
            frames |= self.learned.columns(np.maximum.accumulate(clock_s), times_s, tasks, events.takeovers)
        without_stale = with_fields(episode, dict.fromkeys((*columns.RANGE_FIELDS, control.EPISODE_SUCCESS)))
        return _with_columns(with_fields(without_stale, own.fields), frames)

    @property
    def _whole_span(self) -> Stretch:
        return self.span or Stretch(0, self.stored.events.duration_s)

    def _weight_columns(
        self, episode: Episode, events: EpisodeEvents, times_s: NDArray[np.float64]
    ) -> dict[str, NDArray[Any]]:
        weights = self.treatment.weights_at(events, times_s)
        if self.weights_as == "column":
            return {columns.WEIGHT: weights}
        if self.weights_as == "cuts" and self.trainer.reads_tags:
            return {}
        # Of an attempt that failed, only the corrections are worth doing again.
        is_positive = (weights > 0) & (
            during(times_s, events.takeovers) | (events.outcome not in ("failure", "partial"))
        )
        return self.trainer.tag_columns(written_tasks(episode).to_pylist(), is_positive)


def times_as_read(episode: Episode) -> NDArray[np.float64]:
    """The time of each frame of a resampled episode, on the clock that its labels go by."""
    manifest, as_read = episode.manifest, (episode.as_read or episode).manifest
    scale = manifest.rate_hz / as_read.rate_hz if as_read.rate_is_assumed else 1
    times_s = (episode.grid.source_times_s - manifest.start_ns / NS_PER_S) * scale
    return np.maximum.accumulate(times_s + _cut_off_ns(episode) / NS_PER_S)


def with_streams(episode: Episode, new: Mapping[str, Stream], without: Collection[str] = ()) -> Episode:
    """`new` have a row for each frame of the resampled episode."""
    grid, gone = episode.grid, {*without, *new}
    streams = {name: stream for name, stream in episode.streams.items() if name not in gone}
    samples = {name: rows for name, rows in grid.samples.items() if name not in gone}
    samples |= {name: np.arange(len(grid)) for name, stream in new.items() if isinstance(stream, Records)}
    return replace(episode, streams={**streams, **new}, resampling=replace(grid, samples=samples))


def _cut_off_ns(episode: Episode) -> int:
    """How much earlier steps have cut from its start."""
    return episode.manifest.start_ns - (episode.as_read or episode).manifest.start_ns


def _takeover_reasons(events: EpisodeEvents, times_s: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
    reasons = np.full(len(times_s), "", object)
    for span in events.takeovers:
        reasons[during(times_s, [span])] = span.name or ""
    return {control.REASON: reasons} if any(reasons) else {}


def _with_columns(episode: Episode, frames: dict[str, NDArray[Any]]) -> Episode:
    """They replace whichever convention's columns the recording had for who was in control."""
    steady_ns = steady_times_ns(len(episode.grid), episode.manifest.rate_hz)
    times_ns = next((signal.times_ns for signal in episode.signals()), steady_ns)
    narrow_first = sorted(frames.items(), key=lambda column: column[1].ndim)
    streams = {name: _stream(name, values, times_ns) for name, values in narrow_first}
    return with_streams(episode, streams, columns.CONTROL_COLUMNS)


def _stream(name: str, values: NDArray[Any], times_ns: NDArray[np.int64]) -> Stream:
    if values.dtype == object:
        spec = StreamSpec(name, Role.LABEL, "string", (1,))
        return Records(spec, times_ns, Clock.SYNTHETIC, pa.array(list(map(str, values)), pa.string()))
    values = values.reshape(len(values), -1)
    return Signal(StreamSpec(name, Role.LABEL, values.dtype.name, values.shape[1:]), times_ns, Clock.SYNTHETIC, values)

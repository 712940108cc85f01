"""Keeping the course of each signal, on one grid for all streams, so that episodes and streams can be compared."""

from collections.abc import Mapping

import numpy as np

from regrasp.align.series import Array, at_places
from regrasp.gate.measurement import PROFILE_POINTS, TRACE_LEVELS, SignalSummary, Trace
from regrasp.model.episode import Episode
from regrasp.model.stream import Role, Stream

MAX_TRACE_HZ = 50
MAX_TRACE_SAMPLES, MAX_FLOW_SAMPLES = 30_000, 3000
MAX_TRACE_CHANNELS = 96
_TIME_SHARE = 0.1  # Of progress; the rest is path, so that a pause does not distort the profile.


class Grid:
    """The lead stream's samples, thinned to at most `MAX_TRACE_HZ`."""

    def __init__(self, episode: Episode, rate_hz: float) -> None:
        lead, self._is_table = episode.lead, episode.manifest.lead is None
        stride = int(np.ceil(rate_hz / MAX_TRACE_HZ - 0.05)) or 1
        self.rate_hz = rate_hz / stride
        self._lead, self._rows = lead, np.arange(0, len(lead), stride)

    def __len__(self) -> int:
        return len(self._rows)

    def places_in(self, stream: Stream) -> Array:
        """For each point of the grid, the stream's sample number. In a table, streams pair row for row."""
        if self._is_table and len(stream) == len(self._lead):
            return self._rows.astype(np.float64)
        own_s = np.maximum.accumulate(stream.times_s)
        return np.asarray(np.interp(self._lead.times_s[self._rows], own_s, np.arange(len(stream))))


def trace_signals(
    signals: Mapping[str, tuple[SignalSummary, Array]], streams: Mapping[str, Stream], grid: Grid
) -> dict[str, Trace]:
    shares, channels = {}, {}
    for name, (summary, clean) in signals.items():
        is_kept = (summary.travel > 0) & (summary.is_position | ((summary.role == Role.ACTION) & ~summary.is_force))
        kept = np.sort(np.argsort(~(is_kept & summary.moves), kind="stable")[:MAX_TRACE_CHANNELS])
        channels[name] = kept = kept[is_kept[kept]]
        share = (clean[:, kept] - summary.low[kept]) / summary.travel[kept]
        shares[name] = at_places(share.astype(np.float32), grid.places_in(streams[name]))
    marks = _even_progress({name: summary for name, (summary, _) in signals.items()}, shares, channels, len(grid))
    return {
        name: Trace(channels[name], _levels(share[:MAX_TRACE_SAMPLES]), _levels(at_places(share, marks)))
        for name, share in shares.items()
    }


def _even_progress(
    summaries: Mapping[str, SignalSummary], shares: Mapping[str, Array], channels: Mapping[str, Array], length: int
) -> Array:
    has_state = any(summary.role == Role.STATE and len(channels[name]) for name, summary in summaries.items())
    step = max(length // 100, 1)  # Over longer steps, noise adds no path.
    places = np.append(np.arange(0, length - 1, step), length - 1)
    squares = np.zeros(len(places) - 1)
    for name, summary in summaries.items():
        if summary.role == Role.STATE or not has_state:
            kept = channels[name]
            weight = (summary.travel[kept] / summary.scale[kept]) ** 2 * summary.moves[kept]
            squares += np.diff(shares[name][places], axis=0) ** 2 @ np.where(summary.is_gripper[kept], 0, weight)
    path = np.append(0, np.cumsum(np.sqrt(squares)))
    progress = path / (path[-1] or 1) + _TIME_SHARE * np.linspace(0, 1, len(places))
    return np.asarray(np.interp(np.linspace(0, progress[-1], PROFILE_POINTS), progress, places))


def _levels(shares: Array) -> Array:
    return np.asarray(np.rint(shares.clip(0, 1) * TRACE_LEVELS), np.uint16)

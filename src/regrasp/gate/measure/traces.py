"""Keeping the course of each signal, on one grid for all streams, so that episodes and streams can be compared."""

import numpy as np

from regrasp.align.series import Array, at_places
from regrasp.gate import constants as const
from regrasp.gate.measurement import TRACE_LEVELS, SignalSummary, Trace
from regrasp.model.episode import Episode
from regrasp.model.stream import Stream


class Grid:
    """The lead stream's samples, thinned to at most `TRACE_HZ` and `TRACE_ROWS`."""

    def __init__(self, episode: Episode, rate_hz: float) -> None:
        self._lead, self._is_table = episode.lead, episode.manifest.lead is None
        stride = int(np.ceil(max(rate_hz / const.TRACE_HZ - 0.05, len(self._lead) / const.TRACE_ROWS))) or 1
        self.rate_hz, self._rows = rate_hz / stride, np.arange(0, len(self._lead), stride)
        self.times_s = np.maximum.accumulate(self._lead.times_s[self._rows])

    def places_in(self, stream: Stream) -> Array:
        """For each point of the grid, the stream's sample number. In a table, streams pair row for row."""
        if self._is_table and len(stream) == len(self._lead):
            return self._rows.astype(np.float64)
        return np.asarray(np.interp(self.times_s, np.maximum.accumulate(stream.times_s), np.arange(len(stream))))

    def trace(self, stream: Stream, summary: SignalSummary, clean: Array) -> Trace:
        kept = np.sort(np.argsort(~summary.moves, kind="stable")[: const.TRACE_CHANNELS])
        kept = kept[summary.travel[kept] > 0]
        shares = at_places((clean[:, kept] - summary.low[kept]) / summary.travel[kept], self.places_in(stream))
        return Trace(kept, np.rint(shares.clip(0, 1) * TRACE_LEVELS).astype(np.uint16))

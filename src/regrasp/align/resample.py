"""Putting an episode on a steady clock by choosing whole samples, so that frames, states and actions stay paired.

This is for streams that share their rows, when the rate is about the same or divides evenly. The next row is taken
while it is within 0.75 periods of its place, and else the nearest. A gap repeats the row beside it, and with
`--max-gap` a longer one leaves the episode out.
"""

import numpy as np
from numpy.typing import NDArray

from regrasp.model.episode import Episode
from regrasp.model.errors import UnwritableEpisodeError
from regrasp.model.resampling import Resampling
from regrasp.model.stream import NS_PER_S, Clock, Stream

# The next row is taken while it is this near, in periods. At 0.5, jitter would drop and repeat rows in turn.
_STAY_WITHIN = 0.75
_MOST_FRAMES_PER_ROW = 100


def resample(episode: Episode, rate_hz: float) -> Resampling:
    """Streams as long as the lead stream follow it row for row; others give their nearest sample."""
    lead = episode.lead
    times_s, source_period_s = lead.times_s, 1 / episode.manifest.rate_hz
    others = [stream for stream in episode.streams.values() if len(stream) != len(lead)]
    is_ordered = bool(np.all(np.diff(times_s) >= 0))
    if not is_ordered:  # The order of the rows is then the better clock.
        times_s = np.arange(len(lead)) * source_period_s
    usable = min((_rows_covered(times_s, stream, source_period_s) for stream in others), default=len(lead))
    if not usable:
        raise UnwritableEpisodeError("its streams do not overlap in time")
    rows = _choose_rows(times_s[:usable] - times_s[0], rate_hz, source_period_s)
    samples = {
        name: _nearest(stream.times_s, times_s[rows]) if len(stream) != len(lead) else rows
        for name, stream in episode.streams.items()
    }
    source_times_s = (lead.times_ns[rows] + episode.manifest.start_ns) / NS_PER_S
    is_steady = lead.clock is Clock.SYNTHETIC and np.allclose(
        source_times_s, np.arange(len(rows)) / rate_hz, rtol=0, atol=1e-4
    )
    return Resampling(rows, samples, source_times_s, not is_steady, len(lead) - usable)


def _rows_covered(times_s: NDArray[np.float64], stream: Stream, source_period_s: float) -> int:
    own_s = stream.times_s
    if not len(own_s):
        return 0
    period_s = float(np.median(np.diff(own_s))) if len(own_s) > 1 else source_period_s
    slack_s = max(period_s - source_period_s, 0) + 0.1 * source_period_s
    return int(np.searchsorted(times_s, own_s[-1] + slack_s))


def _choose_rows(times_s: NDArray[np.float64], rate_hz: float, source_period_s: float) -> NDArray[np.intp]:
    tolerance_s = _STAY_WITHIN * min(1 / rate_hz, source_period_s)
    if np.abs(times_s - np.arange(len(times_s)) / rate_hz).max() <= tolerance_s:
        return np.arange(len(times_s))
    count = round(times_s[-1] * rate_hz) + 1
    if count > _MOST_FRAMES_PER_ROW * len(times_s):
        raise UnwritableEpisodeError(f"its {len(times_s):,} rows span {times_s[-1]:,.0f} s, which is mostly gaps")
    grid_s = np.arange(count) / rate_hz
    rows = _nearest(times_s, grid_s)
    rows[0] = 0
    if abs(rate_hz * source_period_s - 1) < 0.1:
        for frame in range(1, count):
            following = min(rows[frame - 1] + 1, len(times_s) - 1)
            is_near = abs(times_s[following] - grid_s[frame]) <= tolerance_s
            rows[frame] = following if is_near else max(rows[frame], rows[frame - 1])
    # The last row carries the done flag and the final reward, so it appears, and only once.
    return np.append(rows[: max(count - 1, 1)][rows[: max(count - 1, 1)] < len(times_s) - 1], len(times_s) - 1)


def _nearest(times_s: NDArray[np.float64], wanted_s: NDArray[np.float64]) -> NDArray[np.intp]:
    ordered_s = np.maximum.accumulate(times_s)
    return np.searchsorted((ordered_s[1:] + ordered_s[:-1]) / 2, wanted_s)

"""Putting streams that have clocks of their own on one steady grid."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.clocks import typical_step
from regrasp.align.cutting import without_final_observation
from regrasp.align.interpolate import Nanoseconds, interpolated, is_continuous, latest, nearest
from regrasp.align.resample import Resampling, resample
from regrasp.model.episode import Episode
from regrasp.model.errors import UnwritableEpisodeError
from regrasp.model.finding import plain_json
from regrasp.model.stream import NS_PER_S, Camera, Clock, Records, Role, Signal, Stream, steady_times_ns

_GAP_PERIODS = 2.5
_BRIDGED_PERIODS, _BRIDGED_S = 3, 0.5
_MOST_FRAMES_PER_SAMPLE = 100
_LEAST_SHARE = 0.5


def to_rate(
    episode: Episode, rate_hz: float, essential: Collection[str], max_gap_s: float | None, *, is_forced: bool = False
) -> tuple[Episode, Resampling]:
    """The episode with a row of each signal for each frame, and the samples of its other streams.

    Streams that share their rows stay together, row by row, where the rate allows. `essential` streams and the
    cameras set the span; any other is NaN where it has no value.
    """
    episode = without_final_observation(episode)
    if not _keeps_rows(episode, rate_hz):
        return _on_grid(episode, rate_hz, essential, max_gap_s, is_forced)
    plan = resample(episode, rate_hz)
    times_ns, streams, samples = steady_times_ns(len(plan), rate_hz), dict(episode.streams), dict(plan.samples)
    for signal in episode.signals():
        name = signal.spec.name
        streams[name] = replace(signal, times_ns=times_ns, values=signal.values[samples.pop(name)])
    return replace(episode, streams=streams), replace(plan, samples=samples)


def _is_in_steps(episode: Episode) -> bool:
    """One loop gave each action with what it was chosen from, and jitter must not pair it with the next."""
    lead, streams = episode.lead, episode.streams.values()
    has_both = lead.spec.role is Role.ACTION and bool(episode.signals(Role.STATE) or episode.cameras)
    return has_both and all(np.array_equal(s.times_ns, lead.times_ns) for s in streams)


def _keeps_rows(episode: Episode, rate_hz: float) -> bool:
    lead, step = episode.lead, episode.manifest.rate_hz / rate_hz
    if episode.manifest.lead is not None and not _is_in_steps(episode):
        return False
    for stream in episode.streams.values():
        if not isinstance(stream, Camera):
            shared = min(len(stream), len(lead))
            if not np.array_equal(stream.times_ns[:shared], lead.times_ns[:shared]):
                return False
    return abs(step - round(step)) < (0.1 if round(step) == 1 else 1e-6) and round(step) >= 1


def _on_grid(
    episode: Episode, rate_hz: float, essential: Collection[str], max_gap_s: float | None, is_forced: bool
) -> tuple[Episode, Resampling]:
    lead = episode.lead
    if np.any(np.diff(lead.times_ns) < 0):
        raise UnwritableEpisodeError("its time runs backwards, so it cannot be given another rate")
    single = {
        n: s for n, s in episode.streams.items() if len(s) == 1 < len(lead) and n not in essential and n != "task"
    }
    streams = {name: stream for name, stream in episode.streams.items() if name not in single and len(stream)}
    bounding = [s for name, s in streams.items() if name in essential or isinstance(s, Camera)] or [lead]
    grid_ns = _grid(bounding, lead, rate_hz, is_forced)
    steady_ns = grid_ns - grid_ns[0]
    samples, bridged = {}, dict[str, float]()
    for name, stream in streams.items():
        is_held = not isinstance(stream, Camera) and not (isinstance(stream, Signal) and is_continuous(stream))
        gaps_s, period_s = _gaps_s(stream, grid_ns, is_held)
        limit_s = max_gap_s or max(_BRIDGED_PERIODS * period_s, _BRIDGED_S)
        is_bounding, longest_s = any(stream is other for other in bounding), float(gaps_s.max())
        if is_bounding and not is_held and longest_s > limit_s:
            raise UnwritableEpisodeError(
                f"{name} has a gap of {longest_s:.3g} s at {grid_ns[gaps_s.argmax()] / NS_PER_S:.1f} s; "
                f"--max-gap {np.ceil(longest_s * 10) / 10:g} bridges it, and --cut gap:SECONDS splits there"
            )
        is_unknown = (latest(stream.times_ns, grid_ns) < 0) if is_held else gaps_s > limit_s
        if (is_bounding or stream.spec.role in (Role.STATE, Role.ACTION)) and (kept := gaps_s[~is_unknown]).size:
            bridged |= (
                {name: round(float(kept.max()), 3)} if kept.max() > max(_GAP_PERIODS * period_s, 1 / rate_hz) else {}
            )
        if isinstance(stream, Camera):
            samples[name] = nearest(stream.times_ns, grid_ns)
        elif isinstance(stream, Records):
            held = _held(stream, lead, grid_ns)
            values = stream.values.take(held if name == "task" else pa.array(held, mask=is_unknown))
            streams[name], samples[name] = replace(stream, times_ns=steady_ns, values=values), np.arange(len(grid_ns))
        else:
            numbers = stream.values[_held(stream, lead, grid_ns)] if is_held else interpolated(stream, grid_ns).values
            if is_unknown.any():
                numbers = numbers.astype(np.result_type(numbers.dtype, np.float32))
                numbers[is_unknown] = np.nan
            streams[name] = Signal(replace(stream.spec, dtype=numbers.dtype.name), steady_ns, Clock.SYNTHETIC, numbers)
    facts = {
        name: plain_json(stream.values[0] if isinstance(stream, Signal) else stream.values[0].as_py())
        for name, stream in single.items()
        if not isinstance(stream, Camera)
    }
    manifest = replace(episode.manifest, attributes={**facts, **episode.manifest.attributes})
    plan = Resampling(
        rows=np.arange(len(grid_ns)),
        samples=samples,
        source_times_s=(grid_ns + manifest.start_ns) / NS_PER_S,
        is_retimed=True,
        cut_rows=0,
        is_interpolated=True,
        bridged_s=bridged,
        trimmed_s=round(max(float(np.ptp(lead.times_ns) - steady_ns[-1]) / NS_PER_S - 1 / rate_hz, 0), 3),
    )
    return replace(episode, manifest=manifest, streams=streams), plan


def _grid(bounding: list[Stream], lead: Stream, rate_hz: float, is_forced: bool) -> Nanoseconds:
    """From when all have begun until the first measurement ends. The last command stays in force."""
    late = max(bounding, key=lambda stream: stream.times_ns[0])
    measured = [stream for stream in bounding if stream.spec.role is not Role.ACTION] or bounding
    early = min(measured, key=_end_ns)
    start_ns, end_ns = int(late.times_ns[0]), min(_end_ns(early), max(int(s.times_ns.max()) for s in bounding))
    for camera in [stream for stream in bounding if isinstance(stream, Camera)][:1]:
        first = camera.times_ns[camera.times_ns >= start_ns][
            :1
        ].tolist()  # So that jitter cannot tip the choice of frame.
        start_ns = first[0] if first and first[0] - start_ns < NS_PER_S / rate_hz else start_ns
    span_ns = int(np.ptp(lead.times_ns))
    if end_ns < start_ns:
        raise UnwritableEpisodeError(
            f"{early.spec.name} ends before {late.spec.name} begins; --features or a rig chooses other streams"
        )
    if end_ns - start_ns < _LEAST_SHARE * span_ns and not is_forced:
        culprit = late if start_ns - lead.times_ns[0] > lead.times_ns[-1] - end_ns else early
        raise UnwritableEpisodeError(
            f"{culprit.spec.name} covers only {(end_ns - start_ns) / NS_PER_S:.3g} s "
            f"of its {span_ns / NS_PER_S:.3g} s; "
            "--include writes that part, and --features or a rig chooses other streams"
        )
    count = int((end_ns - start_ns + 1000) / NS_PER_S * rate_hz) + 1
    if count > _MOST_FRAMES_PER_SAMPLE * max(map(len, bounding)):
        raise UnwritableEpisodeError(
            f"at {rate_hz:g} Hz it would have {count:,} frames, nearly all made up; lower --fps"
        )
    return start_ns + steady_times_ns(count, rate_hz)


def _end_ns(stream: Stream) -> int:
    """A frame stands for the half period around it."""
    return int(stream.times_ns.max() + ((typical_step(stream.times_ns) or 0) / 2 if isinstance(stream, Camera) else 0))


def _gaps_s(stream: Stream, grid_ns: Nanoseconds, is_held: bool) -> tuple[NDArray[np.float64], float]:
    """For each frame, the time between the samples around it, or since the one that is held; and the usual time."""
    times_ns = np.maximum.accumulate(stream.times_ns)
    before = latest(times_ns, grid_ns)
    since_ns, until_ns = grid_ns - times_ns[before.clip(0)], times_ns[np.minimum(before + 1, len(stream) - 1)] - grid_ns
    is_outside = (before < 0) | (before == len(stream) - 1) | (since_ns <= 1000)
    gaps_ns = np.abs(since_ns) if is_held else np.where(is_outside, np.abs(since_ns), since_ns + until_ns)
    return gaps_ns / NS_PER_S, (typical_step(times_ns) or 0) / NS_PER_S


def _held(stream: Stream, lead: Stream, grid_ns: Nanoseconds) -> NDArray[np.intp]:
    held = latest(stream.times_ns, grid_ns).clip(0)
    is_row_label = stream.spec.role is Role.LABEL and len(stream) > 1 and np.array_equal(stream.times_ns, lead.times_ns)
    if is_row_label and len(grid_ns) > 1 and stream.times_ns[-1] - grid_ns[-1] < 2 * (grid_ns[1] - grid_ns[0]):
        # The last row carries the done flag and the final reward, so it appears, and only once.
        held = np.append(np.minimum(held[:-1], len(stream) - 2), len(stream) - 1)
    return held

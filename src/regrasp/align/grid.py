"""Putting streams that have clocks of their own on one steady grid.

Its rate is by default the slowest camera's, or the joints' if that is lower. Cameras give their nearest frame. A stream
with one sample becomes a field of the episode, and a camera with one frame is left out. Streams other than the state,
the action and the cameras are NaN or empty where they have no value, and commands are held for any time. Every gap or
hold of over 2.5 periods is in the summary.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.carrying import Placement, carry_numbers, carry_records
from regrasp.align.clocks import typical_step
from regrasp.align.cutting import without_final_observation
from regrasp.align.interpolate import Nanoseconds, latest, nearest
from regrasp.align.naming import whole_name
from regrasp.align.resample import resample
from regrasp.align.rules import Rule, rules_for
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import UnwritableEpisodeError
from regrasp.model.finding import plain_json
from regrasp.model.resampling import Resampling
from regrasp.model.stream import NS_PER_S, Camera, Clock, Records, Role, Signal, Stream, steady_times_ns
from regrasp.model.wording import count_of, shell_command

_GAP_PERIODS = 2.5
_BRIDGED_PERIODS, _BRIDGED_S = 3, 0.5
_MOST_FRAMES_PER_SAMPLE = 100
_LEAST_SHARE = 0.5
_WHOLE_SHARE = 0.9

Deltas = Callable[[Signal], Collection[int]]
"""Gives the channels of an action that only their values show to be deltas."""


def to_rate(
    episode: Episode,
    rate_hz: float,
    essential: Collection[str],
    max_gap_s: float | None,
    *,
    is_forced: bool = False,
    deltas: Deltas = lambda action: (),
) -> tuple[Episode, Resampling]:
    """The episode with a row of each signal for each frame, and the samples of its other streams.

    Streams that share their rows stay together, row by row, where the rate allows. `essential` streams and the
    cameras set the span; any other is NaN where it has no value. Either way, each column follows its `Rule`.
    """
    episode = without_final_observation(episode)
    if _keeps_rows(episode, rate_hz):
        steps_s = np.diff(episode.lead.times_s)
        if max_gap_s and steps_s.max(initial=0) > max(max_gap_s, 1.5 / episode.manifest.rate_hz):
            raise _gap_error(episode.lead.spec.name, float(steps_s.max()), episode.lead.times_s[steps_s.argmax()])
        return _by_rows(episode, rate_hz, deltas)
    return _on_grid(episode, rate_hz, essential, max_gap_s, is_forced, deltas)


def _by_rows(episode: Episode, rate_hz: float, deltas: Deltas) -> tuple[Episode, Resampling]:
    plan = resample(episode, rate_hz)
    times_ns, streams, samples = steady_times_ns(len(plan), rate_hz), dict(episode.streams), dict(plan.samples)
    is_whole, followed = _is_whole(plan.cut_rows, len(episode.lead), 1), {}
    for name, stream in episode.streams.items():
        if isinstance(stream, Camera):
            continue
        rows = samples.pop(name)
        if len(rows) == len(stream) and not (plan.repeated_rows or plan.dropped_rows):
            values = stream.values[rows] if isinstance(stream, Signal) else stream.values.take(rows)
        else:
            end = int(rows[-1]) + 1
            place = Placement(rows, np.append(rows, end).astype(np.float64), len(stream) if is_whole else end)
            # Where only the end is cut, each command is still that of its row.
            rules = _rules(stream, deltas if plan.repeated_rows or plan.dropped_rows else lambda action: ())
            followed[name] = _names(rules)
            values, _ = (
                carry_numbers(stream, rules, place)
                if isinstance(stream, Signal)
                else carry_records(stream, rules[0], place)
            )
        if isinstance(stream, Signal):
            streams[name] = Signal(replace(stream.spec, dtype=values.dtype.name), times_ns, stream.clock, values)
        else:
            streams[name], samples[name] = replace(stream, times_ns=times_ns, values=values), np.arange(len(plan))
    return replace(episode, streams=streams), replace(plan, samples=samples, rules=followed)


def _rules(stream: Signal | Records, deltas: Deltas) -> list[Rule]:
    return rules_for(stream, deltas(stream) if isinstance(stream, Signal) and stream.spec.role is Role.ACTION else ())


def _names(rules: Sequence[Rule]) -> tuple[str, ...]:
    return tuple(rule.value for rule in dict.fromkeys(rules))


def _is_whole(cut: float, length: float, period: float) -> bool:
    """Whether so little is cut from an episode's end that the copy still shows how it ended."""
    return cut <= max((1 - _WHOLE_SHARE) * length, 2 * period)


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
    episode: Episode,
    rate_hz: float,
    essential: Collection[str],
    max_gap_s: float | None,
    is_forced: bool,
    deltas: Deltas,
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
    samples, bridged, followed = {}, dict[str, float](), {}
    cut_ns = float(lead.times_ns[-1] - grid_ns[-1])
    is_whole = _is_whole(cut_ns, float(np.ptp(lead.times_ns)), NS_PER_S / rate_hz)
    for name, stream in streams.items():
        is_held = not isinstance(stream, Camera) and not _is_measured(stream)
        gaps_s, period_s = _gaps_s(stream, grid_ns, is_held)
        limit_s = max_gap_s or max(_BRIDGED_PERIODS * period_s, _BRIDGED_S)
        is_bounding, longest_s = any(stream is other for other in bounding), float(gaps_s.max())
        if is_bounding and not is_held and longest_s > limit_s:
            raise _gap_error(name, longest_s, grid_ns[gaps_s.argmax()] / NS_PER_S)
        is_unknown = (latest(stream.times_ns, grid_ns) < 0) if is_held else gaps_s > limit_s
        if (is_bounding or stream.spec.role in (Role.STATE, Role.ACTION)) and (kept := gaps_s[~is_unknown]).size:
            bridged |= (
                {name: round(float(kept.max()), 3)} if kept.max() > max(_GAP_PERIODS * period_s, 1 / rate_hz) else {}
            )
        if isinstance(stream, Camera):
            samples[name] = nearest(stream.times_ns, grid_ns)
            continue
        rules, place = _rules(stream, deltas), _placement(stream, lead, grid_ns, rate_hz, is_whole)
        followed[name] = _names(rules)
        if isinstance(stream, Records):
            values, is_early = carry_records(stream, rules[0], place)
            if name != TASK_STREAM and is_early.any():
                values = values.take(pa.array(np.arange(len(values)), mask=is_early))
            streams[name], samples[name] = replace(stream, times_ns=steady_ns, values=values), np.arange(len(grid_ns))
        else:
            numbers, is_early = carry_numbers(stream, rules, place)
            is_unknown = is_early if is_held else is_unknown
            if is_unknown.any():
                numbers = numbers.astype(np.result_type(numbers.dtype, np.float32))
                numbers[is_unknown] = np.nan
            streams[name] = Signal(replace(stream.spec, dtype=numbers.dtype.name), steady_ns, Clock.SYNTHETIC, numbers)
    constants = {
        name: plain_json(stream.values[0] if isinstance(stream, Signal) else stream.values[0].as_py())
        for name, stream in single.items()
        if not isinstance(stream, Camera)
    }
    manifest = replace(episode.manifest, attributes={**constants, **episode.manifest.attributes})
    plan = Resampling(
        rows=np.arange(len(grid_ns)),
        samples=samples,
        source_times_s=(grid_ns + manifest.start_ns) / NS_PER_S,
        is_retimed=True,
        cut_rows=0,
        is_interpolated=True,
        bridged_s=bridged,
        rules=followed,
        trimmed_s=round(max(float(np.ptp(lead.times_ns) - steady_ns[-1]) / NS_PER_S - 1 / rate_hz, 0), 3),
    )
    return replace(episode, manifest=manifest, streams=streams), plan


def _gap_error(name: str, gap_s: float, at_s: float) -> UnwritableEpisodeError:
    return UnwritableEpisodeError(
        f"{name} has a gap of {gap_s:.3g} s at {at_s:.1f} s; "
        f"--max-gap {np.ceil(gap_s * 10) / 10:g} bridges it, and --cut gap:SECONDS splits there"
    )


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
        raise _too_little_error(culprit, bounding, end_ns - start_ns, span_ns)
    count = int((end_ns - start_ns + 1000) / NS_PER_S * rate_hz) + 1
    if count > _MOST_FRAMES_PER_SAMPLE * max(map(len, bounding)):
        raise UnwritableEpisodeError(
            f"at {rate_hz:g} Hz it would have {count:,} frames, nearly all made up; lower --fps"
        )
    return start_ns + steady_times_ns(count, rate_hz)


def _too_little_error(culprit: Stream, bounding: list[Stream], shared_ns: int, span_ns: int) -> UnwritableEpisodeError:
    """The remedy names every short stream, or following it would only lead to the same error for the next."""
    short = (s for s in bounding if s.spec.role is not Role.ACTION and np.ptp(s.times_ns) < _LEAST_SHARE * span_ns)
    names = dict.fromkeys(whole_name(stream.spec.name) for stream in (culprit, *short))
    samples = count_of(len(culprit), "picture" if isinstance(culprit, Camera) else "sample")
    return UnwritableEpisodeError(
        f"{culprit.spec.name} has {samples}, so all streams together cover only {shared_ns / NS_PER_S:.3g} s of its "
        f"{span_ns / NS_PER_S:.3g} s; {shell_command(['--drop-features', ','.join(names)])} writes the rest whole, "
        "and --include with the episode's number writes that part"
    )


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


def _is_measured(stream: Signal | Records) -> bool:
    """A measurement is not known during a gap. Commands, counts and flags hold until the next one."""
    spec = stream.spec
    is_measured = spec.role is Role.STATE or (spec.role is Role.OTHER and "rotation_at" in spec.convention)
    return is_measured and spec.dtype.startswith("float")


def _placement(stream: Stream, lead: Stream, grid_ns: Nanoseconds, rate_hz: float, is_whole: bool) -> Placement:
    times_ns, period_ns = np.maximum.accumulate(stream.times_ns), round(NS_PER_S / rate_hz)
    held, is_per_row = latest(times_ns, grid_ns), np.array_equal(stream.times_ns, lead.times_ns)
    reaches_end = times_ns[-1] - grid_ns[-1] < 2 * period_ns
    # A sample's step takes until the next sample, but is not spread over a silence.
    usual_ns = typical_step(times_ns) or period_ns
    spans_ns = np.diff(times_ns, append=times_ns[-1] + usual_ns).clip(
        1, None if is_per_row else _GAP_PERIODS * usual_ns
    )
    edges_ns = np.append(grid_ns, grid_ns[-1] + period_ns)
    before = latest(times_ns, edges_ns).clip(0)
    edges = before + np.round((edges_ns - times_ns[before]) / spans_ns[before], 4).clip(0, 1)
    edges[0] = 0 if grid_ns[0] <= times_ns[0] else edges[0]  # Several samples may share the first time.
    edges[-1] = len(stream) if reaches_end else edges[-1]
    is_label = stream.spec.role in (Role.LABEL, Role.OTHER) or stream.spec.dtype == "bool"
    if is_label and is_per_row and reaches_end and len(stream) > 1 and len(grid_ns) > 1:
        # The last row carries the done flag and the final reward, so it appears, and only once.
        held = np.append(np.minimum(held[:-1], len(stream) - 2), len(stream) - 1)
    return Placement(held, edges, len(stream) if is_whole else int(np.ceil(edges[-1])), is_per_row, grid_ns)

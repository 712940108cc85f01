"""Cutting a long recording into episodes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.channels import is_gripper, vocabulary, words
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.model.finding import Finding
from regrasp.model.stream import NS_PER_S, Camera, Records, Role, Signal, Stream, VideoClip
from regrasp.model.wording import suggestion

Span = tuple[int, int]
"""Nanoseconds on the recording's clock; the end is exclusive."""

_STOP = vocabulary(
    "stop stopped end ended done finish finished idle reset resetting off false save saved discard discarded abort "
    "aborted success succeeded fail failed failure none"
)
_START = vocabulary("start started begin")
_FILLER = vocabulary("episode ep demo trial record recording task event state status id of")
_PROMPT_NS = NS_PER_S // 4


def samples_of(stream: Stream, samples: NDArray[np.intp] | slice) -> Stream:
    """Video can only be cut by a slice."""
    times_ns = stream.times_ns[samples]
    if isinstance(stream, Signal):
        return replace(stream, times_ns=times_ns, values=stream.values[samples])
    if isinstance(stream, Records):
        return replace(stream, times_ns=times_ns, values=stream.values.take(np.arange(len(stream))[samples]))
    frames: Any = stream.frames
    if isinstance(samples, slice):
        is_video = isinstance(frames, VideoClip)
        frames = (
            replace(frames, start=frames.start + samples.start, count=len(times_ns)) if is_video else frames[samples]
        )
    elif hasattr(frames, "numbers"):
        frames = replace(frames, numbers=[frames.numbers[sample] for sample in samples])
    else:
        frames = [frames[sample] for sample in samples]
    return Camera(stream.spec, times_ns, stream.clock, frames)


def without_final_observation(episode: Episode) -> Episode:
    """What was seen after the last step has no action, so it makes no frame."""
    lead, is_last = episode.lead, episode.streams.get("is_last")
    is_rlds = isinstance(is_last, Signal) and np.flatnonzero(is_last.values).tolist() == [len(lead) - 1]
    if is_rlds and lead.spec.role is Role.ACTION and len(lead) > 1:
        return _without_last_row(episode)
    if episode.manifest.lead is None or lead.spec.role is not Role.ACTION:
        return episode
    longer = (s for s in episode.streams.values() if np.array_equal(s.times_ns[:-1], lead.times_ns))
    steps = {stream.spec.name: samples_of(stream, slice(0, len(lead))) for stream in longer}
    return replace(episode, streams={**episode.streams, **steps}) if steps else episode


def _without_last_row(episode: Episode) -> Episode:
    """RLDS pads its final observation with an action. How the episode ended moves to the step that led there."""
    rows, streams = len(episode.lead), dict(episode.streams)
    for name, stream in episode.streams.items():
        if len(stream) == rows:
            streams[name] = steps = samples_of(stream, slice(0, rows - 1))
            if name in ("reward", "is_terminal") and isinstance(stream, Signal) and not stream.values[-2].any():
                streams[name] = Signal(stream.spec, steps.times_ns, stream.clock, np.delete(stream.values, -2, axis=0))
    return replace(episode, streams=streams)


def spans_by_gaps(episode: Episode, gap_s: float) -> list[Span]:
    """An episode ends where the lead stream, or the main command, is silent for longer than `gap_s`."""
    times_ns = np.sort(episode.lead.times_ns)
    starts = np.flatnonzero(np.diff(times_ns) > gap_s * NS_PER_S) + 1
    if not len(starts) and (actions := episode.signals(Role.ACTION)):
        commands_ns = np.sort(actions[0].times_ns)
        if len(pauses := np.flatnonzero(np.diff(commands_ns) > gap_s * NS_PER_S) + 1):
            times_ns, starts = commands_ns, pauses
    runs = (run for run in np.split(times_ns, starts) if run[-1] > run[0])  # A lone message is no episode.
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]


def spans_by_marker(episode: Episode, topic: str) -> list[Span]:
    """A marker starts an episode, unless it is false, negative or a word such as `stop`, which ends one.

    A marker that only repeats the one before changes nothing, unless all are the same. Where markers say `start`,
    other text is passed over; where they do not, it is an instruction, even `turn off the stove`.
    """
    names = [name for name in episode.streams if name.lstrip("/") in (topic.lstrip("/"), f"{topic.lstrip('/')}.data")]
    if not names or isinstance(marker := episode.streams[names[0]], Camera):
        raise RegraspError(f"--cut marker:{topic}: no such stream is here. {suggestion(topic, episode.streams)}")
    values = marker.values.to_pylist() if isinstance(marker, Records) else marker.matrix[:, 0].tolist()
    is_switch = set(values) <= {0, 1} if isinstance(marker, Signal) else False
    is_event = len(set(map(str, values))) == 1
    marker_words = [set(words(value)) if isinstance(value, str) else set() for value in values]
    starts = [own for own in marker_words if own & _START]
    has_starts = any(own <= _START | _FILLER for own in starts) or 2 * len(starts) >= len(values)
    spans: list[Span] = []
    since, before = None, object()
    for time_ns, value, own in zip(marker.times_ns.tolist(), values, marker_words, strict=True):
        is_start = has_starts and bool(own & _START)
        if isinstance(marker, Signal):
            is_stop = not value if is_switch else value < 0
        else:
            is_stop = not value or (bool(own & _STOP) and not is_start and (has_starts or own <= _STOP | _FILLER))
        if not is_start and ((value == before and not is_event) or (has_starts and not is_stop)):
            continue
        spans += [(since, time_ns)] if since is not None else []
        since, before = None if is_stop else time_ns, value
    return spans + ([(since, int(episode.lead.times_ns.max()) + 1)] if since is not None else [])


def cut(episode: Episode, span: Span) -> Episode:
    """The part inside `span`, timed from zero. Instructions, static values and a gripper's command carry in."""
    bounds = {name: _bounds(stream, span) for name, stream in episode.streams.items()}
    lead = episode.lead.spec.name
    if bounds[lead].start >= bounds[lead].stop:
        raise DamagedFileError(
            f"{lead} has no samples from {span[0] / NS_PER_S:g} to {span[1] / NS_PER_S:g} s. Check the cut."
        )
    zero_ns = int(episode.lead.times_ns[bounds[lead].start])
    streams: dict[str, Stream] = {}
    shifted: dict[int, NDArray[np.int64]] = {}  # Streams that shared their times go on sharing them.
    for name, stream in episode.streams.items():
        if bounds[name].start < bounds[name].stop:
            part = samples_of(stream, bounds[name])
            times_ns = np.maximum(part.times_ns, span[0]) - zero_ns
            is_shared = np.array_equal(shifted.setdefault(id(stream.times_ns), times_ns), times_ns)
            streams[name] = replace(part, times_ns=shifted[id(stream.times_ns)] if is_shared else times_ns)
    tasks = streams.get(TASK_STREAM)
    manifest = replace(
        episode.manifest,
        start_ns=episode.manifest.start_ns + zero_ns,
        task=str(tasks.values[min(1, len(tasks) - 1) if _is_replaced(tasks) else 0].as_py())
        if isinstance(tasks, Records)
        else episode.manifest.task,
    )
    stamps = {
        n: {clock: t[bounds[n]] for clock, t in episode.stamps[n].items()} for n in streams if n in episode.stamps
    }
    findings = (_moved(finding, span, zero_ns) for finding in episode.findings)
    return Episode(manifest, streams, tuple(filter(None, findings)), stamps)


def _is_replaced(tasks: Records) -> bool:
    """Whether the instruction that was carried in gives way at once to the episode's own."""
    return len(tasks) > 1 and tasks.times_ns[0] <= 0 and tasks.times_ns[1] < _PROMPT_NS and len(tasks) < 4


def _bounds(stream: Stream, span: Span) -> slice:
    first, stop = np.searchsorted(np.maximum.accumulate(stream.times_ns), span).tolist()
    is_standing = stream.spec.name == TASK_STREAM or (len(stream) == 1 and stream.spec.role is Role.OTHER)
    # A gripper is often told only when to change. An arm's last command is from before the reset, so it stays out.
    is_latched = stream.spec.role is Role.ACTION and is_gripper(set(words(stream.spec.name)))
    latest_ns = span[0] + (_PROMPT_NS if is_latched else 0)
    if (is_standing or is_latched) and first and (first == len(stream) or stream.times_ns[first] > latest_ns):
        first -= 1
    return slice(first, stop)


def _moved(finding: Finding, span: Span, zero_ns: int) -> Finding | None:
    if finding.start_s is None or finding.end_s is None:
        return finding
    if finding.start_s < span[0] / NS_PER_S - 1e-6 or finding.end_s > span[1] / NS_PER_S + 1e-6:
        return None
    return replace(finding, start_s=finding.start_s - zero_ns / NS_PER_S, end_s=finding.end_s - zero_ns / NS_PER_S)

"""Cutting a long recording into episodes."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import DamagedFileError, RegraspError
from regrasp.model.finding import Finding
from regrasp.model.stream import NS_PER_S, Camera, Records, Role, Signal, Stream, VideoClip
from regrasp.model.wording import suggestion

Span = tuple[int, int]
"""Nanoseconds on the recording's clock; the end is exclusive."""

_STOP = re.compile(r"(?<![a-z])(stop(ped)?|end(ed)?|done|finish(ed)?|idle|reset|off|false|save|discard|abort)(?![a-z])")
_START = re.compile(r"(?<![a-z])(start(ed)?|begin)(?![a-z])")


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
    lead = episode.lead
    if episode.manifest.lead is None or lead.spec.role is not Role.ACTION:
        return episode
    longer = (s for s in episode.streams.values() if np.array_equal(s.times_ns[:-1], lead.times_ns))
    steps = {stream.spec.name: samples_of(stream, slice(0, len(lead))) for stream in longer}
    return replace(episode, streams={**episode.streams, **steps}) if steps else episode


def spans_by_gaps(episode: Episode, gap_s: float) -> list[Span]:
    """An episode ends where the lead stream, or the main command, is silent for longer than `gap_s`."""
    times_ns = np.sort(episode.lead.times_ns)
    starts = np.flatnonzero(np.diff(times_ns) > gap_s * NS_PER_S) + 1
    if not len(starts) and (actions := episode.signals(Role.ACTION)):
        commands_ns = np.sort(actions[0].times_ns)
        if len(pauses := np.flatnonzero(np.diff(commands_ns) > gap_s * NS_PER_S) + 1):
            times_ns, starts = commands_ns, pauses
    return [(int(run[0]), int(run[-1]) + 1) for run in np.split(times_ns, starts)]


def spans_by_marker(episode: Episode, topic: str) -> list[Span]:
    """A marker starts an episode, unless it is false, negative or a word such as `stop`, which ends one.

    A marker that only repeats the one before changes nothing, unless all are the same.
    """
    names = [name for name in episode.streams if name.lstrip("/") in (topic.lstrip("/"), f"{topic.lstrip('/')}.data")]
    if not names or isinstance(marker := episode.streams[names[0]], Camera):
        raise RegraspError(f"--cut marker:{topic}: no such stream is here. {suggestion(topic, episode.streams)}")
    values = marker.values.to_pylist() if isinstance(marker, Records) else marker.matrix[:, 0].tolist()
    is_switch = set(values) <= {0, 1} if isinstance(marker, Signal) else False
    is_event = len(set(map(str, values))) == 1
    spans: list[Span] = []
    since, before = None, object()
    for time_ns, value in zip(marker.times_ns.tolist(), values, strict=True):
        if value == before and not is_event and not _START.search(str(value).lower()):
            continue
        spans += [(since, time_ns)] if since is not None else []
        is_stop = (
            not value or _STOP.search(value.lower())
            if isinstance(value, str)
            else not value
            if is_switch
            else value < 0
        )
        since, before = None if is_stop else time_ns, value
    return spans + ([(since, int(episode.lead.times_ns.max()) + 1)] if since is not None else [])


def cut(episode: Episode, span: Span) -> Episode:
    """The part inside `span`, with its clock from zero. Instructions and static values carry in from before it."""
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
    return len(tasks) > 1 and tasks.times_ns[0] <= 0 and tasks.times_ns[1] < NS_PER_S // 4 and len(tasks) < 4


def _bounds(stream: Stream, span: Span) -> slice:
    first, stop = np.searchsorted(np.maximum.accumulate(stream.times_ns), span).tolist()
    is_standing = stream.spec.name == TASK_STREAM or (len(stream) == 1 and stream.spec.role is Role.OTHER)
    if is_standing and first and (first == len(stream) or stream.times_ns[first] > span[0]):
        first -= 1
    return slice(first, stop)


def _moved(finding: Finding, span: Span, zero_ns: int) -> Finding | None:
    if finding.start_s is None or finding.end_s is None:
        return finding
    if finding.start_s < span[0] / NS_PER_S - 1e-6 or finding.end_s > span[1] / NS_PER_S + 1e-6:
        return None
    return replace(finding, start_s=finding.start_s - zero_ns / NS_PER_S, end_s=finding.end_s - zero_ns / NS_PER_S)

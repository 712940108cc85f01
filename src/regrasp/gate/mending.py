"""Carrying out a plan of repairs on an episode in memory. All streams are cut together.

Repairs:
    trim: It mends `idle_start`, `idle_end`, `stale_first_frame` and `stale_pictures`, and keeps at least 1 s. The start
        moves up to 0.11 s further to reach a key frame, so that the video is copied. It stops short of any inner row in
        which a reward or a flag such as `done` rises from zero.
    lag: It mends `camera_lag`. A camera with a frame for each row moves by whole frames, so up to half a frame of lag
        remains. Rows that are left without a picture are cut.
    colour, orientation: They mend `swapped_colours` and `flipped_video`. Video is encoded again, and images become PNG.
    spikes: It mends a `spike` or `non_finite` values in up to three samples in a row, the latter in up to a
        tenth of the frames. Only states and actions are mended. A gripper that is open or shut keeps its last value.

A done flag, a success or a sparse reward on the last row moves to the new last row, and `is_first` to the new first. A
depth stream is shifted and flipped with the colour camera whose name is nearest to its own. An episode that passed and
only loses its waits is not measured again.

What was done is listed under `repairs`, as `start_s`, `end_s`, `lag_ms`, `edits`, `trimmed_by`, and `samples` with the
row and channel of each interpolated value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regrasp.align.clocks import typical_step
from regrasp.align.cutting import without_final_observation
from regrasp.align.series import Array, make_continuous
from regrasp.catalog.repairs import Repairs
from regrasp.gate import constants as const
from regrasp.model.channels import vocabulary, words
from regrasp.model.episode import Episode
from regrasp.model.errors import UnwritableEpisodeError
from regrasp.model.stream import NS_PER_S, Camera, PictureEdit, Records, Role, Signal, Stream, VideoClip
from regrasp.video.container import read_index
from regrasp.video.decode import pictures
from regrasp.video.edits import edit_image

_MARKS_AN_END = vocabulary("first last done dones success terminal terminated truncated reward rewards discount")


def mend(episode: Episode, repairs: Repairs) -> Episode:
    """The repaired episode. Its clock starts at zero again, and `start_ns` still gives the source's times."""
    if not repairs:
        return episode
    episode = without_final_observation(episode)
    streams = dict(episode.streams)
    for name, stream in episode.streams.items():
        if isinstance(stream, Signal) and name in repairs.samples:
            streams[name] = _interpolated(stream, repairs.samples[name])
    lead = episode.lead
    period_s = typical_step(lead.times_s) or 1 / episode.manifest.rate_hz
    # Cameras that have a frame for each row move by whole rows; the others keep their frames and get new times.
    shifts: dict[str, int] = {}
    for camera in episode.cameras:
        name, lag_s = camera.spec.name, repairs.lag_ms.get(camera.spec.name, 0.0) / 1000
        if _follows_rows(camera, lead, period_s):
            shifts[name] = round(lag_s / period_s)
        elif lag_s:
            streams[name] = replace(camera, times_ns=camera.times_ns - round(lag_s * NS_PER_S))
    first, stop = _rows_kept(episode, streams, shifts, repairs, period_s)
    zero_ns = int(lead.times_ns[first] - lead.times_ns[0])
    lead_times_ns = lead.times_ns[first:stop] - zero_ns
    for name, stream in streams.items():
        if name in shifts or (not isinstance(stream, Camera) and len(stream) == len(lead)):
            shift = shifts.get(name, 0)
            cut = _cut(stream, first + shift, stop + shift, zero_ns)
            if shift or stream.times_ns is lead.times_ns:
                cut = replace(cut, times_ns=lead_times_ns)
        else:  # With the samples just outside, so that the first and last rows still have neighbours.
            times_ns = np.maximum.accumulate(stream.times_ns)
            before = int(np.searchsorted(times_ns, lead.times_ns[first], "right")) - 1
            after = int(np.searchsorted(times_ns, lead.times_ns[stop - 1])) + 1
            cut = _cut(stream, max(before, 0), min(after, len(stream)), zero_ns)
        if isinstance(stream, Signal) and isinstance(cut, Signal) and stream.spec.role is Role.LABEL and len(cut):
            cut = _with_ends(cut, stream)
        streams[name] = _edited(cut, repairs.edits[name]) if isinstance(cut, Camera) and name in repairs.edits else cut
    start_ns = episode.manifest.start_ns + zero_ns
    return replace(episode, streams=streams, manifest=replace(episode.manifest, start_ns=start_ns))


def _follows_rows(camera: Camera, lead: Stream, period_s: float) -> bool:
    shared = min(len(camera), len(lead))
    apart_s = np.abs(camera.times_s[:shared] - lead.times_s[:shared])
    return len(camera) == len(lead) or (shared > 1 and bool(apart_s.max() < 0.01 * period_s))


def _rows_kept(
    episode: Episode, streams: dict[str, Stream], shifts: dict[str, int], repairs: Repairs, period_s: float
) -> tuple[int, int]:
    times_s = np.maximum.accumulate(episode.lead.times_s)
    start_s, end_s = repairs.start_s or 0.0, np.inf if repairs.end_s is None else repairs.end_s
    if len(events_s := _events_s(episode)) and not repairs.trimmed_by:  # The robot may be waiting for just that.
        start_s, end_s = min(start_s, events_s.min()), max(end_s, events_s.max() + period_s / 2)
    for name in repairs.lag_ms.keys() & streams.keys() - shifts.keys():
        own_s = streams[name].times_s
        start_s, end_s = max(start_s, own_s[0] - period_s / 2), min(end_s, own_s[-1] + period_s / 2)
    first, stop = np.searchsorted(times_s, [start_s - 1e-6, end_s - 1e-6]).tolist()
    first = max([first if start_s else 0, *(-shift for shift in shifts.values())])
    stop = min([stop, *(len(streams[name]) - shift for name, shift in shifts.items() if shift)])
    if stop - first < 2:
        raise UnwritableEpisodeError("nothing is left of it once it is repaired")
    if repairs.start_s is not None and not repairs.trimmed_by:
        reach = range(first, min(first + int(const.KEY_FRAME_REACH_S / period_s) + 1, stop - 1))
        keys = (row for row in reach if all(_is_key(streams[n], row + s) for n, s in shifts.items()))
        first = next((row for row in keys if times_s[row] <= events_s.min(initial=np.inf)), first)
    return first, stop


def _events_s(episode: Episode) -> Array:
    """When a reward or a flag rises from zero. One in the first or last row can move with that row instead."""
    found: list[Array] = [np.empty(0)]
    for signal in episode.signals(Role.LABEL):
        if len(signal) > 2 and not _MARKS_AN_END.isdisjoint(words(signal.spec.name)):
            is_set = np.asarray(np.nan_to_num(signal.matrix).any(axis=1))
            found.append(signal.times_s[1:-1][is_set[1:-1] & ~is_set[:-2]])
    return np.concatenate(found)


def _is_key(stream: Stream, frame: int) -> bool:
    if not isinstance(stream, Camera) or not isinstance(stream.frames, VideoClip) or frame >= len(stream):
        return True
    index = read_index(stream.frames.file)
    return bool(index.is_key[index.packets_of(stream.frames)[frame]])


def _cut(stream: Stream, first: int, stop: int, zero_ns: int) -> Stream:
    times_ns = stream.times_ns[first:stop] - zero_ns
    if isinstance(stream, Signal):
        return replace(stream, times_ns=times_ns, values=stream.values[first:stop])
    if isinstance(stream, Records):
        return replace(stream, times_ns=times_ns, values=stream.values[first:stop])
    if isinstance(stream.frames, VideoClip):
        clip = replace(stream.frames, start=stream.frames.start + first, count=len(times_ns))
        return replace(stream, times_ns=times_ns, frames=clip)
    return replace(stream, times_ns=times_ns, frames=stream.frames[first:stop])


def _with_ends(cut: Signal, whole: Signal) -> Signal:
    """A flag or a sparse reward that marks the episode's first or last row moves to the new one."""
    name = set(words(whole.spec.name))
    end = 0 if "first" in name else -1
    others = cut.values[1:] if end == 0 else cut.values[:-1]
    is_sparse = end == -1 and not cut.values[-1].any() and not whole.values[-2:-1].any()
    if name.isdisjoint(_MARKS_AN_END) or (len(others) and (others != others[0]).any() and not is_sparse):
        return cut
    if end == -1 and cut.values[-1].any() and not whole.values[-1].any() and "discount" not in name:
        return cut  # Its own last row holds an event.
    values = cut.values.copy()
    values[end] = whole.values[end]
    return replace(cut, values=values)


def _edited(camera: Camera, edits: Sequence[PictureEdit]) -> Camera:
    if isinstance(camera.frames, VideoClip):
        return replace(camera, frames=replace(camera.frames, edits=frozenset(edits) ^ camera.frames.edits))
    return replace(camera, frames=[edit_image(picture.pixels(), edits) for picture in pictures(camera)])


def _interpolated(signal: Signal, samples: Sequence[Sequence[int]]) -> Signal:
    values = signal.values.reshape(len(signal), -1).copy()
    rows, channels = np.array(samples).T
    for channel in np.unique(channels):
        bad = rows[channels == channel]
        good = np.setdiff1d(np.flatnonzero(np.isfinite(values[:, channel])), bad)
        recorded = values[good, channel].astype(np.float64)
        smooth = make_continuous(recorded[:, None])[:, 0]  # So that an angle goes the short way round.
        before = (np.searchsorted(good, bad) - 1).clip(0)
        filled = np.interp(bad, good, smooth) + (recorded - smooth)[before]
        if len(np.unique(recorded)) <= const.SWITCH_LEVELS:  # A gripper that is open or shut is never half way.
            filled = recorded[before]
        values[bad, channel] = filled if values.dtype.kind == "f" else np.rint(filled)
    return replace(signal, values=values.reshape(signal.values.shape))

"""The plots and frames that show a finding."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Verdict
from regrasp.model.stream import Camera, Role, Signal
from regrasp.reports.figures import stream_title
from regrasp.reports.plots import Plot, Series, line_plot
from regrasp.video.decode import Picture, pictures

_FRAME_SIZE = (240, 180)
_MOST_LINES = 14
_UNLIKE = 4
_AGAINST_OTHERS = {"low", "high", "curve", "limit_factor", "compare_id"}
_SPEAKS_OF_OTHERS = re.compile("other episodes|usually|its usual")
_STILLNESS = ("no_motion", "long_pause", "idle_start", "idle_end", "frozen_state")


@dataclass(frozen=True)
class StripFrame:
    """`jpeg` is in base 64, and empty where the frame cannot be decoded. It is `None` where none was taken."""

    jpeg: str | None
    caption: str
    is_inside: bool = False
    link: str | None = None


@dataclass(frozen=True)
class Strip:
    caption: str
    frames: Sequence[StripFrame]


@dataclass(frozen=True)
class Exhibits:
    plots: list[Plot] = field(default_factory=list)
    strips: list[Strip] = field(default_factory=list)


@dataclass(frozen=True)
class Peer:
    """The episode beside which a finding is shown."""

    name: str
    episode: Episode


def named_peer(finding: Finding) -> str | None:
    """The ID of the episode that it was found to repeat, or to differ from."""
    return finding.evidence.get("original_id") or finding.evidence.get("compare_id")


def is_comparison(finding: Finding) -> bool:
    """Whether it rests on what other episodes are like."""
    has_usual = any("usual" in key or key in _AGAINST_OTHERS for key in finding.evidence)
    return finding.check != "out_of_range" and (has_usual or bool(_SPEAKS_OF_OTHERS.search(finding.message)))


def can_stand_beside(finding: Finding, verdict: str | None) -> bool:
    """Whether to show the named episode, which has that `verdict`. One with a fault of its own is no usual one."""
    return "original_id" in finding.evidence or verdict == Verdict.PASS


def gather_evidence(finding: Finding, episode: Episode, peer: Peer | None) -> Exhibits:
    stream = episode.streams.get(finding.stream or "")
    span = None if finding.start_s is None or finding.end_s is None else (finding.start_s, finding.end_s)
    evidence, prefix = Exhibits(), f"Episode {peer.name}: " if peer else ""
    if len(finding.evidence.get("curve", ())):
        evidence.plots.append(_lag_plot(finding))
    if "command" in finding.evidence:
        evidence.plots.append(_following_plot(finding, episode))
        evidence.plots.extend([_following_plot(finding, peer.episode, prefix)] if peer else [])
    elif finding.stream == "timestamp":
        evidence.plots.append(_clock_plot(finding, episode, span))
    elif finding.check == "camera_skew":
        evidence.plots.append(_skew_plot(finding, episode))
    elif isinstance(stream, Signal) and finding.evidence.keys() & {"channel", "channels"}:
        evidence.plots.append(_channel_plot(finding, stream, span, peer))
    elif finding.check == "frozen_video" or not (isinstance(stream, Camera) or evidence.plots):
        evidence.plots.extend([*_overview(episode, span), *(_overview(peer.episode, None, prefix) if peer else ())])
    is_about_motion = finding.check in _STILLNESS or finding.stream in (None, "task") or named_peer(finding)
    cameras = [stream] if isinstance(stream, Camera) else episode.cameras[:1] if is_about_motion else []
    swapped = finding.evidence["cameras"][1:] if finding.check == "cameras_swapped" else []
    evidence.strips.extend(_strip(camera, span) for camera in cameras if len(camera))
    evidence.strips.extend(_strip(camera, None) for camera in episode.cameras if camera.spec.name in swapped)
    offset_s = finding.evidence.get("offset_s")  # A copy may begin part of the way into its original.
    their_span = (span[0] + offset_s, span[1] + offset_s) if span and offset_s is not None else None
    for camera in cameras:
        if peer and isinstance(theirs := peer.episode.streams.get(camera.spec.name), Camera) and len(theirs):
            evidence.strips.append(Strip(prefix + stream_title(theirs.spec.name), _strip(theirs, their_span).frames))
    return evidence


def _channel_plot(finding: Finding, signal: Signal, span: tuple[float, float] | None, peer: Peer | None) -> Plot:
    matrix = signal.matrix
    listed = [int(c) for c in finding.evidence.get("channels", ()) if c < matrix.shape[1]]
    focus = min(int(finding.evidence.get("channel", listed[0] if listed else 0)), matrix.shape[1] - 1)
    series = [Series(signal.spec.channel_name(focus), signal.times_s, matrix[:, focus])]
    others = [channel for channel in listed if channel != focus][:_MOST_LINES]
    series += [Series("also affected", signal.times_s, matrix[:, channel], "context") for channel in others]
    if peer and isinstance(usual := peer.episode.streams.get(signal.spec.name), Signal) and usual.spec.width > focus:
        series.append(Series(f"episode {peer.name}", usual.times_s, usual.matrix[:, focus], "compare"))
    whose, ends = "allowed" if finding.check == "out_of_range" else "in others", {"low": "lowest", "high": "highest"}
    levels = {f"{word} {whose}": float(finding.evidence[end]) for end, word in ends.items() if end in finding.evidence}
    return line_plot(stream_title(signal.spec.name), series, band=span, levels=levels)


def _lag_plot(finding: Finding) -> Plot:
    lags_ms, agreements = np.array(finding.evidence["curve"]).T
    usual_ms, limit_ms = finding.evidence.get("usual_ms", 0), finding.evidence.get("limit_ms")
    band = (usual_ms - limit_ms, usual_ms + limit_ms) if limit_ms else None
    levels = {key: float(finding.evidence[key]) for key in ("usual", "limit") if key in finding.evidence}
    caption = "How well the motions match at each delay" + (". The peak should lie in the shaded part" if band else "")
    return line_plot(caption, [Series("", lags_ms, agreements)], band=band, levels=levels, x_unit=" ms")


def _following_plot(finding: Finding, episode: Episode, prefix: str = "") -> Plot:
    series = []
    for side, style in (("state", "focus"), ("command", "compare")):
        name, channel = finding.evidence[side]
        if isinstance(signal := episode.streams.get(name), Signal):
            label = f"{stream_title(name)}: {signal.spec.channel_name(channel)}"
            series.append(Series(label, signal.times_s, signal.matrix[:, channel], style))
    ranges = [float(np.ptp(line.y[np.isfinite(line.y)])) if np.isfinite(line.y).any() else 0 for line in series]
    if 0 < _UNLIKE * min(ranges, default=0) < max(ranges, default=0):  # On one scale, one of them would look flat.
        series = [replace(one, y=(one.y - np.nanmin(one.y)) / size) for one, size in zip(series, ranges, strict=True)]
        return line_plot(f"{prefix}A joint and its command, each from its lowest to its highest", series)
    return line_plot(f"{prefix}A joint and its command", series)


def _overview(episode: Episode, span: tuple[float, float] | None, prefix: str = "") -> Iterator[Plot]:
    for signal in (episode.signals(Role.STATE) or episode.signals(Role.ACTION))[:1]:
        matrix = np.where(np.isfinite(signal.matrix), signal.matrix, np.nan)
        widest = np.argsort(-np.ptp(np.nan_to_num(matrix), axis=0))[:_MOST_LINES]
        series = [
            Series("", signal.times_s, matrix[:, channel] - np.nan_to_num(matrix[0, channel])) for channel in widest
        ]
        caption = f"{prefix}{stream_title(signal.spec.name)}, each channel from its first value"
        yield line_plot(caption, series, band=span)


def _clock_plot(finding: Finding, episode: Episode, span: tuple[float, float] | None) -> Plot:
    times_s = episode.lead.times_s
    levels = {"due": 1000 / episode.manifest.rate_hz}
    if finding.evidence.get("limit_s"):
        levels["limit"] = 1000 * finding.evidence["limit_s"]
    series = [Series("", np.maximum.accumulate(times_s)[1:], 1000 * np.diff(times_s))]
    return line_plot("Milliseconds from each frame to the next", series, band=span, levels=levels)


def _skew_plot(finding: Finding, episode: Episode) -> Plot:
    one, other = (episode.streams[name].times_s for name in finding.evidence["cameras"])
    series = [Series("", one, 1000 * np.abs(other - one))]
    return line_plot("Milliseconds between the two cameras", series, levels={"limit": finding.evidence["limit_ms"]})


def _strip(camera: Camera, span: tuple[float, float] | None) -> Strip:
    """Three frames of the span, with one from either side; or five from all over."""
    times_s, last = np.maximum.accumulate(camera.times_s), len(camera) - 1
    first, stop = (0, 0) if span is None else np.searchsorted(times_s, np.array(span) - 1e-4).tolist()
    if first >= stop or stop - first > last:
        numbers = np.linspace(0, last, 5)
    else:
        margin = max((stop - first) // 4, 2)
        numbers = np.array([first - margin, first, (first + stop) // 2, stop - 1, stop - 1 + margin])
    frames = []
    for number in np.unique(numbers.clip(0, last).astype(int)).tolist():
        jpeg = ""
        with suppress(RegraspError):
            jpeg = jpeg_of(next(pictures(camera, [number])))
        frames.append(StripFrame(jpeg, f"{times_s[number]:.2f} s", first <= number < stop))
    return Strip(stream_title(camera.spec.name), frames)


def jpeg_of(picture: Picture) -> str:
    image, encoded = Image.fromarray(picture.rgb()), io.BytesIO()
    image.thumbnail(_FRAME_SIZE)
    image.save(encoded, "JPEG", quality=78)
    return base64.b64encode(encoded.getvalue()).decode()
